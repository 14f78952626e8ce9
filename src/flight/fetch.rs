//! One request to the origin, and what its answer means for everyone else.

use super::{Account, Answer, Ask, Flights, Lookup, Source, Terms, Verdict};
use crate::{
    model::{Audience, Cause, Content, Ending, Entry, ErrorPage, Failure, Meta, Own, Reason, Telemetry},
    platform::{Body, Runtime, within},
    policy::{Span, Time, Windows},
    protocol::Lease,
};
use std::rc::Rc;

/// The largest error page that is shown to everyone who waited, and how long it may keep them waiting.
const ERROR_PAGE: (usize, Span) = (128 << 10, Span::secs(1));

/// An ending, with the answer that it came from.
pub struct Delivery {
    /// What others learn.
    pub ending: Ending,
    /// The head of the answer, for the client whose request was sent.
    pub own: Option<Own>,
    /// The body of either.
    pub body: Body,
}

impl From<Ending> for Delivery {
    fn from(ending: Ending) -> Delivery {
        Delivery { ending, own: None, body: Body::default() }
    }
}

/// A fetch that has its lease and its slot.
pub struct Fetch<'a> {
    /// What is wanted.
    pub lookup: &'a Lookup,
    /// The way to the origin.
    pub source: &'a dyn Source,
    /// The entry's version, and the last purge known.
    pub lease: Lease,
    /// An entry to revalidate.
    pub stored: Option<Entry>,
    /// Whether an older entry can stand in for an error.
    pub has_stand_in: bool,
    /// The fetch's name in the metrics.
    pub purpose: &'static str,
}

impl Fetch<'_> {
    /// Fetches. Also gives what the gate wants to know: any outage.
    pub async fn run(self, runtime: &Runtime, flights: &Flights) -> (Delivery, Option<Failure>) {
        let (sent, ask) = (runtime.now(), Ask::Fill(self.stored.clone()));
        let result = send(runtime, &flights.telemetry, self.lookup, self.source, ask, self.purpose).await;
        self.deliver(runtime, flights, sent, result).await
    }

    /// The same, with the `result` of a request that went out at `sent`.
    pub async fn deliver(
        self,
        runtime: &Runtime,
        flights: &Flights,
        sent: Time,
        result: Result<Answer, Failure>,
    ) -> (Delivery, Option<Failure>) {
        let Fetch { lookup, source, lease, has_stand_in, .. } = self;
        let audience = source.audience();
        let now = runtime.now();
        let failed = outage(&result).filter(|_| source.speaks_for_origin()).cloned();
        let Answer { content, origin_status, length, verdict } = match result {
            Ok(answer) => answer,
            // A cookie can crash a handler. But nobody who has sat out one time-out should sit out another.
            Err(failure) => {
                let concerns = if failure.cause == Cause::Timeout { Audience::Anonymous } else { audience };
                return (Ending::Failed(failure, concerns).into(), failed);
            }
        };
        let Content { status, headers, mut body, .. } = content;
        let mut own = Some(Own { status, origin_status, headers, unshared: None });
        let fits = length.is_none_or(|length| length <= flights.max_object);
        let filled = |terms: Terms| Ending::Filled {
            address: lookup.variant(source, terms.vary.clone()).address,
            revalidated: origin_status == 304,
            meta: Rc::new(Meta {
                personal_fill: audience != Audience::Anonymous,
                cost: (now - sent).max(source.least_cost(terms.lifetime.fresh)),
                started: sent,
                version: lease.number,
                journal: lease.journal,
                ..terms.into_meta(lookup, status, now, flights.uniform())
            }),
        };
        let (ending, unshared) = match verdict {
            Verdict::Shared(terms) if fits => (filled(terms), None),
            Verdict::Shared(_) => (Ending::Pass(Reason::TooLarge, audience), Some(Reason::TooLarge)),
            Verdict::Uncacheable(reason, Some(terms)) if fits => (filled(terms), Some(reason)),
            // That the page can be shared holds for visitors with cookies too, whoever found it out.
            Verdict::Uncacheable(Reason::Ignored, _) => {
                (Ending::Pass(Reason::Ignored, Audience::Cookies), Some(Reason::Ignored))
            }
            Verdict::Uncacheable(reason, _) | Verdict::Inconclusive(reason) => {
                (Ending::Pass(reason, audience), Some(reason))
            }
            Verdict::Outage(_, Some(terms)) if fits && !has_stand_in => (filled(terms), None),
            Verdict::Outage(mut failure, _) => {
                if let Some(head) = own.take_if(|own| source.is_public_error(&own.headers)) {
                    let gathered = within(
                        &**runtime,
                        ERROR_PAGE.1,
                        std::mem::take(&mut body).gather(&**runtime, ERROR_PAGE.0),
                    );
                    match gathered.await {
                        Some(Ok(Body::Whole(page))) if page.len() <= ERROR_PAGE.0 => {
                            failure.page = Some(Rc::new(ErrorPage {
                                status,
                                headers: head.headers.clone(),
                                body: page.to_vec(),
                            }));
                            (own, body) = (Some(head), Body::Whole(page));
                        }
                        Some(Ok(larger)) => (own, body) = (Some(head), larger),
                        _ => {}
                    }
                }
                failure.retry_after.take_if(|_| audience != Audience::Anonymous);
                (Ending::Failed(failure, audience), None)
            }
        };
        (Delivery { ending, own: own.map(|own| Own { unshared, ..own }), body }, failed)
    }
}

impl Terms {
    /// The head of an entry that comes at `now`, before any fill has a part in it. `uniform` draws its jitter.
    pub fn into_meta(self, lookup: &Lookup, status: u16, now: Time, uniform: f64) -> Meta {
        Meta {
            url: lookup.url.clone(),
            status,
            headers: self.headers,
            vary: self.vary,
            tags: self.tags,
            open_to: self.open_to,
            personal_fill: false,
            windows: Windows::open(self.lifetime, now, lookup.rule.jitter * uniform),
            cost: Span::ZERO,
            started: now,
            version: 0,
            journal: 0,
            soft_purged: false,
            unpublished: false,
            replicas: 0,
        }
    }
}

/// What went wrong, if the origin is in trouble.
pub fn outage(result: &Result<Answer, Failure>) -> Option<&Failure> {
    let (Ok(Answer { verdict: Verdict::Outage(failure, _), .. }) | Err(failure)) = result else {
        return None;
    };
    Some(failure)
}

/// One request to the origin, within the time-out, counted.
pub async fn send(
    runtime: &Runtime,
    telemetry: &Telemetry,
    lookup: &Lookup,
    source: &dyn Source,
    ask: Ask,
    purpose: &'static str,
) -> Result<Answer, Failure> {
    let sent = runtime.now();
    let result = within(&**runtime, lookup.timeout, source.fetch(ask)).await;
    let result = result.unwrap_or_else(|| Err(Failure::new(Cause::Timeout)));
    count(runtime, telemetry, lookup, purpose, outage(&result), sent);
    result
}

/// Counts a request that went out at `sent`, and logs its failure. A value's name may hold a secret, so its line has
/// the closure's own error instead.
pub fn count(
    runtime: &Runtime,
    telemetry: &Telemetry,
    lookup: &Lookup,
    purpose: &'static str,
    failure: Option<&Failure>,
    sent: Time,
) {
    let (platform, cause) = (&**runtime, failure.map(|failure| failure.cause));
    let Some(failure) = failure.filter(|_| !matches!(lookup.account, Account::Origin)) else {
        if let Account::Origin = lookup.account {
            telemetry.count_for_origin(&lookup.rule.origin.name, cause, sent, runtime.now());
        }
        return telemetry.origin_answered(platform, purpose, cause, sent, &lookup.url);
    };
    let line = match failure.cause {
        Cause::Timeout => format!("a value took longer than its timeout of {} ms", lookup.timeout.0),
        _ => format!("a value failed: {}", failure.message),
    };
    telemetry.failure(platform, failure.cause.name(), &line);
    telemetry.count_answer(platform, purpose, cause, sent, &lookup.url);
}
