//! One range of a file, as the read path's [`Source`].

use super::{File, announced_length, download::Download};
use crate::{
    cache::Cache,
    flight::{Answer, Ask, Asker, Lookup, Source, Terms, Verdict, variant_key},
    http::{Exchange, Fetched, Outgoing, Visitor, fetcher::Fetcher, judge, upstream::hide_secrets},
    model::{Audience, Cause, Content, Failure, Headers, PARTIAL, Reason, digits, is_unreached},
    platform::{Blob, Body, Task},
    policy::{Lifetime, Span},
};
use serde::{Deserialize, Serialize};
use std::{ops::Range, rc::Rc};

/// How long a slice is kept. Its head decides whether it is served.
const KEPT: Span = Span::secs(30 * 86_400);

/// The one header of a stored slice, if an object fetched it.
const BY_OBJECT: &str = "fetched-by-object";

pub(super) fn is_from_an_object(slice: &Content) -> bool {
    slice.headers.value(BY_OBJECT).is_some()
}

/// Some bytes of one edition of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::http) struct Slice {
    pub(super) file: File,
    /// The request headers that select the file.
    pub(super) vary: Vec<String>,
    pub(super) range: Range<usize>,
}

pub(in crate::http) struct SliceFetcher {
    cache: Rc<Cache>,
    fetcher: Rc<Fetcher>,
    slice: Slice,
    pub(super) uses_zone_cache: bool,
}

impl Slice {
    /// What to ask of the read path for this slice of the file that `fetcher` asks for.
    pub(in crate::http) fn read_by(self, cache: &Rc<Cache>, fetcher: Rc<Fetcher>) -> (Lookup, SliceFetcher) {
        let Slice { file: File { length, validator }, vary, range: Range { start, end } } = &self;
        let variant = variant_key(&fetcher.lookup.key, vary, &*fetcher);
        let key = format!("{variant}\nslice {start}-{end}/{length} {validator}");
        (
            Lookup { key, is_slice: true, ..fetcher.lookup.clone() },
            SliceFetcher { cache: cache.clone(), fetcher, slice: self, uses_zone_cache: false },
        )
    }

    /// Refuses an answer that is not these very bytes. Another validator on a file of the same length is inconclusive,
    /// since it may be another server's for the same file.
    fn refusal(&self, status: u16, headers: &Headers) -> Option<Verdict> {
        let refuse = |reason| Some(Verdict::Uncacheable(reason, None));
        let (range, length) = match status {
            PARTIAL => content_range(headers).unzip(),
            200 => (None, announced_length(headers)),
            404 | 410 | 416 => return refuse(Reason::Changed),
            _ => return refuse(Reason::Status),
        };
        match File::named(headers, self.file.length) {
            _ if length.is_some_and(|length| length != self.file.length) => refuse(Reason::Changed),
            Some(file) if file != self.file => Some(Verdict::Inconclusive(Reason::Changed)),
            Some(_) if range.as_ref() == Some(&self.range) => None,
            _ => refuse(Reason::TooLarge),
        }
    }
}

/// The bytes that a 206 holds, and the length of the whole.
pub(super) fn content_range(headers: &Headers) -> Option<(Range<usize>, usize)> {
    let (unit, rest) = headers.value("content-range")?.split_once(' ')?;
    let (range, length) = rest.split_once('/').filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
    let (first, last) = range.split_once('-')?;
    let number = |text: &str| usize::try_from(digits(text.trim())?).ok();
    Some((number(first)?..number(last)?.checked_add(1)?, number(length)?))
}

impl Asker for SliceFetcher {
    fn is_within(&self, audience: Audience) -> bool {
        self.fetcher.is_within(audience)
    }

    fn variant(&self, names: &[String]) -> String {
        self.fetcher.variant(names)
    }
}

impl Source for SliceFetcher {
    fn portable(&self) -> Option<Vec<u8>> {
        self.fetcher.portable_with(Some(&self.slice))
    }

    fn assemble(&self, journal: u64, needs_trial: bool) -> Task<'_, Option<Body>> {
        Box::pin(async move {
            self.cache.sync_purges_through(&self.fetcher.runtime, journal).await?;
            Download::new(&self.cache, self.fetcher.clone(), self.slice.clone()).take_over(needs_trial).await
        })
    }

    fn fetch(&self, ask: Ask) -> Task<'_, Result<Answer, Failure>> {
        Box::pin(async move {
            let Fetcher { runtime, upstream, request, lookup: Lookup { url, rule, .. }, is_stripped, .. } =
                &*self.fetcher;
            let (range, sent) = (&self.slice.range, runtime.now());
            let outgoing =
                Outgoing::fill(upstream, &**request, (url, rule), None, *is_stripped).of_range(Some(range));
            let outgoing = Outgoing { uses_zone_cache: self.uses_zone_cache, ..outgoing };
            self.fetcher.slices_sent.update(|sent| sent + 1);
            let fetched = request.send(outgoing).await.map_err(|_| Failure::new(Cause::Unreachable))?;
            let Fetched { status, mut headers, body } = fetched;
            let tags = &upstream.receive(&mut headers, url);
            hide_secrets(&rule.origin, &mut headers);
            let secrets =
                &if *is_stripped { Vec::new() } else { Visitor { request: &**request, rule }.secrets() };
            let (refusal, received) = (self.slice.refusal(status, &headers), runtime.now());
            let is_right = refusal.is_none();
            let judged = if is_right { 200 } else { status };
            let own: Headers = self.fetcher.is_in_object.then_some((BY_OBJECT, "")).into_iter().collect();
            let verdict = match (
                judge(Exchange { rule, secrets, status: judged, headers: &headers, tags, sent, received }),
                refusal,
            ) {
                (Verdict::Outage(failure, _), _) if is_unreached(status) => {
                    Verdict::Outage(Failure { cause: Cause::Unreachable, ..failure }, None)
                }
                (Verdict::Outage(failure, _), _) => Verdict::Outage(failure, None),
                (_, Some(refusal)) => refusal,
                (Verdict::Shared(terms) | Verdict::Uncacheable(_, Some(terms)), _)
                    if terms.vary.iter().all(|name| self.slice.vary.contains(name)) =>
                {
                    let lifetime = Lifetime { fresh: KEPT, ..Lifetime::default() };
                    Verdict::Shared(Terms { lifetime, headers: own.clone(), vary: Vec::new(), ..terms })
                }
                _ => Verdict::Inconclusive(Reason::TooLarge),
            };
            // Only the right bytes go any further, and those only to everyone or to a client that asked for itself.
            let is_wanted = is_right && matches!((&ask, &verdict), (Ask::Alone, _) | (_, Verdict::Shared(_)));
            let body =
                if is_wanted { Body::measured(Blob::default(), body, range.len()) } else { Body::default() };
            let length = body.length();
            Ok(Answer {
                content: Content { status, headers: own, body, windows: None },
                origin_status: status,
                length,
                verdict,
            })
        })
    }
}
