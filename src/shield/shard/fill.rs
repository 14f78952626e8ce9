//! A shard's fill: admit, then fetch or lend, then commit.

use super::{Caller, Shard};
use crate::{
    flight::{Commit, Delivery, Fetch, Leader, Lookup, Source, next_version},
    gate::{Permit, Purpose},
    model::{Audience, Cause, Ending, Entry, Failure, Headers, Id, Own, Reason, is_unreached},
    platform::{Body, Fault, Handoff, PIECE},
    policy::{Phase, Span, Time},
    protocol::{Acquired, Gates, LEASE, Lease, Publish},
    shield::object::Context,
};
use futures_util::future::{join, select};
use std::{cell::Cell, pin::pin, rc::Rc};

/// An object may have six connections that wait for headers. One is left for its calls to other objects.
const CONNECTIONS: u32 = 5;
/// How long a shard lends every fill for an origin that it could not reach.
const UNREACHED: Span = Span::secs(60);

/// A fill under way.
pub(super) struct Running {
    pub(super) page: Id,
    leader: Leader,
    /// If it is lent: what its borrower publishes, and whether that was stored.
    published: Handoff<(Publish, Body)>,
    stored: Handoff<bool>,
}

/// How this object's last fetch from an origin went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Reached,
    LendsUntil(Time),
}

/// Whether a fetch failed in a way that an isolate's might not: Cloudflare does not say where an object's fetch of its
/// own zone goes. A 403 may be a firewall that admits only isolates, unless this object `has_reached` the origin before.
fn is_lost(Delivery { ending, own, .. }: &Delivery, has_reached: bool) -> bool {
    let status = match (ending, own) {
        (_, Some(own)) => own.origin_status,
        (Ending::Failed(Failure { page: Some(page), .. }, _), _) => page.status,
        (Ending::Failed(failure, _), _) => return failure.cause == Cause::Unreachable,
        _ => return false,
    };
    is_unreached(status) || (status == 403 && !has_reached)
}

/// A fill that has its slot at the gate.
struct Admitted<'a> {
    caller: &'a Caller<'a>,
    running: &'a Running,
    lease: Lease,
    permit: Option<Permit>,
}

impl Caller<'_> {
    fn purpose(&self) -> Purpose {
        self.ask.admission.as_ref().map_or(Purpose::Client, |admission| admission.purpose)
    }
}

impl Shard {
    /// Leads the flight for the caller's key, and answers the caller.
    pub(super) async fn fill(&self, caller: &Caller<'_>) -> Result<(), Fault> {
        let (runtime, address) = (&self.context.runtime, caller.ask.address);
        let newest = caller.stored.as_ref().map_or(0, |meta| meta.version).max(caller.ask.version);
        let number = next_version(self.last_version.get().max(newest), runtime.now());
        self.last_version.set(number);
        let leader = self.flights.lead(runtime, address);
        // Only a borrower can die without this object.
        leader.flight.keep_until(Time(i64::MAX));
        let (published, stored) = Default::default();
        let running = Rc::new(Running { page: address.page, leader, published, stored });
        self.fills.borrow_mut().insert(number, running.clone());
        let result = self.admit(caller, &running, number).await;
        self.fills.borrow_mut().remove(&number);
        running.stored.give(false);
        result
    }

    async fn admit(&self, caller: &Caller<'_>, running: &Running, number: u64) -> Result<(), Fault> {
        let Context { runtime, settings, client, telemetry, seed, .. } = &*self.context;
        let gates = self.gates.get_or_init(|| Gates::new(settings, client, telemetry, *seed));
        let permit = gates.enter(runtime, caller.ask.admission.as_ref()).await;
        let journal = self.journal.get().max(self.entries.swept()?);
        let lease = Lease { id: caller.ask.address.id, number, journal };
        match permit {
            Ok(permit) => self.fetch_or_lend(Admitted { caller, running, lease, permit }).await,
            Err(refusal) => {
                let ending = Ending::refused(refusal, caller.purpose() == Purpose::Client);
                let ending =
                    self.commit(Admitted { caller, running, lease, permit: None }, ending.into()).await;
                self.reply(caller, ending, Body::default())
            }
        }
    }

    /// The caller's request, if this object may send it now. It may not if it runs other settings, as in a deploy.
    fn source(&self, Caller { ask, .. }: &Caller<'_>) -> Option<(Lookup, Rc<dyn Source>)> {
        let Context { runtime, sources, .. } = &*self.context;
        let request = ask.request.as_ref().filter(|_| self.fetching.get() < CONNECTIONS)?;
        let reach = |origin: &String| self.reach.borrow().get(origin).copied();
        sources(request).filter(|(lookup, source)| {
            lookup.variant(&**source, Vec::new()).address.base == ask.address.base
                && !matches!(reach(&lookup.rule.origin.name), Some(Reach::LendsUntil(until)) if runtime.now() < until)
        })
    }

    async fn fetch_or_lend(&self, admitted: Admitted<'_>) -> Result<(), Fault> {
        let (runtime, Admitted { caller, running, lease, .. }) = (&self.context.runtime, &admitted);
        let Some((lookup, source)) = self.source(caller) else { return self.lend(admitted).await };
        let (ask, now) = (&caller.ask, runtime.now());
        // A purge may be there to correct a page whose validator has not changed.
        let is_unpurged = |(Entry { meta, .. }, _): &(Entry, _)| {
            let checked_through =
                if ask.is_unpurged && ask.version == meta.version { ask.journal.1 } else { 0 };
            !meta.soft_purged && meta.journal.max(checked_through) >= lease.journal
        };
        let (stored, _room) = self.load(caller)?.filter(is_unpurged).unzip();
        let fetch = Fetch {
            lookup: &lookup,
            source: &*source,
            lease: *lease,
            stored,
            has_stand_in: caller
                .stored
                .as_ref()
                .is_some_and(|meta| meta.windows.phase(now) != Phase::Expired),
            purpose: if caller.purpose() == Purpose::Refresh { "refresh" } else { "fill" },
        };
        self.fetching.update(|fetching| fetching + 1);
        let (delivery, outage) = fetch.run(runtime, &self.flights).await;
        self.fetching.update(|fetching| fetching - 1);
        let origin = &lookup.rule.origin.name;
        let has_reached = self.reach.borrow().get(origin) == Some(&Reach::Reached);
        let reach = if is_lost(&delivery, has_reached) {
            Reach::LendsUntil(runtime.now() + UNREACHED)
        } else {
            Reach::Reached
        };
        self.reach.borrow_mut().insert(origin.clone(), reach);
        if reach != Reach::Reached {
            return self.lend(admitted).await;
        }
        admitted.permit.iter().for_each(|permit| permit.answered(runtime, outage.as_ref()));
        let reply = self.reply_to_leader(caller, &running.leader.flight);
        join(reply, self.commit(admitted, delivery)).await.0
    }

    /// Gives the caller the lease and the slot, and commits what it publishes. If it goes silent, the next waiter leads.
    async fn lend(&self, admitted: Admitted<'_>) -> Result<(), Fault> {
        let (runtime, Admitted { caller, running, lease, .. }) = (&self.context.runtime, &admitted);
        let (caller, running, lease) = (*caller, *running, *lease);
        if caller.responder.has_sent() {
            return Ok(());
        }
        let lacks = caller.stored.as_ref().is_some_and(|meta| meta.version > caller.ask.version);
        let stored = if lacks { self.stored_entry(caller)? } else { None };
        let (meta, body) = stored.unzip();
        caller.responder.send(Acquired::Lent(lease, meta), body.unwrap_or_default());
        let region = caller.ask.admission.as_ref().and_then(|admission| admission.region);
        admitted.permit.iter().for_each(|permit| permit.lend(region));
        self.renew(lease);
        let commit = async {
            let Some((publish, body)) = running.published.take(&**runtime, Span(i64::MAX)).await else {
                return;
            };
            let Publish { ending, status, outage, .. } = publish;
            let own = status.map(|status| Own {
                status,
                origin_status: status,
                headers: Headers::default(),
                unshared: None,
            });
            admitted.permit.iter().for_each(|permit| permit.answered(runtime, outage.as_ref()));
            self.commit(admitted, Delivery { ending, own, body }).await;
        };
        select(pin!(commit), pin!(running.leader.flight.lapsed(runtime))).await;
        Ok(())
    }

    async fn commit(
        &self,
        Admitted { caller, running, lease, permit }: Admitted<'_>,
        delivery: Delivery,
    ) -> Ending {
        let Context { runtime, settings, telemetry, .. } = &*self.context;
        let log = |fault: Fault| telemetry.failure(&**runtime, "storage", &fault.message);
        let is_stored = Cell::new(false);
        let keep = |address, entry: Entry| {
            is_stored.set(self.entries.put(address, &entry, runtime.now()).map_err(log) == Ok(true));
            if entry.body.len() > PIECE
                && let Ok(Some((version, body))) = self.entries.open(address)
                && version == entry.meta.version
            {
                running.leader.flight.move_body(Rc::new(move |position| body.read_from(position)));
            }
            if is_stored.get() {
                self.offer_to_kv(address, &entry.meta);
            }
        };
        let origin = caller
            .ask
            .admission
            .as_ref()
            .and_then(|gate| settings.origins.iter().find(|it| it.name == gate.origin));
        let commit = Commit {
            is_first_hand: true,
            had_entry: caller.stored.is_some(),
            journal: lease.journal,
            timeout: origin.unwrap_or(&settings.origins[0]).timeout,
            permit,
            keep: &keep,
        };
        let keep_until = delivery.ending.meta().map(|meta| meta.windows.keep_until);
        let ending = running.leader.commit(delivery, commit).await;
        // Isolates keep a page that has only streamed through here.
        if let Some(until) = keep_until.filter(|_| !is_stored.get()) {
            self.entries.forget(running.page, until, runtime.now()).unwrap_or_else(log);
        }
        if matches!(ending, Ending::Pass(reason, Audience::Anonymous) if reason != Reason::NoCache) {
            self.entries.supersede(caller.ask.address).unwrap_or_else(log);
        }
        running.stored.give(is_stored.get());
        ending
    }

    fn lent(&self, lease: Lease) -> Option<Rc<Running>> {
        self.fills.borrow().get(&lease.number).cloned()
    }

    pub(in crate::shield) fn renew(&self, lease: Lease) {
        let until = self.context.runtime.now() + LEASE;
        self.lent(lease).into_iter().for_each(|running| running.leader.flight.keep_until(until));
    }

    /// Takes a borrower's result, and says whether its entry is now stored. This is the fence: a lease that has
    /// lapsed, or is from before a restart, stores nothing.
    pub(in crate::shield) async fn publish(&self, publish: Publish, body: Body) -> bool {
        let Some(running) = self.lent(publish.lease).filter(|running| !running.published.is_given()) else {
            return false;
        };
        running.published.give((publish, body));
        running.stored.take(&*self.context.runtime, Span(i64::MAX)).await.unwrap_or(false)
    }
}
