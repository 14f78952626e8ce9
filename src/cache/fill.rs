//! The second half of a flight: fetch from the origin, and tell the waiters and every tier what came of it.

use super::{
    Account, Answer, Ask, Cause, Content, Entry, Failure, Held, Hold, Meta, Miss, Reason, Scope, Terms,
    Trace, Verdict,
    flight::{Ending, Flight, Own},
    read::{Place, Visit},
    slot::{Denied, Keeper},
    spool::{Pumped, Spool},
};
use crate::{
    platform::{Body, Store, alongside, within},
    policy::{Span, Time, Windows},
    shield::{Lease, Name, Priority, Publish, RENEW_EVERY, Release, Report, Request, Standing, lease_number},
};
use futures_util::future::join;
use std::{
    cell::{Cell, RefCell},
    pin::pin,
    rc::Rc,
};

/// How long a response waits for its body before it starts to stream. Most bodies are there at once, and a
/// whole one is cheaper to send and has a length.
const GRACE: Span = Span(5);

/// What a flight is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Errand {
    /// A client waits, and others may join.
    Lead,
    /// Nobody waits yet. The scope says whether the request's cookies and credentials go with it.
    Refresh(Scope),
    /// A client goes straight to the origin, outside the budget, because it expects an answer of its own.
    Alone,
}

/// The task that flies a flight.
pub(super) struct Leader {
    pub(super) visit: Rc<Visit>,
    flight: Rc<Flight>,
    pub(super) errand: Errand,
    pub(super) place: Place,
    miss: Miss,
    /// The newest entry seen so far.
    pub(super) held: RefCell<Option<Rc<Held>>>,
    /// Names this leader's claims, so that asking twice takes one lease or slot.
    pub(super) ticket: Cell<u64>,
    pub(super) lease: Cell<Option<Lease>>,
    pub(super) slot: Cell<Option<Keeper>>,
    /// When the last trip to the shield began.
    pub(super) started: Cell<Time>,
    /// The last purge known before the fetch.
    pub(super) journal: Cell<u64>,
}

impl Leader {
    pub(super) fn new(
        visit: Rc<Visit>,
        flight: Rc<Flight>,
        errand: Errand,
        place: Place,
        held: Option<Rc<Held>>,
        miss: Miss,
    ) -> Leader {
        let (ticket, started) = (Cell::new(visit.cache.ticket()), Cell::new(visit.host.now()));
        let (lease, slot, journal) = Default::default();
        Leader {
            visit,
            flight,
            errand,
            place,
            miss,
            held: held.into(),
            ticket,
            lease,
            slot,
            started,
            journal,
        }
    }

    pub(super) async fn fly(self) {
        let work = async {
            match self.search().await {
                Some(ending) => self.end(ending),
                None => self.fill().await,
            }
        };
        alongside(work, self.stay_alive()).await;
        self.visit.cache.flights.land(&self.flight);
    }

    async fn stay_alive(&self) {
        loop {
            self.visit.host.sleep(RENEW_EVERY).await;
            self.flight.touch(self.visit.host.now());
            self.renew_slot();
            if let Some(lease) = self.lease.get() {
                self.tell(self.shard(), Request::Renew(lease));
            }
        }
    }

    async fn fill(&self) {
        let (cache, host) = (&self.visit.cache, &self.visit.host);
        if self.errand != Errand::Alone {
            match self.take_slot().await {
                Ok(()) => cache.await_purges(host).await,
                Err(Denied::Refused(failure)) => return self.fail(failure, false, Report::Unused).await,
                Err(Denied::Yielded) => {
                    self.end(Ending::Yielded);
                    return self.let_go(Release::Abandoned, Report::Unused).await;
                }
            }
        }
        self.journal.set(self.journal.get().max(cache.purges.span().1));
        let sent = host.now();
        let valid = |held: &Rc<Held>| {
            cache.purges.standing(held) == Standing::Valid && held.entry.meta.admits(&*self.visit.source)
        };
        // Under a marker, only an entry that was kept for this very purpose is revalidated.
        let wanted = |held: &Rc<Held>| {
            self.errand != Errand::Alone
                || (held.entry.meta.windows.is_revalidate_only() && !held.superseded.get())
        };
        let stored = self.held.borrow().clone().filter(valid).filter(wanted).map(|held| held.entry.clone());
        let (ask, purpose) = match (self.errand, stored) {
            (Errand::Alone, None) => (Ask::AsSent, "pass"),
            (Errand::Alone, stored) => (Ask::Fill { stored, anonymous: false }, "pass"),
            (Errand::Lead, stored) => (Ask::Fill { stored, anonymous: false }, "fill"),
            (Errand::Refresh(scope), stored) => {
                (Ask::Fill { stored, anonymous: scope == Scope::Everyone }, "refresh")
            }
        };
        let Answer { content, origin_status, length, verdict } = match self.fetch(ask, purpose).await {
            Ok(answer) => answer,
            Err(failure) => return self.fail(failure.clone(), false, self.failure_report(&failure)).await,
        };
        let fits = length.is_none_or(|length| length <= cache.settings.max_object);
        let unstored = |reason| Trace::Unstored(self.miss, origin_status, reason);
        let stored = Trace::Stored(self.miss, origin_status);
        let status = content.status;
        let meta = |terms| self.meta(status, terms, sent);
        match verdict {
            Verdict::Shared(terms) if fits => {
                let canary = (self.scope() == Scope::Everyone).then(|| self.visit.lookup.url.clone());
                self.store(content, stored, meta(terms), true, Report::Worked(canary)).await;
            }
            Verdict::Outage(failure, Some(terms)) if fits && self.visit.stand_in(&self.place).is_none() => {
                self.store(content, stored, meta(terms), true, self.failure_report(&failure)).await;
            }
            Verdict::Outage(failure, _) => {
                self.show(Own::Error(content));
                self.fail(failure.clone(), self.scope() != Scope::Everyone, self.failure_report(&failure))
                    .await;
            }
            Verdict::Uncacheable(reason, Some(terms)) if fits => {
                let keep = self.store(content, unstored(reason), meta(terms), false, Report::Worked(None));
                join(self.mark(reason), keep).await;
            }
            Verdict::Unfit => {
                self.pass(content, unstored(Reason::Marker));
                cache.holds.clear(self.place.address.id);
                if cache.link.is_up(&**host) {
                    self.tell(self.shard(), Request::Unmark(self.place.address.id));
                }
            }
            Verdict::Inconclusive(reason) if self.errand == Errand::Alone => {
                self.pass(content, unstored(reason))
            }
            Verdict::Uncacheable(reason, _) | Verdict::Inconclusive(reason) => {
                self.pass(content, unstored(reason));
                self.mark(reason).await;
            }
            Verdict::Shared(_) => {
                self.pass(content, unstored(Reason::TooLarge));
                self.mark(Reason::TooLarge).await;
            }
        }
    }

    /// Gives an answer to the leader alone, and releases the waiters.
    fn pass(&self, content: Content, trace: Trace) {
        self.show(Own::Answer(content, trace));
        self.end(Ending::Uncacheable);
    }

    /// One request to the origin, within the time-out, counted.
    pub(super) async fn fetch(&self, ask: Ask, purpose: &'static str) -> Result<Answer, Failure> {
        let Visit { cache, host, lookup, source, .. } = &*self.visit;
        let sent = host.now();
        let result = within(&**host, cache.settings.timeout, source.fetch(ask)).await;
        let result = result.unwrap_or_else(|| Err(Failure::new(Cause::Timeout)));
        let cause = match &result {
            Ok(Answer { verdict: Verdict::Outage(failure, _), .. }) | Err(failure) => Some(failure.cause),
            Ok(_) => None,
        };
        let purpose = if lookup.account == Account::Origin { purpose } else { "value" };
        cache.count_origin_request(host, purpose, cause, sent, &lookup.url);
        result
    }

    fn meta(&self, status: u16, terms: Terms, sent: Time) -> Meta {
        let (cache, now) = (&self.visit.cache, self.visit.host.now());
        let newest = self.held.borrow().as_ref().map_or(0, |held| held.entry.meta.version);
        let leased = self.lease.get().map(|lease| lease.number);
        Meta {
            url: self.visit.lookup.url.clone(),
            status,
            headers: terms.headers,
            vary: terms.vary,
            tags: terms.tags,
            open_to: terms.open_to,
            personal_fill: self.scope() != Scope::Everyone,
            windows: Windows::open(terms.lifetime, now, self.visit.lookup.rule.jitter * cache.uniform()),
            cost: Span::ZERO,
            started: sent,
            version: leased.filter(|number| *number > newest).unwrap_or_else(|| lease_number(newest, sent)),
            journal: self.journal.get(),
            soft_purged: false,
        }
    }

    /// Streams an answer to the leader, and to the waiters if it is `shared`, and stores it once it is whole.
    async fn store(&self, mut content: Content, trace: Trace, meta: Meta, shared: bool, report: Report) {
        let Visit { cache, host, lookup, .. } = &*self.visit;
        let meta = Rc::new(meta);
        let place = self.visit.place(meta.vary.clone());
        cache.memory.learn_vary(&lookup.key, &meta.vary);

        let spool = Spool::new(cache.memory.clone(), cache.settings.timeout);
        self.flight.spool.replace(Some(spool.clone()));
        let origin = std::mem::take(&mut content.body);
        let waits = !matches!(self.errand, Errand::Refresh(_));
        let own_body = if waits { spool.body(host, true) } else { None };
        let mut pump = pin!(spool.pump(host, origin, cache.settings.max_object));
        let early = within(&**host, GRACE, &mut pump).await;
        if !matches!(early, Some(Pumped::Broken)) {
            content.body = spool.whole().map(Body::Whole).or(own_body).unwrap_or_default();
            content.windows = Some(meta.windows);
            self.show(Own::Answer(content, trace));
            let filled = Ending::Filled { id: place.address.id, meta: meta.clone(), spool: spool.clone() };
            self.flight.end(if shared { filled } else { Ending::Uncacheable });
        }
        let pumped = match early {
            Some(pumped) => pumped,
            None => pump.await,
        };
        cache.flights.close(self.place.address.id, &self.flight);
        match pumped {
            Pumped::Whole(body) => {
                let meta =
                    Rc::new(Meta { cost: host.now() - self.started.get(), ..Rc::unwrap_or_clone(meta) });
                let entry = Entry { meta, body };
                cache.memory.keep(&lookup.key, &place.key, &Held::new(entry.clone(), host.now()));
                if shared {
                    cache.holds.clear(self.place.address.id);
                    cache.holds.clear(place.address.id);
                    join(self.return_slot(report), self.publish(&place, &entry)).await;
                }
            }
            Pumped::Spilled(Reason::NoRoom, rest) => {
                join(self.let_go(Release::Abandoned, report), spool.drain(host, rest)).await;
            }
            Pumped::Spilled(reason, rest) => drop(join(self.mark(reason), spool.drain(host, rest)).await),
            Pumped::Broken => {
                let failure = Failure {
                    message: "The origin broke off its answer.".into(),
                    ..Failure::new(Cause::Unreachable)
                };
                cache.telemetry.failure(&**host, "origin-broke-off", super::loggable(&lookup.url));
                self.fail(failure.clone(), false, self.failure_report(&failure)).await;
            }
        }
    }

    /// Hands a new entry to the shield and the stores.
    async fn publish(&self, place: &Place, entry: &Entry) {
        let Visit { cache, host, lookup, .. } = &*self.visit;
        let (host, kv_min_ttl) = (&**host, cache.settings.kv_min_ttl);
        if lookup.local {
            return;
        }
        let missed = || cache.unpublished.note(place.address.page, entry.meta.windows.keep_until);
        let far = async {
            if self.lease.get().is_some() || cache.link.is_up(host) {
                let publish = Publish {
                    address: place.address,
                    meta: entry.meta.clone(),
                    lease: self.lease.get(),
                    kv_min_ttl,
                };
                if cache.link.call(host, self.shard(), &Request::Publish(publish), &entry.body).await.is_err()
                {
                    missed();
                }
                self.lease.set(None);
            } else if host.has_shield() {
                missed();
            } else if entry.meta.windows.worth_kv(host.now(), kv_min_ttl) {
                cache.stores.write_entry(host, Store::Kv, place.address, entry).await;
            }
        };
        join(far, cache.stores.write_entry(host, Store::DataCentre, place.address, entry)).await;
    }

    /// Leaves a marker, so that requests like this one stop queueing.
    async fn mark(&self, reason: Reason) {
        let scope = self.scope();
        self.visit.cache.holds.set(self.place.address.id, scope, Hold::Pass(reason), self.visit.host.now());
        self.supersede(scope);
        self.let_go(Release::Uncacheable(reason, scope), Report::Worked(None)).await;
    }

    /// The origin has answered everyone with something else, so the old entry must not linger as stale.
    pub(super) fn supersede(&self, scope: Scope) {
        if let Some(held) = self.held.borrow().as_ref().filter(|_| scope == Scope::Everyone) {
            held.superseded.set(true);
        }
    }

    /// Ends the flight with a failure. A `personal` one was the origin's answer to cookies or credentials.
    async fn fail(&self, failure: Failure, personal: bool, report: Report) {
        let Visit { cache, host, doubted, .. } = &*self.visit;
        let scope = if personal { self.scope() } else { Scope::Everyone };
        let doubtful = personal && self.errand == Errand::Lead && !doubted.get();
        let crowded =
            self.flight.crowded.get() || doubted.get() || self.visit.stand_in(&self.place).is_some();
        let shown = if doubtful || self.errand == Errand::Alone {
            failure.clone()
        } else {
            cache.holds.fail(
                self.place.address.id,
                scope,
                failure.clone(),
                crowded,
                host.now(),
                cache.uniform(),
            )
        };
        self.end(Ending::Failed { failure: shown, doubtful });
        self.let_go(Release::Failed { failure, scope, doubtful, crowded }, report).await;
    }

    /// Gives up the lease and the slot.
    async fn let_go(&self, release: Release, report: Report) {
        let (cache, host) = (&self.visit.cache, &*self.visit.host);
        let lease = async {
            if let Some(lease) = self.lease.take() {
                drop(cache.link.ask(host, self.shard(), &Request::Release(lease, release)).await);
            }
        };
        join(self.return_slot(report), lease).await;
    }

    fn end(&self, ending: Ending) {
        self.visit.cache.flights.close(self.place.address.id, &self.flight);
        self.flight.end(ending);
    }

    /// Keeps something for the leader's own client, if it has one.
    fn show(&self, own: Own) {
        if !matches!(self.errand, Errand::Refresh(_)) {
            self.flight.own.replace(Some(own));
        }
    }

    /// Sends a message without waiting for the reply.
    pub(super) fn tell(&self, name: Name, request: Request) {
        let visit = self.visit.clone();
        self.visit.host.spawn(Box::pin(async move {
            drop(visit.cache.link.ask(&*visit.host, name, &request).await);
        }));
    }

    pub(super) fn shard(&self) -> Name {
        Name::Shard(self.place.address.page.bucket(self.visit.cache.settings.shards))
    }

    /// Whether the fetch carries cookies or credentials.
    pub(super) fn scope(&self) -> Scope {
        if let Errand::Refresh(scope) = self.errand { scope } else { self.visit.scope() }
    }

    pub(super) fn priority(&self) -> Priority {
        match self.errand {
            _ if self.flight.crowded.get() => Priority::Client,
            Errand::Refresh(_) => self.visit.lookup.priority.max(Priority::Refresh),
            Errand::Lead | Errand::Alone => self.visit.lookup.priority,
        }
    }

    /// Whether a client is waiting.
    pub(super) fn is_urgent(&self) -> bool {
        self.priority() == Priority::Client
    }
}
