//! The [`Platform`] on Workers.

use super::{bytes, js, request::Cancel, tally::Tally};
use crate::{
    model::{Fields, Region},
    platform::{Blob, Body, Fault, PIECE, Platform, Runtime, Store, Task},
    policy::{Span, Time},
};
use js_sys::futures::JsFuture;
use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
};
use wasm_bindgen::prelude::*;

/// The method of a call to an object, and the status of its reply, whose body streams. A whole one is cheaper to read.
pub(super) const STREAMED: (&str, u16) = ("PUT", 202);

/// Calls to the Cache API count towards the Free plan's 50 subrequests, which the user's own fetches need.
const CACHE_CALLS_PER_REQUEST: f64 = 16.0;

/// How often a waiter looks at its signal, where no other request may resolve its promise.
const POLL_EVERY_MS: f64 = 4.0;

thread_local! {
    static CACHE_CALLS: Tally = Tally::default();
    /// Where this isolate is, once a request has said whether that is known.
    pub(super) static REGION: Cell<Option<Option<Region>>> = const { Cell::new(None) };

    /// Part of the name of every object and stored entry. It is empty until a test asks for an empty cache.
    pub(super) static GENERATION: RefCell<String> = const { RefCell::new(String::new()) };

    /// Under `no_handle_cross_request_promise_resolution`, which Cloudflare's Vitest plugin always sets, a waiter
    /// would go on in the request that woke it, and the runtime would cancel its own as hung.
    static MUST_POLL: bool = {
        let flags = js::property(&js::property(&js_sys::global(), "Cloudflare"), "compatibilityFlags");
        js::property(&flags, "handle_cross_request_promise_resolution") == JsValue::FALSE
    };

    /// Node has no Cache API.
    static HAS_CACHE_API: bool = js::property(&js_sys::global(), "caches").is_object();
}

/// The bindings of one Worker.
pub(super) struct Bindings {
    kv: Option<js::Kv>,
    shield: Option<js::Namespace>,
    generation: String,
    cache_name: OnceCell<String>,
}

impl Bindings {
    pub(super) fn new(env: &JsValue) -> Rc<Bindings> {
        let binding = |name| Some(js::property(env, name)).filter(JsValue::is_object);
        Rc::new(Bindings {
            kv: binding("HERDGATE_KV").map(JsCast::unchecked_into),
            shield: binding("HERDGATE_SHIELD").map(JsCast::unchecked_into),
            generation: GENERATION.with_borrow(String::clone),
            cache_name: OnceCell::new(),
        })
    }

    pub(super) fn has_shield(&self) -> bool {
        self.shield.is_some()
    }

    /// Workers on one zone share its caches. An object's id tells one deployment from another.
    fn cache_name(&self) -> &str {
        self.cache_name.get_or_init(|| {
            let id = self.shield.as_ref().and_then(|shield| shield.id_from_name("journal").ok());
            let id = id.map(|id| String::from(id.to_string())).unwrap_or_default();
            format!("herdgate-{id}{}", self.generation)
        })
    }
}

pub(super) struct Workerd {
    bindings: Rc<Bindings>,
    context: js::Context,
    /// What stands for the request in a [`Tally`]. An object has one `context` for all of its requests.
    request: JsValue,
    /// The scheme and host under which the Cache API is used, if it is.
    site: Option<String>,
}

pub(super) fn now() -> Time {
    Time(js_sys::Date::now() as i64)
}

pub(super) fn fault(thrown: JsValue) -> Fault {
    let is = |flag| js::property(&thrown, flag).is_truthy();
    Fault {
        message: js::message(&thrown),
        retryable: is("retryable") && !is("overloaded"),
        overloaded: is("overloaded"),
    }
}

/// `span` as `setTimeout` takes it: within 32 bits.
pub(super) fn milliseconds(span: Span) -> f64 {
    span.0.clamp(0, i32::MAX.into()) as f64
}

/// Dropping a timer cancels it, and settles its promise so that what waits on it can be freed.
pub(super) struct Timer(js::Deferred, JsValue);

impl Timer {
    pub(super) fn start(span: Span) -> Timer {
        let deferred = js::deferred();
        let id = js::set_timeout(&deferred.resolver(), milliseconds(span));
        Timer(deferred, id.unwrap_or_default())
    }

    pub(super) async fn ended(self) {
        drop(JsFuture::from(self.0.promise()).await);
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        drop(js::clear_timeout(&self.1));
        drop(self.0.resolve());
    }
}

impl Workerd {
    pub(super) fn start(
        bindings: &Rc<Bindings>,
        (context, request): (&JsValue, &JsValue),
        site: Option<&str>,
    ) -> Runtime {
        let (context, request) = (context.clone().unchecked_into(), request.clone());
        Rc::new(Workerd { bindings: bindings.clone(), context, request, site: site.map(str::to_owned) })
    }

    /// Opens the Cache API, and gives the URL that stands for `key`.
    fn cache(&self, key: &str) -> impl Future<Output = js::Thrown<(js::Cache, String)>> + use<> {
        let url = format!("{}/_herdgate/cache/{key}", self.site.as_deref().unwrap_or_default());
        CACHE_CALLS.with(|calls| calls.add(&self.request, 1.0));
        let opening = js::open_cache(self.bindings.cache_name());
        async { Ok((js::settled(opening).await?, url)) }
    }

    fn kv(&self, call: impl FnOnce(&js::Kv) -> js::Thrown<js_sys::Promise>) -> js::Thrown<js_sys::Promise> {
        call(self.bindings.kv.as_ref().ok_or("HERDGATE_KV is not bound")?)
    }
}

fn task<T>(work: impl Future<Output = js::Thrown<T>> + 'static) -> Task<'static, Result<T, Fault>> {
    Box::pin(async { work.await.map_err(fault) })
}

async fn done(call: js::Thrown<js_sys::Promise>) -> js::Thrown<()> {
    js::settled::<JsValue>(call).await.map(drop)
}

/// A signal that shares only a flag. It sleeps with `scheduler.wait`, which a test's fake timers leave running.
fn polled_signal() -> (Box<dyn FnOnce()>, Task<'static>) {
    let flag = Rc::new(Cell::new(false));
    let raised = flag.clone();
    let woken = async move { while !raised.get() && done(js::wait(POLL_EVERY_MS)).await.is_ok() {} };
    (Box::new(move || flag.set(true)), Box::pin(woken))
}

impl Platform for Workerd {
    fn now(&self) -> Time {
        now()
    }

    fn sleep(&self, span: Span) -> Task<'static> {
        Box::pin(Timer::start(span).ended())
    }

    /// The runtime runs a promise's continuation in the request that made the promise, whoever resolves it.
    fn signal(&self) -> (Box<dyn FnOnce()>, Task<'static>) {
        if MUST_POLL.with(|must| *must) {
            return polled_signal();
        }
        let deferred = js::deferred();
        let woken = JsFuture::from(deferred.promise());
        (Box::new(move || drop(deferred.resolve())), Box::pin(async { drop(woken.await) }))
    }

    fn spawn(&self, task: Task<'static>) {
        drop(self.context.wait_until(&js::promise(async {
            task.await;
            Ok(JsValue::UNDEFINED)
        })));
    }

    fn join(&self, parts: &[Blob]) -> Blob {
        bytes::join(parts)
    }

    fn has_store(&self, store: Store) -> bool {
        if store == Store::Kv {
            self.bindings.kv.is_some()
        } else {
            self.site.is_some() && HAS_CACHE_API.with(|has| *has)
        }
    }

    fn has_spent(&self, store: Store) -> bool {
        store == Store::DataCentre
            && CACHE_CALLS.with(|calls| calls.of(&self.request)) >= CACHE_CALLS_PER_REQUEST
    }

    fn get(&self, store: Store, key: &str) -> Task<'static, Result<Option<Body>, Fault>> {
        if store == Store::Kv {
            let read = self.kv(|kv| kv.get(key, "stream"));
            let found = |stream: js::Stream| stream.is_object().then(|| bytes::fetched_body(Some(stream)));
            return task(async move { js::settled(read).await.map(found) });
        }
        let cache = self.cache(key);
        task(async move {
            let (cache, url) = cache.await?;
            let response: js::Response = js::settled(cache.find(&url)).await?;
            if !response.is_object() {
                return Ok(None);
            }
            Ok(Some(
                match Fields::get(&response.headers(), "content-length").and_then(|it| it.parse().ok()) {
                    Some(..=PIECE) => {
                        Body::Whole(bytes::from_buffer(&js::settled(response.array_buffer()).await?))
                    }
                    Some(length) => {
                        Body::measured(Blob::default(), bytes::fetched_body(response.body()), length)
                    }
                    None => bytes::fetched_body(response.body()),
                },
            ))
        })
    }

    fn put(&self, store: Store, key: &str, value: Body, keep: Span) -> Task<'static, Result<(), Fault>> {
        let (value, seconds) = (bytes::value(value, &self.context), keep.ceil_secs());
        if store == Store::Kv {
            let options = js::object(&[("expirationTtl", &(seconds as f64).into())]);
            let put = value.map(|(value, unread)| (self.kv(|kv| kv.put(key, &value, &options)), unread));
            return task(async {
                let (put, _unread) = put?;
                done(put).await
            });
        }
        // The Cache API ignores stale windows and drops some responses, so it gets opaque bytes and one lifetime.
        let headers = js::object(&[("cache-control", &format!("max-age={seconds}").into())]);
        let cache = self.cache(key);
        task(async move {
            let ((value, _unread), (cache, url)) = (value?, cache.await?);
            done(cache.put(&url, &js::Response::new(&value, &js::object(&[("headers", &headers)]))?)).await
        })
    }

    fn delete(&self, store: Store, key: &str) -> Task<'static, Result<(), Fault>> {
        if store == Store::Kv {
            return task(done(self.kv(|kv| kv.delete(key))));
        }
        let cache = self.cache(key);
        task(async move {
            let (cache, url) = cache.await?;
            done(cache.delete(&url)).await
        })
    }

    fn has_shield(&self) -> bool {
        self.bindings.has_shield()
    }

    fn region(&self) -> Option<&'static str> {
        REGION.get().flatten().map(Region::name)
    }

    /// Each call makes its own stub, because a stub that has thrown stays broken. The runtime's own retries would
    /// outlast our time-outs and multiply ours, so they are off. A call that is given up before its headers is
    /// aborted, or it would keep one of the caller's six connections.
    fn call(
        &self,
        object: &str,
        hint: Option<&'static str>,
        label: &'static str,
        message: Body,
    ) -> Task<'static, Result<Body, Fault>> {
        let mut cancel = Cancel::when(true);
        let send = || {
            let shield = self.bindings.shield.as_ref().ok_or("HERDGATE_SHIELD is not bound")?;
            let options = js::object(&[
                ("locationHint", &hint.map_or(JsValue::UNDEFINED, |hint| js::named(hint, JsValue::clone))),
                ("retry", &js::object(&[("maxRetries", &0.into())])),
            ]);
            let (is_whole, body) = bytes::message(message, &self.context)?;
            let method = js::named(if is_whole { "POST" } else { STREAMED.0 }, JsValue::clone);
            let init = js::object(&[("method", &method), ("body", &body), ("signal", &cancel.signal())]);
            shield
                .get(&shield.id_from_name(&[object, &self.bindings.generation].concat())?.into(), &options)?
                .fetch(&format!("https://shield.invalid/{label}"), &init)
        };
        let sent = send();
        let controller = cancel.0.take();
        task(async {
            let mut cancel = Cancel(controller);
            let response = js::settled::<js::Response>(sent).await;
            cancel.0 = None;
            let response = response?;
            if response.status() == STREAMED.1 {
                return Ok(bytes::fetched_body(response.body()));
            }
            Ok(Body::Whole(bytes::from_buffer(&js::settled(response.array_buffer()).await?)))
        })
    }

    fn log(&self, line: &str) {
        js::log_error(line);
    }
}
