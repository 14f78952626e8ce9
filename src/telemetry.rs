//! Counts and log lines.

use crate::{
    platform::Platform,
    policy::{Span, Time},
};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

/// Counts by name. A name is a metric and its labels, joined by `/`: `requests/hit/memory`.
pub type Counts = BTreeMap<String, u64>;

/// The upper bounds, in milliseconds, of the origin latency histogram.
pub const LATENCY_BOUNDS: [i64; 9] = [10, 25, 50, 100, 250, 500, 1_000, 2_500, 10_000];

/// How often one kind of failure may be logged.
const LOG_EVERY: Span = Span::secs(10);

/// Adds `more` to `counts`.
pub fn merge(counts: &mut Counts, more: Counts) {
    for (name, count) in more {
        let total = counts.entry(name).or_default();
        *total = total.saturating_add(count);
    }
}

/// What one isolate or object has counted and not yet reported.
#[derive(Default)]
pub struct Telemetry {
    memory_hits: Cell<u64>,
    counts: RefCell<Counts>,
    logged: RefCell<fnv::FnvHashMap<&'static str, (Time, u64)>>,
}

impl Telemetry {
    /// Counts a fresh hit from memory, at the cost of one addition.
    pub fn memory_hit(&self) {
        self.memory_hits.set(self.memory_hits.get() + 1);
    }

    /// Counts one event. The name's parts come from the code, never from a request, so the map is bounded.
    pub fn count(&self, name: &[&'static str]) {
        self.add(name.join("/"), 1);
    }

    fn add(&self, name: String, count: u64) {
        *self.counts.borrow_mut().entry(name).or_default() += count;
    }

    /// Counts a request to the origin that took `latency` to answer or fail.
    pub fn origin_request(&self, purpose: &'static str, result: &'static str, latency: Span) {
        self.count(&["origin_requests", purpose, result]);
        let bound = LATENCY_BOUNDS.iter().find(|bound| latency.0 <= **bound);
        self.add(
            bound.map_or("origin_latency_bucket/inf".into(), |ms| format!("origin_latency_bucket/{ms}")),
            1,
        );
        self.add("origin_latency_ms".into(), latency.0.max(0) as u64);
    }

    /// Takes in counts from an object, or takes back counts that could not be reported.
    pub fn absorb(&self, more: Counts) {
        merge(&mut self.counts.borrow_mut(), more);
    }

    /// Hands over everything counted so far.
    pub fn take(&self) -> Counts {
        if self.memory_hits.get() > 0 {
            self.add("requests/hit/memory".into(), self.memory_hits.take());
        }
        self.counts.take()
    }

    /// Counts a failure, and logs it as one line of JSON unless its kind was logged a moment ago.
    /// `message` must hold no header and no query string, since either can carry a credential.
    pub fn failure(&self, platform: &dyn Platform, event: &'static str, message: &str) {
        self.count(&["errors", event]);
        let now = platform.now();
        let mut logged = self.logged.borrow_mut();
        let (next, suppressed) = logged.entry(event).or_insert((now, 0));
        if now < *next {
            *suppressed += 1;
            return;
        }
        let line = serde_json::json!({ "herdgate": event, "message": message, "suppressed": *suppressed });
        (*next, *suppressed) = (now + LOG_EVERY, 0);
        platform.log(&line.to_string());
    }
}
