//! Chooses the hits that are counted by URL, so that the others cost only a comparison and an addition.
//!
//! Masking a URL and finding its row takes up to a twentieth of a hit's time. So hits on the URL that was chosen last
//! are added up here, and of the others one in four is chosen at first, and fewer as the traffic grows.

use super::{STEP, Top, Totals};
use crate::platform::Time;

/// The longest gap between chosen hits, at first and at most.
const GAPS: (u64, u64) = (7, 128);
/// It grows by one with each so many hits.
const GROWTH: u64 = 256;

pub(in crate::model) struct Sampler {
    /// The URL that was chosen last, and the hits that it stands for.
    url: String,
    hits: u64,
    /// Hits on other URLs since then, and how many it takes for one to be chosen.
    pending: u64,
    gap: u64,
    seen: u64,
    /// The start of the timeline's step that all these hits are in.
    step: Time,
    /// Gaps of one length could fall in step with the traffic. They need not differ from isolate to isolate.
    random: fastrand::Rng,
}

impl Default for Sampler {
    fn default() -> Sampler {
        let (url, hits, pending, gap, seen, step) = Default::default();
        Sampler { url, hits, pending, gap, seen, step, random: fastrand::Rng::with_seed(1) }
    }
}

impl Sampler {
    /// Counts a hit on `url`.
    pub(in crate::model) fn count(&mut self, top: &mut Top, now: Time, url: &str) {
        if now >= self.step + STEP {
            self.flush(top);
            self.step = Time(now.0 - now.0.rem_euclid(STEP.0));
        }
        if url == self.url {
            self.hits += 1;
            return;
        }
        self.pending += 1;
        if self.pending >= self.gap {
            self.hand_over(top);
            self.url.push_str(url);
            (self.hits, self.seen) = (self.pending, self.seen + self.pending);
            (self.pending, self.gap) = (0, self.random.u64(1..=(GAPS.0 + self.seen / GROWTH).min(GAPS.1)));
        }
    }

    fn hand_over(&mut self, top: &mut Top) {
        if self.hits > 0 {
            top.requested(self.step, &self.url, std::mem::take(&mut self.hits));
        }
        self.url.clear();
    }

    /// Adds everything to `top`, and starts again. Hits that no chosen one stands for go only into the totals.
    pub(in crate::model) fn flush(&mut self, top: &mut Top) {
        self.hand_over(top);
        if self.pending > 0 {
            top.total(self.step, Totals { requests: self.pending, ..Totals::default() });
        }
        (self.seen, self.pending, self.gap) = (0, 0, 0);
    }
}

/// Chooses among the other requests: all of them at first, and in a busy isolate one in [`THINNED`].
pub(in crate::model) struct Thinning {
    seen: u64,
    random: fastrand::Rng,
}

/// So many of each report are all chosen. A request to the origin is seen twice.
const EXACT: u64 = 2048;
const THINNED: u64 = 16;

impl Default for Thinning {
    fn default() -> Thinning {
        Thinning { seen: 0, random: fastrand::Rng::with_seed(1) }
    }
}

impl Thinning {
    /// How many requests the next one stands for, if it is chosen.
    pub(in crate::model) fn weight(&mut self) -> Option<u64> {
        self.seen += 1;
        if self.seen <= EXACT { Some(1) } else { (self.random.u64(..THINNED) == 0).then_some(THINNED) }
    }

    pub(in crate::model) fn restart(&mut self) {
        self.seen = 0;
    }
}
