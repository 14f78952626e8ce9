//! Makes the runtime's `Response` objects.

use super::{
    bytes,
    js::{self, Thrown},
};
use crate::{
    cache::Cached,
    http::{Response, Shape},
    model::{Cause, Fields, Tier, Trace},
    platform::Body,
    policy::Time,
};
use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;

/// The two arguments of `new Response`.
fn arguments(response: Response, context: &JsValue) -> Thrown<(JsValue, JsValue)> {
    let Response { status, headers, body, decoder } = response;
    let context = context.unchecked_ref();
    let body = match (body, decoder) {
        (None, _) => JsValue::NULL,
        (Some(body), Some(decoder)) => bytes::decoded(body, decoder, context)?.into(),
        (Some(Body::Whole(whole)), None) => bytes::array(&whole).into(),
        (Some(body), None) => {
            let length = headers.value("content-length").and_then(|length| length.parse::<u64>().ok());
            bytes::stream(body, length, context)?.into()
        }
    };
    let mut fields = js::Headers::new();
    headers.iter().for_each(|(name, value)| Fields::append(&mut fields, name, value));
    // The bytes are encoded already; by default the runtime would encode them again.
    let encoding =
        headers.value("content-encoding").map_or(JsValue::UNDEFINED, |_| js::named("manual", JsValue::clone));
    Ok((body, js::object(&[("status", &status.into()), ("headers", &fields), ("encodeBody", &encoding)])))
}

pub(super) fn respond(response: Response, context: &JsValue) -> Thrown<js::Response> {
    let (body, init) = arguments(response, context)?;
    js::Response::new(&body, &init)
}

/// Our error for a response that the runtime refuses to make, as it does for any status over 599.
pub(super) fn unsendable(status: u16, context: &JsValue) -> Thrown<js::Response> {
    let text = format!("The origin's answer, with status {status}, cannot be passed on.\n");
    respond(Response::own(502, "text/plain; charset=utf-8", text, Cause::Error.name()), context)
}

/// Who gets a response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Consumer {
    /// The runtime, which only sends it.
    Runtime,
    /// The user's code, which may change or detach the chunks that it reads.
    Script,
    /// A script whose handler can answer only the request that came.
    Middleware,
}

/// A `Response` keeps a copy of its bytes until it is collected. From this size up, that costs more than a stream.
const STREAM_FROM: usize = 64 << 10;

/// The arguments for a hit. They hold until `Age` next changes.
struct Prepared {
    age: i64,
    shape: Shape,
    is_head: bool,
    body: JsValue,
    /// Whether `body` is bytes that go out as a stream.
    is_large: bool,
    init: JsValue,
}

/// A hit from memory. Within one second, each after the first costs one call: `new Response(body, init)`.
pub(super) fn hit(
    cached: &Cached,
    shape: Shape,
    is_head: bool,
    now: Time,
    consumer: Consumer,
    context: &JsValue,
) -> Thrown<js::Response> {
    let build =
        |shape: &Shape| Response::new(cached.content(), shape, Trace::Hit(Tier::Memory), is_head, now);
    if matches!(shape, Shape::Decoded(_)) || cached.entry.body.len() > Response::LARGE {
        let mut response = build(&shape);
        if consumer == Consumer::Script {
            response.body = response.body.map(bytes::unshared);
        }
        return respond(response, context);
    }
    let mut slots = cached.prepared.borrow_mut();
    let slots = slots.get_or_insert_with(|| Box::new(<[Option<Prepared>; 2]>::default()));
    // The plain response has a slot to itself, so that 304s and ranges do not push it out.
    let Some([plain, other]) = slots.downcast_mut::<[Option<Prepared>; 2]>() else {
        return respond(build(&shape), context);
    };
    let slot = if shape == Shape::Whole && !is_head { plain } else { other };
    let age = cached.entry.meta.windows.age(now);
    let prepared = match slot {
        Some(prepared) if prepared.age == age && prepared.shape == shape && prepared.is_head == is_head => {
            prepared
        }
        _ => {
            let response = build(&shape);
            let is_large = matches!(&response.body, Some(Body::Whole(whole)) if whole.len() >= STREAM_FROM);
            let (body, init) = arguments(response, context)?;
            // The runtime reads a `Response` faster than a table of options, and a buffer faster than a view of one.
            let init = js::Response::new(&JsValue::NULL, &init)?.into();
            let body = if is_large { body } else { bytes::as_buffer(body) };
            slot.insert(Prepared { age, shape, is_head, body, is_large, init })
        }
    };
    if !prepared.is_large {
        return js::Response::new(&prepared.body, &prepared.init);
    }
    let stored: &Uint8Array = prepared.body.unchecked_ref();
    let chunk = if consumer == Consumer::Runtime { stored.clone() } else { Uint8Array::new(stored) };
    js::Response::new(&bytes::one_chunk(&chunk)?.into(), &prepared.init)
}
