//! The Rust API's side of bench/values.js.

use herdgate::{Herdgate, ValueOptions};
use serde::{Deserialize, Serialize};
use std::{hint::black_box, time::Duration};
use wasm_bindgen::prelude::*;
use worker::{Context, Env};

#[derive(Clone, Serialize, Deserialize)]
struct Product {
    id: u32,
    name: String,
    price: f64,
    stocked: bool,
    tags: Vec<String>,
    about: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
enum Shape {
    One(Product),
    Many(Vec<Product>),
    Text(String),
}

/// Reads one value `count` times. `make` gives its JSON, and is called only on a miss.
#[wasm_bindgen(wasm_bindgen_futures = worker::wasm_bindgen_futures)]
pub async fn hits(
    env: Env,
    context: worker::worker_sys::Context,
    key: String,
    shared: bool,
    count: u32,
    make: worker::js_sys::Function,
) -> Result<(), String> {
    let (context, make) = (Context::new(context), std::rc::Rc::new(make));
    for _ in 0..count {
        let (cache, make) = (Herdgate::new(&env, &context), make.clone());
        let options = ValueOptions::ttl(Duration::from_secs(3600));
        let compute = || async move {
            let json = make.call0(&JsValue::UNDEFINED).ok().and_then(|json| json.as_string());
            serde_json::from_str::<Shape>(&json.unwrap_or_default()).map_err(|error| error.to_string())
        };
        if shared {
            black_box(cache.shared_value(&key, options, compute).await?);
        } else {
            black_box(cache.value(&key, options, compute).await?);
        }
    }
    Ok(())
}

/// Makes the call that `name` names, and gives the size of what it handled.
#[wasm_bindgen(wasm_bindgen_futures = worker::wasm_bindgen_futures)]
pub async fn call(
    env: Env,
    context: worker::worker_sys::Context,
    name: String,
    key: String,
    size: usize,
) -> Result<usize, String> {
    let (cache, options) =
        (Herdgate::new(&env, &Context::new(context)), ValueOptions::ttl(Duration::from_secs(3600)));
    Ok(match &*name {
        "values" => {
            let keys = (0..size).map(|index| format!("{key}-{index}"));
            cache.values(keys, options, |keys| async { Ok::<_, String>(keys) }).await?.len()
        }
        "set" => cache.set(&key, &"x".repeat(size), options).await.map(|()| size)?,
        _ => cache.peek::<String>(&key).await?.map_or(0, |text| text.len()),
    })
}
