//! Requests that a marker sends to the origin one by one.

use super::{Cache, Cached};
use crate::{
    flight::{Asker, Lookup, variant_key},
    model::{Address, Audience, Id, Marker, Miss, Reason},
    platform::{Runtime, Store},
    policy::Time,
    protocol::Unmark,
    settings::Rule,
};
use std::rc::Rc;

/// A request that nobody else's answer will serve, and the marker that says so, if one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass(pub Miss, pub Option<PassMarker>);

/// A [`Marker::Pass`], and where it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PassMarker {
    pub(super) id: Id,
    /// The least personal request that it binds.
    pub audience: Audience,
    /// Why the last answer could not be shared.
    pub reason: Reason,
}

impl Cache {
    /// Says at once whether a marker sends a request for `key` to the origin, and no entry could be of use to it.
    pub fn must_pass(&self, key: &str, rule: &Rule, asker: &dyn Asker, now: Time) -> Option<Pass> {
        if self.flights.markers.count() == 0 {
            return None;
        }
        let vary = self.memory.vary(key);
        let variant = variant_key(key, &vary, asker);
        let base = Lookup::id(&self.realm, rule, key);
        let id = if vary.is_empty() { base } else { Lookup::id(&self.realm, rule, &variant) };
        let address = Address { page: base, base, id };
        let (Marker::Pass(reason), audience) = self.marker(address, asker.audience(), now)? else {
            return None;
        };
        let is_of_use = |cached: &Rc<Cached>| {
            let windows = &cached.entry.meta.windows;
            now < windows.expires
                || (!cached.is_superseded.get() && now < windows.stale_until.max(windows.error_until))
        };
        let miss = if vary.is_empty() { Miss::Uri } else { Miss::Vary };
        (!reason.calls_for_less() && !self.memory.exact(&variant).as_ref().is_some_and(is_of_use))
            .then_some(Pass(miss, Some(PassMarker { id: address.marked(audience), audience, reason })))
    }

    /// Keeps a marker that an answer has borne out. One on a page that must always be revalidated is left to run out,
    /// so that a fill renews the copy that stands in for errors.
    pub fn renew(&self, PassMarker { id, audience, reason }: PassMarker, now: Time) {
        if reason != Reason::NoCache {
            self.flights.markers.set(id, audience, Marker::Pass(reason), now, 0);
        }
    }

    /// Lifts a marker on `url`, here and in its shard, because an answer could have been shared.
    pub fn lift(
        self: &Rc<Self>,
        runtime: &Runtime,
        PassMarker { id, audience, reason }: PassMarker,
        url: &str,
        rule: &Rule,
    ) {
        let (is_set, shard) = (self.flights.markers.has(id, audience, runtime.now()), self.shard(url, rule));
        self.flights.markers.clear(id);
        if is_set && reason.suits_the_zone() {
            let (cache, task_runtime) = (self.clone(), runtime.clone());
            runtime.spawn(Box::pin(async move {
                cache.stores.remove(&*task_runtime, Store::DataCentre, id).await
            }));
        }
        if is_set && self.client.is_up(runtime, shard) {
            self.client.tell(runtime, shard, Unmark(id));
        }
    }
}
