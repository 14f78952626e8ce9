//! What the origin did under one limit, and how that compares with another.
//!
//! Goodput is not counted but derived, by Little's law: it is the limit over the time that one success takes. That
//! needs no common clock, and serves for an origin that queues, thrashes or fails. Two rounds are compared like with
//! like, so no latency has to be known beforehand, and a change in the mix of routes or places is not taken for load.

use super::{
    message::{Event, Sample},
    route::log,
};
use crate::platform::{Span, Time};
use fnv::FnvHasher;
use std::hash::{Hash, Hasher};

/// After a change, the quick requests come back first. Answers are fair samples again after so many latencies.
const SETTLING: f64 = 1.25;
/// The variance that a few answers are assumed to have, and for how many answers that assumption counts.
const PRIOR: (f64, f64) = (0.25, 4.0);
const BUCKETS: usize = 61;

/// The logarithms of some latencies.
#[derive(Clone, Copy, Default)]
struct Group {
    count: f64,
    sum: f64,
    squares: f64,
}

/// A measurement, and its standard error.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub(super) value: f64,
    pub(super) error: f64,
}

pub(super) struct Round {
    pub(super) limit: u32,
    /// From when the origin had no more than that.
    pub(super) since: Option<Time>,
    /// What became of the requests that have set out since.
    pub(super) timely: u32,
    pub(super) surely_timely: u32,
    pub(super) late: u32,
    pub(super) failed: u32,
    answered: u32,
    measured: u32,
    /// The latencies in three hash tables: by route and sender, by route, and by section.
    groups: Vec<Group>,
}

impl Round {
    pub(super) fn at(limit: u32) -> Round {
        let (timely, surely_timely, late, failed, answered, measured) = Default::default();
        let groups = vec![Group::default(); 3 * BUCKETS];
        Round { limit, since: None, timely, surely_timely, late, failed, answered, measured, groups }
    }

    /// Takes in `gate`'s news of a request, from an origin whose mean latency is `typical`.
    pub(super) fn add(&mut self, gate: u64, sample: &Sample, typical: Span, now: Time) {
        let (Some(since), start) = (self.since, now - sample.age) else { return };
        let is_new = u32::from(start >= since);
        match sample.event {
            Event::Answered { timely, trusted, .. } => {
                self.answered += is_new;
                self.timely += is_new * u32::from(timely);
                self.surely_timely += is_new * u32::from(timely && trusted);
            }
            Event::Late => self.late += is_new,
            Event::Failed(_) => self.failed += is_new,
            Event::Hung => {}
        }
        // One that is far older is left over from an earlier load.
        if start + typical.times(0.25) >= since {
            self.measure(gate, sample, since + typical.times(SETTLING), now);
        }
    }

    /// Takes in the latency of a request, if it was answered, or found to hang, no earlier than `from`.
    pub(super) fn measure(&mut self, gate: u64, sample: &Sample, from: Time, now: Time) {
        let latency = match sample.event {
            Event::Answered { latency, .. } => latency,
            Event::Hung => sample.age,
            Event::Late | Event::Failed(_) => return,
        };
        if now - sample.age + latency >= from {
            let mut sender = FnvHasher::default();
            // An `Option` hashes by the width of a pointer, which would make a simulated run differ in a browser.
            (gate, u64::from(sample.place.is_some())).hash(&mut sender);
            if let Some(region) = sample.place {
                u64::from(region.is_some()).hash(&mut sender);
                region.iter().for_each(|region| region.hash(&mut sender));
            }
            let (flow, sender, value) = (sample.flow, (sender.finish() >> 32) as u32, log(latency));
            for (table, key) in [flow.route ^ sender, flow.route, flow.section].into_iter().enumerate() {
                let Group { count, sum, squares } =
                    &mut self.groups[table * BUCKETS + key as usize % BUCKETS];
                (*count, *sum, *squares) = (*count + 1.0, *sum + value, *squares + value * value);
            }
            self.measured += 1;
        }
    }

    /// Whether it has so many results to go by.
    pub(super) fn has(&self, results: u32) -> bool {
        self.measured + self.failed >= results
    }

    /// The share that succeeded. Failures come back first, so those under way get the benefit of the doubt.
    fn success(&self) -> (f64, f64) {
        let hoped = f64::from(self.answered + self.limit);
        let share = hoped / (hoped + f64::from(self.failed));
        (share, (1.0 - share) / hoped)
    }

    /// The logarithm of how many times longer a success took than in `other`.
    pub(super) fn slowdown(&self, other: &Round) -> Estimate {
        let (mut shift, mut doubt, mut to_beat) = (0.0, 1.0, 1.0);
        // A coarser grouping may hide a change in the mix, so it is used only if it has far more to go by.
        for (ours, theirs) in self.groups.chunks(BUCKETS).zip(other.groups.chunks(BUCKETS)) {
            let (mut weight, mut sum, mut spread, mut freedom) = (0.0, 0.0, PRIOR.0 * PRIOR.1, PRIOR.1);
            for (a, b) in ours.iter().zip(theirs).filter(|(a, b)| a.count * b.count > 0.0) {
                let (mean_a, mean_b, both) = (a.sum / a.count, b.sum / b.count, a.count + b.count);
                weight += a.count * b.count / both;
                sum += a.count * b.count / both * (mean_a - mean_b);
                spread += a.squares - a.sum * mean_a + b.squares - b.sum * mean_b;
                freedom += both - 2.0;
            }
            if spread / freedom < to_beat * weight {
                (shift, doubt) = (sum / weight, spread / freedom / weight);
                to_beat = doubt / 3.0;
            }
        }
        let ((ours, our_doubt), (theirs, their_doubt)) = (self.success(), other.success());
        Estimate { value: shift + libm::log(theirs / ours), error: (doubt + our_doubt + their_doubt).sqrt() }
    }
}
