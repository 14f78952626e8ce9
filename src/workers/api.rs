//! The API for Workers written in Rust.

use super::{
    bytes,
    instance::Instance,
    js::{self, Thrown},
    request::{Handler, resolve},
    runtime::now,
    serve::{host, serve},
};
use crate::{
    admin::Purge,
    cache::{Compute, Held, Value, ValueOptions},
    platform::{Blob, Host},
    settings::Field,
};
use js_sys::{Promise, WeakMap};
use serde::{Serialize, de::DeserializeOwned};
use std::{fmt, rc::Rc};
use wasm_bindgen::prelude::*;
use worker::{Context, Env, web_sys};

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

/// The cache, for one request. Making one is cheap: what is cached belongs to the isolate.
///
/// It reads `HERDGATE`, `HERDGATE_TOKEN`, `HERDGATE_KV`, `HERDGATE_SHIELD` and `ORIGIN` from the `Env`.
/// Never keep one for a later request.
#[derive(Clone)]
pub struct Herdgate {
    pub(super) instance: Rc<Instance>,
    pub(super) context: JsValue,
}

thread_local! {
    /// How many closures each request is running.
    static COMPUTING: WeakMap = WeakMap::new();
}

/// Marks a request as running a closure, whose own values then need no slot of their own.
struct Computing(JsValue);

impl Computing {
    fn count(context: &JsValue) -> f64 {
        COMPUTING.with(|counts| counts.get(context.unchecked_ref()).as_f64().unwrap_or(0.0))
    }

    fn add(context: &JsValue, step: f64) {
        COMPUTING
            .with(|counts| counts.set(context.unchecked_ref(), &(Computing::count(context) + step).into()));
    }

    fn start(context: JsValue) -> Computing {
        Computing::add(&context, 1.0);
        Computing(context)
    }
}

impl Drop for Computing {
    fn drop(&mut self) {
        Computing::add(&self.0, -1.0);
    }
}

impl Herdgate {
    /// The cache for the request that `context` belongs to.
    pub fn new(env: &Env, context: &Context) -> Herdgate {
        let context: &worker::worker_sys::Context = context.as_ref();
        Herdgate { instance: Instance::of(env), context: JsValue::from(context) }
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
        self.serve(request, None::<fn() -> Handler>).await
    }

    /// Answers `request` through the HTTP cache, in front of `handler`. The handler's `Cache-Control` decides
    /// what is stored, as an origin's would. It may run after the response has gone, to refresh it.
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
            Rc::new(move |request| {
                let response = handler(request.unchecked_into::<web_sys::Request>().into());
                Box::pin(async { Ok(web_sys::Response::from(response.await?).into()) })
            })
        };
        self.serve(request, Some(make)).await
    }

    async fn serve(
        &self,
        request: &web_sys::Request,
        handler: Option<impl FnOnce() -> Handler>,
    ) -> Result<web_sys::Response, Error> {
        let answer: Thrown<JsValue> =
            serve(self.instance.clone(), JsValue::from(request).unchecked_into(), &self.context, handler);
        let response = match answer.map(JsCast::dyn_into::<Promise>) {
            Ok(Ok(promise)) => js::settled(Ok(promise)).await,
            Ok(Err(hit)) => Ok(hit.unchecked_into()),
            Err(thrown) => Err(thrown),
        };
        response.map_err(|thrown| Error(js::message(&thrown)))
    }

    /// The value of `key`. When it is missing or due, `compute` runs once across the fleet, and every caller
    /// gets its result. Its error goes to them too, as text, and is never stored.
    ///
    /// Values are stored as JSON. `compute` may run after this returns, to refresh the value early, so it
    /// must own what it uses. Put a version in the key when the type changes.
    ///
    /// ```no_run
    /// use herdgate::{Herdgate, ValueOptions};
    /// use std::time::Duration;
    ///
    /// # async fn slow_query() -> worker::Result<Vec<String>> { Ok(Vec::new()) }
    /// async fn bestsellers(cache: &Herdgate) -> Result<Vec<String>, herdgate::Error> {
    ///     let options = ValueOptions::ttl(Duration::from_secs(60)).tags(["products"]);
    ///     cache.value("bestsellers", options, slow_query).await
    /// }
    /// ```
    pub async fn value<T, E, F>(
        &self,
        key: &str,
        options: ValueOptions,
        compute: impl FnOnce() -> F + 'static,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned,
        E: fmt::Display,
        F: Future<Output = Result<T, E>> + 'static,
    {
        let value = match self.value_hit(key, options.beta) {
            Some(held) => held.value(),
            None => {
                let encode = async {
                    let json = serde_json::to_vec(&compute().await.map_err(|error| error.to_string())?);
                    // What does not read back, such as a NaN, must fail once and not on every hit.
                    let json = json.and_then(|json| serde_json::from_slice::<T>(&json).map(|_| json));
                    let json =
                        json.map_err(|error| format!("the value cannot be stored as JSON: {error}"))?;
                    Ok(Value { kind: "json".into(), bytes: Blob::new(json) })
                };
                self.stored_value(key, options, Box::new(|| Box::pin(encode))).await?
            }
        };
        let decode = |json: &[u8]| serde_json::from_slice(json);
        let decoded = value
            .bytes
            .buffer::<Vec<u8>>()
            .map_or_else(|| decode(&bytes::array(&value.bytes).to_vec()), |json| decode(json));
        decoded.map_err(|error| Error(format!("the value stored under this key is of another type: {error}")))
    }

    pub(super) fn value_hit(&self, key: &str, beta: Option<f64>) -> Option<Rc<Held>> {
        self.instance.cache.value_hit(key, beta, now())
    }

    pub(super) async fn stored_value(
        &self,
        key: &str,
        options: ValueOptions,
        compute: Compute,
    ) -> Result<Value, Error> {
        let host = self.host();
        if let Some(error) = &self.instance.bad_settings {
            self.instance.cache.telemetry.failure(&*host, "settings", &error.0);
            return compute().await.map_err(Error);
        }
        let context = self.context.clone();
        let counted: Compute = Box::new(|| {
            Box::pin(async {
                let _computing = Computing::start(context);
                compute().await
            })
        });
        let nested = Computing::count(&self.context) > 0.0;
        self.instance.cache.value(&host, key, options, nested, counted).await.map_err(Error::new)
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

    pub(super) async fn purge_json(&self, purge: &serde_json::Value) -> Result<(), Error> {
        self.instance.bad_settings.as_ref().map_or(Ok(()), |error| Err(Error::new(error)))?;
        let cache = &self.instance.cache;
        let (marks, soft) =
            Purge::read(&Field::root("purge", purge), &cache.settings, &|url| resolve(url, None))
                .map_err(Error::new)?;
        cache.purge(&self.host(), marks, soft).await.map(drop).map_err(|fault| Error(fault.message))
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
        self.instance.cache.increment(&self.host(), name, by, id).await.map_err(Error::new)
    }

    /// A counter's value, at most a second behind.
    pub async fn counter(&self, name: &str) -> Result<i64, Error> {
        self.instance.cache.counter(&self.host(), name).await.map_err(Error::new)
    }

    fn host(&self) -> Host {
        // With no shield, nothing tells this Worker's values from those of another on the same zone.
        host(&self.instance, &self.context, self.instance.bindings.has_shield().then_some(VALUES_SITE))
    }
}
