//! Waiting for a slot in a budget. The shield runs one for the fleet, and each isolate one to fall back on.

use super::{Admission, Admit, BudgetState, HOLD, Report, budget::Budget};
use crate::{
    platform::{Bell, Platform},
    policy::Time,
};
use fnv::FnvHashMap;
use std::{cell::RefCell, rc::Rc};

/// A budget and the callers that wait on it.
#[derive(Default)]
pub struct Gate {
    budget: RefCell<Budget>,
    callers: RefCell<FnvHashMap<u64, Rc<Bell>>>,
}

impl Gate {
    /// Waits for a decision, for at most [`HOLD`].
    pub async fn admit(&self, platform: &dyn Platform, admit: Admit) -> Admission {
        let (ticket, deadline) = (admit.ticket, platform.now() + HOLD);
        let dropped = self.budget.borrow_mut().arrive(admit, platform.now());
        self.wake(dropped);
        let bell = Rc::<Bell>::default();
        self.callers.borrow_mut().insert(ticket, bell.clone());
        let admission = loop {
            let now = platform.now();
            self.advance(now);
            let (decision, next_in_line) = {
                let budget = self.budget.borrow();
                (budget.decision(ticket, now), budget.next_in_line())
            };
            match decision {
                Some(admission) => break admission,
                None if now >= deadline => break Admission::Wait,
                // Only the caller at the front watches the clock, so a long queue costs one timer's work.
                None if next_in_line == Some(ticket) => {
                    let change = self.budget.borrow().next_change(now);
                    bell.wait(platform, change.min(deadline) - now).await
                }
                None => bell.wait(platform, deadline - now).await,
            };
        };
        self.callers.borrow_mut().remove(&ticket);
        self.budget.borrow_mut().step_out(ticket);
        self.wake(self.budget.borrow().next_in_line());
        admission
    }

    fn advance(&self, now: Time) {
        let decided = self.budget.borrow_mut().advance(now);
        self.wake(decided);
    }

    fn wake(&self, tickets: impl IntoIterator<Item = u64>) {
        let mut callers = self.callers.borrow_mut();
        tickets.into_iter().filter_map(|ticket| callers.get(&ticket)).for_each(|bell| bell.ring());
        // A caller that the runtime cancelled never removes itself.
        if callers.len() > 4096 {
            let budget = self.budget.borrow();
            callers.retain(|ticket, _| budget.decision(*ticket, Time::default()).is_none());
        }
    }

    /// Keeps a slot from lapsing.
    pub fn renew(&self, ticket: u64, now: Time) {
        self.budget.borrow_mut().renew(ticket, now);
    }

    /// Frees a slot for the next in line.
    pub fn finish(&self, ticket: u64, report: Report, now: Time) {
        self.budget.borrow_mut().finish(ticket, report, now);
        self.advance(now);
    }

    /// How busy the budget is.
    pub fn state(&self, now: Time) -> BudgetState {
        self.budget.borrow().state(now)
    }
}
