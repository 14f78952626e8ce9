//! The automatic limit. It comes in on suspicion, and is then kept or lifted by experiment.
//!
//! Latency alone cannot say whether load is to blame: an origin may just be slow today. So on an alarm the limit
//! drops to a few requests and the origin drains, as in BBR's and Envoy's probes of the least latency. From then on
//! each round is compared with the one before. If the higher of their two limits slowed the origin down, the limit
//! falls, and otherwise it rises. So it circles the origin's capacity, or outgrows the traffic and lifts.
//!
//! ```text
//! alarm -> Draining <-> Probing -> Stepping -> lifted, once nobody has had to wait for a while
//!             `------------------------------> lifted at once, if new requests overtake the backlog
//! ```

use super::{
    message::{Event, Sample},
    round::{Estimate, Round},
};
use crate::platform::{Span, Time};

/// The limit while the origin drains.
const LOWEST: u32 = 3;
/// So many late requests raise the alarm, if no timely one set out after them.
pub(super) const ALARM: usize = 8;
/// So do this many that are overdue by the keeper's own measure, at gates that have none. One gate counts for
/// [`ALARM`] at most.
const OVERDUE: u32 = 32;
/// So do this many failures in a second or two, if they are more than this share above the background.
const FAILURES: (f64, f64) = (5.0, 0.1);
/// How long a round lasts, unless its result is clear sooner or the origin is slow.
const ROUND: Span = Span::secs(1);
/// It needs a result for each slot, within these bounds.
const SAMPLES: (u32, u32) = (8, 32);
/// The factors of the least step and of the greatest.
const STEPS: (f64, f64) = (1.15, 1.5);
/// The factor of the first step, and of all for an origin that load does not seem to slow.
const FIRST_STEP: f64 = 1.3;
const LEAP: f64 = 4.0;
/// Fewer steps in a row than this only circle the capacity. From then on, each is greater than the last.
const CIRCLING: i32 = 4;
/// Below its capacity, an origin's latency does not grow with its load, and above it at least in proportion. In
/// logarithms, this is the slope between the two.
const SLOPE: f64 = 0.75;
/// A slowdown that is too much for any step: the logarithm of about 1.6.
const HARM: f64 = 0.5;
/// The limit lifts when nobody has had to wait for this long, or for a round if load is unlikely to be to blame.
const UNUSED: Span = Span::secs(5);

/// What the keeper sees of the fleet.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    /// The slots that are lent.
    pub(super) lent: u32,
    /// The requests at the origin that have no slot, since they set out before the limit came.
    pub(super) backlog: u32,
    /// Those of them that are far older than the mean latency, and that no timely one has overtaken.
    pub(super) overdue: u32,
    /// Whether the limit is keeping anyone waiting.
    pub(super) binds: bool,
    /// How many the origin had at once while it was well.
    pub(super) calm: f32,
    /// Its recent mean latency.
    pub(super) latency: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The origin works off its backlog, which stands for the first round.
    Draining,
    /// How does it do with next to no load?
    Probing,
    Stepping,
}

/// What is known of whether load slows the origin down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    /// It was as slow under the probe as under the backlog.
    Unlikely,
    /// It was not, but may only have stalled for a moment.
    Likely,
    /// A step has spoken for it, but chance could explain that. The steps of a small limit are seldom any clearer.
    Suspected,
    /// One clear step has shown it, or two that were not.
    Proven,
}

struct Search {
    phase: Phase,
    round: Round,
    last: Round,
    /// The factor of the next step.
    step: f64,
    /// How many steps in a row have led up, or if negative, down.
    run: i32,
    verdict: Verdict,
    began: Time,
    /// The share of requests that were failing then, if that raised the alarm.
    failing: f64,
    /// The most that the fleet has said of [`Load::calm`].
    calm: f32,
    /// When the limit last held anyone back, and when it last did not.
    bound_at: Time,
    free_at: Time,
    /// When it last did so for more than a moment.
    needed_at: Time,
}

#[derive(Default)]
pub(super) struct AutoLimit {
    search: Option<Search>,
    /// When each of a run of late requests set out, and when the last timely one did.
    late: Vec<Time>,
    pub(super) timely_since: Time,
    /// The fading counts of failures and of all results.
    results: (f64, f64),
    faded_at: Time,
    /// The share of requests that were failing at the end of the last false alarm.
    background: f64,
    slow_until: Time,
}

impl AutoLimit {
    pub(super) fn limit(&self) -> Option<u32> {
        self.search.as_ref().map(|search| search.round.limit)
    }

    /// Whether load is known to hurt. Until then the limit may delay a request, but should not refuse it.
    pub(super) fn is_proven(&self) -> bool {
        self.search.as_ref().is_some_and(|search| search.verdict == Verdict::Proven)
    }

    pub(super) fn is_draining(&self) -> bool {
        self.search.as_ref().is_some_and(|search| search.phase == Phase::Draining)
    }

    /// Whether the origin has just been found slow with next to no load.
    pub(super) fn found_slow(&self, now: Time) -> bool {
        now < self.slow_until
    }

    pub(super) fn record(&mut self, gate: u64, sample: &Sample, typical: Span, now: Time) {
        let (start, mut result) = (now - sample.age, (0.0, 0.0));
        match sample.event {
            Event::Late | Event::Hung => self.late.extend((self.late.len() < ALARM).then_some(start)),
            Event::Failed(_) => result = (1.0, 1.0),
            Event::Answered { timely, .. } => {
                result = (0.0, 1.0);
                self.timely_since = self.timely_since.max(if timely { start } else { Time(0) });
            }
        }
        self.late.retain(|start| *start > self.timely_since);
        let kept = 1.0 - ((now - self.faded_at).0 as f64 / ROUND.times(2.0).0 as f64).clamp(0.0, 1.0);
        (self.results, self.faded_at) =
            ((self.results.0 * kept + result.0, self.results.1 * kept + result.1), now);
        let Some(search) = &mut self.search else { return };
        // The probe's few requests set out together, so they need no time to settle.
        search.round.add(
            gate,
            sample,
            if search.phase == Phase::Stepping { typical } else { Span::ZERO },
            now,
        );
        if search.phase == Phase::Draining {
            search.last.measure(gate, sample, search.began, now);
        }
    }

    pub(super) fn advance(&mut self, load: Load, now: Time) {
        let failure_share = self.results.0 / self.results.1.max(1.0);
        let is_failing = now == self.faded_at
            && self.results.0 >= FAILURES.0
            && failure_share > self.background * 1.5 + FAILURES.1;
        if self.search.is_none() && (is_failing || self.late.len() >= ALARM || load.overdue >= OVERDUE) {
            self.search = Some(Search::new(if is_failing { failure_share } else { 0.0 }, now));
        }
        let Some(search) = &mut self.search else { return };
        let (was_probing, was_late) =
            (search.phase == Phase::Probing, search.round.late > search.round.timely);
        if search.is_needed(load, now) {
            search.advance(load, now);
            if was_probing && was_late && search.phase == Phase::Stepping {
                self.slow_until = now + UNUSED;
            }
        } else {
            // An origin that is down altogether is the breaker's business, and says nothing of the background.
            self.background =
                if failure_share < 0.5 && search.verdict != Verdict::Proven { failure_share } else { 0.0 };
            (self.search, self.late, self.timely_since) = (None, Vec::new(), now);
        }
    }
}

impl Search {
    fn new(failing: f64, now: Time) -> Search {
        Search {
            phase: Phase::Draining,
            round: Round::at(LOWEST),
            last: Round::at(LOWEST),
            step: FIRST_STEP,
            run: CIRCLING,
            verdict: Verdict::Likely,
            began: now,
            failing,
            calm: 0.0,
            bound_at: now,
            free_at: now,
            needed_at: now,
        }
    }

    /// Whether new requests are on time, so that what is left of the backlog is in nobody's way.
    fn is_clear_ahead(&self) -> bool {
        self.round.surely_timely >= LOWEST.max(self.round.late * 2)
    }

    fn is_needed(&mut self, load: Load, now: Time) -> bool {
        let is_draining = self.phase == Phase::Draining;
        if load.binds || is_draining {
            self.bound_at = now;
        } else {
            self.free_at = now;
        }
        if now >= self.free_at + ROUND.times(0.25) {
            self.needed_at = now;
        }
        let has_most_backlog = self.failing == 0.0 && load.backlog > LOWEST.max(self.last.limit / 2);
        let unused = if self.verdict == Verdict::Unlikely { ROUND } else { UNUSED };
        now < self.needed_at + unused && !(is_draining && has_most_backlog && self.is_clear_ahead())
    }

    fn advance(&mut self, load: Load, now: Time) {
        let Round { limit, since, late, timely, failed, .. } = self.round;
        self.calm = self.calm.max(load.calm);
        match self.phase {
            Phase::Draining if load.backlog <= LOWEST || self.is_clear_ahead() => {
                self.begin(Phase::Probing, limit)
            }
            Phase::Draining => self.last.limit = self.last.limit.max(load.backlog),
            // Gates that had not heard of the limit have come with a backlog of their own, or are causing failures.
            Phase::Probing if load.backlog > limit && late > timely => self.begin(Phase::Draining, limit),
            Phase::Probing if failed > 0 && now < self.began + ROUND => self.begin(Phase::Probing, limit),
            Phase::Stepping if load.backlog > limit && late > timely => self.begin(Phase::Stepping, limit),
            Phase::Probing if self.round.has(LOWEST) => self.guess(),
            Phase::Stepping if self.round.has(limit.clamp(SAMPLES.0, SAMPLES.1)) => {
                let is_over = since.is_some_and(|since| now >= since + ROUND.max(load.latency.times(3.0)));
                self.judge(is_over, now < self.bound_at + ROUND.times(0.25));
            }
            Phase::Probing | Phase::Stepping => {}
        }
        if self.round.since.is_none() && load.lent <= self.round.limit {
            self.round.since = Some(now);
        }
    }

    fn begin(&mut self, phase: Phase, limit: u32) {
        (self.phase, self.round) = (phase, Round::at(limit));
    }

    fn step_to(&mut self, limit: u32) {
        (self.phase, self.last) = (Phase::Stepping, std::mem::replace(&mut self.round, Round::at(limit)));
    }

    /// A backlog that took five times as long as the probe was five times what the origin can do at once, unless
    /// it had only stalled. So the guess is also well above what it did while it was well.
    fn guess(&mut self) {
        let Estimate { value: slowdown, error } = self.last.slowdown(&self.round);
        if slowdown - error < HARM && self.failing == 0.0 {
            (self.verdict, self.step) = (Verdict::Unlikely, LEAP);
        }
        let borne = f64::from(self.last.limit) * libm::exp(-slowdown.max(0.0)) * (1.0 - self.failing);
        let guess = (borne * self.step).max(f64::from(self.calm) * 2.0);
        self.step_to((guess as u32).max(LOWEST + 1));
    }

    /// Takes the next step, as soon as it is clear which way.
    fn judge(&mut self, is_over: bool, binds: bool) {
        let went_up = self.round.limit > self.last.limit;
        let (low, high) = if went_up { (&self.last, &self.round) } else { (&self.round, &self.last) };
        let Estimate { value: slowdown, error } = high.slowdown(low);
        let (low, high) = (f64::from(low.limit), f64::from(high.limit));
        let excess = slowdown - (libm::log(high / low) * SLOPE).min(HARM);
        let (is_clear, is_unlikely) = (excess.abs() > 2.0 * error, self.verdict == Verdict::Unlikely);
        let goes_up = excess < 0.0 || (is_unlikely && !is_clear);
        // A limit that holds nobody back has not been tried.
        let is_untried = goes_up && went_up && !binds;
        if is_untried && is_over {
            self.begin(Phase::Stepping, self.round.limit);
        }
        if is_untried || !(is_clear || is_over || (is_unlikely && excess < 0.0)) {
            return;
        }
        self.verdict = match self.verdict {
            Verdict::Suspected if goes_up && is_clear => Verdict::Likely,
            verdict if goes_up || !(is_clear || binds) => verdict,
            Verdict::Likely if !is_clear => Verdict::Suspected,
            _ => Verdict::Proven,
        };
        self.run = if goes_up { self.run.max(0) + 1 } else { self.run.min(0) - 1 };
        self.step = match self.verdict {
            Verdict::Unlikely => LEAP,
            _ if self.run.abs() < CIRCLING || (goes_up && slowdown > 2.0 * error) => STEPS.0,
            _ => (self.step * self.step).min(STEPS.1),
        };
        // What the origin did at once under the higher limit: its capacity, if it queues, and less if it thrashes.
        let borne = high * libm::exp(-slowdown.max(0.0));
        let next = match (went_up, goes_up) {
            (true, true) if self.verdict == Verdict::Unlikely => high * self.step,
            (true, true) if borne * self.step < high - 1.0 => borne * self.step,
            (true, true) => (borne * self.step).max(high * STEPS.0).max(high + 1.0),
            (true, false) => borne.min(high - 1.0).max(low),
            (false, true) => high,
            // Two limits so far apart say nothing against the lower.
            (false, false) if high > 2.0 * low + 1.0 => (low * high).sqrt(),
            (false, false) if low == 1.0 => 2.0,
            (false, false) => (low / self.step).min(low - 1.0).max(1.0),
        };
        self.step_to(next.round() as u32);
    }
}
