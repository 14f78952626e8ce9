//! What one gate has learnt of one route.

use super::LONG_WAIT;
use crate::{
    model::Region,
    platform::{Span, Time},
};

/// The time constant with which a route's usual latency follows the present. An overload builds much faster.
pub(super) const MEMORY: Span = Span::secs(20);
/// A route's first answers count alike, up to so many.
pub(super) const YOUNG: u32 = 64;
/// Nothing is late by less than this, which a collector's pause or a lost packet explains.
pub(super) const SLACK: Span = Span(100);
/// A request that takes this long, and longer than it should, is worth a call to the keeper.
pub(super) const DOUBT: Span = Span(400);
/// The least time, and the multiple of the usual, after which a request has hung.
pub(super) const HANG: (Span, f64) = (Span::secs(3), 100.0);
/// A route is young for this long after its first answer.
const SETTLED: Span = Span::secs(4);

/// Where a request is sent from: here, or an isolate in some region.
pub(super) type Place = Option<Option<Region>>;

/// How long a route usually takes from one place.
#[derive(Clone, Copy, Default)]
pub(super) struct Usual {
    pub(super) place: Place,
    pub(super) answers: u32,
    /// The mean and the variance of the logarithm of its latency.
    pub(super) mean: f64,
    pub(super) variance: f64,
    pub(super) born: Time,
    pub(super) learnt_at: Time,
    pub(super) late_after: Span,
    pub(super) hung_after: Span,
}

pub(super) fn log(latency: Span) -> f64 {
    // Below a few milliseconds, the clock's steps would look like large changes.
    libm::log(latency.0.max(0) as f64 + 5.0)
}

impl Usual {
    /// Whether it may have been taken in an overload, as by an isolate that the crowd itself started.
    pub(super) fn is_young(&self, now: Time) -> bool {
        self.answers < 2 || now < self.born + SETTLED
    }

    /// Whether a request of this `age` is late. A young measure may be too high already, so it allows less.
    pub(super) fn is_late(&self, age: Span, now: Time) -> bool {
        age > self.late_after || (self.is_young(now) && age > DOUBT && log(age) > self.mean + 0.5)
    }

    /// Takes in an answer. One that may be the start of an overload counts for little.
    pub(super) fn learn(&mut self, latency: Span, is_suspect: bool, now: Time) {
        let even = 1.0 / f64::from(self.answers.min(YOUNG) + 1);
        let weight = if is_suspect && self.answers > 0 {
            share_of_memory(now - self.learnt_at).min(even)
        } else {
            even
        };
        let error = log(latency) - self.mean;
        self.mean += weight * error;
        self.variance = (1.0 - weight) * (self.variance + weight * error * error);
        (self.answers, self.learnt_at) = (self.answers.saturating_add(1), now);
        let usual = Span(libm::exp(self.mean) as i64);
        self.late_after = usual.times(libm::exp(1.3 * self.variance.sqrt()).max(2.0)).max(usual + SLACK);
        self.hung_after = usual.times(HANG.1).clamp(HANG.0, LONG_WAIT).max(self.late_after.times(2.0));
    }
}

/// A route, or a section as a whole.
#[derive(Default)]
pub(super) struct Route {
    pub(super) running: u32,
    /// How many of those have hung. They are no measure of its load.
    pub(super) hung: u32,
    pub(super) started_at: Time,
    /// Since when it has had requests running and no answer.
    pub(super) silent_since: Time,
    /// Since when it has had requests running and no answer as quick as usual.
    pub(super) slow_since: Time,
    pub(super) answered_at: Option<Time>,
    /// Whether one has become late since the last timely answer.
    pub(super) is_late: bool,
    /// The most that were lately running when a request set out that was then answered.
    pub(super) borne: f64,
    /// One for each place that its requests are sent from.
    pub(super) usual: Vec<Usual>,
}

impl Route {
    pub(super) fn hung_after(&self) -> Span {
        self.usual.iter().map(|usual| usual.hung_after).max().unwrap_or(LONG_WAIT)
    }

    /// Whether a request is late, or none has been answered at the usual speed for longer than one usually takes.
    pub(super) fn is_strained(&self, now: Time) -> bool {
        let silence = now - self.slow_since;
        let usual = || self.usual.iter().map(|it| it.mean).reduce(f64::max);
        self.running > 0
            && (self.is_late || (silence > SLACK && usual().is_some_and(|usual| log(silence) > usual + 0.25)))
    }

    pub(super) fn is_hung(&self, now: Time) -> bool {
        self.hung > 0 && now - self.silent_since >= self.hung_after()
    }
}

pub(super) fn share_of_memory(elapsed: Span) -> f64 {
    (elapsed.0 as f64 / MEMORY.0 as f64).clamp(0.0, 1.0)
}
