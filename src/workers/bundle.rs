//! The exports behind the proxy Worker and the npm package. `js/` wraps them.

use super::{
    Herdgate, bytes,
    instance::Instance,
    js::{self, Thrown},
    request::Handler,
    serve::serve,
};
use crate::{
    cache::{Step, Value, ValueOptions},
    http::Upstream,
    settings::{Field, Settings},
};
use js_sys::{Function, Promise, futures::future_to_promise};
use std::{fmt::Display, rc::Rc};
use wasm_bindgen::prelude::*;

crate::export_shield!();

fn throw(cause: impl Display) -> JsValue {
    js_sys::Error::new(&cause.to_string()).into()
}

fn herdgate(env: &JsValue, context: JsValue) -> Herdgate {
    Herdgate { instance: Instance::of(env), context }
}

/// Runs `work` to its end, even if the client goes away.
fn promise(context: &JsValue, work: impl Future<Output = Thrown<JsValue>> + 'static) -> Promise {
    let promise = future_to_promise(work);
    drop(
        context
            .unchecked_ref::<js::Context>()
            .wait_until(&Promise::all_settled(&js_sys::Array::of1(&promise)).unchecked_into()),
    );
    promise
}

/// What a JavaScript function gives, whether it returns, resolves, throws or rejects.
async fn call(function: Function, argument: JsValue) -> Thrown<JsValue> {
    js::settled(function.call1(&JsValue::UNDEFINED, &argument).map(|result| Promise::resolve(&result))).await
}

fn json(text: &str) -> Thrown<serde_json::Value> {
    serde_json::from_str(text).map_err(throw)
}

fn to_js(Value { kind, bytes }: &Value) -> JsValue {
    js::object(&[("kind", &kind.into()), ("bytes", &bytes::array(bytes))])
}

/// Throws if the Worker would refuse these settings or this `ORIGIN`.
#[wasm_bindgen]
pub fn check(settings: Option<String>, origin: Option<String>) -> Thrown<()> {
    Settings::from_json(&settings.unwrap_or_default()).map_err(throw)?;
    Upstream::parse(&origin.unwrap_or_default()).map(drop).map_err(throw)
}

/// Answers a request through the cache, in front of `handler` or else `ORIGIN`: a `Response`, or a promise of one.
#[wasm_bindgen]
pub fn respond(
    request: JsValue,
    env: &JsValue,
    context: &JsValue,
    handler: Option<Function>,
) -> Thrown<JsValue> {
    let handler = handler
        .map(|handler| || -> Handler { Rc::new(move |request| Box::pin(call(handler.clone(), request))) });
    serve(Instance::of(env), request.unchecked_into(), context, handler)
}

/// `{ kind, bytes }` if the value is a plain hit from memory. Each hit on one entry gives the same object.
#[wasm_bindgen(js_name = valueHit)]
pub fn value_hit(env: &JsValue, key: &str, beta: Option<f64>) -> JsValue {
    let Some(held) = herdgate(env, JsValue::UNDEFINED).value_hit(key, beta) else {
        return JsValue::UNDEFINED;
    };
    let mut prepared = held.prepared.borrow_mut();
    prepared.get_or_insert_with(|| Box::new(to_js(&held.value()))).downcast_ref().cloned().unwrap_or_default()
}

/// The `{ kind, bytes }` of `key`, from the cache or from `compute`. `options` is JSON.
#[wasm_bindgen]
pub fn value(env: &JsValue, context: &JsValue, key: String, options: String, compute: Function) -> Promise {
    let cache = herdgate(env, context.clone());
    let computed = async {
        let stored = call(compute, JsValue::UNDEFINED).await.map_err(|thrown| js::message(&thrown))?;
        let (kind, array) =
            (js::property(&stored, "kind").as_string(), js::property(&stored, "bytes").dyn_into().ok());
        kind.zip(array)
            .map(|(kind, array)| Value { kind, bytes: bytes::blob(array) })
            .ok_or("the value was not encoded".into())
    };
    promise(context, async move {
        let options = ValueOptions::from_json(&json(&options)?).map_err(throw)?;
        Ok(to_js(&cache.stored_value(&key, options, Box::new(|| Box::pin(computed))).await.map_err(throw)?))
    })
}

/// Purges what the JSON `purge` names.
#[wasm_bindgen]
pub fn purge(env: &JsValue, context: &JsValue, purge: String) -> Promise {
    let cache = herdgate(env, context.clone());
    promise(context, async move {
        cache.purge_json(&json(&purge)?).await.map(|()| JsValue::UNDEFINED).map_err(throw)
    })
}

/// Changes a counter by the JSON `step`, which is `{ by, id }`.
#[wasm_bindgen]
pub fn increment(env: &JsValue, context: &JsValue, name: String, step: String) -> Promise {
    let cache = herdgate(env, context.clone());
    promise(context, async move {
        let Step { by, id } = Step::read(&Field::root("options", &json(&step)?)).map_err(throw)?;
        cache.increment(&name, by, id.as_deref()).await.map(|()| JsValue::UNDEFINED).map_err(throw)
    })
}

/// A counter's value.
#[wasm_bindgen]
pub fn counter(env: &JsValue, context: &JsValue, name: String) -> Promise {
    let cache = herdgate(env, context.clone());
    promise(
        context,
        async move { cache.counter(&name).await.map(|value| (value as f64).into()).map_err(throw) },
    )
}
