//! The Durable Object's role: holds each gate's call until there is something to tell it.

use super::{
    HOLD, LEASE, RENEW,
    budget::Budget,
    message::{Answer, Limits, Reply, Report, Request, State},
    rate::Meter,
};
use crate::platform::{Bell, IS_COMPLETE, Runtime, Span, Storage, Time, Write};
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

const ROW: &str = "gate";
const ROW_FORMAT: u8 = 1;
/// How far ahead the row says that slots may be out. An object that was evicted has been idle for longer.
const LENT_FOR: Span = Span::secs(9);
/// How long a keeper that has restarted waits for the holders of those slots to call.
const ROLL_CALL: Span = Span(RENEW.0 * 2);

/// One origin's budget, and the calls that wait on it.
#[derive(Default)]
pub struct Keeper {
    budget: RefCell<Budget>,
    /// Each gate's open call, oldest first. The newest watches the clock for all.
    calls: RefCell<Vec<(u64, Rc<Bell>)>>,
    /// Until then, no laxer limits replace the budget's.
    limits_stand: Cell<Time>,
    storage: Option<Rc<dyn Storage>>,
    /// The time in the row, once that has been read.
    lent_until: Cell<Option<Time>>,
    /// The starts that the row does not have.
    unsaved: Cell<u32>,
}

/// How many starts may be missing from the row, and are taken to be after a restart. It keeps the writes for a
/// large quota to about 64 a window.
fn unsaved_allowed(limits: &Limits) -> u32 {
    match limits.rate {
        Some(rate) if rate.window > ROLL_CALL || rate.quota < 1.0 => rate.quota as u32 / 64,
        _ => u32::MAX,
    }
}

impl Keeper {
    /// A keeper that remembers in `storage` what must outlive its memory.
    pub fn new(storage: Rc<dyn Storage>) -> Keeper {
        Keeper { storage: Some(storage), ..Keeper::default() }
    }

    /// How busy the origin is.
    pub fn state(&self, now: Time) -> State {
        self.budget.borrow().state(now)
    }

    /// Answers one message, after a second at most.
    pub async fn handle(&self, runtime: &Runtime, Request { limits, report, books_start }: Request) -> Reply {
        // During a deploy, gates differ. The stricter limits stand for as long as any gate has them.
        if limits.are_within(&self.budget.borrow().limits) || runtime.now() >= self.limits_stand.get() {
            self.budget.borrow_mut().limits = limits;
            self.limits_stand.set(runtime.now() + LEASE);
        }
        self.load(runtime.now());
        if IS_COMPLETE && books_start {
            let (mut budget, now) = (self.budget.borrow_mut(), runtime.now());
            let wait = budget.book_start(now);
            self.save(&budget, 1, now);
            return Reply(Answer::Start(wait));
        }
        let Some(report) = report else {
            self.advance(runtime.now());
            return Reply(Answer::State(self.state(runtime.now())));
        };
        let Report { gate, number, .. } = report;
        if self.budget.borrow_mut().hear(report, runtime.now()) {
            self.hold(runtime, gate).await;
        }
        let (mut budget, now) = (self.budget.borrow_mut(), runtime.now());
        Reply(Answer::Loan(budget.loan(gate, number, now), budget.orders(gate, now)))
    }

    async fn hold(&self, runtime: &Runtime, gate: u64) {
        let (bell, deadline) = (Rc::<Bell>::default(), runtime.now() + HOLD);
        // A gate's new call takes the place of its last.
        self.calls.borrow_mut().extract_if(.., |(other, _)| *other == gate).for_each(|(_, old)| old.ring());
        self.calls.borrow_mut().push((gate, bell.clone()));
        self.advance(runtime.now());
        let mut has_waited = false;
        loop {
            let Some(index) = self.calls.borrow().iter().position(|(_, it)| Rc::ptr_eq(it, &bell)) else {
                return;
            };
            let (now, is_newest) = (runtime.now(), index + 1 == self.calls.borrow().len());
            if now >= deadline || !self.budget.borrow().keeps_waiting(gate, now) {
                let mut calls = self.calls.borrow_mut();
                calls.remove(index);
                calls
                    .last()
                    .filter(|_| is_newest && has_waited)
                    .into_iter()
                    .for_each(|(_, next)| next.ring());
                return;
            }
            let wake = if is_newest { self.budget.borrow().next_change(now).min(deadline) } else { deadline };
            has_waited = true;
            if !bell.wait(&**runtime, wake - now).await {
                self.advance(runtime.now());
            }
        }
    }

    fn advance(&self, now: Time) {
        let mut budget = self.budget.borrow_mut();
        let was_limited = budget.is_limited(now);
        let served = budget.advance(now);
        let has_changed = was_limited != budget.is_limited(now);
        let calls = self.calls.borrow();
        calls
            .iter()
            .filter(|(gate, _)| has_changed || served.contains(gate))
            .for_each(|(_, bell)| bell.ring());
        self.save(&budget, served.len() as u32, now);
    }

    fn load(&self, now: Time) {
        let mut budget = self.budget.borrow_mut();
        let limits = budget.limits;
        let Some(storage) = self.storage.as_ref().filter(|_| limits.are_set()) else { return };
        if self.lent_until.get().is_some() {
            return;
        }
        let row = storage.row(ROW).ok().flatten().and_then(|row| row.decode::<(Time, Meter)>(ROW_FORMAT));
        let (lent_until, meter) = row.unwrap_or_default();
        self.lent_until.set(Some(lent_until));
        budget.meter = meter;
        if now < lent_until {
            budget.closed_until = now + ROLL_CALL;
        }
        if let Some(rate) =
            limits.rate.filter(|_| lent_until > Time(0) && unsaved_allowed(&limits) < u32::MAX)
        {
            (0..unsaved_allowed(&limits))
                .for_each(|_| budget.meter.spend(rate, limits.burst, now.min(lent_until)));
        }
    }

    /// The object's replies are held back until the row is safe. If it cannot be written, the limits still hold for
    /// as long as the object lives.
    fn save(&self, budget: &Budget, starts: u32, now: Time) {
        let (Some(storage), Some(lent_until)) = (&self.storage, self.lent_until.get()) else { return };
        self.unsaved.set(self.unsaved.get().saturating_add(starts));
        if self.unsaved.get() > unsaved_allowed(&budget.limits)
            || (lent_until < now + LEASE && budget.lent() > 0)
        {
            let row = Write::put(ROW, ROW_FORMAT, &(now + LENT_FOR, &budget.meter), None);
            if storage.write(vec![row]).is_ok() {
                self.lent_until.set(Some(now + LENT_FOR));
                self.unsaved.set(0);
            }
        }
    }
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use super::*;
    use crate::sim::{Config, World};

    #[test]
    fn isolates_of_the_last_deploy_do_not_raise_a_limit_that_was_lowered() {
        let mut world = World::new(Config::default());
        let limits = world.spawn(0, async |_, runtime| {
            let (keeper, mut limits) = (Keeper::default(), Vec::new());
            for (pause, set) in [(Span::ZERO, 16), (RENEW, 4), (RENEW, 16), (LEASE, 16)] {
                runtime.sleep(pause).await;
                let own = Limits { concurrency: Some(set), ..Limits::default() };
                keeper.handle(&runtime, Request { limits: own, report: None, books_start: false }).await;
                limits.extend(keeper.state(runtime.now()).limit);
            }
            limits
        });
        assert_eq!(world.wait(limits), Some(vec![16, 4, 4, 16]));
    }
}
