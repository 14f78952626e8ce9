//! The Durable Object: a shell around [`Object`].

use super::{
    bytes,
    instance::{Instance, seed},
    js,
    request::{Client, View},
    runtime::{STREAMED, Workerd},
    sqlite::Sqlite,
};
use crate::{
    http::{Forward, Plain},
    model::{Fields, Url},
    platform::Body,
    protocol::{Call, Hold},
    shield::{Object, ObjectMemory, SHARD_BYTES, Sources},
};
use js_sys::Promise;
use std::rc::Rc;
use wasm_bindgen::prelude::*;

thread_local! {
    /// Only bytes, which unlike futures may pass from one object to another.
    static MEMORY: Rc<ObjectMemory> = Rc::default();
}

/// What [`export_shield!`](crate::export_shield) exports.
#[doc(hidden)]
pub struct Shield {
    object: Rc<Object>,
    storage: Rc<Sqlite>,
    context: js::Context,
}

impl Shield {
    pub fn new(state: JsValue, env: &JsValue) -> Shield {
        let storage = Rc::new(Sqlite::new(js::property(&state, "storage").unchecked_into()));
        let (instance, context): (_, js::Context) = (Instance::of(env), state.unchecked_into());
        let runtime = Workerd::start(&instance.bindings, (&context, &context), None);
        let (settings, memory) = (instance.cache.settings.clone(), MEMORY.with(Rc::clone));
        let sources = sources(instance, context.clone());
        Shield {
            object: Object::new((runtime, storage.clone()), settings, (memory, SHARD_BYTES), sources, seed()),
            storage,
            context,
        }
    }

    pub fn fetch(&self, request: JsValue) -> Promise {
        let (object, context, request) =
            (self.object.clone(), self.context.clone(), request.unchecked_into::<js::Request>());
        js::promise(async move {
            if request.url().ends_with(Hold::LABEL) {
                object.runtime().sleep(Hold::FOR).await;
            }
            let message = match request.method() == STREAMED.0 {
                true => bytes::body(request.body()),
                false => Body::Whole(bytes::from_buffer(&js::settled(request.array_buffer()).await?)),
            };
            let (is_whole, body) = bytes::message(object.handle(message), &context)?;
            let init =
                if is_whole { JsValue::UNDEFINED } else { js::object(&[("status", &STREAMED.1.into())]) };
            Ok(js::Response::new(&body, &init)?.into())
        })
    }

    pub fn alarm(&self) -> Result<(), JsValue> {
        self.storage.alarm.set(None);
        self.object.alarm().map_err(|fault| js_sys::Error::new(&fault.message).into())
    }
}

/// The object's way to the origin, which is that of a Worker with the same `env`.
fn sources(instance: Rc<Instance>, context: js::Context) -> Sources {
    let Ok(proxy) = instance.origin.clone() else { return Box::new(|_| None) };
    proxy.sources(move |Plain { url, headers, post }| {
        let mut fields = js::Headers::new();
        headers.iter().for_each(|(name, value)| Fields::append(&mut fields, name, value));
        let request = js::Request::new(&url, &js::object(&[("headers", &fields)])).ok()?;
        // With a site, an assembler has its own data centre's copies of the slices.
        let runtime = Workerd::start(&instance.bindings, (&context, &request), Some(Url::split(&url).origin));
        let view = View::new(request);
        if let Some(post) = post {
            view.post.get_or_init(|| post);
        }
        let (instance, context) = (instance.clone(), context.clone());
        let client = Client { view, instance, context, handler: None, is_middleware: false };
        Some((runtime, Rc::new(client) as Rc<dyn Forward>))
    })
}

/// Exports the Durable Object class `HerdgateShield` from your Worker. Bind it as `HERDGATE_SHIELD`.
///
/// ```
/// herdgate::export_shield!();
/// ```
#[macro_export]
macro_rules! export_shield {
    () => {
        const _: () = {
            use $crate::workers::__private::{Promise, Shield, wasm_bindgen, wasm_bindgen::JsValue};

            /// Herdgate's Durable Object: fills, the gate, purges and counters.
            #[wasm_bindgen::prelude::wasm_bindgen(wasm_bindgen = wasm_bindgen)]
            pub struct HerdgateShield(Shield);

            #[wasm_bindgen::prelude::wasm_bindgen(wasm_bindgen = wasm_bindgen)]
            impl HerdgateShield {
                /// Called by the runtime.
                #[wasm_bindgen(constructor)]
                pub fn new(state: JsValue, env: JsValue) -> HerdgateShield {
                    HerdgateShield(Shield::new(state, &env))
                }

                /// Called by the runtime.
                pub fn fetch(&self, request: JsValue) -> Promise {
                    self.0.fetch(request)
                }

                /// Called by the runtime.
                pub fn alarm(&self) -> ::core::result::Result<(), JsValue> {
                    self.0.alarm()
                }
            }
        };
    };
}
