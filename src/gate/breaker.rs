//! The breaker: leaves a failing or hanging origin alone, and lets it back in gently.
//!
//! Failures alone cannot tell a dead origin from a visitor who asks for broken URLs. So an open breaker shuts out
//! only the routes and clients that have been failing. Anyone else is soon let through as a probe, and one answer
//! closes it.

use super::{
    SHORT_WAIT,
    fair::{Flow, Key},
    message::{Event, Sample, Suspects},
};
use crate::{
    platform::{Span, Time},
    policy::backoff,
};

/// How many different URLs must fail, with no answer between, to open it.
const FAILURES: usize = 5;
/// Failures further apart than this do not add up: a healthy origin's answers between them go unreported.
const RUN: Span = Span::secs(60);
/// For how long, beyond twice its latency, an answer shows that the origin is up.
const QUIET: Span = Span(300);
/// How many routes, and how many clients, are remembered as failing.
const SUSPECTS: usize = 32;
/// The pause between probes by those who are not suspects. It doubles twice.
const FRESH_PROBE: Span = Span(250);
/// After recovery, the concurrency starts at 1 and doubles this often.
pub(super) const RAMP_STEP: Span = Span(500);
/// By then it is past any real limit.
const RAMP: Span = Span(RAMP_STEP.0 * 12);

#[derive(Default)]
enum State {
    #[default]
    Closed,
    Open {
        suspects: Probes,
        others: Probes,
    },
    Ramping {
        since: Time,
    },
}

#[derive(Clone, Copy)]
struct Probes {
    next: Time,
    sent: u32,
}

#[derive(Default)]
pub(super) struct Breaker {
    state: State,
    /// The URLs that have failed since the last answer.
    failed: Vec<Key>,
    failed_at: Time,
    hung: usize,
    /// An origin that has only just answered is overloaded, not down, and needs a limit instead.
    alive_until: Time,
    suspects: Suspects,
}

fn remember(keys: &mut Vec<Key>, key: Key, most: usize) {
    if !keys.contains(&key) {
        keys.insert(0, key);
        keys.truncate(most);
    }
}

impl Breaker {
    /// Takes in news of a request. With fewer `slots` than [`FAILURES`], it opens when they have all hung.
    pub(super) fn record(&mut self, sample: &Sample, slots: u32, now: Time) {
        if now > self.failed_at + RUN && self.suspects().is_none() {
            (self.failed, self.hung, self.suspects) = Default::default();
        }
        let retry_after = match sample.event {
            Event::Late => return,
            Event::Answered { latency, .. } => {
                let alive_until = now - sample.age + latency + QUIET + latency.times(2.0).min(SHORT_WAIT);
                self.alive_until = self.alive_until.max(alive_until);
                return if now < alive_until {
                    self.close(&sample.flow, now)
                };
            }
            Event::Failed(retry_after) => retry_after,
            Event::Hung => {
                self.hung += 1;
                None
            }
        };
        self.failed_at = now;
        remember(&mut self.failed, sample.url, FAILURES);
        remember(&mut self.suspects.routes, sample.flow.route, SUSPECTS);
        remember(&mut self.suspects.clients, sample.flow.client, SUSPECTS);
        let next = now + backoff(1, retry_after, 0.0);
        match &mut self.state {
            State::Open { suspects, .. } => suspects.next = suspects.next.max(next),
            _ if now < self.alive_until => {}
            _ if self.failed.len() >= FAILURES || self.hung >= FAILURES.min(slots as usize) => {
                let (suspects, others) = (Probes { next, sent: 1 }, Probes { next: now, sent: 0 });
                self.state = State::Open { suspects, others };
            }
            _ => {}
        }
    }

    fn close(&mut self, answered: &Flow, now: Time) {
        let routes = std::mem::take(&mut self.suspects).routes;
        (self.failed, self.hung) = Default::default();
        if let State::Open { .. } = self.state {
            // If only a few other routes failed, the origin was never down and needs no ramp.
            let was_down = routes.contains(&answered.route) || routes.len() >= FAILURES;
            self.state = if was_down { State::Ramping { since: now } } else { State::Closed };
        }
    }

    /// Who is shut out, if it is open.
    pub(super) fn suspects(&self) -> Option<&Suspects> {
        matches!(self.state, State::Open { .. }).then_some(&self.suspects)
    }

    /// When a suspect, or anyone else, may next be a probe, if it is open.
    pub(super) fn next_probe(&self, by_suspect: bool) -> Option<Time> {
        let State::Open { suspects, others } = &self.state else { return None };
        Some(if by_suspect { suspects.next } else { others.next })
    }

    pub(super) fn allows(&self, flow: &Flow, now: Time) -> bool {
        self.suspects().and_then(|all| self.next_probe(all.include(flow))).is_none_or(|next| next <= now)
    }

    /// Counts a request that it has allowed.
    pub(super) fn let_through(&mut self, flow: &Flow, now: Time) {
        let State::Open { suspects, others } = &mut self.state else { return };
        if self.suspects.include(flow) {
            suspects.sent = (suspects.sent + 1).min(4);
            suspects.next = now + backoff(suspects.sent, None, 0.0);
        } else {
            *others =
                Probes { next: now + Span(FRESH_PROBE.0 << others.sent), sent: (others.sent + 1).min(2) };
        }
    }

    /// The concurrency that the ramp allows, while there is one.
    pub(super) fn ramp(&self, now: Time) -> Option<u32> {
        let State::Ramping { since } = self.state else { return None };
        (now < since + RAMP).then(|| 1 << ((now - since).0 / RAMP_STEP.0).max(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWERED: Event = Event::Answered { latency: Span(1), timely: true, trusted: true };

    fn flow(route: Key, client: Key) -> Flow {
        Flow { rank: 0, section: 0, route, client, sharers: 0 }
    }

    fn record(breaker: &mut Breaker, route: Key, url: Key, event: Event, now: i64) {
        breaker.record(
            &Sample { flow: flow(route, 7), url, place: None, age: Span::ZERO, event },
            100,
            Time(now),
        );
    }

    fn after(urls: &[Key], event: Event) -> Breaker {
        let mut breaker = Breaker::default();
        urls.iter().for_each(|url| record(&mut breaker, 1, *url, event, 0));
        breaker
    }

    #[test]
    fn one_failing_url_does_not_open_it_but_one_hanging_url_does() {
        assert!(after(&[1; 50], Event::Failed(None)).suspects().is_none());
        assert!(after(&[1; 5], Event::Hung).suspects().is_some());
    }

    #[test]
    fn failures_more_than_a_minute_apart_do_not_add_up() {
        for (apart, opens) in [(60_000, true), (60_001, false)] {
            for event in [Event::Failed(None), Event::Hung] {
                let mut breaker = Breaker::default();
                (0..5).for_each(|url| record(&mut breaker, 1, url, event, i64::from(url) * apart));
                assert_eq!(breaker.suspects().is_some(), opens, "{event:?}, {apart} ms apart");
            }
        }
    }

    #[test]
    fn broken_urls_shut_out_only_those_who_ask_for_them() {
        let mut breaker = after(&[1, 2, 3, 4, 5], Event::Failed(None));
        let allowed = [flow(1, 7), flow(1, 8), flow(2, 7)].map(|flow| breaker.allows(&flow, Time(0)));
        assert_eq!(allowed, [false, true, true]);
        record(&mut breaker, 2, 6, ANSWERED, 10);
        assert_eq!((breaker.suspects(), breaker.ramp(Time(10))), (None, None));
    }

    #[test]
    fn it_honours_retry_after_sends_one_probe_and_ramps_back() {
        let mut breaker = after(&[1, 2, 3, 4, 5], Event::Failed(Some(Span::secs(9))));
        assert_eq!([8_999, 9_000].map(|now| breaker.allows(&flow(1, 7), Time(now))), [false, true]);
        breaker.let_through(&flow(1, 7), Time(9_000));
        assert!(!breaker.allows(&flow(1, 7), Time(9_001)));
        record(&mut breaker, 1, 6, ANSWERED, 10_000);
        let ramp = [10_000, 10_500, 11_000, 16_000].map(|now| breaker.ramp(Time(now)));
        assert_eq!(ramp, [Some(1), Some(2), Some(4), None]);
    }
}
