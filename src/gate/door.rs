//! One gate's decisions: who goes, who waits, who is refused, and which slots go back.

use super::{
    LEASE, LONG_WAIT, RENEW, SHORT_WAIT,
    fair::{Key, Shares},
    line::News,
    message::{Event, Limits, Loan, Orders, RECENT, Report, Run, Sample},
    queue::{Entrant, Order, Queue, Ticket},
    route::Place,
    watch::{Pending, Watch},
};
use crate::{
    model::{Cause, Failure, Region},
    platform::{Span, Time},
};
use std::collections::VecDeque;

/// The most samples in a report, with and without a limit in force.
const SAMPLES: (usize, usize) = (512, 32);
/// How often running requests are checked for being late.
const CHECK: Span = Span(25);
/// How long a gate goes on asking for slots after it last heard that a limit was found.
const ORDERS_LAST: Span = Span::secs(30);
/// How long an upload may hold a slot. A quick one is over by then.
pub(super) const UPLOAD: Span = Span::secs(1);
/// So many starts in a second make a gate steady.
const STEADY: u32 = 3;

/// Who may go, and who is refused.
type Decisions = Vec<(Ticket, Result<(), Failure>)>;

struct Running {
    entrant: Entrant,
    has_slot: bool,
    pending: Option<Pending>,
    /// When an upload must give its slot back.
    until: Option<Time>,
}

/// How much a gate has used its slots in one second.
#[derive(Clone, Copy, Default)]
struct Usage {
    since: Time,
    starts: u32,
    peak: u32,
}

#[derive(Default)]
pub(super) struct Door {
    limits: Limits,
    timeout: Span,
    pub(super) queue: Queue,
    /// In the order of their tickets.
    running: Vec<Running>,
    pub(super) loan: Loan,
    orders: Orders,
    heard: Time,
    /// When the report that was last answered had been sent.
    reported: Time,
    returned: u64,
    /// The slots in use.
    used: u32,
    /// The slots that have just come, each good for one request whatever the terms.
    fresh: u32,
    /// This second's, and the last one's.
    usage: [Usage; 2],
    watch: Watch,
    samples: VecDeque<(Sample, Time)>,
    next_check: Time,
    news: News,
}

impl Door {
    pub(super) fn new(limits: Limits, timeout: Span) -> Door {
        Door { limits, timeout, ..Door::default() }
    }

    /// Whether a request needs a slot.
    pub(super) fn is_limited(&self, now: Time) -> bool {
        self.limits.are_set() || (self.orders.limited && now < self.heard + ORDERS_LAST)
    }

    fn held(&self) -> u32 {
        (self.loan.granted - self.returned) as u32
    }

    /// How many slots it may use again.
    fn keep(&self, now: Time) -> u32 {
        if now < self.heard + RENEW + SHORT_WAIT + self.loan.gap { self.loan.keep } else { 0 }
    }

    /// Lets `entrant` set out if it need not wait.
    pub(super) fn try_start(&mut self, entrant: Entrant) -> bool {
        let now = entrant.since;
        self.check(now);
        let may_go = if self.is_limited(now) {
            self.queue.is_empty()
                && self.used < self.held().min(self.keep(now))
                && !entrant.flow.is_in(&self.orders.stuck)
                && self.watch.is_answering(&entrant.flow, now)
        } else {
            self.watch.has_room(&entrant.flow, now)
        };
        if may_go {
            self.start(entrant, now);
        }
        may_go
    }

    fn start(&mut self, entrant: Entrant, now: Time) {
        let has_slot = self.is_limited(now);
        if has_slot {
            self.used += 1;
            let usage = &mut self.usage[0];
            (usage.starts, usage.peak) = (usage.starts + 1, usage.peak.max(self.used));
            self.news = self.news.max(News::Routine);
        }
        let pending = Some(self.watch.start(&entrant.flow, now));
        let index = self.running.partition_point(|run| run.entrant.ticket < entrant.ticket);
        self.running.insert(
            index,
            Running { entrant: Entrant { since: now, ..entrant }, has_slot, pending, until: None },
        );
    }

    /// Puts `entrant` in the queue.
    pub(super) fn join(&mut self, entrant: Entrant) {
        // One more in a long queue of its like changes nothing that the keeper would do.
        let is_common = self.loan.busy && self.queue.has_many_like(&entrant.flow);
        self.news = self.news.max(if is_common { News::Routine } else { News::Urgent });
        self.queue.waiting.push(entrant);
    }

    pub(super) fn share(&mut self, url: Key) {
        if self.queue.share(url) {
            self.news = self.news.max(News::Routine);
        }
    }

    fn find(&self, ticket: Ticket) -> Option<usize> {
        self.running.binary_search_by_key(&ticket, |run| run.entrant.ticket).ok()
    }

    pub(super) fn lend(&mut self, ticket: Ticket, region: Option<Region>) {
        let run = self.find(ticket).map(|index| &mut self.running[index]);
        if let Some(Running { pending: Some(pending), .. }) = run {
            pending.place = Some(region);
        }
    }

    /// How long the request takes is up to its client, so it says nothing of the origin, and may not sit on a slot.
    pub(super) fn upload(&mut self, ticket: Ticket) {
        let Some(run) = self.find(ticket).map(|index| &mut self.running[index]) else { return };
        run.pending.take().iter().for_each(|pending| self.watch.end(&run.entrant.flow, pending));
        run.until = Some(run.entrant.since + UPLOAD);
        if !run.has_slot {
            self.leave(ticket);
        }
    }

    pub(super) fn uploaded(&mut self, ticket: Ticket) {
        self.find(ticket).into_iter().for_each(|index| self.running[index].until = None);
    }

    /// Takes in how the origin did.
    pub(super) fn answered(&mut self, ticket: Ticket, failure: Option<&Failure>, now: Time) {
        let Some(index) = self.find(ticket) else { return };
        let Running { entrant, has_slot, .. } = self.running[index];
        let Some(mut pending) = self.running[index].pending.take() else { return };

        if self.watch.turns_late(&entrant.flow, &mut pending, now) {
            self.sample(&entrant, pending.place, Event::Late, now);
        }
        let event = match failure {
            Some(failure) => {
                // Failures are quick, so a slot that was used again could fail the whole queue before the keeper knew.
                self.loan.keep = self.loan.keep.min(self.held().saturating_sub(1));
                self.watch.failed(failure.retry_after)
            }
            None => {
                self.orders.stuck.retain(|key| !entrant.flow.is_in(&[*key]));
                self.watch.answered(&entrant.flow, &pending, !has_slot && self.is_limited(now), now)
            }
        };
        self.watch.end(&entrant.flow, &pending);
        self.sample(&entrant, pending.place, event, now);
        if !has_slot {
            self.running.remove(index);
        }
    }

    fn sample(&mut self, entrant: &Entrant, place: Place, event: Event, now: Time) {
        let most = if self.is_limited(now) { SAMPLES.0 } else { SAMPLES.1 };
        self.samples.drain(..(self.samples.len() + 1).saturating_sub(most));
        let sample = Sample { flow: entrant.flow, url: entrant.url, place, age: Span::ZERO, event };
        self.samples.push_back((sample, entrant.since));
        self.news = self.news.max(News::Routine);
    }

    /// The request has ended or given up, wherever it was.
    pub(super) fn leave(&mut self, ticket: Ticket) {
        if let Some(index) = self.find(ticket) {
            let run = self.running.remove(index);
            self.used -= u32::from(run.has_slot);
            run.pending.iter().for_each(|pending| self.watch.end(&run.entrant.flow, pending));
        } else if let Ok(index) = self.queue.waiting.binary_search_by_key(&ticket, |it| it.ticket) {
            self.queue.waiting.remove(index);
            self.news = self.news.max(News::Routine);
        }
    }

    /// Looks for requests that have become late or have hung, and ends long uploads and abandoned requests.
    fn check(&mut self, now: Time) {
        if now < self.next_check {
            return;
        }
        self.next_check = now + CHECK;
        for index in (0..self.running.len()).rev() {
            let Running { entrant, has_slot, pending, until } = &mut self.running[index];
            let (entrant, abandoned) = (*entrant, (!*has_slot).then(|| entrant.since + self.timeout + LEASE));
            if until.or(abandoned).is_some_and(|end| now >= end) {
                self.leave(entrant.ticket);
            } else if let Some(pending) = pending
                && let Some(event) = self.watch.check(&entrant.flow, pending, now)
            {
                let place = pending.place;
                // A limit that was found must not be used up for good by requests that are lost.
                if event == Event::Hung && *has_slot && self.limits.concurrency.is_none() {
                    (*has_slot, self.used) = (false, self.used - 1);
                }
                self.sample(&entrant, place, event, now);
            }
        }
        if now >= self.usage[0].since + RENEW {
            let last =
                if now < self.usage[0].since + RENEW + RENEW { self.usage[0] } else { Usage::default() };
            self.usage = [Usage { since: now, starts: 0, peak: self.used }, last];
        }
    }

    /// Takes in the keeper's answer to a report that was sent at `sent`. Only the latest sets the terms.
    pub(super) fn hear(&mut self, loan: Loan, orders: Orders, sent: Time, is_latest: bool, now: Time) {
        let granted = loan.granted.max(self.loan.granted);
        self.fresh += (granted - self.loan.granted) as u32;
        if is_latest {
            if orders.relearn && !self.orders.relearn {
                self.watch.relearn(now);
            }
            (self.loan, self.orders, self.heard, self.reported) = (loan, orders, now, sent);
        }
        self.loan.granted = granted;
    }

    /// The keeper is there, but has too many calls to answer this one.
    pub(super) fn hear_overloaded(&mut self, gap: Span, now: Time) {
        (self.loan.keep, self.loan.gap, self.heard) = (0, gap, now);
        (self.orders.patience, self.orders.retry_after) = (SHORT_WAIT, SHORT_WAIT);
    }

    /// The last report may not have arrived.
    pub(super) fn repeat_report(&mut self) {
        self.news = News::Urgent;
    }

    /// The slots that it keeps are from a keeper that it no longer talks to.
    pub(super) fn change_keeper(&mut self) {
        (self.loan.keep, self.loan.gap, self.news) = (0, Span::ZERO, News::Urgent);
    }

    /// Starts and refuses whom it can at `now`, and returns them.
    pub(super) fn advance(&mut self, keeper_is_silent: bool, now: Time) -> Decisions {
        self.check(now);
        let mut decided = Vec::new();
        let keep = self.keep(now);
        self.give_back(keep.max(self.used + self.fresh));
        let fresh = std::mem::take(&mut self.fresh);
        if !self.queue.is_empty() {
            self.start_waiters(fresh, &mut decided, now);
            self.refuse_waiters(&mut decided, keeper_is_silent, now);
        }
        let needed = self.usage[0].peak.max(self.usage[1].peak);
        let may_idle = self.loan.idle && self.is_limited(now) && self.queue.is_empty() && needed > 0;
        self.give_back(if may_idle { keep.min(needed + needed / 2 + 1) } else { 0 });
        decided
    }

    /// Gives back the idle slots that it holds beyond `most`.
    fn give_back(&mut self, most: u32) {
        let surplus = self.held().saturating_sub(most.max(self.used));
        if surplus > 0 {
            (self.returned, self.news) = (self.returned + u64::from(surplus), News::Urgent);
        }
    }

    fn order(&self, now: Time) -> Order {
        let mut shares = Shares::new();
        self.running.iter().for_each(|run| shares.add_running(&run.entrant.flow));
        self.queue.order(shares, self.orders.patience == LONG_WAIT || !self.limits.breaker, now)
    }

    fn start_waiters(&mut self, mut fresh: u32, decided: &mut Decisions, now: Time) {
        if !self.is_limited(now) {
            for waiter in std::mem::take(&mut self.queue.waiting) {
                if self.watch.has_room(&waiter.flow, now) {
                    self.start(waiter, now);
                    decided.push((waiter.ticket, Ok(())));
                } else {
                    self.queue.waiting.push(waiter);
                }
            }
        } else if self.used < self.held() {
            let mut order = self.order(now);
            // Only the keeper can tell how much a route that may be hanging has already.
            while self.used < self.held()
                && let Some(index) = self.queue.first(&order, &self.orders)
                && (fresh > 0 || self.watch.is_answering(&self.queue.waiting[index].flow, now))
            {
                fresh = fresh.saturating_sub(1);
                let waiter = self.queue.waiting.remove(index);
                order.shares.add_running(&waiter.flow);
                self.start(waiter, now);
                decided.push((waiter.ticket, Ok(())));
            }
        }
    }

    fn refuse_waiters(&mut self, decided: &mut Decisions, is_silent: bool, now: Time) {
        let (patience, suspects) = (self.queue.patience(&self.orders, now), &self.orders.suspects);
        // The keeper's word goes for those it knew of, and for any who come before the next call may be made.
        let spoke_for = |waiter: &Entrant| {
            self.is_limited(now)
                && !is_silent
                && (waiter.since <= self.reported || waiter.since < self.heard + RECENT.max(self.loan.gap))
        };
        let refusal = |waiter: &Entrant| {
            let (patience, cause) = match suspects {
                Some(all) if spoke_for(waiter) && all.include(&waiter.flow) => {
                    (Span::ZERO, Cause::BreakerOpen)
                }
                Some(_) if spoke_for(waiter) => (patience, Cause::BreakerOpen),
                _ if self.watch.is_hung(&waiter.flow, now) => (SHORT_WAIT, Cause::BreakerOpen),
                _ if spoke_for(waiter) => (patience, Cause::OverBudget),
                _ => (LONG_WAIT.max(patience), Cause::OverBudget),
            };
            (now >= waiter.since + patience.min(self.timeout)).then_some(cause)
        };
        let least = if suspects.is_some() { Span::ZERO } else { SHORT_WAIT.min(patience).min(self.timeout) };
        let due = self.queue.waiting.partition_point(|waiter| now >= waiter.since + least);
        let mut refused: Vec<_> =
            (0..due).filter_map(|at| Some((at, refusal(&self.queue.waiting[at])?))).collect();
        if refused.is_empty() && self.queue.is_too_long() {
            refused.extend(
                self.queue.last(&self.order(now), &self.orders).into_iter().map(|at| (at, Cause::OverBudget)),
            );
        }
        for (ticket, cause) in self.queue.refuse(refused, now) {
            decided.push((
                ticket,
                Err(Failure::new(cause).retry_after(SHORT_WAIT.max(self.orders.retry_after))),
            ));
            self.news = self.news.max(News::Routine);
        }
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn has_slots(&self) -> bool {
        self.held() > 0
    }

    pub(super) fn news(&self, now: Time) -> News {
        match self.is_limited(now) {
            true => self.news,
            false if self.watch.has_news => News::Routine,
            false => News::None,
        }
    }

    /// The next moment at which time alone may start or refuse a waiter, or show that a request is late.
    pub(super) fn next_change(&self, now: Time) -> Option<Time> {
        self.has_waiters().then(|| now + CHECK.times(2.0))
    }

    pub(super) fn report(&mut self, gate: u64, number: u64, now: Time) -> Report {
        (self.news, self.watch.has_news) = (News::None, false);
        let asks = self.has_waiters() && self.is_limited(now);
        let run =
            |it: &Running| Run { flow: it.entrant.flow, age: now - it.entrant.since, has_slot: it.has_slot };
        Report {
            gate,
            number,
            granted: self.loan.granted,
            returned: self.returned,
            running: self.running.iter().map(run).collect(),
            front: if asks { self.queue.front(&self.order(now), &self.orders) } else { Vec::new() },
            queued: if asks { self.queue.waiting.len() as u32 } else { 0 },
            recent: if asks { self.queue.recent(now) as u32 } else { 0 },
            steady: self.usage[0].starts + self.usage[1].starts >= STEADY,
            calm: self.watch.calm(),
            samples: self.samples.drain(..).map(|(it, start)| Sample { age: now - start, ..it }).collect(),
        }
    }
}
