//! The exports behind the npm package's values. `js/values.js` makes their arguments, and reads their results.

use super::{json, throw, with_cache};
use crate::{
    cache::Cached,
    values::{CanRead, Chosen, Computed, Enclosing, Options, Recipe, Value, ValueStatus},
    workers::{
        Error, Herdgate, bytes,
        instance::Instance,
        js::{self, Thrown},
        runtime::now,
        values::{OwnError, recipe},
    },
};
use js_sys::{Array, Function, Promise};
use std::{fmt, rc::Rc};
use wasm_bindgen::prelude::*;

/// What `js/codec.js` writes. The number is the version of its format.
const JS_KIND: &str = "js/2";

/// What a callback threw, or an error of ours.
struct Exception(JsValue);

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&js::message(&self.0))
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Exception {
        Exception(throw(error))
    }
}

fn text(of: &JsValue, name: &str) -> String {
    js::property(of, name).as_string().unwrap_or_default()
}

fn texts(list: &JsValue) -> Thrown<Vec<String>> {
    Ok(js::array_from(list)?.iter().filter_map(|item| item.as_string()).collect())
}

fn to_js(Value { kind, bytes }: &Value) -> Option<JsValue> {
    (kind == JS_KIND).then(|| js::object(&[("bytes", &bytes::array(bytes))]))
}

/// The `{ bytes }` of an entry. It is the same object each time, so the caller can keep more on it.
fn stored(cached: &Cached) -> Option<JsValue> {
    let mut prepared = cached.prepared.borrow_mut();
    if prepared.is_none() {
        *prepared = Some(Box::new(to_js(&cached.value())?));
    }
    prepared.as_ref()?.downcast_ref().cloned()
}

/// The `{ bytes }` of a value that was read.
fn open(cache: &Herdgate, key: &str, value: &Value) -> Thrown<JsValue> {
    let stored = cache.entry_of(key, value).map_or_else(|| to_js(value), |cached| stored(&cached));
    stored.ok_or_else(|| throw("the value under this key was just computed by code that stores another type"))
}

/// Reads `{ bytes, chosen }`.
fn computed(from: &JsValue) -> Thrown<Computed> {
    let value = Value { kind: JS_KIND.into(), bytes: bytes::blob(js::property(from, "bytes").dyn_into()?) };
    Ok(Computed { value, chosen: Chosen::from_json(&json(&text(from, "chosen"))?).map_err(throw)? })
}

/// Aborts a callback's signal if the cache stops waiting for it.
struct Abort(Option<Function>);

impl Drop for Abort {
    fn drop(&mut self) {
        if let Some(abort) = &self.0 {
            drop(abort.call0(&JsValue::UNDEFINED));
        }
    }
}

async fn load(start: Function, keys: Vec<String>) -> Thrown<Vec<Computed>> {
    let call = start.call1(&JsValue::UNDEFINED, &keys.iter().map(JsValue::from).collect::<Array>())?;
    let mut abort = Abort(js::property(&call, "abort").dyn_into().ok());
    let result = js::settled::<Array>(js::property(&call, "result").dyn_into()).await;
    abort.0 = None;
    result?.iter().map(|item| computed(&item)).collect()
}

/// Reads `{ options, enclosing, start }`.
fn read_recipe(from: &JsValue) -> Thrown<(Recipe, Rc<OwnError<Exception>>)> {
    let options = Options::from_json(&json(&text(from, "options"))?).map_err(throw)?;
    let enclosing = Enclosing(texts(&js::property(from, "enclosing"))?.into());
    let start: Function = js::property(from, "start").dyn_into()?;
    let load = move |keys| {
        let loading = load(start.clone(), keys);
        async { loading.await.map_err(Exception) }
    };
    Ok(recipe(options, enclosing, can_read(), load))
}

fn can_read() -> CanRead {
    Rc::new(|_, cached| stored(cached).is_some())
}

/// `{ bytes }` if the value is a plain hit from memory.
#[wasm_bindgen(js_name = valueHit)]
pub fn value_hit(env: &JsValue, key: &str, beta: Option<f64>) -> JsValue {
    Instance::of(env).cache.value_hit(key, beta, now(), stored).unwrap_or_default()
}

/// The `{ stored, status, age }` of `key`, from the cache or from `recipe`.
#[wasm_bindgen(js_name = valueEntry)]
pub fn value_entry(env: &JsValue, context: JsValue, key: String, recipe: JsValue) -> Promise {
    with_cache(env, context, async move |cache| {
        let (recipe, own) = read_recipe(&recipe)?;
        let entry = cache.read_value(&key, recipe).await.map_err(|failure| own.or(failure).0)?;
        let status = match entry.status {
            ValueStatus::Hit => "hit",
            ValueStatus::Miss => "miss",
            ValueStatus::Stale => "stale",
        };
        let (stored, age) = (open(&cache, &key, &entry.value)?, entry.age.as_secs_f64());
        Ok(js::object(&[("stored", &stored), ("status", &status.into()), ("age", &age.into())]))
    })
}

/// The `{ bytes }` of each of `keys`, from the cache or from `recipe`.
#[wasm_bindgen]
pub fn values(env: &JsValue, context: JsValue, keys: Vec<String>, recipe: JsValue) -> Promise {
    with_cache(env, context, async move |cache| {
        let (recipe, own) = read_recipe(&recipe)?;
        let values = cache.read_values(&keys, recipe).await.map_err(|failure| own.or(failure).0)?;
        let stored = keys.iter().zip(&values).map(|(key, value)| open(&cache, key, value));
        stored.collect::<Thrown<Array>>().map(Into::into)
    })
}

/// The `{ bytes }` of `key` if it can be served, or else `undefined`.
#[wasm_bindgen]
pub fn peek(env: &JsValue, context: JsValue, key: String) -> Promise {
    with_cache(env, context, async move |cache| {
        let value = cache.peek_value(&key, can_read()).await.map_err(throw)?;
        value.map_or(Ok(JsValue::UNDEFINED), |value| open(&cache, &key, &value))
    })
}

/// Replaces the value of `key` with `value`, which is `{ bytes, chosen }`. `options` is JSON.
#[wasm_bindgen]
pub fn set(env: &JsValue, context: JsValue, key: String, options: String, value: JsValue) -> Promise {
    with_cache(env, context, async move |cache| {
        let options = Options::from_json(&json(&options)?).map_err(throw)?;
        cache.set_value(&key, &options, computed(&value)?).await.map(|()| JsValue::UNDEFINED).map_err(throw)
    })
}

/// Whether `bytes` more may be kept on `object`, which a read gave. If so, they are now counted.
#[wasm_bindgen(js_name = reserveDecoded)]
pub fn reserve_decoded(env: &JsValue, key: &str, object: &JsValue, bytes: usize) -> bool {
    let cache = &Instance::of(env).cache;
    cache.cached_value(key).is_some_and(|cached| {
        stored(&cached).as_ref() == Some(object) && cache.reserve_decoded(key, &cached, bytes)
    })
}
