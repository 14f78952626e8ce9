//! Requests to the origin, as changes to the client's own.

use super::{Incoming, Upstream, coding, conditional, cookies, upstream::HOP_BY_HOP};
use crate::{
    model::{Headers, Url, members},
    settings::{CookieRole, Origin, Rule},
};
use std::{ops::Range, rc::Rc};

/// Lists the hosts that a request has passed through.
const LOOP: &str = "herdgate-loop";

/// What would make a fill answer one client's question instead of everyone's.
const NOT_IN_A_FILL: [&str; 9] = [
    "if-match",
    "if-none-match",
    "if-modified-since",
    "if-unmodified-since",
    "if-range",
    "range",
    "cache-control",
    "pragma",
    "content-length",
];

/// Whether some frameworks take this header over the request's URL or method, which would poison the key.
pub(super) fn redirects_a_fill(name: &str) -> bool {
    matches!(
        name,
        "x-original-url"
            | "x-rewrite-url"
            | "x-host"
            | "x-http-method-override"
            | "x-http-method"
            | "x-method-override"
    )
}

/// Whether this header is a proxy's word on where a request came from.
pub(super) fn is_forwarding(name: &str) -> bool {
    name == "forwarded" || name.starts_with("x-forwarded-")
}

/// A request to the origin. Redirects are never followed, and bodies are never decoded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outgoing {
    /// The origin, whose `headers` the runtime sets last of all.
    pub origin: Rc<Origin>,
    /// The URL at the origin.
    pub url: String,
    /// Whether it is a plain GET or a read by POST, or else has the client's method and body.
    pub is_fill: bool,
    /// Whether Cloudflare's own cache may answer it, and keep the answer.
    pub uses_zone_cache: bool,
    /// The client's headers to leave out.
    pub remove: Vec<String>,
    /// The headers to set after that.
    pub set: Vec<(&'static str, String)>,
}

/// Whether `request` is one that this Worker sent to its origin.
pub(super) fn has_looped(request: &dyn Incoming) -> bool {
    request
        .header(LOOP)
        .is_some_and(|hosts| members(&hosts).any(|host| host == Url::split(request.url()).authority()))
}

impl Outgoing {
    /// The client's request for the public `url`, with our forwarding headers in place of any that it sent.
    fn new(
        (upstream, origin): (&Upstream, &Rc<Origin>),
        request: &dyn Incoming,
        url: &str,
        drops: impl Fn(&str) -> bool,
    ) -> Outgoing {
        let public = Url::split(url);
        let names = request.header_names();
        let has = |wanted: &str| names.contains(&wanted).then(|| request.header(wanted)).flatten();
        let mut set = vec![
            ("x-forwarded-host", public.authority().to_owned()),
            ("x-forwarded-proto", public.scheme().to_owned()),
        ];
        set.extend(has("cf-connecting-ip").map(|address| ("x-forwarded-for", address)));
        if *upstream != Upstream::Direct {
            set.push((
                LOOP,
                has(LOOP).map_or(public.authority().to_owned(), |hosts| {
                    format!("{hosts}, {}", public.authority())
                }),
            ));
        }
        // Many origins and firewalls refuse a request with no User-Agent, and Herdgate's own requests have none.
        if names.is_empty() {
            set.push(("user-agent", "herdgate".into()));
        }
        let websocket = has("upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket"));
        // `Expect` has been met: a Worker sends the body on without waiting.
        let is_removed = |name: &&str| {
            let hop_by_hop =
                HOP_BY_HOP.contains(name) && !(websocket && matches!(*name, "upgrade" | "connection"));
            hop_by_hop || is_forwarding(name) || *name == "expect" || drops(name)
        };
        let remove = names.iter().copied().filter(is_removed).map(str::to_owned).collect();
        Outgoing {
            origin: origin.clone(),
            url: upstream.locate(url),
            is_fill: false,
            uses_zone_cache: false,
            remove,
            set,
        }
    }

    /// The request as the client sent it.
    pub fn as_sent(upstream: &Upstream, rule: &Rule, request: &dyn Incoming) -> Outgoing {
        let mut outgoing = Outgoing::new((upstream, &rule.origin), request, request.url(), |_| false);
        outgoing
            .set
            .push(("accept-encoding", request.accept_encoding().unwrap_or_else(|| "identity".into())));
        outgoing
    }

    /// A request for the whole of `url`, conditional on the `stored` headers.
    pub(super) fn fill(
        upstream: &Upstream,
        request: &dyn Incoming,
        (url, rule): (&str, &Rule),
        stored: Option<&Headers>,
        anonymous: bool,
    ) -> Outgoing {
        let drops = |name: &str| {
            NOT_IN_A_FILL.contains(&name)
                || redirects_a_fill(name)
                || name == "cookie"
                || (anonymous && rule.is_secret(name))
        };
        let mut outgoing =
            Outgoing { is_fill: true, ..Outgoing::new((upstream, &rule.origin), request, url, drops) };
        let carried: &[_] =
            if anonymous { &[CookieRole::Keyed] } else { &[CookieRole::Keyed, CookieRole::Personal] };
        let cookie = request.header("cookie").and_then(|header| cookies::keep(&header, rule, carried));
        outgoing.set.extend(cookie.map(|cookie| ("cookie", cookie)));
        outgoing.set.push(("accept-encoding", coding::FILL_ACCEPTS.into()));
        outgoing.set.extend(
            stored
                .into_iter()
                .flat_map(conditional::validators)
                .map(|(name, value)| (name, value.to_owned())),
        );
        outgoing
    }

    /// The same request for some of the bytes. There is no `If-Range`: the answer names its validator anyway, and a
    /// changed file would be sent whole.
    pub(super) fn of_range(mut self, range: Option<&Range<usize>>) -> Outgoing {
        self.set.extend(range.map(|range| ("range", format!("bytes={}-{}", range.start, range.end - 1))));
        self
    }
}
