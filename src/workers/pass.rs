//! Sends requests that go to the origin as they are. Their bodies, and a WebSocket, flow inside the runtime.

use super::{
    js::{self, Thrown},
    request::{Cancel, Client, encoded_once},
    respond::{respond, unsendable},
    runtime::{Timer, milliseconds},
};
use crate::{
    http::{Outgoing, Passing},
    model::Cause,
    platform::Span,
};
use futures_util::future::{Either, pending, select};
use js_sys::Promise;
use std::{pin::pin, rc::Rc};
use wasm_bindgen::prelude::*;

/// This is a callback and not a future, because each wake-up of a future is a call into the runtime, and a site may
/// pass most of its traffic.
pub(super) fn pass(passing: Passing, client: Rc<Client>) -> Promise {
    let (timeout, outgoing) = (passing.timeout(), passing.outgoing());
    let mut cancel = Cancel::when(timeout.is_some() && passing.has_slot());
    let (answer, limit) = match client.handler_for(&outgoing.origin) {
        Some(_) => (js::promise(ask_handler(client.clone(), outgoing, timeout)), None),
        None => (
            client.start(outgoing, &cancel.signal()).unwrap_or_else(|thrown| Promise::reject(&thrown)),
            timeout,
        ),
    };
    let finish = move |threw: bool, outcome: JsValue| {
        cancel.0.take_if(|_| !outcome.is_undefined());
        drop(cancel);
        let cause = match (threw, outcome.is_undefined()) {
            (false, false) => return reply(passing, outcome.unchecked_into(), &client),
            (false, true) => Cause::Timeout,
            (true, _) => {
                client.report(&outcome);
                Cause::Unreachable
            }
        };
        respond(passing.unanswered(cause).0, &client.context)
    };
    // With no time-out the origin can outlast the request. The callback then never runs, so the collector must free it.
    let finish =
        if timeout.is_some() { Closure::once_into_js(finish) } else { Closure::once(finish).into_js_value() };
    js::finish_within(&answer, limit.map(milliseconds), &finish)
}

/// A handler's `Response`, or `undefined` after the time-out. It is a future, and must be dropped if it loses.
async fn ask_handler(client: Rc<Client>, outgoing: Outgoing, timeout: Option<Span>) -> Thrown<JsValue> {
    let time_up = timeout.map_or(Either::Left(pending()), |span| Either::Right(Timer::start(span).ended()));
    let answer = async { encoded_once(client.fetch(outgoing).await?, &client.context).await };
    match select(pin!(answer), pin!(time_up)).await {
        Either::Left((response, _)) => response.map(Into::into),
        Either::Right(_) => Ok(JsValue::UNDEFINED),
    }
}

fn reply(passing: Passing, origin: js::Response, client: &Client) -> Thrown<js::Response> {
    // The headers of a fetched response cannot be changed.
    let Ok(response) = js::Response::new(&origin.body().map_or(JsValue::NULL, Into::into), &origin) else {
        return unsendable(origin.status(), &client.context);
    };
    match passing.answered(response.status(), &mut response.headers()) {
        (Some(stand_in), _) => respond(stand_in, &client.context),
        (None, _) => Ok(response),
    }
}
