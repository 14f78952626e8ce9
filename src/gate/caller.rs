//! The caller's side: the waiting and the calls behind one gate's decisions.
//!
//! An isolate has no life apart from its requests, and any of them can be cancelled without being dropped. So each
//! request that waits or holds a slot has a seat, and a small task that shows that it is alive. The newest seat's
//! task watches the clock and makes the calls, so that no request does that for long.

use super::{
    Claim, Keeper, LEASE, LONG_WAIT, RENEW, SHORT_WAIT,
    door::{Door, UPLOAD},
    fair::{Flow, key},
    line::{Line, SILENCE},
    message::{Answer, Limits, Reply, Request, State},
    queue::{Entrant, Ticket},
};
use crate::{
    model::{Cause, Failure, Region, Telemetry},
    platform::{Bell, Fault, Runtime, Span, Task, Time, within},
    settings::Origin,
};
use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
};

/// Carries a message to the origin's keeper.
pub type Send = Rc<dyn Fn(&Runtime, Request) -> Task<'static, Result<Reply, Fault>>>;

/// One isolate's or one shard's way to one origin.
pub struct Gate {
    id: u64,
    limits: Limits,
    fallback_concurrency: u32,
    telemetry: Rc<Telemetry>,
    send: Send,
    /// Stands in while the real one cannot be reached.
    own_keeper: OnceCell<Keeper>,
    door: RefCell<Door>,
    line: RefCell<Line>,
    /// In the order of their tickets.
    seats: RefCell<Vec<Rc<Seat>>>,
    tickets: Cell<Ticket>,
    next_sweep: Cell<Time>,
    random: RefCell<fastrand::Rng>,
}

#[derive(Default)]
struct Seat {
    ticket: Ticket,
    alive_at: Cell<Time>,
    has_left: Cell<bool>,
    decision: Cell<Option<Result<(), Failure>>>,
    /// Wakes the request, and its task.
    decided: Bell,
    nudged: Bell,
}

/// Leave to have one request at the origin, until it is dropped.
pub struct Permit {
    gate: Rc<Gate>,
    ticket: Ticket,
    seat: Option<Rc<Seat>>,
}

impl Permit {
    /// Says that the request will be sent by an isolate in `region`, so that the trip is not taken for a slow origin.
    pub fn lend(&self, region: Option<Region>) {
        self.gate.door.borrow_mut().lend(self.ticket, region);
    }

    /// Says that the request's body is still arriving. Its slot then comes free by itself after a second, unless
    /// the body has `arrived` by then: the rest of the time is the origin's.
    pub fn upload(&self, runtime: &Runtime, arrived: Option<Task<'static>>) {
        self.gate.door.borrow_mut().upload(self.ticket);
        let Some(arrived) = arrived else { return };
        let (gate, ticket, platform) = (self.gate.clone(), self.ticket, runtime.clone());
        runtime.spawn(Box::pin(async move {
            if within(&*platform, UPLOAD, arrived).await.is_some() {
                gate.door.borrow_mut().uploaded(ticket);
            }
        }));
    }

    /// Whether it counts against a limit.
    pub fn has_slot(&self) -> bool {
        self.seat.is_some()
    }

    /// Says how the origin did, once its headers have come or it has failed.
    pub fn answered(&self, runtime: &Runtime, failure: Option<&Failure>) {
        let now = runtime.now();
        self.gate.door.borrow_mut().answered(self.ticket, failure, now);
        // With a seat, the news goes with the slot.
        if self.seat.is_none() {
            self.gate.act_if_needed(runtime, now);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.gate.door.borrow_mut().leave(self.ticket);
        if let Some(seat) = &self.seat {
            seat.has_left.set(true);
            seat.nudged.ring();
        }
    }
}

impl Gate {
    /// A gate that reaches its keeper by `send`. With no breaker, it also finds no limit by itself. No two gates
    /// may have the same `seed`.
    pub fn new(
        origin: Rc<Origin>,
        has_breaker: bool,
        telemetry: Rc<Telemetry>,
        seed: u64,
        send: Send,
    ) -> Rc<Gate> {
        let Origin { max_concurrency, max_rate, burst, fallback_concurrency, timeout, .. } = *origin;
        let limits = Limits { concurrency: max_concurrency, rate: max_rate, burst, breaker: has_breaker };
        let mut random = fastrand::Rng::with_seed(seed);
        let (id, door) = (random.u64(..), RefCell::new(Door::new(limits, timeout)));
        let (own_keeper, line, seats, tickets, next_sweep) = Default::default();
        let random = RefCell::new(random);
        Rc::new(Gate {
            id,
            limits,
            fallback_concurrency,
            telemetry,
            send,
            own_keeper,
            door,
            line,
            seats,
            tickets,
            next_sweep,
            random,
        })
    }

    fn entrant(&self, claim: &Claim<'_>, now: Time) -> Entrant {
        self.tickets.update(|ticket| ticket + 1);
        Entrant { ticket: self.tickets.get(), flow: Flow::of(claim), url: key(claim.url), since: now }
    }

    /// Whether a limit is in force, as far as this gate knows.
    pub fn is_limited(&self, now: Time) -> bool {
        self.door.borrow().is_limited(now)
    }

    /// A permit, if one is to be had without waiting.
    pub fn try_enter(self: &Rc<Self>, runtime: &Runtime, claim: &Claim<'_>) -> Option<Permit> {
        let now = runtime.now();
        let entrant = self.entrant(claim, now);
        if !self.door.borrow_mut().try_start(entrant) {
            return None;
        }
        let has_slot = self.door.borrow().is_limited(now);
        let seat = has_slot.then(|| self.seat(runtime, entrant.ticket, entrant.since));
        if !has_slot {
            self.act_if_needed(runtime, now);
        }
        Some(Permit { gate: self.clone(), ticket: entrant.ticket, seat })
    }

    /// Waits for a permit. Dropping the future gives up its place.
    pub async fn enter(self: &Rc<Self>, runtime: &Runtime, claim: Claim<'_>) -> Result<Permit, Failure> {
        if let Some(permit) = self.try_enter(runtime, &claim) {
            return Ok(permit);
        }
        let entrant = self.entrant(&claim, runtime.now());
        self.door.borrow_mut().join(entrant);
        let seat = self.seat(runtime, entrant.ticket, entrant.since);
        let permit = Permit { gate: self.clone(), ticket: entrant.ticket, seat: Some(seat.clone()) };
        let decision = loop {
            match seat.decision.take() {
                Some(decision) => break decision,
                None => seat.decided.wait(&**runtime, LEASE).await,
            };
        };
        self.telemetry
            .count(&["admissions", decision.as_ref().map_or_else(|it| it.cause.name(), |()| "granted")]);
        if let Err(failure) = &decision {
            self.telemetry.failure(&**runtime, failure.cause.name(), &failure.message);
        }
        decision.map(|()| permit)
    }

    /// Waits only for `max_rate`, for a request that works inside another's slot.
    pub async fn spend_quota(&self, runtime: &Runtime) -> Result<(), Failure> {
        let Some(_) = self.limits.rate else { return Ok(()) };
        let request = Request { limits: self.limits, report: None, books_start: true };
        let reply = match within(&**runtime, SILENCE, (self.send)(runtime, request.clone())).await {
            Some(Ok(reply)) => Some(reply),
            Some(Err(fault)) if fault.overloaded => None,
            _ => Some(self.ask_itself(runtime, request).await),
        };
        match reply {
            Some(Reply(Answer::Start(wait))) if wait <= LONG_WAIT => runtime.sleep(wait).await,
            _ => return Err(Failure::new(Cause::OverBudget).retry_after(SHORT_WAIT)),
        }
        Ok(())
    }

    /// Says that one more caller waits for the answer to `url`, which moves it up the queue.
    pub fn share(&self, url: &str) {
        self.door.borrow_mut().share(key(url));
    }

    /// Whether anyone is waiting for a permit from this gate itself.
    pub fn has_waiters(&self) -> bool {
        self.door.borrow().has_waiters()
    }

    /// How busy the origin is, unless the keeper cannot be reached.
    pub async fn state(&self, runtime: &Runtime) -> Option<State> {
        let asked = (self.send)(runtime, Request { limits: self.limits, report: None, books_start: false });
        match within(&**runtime, SILENCE, asked).await? {
            Ok(Reply(Answer::State(state))) => Some(state),
            _ => None,
        }
    }

    fn seat(self: &Rc<Self>, runtime: &Runtime, ticket: Ticket, now: Time) -> Rc<Seat> {
        let seat = Rc::new(Seat { ticket, alive_at: now.into(), ..Seat::default() });
        let mut seats = self.seats.borrow_mut();
        // A task that has stayed only to watch the clock can go.
        seats.last().filter(|last| last.has_left.get()).into_iter().for_each(|last| last.nudged.ring());
        seats.push(seat.clone());
        runtime.spawn(Box::pin(self.clone().tend(runtime.clone(), seat.clone())));
        seat
    }

    /// Runs until its request has left, and another seat or nobody is needed to watch the clock.
    async fn tend(self: Rc<Self>, runtime: Runtime, seat: Rc<Seat>) {
        loop {
            let now = runtime.now();
            seat.alive_at.set(now);
            let next = self.act(&runtime, now);
            let pause = {
                let mut seats = self.seats.borrow_mut();
                let Ok(index) = seats.binary_search_by_key(&seat.ticket, |seat| seat.ticket) else { return };
                let is_newest = index + 1 == seats.len();
                if seat.has_left.get() && (seats.len() > 1 || next.is_none()) {
                    seats.remove(index);
                    seats.last().filter(|_| next.is_some()).into_iter().for_each(|last| last.nudged.ring());
                    return;
                }
                next.filter(|_| is_newest).map_or(RENEW, |next| (next - now).clamp(Span(1), RENEW))
            };
            let call_is_due =
                self.line.borrow().due(&self.door.borrow(), now).is_some_and(|due| due <= now + pause);
            // The timer has the last word, since a clock can stand still or step back.
            if !seat.nudged.wait(&*runtime, pause).await && call_is_due && runtime.now() <= now {
                self.line.borrow_mut().hurry();
            }
        }
    }

    /// What a request with no seat does for the gate, which is nothing while all is well.
    fn act_if_needed(self: &Rc<Self>, runtime: &Runtime, now: Time) {
        let is_needed =
            self.door.borrow().has_waiters() || self.line.borrow().due(&self.door.borrow(), now).is_some();
        if is_needed && self.act(runtime, now).is_some() {
            self.nudge(runtime);
        }
    }

    /// Has the newest seat look at the clock again. If there is none, this request takes one.
    fn nudge(self: &Rc<Self>, runtime: &Runtime) {
        let newest = self.seats.borrow().last().cloned();
        match newest {
            Some(seat) => seat.nudged.ring(),
            None => {
                self.tickets.update(|ticket| ticket + 1);
                self.seat(runtime, self.tickets.get(), runtime.now()).has_left.set(true);
            }
        }
    }

    /// Carries out the decisions that are due. Returns when the next may be.
    fn act(self: &Rc<Self>, runtime: &Runtime, now: Time) -> Option<Time> {
        self.decide(now);
        let (mut door, mut line) = (self.door.borrow_mut(), self.line.borrow_mut());
        if line.due(&door, now).is_some_and(|due| due <= now) {
            let number = line.send(now);
            let report = Some(door.report(self.id, number, now));
            let request = Request { limits: self.limits, report, books_start: false };
            runtime.spawn(Box::pin(self.clone().call(runtime.clone(), request, number, line.is_alone())));
        }
        if line.looks_for_keeper(now) {
            let (gate, caller) = (self.clone(), runtime.clone());
            runtime.spawn(Box::pin(async move {
                if gate.state(&caller).await.is_some() {
                    gate.line.borrow_mut().found_keeper(&mut gate.door.borrow_mut());
                }
            }));
        }
        [line.due(&door, now), door.next_change(now)].into_iter().flatten().min()
    }

    fn decide(&self, now: Time) {
        let (mut door, mut line) = (self.door.borrow_mut(), self.line.borrow_mut());
        let mut seats = self.seats.borrow_mut();
        let tell = |seat: &Seat, decision| {
            seat.decision.set(Some(decision));
            seat.decided.ring();
        };
        if now >= self.next_sweep.get() {
            self.next_sweep.set(now + RENEW);
            for lost in seats.extract_if(.., |seat| now >= seat.alive_at.get() + LEASE) {
                door.leave(lost.ticket);
                tell(&lost, Err(Failure::new(Cause::OverBudget).retry_after(SHORT_WAIT)));
            }
        }
        line.advance(&mut door, now);
        for (ticket, decision) in door.advance(line.is_silent(now), now) {
            if let Ok(index) = seats.binary_search_by_key(&ticket, |seat| seat.ticket) {
                tell(&seats[index], decision);
            }
        }
    }

    /// Every gate that has lost the keeper does this, so none may take the whole of a limit, or a rate's burst.
    async fn ask_itself(&self, runtime: &Runtime, request: Request) -> Reply {
        let concurrency = self.limits.concurrency.map(|it| it.min(self.fallback_concurrency));
        let limits = Limits { concurrency, burst: 1, ..self.limits };
        self.own_keeper.get_or_init(Keeper::default).handle(runtime, Request { limits, ..request }).await
    }

    async fn call(self: Rc<Self>, runtime: Runtime, request: Request, number: u64, is_alone: bool) {
        let sent = runtime.now();
        let reply = if is_alone {
            Some(Ok(self.ask_itself(&runtime, request).await))
        } else {
            within(&*runtime, SILENCE, (self.send)(&runtime, request)).await
        };
        let now = runtime.now();
        {
            let (mut door, mut line) = (self.door.borrow_mut(), self.line.borrow_mut());
            match reply {
                // Slots from a keeper that it has since left would be counted by nobody.
                _ if line.is_alone() != is_alone => {}
                Some(Ok(Reply(Answer::Loan(loan, orders)))) => {
                    door.hear(loan, orders, sent, line.answered(number, now), now);
                }
                // Going round a busy keeper would lift the limit just when it is needed.
                Some(Err(fault)) if fault.overloaded => {
                    line.answered(number, now);
                    let gap = door.loan.gap.clamp(RENEW, LEASE).times(1.0 + self.random.borrow_mut().f64());
                    door.hear_overloaded(gap, now);
                    door.repeat_report();
                }
                Some(_) => {
                    line.failed(number);
                    door.repeat_report();
                }
                None => {}
            }
        }
        self.decide(now);
        let door = self.door.borrow();
        if door.has_waiters() || self.line.borrow().due(&door, now).is_some() {
            self.nudge(&runtime);
        }
    }
}
