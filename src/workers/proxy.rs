//! The exports behind the proxy Worker, `js/worker.js`.

pub mod rehearsal;

use super::{instance::Instance, js::Thrown, request::Handler, respond::Consumer, serve::serve};
use wasm_bindgen::prelude::*;

crate::export_shield!();

/// Answers a request in front of `ORIGIN`, with a response that no script will read. A large hit then costs one copy fewer.
#[wasm_bindgen(js_name = respondToRuntime)]
pub fn respond_to_runtime(request: JsValue, env: &JsValue, context: &JsValue) -> Thrown<JsValue> {
    serve(Instance::of(env), request.unchecked_into(), context, Consumer::Runtime, None::<fn() -> Handler>)
}
