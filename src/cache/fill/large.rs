//! A large body on its way from a tier. It is taken into memory if there is room, and otherwise goes straight through
//! to one client, since the tier can give the others their own. A slice always does that.

use super::{Cached, Fill, Read};
use crate::{
    flight::{Account, Delivery},
    model::{Audience, Ending, Entry, Meta, Record, Tier},
    platform::{Body, Store, within},
    policy::{Phase, Span},
    protocol::{Acquire, Acquired},
};
use std::rc::Rc;

/// How long Cloudflare's own cache keeps a file that states no lifetime.
const ZONE_KEEPS: Span = Span::secs(2 * 3600);

impl Fill {
    /// Whether a tier's `body` goes straight through.
    pub(super) fn passes_through(&self, body: &Body) -> bool {
        let Read { cache, lookup, .. } = &*self.read;
        matches!((body, &lookup.account), (Body::Stream(_), Account::Origin))
            && body.length().is_some_and(|length| lookup.is_slice || !cache.flights.has_room(length))
    }

    /// A stored body, whole unless it goes straight through, or `None` if it does not all come within `limit`.
    pub(super) async fn take_in(&self, body: Body, limit: Span) -> Option<Body> {
        if matches!(body, Body::Whole(_)) || self.passes_through(&body) {
            return Some(body);
        }
        let Read { runtime, lookup, .. } = &*self.read;
        let whole = async {
            match lookup.account {
                Account::Origin => self.leader.gather(body).await,
                // Its caller needs all of a value, whether there is room or not.
                _ => body.collect(&**runtime, usize::MAX).await.ok(),
            }
        };
        within(&**runtime, limit, whole).await.flatten().map(Body::Whole)
    }

    /// Keeps `entry` in memory, unless it is a slice, which would push out pages.
    pub(super) fn keep(&self, variant_key: &str, entry: Entry) -> Rc<Cached> {
        let Read { cache, lookup, .. } = &*self.read;
        self.leader.release();
        match lookup.is_slice {
            true => cache.memory.pass(entry),
            false => cache.memory.keep(&lookup.key, variant_key, entry),
        }
    }

    /// Ends the flight with a stored body that goes straight through, if it can be served. A stale one cannot, since a
    /// refresh starts from the entry in memory.
    pub(super) async fn found_large(&self, meta: Rc<Meta>, body: Body, tier: Tier) -> Option<()> {
        let Read { cache, runtime, lookup, .. } = &*self.read;
        let cached = Cached::new("", Entry { meta: meta.clone(), body: Default::default() });
        let is_fresh = lookup.is_slice || self.read.phase(&cached) == Phase::Fresh;
        (is_fresh && self.read.is_servable(&cached)).then_some(())?;
        self.leader.hand_over(Delivery { ending: Ending::Found(meta, tier), own: None, body });
        if lookup.is_slice
            && tier == Tier::Shield
            && cache.stores.takes_copy(&**runtime, self.variant.address.id)
        {
            self.copy_to_data_centre(cached.entry.meta.version).await;
        }
        Some(())
    }

    /// Tells the data centre of a key that is left to the zone's cache. A marker is soon gone, and each fill that finds
    /// out again is a request that the zone would have spared the origin. An error or a redirect may be as brief as
    /// a deploy, so it gets no such note.
    pub(super) fn note_for_the_zone(&self, Delivery { ending, own, .. }: &Delivery) {
        let Read { cache, runtime, lookup, .. } = &*self.read;
        if let Ending::Pass(reason, Audience::Anonymous) = *ending
            && reason.suits_the_zone()
            && own.as_ref().is_some_and(|own| own.status < 300)
            && self.source.is_on_the_zone()
            && !lookup.local
        {
            let record = Record::LeftToZone(reason, runtime.now() + ZONE_KEEPS)
                .encode(&**runtime, &Default::default());
            let (cache, task_runtime, id) = (cache.clone(), runtime.clone(), self.variant.address.id);
            runtime.spawn(Box::pin(async move {
                cache.stores.write(&*task_runtime, Store::DataCentre, id, record, ZONE_KEEPS).await;
            }));
        }
    }

    /// Asks the shard for this `version` again, to go straight to the Cache API. So a slice gets there with its second
    /// reader, takes no memory on the way, and does not wait for a slow client.
    async fn copy_to_data_centre(&self, version: u64) {
        let Read { cache, runtime, .. } = &*self.read;
        let ask = Acquire { version: version.saturating_sub(1), ..self.ask(0, 0) };
        let reply = cache.client.call(runtime, self.shard, &ask, Body::default()).await;
        if let Ok((Acquired::Ended(Ending::Found(meta, _), _), body)) = reply {
            cache.stores.write_record(&**runtime, Store::DataCentre, self.variant.address, &meta, body).await;
        }
    }
}
