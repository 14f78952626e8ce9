//! The keeper's decisions: how many slots there are, which gate gets the next, and how long the rest may wait.

use super::{
    LEASE, LONG_WAIT, RENEW, SHORT_WAIT,
    breaker::{Breaker, RAMP_STEP},
    fair::{Flow, Key, Shares, reserve},
    limit::{ALARM, AutoLimit, Load},
    message::{Event, Limits, Loan, Orders, RECENT, Report, Run, State},
    rate::Meter,
    stuck::{self, Answers},
};
use crate::platform::{Span, Time};

/// Each gate in touch adds this many milliseconds to the gap between calls, so that the keeper is not
/// overloaded. Those that hold slots are counted apart, since a slot idles for as long as they must wait.
const GAP_PER_GATE: i64 = 3;
/// A queue that the origin can work off in this long is a burst, and is served.
const BURST: Span = Span::secs(5);
/// How long a request may wait for a limit that is only being tried.
const TRIAL_WAIT: Span = Span::secs(20);
/// A request is overdue after twice the mean latency, and no sooner than this.
const OVERDUE: Span = Span(250);
/// A request that goes ahead of others should get its slot within this long.
const PROMPT: Span = Span(100);

/// One gate, as the keeper knows it.
#[derive(Default)]
struct Account {
    report: Report,
    heard: Time,
    /// When its slots lapse.
    until: Time,
    granted: u64,
    /// The requests that it has been given slots for, and has not yet reported.
    promised: Vec<Run>,
    keep: u32,
    /// When it must next give half of those up, if other gates wait.
    turn_ends: Time,
    /// Whether a call is open, by which it would hear of a slot.
    listening: bool,
    served: Time,
    waiting_since: Time,
}

impl Account {
    fn held(&self) -> u32 {
        self.granted.saturating_sub(self.report.returned) as u32
    }

    /// Its requests at the origin or about to be, and when each set out.
    fn runs(&self) -> impl Iterator<Item = (&Run, Time)> + Clone {
        self.report.running.iter().chain(&self.promised).map(|run| (run, self.heard - run.age))
    }

    /// Its waiters that have no slot on the way.
    fn queued(&self) -> u32 {
        self.report.queued.saturating_sub((self.granted - self.report.granted) as u32)
    }

    /// The flows at the front of those. The last that it named stands for all that it did not.
    fn front(&self) -> &[Flow] {
        let front = &self.report.front;
        let covered = (self.granted - self.report.granted) as usize;
        if self.queued() == 0 { &[] } else { &front[covered.min(front.len().saturating_sub(1))..] }
    }

    fn has_waiters(&self, stuck: &[Key]) -> bool {
        self.front().iter().any(|flow| !flow.is_in(stuck))
    }
}

#[derive(Default)]
pub(super) struct Budget {
    pub(super) limits: Limits,
    pub(super) meter: Meter,
    /// Nothing is lent before this time.
    pub(super) closed_until: Time,
    /// In the order of their gates' ids.
    accounts: Vec<Account>,
    auto: AutoLimit,
    breaker: Breaker,
    answers: Answers,
    stuck: Vec<Key>,
    /// The recent mean of the origin's latency.
    latency: f64,
    /// Until then, a gate keeps no more slots than it has: kept slots have been making the fair order wait.
    unfair_until: Time,
}

impl Budget {
    fn find(&self, gate: u64) -> Result<usize, usize> {
        self.accounts.binary_search_by_key(&gate, |account| account.report.gate)
    }

    /// Takes in a report. Returns whether it is the gate's latest.
    pub(super) fn hear(&mut self, mut report: Report, now: Time) -> bool {
        self.accounts.retain(|account| now < account.until);
        let index = self.find(report.gate).unwrap_or_else(|index| {
            self.accounts.insert(index, Account::default());
            index
        });
        let slots = self.limits.concurrency.unwrap_or(u32::MAX);
        for sample in std::mem::take(&mut report.samples) {
            if let Event::Answered { latency, .. } = sample.event {
                self.answers.note(&sample.flow, now - sample.age + latency);
                let weight = if self.latency == 0.0 { 1.0 } else { 0.1 };
                self.latency += (latency.0 as f64 - self.latency) * weight;
            }
            if self.limits.breaker {
                self.breaker.record(&sample, slots, now);
                self.auto.record(report.gate, &sample, Span(self.latency as i64), now);
            }
        }
        let until = now + LEASE + self.gap();
        let account = &mut self.accounts[index];
        if report.number < account.report.number {
            return false;
        }
        if account.queued() == 0 {
            account.waiting_since = now;
        }
        (account.heard, account.until, account.listening) = (now, until, true);
        (account.granted, account.report) = (account.granted.max(report.granted), report);
        let unheard = (account.granted - account.report.granted) as usize;
        account.promised.drain(..account.promised.len().saturating_sub(unheard));
        true
    }

    fn gap(&self) -> Span {
        Span(GAP_PER_GATE * self.accounts.len() as i64)
    }

    pub(super) fn lent(&self) -> u32 {
        self.accounts.iter().map(Account::held).sum()
    }

    fn queued(&self) -> u32 {
        self.accounts.iter().map(Account::queued).sum()
    }

    /// The limit on concurrency that is in force.
    fn limit(&self, now: Time) -> Option<u32> {
        [self.limits.concurrency.or(self.auto.limit()), self.breaker.ramp(now)].into_iter().flatten().min()
    }

    pub(super) fn is_limited(&self, now: Time) -> bool {
        self.limit(now).is_some() || self.limits.rate.is_some() || self.breaker.suspects().is_some()
    }

    /// Lends what can be lent at `now`. Returns the gates that got slots, once for each.
    pub(super) fn advance(&mut self, now: Time) -> Vec<u64> {
        self.accounts.retain(|account| now < account.until);
        self.find_stuck(now);
        if self.limits.concurrency.is_none() && self.limits.breaker {
            self.auto.advance(self.load(now), now);
        }
        let free = self.limit(now).unwrap_or(u32::MAX).saturating_sub(self.lent());
        if free == 0 || now < self.closed_until || !self.is_limited(now) || self.queued() == 0 {
            return Vec::new();
        }
        self.lend(free, now)
    }

    fn find_stuck(&mut self, now: Time) {
        let runs = self.accounts.iter().flat_map(Account::runs);
        self.stuck = match self.limit(now) {
            Some(_) if self.auto.is_draining() => stuck::probing(runs.map(|(run, _)| run)),
            Some(limit) if limit > 1 => self.answers.stuck(runs, limit, now),
            _ => Vec::new(),
        };
    }

    fn load(&self, now: Time) -> Load {
        let mut load = Load { lent: self.lent(), latency: Span(self.latency as i64), ..Load::default() };
        let overdue_after = load.latency.times(2.0).max(OVERDUE);
        for account in &self.accounts {
            let backlog = account.runs().filter(|(run, _)| !run.has_slot);
            let overdue = backlog
                .clone()
                .filter(|(run, start)| run.age > overdue_after && *start > self.auto.timely_since);
            load.calm += account.report.calm;
            load.backlog += backlog.count() as u32;
            load.overdue += overdue.take(ALARM).count() as u32;
        }
        let used =
            self.accounts.iter().flat_map(Account::runs).filter(|(run, _)| run.has_slot).count() as u32;
        let wanted = self.accounts.iter().filter(|it| it.has_waiters(&self.stuck)).map(Account::queued);
        load.binds = self.breaker.suspects().is_none()
            && self.next_start() <= now
            && self.auto.limit() == self.limit(now)
            && self.auto.limit().is_some_and(|limit| used + wanted.sum::<u32>() > limit);
        load
    }

    fn next_start(&self) -> Time {
        self.limits.rate.map_or(Time(0), |rate| self.meter.next(rate, self.limits.burst))
    }

    /// Books the rate's next start, ahead of the queue, unless it is too far off. Returns the time until then.
    pub(super) fn book_start(&mut self, now: Time) -> Span {
        let start = self.next_start().max(self.closed_until).max(now);
        if let Some(rate) = self.limits.rate.filter(|_| start <= now + LONG_WAIT) {
            self.meter.spend(rate, self.limits.burst, start);
            // The meter must get its starts in order.
            self.closed_until = if start > now { start } else { self.closed_until };
        }
        start - now
    }

    fn lend(&mut self, free: u32, now: Time) -> Vec<u64> {
        let mut shares = Shares::new();
        for account in &self.accounts {
            account.runs().for_each(|(run, _)| shares.add_running(&run.flow));
            account.front().iter().for_each(|flow| shares.add_waiting(flow));
        }
        // A rate's starts cannot be saved up, so they also go to a gate that is between two calls.
        let grace = if self.limits.rate.is_some() { RENEW } else { Span::ZERO };
        let mut served = Vec::new();
        while served.len() < free as usize && self.next_start() <= now {
            let may_go = |flow: &&Flow| !flow.is_in(&self.stuck) && self.breaker.allows(flow, now);
            let bids =
                self.accounts.iter().enumerate().filter(|(_, it)| it.listening || now < it.heard + grace);
            let bids = bids.filter_map(|(index, it)| Some((index, it, *it.front().iter().find(may_go)?)));
            let Some((index, account, flow)) =
                bids.min_by_key(|(_, it, flow)| (shares.place(flow), it.held(), it.served))
            else {
                break;
            };
            let (rank, share) = shares.place(&flow);
            let mut lasts = self.accounts.iter().filter_map(|account| account.front().last());
            if now > account.waiting_since + PROMPT
                && lasts.any(|last| shares.place(last) > (rank, share * 4))
            {
                self.unfair_until = now + RENEW;
            }
            shares.add_running(&flow);

            self.breaker.let_through(&flow, now);
            if let Some(rate) = self.limits.rate {
                self.meter.spend(rate, self.limits.burst, now);
            }
            let account = &mut self.accounts[index];
            (account.granted, account.served) = (account.granted + 1, now);
            account.keep += u32::from(now >= self.unfair_until);
            account.promised.push(Run { flow, age: account.heard - now, has_slot: true });
            served.push(account.report.gate);
            if self.limit(now).is_some_and(|limit| served.len() % limit.div_ceil(16) as usize == 0) {
                self.find_stuck(now);
            }
        }
        served
    }

    /// Whether the gate's call is better held than answered: it has waiters, and nothing to tell them yet.
    pub(super) fn keeps_waiting(&self, gate: u64, now: Time) -> bool {
        let Ok(account) = self.find(gate).map(|index| &self.accounts[index]) else { return false };
        // A gate in doubt stays on the line, so that it hears at once if a limit comes.
        if !self.is_limited(now) {
            return account.report.queued == 0 && account.report.running.iter().any(|run| !run.has_slot);
        }
        let has_hope = |flow| self.breaker.suspects().is_none_or(|suspects| !suspects.include(flow));
        account.granted == account.report.granted
            && self.next_start() <= now + BURST
            && account.front().iter().any(has_hope)
    }

    /// The next moment at which time alone may let a request go.
    pub(super) fn next_change(&self, now: Time) -> Time {
        let times = [Some(self.next_start()), Some(self.closed_until), self.breaker.next_probe(false)];
        times.into_iter().flatten().filter(|time| *time > now).fold(now + RAMP_STEP, Time::min)
    }

    /// What to answer the gate's report `number` with.
    pub(super) fn loan(&mut self, gate: u64, number: u64, now: Time) -> Loan {
        let Ok(index) = self.find(gate) else { return Loan::default() };
        let holders = self.accounts.iter().filter(|it| it.held() > 0).count();
        let gap =
            if self.accounts[index].held() > 0 { Span(GAP_PER_GATE * holders as i64) } else { self.gap() };
        let lent = self.lent();
        let others = || self.accounts.iter().filter(|other| other.report.gate != gate);
        let others_wait = others().any(|other| other.has_waiters(&self.stuck));
        // Each start under a rate, and each probe, needs the keeper's word.
        let may_keep =
            self.limits.rate.is_none() && self.breaker.suspects().is_none() && now >= self.closed_until;
        let limit = self.limit(now).filter(|_| may_keep).unwrap_or(0);
        let kept: u32 = others().map(|other| other.keep.min(other.held())).sum();
        let room = (limit - reserve(limit)).saturating_sub(kept);
        let spare: u32 = others().map(|it| it.held().saturating_sub(it.report.running.len() as u32)).sum();
        let busy = self.queued() > 0;
        let account = &mut self.accounts[index];
        let idle = !others_wait && account.report.steady && spare <= limit / 4;
        if account.report.number == number {
            account.listening = false;
            // Slots to spare save a steady gate a call each time that a few more of its requests overlap.
            let is_new = account.granted > account.report.granted;
            let more = (account.held() / 3 + 1).min((limit / 2).saturating_sub(lent));
            account.granted += if idle && is_new { more.into() } else { 0 };
        }
        if !others_wait {
            (account.keep, account.turn_ends) = (account.held(), now + RENEW);
        } else if now >= account.turn_ends {
            let is_first = account.report.granted == account.report.returned;
            account.keep /= if is_first { 1 } else { 2 };
            account.turn_ends = now + RENEW + gap.times(4.0);
        }
        account.keep = account.keep.min(account.held()).min(room);
        account.until = now + LEASE + gap;
        Loan { granted: account.granted, keep: account.keep, idle, gap, busy }
    }

    pub(super) fn orders(&self, gate: u64, now: Time) -> Orders {
        // The slot that has made a route stuck must still be used.
        let promised = self.find(gate).map_or(&[][..], |index| &self.accounts[index].promised);
        let is_due = |key: &Key| promised.iter().any(|run| run.flow.is_in(&[*key]));
        let suspects = self.breaker.suspects().cloned();
        let next = self.breaker.next_probe(true).unwrap_or(self.next_start());
        let patience = match () {
            () if suspects.is_some() => RENEW,
            () if next > now + BURST => Span::ZERO,
            // Values and a fallback have no origin whose trouble a quick refusal would ease.
            () if !self.limits.breaker => Span(i64::MAX),
            () if !self.limits.are_set() && !self.auto.is_proven() => TRIAL_WAIT,
            () if now < self.closed_until + SHORT_WAIT || self.awaits_lapse(now) || self.will_clear(now) => {
                LONG_WAIT
            }
            () => SHORT_WAIT,
        };
        Orders {
            limited: self.is_limited(now),
            patience,
            retry_after: Span::secs((next - now).max(SHORT_WAIT).ceil_secs()),
            stuck: self.stuck.iter().copied().filter(|key| !is_due(key)).collect(),
            suspects,
            relearn: self.auto.found_slow(now),
        }
    }

    /// Whether most slots are with gates that have gone silent, and so will come back in a moment.
    fn awaits_lapse(&self, now: Time) -> bool {
        let silent = self.accounts.iter().filter(|it| now > it.heard + RENEW.times(1.5) + self.gap());
        silent.map(Account::held).sum::<u32>() * 2 > self.lent()
    }

    /// Whether the queue is short, or is a burst: no longer growing, and soon to be worked off.
    fn will_clear(&self, now: Time) -> bool {
        let runs = self.accounts.iter().flat_map(Account::runs).filter(|(run, _)| run.has_slot);
        let ages = runs.map(|(_, start)| (now - start).0);
        let (sum, count) = ages.fold((0, 0), |(sum, count), age| (sum + age, count + 1));
        // A limit that is only being tried, or a ramp, is about to grow.
        let limit = self.limits.concurrency.or(self.auto.limit().filter(|_| self.auto.is_proven()));
        let served_in = |span: Span, latency: f64| {
            let room = |rate| self.meter.room(rate, self.limits.burst, now, now + span);
            let by_slots =
                limit.map_or(u32::MAX, |limit| (f64::from(limit) * span.0 as f64 / latency.max(1.0)) as u32);
            self.limits.rate.map_or(u32::MAX, room).min(by_slots)
        };
        let present = self.latency.max((sum / count.max(1)) as f64);
        // A short queue also waits out a few slots that are held by the dead.
        let is_short =
            self.queued() <= served_in(RENEW, if self.latency > 0.0 { self.latency } else { present });
        let recent = self.accounts.iter().filter(|it| now < it.heard + RECENT).map(|it| it.report.recent);
        is_short
            || (self.queued() <= served_in(BURST, present)
                && recent.sum::<u32>() <= served_in(RECENT, present))
    }

    pub(super) fn state(&self, now: Time) -> State {
        let is_ramping = self.breaker.ramp(now).is_some_and(|ramp| Some(ramp) == self.limit(now));
        let breaker = match self.breaker.suspects() {
            Some(_) => "open",
            None if is_ramping => "recovering",
            None => "closed",
        };
        let in_flight = |it: &Account| it.report.running.len() + (it.granted - it.report.granted) as usize;
        State {
            limit: self.limit(now),
            in_flight: self.accounts.iter().map(in_flight).sum(),
            queued: self.queued() as usize,
            breaker: breaker.to_owned(),
        }
    }
}
