//! An HTTP origin as the read path's [`Source`].

use super::{
    Directives, Exchange, Incoming, Outgoing, Plain, Post, Upstream, Visitor, conditional, cookies,
    drop_set_cookies,
    files::{self, File, Slice},
    judge, post,
    target::may_be_single_use,
    upstream::hide_secrets,
    vary,
};
use crate::{
    flight::{Answer, Ask, Asker, Lookup, Source},
    model::{Audience, Cause, Content, Entry, Failure, Headers, PARTIAL},
    platform::{Blob, Body, IS_COMPLETE, PIECE, Runtime, Task},
    protocol::wire,
    settings::{CookieRole, Settings},
};
use std::{cell::Cell, ops::Range, rc::Rc};

/// A client's request, and the way to its origin.
pub trait Forward: Incoming {
    /// Sends this request, changed as `outgoing` says. Dropping the task cancels it.
    fn send(&self, outgoing: Outgoing) -> Task<'_, Result<Fetched, String>>;

    /// `body` with the coding of this decoder undone, where the platform can do that.
    fn decode(&self, _body: Body, decoder: &'static str) -> Result<Body, String> {
        Err(format!("there is no {decoder} decoder here"))
    }

    /// The request's body, which can still be sent afterwards.
    fn copy_body(&self) -> Option<Body> {
        None
    }

    /// Ends once all of the request's body has been sent on, where the platform can tell.
    fn watch_body(&self) -> Option<Task<'static>> {
        None
    }

    /// Makes this a read by POST: from now on, every request that is sent for it is a POST of this body.
    fn keep_post(&self, _post: Post) {}

    /// Whether an error is news of the origin as a whole. One route's, behind middleware, is not.
    fn speaks_for_origin(&self) -> bool {
        true
    }

    /// Whether the origin is code that has seen the client's own request, whatever is left out of the one sent.
    fn knows_the_client(&self) -> bool {
        false
    }

    /// Whether the origin is across a network, so that a shard could send the request as well.
    fn is_networked(&self) -> bool {
        true
    }
}

/// The origin's response.
pub struct Fetched {
    /// The status code.
    pub status: u16,
    /// The headers.
    pub headers: Headers,
    /// The body, still encoded.
    pub body: Body,
}

#[derive(Clone)]
pub(super) struct Fetcher {
    pub(super) runtime: Runtime,
    pub(super) upstream: Rc<Upstream>,
    pub(super) request: Rc<dyn Forward>,
    pub(super) lookup: Lookup,
    /// Whether the key leaves out a parameter of the request.
    pub(super) drops_query: bool,
    /// Whether the request's cookies and credentials are left out.
    pub(super) is_stripped: bool,
    /// Whether the key is known to be cacheable, so that what is ignored is always left out.
    pub(super) is_trimmed: bool,
    /// Whether it runs in an object, on behalf of an isolate.
    pub(super) is_in_object: bool,
    pub(super) settings: Rc<Settings>,
    /// How many slices this request has fetched itself.
    pub(super) slices_sent: Cell<u32>,
}

impl Asker for Fetcher {
    fn is_within(&self, audience: Audience) -> bool {
        self.is_stripped || self.visitor().is_within(audience)
    }

    fn audience(&self) -> Audience {
        match self.is_stripped {
            true => Audience::Anonymous,
            false if self.is_verbatim() => self.visitor().audience().max(Audience::Cookies),
            false => self.visitor().audience(),
        }
    }

    fn variant(&self, names: &[String]) -> String {
        match self.is_stripped {
            true => Visitor { request: &self.without_secrets(), rule: &self.lookup.rule }.variant(names),
            false => self.visitor().variant(names),
        }
    }
}

impl Source for Fetcher {
    fn anonymous(self: Rc<Self>) -> Option<Rc<dyn Source>> {
        (!self.request.knows_the_client())
            .then(|| Rc::new(Fetcher { is_stripped: true, ..Fetcher::clone(&self) }) as _)
    }

    fn trimmed(&self) -> Option<Rc<dyn Source>> {
        self.is_verbatim().then(|| Rc::new(Fetcher { is_trimmed: true, ..self.clone() }) as _)
    }

    fn is_exact(&self) -> bool {
        self.is_verbatim() || !(self.is_stripped || self.has_ignored())
    }

    fn is_public_error(&self, headers: &Headers) -> bool {
        let Directives { private, no_store, .. } = Directives::of(headers);
        let vary = vary::names(headers.value("vary").unwrap_or_default(), &self.lookup.rule);
        self.is_within(Audience::Anonymous)
            && !(private || no_store || headers.value("set-cookie").is_some())
            && vary.is_some_and(|names| names.is_empty())
    }

    fn speaks_for_origin(&self) -> bool {
        self.request.speaks_for_origin()
    }

    fn is_on_the_zone(&self) -> bool {
        *self.upstream == Upstream::Zone && self.request.post().is_none()
    }

    fn portable(&self) -> Option<Vec<u8>> {
        self.portable_with(None)
    }

    fn fetch(&self, ask: Ask) -> Task<'_, Result<Answer, Failure>> {
        Box::pin(async move {
            if let Some(range) = self.far_range().filter(|_| IS_COMPLETE && matches!(ask, Ask::Fill(None)))
                && let Some(answer) = files::settle(self.exchange(Ask::Fill(None), Some(range)).await?)
            {
                return Ok(answer);
            }
            self.exchange(ask, None).await
        })
    }
}

impl Fetcher {
    /// Whether the zone's cache may answer this request. It looks at neither cookies nor our key, so the request must be
    /// anonymous and keyed by its URL.
    pub(super) fn suits_the_zone(&self) -> bool {
        self.is_on_the_zone() && self.lookup.key == self.lookup.url && self.is_within(Audience::Anonymous)
    }

    fn has_ignored(&self) -> bool {
        self.drops_query || self.visitor().drops_cookies()
    }

    /// Whether the fill carries ignored cookies or parameters. An answer made without them may have to be asked for again,
    /// and a signed-in visitor's request, or a link with a token, may act each time: add to a cart, or redeem a code.
    fn is_verbatim(&self) -> bool {
        !(self.is_stripped || self.is_trimmed)
            && self.has_ignored()
            && (!self.is_within(Audience::Anonymous) || may_be_single_use(&self.lookup.url))
    }

    /// One request to the origin: for the whole response, or else for this `range` of a file.
    async fn exchange(&self, ask: Ask, range: Option<Range<usize>>) -> Result<Answer, Failure> {
        let Fetcher { runtime, upstream, request, lookup: Lookup { url, rule, .. }, is_stripped, .. } = self;
        let is_fill = matches!(ask, Ask::Fill(_));
        // A POST whose condition fails gets a 412, and not a 304.
        let stored = if let (Ask::Fill(stored), None) = (ask, request.post()) { stored } else { None };
        let file = stored.as_ref().and_then(|Entry { meta, .. }| File::of_head(meta.status, &meta.headers));
        let stored =
            stored.filter(|_| file.as_ref().is_none_or(|file| file.length <= self.settings.max_file));
        let validated = stored.as_ref().map(|entry| &entry.meta.headers);
        let is_verbatim = self.is_verbatim();
        let asked = if is_verbatim { request.url() } else { url };
        let mut outgoing = Outgoing::fill(upstream, &**request, (asked, rule), validated, *is_stripped)
            .of_range(range.as_ref());
        outgoing.set.extend(request.header("cookie").filter(|_| is_verbatim).map(|all| ("cookie", all)));
        let sent = runtime.now();
        let fetched = request.send(outgoing).await.map_err(|_| Failure::new(Cause::Unreachable))?;
        let Fetched { status: origin_status, mut headers, body } = fetched;
        let mut tags = upstream.receive(&mut headers, url);
        hide_secrets(&rule.origin, &mut headers);
        let (status, mut headers, mut body) = match stored.filter(|_| origin_status == 304) {
            Some(Entry { meta, body }) => {
                if tags.is_empty() {
                    tags.clone_from(&meta.tags);
                }
                (meta.status, conditional::merge(&meta.headers, &headers), Body::Whole(body))
            }
            None => match range.filter(|_| IS_COMPLETE && origin_status == PARTIAL) {
                Some(range) => files::as_whole(headers, body, range),
                None => (origin_status, headers, body),
            },
        };
        let (secrets, received) =
            (&if *is_stripped { Vec::new() } else { self.visitor().secrets() }, runtime.now());
        // A file's head stands for a 200.
        let judged = if origin_status == 304 && file.is_some() { 200 } else { status };
        let verdict =
            judge(Exchange { rule, secrets, status: judged, headers: &headers, tags: &tags, sent, received });
        let verdict = post::check_answer(runtime, (&**request, rule), (&headers, &mut body), verdict)
            .await
            .map_err(|_| Failure::new(Cause::Unreachable))?;
        let verdict = if is_verbatim { verdict.unshared() } else { verdict };
        drop_set_cookies(rule, &verdict, &mut headers);
        let length = body.length().or_else(|| files::announced_length(&headers));
        // A script's `Content-Length` is not to be trusted.
        let body = match length
            .filter(|length| (PIECE + 1..usize::MAX).contains(length) && request.is_networked())
        {
            Some(length) if matches!(body, Body::Stream(_)) => Body::measured(Blob::default(), body, length),
            _ => body,
        };
        let content = Content { status, headers, body, windows: None };
        let answer = Answer { content, origin_status, length, verdict };
        Ok(if IS_COMPLETE && is_fill { self.as_head(answer) } else { answer })
    }

    pub(super) fn portable_with(&self, slice: Option<&Slice>) -> Option<Vec<u8>> {
        self.is_portable(slice).then(|| wire::encode(&(self.without_secrets(), slice)))
    }

    /// No cookie and no credential ever crosses the shield, not even a cookie in `key_cookies`.
    pub(super) fn is_portable(&self, slice: Option<&Slice>) -> bool {
        let cookie = self.request.header("cookie").unwrap_or_default();
        let is_bare = self.audience() == Audience::Anonymous
            && !cookies::any(&cookie, &self.lookup.rule, CookieRole::Keyed);
        // An event stream would keep the shard billed for as long as its client stays.
        let is_endless =
            self.request.header("accept").is_some_and(|types| types.contains("text/event-stream"));
        // A service may answer by the request's `cf`, which no object has. A slice must show its file's validator anyway.
        let objects_can = match slice {
            Some(_) => !self.request.knows_the_client(),
            None => self.request.is_networked() && self.lookup.rule.origin.binding.is_none(),
        };
        is_bare && !is_endless && objects_can
    }

    fn visitor(&self) -> Visitor<'_> {
        Visitor { request: &*self.request, rule: &self.lookup.rule }
    }

    fn without_secrets(&self) -> Plain {
        let mut names = self.request.header_names();
        names.retain(|name| !self.lookup.rule.is_secret(name) && !self.lookup.rule.origin.sets(name));
        let values: Vec<_> =
            names.iter().filter_map(|name| Some((name, self.request.header(name)?))).collect();
        let headers = values.iter().map(|(name, value)| (**name, value.as_str())).collect();
        Plain { url: self.lookup.url.clone(), headers, post: self.request.post().cloned() }
    }
}
