//! One HTTP request on Workers: a hit at once, or else a promise of the rest.

use super::{
    instance::Instance,
    js::{self, Thrown},
    request::{Client, Handler, View},
    respond::{hit, respond},
    runtime::{Runtime, now},
};
use crate::{
    admin::{self, Refusal},
    cache::{Bypass, Cause, Failure, Trace},
    http::{Fields, Incoming, Outgoing, Proxy, Response, Route, Url, outage},
    platform::{Body, Host, within},
};
use js_sys::futures::future_to_promise;
use std::rc::Rc;
use wasm_bindgen::prelude::*;

/// A `Response` for a hit from memory, and a promise of one for everything else.
/// `handler` is asked for only if the request is not such a hit.
pub(super) fn serve(
    instance: Rc<Instance>,
    request: js::Request,
    context: &JsValue,
    handler: Option<impl FnOnce() -> Handler>,
) -> Thrown<JsValue> {
    let proxy = match (&handler, &instance.origin) {
        (Some(_), _) => &instance.handler,
        (None, Ok(proxy)) => proxy,
        (None, Err(error)) => {
            instance.cache.telemetry.failure(&*host(&instance, context, None), "settings", &error.0);
            let text = "The cache's ORIGIN is not a valid URL. The Worker's log says why.\n".into();
            return respond(Response::own(502, "text/plain; charset=utf-8", text, "settings"), context)
                .map(Into::into);
        }
    };
    let (mut view, now) = (View::new(request), now());
    let route = if instance.bad_settings.is_some() {
        Route::Bypass(Bypass::Settings)
    } else {
        proxy.route(&view, now)
    };
    let bypass = match route {
        Route::Hit(held, shape) => {
            return hit(&held, shape, view.method() == "HEAD", now, context).map(Into::into);
        }
        Route::Read => None,
        Route::Bypass(bypass) => Some(bypass),
    };
    // Another spelling may have another rule, so it is routed afresh.
    let respelled = view.normalise();
    let bypass = bypass.filter(|bypass| !respelled || *bypass == Bypass::Settings);
    let (proxy, host) = (proxy.clone(), host(&instance, context, Some(Url::split(view.url()).origin)));
    let context: js::Context = context.clone().unchecked_into();
    let client =
        Rc::new(Client { view, instance, context: context.clone(), handler: handler.map(|make| make()) });
    let answer =
        future_to_promise(async move { answer(&proxy, &host, client, bypass).await.map(Into::into) });
    // When a client goes away, the runtime abandons its handler without dropping it, unless it is waited for.
    context.wait_until(&answer)?;
    Ok(answer.into())
}

/// The platform for one request to `site`.
pub(super) fn host(instance: &Instance, context: &JsValue, site: Option<&str>) -> Host {
    let (bindings, context) = (instance.bindings.clone(), context.clone().unchecked_into());
    Rc::new(Runtime { bindings, context, site: site.map(str::to_owned) })
}

async fn answer(
    proxy: &Proxy,
    host: &Host,
    client: Rc<Client>,
    bypass: Option<Bypass>,
) -> Thrown<js::Response> {
    let Instance { token, bad_settings, .. } = &*client.instance;
    if let Some(error) = bad_settings {
        proxy.cache.telemetry.failure(&**host, "settings", &error.0);
    }
    let mut response = match (admin::is_admin(&*client), bad_settings, proxy.refuse_loop(&*client), bypass) {
        // With unknown rules, a purge could miss its key and still report success.
        (true, Some(error), ..) if token.is_in(&*client) => Refusal(503, error.0.clone()).into(),
        (true, ..) => admin::handle(proxy, host, token, client.clone()).await,
        (.., Some(looped), _) => looped,
        (.., Some(bypass)) => return pass(proxy, host, &client, bypass).await,
        (.., None) => match proxy.serve(host, client.clone()).await {
            Ok((response, _)) => response,
            Err(bypass) => return pass(proxy, host, &client, bypass).await,
        },
    };
    // The runtime ignores a script's `Content-Length`, so scripts that rewrite a body leave the old one on it.
    if client.origin_is_script() && matches!(response.body, Some(Body::Stream(_))) {
        response.headers.remove("content-length");
    }
    let status = response.status;
    respond(response, &client.context).or_else(|_| unsendable(status, &client))
}

/// Our error for a response that the runtime refuses to make, as it does for any status over 599.
fn unsendable(status: u16, client: &Client) -> Thrown<js::Response> {
    let text = format!("The origin's answer, with status {status}, cannot be passed on.\n");
    respond(Response::own(502, "text/plain; charset=utf-8", text, Cause::Error.name()), &client.context)
}

/// Sends a request to the origin as it is. The bodies, and a WebSocket, flow inside the runtime.
async fn pass(proxy: &Proxy, host: &Host, client: &Client, bypass: Bypass) -> Thrown<js::Response> {
    let (cache, sent) = (&proxy.cache, host.now());
    cache.report_if_due(host);
    cache.count(Trace::Bypassed(bypass));
    let fetch = client.fetch(Outgoing::as_sent(&proxy.upstream, client));
    // A write is never timed out: the client would be told that it failed, and the origin might still carry it out.
    let fetched = match client.method() {
        "GET" | "HEAD" => within(&**host, cache.settings.timeout, fetch).await,
        _ => Some(fetch.await),
    };
    let result = match fetched {
        Some(Ok(response)) => Ok(response),
        Some(Err(thrown)) => {
            client.report(&thrown);
            Err(Cause::Unreachable)
        }
        None => Err(Cause::Timeout),
    };
    let failed = result
        .as_ref()
        .map_or_else(|cause| Some(*cause), |response| outage(response.status()).map(|failure| failure.cause));
    cache.count_origin_request(host, "bypass", failed, sent, client.url());
    let origin = match result {
        Ok(origin) => origin,
        Err(cause) => {
            return respond(
                Response::failure(&Failure::new(cause), Trace::Bypassed(bypass)),
                &client.context,
            );
        }
    };
    // The headers of a fetched response cannot be changed.
    let Ok(response) = js::Response::new(&origin.body().map_or(JsValue::NULL, Into::into), &origin) else {
        return unsendable(origin.status(), client);
    };
    proxy.passed(host, client, bypass, response.status(), &mut response.headers());
    Ok(response)
}
