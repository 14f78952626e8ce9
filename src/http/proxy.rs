//! The HTTP cache: reads a request through the cache, and fits the result to the client.

use super::{
    Forward, Plain, Response, Shape, Target, Upstream, Why, coding, conditional,
    fetcher::Fetcher,
    files::{Slice, catch_up},
    range,
    response::describe_decoded,
};
use crate::{
    cache::Cache,
    flight::{Answer, Lookup, Source},
    gate::Purpose,
    model::{Bypass, Content, Failure, Outcome, Trace},
    platform::{Body, IS_COMPLETE, Runtime},
    protocol::wire,
    settings::{Rule, SettingsError},
    shield::Sources,
};
use std::rc::Rc;

/// The most that is decoded to cut a range from. Each such request holds its own copy, outside `memory`.
const MAX_DECODED_FOR_RANGE: usize = 1 << 20;

/// The cache in front of a site.
#[derive(Clone)]
pub struct Proxy {
    /// The cache.
    pub cache: Rc<Cache>,
    /// Why the settings were refused. Traffic then passes through uncached.
    pub bad_settings: Option<Rc<SettingsError>>,
    /// The names of the origins that lack a secret or a binding, and what to do about it. Nothing is sent to them.
    pub unusable: Rc<[(String, String)]>,
    /// Where each of the settings' origins is, in their order.
    upstreams: Rc<[Rc<Upstream>]>,
}

impl Proxy {
    /// The cache in front of `upstream`, and of any further origins that its settings name.
    pub fn new(cache: Rc<Cache>, upstream: Upstream, bad_settings: Option<SettingsError>) -> Proxy {
        let further = cache.settings.origins[1..].iter().map(|origin| {
            origin.url.as_deref().and_then(|url| Upstream::parse(url).ok()).unwrap_or(Upstream::Direct)
        });
        let upstreams = [upstream].into_iter().chain(further).map(Rc::new).collect();
        Proxy { cache, bad_settings: bad_settings.map(Rc::new), unusable: Rc::default(), upstreams }
    }

    /// Where the requests that `rule` covers go.
    pub fn upstream(&self, rule: &Rule) -> &Rc<Upstream> {
        let origins = &self.cache.settings.origins;
        &self.upstreams[origins.iter().position(|origin| origin.name == rule.origin.name).unwrap_or(0)]
    }

    pub(super) fn fetcher(
        &self,
        runtime: &Runtime,
        request: Rc<dyn Forward>,
        purpose: Purpose,
    ) -> Result<Rc<Fetcher>, Bypass> {
        let target = Target::of(&self.cache.settings, &*request)?;
        let (lookup, drops_query) = (target.lookup(&self.cache, &*request, purpose), target.drops_query());
        let (runtime, upstream) = (runtime.clone(), self.upstream(&lookup.rule).clone());
        let (settings, slices_sent) = (self.cache.settings.clone(), Default::default());
        Ok(Rc::new(Fetcher {
            runtime,
            upstream,
            request,
            lookup,
            drops_query,
            is_stripped: false,
            is_trimmed: false,
            is_in_object: false,
            settings,
            slices_sent,
        }))
    }

    /// How an object fetches for isolates. `forward` gives a request its platform, and its way to the origin.
    pub fn sources(self, forward: impl Fn(Plain) -> Option<(Runtime, Rc<dyn Forward>)> + 'static) -> Sources {
        Box::new(move |request| {
            let (mut request, slice): (Plain, Option<Slice>) = wire::decode(request).ok()?;
            request.keep_address();
            let (runtime, request) = forward(request)?;
            let fetcher = self.fetcher(&runtime, request, Purpose::Client).ok()?;
            let fetcher = Rc::new(Fetcher { is_in_object: true, ..Rc::unwrap_or_clone(fetcher) });
            Some(match slice {
                Some(slice) if IS_COMPLETE => {
                    let (lookup, source) = slice.read_by(&self.cache, fetcher);
                    (lookup, Rc::new(source) as Rc<dyn Source>)
                }
                _ => (fetcher.lookup.clone(), fetcher as _),
            })
        })
    }

    /// The bytes from which a shard would send `request`, if it may.
    pub fn portable(&self, runtime: &Runtime, request: Rc<dyn Forward>) -> Option<Vec<u8>> {
        self.fetcher(runtime, request, Purpose::Warm).ok()?.portable()
    }

    /// Reads a request through the cache, without counting it or fitting the result to it.
    pub async fn read(
        &self,
        runtime: &Runtime,
        request: Rc<dyn Forward>,
        purpose: Purpose,
    ) -> Result<Outcome, Why> {
        let fetcher = self.fetcher(runtime, request, purpose).map_err(Why::Bypass)?;
        Ok(self.read_for(&fetcher).await?.0)
    }

    async fn read_for(&self, fetcher: &Rc<Fetcher>) -> Result<(Outcome, Option<Shape>), Why> {
        let (outcome, shape) = self.read_with_slices(fetcher).await?;
        let is_own = || matches!(outcome.trace, Trace::Unstored(..)) && fetcher.is_exact();
        match &outcome.result {
            Ok(content) if fetcher.drops_query && is_redirect(content.status) && !is_own() => {
                Err(Why::Bypass(Bypass::Query))
            }
            _ => Ok((outcome, shape)),
        }
    }

    /// What the origin allows for a request, from one anonymous fetch that is not stored.
    pub async fn probe(&self, runtime: &Runtime, request: Rc<dyn Forward>) -> Result<Answer, Failure> {
        let lookup: Lookup =
            Target::of_url(&self.cache.settings, request.url()).lookup(&self.cache, &*request, Purpose::Warm);
        let (runtime, upstream) = (runtime.clone(), self.upstream(&lookup.rule).clone());
        let (settings, slices_sent) = (self.cache.settings.clone(), Default::default());
        let fetcher = Fetcher {
            runtime,
            upstream,
            request,
            lookup,
            drops_query: false,
            is_stripped: true,
            is_trimmed: true,
            is_in_object: false,
            settings,
            slices_sent,
        };
        self.cache.fetch_alone(&fetcher.runtime, &fetcher.lookup, &fetcher, "probe").await
    }

    /// Answers a request through the cache, or says why it must go to the origin as it is.
    pub(super) async fn serve(
        &self,
        runtime: &Runtime,
        request: Rc<dyn Forward>,
    ) -> Result<(Response, Trace), Why> {
        if request.header("range").is_some_and(|field| !range::is_of_bytes(&field)) {
            return Err(Why::Bypass(Bypass::Range));
        }
        let fetcher = self.fetcher(runtime, request.clone(), Purpose::Client).map_err(Why::Bypass)?;
        let (Outcome { trace, result }, shape) = self.read_for(&fetcher).await?;
        let is_head = request.method() == "HEAD";
        let response = match result {
            Ok(file) if let Some(shape) = shape => {
                Response::of_part(file, &shape, trace, is_head, runtime.now())
            }
            // The fill left the condition out, and there is no stored response to excuse that.
            Ok(Content { windows: None, status: 200, .. }) if conditional::is_for_the_origin(&*request) => {
                return Err(Why::Bypass(Bypass::Precondition));
            }
            Ok(mut content) => {
                let shape = fit(runtime, &*request, &mut content).await.ok_or(Why::Bypass(Bypass::Range))?;
                if IS_COMPLETE {
                    catch_up(self, fetcher, &mut content);
                }
                Response::new(content, &shape, trace, is_head, runtime.now())
            }
            Err(failure) => self.failure(&*request, &failure, trace),
        };
        self.count_served(runtime.now(), &*request, trace, &response);
        Ok((response, trace))
    }
}

/// A redirect often carries its request's query on. One that was fetched without an ignored parameter would lose it.
pub(super) fn is_redirect(status: u16) -> bool {
    matches!(status, 300..=303 | 307 | 308)
}

/// The shape of `content` for `request`. A range waits for the end of a body of unknown length that is being stored.
async fn fit(runtime: &Runtime, request: &dyn Forward, content: &mut Content) -> Option<Shape> {
    let choose = |content: &Content| {
        let length = content
            .body
            .length()
            .filter(|_| content.windows.is_some() || matches!(content.body, Body::Whole(_)));
        Shape::choose(request, content.status, &content.headers, length)
    };
    if let (None, Body::Stream(chunks)) = (choose(content), &content.body) {
        content.body = Body::Whole(chunks.whole().await?);
    }
    if let (None, Some(decoder)) = (choose(content), coding::decoder_for(request, &content.headers)) {
        let decoded = request.decode(std::mem::take(&mut content.body), decoder).ok()?;
        content.body = Body::Whole(decoded.collect(&**runtime, MAX_DECODED_FOR_RANGE).await.ok()?);
        describe_decoded(&mut content.headers);
    }
    choose(content)
}
