//! One HTTP request on Workers: a hit at once, or else a promise of the rest.

use super::{
    bytes,
    instance::Instance,
    js::{self, Thrown},
    pass::pass,
    request::{Client, Handler, View},
    respond::{Consumer, hit, respond, unsendable},
    runtime::{Workerd, now},
};
use crate::{
    admin,
    http::{Incoming, Proxy, Response, Route, Step},
    model::{Fields, Url},
    platform::Runtime,
};
use std::rc::Rc;
use wasm_bindgen::prelude::*;

/// A `Response` for a hit from memory, and a promise of one for everything else.
/// `handler` is asked for only if the request is not such a hit.
pub(super) fn serve(
    instance: Rc<Instance>,
    request: js::Request,
    context: &JsValue,
    consumer: Consumer,
    handler: Option<impl FnOnce() -> Handler>,
) -> Thrown<JsValue> {
    let proxy = match (&handler, &instance.origin) {
        (Some(_), _) => &instance.handler,
        (None, Ok(proxy)) => proxy,
        (None, Err(error)) => {
            instance.cache.telemetry.failure(&*runtime(&instance, context, None), "settings", &error.0);
            let text = "The cache's ORIGIN is not a valid URL. The Worker's log says why.\n".into();
            return respond(Response::own(502, "text/plain; charset=utf-8", text, "settings"), context)
                .map(Into::into);
        }
    };
    let (mut view, now) = (View::new(request), now());
    let why = match proxy.route(&view, now) {
        Route::Hit(cached, shape) => {
            return hit(&cached, shape, view.method() == "HEAD", now, consumer, context).map(Into::into);
        }
        // Another spelling may have another rule, so it is routed afresh.
        Route::Other(why) => (!view.normalise() || proxy.bad_settings.is_some()).then_some(why).flatten(),
    };
    view.locate_isolate();
    let (proxy, runtime) = (proxy.clone(), runtime(&instance, context, Some(Url::split(view.url()).origin)));
    let context: js::Context = context.clone().unchecked_into();
    let client = Rc::new(Client {
        view,
        instance,
        context: context.clone(),
        handler: handler.map(|make| make()),
        is_middleware: consumer == Consumer::Middleware,
    });
    let answer = match proxy.dispatch(&runtime, client.clone(), why) {
        Step::Send(passing) => pass(passing, client),
        step => {
            js::promise(async move { answer(step, proxy, runtime, client, consumer).await.map(Into::into) })
        }
    };
    // When a client goes away, the runtime abandons its handler without dropping it, unless it is waited for.
    context.wait_until(&answer)?;
    Ok(answer.into())
}

/// The platform for one request. The Cache API needs a `site`, which the rehearsal's request does not have.
pub(super) fn runtime(instance: &Instance, context: &JsValue, site: Option<&str>) -> Runtime {
    Workerd::start(&instance.bindings, (context, context), site.filter(|site| !site.is_empty()))
}

async fn answer(
    mut step: Step,
    proxy: Proxy,
    runtime: Runtime,
    client: Rc<Client>,
    consumer: Consumer,
) -> Thrown<js::Response> {
    let mut response = loop {
        match step {
            Step::Admin if client.is_middleware && admin::needs_other_urls(&*client) => {
                break admin::refuse_other_urls();
            }
            Step::Admin => {
                break admin::handle(&proxy, &runtime, &client.instance.token, client.clone()).await;
            }
            Step::Answer(response, _) => break response,
            Step::Send(passing) => return js::settled(Ok(pass(passing, client))).await,
            Step::Wait(next) => step = next.await,
        }
    };
    // The runtime ignores a script's `Content-Length`, so scripts that rewrite a body leave the old one on it.
    let url = Url::split(client.url());
    if response.body.as_ref().is_some_and(|body| body.length().is_none())
        && client.is_script(&proxy.cache.settings.rule(url.host(), url.path).origin)
    {
        response.headers.remove("content-length");
    }
    if consumer != Consumer::Runtime {
        response.body = response.body.map(bytes::unshared);
    }
    let status = response.status;
    respond(response, &client.context).or_else(|_| unsendable(status, &client.context))
}
