//! An isolate's copy of the purge journal: keeping it recent, and checking entries against it.

use super::{Cache, Cached, memory::PurgeCheck};
use crate::{
    model::{
        Address, Audience, Id, Journal, Mark, Marker, Meta, Region, Standing,
        bounded::{Bounded, counted},
    },
    platform::{Bell, Blob, Fault, Runtime, Store, alongside, within},
    policy::{Span, Time},
    protocol::{Follow, Name, PROTOCOL},
};
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

/// The longest that a read waits for a copy that is older than `purge_lag`. A relay's first call to the journal, which
/// may be on the other side of the world, must fit.
const HOLD_READS: Span = Span::secs(1);
/// How long the Cache API may take over another isolate's copy.
const COPY_TIMEOUT: Span = Span(100);
/// How long the data centre keeps its copy of the journal.
const COPY_KEPT: Span = Span::secs(30 * 86_400);
/// A sync that gives no sign of life for this long has died with its request, and another takes over.
const SYNC_LOST: Span = Span(500);
/// The longest pause after a sync that failed.
const SYNC_RETRY: Span = Span::secs(5);

/// A write through this isolate.
#[derive(Clone, Copy)]
pub(super) struct Written {
    pub(super) at: Time,
    /// When the shield was, or will be, told.
    pub(super) told: Time,
}

pub(super) struct Purges {
    journal: RefCell<Journal>,
    /// Recent writes, which take effect here at once, before the journal has them.
    pub(super) written: RefCell<Bounded<Mark, Written>>,
    /// Changes whenever either of the above does.
    generation: Cell<u64>,
    /// When the copy becomes older than `purge_lag`.
    good_until: Cell<Time>,
    sync_at: Cell<Time>,
    hold_until: Cell<Time>,
    synced: Bell,
}

impl Default for Purges {
    fn default() -> Purges {
        Purges {
            journal: RefCell::default(),
            written: RefCell::new(counted(4096)),
            generation: Cell::new(1),
            good_until: Cell::default(),
            sync_at: Cell::default(),
            hold_until: Cell::default(),
            synced: Bell::default(),
        }
    }
}

impl Purges {
    /// Whether the copy is recent, and a read need not start a sync.
    pub(super) fn are_settled(&self, now: Time) -> bool {
        now < self.sync_at.get().min(self.good_until.get())
    }

    /// What purges have done to `held`. While nothing new is purged, this is one comparison.
    pub(super) fn standing(&self, cached: &Cached) -> Standing {
        let last = cached.purge.get();
        if last.generation == self.generation.get() {
            return last.standing;
        }
        let standing = last.standing.max(self.check(&cached.entry.meta, last.through));
        let through = last.through.max(self.span().1);
        cached.purge.set(PurgeCheck { generation: self.generation.get(), through, standing });
        standing
    }

    /// Whether a fill that has just landed may go to those who waited for it.
    pub(super) fn spare(&self, meta: &Meta) -> bool {
        self.check(meta, meta.journal) <= Standing::SoftPurged
    }

    fn check(&self, meta: &Meta, after: u64) -> Standing {
        let written = self.written.borrow();
        let overwritten = !written.is_empty()
            && written.peek(&Mark::url(&meta.url)).is_some_and(|write| meta.started < write.at);
        if overwritten { Standing::Purged } else { self.journal.borrow().standing(meta, after) }
    }

    /// The numbers after which, and up to which, the copy is complete.
    pub(super) fn span(&self) -> (u64, u64) {
        self.journal.borrow().span()
    }

    pub(super) fn records(&self) -> usize {
        self.journal.borrow().records()
    }

    fn merge(&self, news: Journal) {
        if self.journal.borrow_mut().apply(news) {
            self.changed();
        }
    }

    pub(super) fn changed(&self) {
        self.generation.set(self.generation.get() + 1);
    }
}

impl Cache {
    /// The region of this isolate's relay and replicas.
    pub(crate) fn region(&self, runtime: &Runtime) -> Option<Region> {
        runtime.region().and_then(Region::named)
    }

    /// Starts to refresh the copy of the journal, ahead of need.
    pub(super) fn sync_purges_if_due(self: &Rc<Self>, runtime: &Runtime) {
        let (now, purges) = (runtime.now(), &self.purges);
        if now < purges.sync_at.get() {
            return;
        }
        if !runtime.has_shield() {
            purges.good_until.set(Time(i64::MAX));
            return purges.sync_at.set(Time(i64::MAX));
        }
        self.report_if_due(runtime);
        purges.sync_at.set(now + SYNC_LOST);
        purges.hold_until.set(now.max(purges.good_until.get()) + HOLD_READS);
        let (cache, task_runtime) = (self.clone(), runtime.clone());
        runtime.spawn(Box::pin(async move {
            let (purges, runtime) = (&cache.purges, &task_runtime);
            let sync = async {
                cache.sync_from_data_centre(runtime).await || cache.sync_purges(runtime).await.is_ok()
            };
            let stay_alive = async {
                loop {
                    runtime.sleep(SYNC_LOST.times(0.5)).await;
                    purges.sync_at.update(|at| at.max(runtime.now() + SYNC_LOST));
                }
            };
            if !alongside(sync, stay_alive).await {
                purges.sync_at.set(runtime.now() + cache.settings.purge_lag.min(SYNC_RETRY));
                purges.hold_until.set(Time::default());
                purges.synced.ring();
            }
        }));
    }

    /// Waits, briefly, if the copy is older than `purge_lag`.
    pub(super) async fn await_purges(self: &Rc<Self>, runtime: &Runtime) {
        let deadline = runtime.now() + HOLD_READS + SYNC_LOST;
        loop {
            self.sync_purges_if_due(runtime);
            let (now, until) = (runtime.now(), deadline.min(self.purges.hold_until.get()));
            if now < self.purges.good_until.get()
                || now >= until
                || self.purges.synced.wait(&**runtime, SYNC_LOST.min(until - now)).await
            {
                return;
            }
        }
    }

    /// Counts a read that is served although the copy is older than `purge_lag`.
    pub(super) fn count_if_unsynced(&self, now: Time) {
        if now >= self.purges.good_until.get() {
            self.telemetry.count(&["errors", "purges-unchecked"]);
        }
    }

    /// This isolate's marker on `address`.
    pub fn marker(&self, address: Address, audience: Audience, now: Time) -> Option<(Marker, Audience)> {
        self.flights.markers.get(address, audience, now, self.last_purge())
    }

    /// What purges have done to an entry, by this isolate's copy.
    pub fn standing(&self, meta: &Meta) -> Standing {
        self.purges.check(meta, meta.journal).max(if meta.soft_purged {
            Standing::SoftPurged
        } else {
            Standing::Valid
        })
    }

    fn shared_copy_id() -> Id {
        Id::of(&["journal"])
    }

    /// Takes in another isolate's copy from the Cache API, and says whether it is recent. An old one still counts:
    /// if the shield is then slow to answer, only the purges since that copy are missed.
    async fn sync_from_data_centre(&self, runtime: &Runtime) -> bool {
        let read = self.stores.read(&**runtime, Store::DataCentre, Cache::shared_copy_id());
        let bytes = within(&**runtime, COPY_TIMEOUT, read).await.flatten();
        let copy = bytes.and_then(|bytes| bytes.unframe::<(Time, Journal)>(PROTOCOL));
        let Some(((as_of, journal), _)) = copy else { return false };
        let recent = (Span::ZERO..self.settings.purge_lag.times(0.5)).contains(&(runtime.now() - as_of));
        if recent {
            self.apply(journal, as_of);
        } else {
            self.purges.merge(journal);
        }
        recent
    }

    /// Fetches the journal's news from this region's relay or, if that is down, from the journal itself.
    pub async fn sync_purges(self: &Rc<Self>, runtime: &Runtime) -> Result<(), Fault> {
        let (as_of, follow, relay) =
            (runtime.now(), Follow(self.last_purge()), Name::Relay(self.region(runtime)));
        let by_relay = match self.client.is_up(runtime, relay) {
            true => self.client.ask(runtime, relay, &follow).await.ok(),
            false => None,
        };
        let news = match by_relay {
            Some(news) => news,
            None => self.client.ask(runtime, Name::Journal, &follow).await?,
        };
        self.apply_and_share(runtime, news, as_of);
        Ok(())
    }

    /// The number of the last purge in this isolate's copy.
    pub(crate) fn last_purge(&self) -> u64 {
        self.purges.span().1
    }

    /// Brings the copy as far as another's, which goes up to the purge `number`, unless that cannot be done now.
    pub(crate) async fn sync_purges_through(self: &Rc<Self>, runtime: &Runtime, number: u64) -> Option<()> {
        if self.last_purge() < number && self.sync_purges(runtime).await.is_err() {
            self.sync_from_data_centre(runtime).await;
        }
        (self.last_purge() >= number).then_some(())
    }

    fn apply(&self, news: Journal, as_of: Time) {
        let (purges, lag) = (&self.purges, self.settings.purge_lag);
        purges.merge(news);
        if as_of + lag >= purges.good_until.get() {
            purges.good_until.set(as_of + lag);
            // Isolates that share a copy take turns, so that one of them refreshes it for all.
            purges.sync_at.set(as_of + lag.times(0.5 + 0.35 * self.flights.uniform()));
        }
        purges.synced.ring();
    }

    pub(super) fn apply_and_share(self: &Rc<Self>, runtime: &Runtime, news: Journal, as_of: Time) {
        self.apply(news, as_of);
        let copy =
            Blob::frame(&**runtime, PROTOCOL, &(as_of, &*self.purges.journal.borrow()), &Blob::default());
        let (cache, task_runtime) = (self.clone(), runtime.clone());
        runtime.spawn(Box::pin(async move {
            cache
                .stores
                .write(&*task_runtime, Store::DataCentre, Cache::shared_copy_id(), copy, COPY_KEPT)
                .await;
        }));
    }
}
