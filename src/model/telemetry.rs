//! Counts and log lines.

use super::{
    Cause,
    top::{Finding, Kind, Sampler, Thinning, Top, Totals},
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
const LATENCY_BUCKETS: [&str; 10] = ["10", "25", "50", "100", "250", "500", "1000", "2500", "10000", "inf"];

/// How often one kind of failure may be logged.
const LOG_EVERY: Span = Span::secs(10);

/// Adds `more` to `counts`.
pub fn merge(counts: &mut Counts, more: Counts) {
    for (name, count) in more {
        add(counts, &name, count);
    }
}

fn add(counts: &mut Counts, name: &str, count: u64) {
    match counts.binary_search_by(|(other, _)| other.as_str().cmp(name)) {
        Ok(at) => counts[at].1 = counts[at].1.saturating_add(count),
        Err(at) => counts.insert(at, (name.to_owned(), count)),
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
    misses: RefCell<Thinning>,
    counts: RefCell<Counts>,
    /// Where a name is put together, so that counting allocates nothing.
    name: RefCell<String>,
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

    /// Counts a request that was no hit from memory. If it is chosen for the tables, `describe` gives its URL as keyed,
    /// and why it went to the origin.
    pub fn missed(&self, now: Time, describe: impl FnOnce() -> (String, Vec<Finding>)) {
        self.with_top(|top| {
            top.total(now, Totals { requests: 1, ..Totals::default() });
            if let Some(weight) = self.misses.borrow_mut().weight() {
                let (url, findings) = describe();
                top.asked_for(now, &url, weight);
                top.explain(now, &url, findings, weight);
            }
        });
    }

    /// Hands over the recent traffic.
    pub fn take_top(&self) -> Top {
        let mut top = self.top.take();
        if IS_COMPLETE {
            self.hits.borrow_mut().flush(&mut top);
            self.misses.borrow_mut().restart();
        }
        top
    }

    /// Counts one event. The name's parts come from the code, never from a request, so there are only so many.
    pub fn count(&self, name: &[&'static str]) {
        self.add(name, 1);
    }

    fn add(&self, parts: &[&str], count: u64) {
        let mut name = self.name.borrow_mut();
        name.clear();
        for part in parts {
            name.push('/');
            name.push_str(part);
        }
        add(&mut self.counts.borrow_mut(), &name[1..], count);
    }

    /// Counts a request to the origin that the settings give this name, from when it was `sent` until `now`.
    pub fn count_for_origin(&self, name: &str, failed: Option<Cause>, sent: Time, now: Time) {
        self.with_top(|top| top.occupied(now, name, (now - sent).0.max(0) as u64));
        self.add(&["origin_results", name, failed.map_or("ok", Cause::name)], 1);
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
        let bucket = LATENCY_BOUNDS.iter().filter(|bound| latency.0 > **bound).count();
        self.count(&["origin_latency_bucket", LATENCY_BUCKETS[bucket]]);
        self.add(&["origin_latency_ms"], latency.0.max(0) as u64);
        if IS_COMPLETE && !matches!(purpose, "value" | "probe") {
            // Every other request has a client, whose answer says why it was made.
            let finding = match failed {
                Some(cause) => Some(Finding(Kind::Failure, cause.name().into())),
                None => (purpose == "refresh").then(|| Finding(Kind::Expired, String::new())),
            };
            let (mut top, now) = (self.top.borrow_mut(), platform.now());
            let (origin_ms, origin_failures) = (latency.0.max(0) as u64, failed.is_some().into());
            top.total(now, Totals { origin_requests: 1, origin_failures, origin_ms, ..Totals::default() });
            if let Some(weight) = self.misses.borrow_mut().weight() {
                top.fetched(now, url, origin_ms, weight);
                top.explain(now, url, finding.into_iter().collect(), weight);
            }
        }
    }

    /// Takes in counts from an object, or takes back counts that could not be reported.
    pub fn absorb(&self, more: Counts) {
        merge(&mut self.counts.borrow_mut(), more);
    }

    /// Hands over everything counted so far.
    pub fn take(&self) -> Counts {
        if self.memory_hits.get() > 0 {
            self.add(&["requests/hit/memory"], self.memory_hits.take());
        }
        if self.spared_bytes.get() > 0 {
            self.add(&["spared_bytes"], self.spared_bytes.take());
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
        assert_eq!(postcard::to_vec(&telemetry.take()).unwrap(), postcard::to_vec(&map).unwrap());
    }
}
