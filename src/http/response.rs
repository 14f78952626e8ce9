//! From what the cache has to what one client gets: conditions, ranges, codings, `Age` and `Cache-Status`.

use super::{Incoming, coding, conditional, range};
use crate::{
    model::{Bypass, Cause, Content, Failure, Fields, Headers, Staleness, Trace, members},
    platform::{Blob, Body},
    policy::{Span, Time},
};
use std::ops::Range;

/// How a response is fitted to one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    /// As it is.
    Whole,
    /// With its coding undone by the decoder of this name.
    Decoded(&'static str),
    /// As a 304.
    NotModified {
        /// Whether the client knows the response by a weak tag, as it does if it got it decoded.
        weak: bool,
    },
    /// As a 206 of these bytes, or as a 416 if there are none.
    Part(Range<usize>),
}

impl Shape {
    /// How much it takes of a stored body of `length` bytes.
    pub(super) fn bytes(&self, length: usize) -> usize {
        match self {
            Shape::Whole | Shape::Decoded(_) => length,
            Shape::NotModified { .. } => 0,
            Shape::Part(range) => range.len(),
        }
    }

    /// The shape for `request`, or `None` if it asks for a range that is not at hand.
    /// `length` is that of the body, if all of it is at hand.
    pub fn choose(
        request: &dyn Incoming,
        status: u16,
        headers: &Headers,
        length: Option<usize>,
    ) -> Option<Shape> {
        if status == 200
            && request.post().is_none()
            && let Some(weak) = conditional::not_modified(request, headers)
        {
            return Some(Shape::NotModified { weak });
        }
        let decoder = coding::decoder_for(request, headers);
        let whole = decoder.map_or(Shape::Whole, Shape::Decoded);
        let Some(field) = request.header("range").filter(|_| status == 200 && request.method() == "GET")
        else {
            return Some(whole);
        };
        // `If-Match` guards a resumed download, so it must not be ignored here.
        if decoder.is_some() || !range::is_of_bytes(&field) || conditional::is_for_the_origin(request) {
            return None;
        }
        if !conditional::range_applies(request, headers) {
            return Some(whole);
        }
        Some(range::select(&field, length?).filter(|_| length != Some(0)).map_or(whole, Shape::Part))
    }
}

/// A response for the client.
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The headers.
    pub headers: Headers,
    /// The body, unless the status or the method allows none.
    pub body: Option<Body>,
    /// The decoder that the body must pass through on its way out.
    pub decoder: Option<&'static str>,
}

impl Response {
    /// A body over this size goes out piece by piece: the runtime would keep a copy of all of it for each slow client.
    pub const LARGE: usize = 1 << 20;

    /// `content` in `shape`, with the headers that say what happened. A HEAD request gets no body.
    pub fn new(mut content: Content, shape: &Shape, trace: Trace, is_head: bool, now: Time) -> Response {
        if let (Shape::Part(_), Some(length)) = (shape, content.body.length()) {
            content.headers.set("content-length", &length.to_string());
        }
        content.body = match (shape, content.body) {
            (Shape::Part(range), Body::Whole(whole)) if range.len() <= Response::LARGE => {
                Body::Whole(whole.slice(range.clone()))
            }
            (Shape::Part(range), body) => body.cut(range.clone()),
            (_, Body::Whole(whole)) if whole.len() > Response::LARGE => Body::Whole(whole).in_pieces(),
            (_, body) => body,
        };
        Response::of_part(content, shape, trace, is_head, now)
    }

    /// The same for a body that is cut to `shape` already, while `Content-Length` is still that of the whole.
    pub(super) fn of_part(
        content: Content,
        shape: &Shape,
        trace: Trace,
        is_head: bool,
        now: Time,
    ) -> Response {
        let Content { mut status, mut headers, body, windows } = content;
        vary_on_coding(&mut headers);
        let length = body.length();
        let mut decoder = None;
        match (shape, &body) {
            (Shape::NotModified { weak }, _) => {
                status = 304;
                if *weak {
                    weaken_tag(&mut headers);
                }
                headers.retain(|name| {
                    !matches!(
                        name,
                        "content-type" | "content-length" | "content-encoding" | "content-language"
                    )
                });
            }
            (Shape::Decoded(name), _) => {
                decoder = (length != Some(0)).then_some(*name);
                describe_decoded(&mut headers);
            }
            (Shape::Part(range), _) => {
                let total = headers.get("content-length").unwrap_or_default();
                let span =
                    if range.is_empty() { "*".into() } else { format!("{}-{}", range.start, range.end - 1) };
                status = if range.is_empty() { 416 } else { 206 };
                headers.retain(|name| !describes_these_bytes(name));
                if range.is_empty() {
                    headers.retain(|name| {
                        !name.starts_with("content-") && !name.ends_with("cache-control") && name != "expires"
                    });
                }
                headers.set("content-range", &format!("bytes {span}/{total}"));
            }
            (_, Body::Whole(whole)) if is_head && windows.is_some() => {
                headers.set("content-length", &whole.len().to_string())
            }
            (_, Body::Whole(_)) if !is_head => headers.remove("content-length"),
            _ => {}
        }
        if let (Some(length), Body::Stream(_), Shape::Whole | Shape::Part(_)) = (length, &body, shape) {
            headers.set("content-length", &length.to_string());
        }
        if let Some(windows) = windows {
            headers.set("age", &windows.age(now).to_string());
        }
        headers.append("cache-status", &cache_status(trace, windows.map(|windows| windows.ttl(now))));
        let has_body = !is_head && !matches!(status, 204 | 205 | 304);
        Response { status, headers, body: has_body.then_some(body), decoder }
    }

    /// A response of our own that nothing may store. `detail` names it in `Cache-Status`.
    pub fn own(status: u16, content_type: &str, text: String, detail: &str) -> Response {
        let cache_status = format!("herdgate; detail={detail}");
        let headers = [
            ("content-type", content_type),
            ("cache-control", "no-store"),
            ("x-content-type-options", "nosniff"),
            ("cache-status", &cache_status),
        ];
        Response {
            status,
            headers: headers.into_iter().collect(),
            body: Some(Body::Whole(Blob::new(text.into_bytes()))),
            decoder: None,
        }
    }

    /// Our error for a request that got no answer.
    pub fn failure(failure: &Failure, trace: Trace) -> Response {
        let retry_after = failure.retry_after.filter(|span| *span > Span::ZERO);
        let status = match failure.cause {
            Cause::Unreachable => 502,
            Cause::Timeout => 504,
            Cause::Error | Cause::OverBudget | Cause::BreakerOpen => 503,
        };
        let mut response =
            Response::own(status, "text/plain; charset=utf-8", format!("{failure}\n"), failure.cause.name());
        let why = match trace {
            Trace::Bypassed(_) => format!("herdgate; fwd=bypass; detail={}", failure.cause.name()),
            _ => cache_status(trace, None),
        };
        response.headers.set("cache-status", &why);
        if retry_after.is_some() || status == 503 {
            response.headers.set("retry-after", &retry_after.map_or(1, Span::ceil_secs).to_string());
        }
        response
    }
}

/// Tells caches further on that another client may get another coding.
fn vary_on_coding(headers: &mut Headers) {
    let varies =
        |field: &str| members(field).any(|name| name == "*" || name.eq_ignore_ascii_case("accept-encoding"));
    if headers.value("content-encoding").is_some() && !headers.value("vary").is_some_and(varies) {
        headers.append("vary", "Accept-Encoding");
    }
}

/// Turns the headers of an encoded body into those of the decoded one.
pub(super) fn describe_decoded(headers: &mut Headers) {
    vary_on_coding(headers);
    headers.retain(|name| {
        !describes_these_bytes(name) && !matches!(name, "content-encoding" | "digest" | "repr-digest")
    });
    weaken_tag(headers);
}

fn describes_these_bytes(name: &str) -> bool {
    matches!(name, "content-length" | "content-md5" | "content-digest")
}

/// A strong tag names the stored bytes, so other bytes with the same meaning get its weak form.
fn weaken_tag(headers: &mut Headers) {
    if let Some(tag) = headers.get("etag").filter(|tag| tag.starts_with('"')) {
        headers.set("etag", &format!("W/{tag}"));
    }
}

/// Our member of `Cache-Status` (RFC 9211).
pub fn cache_status(trace: Trace, ttl: Option<i64>) -> String {
    let [_, detail] = trace.labels();
    // A soft purge ends an entry's freshness, whatever its lifetime has left.
    let ttl = ttl.map(|ttl| if matches!(trace, Trace::Stale(_)) { ttl.min(0) } else { ttl });
    let ttl = ttl.map(|ttl| format!("; ttl={ttl}")).unwrap_or_default();
    match trace {
        Trace::Stale(Staleness::OnError) => format!("herdgate; fwd=stale{ttl}; detail={detail}"),
        Trace::Hit(_) | Trace::Stale(_) => format!("herdgate; hit{ttl}; detail={detail}"),
        Trace::Stored(_, status) => format!("herdgate; fwd={detail}; fwd-status={status}; stored{ttl}"),
        Trace::Collapsed(_) => format!("herdgate; fwd={detail}; collapsed{ttl}"),
        Trace::Unstored(miss, status, _) | Trace::Failed(miss, Some(status), _) => {
            format!("herdgate; fwd={}; fwd-status={status}; detail={detail}", miss.name())
        }
        Trace::Failed(miss, None, _) => format!("herdgate; fwd={}; detail={detail}", miss.name()),
        Trace::Bypassed(Bypass::Method) => "herdgate; fwd=method".into(),
        Trace::Bypassed(_) => format!("herdgate; fwd=bypass; detail={detail}"),
    }
}
