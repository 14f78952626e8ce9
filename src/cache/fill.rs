//! An isolate's fill, as a state machine. It runs in a task of its own, so it goes on if its client leaves.
//!
//! ```text
//! Search ---> Lease ---> Receive         the shard had the entry, or fetched it
//!    |          |
//!    |          `------> Fetch -> Commit the shard lent the fill
//!    `------> Admit ---> Fetch -> Commit there is no shard to ask
//! ```
//!
//! Any state may end the flight. Dropping the [`Leader`] and the [`Grant`] releases everything.

mod batch;
mod large;
mod lease;

pub(super) use batch::Batch;
pub use batch::FetchMany;

use super::{Cached, read::Read};
use crate::{
    flight::{Commit, Delivery, Fetch, Flight, Leader, Reading, Source, Variant, next_version},
    gate::{Permit, Purpose},
    model::{Address, Audience, Ending, Entry, Failure, Meta, Reason, Record, Standing, Tier},
    platform::{Body, Store, alongside},
    policy::Span,
    protocol::{HEARTBEAT, LEASE, Lease, Name, Publish, Renew},
};
use futures_util::future::join;
use std::{cell::Cell, rc::Rc};

/// The pause after a refresh that failed, for errors that leave no back-off.
const REFRESH_RETRY: Span = Span::secs(1);

enum State {
    Search,
    /// Ask the shard, through one of so many replicas if any.
    Lease(u32),
    Receive(Delivery),
    Admit,
    Fetch(Grant),
    Commit(Grant, Delivery, Option<Failure>),
    Done,
}

/// What allows a fetch.
enum Grant {
    /// The shard holds the key and the slot.
    Lent(Lease),
    /// This isolate holds a slot at the gate, and one of its own `fallback_concurrency`.
    Own { lease: Lease, permit: Option<Permit>, _fallback: Option<Permit> },
}

pub(super) struct Fill {
    read: Rc<Read>,
    leader: Leader,
    variant: Variant,
    /// The request to send, which may be the client's without its cookies.
    source: Rc<dyn Source>,
    purpose: Purpose,
    shard: Name,
    /// The version in memory when it began.
    first_version: u64,
}

impl Fill {
    pub(super) fn start(
        read: &Rc<Read>,
        variant: Variant,
        source: Rc<dyn Source>,
        purpose: Purpose,
    ) -> Rc<Flight> {
        let fill = Fill::new(read, variant, source, purpose);
        let flight = fill.leader.flight.clone();
        read.runtime.spawn(Box::pin(async move { alongside(fill.run(), fill.stay_alive()).await }));
        flight
    }

    fn new(read: &Rc<Read>, variant: Variant, source: Rc<dyn Source>, purpose: Purpose) -> Fill {
        let Read { cache, runtime, lookup, .. } = &**read;
        let (leader, shard) = (cache.flights.lead(runtime, variant.address), lookup.shard(&cache.settings));
        let first_version = read.cached().map_or(0, |cached| cached.entry.meta.version);
        Fill { read: read.clone(), leader, variant, source, purpose, shard, first_version }
    }

    async fn run(&self) {
        let mut state = State::Search;
        loop {
            state = match state {
                State::Search => self.search().await,
                State::Lease(replicas) => self.lease(replicas).await,
                State::Receive(delivery) => self.receive(delivery).await,
                State::Admit => self.admit().await,
                State::Fetch(grant) => self.fetch(grant).await,
                State::Commit(grant, delivery, outage) => self.commit(grant, delivery, outage).await,
                State::Done => return,
            };
        }
    }

    async fn stay_alive(&self) {
        loop {
            self.read.runtime.sleep(HEARTBEAT).await;
            self.leader.flight.keep_until(self.read.runtime.now() + LEASE);
        }
    }

    /// Looks in the data centre. KV may be an ocean away, so it is asked only in place of the shard.
    async fn search(&self) -> State {
        let Read { cache, runtime, lookup, skips_stores, .. } = &*self.read;
        if lookup.local {
            return State::Admit;
        }
        let has_shard = cache.client.is_up(runtime, self.shard);
        // KV lags by a minute, so it is no help to a refresh.
        let asks_kv = !has_shard && self.purpose != Purpose::Refresh && !lookup.is_slice;
        for (store, tier, is_wanted) in
            [(Store::DataCentre, Tier::DataCentre, true), (Store::Kv, Tier::Kv, asks_kv)]
        {
            if is_wanted && !skips_stores.get() && self.look_in(store, tier).await.is_some() {
                return State::Done;
            }
        }
        let heat = self.read.cached().map_or(0, |cached| cached.entry.meta.replicas);
        if has_shard { State::Lease(lookup.rule.replicas.unwrap_or(heat)) } else { State::Admit }
    }

    /// Ends the flight if `store` has what it needs.
    async fn look_in(&self, store: Store, tier: Tier) -> Option<()> {
        let Read { cache, runtime, lookup, .. } = &*self.read;
        match cache.stores.read_record(&**runtime, store, self.variant.address.id).await? {
            (Record::Vary(names), _) if self.variant.vary.is_empty() && self.read.cached().is_none() => {
                cache.memory.learn_vary(&lookup.key, &names);
                self.leader.end(Ending::Vary(names));
                Some(())
            }
            (Record::Entry(meta), body) if meta.version > self.version() => {
                self.found(meta, self.take_in(body, LEASE).await?, tier).await
            }
            (Record::LeftToZone(reason, until), _)
                if runtime.now() < until && self.read.cached().is_none() =>
            {
                self.land(Ending::Pass(reason, Audience::Anonymous).into(), None, 0, false).await;
                Some(())
            }
            _ => None,
        }
    }

    /// Takes in an entry from `tier`, and ends the flight if it can be served.
    async fn found(&self, meta: Rc<Meta>, body: Body, tier: Tier) -> Option<()> {
        let Read { cache, runtime, .. } = &*self.read;
        cache.await_purges(runtime).await;
        let Body::Whole(body) = body else { return self.found_large(meta, body, tier).await };
        let entry = Entry { meta, body };
        let cached = self.keep(&self.variant.key, entry.clone());
        self.read.is_servable(&cached).then_some(())?;
        self.leader.end_with(Ending::Found(entry.meta.clone(), tier), entry.clone());
        if tier != Tier::DataCentre {
            cache.stores.write_entry(&**runtime, Store::DataCentre, self.variant.address, &entry).await;
        }
        Some(())
    }

    /// The version that another tier must beat. An entry that only its shard can vouch for counts for nothing, and a
    /// value that has been set since this fill began is one to find, not to beat.
    fn version(&self) -> u64 {
        let verifiable =
            self.read.cached().filter(|cached| self.read.standing(cached) != Standing::Unverifiable);
        verifiable.map_or(0, |cached| match cached.entry.meta.version {
            version if self.read.is_servable(&cached) => version.min(self.first_version),
            version => version,
        })
    }

    async fn receive(&self, delivery: Delivery) -> State {
        if let Ending::Vary(names) = &delivery.ending {
            self.read.cache.memory.learn_vary(&self.read.lookup.key, names);
            self.read.skips_stores.set(true);
        }
        if let Some(meta) = delivery.ending.meta().filter(|_| self.passes_through(&delivery.body)) {
            self.read.cache.memory.learn_vary(&self.read.lookup.key, &meta.vary);
            self.leader.hand_over(delivery);
            return State::Done;
        }
        self.note_for_the_zone(&delivery);
        let kept = self.land(delivery, None, self.read.cache.last_purge(), false).await;
        self.share(kept, &[Store::DataCentre]).await
    }

    async fn admit(&self) -> State {
        let Read { cache, runtime, lookup, .. } = &*self.read;
        let admission = lookup.admission(self.purpose);
        let permits = async {
            let fallback =
                cache.gates.enter_alone(runtime, admission.as_ref().filter(|_| !lookup.local)).await?;
            Ok((cache.gates.enter(runtime, admission.as_ref()).await?, fallback))
        };
        let (permit, _fallback) = match permits.await {
            // The queue may have outlasted the shard's failure.
            Ok(_) if !lookup.local && cache.client.is_up(runtime, self.shard) => return State::Search,
            Ok(permits) => permits,
            Err(refusal) => return self.end(Ending::refused(refusal, self.purpose == Purpose::Client)),
        };
        cache.await_purges(runtime).await;
        State::Fetch(Grant::Own { lease: self.own_lease(), permit, _fallback })
    }

    fn own_lease(&self) -> Lease {
        let last = self.read.cached().map_or(0, |cached| cached.entry.meta.version);
        Lease { id: self.variant.address.id, number: next_version(last, self.read.runtime.now()), journal: 0 }
    }

    /// The entry that a 304 may renew. A purge may be there to correct a page whose validator has not changed.
    fn revalidatable(&self) -> Option<Entry> {
        let is_usable = |cached: &Rc<Cached>| {
            self.read.standing(cached) == Standing::Valid && self.source.is_within(cached.entry.meta.open_to)
        };
        self.read.cached().filter(is_usable).map(|cached| cached.entry.clone())
    }

    async fn fetch(&self, grant: Grant) -> State {
        let (Read { cache, runtime, .. }, Grant::Lent(lease) | Grant::Own { lease, .. }) =
            (&*self.read, &grant);
        self.read.has_doubted.set(true);
        let fetch = self.fetch_under(lease).run(runtime, &cache.flights);
        let (delivery, outage) = alongside(fetch, self.renew(&grant)).await;
        State::Commit(grant, delivery, outage)
    }

    fn fetch_under(&self, lease: &Lease) -> Fetch<'_> {
        let Read { cache, lookup, .. } = &*self.read;
        let last_purge = cache.last_purge();
        Fetch {
            lookup,
            source: &*self.source,
            lease: Lease { journal: lease.journal.max(last_purge), ..*lease },
            // The shard may know of a purge that this isolate has yet to check its copy against.
            stored: self.revalidatable().filter(|_| last_purge >= lease.journal),
            has_stand_in: self.read.stand_in().is_some(),
            purpose: lookup.label(if self.purpose == Purpose::Refresh { "refresh" } else { "fill" }),
        }
    }

    async fn renew(&self, grant: &Grant) {
        let (Read { cache, runtime, .. }, Grant::Lent(lease)) = (&*self.read, grant) else { return };
        loop {
            runtime.sleep(HEARTBEAT).await;
            cache.client.tell(runtime, self.shard, Renew(*lease));
        }
    }

    async fn commit(&self, grant: Grant, delivery: Delivery, outage: Option<Failure>) -> State {
        let Read { cache, runtime, lookup, .. } = &*self.read;
        let (ending, journal) = (delivery.ending.clone(), cache.last_purge());
        let status = delivery.own.as_ref().map(|own| own.status);
        let has_shield = runtime.has_shield() && !lookup.local;
        self.note_for_the_zone(&delivery);
        let delivery =
            Delivery { ending: delivery.ending.amended(|meta| meta.unpublished = has_shield), ..delivery };
        match grant {
            Grant::Lent(lease) => {
                let publish =
                    alongside(self.publish(Publish { lease, ending, status, outage }), self.renew(&grant));
                let (is_stored, kept) = join(publish, self.land(delivery, None, journal, true)).await;
                kept.iter().for_each(|(_, cached)| cached.is_unpublished.set(!is_stored));
                self.share(kept, &[Store::DataCentre]).await
            }
            Grant::Own { permit, _fallback, .. } => {
                permit.iter().for_each(|permit| permit.answered(runtime, outage.as_ref()));
                let kept = self.land(delivery, permit, journal, true).await.filter(|_| !lookup.local);
                drop(_fallback);
                let is_for_kv = |(_, cached): &(_, Rc<Cached>)| {
                    !has_shield
                        && !lookup.is_slice
                        && cached.entry.meta.windows.worth_kv(runtime.now(), cache.settings.kv_min_ttl)
                };
                let stores = [Store::DataCentre, Store::Kv];
                self.share(kept.clone(), &stores[..1 + usize::from(kept.as_ref().is_some_and(is_for_kv))])
                    .await
            }
        }
    }

    /// Streams a lent fill's result to the shard, as one more waiter. Says whether the shard has stored it.
    async fn publish(&self, mut publish: Publish) -> bool {
        let (Read { cache, runtime, .. }, flight) = (&*self.read, &self.leader.flight);
        let mut body = Body::default();
        if publish.ending.meta().is_some() {
            match (flight.ending(runtime).await, flight.body(runtime, Reading::Shard)) {
                (Ending::Filled { .. }, Some(stream)) => body = stream.in_pieces(),
                (failed @ Ending::Failed(..), _) => publish.ending = failed,
                _ => publish.ending = Ending::Again,
            }
        }
        let reply = cache.client.call(runtime, self.shard, &publish, body).await;
        flight.dismiss(Reading::Shard);
        reply.is_ok_and(|(is_stored, _)| is_stored)
    }

    /// Ends the flight with `delivery`, and keeps its entry in memory if it is the variant that was asked for.
    async fn land(
        &self,
        delivery: Delivery,
        permit: Option<Permit>,
        journal: u64,
        is_first_hand: bool,
    ) -> Option<(Address, Rc<Cached>)> {
        let Read { cache, lookup, .. } = &*self.read;
        let (old, kept) = (self.read.cached(), Cell::new(None));
        delivery.ending.meta().into_iter().for_each(|meta| cache.memory.learn_vary(&lookup.key, &meta.vary));
        let keep = |address: Address, entry: Entry| {
            let variant = lookup.variant(&*self.source, entry.meta.vary.clone());
            if variant.address.id == address.id {
                kept.set(Some((address, self.keep(&variant.key, entry))));
            }
        };
        let commit = Commit {
            is_first_hand,
            had_entry: old.is_some(),
            journal,
            timeout: lookup.timeout,
            permit,
            keep: &keep,
        };
        let supersede = |ending: &Ending| match (ending, &old) {
            // The origin now gives everyone something else, so the old entry must not linger as stale.
            (Ending::Pass(reason, Audience::Anonymous), Some(old)) if *reason != Reason::NoCache => {
                old.is_superseded.set(true)
            }
            (Ending::Failed(..), Some(old)) => old.refresh_after.set(self.read.runtime.now() + REFRESH_RETRY),
            _ => {}
        };
        // No client reads a refresh's own answer, and the body must not wait for one.
        let discard = async {
            if self.purpose == Purpose::Refresh {
                self.leader.flight.ending(&self.read.runtime).await;
                drop(self.leader.flight.take_own());
            }
        };
        supersede(&alongside(self.leader.commit(delivery, commit), discard).await);
        kept.take()
    }

    /// Writes a new entry to the stores, unless every use of it needs the origin's word anyway.
    async fn share(&self, kept: Option<(Address, Rc<Cached>)>, stores: &[Store]) -> State {
        let Read { cache, runtime, .. } = &*self.read;
        if let Some((address, cached)) =
            kept.filter(|(_, cached)| !cached.entry.meta.windows.is_revalidate_only())
        {
            let meta =
                Rc::new(Meta { unpublished: cached.is_unpublished.get(), ..Meta::clone(&cached.entry.meta) });
            let entry = Entry { meta, body: cached.entry.body.clone() };
            for store in stores {
                cache.stores.write_entry(&**runtime, *store, address, &entry).await;
            }
        }
        State::Done
    }

    fn end(&self, ending: Ending) -> State {
        self.leader.end(ending);
        State::Done
    }
}
