//! A client's request, and its way to the origin.

use super::{
    bytes,
    instance::Instance,
    js::{self, Thrown},
    respond::respond,
    runtime::REGION,
};
use crate::{
    admin::Operator,
    http::{Fetched, Forward, Incoming, Outgoing, Post, Response},
    model::{Fields, Headers, Region, digits, split},
    platform::{Blob, Body, Task},
    settings::Origin,
};
use js_sys::{Promise, Uint8Array, futures::JsFuture};
use std::{cell::OnceCell, rc::Rc};
use wasm_bindgen::prelude::*;

/// The user's own handler. It takes a `Request` and gives a `Response`.
pub(super) type Handler = Rc<dyn Fn(JsValue) -> Task<'static, Thrown<JsValue>>>;

/// A `Request`, read lazily.
pub(super) struct View {
    request: js::Request,
    headers: js::Headers,
    method: String,
    url: String,
    /// The names of the headers, with commas between, once something has needed them all.
    names: OnceCell<String>,
    /// The one header that is often long and often asked for twice.
    cookie: OnceCell<Option<String>>,
    pub(super) post: OnceCell<Post>,
    /// Stands for the body, once that is being watched.
    watched: OnceCell<js::Stream>,
}

impl View {
    pub(super) fn new(request: js::Request) -> View {
        let (names, cookie, post, watched) = Default::default();
        View {
            headers: request.headers(),
            method: request.method(),
            url: request.url(),
            request,
            names,
            cookie,
            post,
            watched,
        }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.names.get_or_init(|| js::text(&js::header_names(&self.headers)));
        split(names, b',').filter(|name| !name.is_empty())
    }

    /// Learns where this isolate is from its first request with a `cf`. That is where its client is, which is nearly always close by.
    pub(super) fn locate_isolate(&self) {
        if let Some(cf) = REGION.get().is_none().then(|| self.request.cf()).flatten() {
            let text = |name| js::property(&cf, name).as_string();
            let longitude = text("longitude").and_then(|text| serde_json::from_str(&text).ok());
            REGION.set(Some(text("continent").and_then(|continent| Region::around(&continent, longitude))));
        }
    }

    /// Spells the URL as `fetch` will, and says whether that changed it. The runtime passes on `Host` and the
    /// path as they were sent, but rules, keys and purges must all see what the origin will: `/%2e%2e/x` would leave
    /// `ORIGIN`'s base path, and `/a/../b` would be fetched under the rule for `/a`. Only normal URLs are ever
    /// keys, so a hit has no need of this.
    pub(super) fn normalise(&mut self) -> bool {
        resolve(&self.url, None).filter(|url| *url != self.url).map(|url| self.url = url).is_some()
    }
}

/// The strings of an iterable in one crossing. No header holds a line break.
fn lines(iterable: &JsValue) -> String {
    js::array_from(iterable).map(|items| String::from(items.flat(1).join("\n"))).unwrap_or_default()
}

impl Incoming for View {
    fn method(&self) -> &str {
        &self.method
    }

    fn url(&self) -> &str {
        &self.url
    }

    fn header(&self, name: &str) -> Option<String> {
        if name != "cookie" {
            return Fields::get(&self.headers, name);
        }
        self.cookie
            .get_or_init(|| js::named(name, |name| self.headers.get_unread(name)).map(|it| js::text(&it)))
            .clone()
    }

    fn header_names(&self) -> Vec<&str> {
        let mut names = Vec::with_capacity(32);
        names.extend(self.names());
        names
    }

    fn has_header(&self, test: &dyn Fn(&str) -> bool) -> bool {
        self.names().any(test)
    }

    fn post(&self) -> Option<&Post> {
        self.post.get()
    }

    /// Cloudflare's edge rewrites the header, and keeps the client's own in `cf` if it sent one. So the edge's value
    /// alone may stand for none. The edge decodes a whole body for such a client, but cannot decode a part of one.
    fn accept_encoding(&self) -> Option<String> {
        let is_in_doubt =
            |field: &str| matches!(field, "br, gzip" | "gzip, br") && self.header("range").is_some();
        self.request
            .cf()
            .and_then(|cf| cf.client_accept_encoding().as_string())
            .or_else(|| self.header("accept-encoding").filter(|field| !is_in_doubt(field)))
    }
}

impl Fields for js::Headers {
    fn to_headers(&self) -> Headers {
        let fields = lines(self);
        let mut fields = fields.split('\n');
        std::iter::from_fn(|| Some((fields.next()?, fields.next()?))).collect()
    }
    fn get(&self, name: &str) -> Option<String> {
        js::named(name, |name| js::Headers::get(self, name)).ok().flatten()
    }
    fn cookies(&self) -> Vec<String> {
        self.get_set_cookie()
    }
    fn append(&mut self, name: &str, value: &str) {
        drop(js::named(name, |name| js::Headers::append(self, name, value)));
    }
    fn remove(&mut self, name: &str) {
        drop(js::named(name, |name| self.delete(name)));
    }
    fn set(&mut self, name: &str, value: &str) {
        drop(js::named(name, |name| js::Headers::set(self, name, value)));
    }
}

pub(super) struct Client {
    pub(super) view: View,
    pub(super) instance: Rc<Instance>,
    pub(super) context: js::Context,
    /// What answers in place of `ORIGIN`.
    pub(super) handler: Option<Handler>,
    /// Whether the handler reaches only the route that matched.
    pub(super) is_middleware: bool,
}

/// Cancels a fetch that is dropped before its headers arrive, so that a slot is never free while the origin works.
pub(super) struct Cancel(pub(super) Option<js::AbortController>);

impl Cancel {
    pub(super) fn when(is_wanted: bool) -> Cancel {
        Cancel(is_wanted.then(|| js::AbortController::new().ok()).flatten())
    }

    pub(super) fn signal(&self) -> JsValue {
        self.0.as_ref().map_or(JsValue::UNDEFINED, js::AbortController::signal)
    }
}

impl Drop for Cancel {
    fn drop(&mut self) {
        self.0.iter().for_each(|controller| drop(controller.abort()));
    }
}

thread_local! {
    /// What the runtime itself sends for `cache: "no-store"`, to skip Cloudflare's own cache. That option also adds
    /// `no-cache` to the request, and many origins then refuse to answer a revalidation with a 304.
    static SKIP_ZONE_CACHE: JsValue = js::object(&[("cacheLevel", &"bypass".into()), ("cacheTtl", &(-1).into())]);
}

impl Client {
    /// Whether the origin is a handler or a service binding, and so not across a network.
    pub(super) fn is_script(&self, origin: &Origin) -> bool {
        self.handler_for(origin).is_some() || self.instance.way(origin).is_ok_and(|way| way.service.is_some())
    }

    /// A handler stands for the default origin only.
    pub(super) fn handler_for(&self, origin: &Origin) -> Option<&Handler> {
        self.handler.as_ref().filter(|_| origin.is_default())
    }

    /// The origin's own `Response` to this request, changed as `outgoing` says. Dropping a fill cancels it.
    pub(super) async fn fetch(&self, outgoing: Outgoing) -> Thrown<js::Response> {
        let mut cancel = Cancel::when(outgoing.is_fill);
        let signal = cancel.signal();
        let response = match self.handler_for(&outgoing.origin) {
            Some(handler) => {
                let request = js::Request::new(&outgoing.url, &self.init(&outgoing, &signal)?)?;
                handler(request.into()).await?.unchecked_into()
            }
            None => js::settled(self.start(outgoing, &signal)).await?,
        };
        cancel.0 = None;
        Ok(response)
    }

    /// Sends this request to `ORIGIN`, changed as `outgoing` says, and gives a promise of its own `Response`.
    pub(super) fn start(&self, outgoing: Outgoing, signal: &JsValue) -> Thrown<Promise> {
        let init = self.init(&outgoing, signal)?;
        match &self.instance.way(&outgoing.origin)?.service {
            Some(service) => service.fetch(&outgoing.url, &init),
            None => js::fetch(&outgoing.url, &init),
        }
    }

    fn init(&self, outgoing: &Outgoing, signal: &JsValue) -> Thrown<JsValue> {
        let view = &self.view;
        let mut headers = js::Headers::copy(&view.headers);
        outgoing.remove.iter().for_each(|name| headers.remove(name));
        outgoing.set.iter().for_each(|(name, value)| Fields::set(&mut headers, name, value));
        if self.instance.token.is_in(view) {
            headers.remove("authorization");
        }
        let (method, body): (_, Option<JsValue>) = match (view.post(), view.method()) {
            (Some(post), _) => ("POST", Some(Uint8Array::from(&post.body[..]).into())),
            _ if outgoing.is_fill => ("GET", None),
            (_, method @ ("GET" | "HEAD")) => (method, None),
            (_, method) => {
                (method, view.watched.get().cloned().or_else(|| view.request.body()).map(Into::into))
            }
        };
        // The answer to a TRACE is the request itself, secrets and all.
        let own = self.instance.way(&outgoing.origin)?.headers.iter();
        own.filter(|_| !["TRACE", "TRACK"].iter().any(|echo| method.eq_ignore_ascii_case(echo)))
            .for_each(|(name, value)| Fields::set(&mut headers, name, value));
        let init = js::Init::new();
        init.set_headers(&headers);
        js::named("manual", |manual| {
            init.set_redirect(manual);
            init.set_encode_response_body(manual);
        });
        if method != "GET" {
            js::named(method, |method| init.set_method(method));
        }
        if let Some(body) = body {
            init.set_body(&body);
            // Node refuses a streamed body without it.
            js::named("half", |half| init.set_duplex(half));
        }
        init.set_signal(signal);
        if self.is_script(&outgoing.origin) {
            view.request.cf().inspect(|cf| init.set_cf(cf));
        } else if !outgoing.uses_zone_cache {
            SKIP_ZONE_CACHE.with(|skip| init.set_cf(skip));
        }
        Ok(init.into())
    }

    /// Logs what a handler threw, as the runtime would have if the cache had not caught it.
    pub(super) fn report(&self, thrown: &JsValue) -> String {
        let message = js::message(thrown);
        if self.handler.is_some() {
            js::log_error(&js::property(thrown, "stack").as_string().unwrap_or_else(|| message.clone()));
        }
        message
    }
}

impl Incoming for Client {
    fn method(&self) -> &str {
        self.view.method()
    }
    fn url(&self) -> &str {
        self.view.url()
    }
    fn header(&self, name: &str) -> Option<String> {
        self.view.header(name)
    }
    fn header_names(&self) -> Vec<&str> {
        self.view.header_names()
    }
    fn has_header(&self, test: &dyn Fn(&str) -> bool) -> bool {
        self.view.has_header(test)
    }
    fn post(&self) -> Option<&Post> {
        self.view.post()
    }
    fn accept_encoding(&self) -> Option<String> {
        self.view.accept_encoding()
    }
}

impl Forward for Client {
    fn copy_body(&self) -> Option<Body> {
        let stream = self.view.request.duplicate().ok()?.body();
        // Middleware that has read the body gives us a request with none, and the handler a copy of its own.
        (stream.is_some() || self.header("content-length")? == "0").then(|| bytes::body(stream))
    }

    fn watch_body(&self) -> Option<Task<'static>> {
        let pair = js::FixedLengthStream::new(digits(&self.header("content-length")?)? as f64).ok()?;
        let piped =
            JsFuture::from(self.view.request.body()?.pipe_to(&pair.writable(), &JsValue::UNDEFINED).ok()?);
        self.view.watched.get_or_init(|| pair.readable());
        Some(Box::pin(async { drop(piped.await) }))
    }

    fn keep_post(&self, post: Post) {
        self.view.post.get_or_init(|| post);
    }

    fn is_networked(&self) -> bool {
        !self.is_script(self.instance.cache.settings.origin())
    }

    fn speaks_for_origin(&self) -> bool {
        !self.is_middleware
    }

    fn knows_the_client(&self) -> bool {
        self.handler.is_some()
    }

    fn send(&self, outgoing: Outgoing) -> Task<'_, Result<Fetched, String>> {
        Box::pin(async {
            let is_handler = self.handler_for(&outgoing.origin).is_some();
            let response = self.fetch(outgoing).await.map_err(|thrown| self.report(&thrown))?;
            let headers = response.headers().to_headers();
            let read = if is_handler { bytes::body } else { bytes::fetched_body };
            let fetched = Fetched { status: response.status(), headers, body: read(response.body()) };
            if is_handler { as_labelled(fetched, &self.context).await } else { Ok(fetched) }
        })
    }

    fn decode(&self, body: Body, decoder: &'static str) -> Result<Body, String> {
        bytes::decoded(body, decoder, &self.context)
            .map(|stream| bytes::body(Some(stream)))
            .map_err(|thrown| js::message(&thrown))
    }
}

/// Makes a handler's `Content-Encoding` true of its bytes. The runtime applies gzip and brotli only on the way
/// out, so such a body is plain here, unless the handler encoded it itself and said so where we cannot see it.
async fn as_labelled(mut fetched: Fetched, context: &js::Context) -> Result<Fetched, String> {
    let (Some(coding @ ("gzip" | "br")), Body::Stream(chunks)) =
        (fetched.headers.value("content-encoding"), &mut fetched.body)
    else {
        return Ok(fetched);
    };
    let first = chunks.next().await?;
    let is_encoded = match &first {
        Some(first) if coding == "br" => starts_as_brotli(first, context).await,
        first => first.as_ref().is_some_and(Blob::is_gzip),
    };
    if !is_encoded {
        fetched.headers.retain(|name| name != "content-encoding" && name != "content-length");
    }
    if let Body::Stream(rest) = std::mem::take(&mut fetched.body) {
        fetched.body = Body::resumed(first.into_iter().collect(), rest);
    }
    Ok(fetched)
}

/// The same for a handler's response that is passed on as it is, which the runtime would otherwise encode again.
pub(super) async fn encoded_once(response: js::Response, context: &js::Context) -> Thrown<js::Response> {
    let is_labelled =
        matches!(response.headers().get(&"content-encoding".into())?.as_deref(), Some("gzip" | "br"));
    let Some(stream) = response.body().filter(|_| is_labelled) else { return Ok(response) };
    let (headers, body) = (response.headers().to_headers(), bytes::body(Some(stream)));
    let Fetched { status, mut headers, body } =
        as_labelled(Fetched { status: response.status(), headers, body }, context).await?;
    headers.remove("content-length");
    respond(Response { status, headers, body: Some(body), decoder: None }, context)
}

/// Brotli has no magic number, so the only test is whether the decoder makes anything of it.
async fn starts_as_brotli(first: &Blob, context: &js::Context) -> bool {
    match bytes::body(bytes::decoded(Body::Whole(first.clone()), "brotli", context).ok()) {
        Body::Stream(mut decoded) => decoded.next().await.is_ok(),
        Body::Whole(_) => false,
    }
}

/// `reference` as the runtime spells it.
pub(super) fn resolve(reference: &str, base: Option<&str>) -> Option<String> {
    js::Url::new(reference, base).ok().map(|url| url.href())
}

impl Operator for Client {
    fn body(&self) -> Body {
        bytes::body(self.view.request.body())
    }

    fn resolve(&self, reference: &str) -> Option<String> {
        resolve(reference, Some(self.url()))
    }
}
