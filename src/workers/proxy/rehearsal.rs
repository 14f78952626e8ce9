//! The shield's side of the made-up misses in `js/rehearse.js`.

use crate::{
    flight::Terms,
    model::{Audience, Ending, Headers, Journal, Own, top::Top},
    platform::{Blob, Body, Fault},
    policy::{Lifetime, Span},
    protocol::{Acquire, Acquired, Call, Follow, Lease, Name, Preamble, wire},
    workers::{instance::Instance, runtime::now, serve::runtime},
};
use futures_util::FutureExt;
use wasm_bindgen::prelude::*;

/// What the shield says to `message`. It fetches what a shard would, and lends the rest.
#[wasm_bindgen(js_name = rehearsalReply)]
pub fn rehearsal_reply(env: &JsValue, message: Vec<u8>) -> Option<Vec<u8>> {
    let instance = Instance::of(env);
    let (runtime, message) = (runtime(&instance, &JsValue::UNDEFINED, None), Body::Whole(Blob::new(message)));
    let (head, _) = wire::read(&runtime, message, Span::ZERO).now_or_never()?.ok()?;
    let mut top = Top::default();
    top.fetched(now(), "/", 1, 1);
    let preamble: Preamble = (vec![("rehearsal".into(), 1)], top, None);
    Some(wire::plain(&[wire::encode(&preamble), reply(&instance, &head).ok()?].concat()))
}

fn reply(instance: &Instance, head: &[u8]) -> Result<Vec<u8>, Fault> {
    let ((_, label), request) = wire::split::<(Name, String)>(head)?;
    Ok(match &*label {
        Acquire::LABEL => wire::encode(&acquired(instance, wire::decode(request)?)),
        Follow::LABEL => wire::encode(&Journal::default()),
        _ => wire::encode(&true),
    })
}

fn acquired(Instance { cache, .. }: &Instance, Acquire { address, request, .. }: Acquire) -> Acquired {
    if request.is_none() {
        return Acquired::Lent(Lease { id: address.id, number: 1, journal: 0 }, None);
    }
    let headers: Headers = [("cache-control", "max-age=60")].into_iter().collect();
    let own = Own { status: 200, origin_status: 200, headers: headers.clone(), unshared: None };
    let (lifetime, (vary, tags)) =
        (Lifetime { fresh: Span::secs(60), ..Lifetime::default() }, Default::default());
    let terms = Terms { lifetime, open_to: Audience::Cookies, headers, vary, tags };
    let meta = terms.into_meta(&cache.lookup("/", &cache.settings.defaults), 200, now(), 1.0).into();
    Acquired::Ended(Ending::Filled { address, meta, revalidated: false }, Some(own))
}
