//! When a gate calls its keeper, and when it gives the keeper up for a while.

use super::{HOLD, RENEW, door::Door};
use crate::platform::{Span, Time};

/// An answer is overdue after this long.
const OVERDUE: Span = Span(SILENCE.0 / 2);
/// A keeper that has answered nothing for this long has hung.
pub(super) const SILENCE: Span = Span(HOLD.0 + 2_500);
/// How long a gate that has lost its keeper waits before it looks for it again.
const REST: Span = Span::secs(5);
/// The least time between routine reports to a keeper that wants them, or that is being told of trouble.
const ROUTINE: Span = Span(100);
/// A far gate must not make a request wait for an earlier call to come back, so it may have this many open.
const MOST_OPEN: usize = 4;

/// How soon the keeper should hear from a gate.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum News {
    #[default]
    None,
    Routine,
    Urgent,
}

#[derive(Default)]
pub(super) struct Line {
    /// The number of the last report, and of the last that was answered.
    sent: u64,
    answered: u64,
    sent_at: Time,
    open: Vec<(u64, Time)>,
    /// When the first call was made that nothing has been heard since.
    silent_since: Option<Time>,
    /// When it called again in that silence. The first call may only have been made by a request that was cancelled.
    retried_at: Option<Time>,
    failures: u32,
    /// While the gate keeps its own budget: when to look for the keeper.
    alone_until: Option<Time>,
}

impl Line {
    /// When the next report is due, if one is.
    pub(super) fn due(&self, door: &Door, now: Time) -> Option<Time> {
        let (gap, is_limited) = (door.loan.gap, door.is_limited(now));
        let is_listening = self.open.last().is_some_and(|(number, _)| *number == self.sent);
        let pause = match door.news(now) {
            _ if self.is_silent(now) && self.retried_at.is_none() && door.has_waiters() => Span::ZERO,
            _ if self.open.len() >= MOST_OPEN => return None,
            _ if is_limited && door.has_waiters() && !is_listening => gap,
            // Each call that is still on its way makes the next wait for more news.
            News::Urgent if self.open.len() > 1 => gap.max(Span(5 << (2 * (self.open.len() - 1)))),
            News::Urgent => gap,
            News::Routine if door.loan.busy || !is_limited || !door.has_slots() => ROUTINE.max(gap + gap),
            _ if is_limited && door.has_slots() && !is_listening => RENEW + gap,
            _ => return None,
        };
        Some(self.sent_at + pause)
    }

    /// Ends the pause after the last report.
    pub(super) fn hurry(&mut self) {
        self.sent_at = Time(0);
    }

    /// Numbers a report that is being sent.
    pub(super) fn send(&mut self, now: Time) -> u64 {
        (self.sent, self.sent_at) = (self.sent + 1, now);
        self.retried_at = self.retried_at.or(self.is_silent(now).then_some(now));
        self.silent_since.get_or_insert(now);
        self.open.push((self.sent, now));
        self.sent
    }

    /// The keeper has answered that report, if only to say that it is busy. Returns whether no later one has been.
    pub(super) fn answered(&mut self, number: u64, now: Time) -> bool {
        self.open.retain(|(open, _)| *open != number);
        (self.failures, self.retried_at, self.silent_since) = (0, None, self.open.last().map(|_| now));
        self.answered = self.answered.max(number);
        self.answered == number
    }

    /// A call has failed. The first is only made again, since a gate that goes its own way adds to the limit.
    pub(super) fn failed(&mut self, number: u64) {
        self.failures += u32::from(self.open.iter().any(|(open, _)| *open == number));
        self.open.retain(|(open, _)| *open != number);
    }

    /// Forgets lost calls, and gives up on a keeper that fails or hangs.
    pub(super) fn advance(&mut self, door: &mut Door, now: Time) {
        let has_hung = self.retried_at.is_some_and(|at| now >= at + OVERDUE) && !self.open.is_empty();
        if (has_hung || self.failures > 1) && self.alone_until.is_none() {
            self.switch(door, Some(now + REST));
            door.queue.start_again(now);
        } else if self.open.first().is_some_and(|(_, sent)| now >= *sent + SILENCE) {
            self.open.remove(0);
            door.repeat_report();
        }
        if self.open.is_empty() {
            (self.silent_since, self.retried_at) = (None, None);
        }
    }

    fn switch(&mut self, door: &mut Door, alone_until: Option<Time>) {
        *self = Line { sent: self.sent, answered: self.sent + 1, alone_until, ..Line::default() };
        door.change_keeper();
    }

    /// Whether an answer is overdue, so that the last orders may no longer hold.
    pub(super) fn is_silent(&self, now: Time) -> bool {
        self.silent_since.is_some_and(|since| now >= since + OVERDUE)
    }

    pub(super) fn is_alone(&self) -> bool {
        self.alone_until.is_some()
    }

    /// Whether it is time to look for a lost keeper. It is so once in each rest.
    pub(super) fn looks_for_keeper(&mut self, now: Time) -> bool {
        self.alone_until.as_mut().filter(|until| now >= **until).map(|until| *until = now + REST).is_some()
    }

    pub(super) fn found_keeper(&mut self, door: &mut Door) {
        if self.is_alone() {
            self.switch(door, None);
        }
    }
}
