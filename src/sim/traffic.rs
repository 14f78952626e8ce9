//! Seeded traffic: Poisson arrivals, spread evenly over the isolates.

use crate::policy::Time;

const NANOS_PER_MILLI: i64 = 1_000_000;

/// A steady stream of GETs for the pages `0..keys`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    /// The mean number of requests a second.
    pub rate: f64,
    /// How many pages there are.
    pub keys: u32,
    /// The Zipf exponent of their popularity: at 0 all are alike, and at 1 page `n` gets `1/(n+1)` of page 0's.
    pub skew: f64,
}

impl Traffic {
    /// `rate` requests a second, over `keys` pages that are equally popular.
    pub fn even(rate: f64, keys: u32) -> Traffic {
        Traffic { rate, keys, skew: 0.0 }
    }
}

/// Draws arrivals from a generator that nothing else uses.
pub(super) struct Arrivals {
    random: fastrand::Rng,
    rate: f64,
    /// The running sum of the pages' weights.
    weights: Vec<u64>,
    next_nanos: i64,
}

impl Arrivals {
    pub(super) fn new(random: fastrand::Rng) -> Arrivals {
        Arrivals { random, rate: 0.0, weights: Vec::new(), next_nanos: i64::MAX }
    }

    pub(super) fn set(&mut self, Traffic { rate, keys, skew }: Traffic, now: Time) {
        let weight = |key| (1e9 / libm::pow(f64::from(key + 1), skew.max(0.0))).round() as u64;
        let add = |sum: &mut u64, key| {
            *sum += weight(key);
            Some(*sum)
        };
        self.weights = (0..keys).scan(0, add).collect();
        self.rate = rate;
        self.next_nanos = now.0.saturating_mul(NANOS_PER_MILLI);
        self.draw_gap();
    }

    fn draw_gap(&mut self) {
        self.next_nanos = if self.rate > 0.0 && !self.weights.is_empty() {
            self.next_nanos.saturating_add((-libm::log(1.0 - self.random.f64()) * 1e9 / self.rate) as i64)
        } else {
            i64::MAX
        };
    }

    /// When the next request comes.
    pub(super) fn next(&self) -> Time {
        Time(self.next_nanos / NANOS_PER_MILLI)
    }

    /// The key of that request.
    pub(super) fn take(&mut self) -> u32 {
        self.draw_gap();
        let draw = self.random.u64(..self.weights.last().copied().unwrap_or(1));
        self.weights.partition_point(|sum| *sum <= draw) as u32
    }

    pub(super) fn isolate(&mut self, isolates: u32) -> u32 {
        self.random.u32(..isolates)
    }
}
