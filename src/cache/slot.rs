//! A leader's slot in the origin budget: the shield's, or this isolate's own while there is no shield.

use super::{Account, Ask, Cause, Failure, Verdict, fill::Leader};
use crate::{
    policy::Span,
    shield::{Admission, Admit, Gate, Limits, Name, Reply, Report, Request},
};

/// Who gave out a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keeper {
    Shield,
    Isolate,
}

/// Why a leader got no slot.
pub(super) enum Denied {
    Refused(Failure),
    /// Nobody is waiting for this fill, so it does not queue for long while it holds the lease.
    Yielded,
}

impl Leader {
    fn budget(&self) -> (Name, &Gate) {
        let [origin, values] = &self.visit.cache.fallback;
        if self.visit.lookup.account == Account::Origin {
            (Name::OriginBudget, origin)
        } else {
            (Name::ValueBudget, values)
        }
    }

    /// Waits for a slot, for at most `origin.timeout`.
    pub(super) async fn take_slot(&self) -> Result<(), Denied> {
        let (cache, host) = (&self.visit.cache, &*self.visit.host);
        if self.visit.lookup.account == Account::Nested || !cache.settings.budget {
            return Ok(());
        }
        let deadline = host.now() + cache.settings.timeout;
        let denied = loop {
            let (keeper, admission) = self.ask_for_slot().await;
            cache.telemetry.count(&["admissions", admission.name()]);
            match admission {
                Admission::Granted => {
                    self.slot.set(Some(keeper));
                    return Ok(());
                }
                Admission::Probe(url) => {
                    self.slot.set(Some(keeper));
                    let report = match self.fetch(Ask::Probe(url), "probe").await.map(|answer| answer.verdict)
                    {
                        Ok(Verdict::Outage(failure, _)) | Err(failure) => self.failure_report(&failure),
                        Ok(_) => Report::Worked(None),
                    };
                    self.return_slot(report).await;
                }
                Admission::Wait if !self.is_urgent() => break Denied::Yielded,
                Admission::Wait if host.now() < deadline => {}
                Admission::Wait => {
                    break Denied::Refused(Failure::new(Cause::OverBudget).retry_after(Span::secs(2)));
                }
                Admission::Refused(failure) if self.is_urgent() || failure.cause == Cause::BreakerOpen => {
                    break Denied::Refused(failure);
                }
                Admission::Refused(_) => break Denied::Yielded,
            }
        };
        if let Denied::Refused(failure) = &denied {
            cache.telemetry.failure(host, failure.cause.name(), &failure.message);
        }
        Err(denied)
    }

    async fn ask_for_slot(&self) -> (Keeper, Admission) {
        let (cache, host) = (&self.visit.cache, &*self.visit.host);
        let (name, gate) = self.budget();
        let admit = |concurrency| Admit {
            ticket: self.ticket.get(),
            priority: self.priority(),
            limits: Limits {
                concurrency,
                rate: cache.settings.max_rate,
                breaker: name == Name::OriginBudget,
            },
        };
        let settings = &cache.settings;
        if cache.link.is_up(host) {
            let request = Request::Admit(admit(settings.max_concurrency));
            if let Ok(Reply::Admission(admission)) = cache.link.ask(host, name, &request).await {
                return (Keeper::Shield, admission);
            }
        }
        (
            Keeper::Isolate,
            gate.admit(host, admit(settings.fallback_concurrency.min(settings.max_concurrency))).await,
        )
    }

    pub(super) fn failure_report(&self, failure: &Failure) -> Report {
        Report::Failed(self.place.address.page, failure.retry_after)
    }

    /// Keeps the slot from lapsing.
    pub(super) fn renew_slot(&self) {
        let ticket = self.ticket.get();
        match (self.slot.get(), self.budget()) {
            (Some(Keeper::Shield), (name, _)) => self.tell(name, Request::RenewSlot(ticket)),
            (Some(Keeper::Isolate), (_, gate)) => gate.renew(ticket, self.visit.host.now()),
            (None, _) => {}
        }
    }

    /// Gives the slot back, with word of how the origin did.
    pub(super) async fn return_slot(&self, report: Report) {
        let (cache, host) = (&self.visit.cache, &*self.visit.host);
        let ticket = self.ticket.replace(cache.ticket());
        match (self.slot.take(), self.budget()) {
            (Some(Keeper::Shield), (name, _)) => {
                drop(cache.link.ask(host, name, &Request::Finish(ticket, report)).await)
            }
            (Some(Keeper::Isolate), (_, gate)) => gate.finish(ticket, report, host.now()),
            (None, _) => {}
        }
    }
}
