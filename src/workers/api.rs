//! The API for Workers written in Rust.

use super::{
    instance::Instance,
    js::{self, Thrown},
    request::{Handler, View, resolve},
    respond::Consumer,
    serve::{runtime, serve},
};
use crate::{
    admin::Purge, http::is_admin, platform::Runtime, protocol::NO_SHIELD, settings::Field, values::Enclosing,
};
use js_sys::Promise;
use std::{cell::Cell, fmt, rc::Rc};
use wasm_bindgen::prelude::*;
use worker::{Context, Env, State, web_sys};

/// The Cache API needs a URL, and a value has none.
const VALUES_SITE: &str = "https://herdgate.invalid";

/// Why a call failed, in words that can be shown or logged. It converts into a [`worker::Error`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    pub(super) fn new(cause: impl fmt::Display) -> Error {
        Error(cause.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<Error> for worker::Error {
    fn from(error: Error) -> worker::Error {
        worker::Error::RustError(error.0)
    }
}

impl From<Error> for String {
    fn from(error: Error) -> String {
        error.0
    }
}

/// The cache, for one request. Making one is cheap: what is cached belongs to the isolate.
///
/// It reads `HERDGATE`, `HERDGATE_TOKEN`, `HERDGATE_KV`, `HERDGATE_SHIELD` and `ORIGIN` from the `Env`.
/// Never keep one for a later request.
#[derive(Clone)]
pub struct Herdgate {
    pub(super) instance: Rc<Instance>,
    pub(super) context: JsValue,
}

impl Herdgate {
    /// The cache for the request that `context` belongs to.
    ///
    /// ```no_run
    /// # fn example(env: worker::Env, context: worker::Context) {
    /// let cache = herdgate::Herdgate::new(&env, &context);
    /// # }
    /// ```
    pub fn new(env: &Env, context: &Context) -> Herdgate {
        let context: &worker::worker_sys::Context = context.as_ref();
        Herdgate { instance: Instance::of(env), context: JsValue::from(context) }
    }

    /// The cache for the Durable Object that `state` belongs to. The object may keep it.
    ///
    /// ```no_run
    /// # fn example(env: worker::Env, state: worker::State) {
    /// let cache = herdgate::Herdgate::in_object(&env, &state);
    /// # }
    /// ```
    pub fn in_object(env: &Env, state: &State) -> Herdgate {
        Herdgate { instance: Instance::of(env), context: JsValue::from(state.as_raw()) }
    }

    /// Answers `request` through the HTTP cache, in front of `ORIGIN`.
    ///
    /// Return the response as it is: converting it to a [`worker::Response`] would compress an encoded body twice.
    ///
    /// ```no_run
    /// use worker::{Context, Env, Result, web_sys};
    ///
    /// async fn fetch(request: web_sys::Request, env: Env, context: Context) -> Result<web_sys::Response> {
    ///     Ok(herdgate::Herdgate::new(&env, &context).proxy(&request).await?)
    /// }
    /// ```
    pub async fn proxy(&self, request: &web_sys::Request) -> Result<web_sys::Response, Error> {
        settle(self.answer(JsValue::from(request), Consumer::Script, None::<fn() -> Handler>)).await
    }

    /// Answers `request` through the HTTP cache, in front of `handler`. The handler's `Cache-Control` decides
    /// what is stored, as an origin's would.
    ///
    /// The handler must answer from the request that it is given, which may be for another URL. It may run
    /// after the response has gone, to refresh it. If it fails and nothing stale can stand in, this call gives
    /// its error, and the requests that waited for it get a 502.
    ///
    /// ```no_run
    /// use worker::{Context, Env, Response, Result, web_sys};
    ///
    /// async fn fetch(request: web_sys::Request, env: Env, context: Context) -> Result<web_sys::Response> {
    ///     let page = |_request| async {
    ///         Response::builder().with_header("Cache-Control", "max-age=60")?.ok("Hello")
    ///     };
    ///     Ok(herdgate::Herdgate::new(&env, &context).cache(&request, page).await?)
    /// }
    /// ```
    pub async fn cache<F>(
        &self,
        request: &web_sys::Request,
        handler: impl Fn(worker::Request) -> F + 'static,
    ) -> Result<web_sys::Response, Error>
    where
        F: Future<Output = worker::Result<worker::Response>> + 'static,
    {
        let make = || -> Handler {
            let enclosing = Enclosing::current();
            Rc::new(move |request| {
                let response = handler(request.unchecked_into::<web_sys::Request>().into());
                let response = enclosing.clone().around(response);
                Box::pin(async { Ok(into_js(response.await?)?.into()) })
            })
        };
        settle(self.answer_with(JsValue::from(request), Consumer::Script, make)).await
    }

    /// Answers a request for one of the `/_herdgate/` routes, in a Worker that caches no responses. Any other
    /// request gets a 404.
    ///
    /// ```no_run
    /// # use worker::{Result, web_sys};
    /// # async fn example(cache: herdgate::Herdgate, request: worker::Request) -> Result<web_sys::Response> {
    /// if request.path().starts_with("/_herdgate/") {
    ///     return Ok(cache.admin(request.inner()).await?);
    /// }
    /// # Err("the rest of the Worker".into()) }
    /// ```
    pub async fn admin(&self, request: &web_sys::Request) -> Result<web_sys::Response, Error> {
        settle(self.answer_admin(JsValue::from(request))).await
    }

    pub(super) fn answer_admin(&self, request: JsValue) -> Thrown<JsValue> {
        fn not_found() -> Thrown<JsValue> {
            let headers = js::object(&[("cache-control", &"no-store".into())]);
            let init = js::object(&[("status", &404.into()), ("headers", &headers)]);
            js::Response::new(&"Not Found\n".into(), &init).map(Into::into)
        }
        if !is_admin(&View::new(request.clone().unchecked_into())) {
            return not_found();
        }
        self.answer(
            request,
            Consumer::Middleware,
            Some(|| -> Handler { Rc::new(|_| Box::pin(async { not_found() })) }),
        )
    }

    /// Starts this isolate again from nothing: every `Herdgate` made after it has no values, responses, purges,
    /// back-offs or counters. It is for tests, and parts the isolate from its fleet.
    pub fn reset() {
        Instance::reset();
    }

    /// A `Response` for a hit from memory, and a promise of one for everything else.
    pub(super) fn answer(
        &self,
        request: JsValue,
        consumer: Consumer,
        handler: Option<impl FnOnce() -> Handler>,
    ) -> Thrown<JsValue> {
        serve(self.instance.clone(), request.unchecked_into(), &self.context, consumer, handler)
    }

    /// The same in front of a handler. What the handler throws takes the place of our 502.
    pub(super) fn answer_with(
        &self,
        request: JsValue,
        consumer: Consumer,
        make: impl FnOnce() -> Handler,
    ) -> Thrown<JsValue> {
        let mut watched = None;
        let watch = || -> Handler {
            self.warn_if_unshielded();
            let (handler, thrown) = (make(), Rc::clone(watched.insert(Rc::<Cell<_>>::default())));
            Rc::new(move |request| {
                let (response, thrown) = (handler(request), thrown.clone());
                Box::pin(async move {
                    let response =
                        response.await.and_then(|response| match response.has_type::<js::Response>() {
                            true => Ok(response),
                            false => {
                                Err(js_sys::TypeError::new("the handler did not return a Response").into())
                            }
                        });
                    thrown.set(response.as_ref().err().cloned());
                    response
                })
            })
        };
        let answer = self.answer(request, consumer, Some(watch))?;
        let Some(thrown) = watched else { return Ok(answer) };
        let answer = self.promise(async move {
            let response: js::Response = js::settled(Ok(answer.unchecked_into())).await?;
            thrown.take().filter(|_| response.status() == 502).map_or(Ok(response.into()), Err)
        });
        Ok(answer.into())
    }

    /// Runs `work` to its end, even if the client goes away.
    pub(super) fn promise(&self, work: impl Future<Output = Thrown<JsValue>> + 'static) -> Promise {
        let promise = js::promise(work);
        let ended = Promise::all_settled(&js_sys::Array::of1(&promise));
        drop(self.context.unchecked_ref::<js::Context>().wait_until(ended.unchecked_ref()));
        promise
    }

    /// Reads work without the shield, so nothing else would tell someone who forgot to bind it.
    pub(super) fn warn_if_unshielded(&self) {
        thread_local!(static WARNED: Cell<bool> = const { Cell::new(false) });
        if !self.instance.bindings.has_shield() && !WARNED.replace(true) {
            js::log_error(
                &["herdgate: misses are collapsed in each isolate, not across the fleet. ", NO_SHIELD]
                    .concat(),
            );
        }
    }

    /// Purges responses and values. It is durable when this returns, and in force everywhere within `purge_lag`.
    ///
    /// ```no_run
    /// # async fn example(cache: herdgate::Herdgate) -> Result<(), herdgate::Error> {
    /// cache.purge(&herdgate::Purge { tags: vec!["products".into()], ..Default::default() }).await
    /// # }
    /// ```
    pub async fn purge(&self, purge: &Purge) -> Result<(), Error> {
        self.purge_json(&serde_json::to_value(purge).map_err(Error::new)?).await
    }

    pub(super) fn check_settings(&self) -> Result<(), Error> {
        self.instance.bad_settings.as_ref().map_or(Ok(()), |error| Err(Error::new(error)))
    }

    pub(super) async fn purge_json(&self, purge: &serde_json::Value) -> Result<(), Error> {
        self.check_settings()?;
        let cache = &self.instance.cache;
        let (marks, soft) =
            Purge::read(&Field::root("purge", purge), &cache.settings, &|url| resolve(url, None))
                .map_err(Error::new)?;
        cache.purge(&self.runtime(), marks, soft).await.map(drop).map_err(|fault| Error(fault.message))
    }

    /// Adds `by` to a counter, and returns once that is durable. Calls with the same `id` within an hour count once.
    ///
    /// ```no_run
    /// # async fn example(cache: herdgate::Herdgate) -> Result<i64, herdgate::Error> {
    /// cache.increment("views", 1, None).await?;
    /// cache.counter("views").await
    /// # }
    /// ```
    pub async fn increment(&self, name: &str, by: i64, id: Option<&str>) -> Result<(), Error> {
        self.instance.cache.increment(&self.runtime(), name, by, id).await.map_err(Error::new)
    }

    /// A counter's value, at most a second behind.
    ///
    /// ```no_run
    /// # async fn example(cache: herdgate::Herdgate) -> Result<(), herdgate::Error> {
    /// worker::console_log!("{} views", cache.counter("views").await?);
    /// # Ok(()) }
    /// ```
    pub async fn counter(&self, name: &str) -> Result<i64, Error> {
        self.instance.cache.counter(&self.runtime(), name).await.map_err(Error::new)
    }

    pub(super) fn runtime(&self) -> Runtime {
        // With no shield, nothing tells this Worker's values from those of another on the same zone.
        runtime(&self.instance, &self.context, self.instance.bindings.has_shield().then_some(VALUES_SITE))
    }
}

async fn settle(answer: Thrown<JsValue>) -> Result<web_sys::Response, Error> {
    let response = match answer.map(JsCast::dyn_into::<Promise>) {
        Ok(Ok(promise)) => js::settled(Ok(promise)).await,
        Ok(Err(hit)) => Ok(hit.unchecked_into()),
        Err(thrown) => Err(thrown),
    };
    response.map_err(|thrown| Error(js::message(&thrown)))
}

/// `worker`'s own conversion panics on what the runtime refuses, and a panic ends every request in the isolate.
fn into_js(response: worker::Response) -> worker::Result<web_sys::Response> {
    match response.status_code() {
        101 | 204 | 205 | 304 => Ok(response.into_parts().0.empty().into()),
        200..=599 => Ok(response.into()),
        status => {
            Err(format!("the handler answered with status {status}, which is not from 200 to 599").into())
        }
    }
}
