//! One request's way through the cache.

mod copy;
mod many;

pub use many::Wanted;

use super::{Cache, Cached, Pass, PassMarker, fill::Fill};
use crate::{
    flight::{Answer, Arrival, Ask, Flight, Lookup, Reading, Source, Variant, outage, send},
    gate::Purpose,
    model::{
        Audience, Content, Ending, Entry, Failure, Marker, Meta, Miss, Outcome, Own, Reason, Staleness,
        Standing, Tier, Trace,
    },
    platform::{Body, Runtime, within},
    policy::{Phase, Span},
};
use std::{cell::Cell, rc::Rc};

/// How often a request looks again before it goes to the origin by itself. Each of a new `Vary`, a private
/// answer, a personal error, a purge and a dead leader can cost one round.
const ROUNDS: usize = 8;
/// The pause before an entry whose refresh has started, or cannot start, is considered for another.
const REFRESH_PAUSE: Span = Span(250);

/// Says whether a caller can make sense of an entry. If not, it counts as expired.
pub type CanRead = Rc<dyn Fn(&Cached) -> bool>;

/// What a request finds in its isolate.
enum Finding {
    Hit(Rc<Cached>),
    /// The last fill failed a moment ago.
    BackOff(Failure),
    Pass(Option<PassMarker>),
    /// It needs a flight, whose fetch would be this one.
    Miss(Rc<dyn Source>),
}

/// What comes of waiting for a flight.
enum Waited {
    Answer(Outcome),
    Found(Rc<Cached>, Tier),
    Pass,
    Again,
}

/// One request, shared with the fills that it starts.
pub(super) struct Read {
    pub(super) cache: Rc<Cache>,
    pub(super) runtime: Runtime,
    pub(super) lookup: Lookup,
    source: Rc<dyn Source>,
    can_read: Option<CanRead>,
    arrival: Arrival,
    /// The shield has corrected this request's `Vary`, so the stores' word on it is out of date.
    pub(super) skips_stores: Cell<bool>,
    /// The version of a fill that a purge overtook, which its shard must not send again.
    pub(super) rejected: Cell<u64>,
    /// The next error is believed: this request has been sent itself, or has seen one that may have been another's alone.
    pub(super) has_doubted: Cell<bool>,
    /// A batch refreshes its entries together, so this request starts no refresh.
    is_batched: Cell<bool>,
    /// The flight that its batch has started for it.
    led: Cell<Option<Rc<Flight>>>,
    /// The last flight's body was for its leader alone, so joining the next would only be a wait.
    flies_alone: Cell<bool>,
}

impl Cache {
    /// Answers one request from the nearest tier that can, unless it must pass.
    pub async fn read(
        self: &Rc<Self>,
        runtime: &Runtime,
        lookup: Lookup,
        source: Rc<dyn Source>,
    ) -> Result<Outcome, Pass> {
        Read::new(self, runtime, lookup, source, None).run().await
    }

    /// The same for a caller that has no use for some entries.
    pub async fn read_if(
        self: &Rc<Self>,
        runtime: &Runtime,
        lookup: Lookup,
        source: Rc<dyn Source>,
        can_read: CanRead,
    ) -> Result<Outcome, Pass> {
        Read::new(self, runtime, lookup, source, Some(can_read)).run().await
    }

    /// The same for a source that has no other way to its origin: if it must pass, it fetches for itself.
    pub async fn read_or_fetch(
        self: &Rc<Self>,
        runtime: &Runtime,
        lookup: Lookup,
        source: Rc<dyn Source>,
        can_read: CanRead,
    ) -> Outcome {
        self.finish(runtime, &Read::new(self, runtime, lookup, source, Some(can_read))).await
    }

    async fn finish(&self, runtime: &Runtime, read: &Rc<Read>) -> Outcome {
        let miss = match read.run().await {
            Ok(outcome) => return outcome,
            Err(Pass(miss, _)) => miss,
        };
        match self.fetch_alone(runtime, &read.lookup, &*read.source, read.lookup.label("pass")).await {
            Ok(answer) => Outcome {
                trace: Trace::Unstored(miss, answer.origin_status, Reason::Marker),
                result: Ok(answer.content),
            },
            Err(failure) => Outcome { trace: Trace::Failed(miss, None, failure.cause), result: Err(failure) },
        }
    }

    /// One fetch that nobody shares, through the gate. `purpose` names it in the metrics.
    pub async fn fetch_alone(
        &self,
        runtime: &Runtime,
        lookup: &Lookup,
        source: &dyn Source,
        purpose: &'static str,
    ) -> Result<Answer, Failure> {
        let permit = self.gates.enter(runtime, lookup.admission(lookup.purpose).as_ref()).await?;
        let result = send(runtime, &self.telemetry, lookup, source, Ask::Alone, purpose).await;
        permit.iter().for_each(|permit| {
            permit.answered(runtime, outage(&result).filter(|_| source.speaks_for_origin()))
        });
        result
    }

    /// An entry that may stand in for the origin's error to a request that has been [read](Cache::read) and then passed.
    pub fn stand_in(
        self: &Rc<Self>,
        runtime: &Runtime,
        lookup: Lookup,
        source: Rc<dyn Source>,
    ) -> Option<Outcome> {
        // A visitor who passes for their cookies gets another page than the stored one.
        source.is_within(Audience::Anonymous).then(|| Read::new(self, runtime, lookup, source, None))?.stale()
    }
}

impl Read {
    fn new(
        cache: &Rc<Cache>,
        runtime: &Runtime,
        lookup: Lookup,
        source: Rc<dyn Source>,
        can_read: Option<CanRead>,
    ) -> Rc<Read> {
        cache.sync_purges_if_due(runtime);
        let (cache, runtime, (skips_stores, rejected, has_doubted, is_batched, led, flies_alone)) =
            (cache.clone(), runtime.clone(), Default::default());
        let arrival = cache.flights.arrival(runtime.now());
        Rc::new(Read {
            cache,
            runtime,
            lookup,
            source,
            can_read,
            arrival,
            skips_stores,
            rejected,
            has_doubted,
            is_batched,
            led,
            flies_alone,
        })
    }

    /// The read path.
    async fn run(self: &Rc<Self>) -> Result<Outcome, Pass> {
        let (mut found, mut miss) = (None::<(Rc<Cached>, Tier)>, Miss::Uri);
        for _ in 0..ROUNDS {
            if found.is_some() || self.cached().is_some() {
                self.cache.await_purges(&self.runtime).await;
            }
            // Memory may have had no room for what a flight found.
            let (cached, tier) = match (self.cached(), found.take()) {
                (Some(newer), Some((found, _))) if newer.is_newer_than(&found) => (Some(newer), Tier::Memory),
                (_, Some((found, tier))) => (Some(found), tier),
                (cached, None) => (cached, Tier::Memory),
            };
            let variant = self.variant();
            miss = self.miss(&variant, cached.as_deref());
            match self.find(&variant, cached, miss) {
                Finding::Hit(cached) => return Ok(self.serve(&cached, tier, variant)),
                Finding::BackOff(failure) => return Ok(self.failed(miss, failure, None)),
                Finding::Pass(marker) => return Err(Pass(miss, marker)),
                Finding::Miss(source) => match self.wait(variant, source, miss).await {
                    Waited::Answer(outcome) => return Ok(outcome),
                    Waited::Found(cached, tier) => found = Some((cached, tier)),
                    Waited::Pass => break,
                    Waited::Again => {}
                },
            }
        }
        Err(Pass(miss, None))
    }

    fn find(&self, variant: &Variant, cached: Option<Rc<Cached>>, miss: Miss) -> Finding {
        let was_cacheable = cached.is_some() || !variant.vary.is_empty();
        match cached {
            _ if miss == Miss::Request => return Finding::Pass(None),
            Some(cached) if self.is_servable(&cached) => return Finding::Hit(cached),
            _ => {}
        }
        let mut source = if was_cacheable { self.trimmed() } else { self.source.clone() };
        loop {
            match self.cache.marker(variant.address, source.audience(), self.runtime.now()) {
                None => return Finding::Miss(source),
                Some((Marker::BackOff(failure), _)) => return Finding::BackOff(failure),
                Some((Marker::Pass(Reason::Ignored), _)) => {
                    return Finding::Miss(source.trimmed().unwrap_or(source));
                }
                // Only the cookies kept the last answer from being shared, so the shared copy comes from a fetch without.
                Some((Marker::Pass(Reason::Cookies), _)) if source.audience() == Audience::Cookies => {
                    let Some(anonymous) = source.clone().anonymous() else { return Finding::Pass(None) };
                    // A variant that the cookies select is not one for a fetch without them to fill, or to revalidate.
                    if self.lookup.variant(&*anonymous, variant.vary.clone()).address != variant.address {
                        return Finding::Miss(source);
                    }
                    source = anonymous;
                }
                Some((Marker::Pass(reason), audience)) => {
                    let id = variant.address.marked(audience);
                    return Finding::Pass(Some(PassMarker { id, audience, reason }));
                }
            }
        }
    }

    fn trimmed(&self) -> Rc<dyn Source> {
        self.source.trimmed().unwrap_or_else(|| self.source.clone())
    }

    /// Joins the key's flight, or starts it, and waits for its ending. A stale copy ends a long wait.
    async fn wait(self: &Rc<Self>, variant: Variant, source: Rc<dyn Source>, miss: Miss) -> Waited {
        let (Read { cache, runtime, lookup, .. }, id) = (&**self, variant.address.id);
        let led = self.led.take();
        let joined = (led.is_none() && !self.flies_alone.take())
            .then(|| cache.flights.join(id, runtime.now()))
            .flatten();
        let leads = joined.is_none();
        let flight =
            joined.or(led).unwrap_or_else(|| Fill::start(self, variant, source.clone(), lookup.purpose));
        // The fill may itself come upon a stand-in, in the data centre, so the wait is measured again before it ends.
        let deadline =
            || self.arrival.at + self.stand_in().map_or(Meta::LEAST_PATIENCE, |it| it.entry.meta.patience());
        while lookup.purpose == Purpose::Client
            && within(&**runtime, deadline() - runtime.now(), flight.ending(runtime)).await.is_none()
        {
            if runtime.now() >= deadline() {
                cache.await_purges(runtime).await;
                let Some(stale) = self.stale() else { break };
                return Waited::Answer(stale);
            }
        }
        let ending = flight.ending(runtime).await;
        if let Some((own, body)) = leads.then(|| flight.take_own()).flatten() {
            return self.own_answer(&ending, (own, body), &*source, miss).await;
        }
        self.flies_alone.set(flight.is_handed_over());
        let body = || flight.body(runtime, Reading::Waiter).or_else(|| leads.then(|| flight.take_body())?);
        match ending {
            Ending::Found(meta, tier) => match body() {
                Some(Body::Whole(body)) => Waited::Found(self.as_cached(Entry { meta, body }), tier),
                Some(_) if !self.source.is_within(meta.open_to) => Waited::Pass,
                Some(body) => {
                    Waited::Answer(Outcome { trace: Trace::Hit(tier), result: Ok(meta.content(body)) })
                }
                None => Waited::Again,
            },
            Ending::Filled { address, meta, .. } => {
                cache.await_purges(runtime).await;
                let is_purged = !cache.purges.spare(&meta);
                self.rejected.update(|version| if is_purged { meta.version } else { version });
                let fits = self.accepts(&meta, address) && flight.is_recent_for(self.arrival) && !is_purged;
                let Some(body) = fits.then(body).flatten() else {
                    cache.flights.close(id, &flight);
                    return Waited::Again;
                };
                Waited::Answer(Outcome { trace: Trace::Collapsed(miss), result: Ok(meta.content(body)) })
            }
            Ending::Failed(_, audience)
                if audience != Audience::Anonymous && !self.has_doubted.replace(true) =>
            {
                Waited::Again
            }
            Ending::Failed(failure, _) => {
                cache.await_purges(runtime).await;
                Waited::Answer(self.failed(miss, failure, None))
            }
            Ending::Vary(_) | Ending::Pass(..) | Ending::Again => Waited::Again,
        }
    }

    /// The answer to the request that this client's flight sent, which may have left out some of what the client sent.
    async fn own_answer(
        &self,
        ending: &Ending,
        (own, body): (Own, Body),
        sent: &dyn Source,
        miss: Miss,
    ) -> Waited {
        let Own { status, origin_status, mut headers, unshared } = own;
        // The origin did not see this client's cookies, so it must not replace them: that would end a session.
        headers.retain(|name| name != "set-cookie" || sent.is_exact());
        let content = Content { status, headers, body, windows: ending.meta().map(|meta| meta.windows) };
        let is_own_audience = sent.audience() == self.source.audience();
        let trace = match (ending, unshared) {
            (Ending::Failed(failure, _), _) => {
                self.cache.await_purges(&self.runtime).await;
                return Waited::Answer(self.failed(miss, failure.clone(), Some(content)));
            }
            (Ending::Filled { meta, address, .. }, _)
                if !is_own_audience && !self.accepts(meta, *address) =>
            {
                return Waited::Pass;
            }
            (_, None) => Trace::Stored(miss, origin_status),
            // What is for one client alone must be made from all that the client sent.
            (Ending::Filled { .. }, Some(reason)) => Trace::Unstored(miss, origin_status, reason),
            (_, Some(reason)) if sent.is_exact() || (reason == Reason::TooLarge && is_own_audience) => {
                Trace::Unstored(miss, origin_status, reason)
            }
            _ => return Waited::Pass,
        };
        Waited::Answer(Outcome { trace, result: Ok(content) })
    }

    fn serve(self: &Rc<Self>, cached: &Rc<Cached>, tier: Tier, variant: Variant) -> Outcome {
        let (cache, now, id) = (&self.cache, self.runtime.now(), variant.address.id);
        let trace = match (self.phase(cached), cache.purges.standing(cached)) {
            (Phase::Fresh, _) => Trace::Hit(tier),
            (_, Standing::SoftPurged) => Trace::Stale(Staleness::SoftPurged),
            _ => Trace::Stale(Staleness::Revalidating),
        };
        cache.count_if_unsynced(now);
        if !self.is_batched.get()
            && !self.lookup.is_slice
            && cache.wants_refresh(cached, self.lookup.rule.beta, now)
        {
            cached.refresh_drawn.set(false);
            cached.refresh_after.set(now + REFRESH_PAUSE);
            // An entry that was filled anonymously is refreshed that way, whoever happens to set it off.
            let anonymous =
                (!cached.entry.meta.personal_fill).then(|| self.source.clone().anonymous()).flatten();
            let source = anonymous.unwrap_or_else(|| self.trimmed());
            if cache.flights.get(id, now).is_none()
                && cache.marker(variant.address, source.audience(), now).is_none()
            {
                cache
                    .telemetry
                    .count(&["refreshes", if matches!(trace, Trace::Hit(_)) { "early" } else { "stale" }]);
                Fill::start(self, variant, source, Purpose::Refresh);
            }
        }
        Outcome { trace, result: Ok(cached.content()) }
    }
}
