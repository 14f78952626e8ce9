//! A count for each request.

use js_sys::WeakMap;
use wasm_bindgen::prelude::*;

/// Counts by an object that all the calls of one request have in common, such as its `ExecutionContext`.
#[derive(Default)]
pub(super) struct Tally(WeakMap);

impl Tally {
    pub(super) fn of(&self, context: &JsValue) -> f64 {
        self.0.get(context.unchecked_ref()).as_f64().unwrap_or(0.0)
    }

    pub(super) fn add(&self, context: &JsValue, step: f64) {
        // Any other key would throw, and so abort the isolate.
        if context.is_object() {
            self.0.set(context.unchecked_ref(), &(self.of(context) + step).into());
        }
    }
}
