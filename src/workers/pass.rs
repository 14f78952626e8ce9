//! Requests that skip the cache. Their bodies, and a WebSocket, flow inside the runtime.

use super::{
    js::{self, Thrown},
    request::Client,
    respond::{respond, unsendable},
    runtime::Timer,
};
use crate::{
    cache::{Bypass, Cause, Failure, Trace},
    http::{Incoming, Outgoing, Proxy, Response, outage},
    platform::Host,
};
use js_sys::{Array, Function, Promise};
use std::rc::Rc;
use wasm_bindgen::prelude::*;

/// Sends a request to the origin as it is. This is a callback and not a future, because each wake-up of a future
/// is a call into the runtime, and a site may bypass most of its traffic.
pub(super) fn pass(proxy: Proxy, host: Host, client: Rc<Client>, bypass: Bypass) -> Promise {
    let sent = host.now();
    proxy.cache.report_if_due(&host);
    proxy.cache.count(Trace::Bypassed(bypass));
    let fetched = client.start(Outgoing::as_sent(&proxy.upstream, &*client), &JsValue::UNDEFINED);
    let fetched = fetched.unwrap_or_else(|thrown| Promise::reject(&thrown));
    // A write is never timed out: the client would be told that it failed, and the origin might still carry it out.
    let timer = matches!(client.method(), "GET" | "HEAD").then(|| Timer::start(proxy.cache.settings.timeout));
    let ended = match &timer {
        Some(timer) => Promise::race(&Array::of2(&fetched, &timer.promise())),
        None => fetched,
    };
    let finish: Function = Closure::once_into_js(move |threw: bool, outcome: JsValue| {
        drop(timer);
        let result = if threw {
            client.report(&outcome);
            Err(Cause::Unreachable)
        } else if outcome.is_undefined() {
            Err(Cause::Timeout)
        } else {
            Ok(outcome.unchecked_into::<js::Response>())
        };
        let failed = match &result {
            Ok(origin) => outage(origin.status()).map(|failure| failure.cause),
            Err(cause) => Some(*cause),
        };
        proxy.cache.count_origin_request(&host, "bypass", failed, sent, client.url());
        reply(&proxy, &host, &client, bypass, result)
    })
    .unchecked_into();
    let [answered, threw] = [false, true].map(|threw| finish.bind1(&JsValue::NULL, &JsValue::from(threw)));
    ended.unchecked_into::<js::Thenable>().then(&answered, &threw)
}

fn reply(
    proxy: &Proxy,
    host: &Host,
    client: &Client,
    bypass: Bypass,
    result: Result<js::Response, Cause>,
) -> Thrown<js::Response> {
    let origin = match result {
        Ok(origin) => origin,
        Err(cause) => {
            let failure = Response::failure(&Failure::new(cause), Trace::Bypassed(bypass));
            return respond(failure, &client.context);
        }
    };
    // The headers of a fetched response cannot be changed.
    let Ok(response) = js::Response::new(&origin.body().map_or(JsValue::NULL, Into::into), &origin) else {
        return unsendable(origin.status(), &client.context);
    };
    proxy.passed(host, client, bypass, response.status(), &mut response.headers());
    Ok(response)
}
