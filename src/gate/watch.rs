//! What one gate has seen of the origin: what is usual for each route, and whether things are now far worse.
//!
//! Latency is only ever compared with that of the same route from the same place, so neither a slow endpoint nor
//! a far isolate looks like trouble.

use super::{
    LONG_WAIT, RENEW,
    fair::{Flow, Key},
    message::Event,
    route::{DOUBT, HANG, MEMORY, Place, Route, SLACK, Usual, YOUNG, log, share_of_memory},
};
use crate::platform::{Span, Time};
use fnv::FnvHashMap;

/// How many requests of one route may be at the origin at once, until it has been seen to bear more.
const INITIAL_WINDOW: f64 = 8.0;
/// One that has only just begun to answer has no usual load to be held to, and gets this many.
const YOUNG_WINDOW: f64 = 32.0;
/// It then gets so many times what it has borne. One under strain gets no more than it has borne.
const GROWTH: f64 = 3.0;
/// Before its first answer, and once the keeper has had time to object, the window doubles this often.
const COLD_DOUBLING: Span = Span(250);
/// A route that has never answered gets no more requests after this long.
const COLD_PATIENCE: Span = Span::secs(3);
/// So many late requests with no timely one since are worth a call.
const WORRYING: usize = 3;
/// An answer is no slower than usual if its logarithm is within this much.
const NO_SLOWER: f64 = 0.15;
const MOST_ROUTES: usize = 256;

/// A request that the origin has not yet answered.
#[derive(Clone, Copy)]
pub(super) struct Pending {
    /// How many of its route were running when it set out.
    among: u32,
    /// Whether that was far more than the route had borne.
    is_in_surge: bool,
    since: Time,
    pub(super) place: Place,
    was_late: bool,
    has_hung: bool,
}

#[derive(Default)]
pub(super) struct Watch {
    routes: FnvHashMap<Key, Route>,
    /// How many were left when the idle ones last went.
    pruned_to: usize,
    /// When each late request set out, if no later one has been timely. As in CoDel, it takes a run of bad luck.
    late: Vec<Time>,
    timely_since: Time,
    next_doubt: Time,
    doubt_pause: Span,
    /// A gate in doubt that has had no answer since gives the keeper until then to speak. Meanwhile no route has more than one request running.
    paused_until: Time,
    /// Whether there is news that the keeper should hear even with no limit in force.
    pub(super) has_news: bool,
    /// Whether the last that the keeper heard was bad, so that it should hear of the next timely answer.
    was_bad: bool,
    /// The fading sums of timely latencies and of time. Their ratio is the usual concurrency, by Little's law.
    calm: (f64, f64),
    calm_at: Option<Time>,
}

impl Watch {
    /// Whether one more may set out with no limit in force. As in TCP's slow start, a route's load may multiply
    /// with each round of answers, but a surge cannot pile up at the origin before the first one shows how it copes.
    pub(super) fn has_room(&self, flow: &Flow, now: Time) -> bool {
        let Some(route) = self.routes.get(&flow.route).filter(|route| route.running > 0) else { return true };
        if now < self.paused_until || route.running < 2 {
            return now >= self.paused_until;
        }
        let silence = now - route.silent_since;
        let window = match route.answered_at {
            _ if route.is_hung(now) => 0.0,
            None if silence > COLD_PATIENCE => 0.0,
            None => {
                INITIAL_WINDOW
                    * f64::from(1 << ((silence - DOUBT.times(1.5)).0 / COLD_DOUBLING.0).clamp(0, 16))
            }
            _ if route.is_strained(now) => route.borne,
            _ if route.usual.iter().all(|usual| usual.is_young(now)) => {
                YOUNG_WINDOW.max(route.borne * GROWTH)
            }
            _ => INITIAL_WINDOW.max(route.borne * GROWTH),
        };
        // Now and then one goes anyway, since only an answer can open the window again.
        f64::from(route.running - route.hung) < window
            || now >= route.started_at + silence.times(0.5).clamp(RENEW, LONG_WAIT)
    }

    /// Whether the route is known to answer, and nothing suggests that it has stopped.
    pub(super) fn is_answering(&self, flow: &Flow, now: Time) -> bool {
        let route =
            self.routes.get(&flow.route).filter(|route| route.running > 0 || route.answered_at.is_some());
        route
            .or(self.routes.get(&flow.section))
            .is_some_and(|route| route.answered_at.is_some() && !route.is_strained(now))
    }

    pub(super) fn is_hung(&self, flow: &Flow, now: Time) -> bool {
        self.routes.get(&flow.route).is_some_and(|route| route.is_hung(now))
    }

    pub(super) fn start(&mut self, flow: &Flow, now: Time) -> Pending {
        if self.routes.len() >= MOST_ROUTES.max(2 * self.pruned_to) {
            let is_in_use =
                |route: &Route| route.usual.iter().any(|it| it.answers > 2 && now - it.learnt_at < MEMORY);
            let mut room = MOST_ROUTES / 2;
            self.routes.retain(|_, route| {
                let stays = route.running > 0 || (room > 0 && is_in_use(route));
                room = room.saturating_sub(stays.into());
                stays
            });
            self.pruned_to = self.routes.len();
        }
        let route = self.routes.entry(flow.route).or_default();
        if route.running == 0 {
            (route.silent_since, route.slow_since) = (now, now);
        }
        (route.running, route.started_at) = (route.running + 1, now);
        let is_in_surge = f64::from(route.running) > route.borne.max(INITIAL_WINDOW);
        Pending {
            among: route.running,
            is_in_surge,
            since: now,
            place: None,
            was_late: false,
            has_hung: false,
        }
    }

    /// The request has been answered, has failed or was given up.
    pub(super) fn end(&mut self, flow: &Flow, pending: &Pending) {
        if let Some(route) = self.routes.get_mut(&flow.route) {
            (route.running, route.hung) = (route.running - 1, route.hung - u32::from(pending.has_hung));
        }
    }

    /// What a request is compared with. A route that is asked for once, such as an article, has only its section.
    fn usual(&self, flow: &Flow, pending: &Pending) -> Option<&Usual> {
        let known = |key| self.routes.get(key)?.usual.iter().find(|usual| usual.place == pending.place);
        known(&flow.route).or_else(|| known(&flow.section).filter(|_| pending.among == 1))
    }

    /// Whether a request that was still running at `now` has just become late.
    pub(super) fn turns_late(&mut self, flow: &Flow, pending: &mut Pending, now: Time) -> bool {
        let age = now - pending.since;
        let usual = || self.usual(flow, pending).filter(|usual| usual.is_late(age, now));
        let Some(&Usual { variance, .. }) = (!pending.was_late && age > SLACK).then(usual).flatten() else {
            return false;
        };
        pending.was_late = true;
        if pending.since > self.timely_since {
            self.routes.entry(flow.route).and_modify(|route| route.is_late = true);
            self.late.truncate(WORRYING * 4);
            self.late.insert(0, pending.since);
            // The more a route varies, the longer a run must be to mean anything.
            self.report_if(self.late.len() >= WORRYING + (2.0 * variance.sqrt()) as usize);
        }
        true
    }

    /// Whether the keeper may know what this gate cannot tell: it has too little traffic to see a run of late
    /// requests, or lucky ones break every run, or it has no measure to go by.
    fn is_doubtful(&self, flow: &Flow, pending: &Pending) -> bool {
        match self.usual(flow, pending) {
            Some(_) => pending.was_late && (pending.is_in_surge || pending.since > self.timely_since),
            None => {
                self.routes.get(&flow.route).is_some_and(|route| route.answered_at.is_none())
                    && pending.since > self.timely_since
            }
        }
    }

    /// What there is to say, for the first time, of a request that is still running at `now`.
    pub(super) fn check(&mut self, flow: &Flow, pending: &mut Pending, now: Time) -> Option<Event> {
        let (age, is_late) = (now - pending.since, self.turns_late(flow, pending, now));
        if age > DOUBT && now >= self.next_doubt && self.is_doubtful(flow, pending) {
            let pause = if now < self.next_doubt + MEMORY { self.doubt_pause.times(2.0) } else { RENEW };
            self.doubt_pause = pause.clamp(RENEW, LONG_WAIT);
            (self.has_news, self.next_doubt) = (true, now + self.doubt_pause);
            if self.routes.get(&flow.route).is_some_and(|route| route.silent_since <= pending.since) {
                self.paused_until = now + DOUBT;
            }
        }
        if is_late {
            return Some(Event::Late);
        }
        let hung_after = || self.routes.get(&flow.route).map_or(LONG_WAIT, Route::hung_after);
        (!pending.has_hung && age >= HANG.0 && age >= hung_after()).then(|| {
            pending.has_hung = true;
            self.routes.entry(flow.route).and_modify(|route| route.hung += 1);
            self.report_if(true);
            Event::Hung
        })
    }

    fn report_if(&mut self, is_bad: bool) {
        (self.has_news, self.was_bad) = (self.has_news || is_bad, self.was_bad || is_bad);
    }

    pub(super) fn failed(&mut self, retry_after: Option<Span>) -> Event {
        self.report_if(true);
        Event::Failed(retry_after)
    }

    /// Takes in an answer. It `is_backlog` if a limit has come in since its request set out.
    pub(super) fn answered(&mut self, flow: &Flow, sent: &Pending, is_backlog: bool, now: Time) -> Event {
        let (latency, usual) = (now - sent.since, self.usual(flow, sent));
        let trusted = usual.is_some_and(|usual| !usual.is_young(now));
        // By a measure that was itself taken in a growing overload, an answer would never be late.
        let is_no_slower = usual.is_some_and(|usual| log(latency) <= usual.mean + NO_SLOWER);
        let is_reassuring = is_no_slower || usual.is_none();
        let timely = !sent.was_late && (trusted || is_no_slower || latency <= SLACK);
        for key in [flow.route, flow.section] {
            let route = self.routes.entry(key).or_default();
            let borne = match route.answered_at.replace(now) {
                Some(last) => route.borne * (1.0 - share_of_memory(now - last)),
                None => route.running.into(),
            };
            (route.silent_since, route.borne) = (now, borne.max(sent.among.into()));
            if is_reassuring {
                route.slow_since = now;
            }
            route.is_late &= sent.was_late;
            let index = route.usual.iter().position(|usual| usual.place == sent.place).unwrap_or_else(|| {
                route.usual.push(Usual { place: sent.place, born: now, ..Usual::default() });
                route.usual.len() - 1
            });
            let usual = &mut route.usual[index];
            // A late one that a timely one has overtaken was not slowed by load. But in a large backlog some always
            // overtake, and the rest would make an overload look usual.
            let is_suspect = if timely {
                usual.answers >= YOUNG || sent.among >= WORRYING as u32 * 4
            } else {
                is_backlog || sent.since > self.timely_since
            };
            usual.learn(latency, is_suspect, now);
        }
        if timely {
            self.timely_since = self.timely_since.max(sent.since);
            self.late.retain(|since| *since > sent.since);
            self.paused_until = now;
            self.has_news |= std::mem::take(&mut self.was_bad);
            if trusted {
                self.count_calm(latency, now);
            }
        }
        Event::Answered { latency, timely, trusted }
    }

    fn count_calm(&mut self, latency: Span, now: Time) {
        let elapsed = self.calm_at.replace(now).map_or(RENEW, |last| now - last).clamp(Span::ZERO, MEMORY);
        let kept = 1.0 - share_of_memory(elapsed);
        self.calm = (self.calm.0 * kept + latency.0 as f64, self.calm.1 * kept + elapsed.0 as f64);
    }

    pub(super) fn calm(&self) -> f32 {
        (self.calm.0 / self.calm.1.max(1.0)) as f32
    }

    /// Forgets what is usual.
    pub(super) fn relearn(&mut self, now: Time) {
        self.late.clear();
        for route in self.routes.values_mut() {
            *route =
                Route { silent_since: now, slow_since: now, is_late: false, usual: Vec::new(), ..*route };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_routes_take_bounded_memory() {
        let mut watch = Watch::default();
        for page in 0..5_000 {
            // The first two share a section, so the table's length is always odd.
            let flow = Flow { rank: 0, section: page.max(1), route: 10_000 + page, client: 0, sharers: 0 };
            let now = Time(page.into());
            let pending = watch.start(&flow, now);
            watch.answered(&flow, &pending, false, now);
            watch.end(&flow, &pending);
        }
        assert!(watch.routes.len() <= 2 * MOST_ROUTES, "{}", watch.routes.len());
    }
}
