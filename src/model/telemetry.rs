//! Counts and log lines.

use super::{
    Cause,
    top::{Finding, Kind, Sampler, Top},
};
use crate::{
    platform::{IS_COMPLETE, Platform},
    policy::{Span, Time},
};
use std::cell::{Cell, RefCell};

/// Counts in order of name. A name is a metric and its labels, joined by `/`: `requests/hit/memory`.
/// There are a few dozen, and each type of map adds its own code to the bundle.
pub type Counts = Vec<(String, u64)>;

/// The upper bounds, in milliseconds, of the origin latency histogram.
pub const LATENCY_BOUNDS: [i64; 9] = [10, 25, 50, 100, 250, 500, 1_000, 2_500, 10_000];

/// How often one kind of failure may be logged.
const LOG_EVERY: Span = Span::secs(10);

/// Adds `more` to `counts`.
pub fn merge(counts: &mut Counts, more: Counts) {
    for (name, count) in more {
        add(counts, name, count);
    }
}

fn add(counts: &mut Counts, name: String, count: u64) {
    match counts.binary_search_by(|(other, _)| other.cmp(&name)) {
        Ok(at) => counts[at].1 = counts[at].1.saturating_add(count),
        Err(at) => counts.insert(at, (name, count)),
    }
}

/// A URL without its query, which may hold a credential. So may the name of a value, which is left out whole.
pub fn loggable(url: &str) -> &str {
    if url.starts_with("http") { url.split('?').next().unwrap_or_default() } else { "" }
}

/// One kind of failure that has been logged.
struct Logged {
    event: &'static str,
    quiet_until: Time,
    suppressed: u64,
}

/// What one isolate or object has counted and not yet reported.
#[derive(Default)]
pub struct Telemetry {
    memory_hits: Cell<u64>,
    spared_bytes: Cell<u64>,
    top: RefCell<Top>,
    hits: RefCell<Sampler>,
    counts: RefCell<Counts>,
    logged: RefCell<Vec<Logged>>,
}

impl Telemetry {
    /// Counts a fresh hit from memory, at the cost of one addition.
    pub fn memory_hit(&self) {
        self.memory_hits.set(self.memory_hits.get() + 1);
    }

    /// Counts such a hit on `url`, which spared the origin a body of `bytes`.
    pub fn page_hit(&self, now: Time, url: &str, bytes: u64) {
        self.memory_hit();
        self.spared(bytes);
        self.with_top(|top| self.hits.borrow_mut().count(top, now, url));
    }

    /// Counts a body that a client got with no fetch of its own.
    pub fn spared(&self, bytes: u64) {
        self.spared_bytes.update(|total| total.saturating_add(bytes));
    }

    /// Adds to the recent traffic.
    pub fn with_top(&self, add: impl FnOnce(&mut Top)) {
        if IS_COMPLETE {
            add(&mut self.top.borrow_mut());
        }
    }

    /// Hands over the recent traffic.
    pub fn take_top(&self) -> Top {
        let mut top = self.top.take();
        if IS_COMPLETE {
            self.hits.borrow_mut().flush(&mut top);
        }
        top
    }

    /// Counts one event. The name's parts come from the code, never from a request, so there are only so many.
    pub fn count(&self, name: &[&'static str]) {
        self.add(name.join("/"), 1);
    }

    fn add(&self, name: String, count: u64) {
        add(&mut self.counts.borrow_mut(), name, count);
    }

    /// Counts a request to the origin that the settings give this name, from when it was `sent` until `now`.
    pub fn count_for_origin(&self, name: &str, failed: Option<Cause>, sent: Time, now: Time) {
        self.with_top(|top| top.occupied(now, name, (now - sent).0.max(0) as u64));
        self.add(["origin_results", name, failed.map_or("ok", Cause::name)].join("/"), 1);
    }

    /// Counts a request for `url` that went to the origin at `sent`, and logs it if it failed.
    pub fn origin_answered(
        &self,
        platform: &dyn Platform,
        purpose: &'static str,
        failed: Option<Cause>,
        sent: Time,
        url: &str,
    ) {
        if let Some(cause) = failed {
            self.failure(platform, cause.name(), &format!("{purpose} {}", loggable(url)));
        }
        self.count_answer(platform, purpose, failed, sent, url);
    }

    /// The same with no line in the log.
    pub fn count_answer(
        &self,
        platform: &dyn Platform,
        purpose: &'static str,
        failed: Option<Cause>,
        sent: Time,
        url: &str,
    ) {
        self.count(&["origin_requests", purpose, failed.map_or("ok", Cause::name)]);
        let latency = platform.now() - sent;
        let bound = LATENCY_BOUNDS.iter().find(|bound| latency.0 <= **bound);
        self.add(
            bound.map_or("origin_latency_bucket/inf".into(), |ms| format!("origin_latency_bucket/{ms}")),
            1,
        );
        self.add("origin_latency_ms".into(), latency.0.max(0) as u64);
        if !matches!(purpose, "value" | "probe") {
            // Every other request has a client, whose answer says why it was made.
            let finding = match failed {
                Some(cause) => Some(Finding(Kind::Failure, cause.name().into())),
                None => (purpose == "refresh").then(|| Finding(Kind::Expired, String::new())),
            };
            let (mut top, now) = (self.top.borrow_mut(), platform.now());
            top.fetched(now, url, latency.0.max(0) as u64, failed.is_some());
            top.explain(now, url, finding.into_iter().collect());
        }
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
        if self.spared_bytes.get() > 0 {
            self.add("spared_bytes".into(), self.spared_bytes.take());
        }
        self.counts.take()
    }

    /// Counts a failure, and logs it as one line of JSON unless its kind was logged a moment ago.
    /// `message` must hold no header and no query string, since either can carry a credential.
    pub fn failure(&self, platform: &dyn Platform, event: &'static str, message: &str) {
        self.count(&["errors", event]);
        let now = platform.now();
        let mut logged = self.logged.borrow_mut();
        let renewed = Logged { event, quiet_until: now + LOG_EVERY, suppressed: 0 };
        let suppressed = match logged.iter_mut().find(|last| last.event == event) {
            Some(last) if now < last.quiet_until => {
                last.suppressed += 1;
                return;
            }
            Some(last) => std::mem::replace(last, renewed).suppressed,
            None => {
                logged.push(renewed);
                0
            }
        };
        if IS_COMPLETE {
            let line = serde_json::json!({ "herdgate": event, "message": message, "suppressed": suppressed });
            platform.log(&line.to_string());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_add_up_by_name_and_are_stored_as_a_sorted_map() {
        let telemetry = Telemetry::default();
        for name in ["b", "c", "a", "b"] {
            telemetry.count(&[name]);
        }
        telemetry.absorb(vec![("a".into(), 4)]);
        let map = std::collections::BTreeMap::from([("a", 5_u64), ("b", 2), ("c", 1)]);
        assert_eq!(postcard::to_extend(&telemetry.take(), Vec::new()), postcard::to_extend(&map, Vec::new()));
    }
}
