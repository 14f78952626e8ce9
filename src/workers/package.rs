//! The exports behind the npm package: [`Herdgate`], with JavaScript's types. `js/` wraps them.

pub mod values;

use super::{
    Herdgate,
    instance::Instance,
    js::{self, Thrown},
    request::Handler,
    respond::Consumer,
};
use crate::{
    counters::Step,
    http::Upstream,
    settings::{Field, review},
};
use js_sys::{Function, Promise};
use std::{fmt::Display, rc::Rc};
use wasm_bindgen::prelude::*;

fn throw(cause: impl Display) -> JsValue {
    js_sys::Error::new(&cause.to_string()).into()
}

fn herdgate(env: &JsValue, context: JsValue) -> Herdgate {
    Herdgate { instance: Instance::of(env), context }
}

/// A promise of what `work` makes of the cache.
fn with_cache(
    env: &JsValue,
    context: JsValue,
    work: impl AsyncFnOnce(Herdgate) -> Thrown<JsValue> + 'static,
) -> Promise {
    let cache = herdgate(env, context);
    cache.promise(work(cache.clone()))
}

/// What a JavaScript function gives, whether it returns, resolves, throws or rejects.
async fn call(function: Function, argument: JsValue) -> Thrown<JsValue> {
    js::settled(function.call1(&JsValue::UNDEFINED, &argument).map(|result| Promise::resolve(&result))).await
}

fn json(text: &str) -> Thrown<serde_json::Value> {
    serde_json::from_str(text).map_err(throw)
}

/// Throws if the Worker would refuse these settings or this `ORIGIN`, or if the settings cannot work as meant.
/// Gives their risks, one a line.
#[wasm_bindgen]
pub fn check(settings: Option<String>, origin: Option<String>) -> Thrown<String> {
    let risks = review(&settings.unwrap_or_default()).map_err(throw)?;
    Upstream::parse(&origin.unwrap_or_default()).map(|_| risks.join("\n")).map_err(throw)
}

/// What a sitemap lists, as JSON.
#[wasm_bindgen(js_name = listSitemap)]
pub fn list_sitemap(text: &str) -> Thrown<String> {
    Ok(serde_json::json!(crate::admin::sitemap::parse(text).map_err(throw)?).to_string())
}

/// Answers a request through the cache, in front of `handler` or else `ORIGIN`: a `Response`, or a promise of one.
#[wasm_bindgen]
pub fn respond(
    request: JsValue,
    env: &JsValue,
    context: JsValue,
    handler: Option<Function>,
    is_middleware: Option<bool>,
) -> Thrown<JsValue> {
    let cache = herdgate(env, context);
    let consumer = if is_middleware == Some(true) { Consumer::Middleware } else { Consumer::Script };
    match handler {
        Some(handler) => cache.answer_with(request, consumer, || {
            Rc::new(move |request| Box::pin(call(handler.clone(), request)))
        }),
        None => cache.answer(request, consumer, None::<fn() -> Handler>),
    }
}

/// Answers a request for one of the admin routes.
#[wasm_bindgen]
pub fn admin(request: JsValue, env: &JsValue, context: JsValue) -> Thrown<JsValue> {
    herdgate(env, context).answer_admin(request)
}

/// Starts this isolate again from nothing.
#[wasm_bindgen]
pub fn reset() {
    Herdgate::reset();
}

/// Purges what the JSON `purge` names.
#[wasm_bindgen]
pub fn purge(env: &JsValue, context: JsValue, purge: String) -> Promise {
    with_cache(env, context, async move |cache| {
        cache.purge_json(&json(&purge)?).await.map(|()| JsValue::UNDEFINED).map_err(throw)
    })
}

/// Changes a counter by the JSON `step`, which is `{ by, id }`.
#[wasm_bindgen]
pub fn increment(env: &JsValue, context: JsValue, name: String, step: String) -> Promise {
    with_cache(env, context, async move |cache| {
        let Step { by, id } = Step::read(&Field::root("options", &json(&step)?)).map_err(throw)?;
        cache.increment(&name, by, id.as_deref()).await.map(|()| JsValue::UNDEFINED).map_err(throw)
    })
}

/// A counter's value.
#[wasm_bindgen]
pub fn counter(env: &JsValue, context: JsValue, name: String) -> Promise {
    with_cache(env, context, async move |cache| {
        cache.counter(&name).await.map(|value| (value as f64).into()).map_err(throw)
    })
}
