//! The read path, written once over [`Platform`](crate::platform::Platform).
//!
//! ```text
//! request -> memory -> Cache API -> KV -> shield -> budget -> origin
//!       read.rs         `----- search.rs -----'    slot.rs   fill.rs
//! ```

pub(crate) mod bounded;
mod counters;
mod entry;
mod families;
mod fill;
mod flight;
mod holds;
mod leader;
mod memory;
mod outcome;
mod publish;
mod purges;
mod read;
mod search;
mod slot;
mod source;
mod spool;
mod stores;
mod unpublished;
mod value;
mod value_options;

pub use counters::CounterError;
pub(crate) use counters::Step;
pub use entry::{Address, Entry, FORMAT, Id, Identity, MAX_VARIANTS, Meta, Record};
pub use holds::{Hold, Holds, Scope};
pub use memory::Held;
pub use outcome::{Bypass, Cause, Content, Failure, Miss, Outcome, Reason, Staleness, Tier, Trace};
pub use source::{Account, Answer, Ask, Asker, Lookup, Source, Terms, Verdict};
pub use stores::Stores;
pub use value::{Compute, Recipe, Value};
pub use value_options::ValueOptions;

use crate::{
    platform::{Host, within},
    policy::{Phase, Time, refresh_is_due},
    settings::Settings,
    shield::{Link, Standing},
    telemetry::Telemetry,
};
use std::{cell::RefCell, rc::Rc};

/// One isolate's cache.
pub struct Cache {
    /// The settings.
    pub settings: Settings,
    /// What has been counted and not yet reported.
    pub telemetry: Rc<Telemetry>,
    /// The way to the shield's objects.
    pub link: Link,
    /// Part of every id, so that pointing Herdgate at another origin never serves the last one's entries.
    namespace: String,
    memory: Rc<memory::Memory>,
    flights: flight::Flights,
    holds: Holds,
    families: families::Families,
    stores: Stores,
    purges: purges::Purges,
    unpublished: unpublished::Unpublished,
    counters: counters::Counters,
    /// For the origin's budget, and for that of values.
    gates: [slot::Gates; 2],
    random: RefCell<fastrand::Rng>,
}

/// The size of everything in an isolate that could grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Footprint {
    /// The bytes of entries and fills in flight.
    pub memory_bytes: usize,
    /// Flights under way.
    pub flights: usize,
    /// Markers and back-offs.
    pub holds: usize,
    /// Records in the copy of the purge journal.
    pub journal_records: usize,
    /// Increments waiting to be sent.
    pub pending_increments: usize,
}

impl Cache {
    /// An empty cache. `namespace` names the origin; `seed` must differ from isolate to isolate.
    pub fn new(settings: Settings, namespace: &str, seed: u64) -> Rc<Cache> {
        let telemetry = Rc::<Telemetry>::default();
        Rc::new(Cache {
            link: Link::new(telemetry.clone()),
            namespace: namespace.to_owned(),
            memory: Rc::new(memory::Memory::new(settings.memory, seed)),
            flights: flight::Flights::default(),
            holds: Holds::default(),
            families: families::Families::default(),
            stores: Stores::new(telemetry.clone()),
            purges: purges::Purges::default(),
            unpublished: unpublished::Unpublished::default(),
            counters: counters::Counters::default(),
            gates: Default::default(),
            random: RefCell::new(fastrand::Rng::with_seed(seed)),
            settings,
            telemetry,
        })
    }

    /// A fresh entry from memory, if the request needs nothing else done. This is the whole cost of nearly
    /// every hit: no future, no digest, and no allocation unless the key varies. Otherwise call
    /// [`read`](Cache::read).
    pub fn hit(&self, key: &str, beta: f64, asker: &dyn Asker, now: Time) -> Option<Rc<Held>> {
        let held = self.memory.find(key, asker)?;
        let plain = self.purges.are_settled(now)
            && held.entry.meta.windows.phase(now) == Phase::Fresh
            && self.purges.standing(&held) == Standing::Valid
            && held.entry.meta.admits(asker)
            && !self.wants_refresh(&held, beta, now);
        plain.then_some(held)
    }

    /// Notes a read of a servable entry, and says whether it should start a refresh.
    fn wants_refresh(&self, held: &Held, beta: f64, now: Time) -> bool {
        held.reads.set(held.reads.get().saturating_add(1));
        let meta = &held.entry.meta;
        if now >= held.refresh_after.get() && !held.refresh_drawn.get() {
            let purged = self.purges.standing(held) == Standing::SoftPurged;
            held.refresh_drawn
                .set(purged || refresh_is_due(&meta.windows, meta.cost, beta, now, || self.uniform()));
        }
        held.refresh_drawn.get()
    }

    /// Counts an answered request.
    pub fn count(&self, trace: Trace) {
        let [outcome, detail] = trace.labels();
        self.telemetry.count(&["requests", outcome, detail]);
    }

    /// One request for `url` to the origin, within the time-out, counted.
    pub async fn fetch(
        &self,
        host: &Host,
        source: &dyn Source,
        ask: Ask,
        purpose: &'static str,
        url: &str,
    ) -> Result<Answer, Failure> {
        let sent = host.now();
        let result = within(&**host, self.settings.timeout, source.fetch(ask)).await;
        let result = result.unwrap_or_else(|| Err(Failure::new(Cause::Timeout)));
        let cause = match &result {
            Ok(Answer { verdict: Verdict::Outage(failure, _), .. }) | Err(failure) => Some(failure.cause),
            Ok(_) => None,
        };
        self.count_origin_request(host, purpose, cause, sent, url);
        result
    }

    /// Counts a request for `url` that went to the origin at `sent`, and logs it if it failed.
    pub fn count_origin_request(
        &self,
        host: &Host,
        purpose: &'static str,
        failed: Option<Cause>,
        sent: Time,
        url: &str,
    ) {
        self.telemetry.origin_request(purpose, failed.map_or("ok", Cause::name), host.now() - sent);
        if let Some(cause) = failed {
            self.telemetry.failure(&**host, cause.name(), &format!("{purpose} {}", loggable(url)));
        }
    }

    /// Where one variant of a key lives.
    pub fn address(&self, url: &str, key: &str, variant_key: &str) -> Address {
        let id = |text| Id::of(&[&self.namespace, text]);
        let page = id(url);
        let base = if key == url { page } else { id(key) };
        Address { page, base, id: if variant_key == key { base } else { id(variant_key) } }
    }

    /// Every variant of `key` in this isolate's memory.
    pub fn held_variants(&self, key: &str) -> Vec<Rc<Held>> {
        self.memory.variants(key)
    }

    /// This isolate's marker or back-off on `id`.
    pub fn hold(&self, id: Id, scope: Scope, now: Time) -> Option<(Hold, Scope)> {
        self.holds.get(id, scope, now)
    }

    /// How much this isolate holds.
    pub fn footprint(&self) -> Footprint {
        Footprint {
            memory_bytes: self.memory.used(),
            flights: self.flights.count(),
            holds: self.holds.count(),
            journal_records: self.purges.records(),
            pending_increments: self.counters.pending(),
        }
    }

    /// A random number in (0, 1].
    fn uniform(&self) -> f64 {
        1.0 - self.random.borrow_mut().f64()
    }

    /// A number that no other request in the fleet has.
    fn ticket(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }
}

/// A URL without its query, which may hold a credential. So may the name of a value, which is left out whole.
fn loggable(url: &str) -> &str {
    if url.starts_with("http") { url.split('?').next().unwrap_or_default() } else { "" }
}
