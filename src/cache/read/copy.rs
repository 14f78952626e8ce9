//! The isolate's own copy of an entry, and what it is worth to one request.

use super::{Cached, Read};
use crate::{
    flight::Variant,
    gate::Purpose,
    model::{Address, Content, Entry, Failure, Meta, Miss, Outcome, Staleness, Standing, Tier, Trace},
    platform::{Blob, Body},
    policy::Phase,
};
use std::rc::Rc;

impl Read {
    /// Stale data if allowed; else the origin's error, if this client may see it; else ours.
    pub(super) fn failed(&self, miss: Miss, failure: Failure, own: Option<Content>) -> Outcome {
        let shared = failure.page.as_deref().map(|page| Content {
            status: page.status,
            headers: page.headers.clone(),
            body: Body::Whole(Blob::new(page.body.clone())),
            windows: None,
        });
        self.stale().unwrap_or_else(|| {
            let content = own.or(shared);
            let trace = Trace::Failed(miss, content.as_ref().map(|content| content.status), failure.cause);
            Outcome { trace, result: content.ok_or(failure) }
        })
    }

    pub(super) fn stale(&self) -> Option<Outcome> {
        let cached = self.stand_in()?;
        // Another fill may have landed meanwhile.
        let is_fresh = self.phase(&cached) == Phase::Fresh;
        let trace = if is_fresh { Trace::Hit(Tier::Memory) } else { Trace::Stale(Staleness::OnError) };
        Some(Outcome { trace, result: Ok(cached.content()) })
    }

    /// An entry that may stand in for a failed fill.
    pub(in crate::cache) fn stand_in(&self) -> Option<Rc<Cached>> {
        self.cached().filter(|cached| {
            self.phase(cached) != Phase::Expired && self.source.is_within(cached.entry.meta.open_to)
        })
    }

    /// The variant that this request wants, as far as this isolate knows.
    pub(super) fn variant(&self) -> Variant {
        self.lookup.variant(&*self.source, self.cache.memory.vary(&self.lookup.key))
    }

    pub(in crate::cache) fn cached(&self) -> Option<Rc<Cached>> {
        self.cache.memory.find(&self.lookup.key, &*self.source)
    }

    pub(super) fn as_cached(&self, entry: Entry) -> Rc<Cached> {
        let is_same = |cached: &Rc<Cached>| cached.entry.meta.version == entry.meta.version;
        self.cached().filter(is_same).unwrap_or_else(|| Cached::new("", entry))
    }

    pub(super) fn accepts(&self, meta: &Meta, address: Address) -> bool {
        self.source.is_within(meta.open_to)
            && self.lookup.variant(&*self.source, meta.vary.clone()).address.id == address.id
    }

    pub(super) fn miss(&self, variant: &Variant, cached: Option<&Cached>) -> Miss {
        match cached {
            Some(cached) if self.is_servable(cached) && !self.source.is_within(cached.entry.meta.open_to) => {
                Miss::Request
            }
            Some(_) => Miss::Stale,
            None if variant.vary.is_empty() => Miss::Uri,
            None => Miss::Vary,
        }
    }

    /// What purges have done to `cached`. Its shard would not notice a write to an entry that it has not stored, so
    /// after `purge_lag` such an entry is good only while that shard is down.
    pub(in crate::cache) fn standing(&self, cached: &Cached) -> Standing {
        let Read { cache, runtime, lookup, .. } = self;
        let is_unvouched = cached.is_unpublished.get()
            && runtime.now() >= cached.entry.meta.started + cache.settings.purge_lag
            && cache.client.is_up(runtime, lookup.shard(&cache.settings));
        cache.purges.standing(cached).max(if is_unvouched { Standing::Unverifiable } else { Standing::Valid })
    }

    /// The phase of `cached`, with purges taken into account.
    pub(in crate::cache) fn phase(&self, cached: &Cached) -> Phase {
        match (self.standing(cached), cached.entry.meta.windows.phase(self.runtime.now())) {
            (Standing::Purged | Standing::Unverifiable, _) => Phase::Expired,
            _ if self.can_read.as_ref().is_some_and(|can_read| !can_read(cached)) => Phase::Expired,
            (Standing::Valid, Phase::Fresh) => Phase::Fresh,
            _ if cached.is_superseded.get() => Phase::Expired,
            (Standing::SoftPurged, Phase::Fresh) => Phase::Stale,
            (_, phase) => phase,
        }
    }

    /// Whether `cached` can be served without waiting. A warm-up is there to wait for a fresh entry.
    pub(in crate::cache) fn is_servable(&self, cached: &Cached) -> bool {
        let phase = self.phase(cached);
        phase == Phase::Fresh
            || (phase == Phase::Stale && (self.lookup.purpose != Purpose::Warm || self.lookup.is_slice))
    }
}
