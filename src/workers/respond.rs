//! Makes the runtime's `Response` objects.

use super::{
    bytes,
    js::{self, Thrown},
};
use crate::{
    cache::{Held, Tier, Trace},
    http::{Fields, Response, Shape},
    platform::Body,
    policy::Time,
};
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

/// The arguments for a hit. They hold until `Age` next changes.
struct Prepared {
    age: i64,
    shape: Shape,
    is_head: bool,
    body: JsValue,
    init: JsValue,
}

/// A hit from memory. Within one second, each after the first costs one call: `new Response(body, init)`.
pub(super) fn hit(
    held: &Held,
    shape: Shape,
    is_head: bool,
    now: Time,
    context: &JsValue,
) -> Thrown<js::Response> {
    let build = |shape: &Shape| Response::new(held.content(), shape, Trace::Hit(Tier::Memory), is_head, now);
    if matches!(shape, Shape::Decoded(_)) {
        return respond(build(&shape), context);
    }
    let mut slots = held.prepared.borrow_mut();
    let slots = slots.get_or_insert_with(|| Box::new(<[Option<Prepared>; 2]>::default()));
    // The plain response has a slot to itself, so that 304s and ranges do not push it out.
    let Some([plain, other]) = slots.downcast_mut::<[Option<Prepared>; 2]>() else {
        return respond(build(&shape), context);
    };
    let slot = if shape == Shape::Whole && !is_head { plain } else { other };
    let age = held.entry.meta.windows.age(now);
    let prepared = match slot {
        Some(prepared) if prepared.age == age && prepared.shape == shape && prepared.is_head == is_head => {
            prepared
        }
        _ => {
            let (body, init) = arguments(build(&shape), context)?;
            slot.insert(Prepared { age, shape, is_head, body, init })
        }
    };
    js::Response::new(&prepared.body, &prepared.init)
}
