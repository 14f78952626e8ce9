//! XFetch's odds, found by asking the rule that the read path uses.

use crate::policy::{Lifetime, Span, Time, Windows, refresh_is_due};
use serde::Serialize;

/// How many steps the lifetime is cut into.
const STEPS: i64 = 400;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Curve {
    /// Milliseconds before expiry, the chance that one read refreshes, and the chance that any has by then.
    pub(super) points: Vec<(i64, f64, f64)>,
    pub(super) cost: i64,
    pub(super) reads_per_second: f64,
    pub(super) median_head_start: i64,
    /// The chance that the refresh starts at least `cost` before expiry.
    pub(super) in_time: f64,
}

impl Curve {
    /// For one isolate with Poisson reads, and no jitter.
    pub(super) fn new(ttl: Span, cost: Span, beta: f64, reads_per_second: f64) -> Curve {
        let windows = Windows::open(Lifetime { fresh: ttl, ..Lifetime::default() }, Time(0), 0.0);
        let chance = |before: i64| {
            threshold(|draw| refresh_is_due(&windows, cost, beta, windows.expires - Span(before), || draw))
        };
        let step = ttl.0 as f64 / STEPS as f64;
        let mut expected = 0.0;
        let point = |left: i64| {
            let before = left as f64 * step;
            expected += reads_per_second * step / 1000.0 * chance((before + step / 2.0) as i64);
            (before as i64, chance(before as i64), 1.0 - libm::exp(-expected))
        };
        let points: Vec<_> = (0..=STEPS).rev().map(point).collect();
        let median_head_start = points.iter().find(|point| point.2 >= 0.5).map_or(0, |point| point.0);
        let in_time = points.iter().rfind(|point| point.0 >= cost.0).map_or(0.0, |point| point.2);
        Curve { points, cost: cost.0, reads_per_second, median_head_start, in_time }
    }
}

/// The share of draws in (0, 1] for which `fires` holds, given that it holds for the low ones.
fn threshold(fires: impl Fn(f64) -> bool) -> f64 {
    let (mut low, mut high) = (0.0, 1.0);
    for _ in 0..24 {
        let middle = (low + high) / 2.0;
        *(if fires(middle) { &mut low } else { &mut high }) = middle;
    }
    low
}
