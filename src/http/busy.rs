//! What a browser is shown when the gate refuses it: a built-in page, or the site's `error_page`.

use super::{Forward, Incoming, Proxy, Response, Synthetic, coding};
use crate::{
    gate::Purpose,
    model::{Cause, Content, Failure, Fields, Trace, Url},
    platform::{Blob, Body, Runtime, Span, Time},
};
use std::{cell::RefCell, rc::Rc};

const HEAD: &str = include_str!("busy.html");
const HTML: &str = "text/html; charset=utf-8";
/// A reload would send a form again, so this page never reloads.
const UNSENT: &str = "<p>What you sent did not reach it, so nothing has changed. \
    Wait a moment, go back, and send it again.</p>\n</main>\n";

/// The largest `error_page`, and for how many hosts an isolate keeps one.
const KEPT: (usize, usize) = (256 << 10, 8);
/// How often an isolate looks for a newer one.
const RENEW: Span = Span::secs(60);

/// One host's `error_page`. It is kept apart from the cache, so that no eviction or purge takes it in a crowd.
struct Kept {
    site: String,
    renew_at: Time,
    /// Its content type, and its body with no coding.
    page: Option<(String, Blob)>,
}

#[derive(Default)]
struct Pages(RefCell<Vec<Kept>>);

/// The timer can be stopped, as WCAG 2.2.1 asks.
fn retrying(seconds: i64) -> String {
    format!(
        r#"<p role="status">Too many people are here at once. This page will try again in {seconds} seconds.</p>
<noscript><meta http-equiv="refresh" content="{seconds}"></noscript>
<button hidden>Stop trying</button>
</main>
<script>
const timer = setTimeout(() => location.reload(), {seconds}000), button = document.querySelector("button");
button.hidden = false;
button.onclick = () => {{
  clearTimeout(timer);
  document.querySelector("p").textContent = "Stopped. Try again when you are ready.";
  button.textContent = "Try again";
  button.onclick = () => location.reload();
}};
</script>
"#
    )
}

impl Proxy {
    /// Our response for a request that got no answer.
    pub(super) fn failure(&self, request: &dyn Incoming, failure: &Failure, trace: Trace) -> Response {
        let mut response = Response::failure(failure, trace);
        let is_refusal = matches!(failure.cause, Cause::OverBudget | Cause::BreakerOpen);
        if !is_refusal || !request.header("accept").is_some_and(|types| types.contains("text/html")) {
            return response;
        }
        // Those who were refused together must not come back together.
        let pause = failure.retry_after.unwrap_or_default().max(Span::secs(4));
        let seconds = (pause + pause.times(2.0).min(RENEW).times(self.cache.flights.uniform())).ceil_secs();
        let built_in = |rest: &str| (HTML.to_owned(), Blob::new([HEAD, rest].concat().into_bytes()));
        let pages = self.cache.extension::<Pages>();
        let site = Url::split(request.url()).origin;
        let own = pages.0.borrow().iter().find(|kept| kept.site == site).and_then(|kept| kept.page.clone());
        let (content_type, body) = match own {
            _ if !matches!(request.method(), "GET" | "HEAD") => built_in(UNSENT),
            Some(page) => {
                response.headers.set("refresh", &seconds.to_string());
                page
            }
            None => built_in(&retrying(seconds)),
        };
        response.headers.set("content-type", &content_type);
        Response { body: Some(Body::Whole(body)), ..response }
    }

    /// Reads `error_page` in the background now and then, so that it is at hand before the origin is in trouble.
    pub(super) fn keep_error_page(&self, runtime: &Runtime, request: &Rc<dyn Forward>) {
        // A handler may be able to answer only the request that it was given.
        let can_lend = request.method() == "GET" && !request.knows_the_client();
        let Some((path, _)) = self.cache.settings.error_page.as_ref().filter(|_| can_lend) else { return };
        let (pages, site, now) =
            (self.cache.extension::<Pages>(), Url::split(request.url()).origin, runtime.now());
        let mut all = pages.0.borrow_mut();
        let page = match all.iter().position(|kept| kept.site == site) {
            Some(index) if now < all[index].renew_at => return,
            Some(index) => all.remove(index).page,
            None if all.len() >= KEPT.1 && now < all[0].renew_at => return,
            None => None,
        };
        let surplus = (all.len() + 1).saturating_sub(KEPT.1);
        all.drain(..surplus);
        all.push(Kept { site: site.to_owned(), renew_at: now + RENEW, page });
        let (proxy, reader, pages) = (self.clone(), runtime.clone(), pages.clone());
        let request = Synthetic::new(&[site, path].concat(), request.clone());
        runtime.spawn(Box::pin(async move {
            let (site, page) =
                (Url::split(request.url()).origin, proxy.read_page(&reader, request.clone()).await);
            match (page, pages.0.borrow_mut().iter_mut().find(|kept| kept.site == site)) {
                (Ok(page), Some(kept)) => kept.page = Some(page),
                (Ok(_), None) => {}
                (Err(why), _) => proxy.cache.telemetry.failure(&*reader, "error_page", &format!("it {why}")),
            }
        }));
    }

    async fn read_page(&self, runtime: &Runtime, request: Rc<Synthetic>) -> Result<(String, Blob), String> {
        let read = self.read(runtime, request.clone(), Purpose::Client).await;
        let outcome = read.map_err(|_| "may not be shared")?;
        let Content { status, headers, mut body, .. } = outcome.result.map_err(|_| "could not be fetched")?;
        if status != 200 {
            return Err(format!("has status {status}, but must have 200"));
        }
        if let Some(decoder) = headers.value("content-encoding").and_then(coding::decoder) {
            body = request.decode(body, decoder)?;
        }
        let body =
            body.collect(&**runtime, KEPT.0).await.map_err(|why| format!("could not be read: {why}"))?;
        // Bytes of its own, which no client's stream shares.
        Ok((headers.get("content-type").unwrap_or(HTML.into()), Blob::new(body.to_vec())))
    }
}
