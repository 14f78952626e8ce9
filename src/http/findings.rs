//! Why a request reached the origin, down to the name of the cookie, parameter, header or directive.

use super::{Directives, Incoming, Proxy, Response, Target, Visitor, cookies, vary};
use crate::{
    model::{
        Bypass, Cause, Fields, Miss, Reason, Trace, Url, digits,
        top::{Finding, Kind, Totals, masks},
    },
    platform::Body,
    policy::Time,
    settings::{CookieRole, Rule, is_named_like_session, is_named_like_token},
};

/// The most names that one request is blamed on.
const NAMES: usize = 8;
/// Starts of the names of parameters that mark a campaign.
const CAMPAIGNS: [&str; 9] = ["utm_", "mtm_", "pk_", "mc_", "hsa_", "_hs", "_ga", "ga_", "srsltid"];
/// Parameters that say where a visitor came from, or are there to defeat caches.
const MARKS: [&str; 9] =
    ["ref", "referrer", "campaign", "_", "cb", "cachebust", "cachebuster", "nocache", "rand"];
/// Parameters that choose what the page shows.
const SELECTORS: &str = "q s p id query search term page offset limit cursor sort order orderby filter facet category cat tag \
    lang locale currency v ver version w h width height url format slug action preview _rsc";
/// Parts of the names of cookies that hold a choice.
const PREFERENCES: [&str; 7] = ["lang", "locale", "currency", "country", "region", "theme", "variant"];
/// Starts of the names of headers by which one URL gives different content.
const NEGOTIATED: [&str; 7] = ["accept", "rsc", "next-", "hx-", "x-inertia", "x-requested-with", "turbo-"];

impl Proxy {
    /// Counts a request that was answered with these `headers`, and notes why if it cost the origin one.
    pub(super) fn count(&self, now: Time, request: &dyn Incoming, trace: Trace, headers: &dyn Fields) {
        self.cache.count(trace);
        self.cache.telemetry.missed(now, || {
            let Target { url, rule, .. } = Target::of_url(&self.cache.settings, request.url());
            (url.into_owned(), Visitor { request, rule }.findings(trace, headers))
        });
    }

    /// Counts a request that was answered through the cache.
    pub(super) fn count_served(&self, now: Time, request: &dyn Incoming, trace: Trace, response: &Response) {
        match (trace, &response.body) {
            (Trace::Failed(_, _, cause), _) => return self.count_failed(now, request, trace, cause),
            (Trace::Hit(_) | Trace::Stale(_) | Trace::Collapsed(_), Some(body)) => {
                let whole = if let Body::Whole(whole) = body { Some(whole.len() as u64) } else { None };
                let announced = || digits(response.headers.value("content-length")?);
                self.cache.telemetry.spared(whole.or_else(announced).unwrap_or(0));
            }
            _ => {}
        }
        self.count(now, request, trace, &response.headers);
    }

    /// Counts a request that got no answer from the origin.
    pub(super) fn count_failed(&self, now: Time, request: &dyn Incoming, trace: Trace, cause: Cause) {
        let refused = matches!(cause, Cause::OverBudget | Cause::BreakerOpen).into();
        self.cache.count(trace);
        self.cache.telemetry.with_top(|top| {
            top.requested(now, &Target::of_url(&self.cache.settings, request.url()).url, 1);
            top.total(now, Totals { refused, ..Totals::default() });
        });
    }
}

fn one(kind: Kind, name: &str) -> Vec<Finding> {
    vec![Finding(kind, name.to_owned())]
}

/// Those of `findings` that are of the first of `kinds` that any is of.
fn first_of(kinds: &[Kind], findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let all: Vec<Finding> = findings.collect();
    let kind = kinds.iter().find(|kind| all.iter().any(|finding| finding.0 == **kind));
    all.into_iter().filter(|finding| Some(&finding.0) == kind).fold(Vec::new(), |mut kept, finding| {
        if kept.len() < NAMES && !kept.contains(&finding) {
            kept.push(finding);
        }
        kept
    })
}

/// A name that had to be masked may be a session's, and as a pattern it would cover more than was seen.
fn may_be_session(name: &str) -> bool {
    name.contains('*') || is_named_like_session(name)
}

impl Visitor<'_> {
    /// What made this request go to the origin, if `trace` says that it did. `headers` are those of its answer.
    pub fn findings(&self, trace: Trace, headers: &dyn Fields) -> Vec<Finding> {
        match trace {
            Trace::Bypassed(bypass) => self.bypassed(bypass),
            Trace::Stored(miss, _) => self.missed(miss, headers),
            Trace::Unstored(_, status, reason) => self.unstored(status, reason, headers),
            _ => Vec::new(),
        }
    }

    fn bypassed(&self, bypass: Bypass) -> Vec<Finding> {
        let (Visitor { request, rule }, url) = (self, Url::split(self.request.url()));
        let named = match bypass {
            Bypass::Method if request.method() == "POST" && url.path.contains("graphql") => {
                return one(Kind::Graphql, "");
            }
            Bypass::Method => return one(Kind::Method, &masks::name(request.method())),
            Bypass::Cookie => request.header("cookie").and_then(|header| {
                header
                    .split([';', ','])
                    .find(|pair| rule.bypass_cookies.matches(cookies::name(pair)))
                    .map(masks::pair_name)
            }),
            Bypass::Query => url
                .parameters()
                .find(|(name, _)| rule.bypass_query.matches(name))
                .map(|(_, pair)| masks::pair_name(pair)),
            _ => None,
        };
        one(Kind::Bypass, &named.map_or(bypass.name().into(), |name| [bypass.name(), " ", &name].concat()))
    }

    /// The answer was stored, so the question is why no earlier one would do.
    fn missed(&self, miss: Miss, headers: &dyn Fields) -> Vec<Finding> {
        let Visitor { request, rule } = self;
        if miss == Miss::Stale {
            return one(Kind::Expired, "");
        }
        let mut varied = match miss {
            Miss::Vary => vary::names(&headers.get("vary").unwrap_or_default(), rule).unwrap_or_default(),
            _ => Vec::new(),
        };
        varied.retain(|name| request.header(name).is_some());
        let personal =
            if varied.iter().any(|name| rule.is_secret(name)) { self.personal() } else { Vec::new() };
        if !personal.is_empty() {
            return personal;
        }
        let header = |name: &String| {
            let is_negotiated = NEGOTIATED.iter().any(|start| name.starts_with(start));
            Finding(if is_negotiated { Kind::Negotiation } else { Kind::Vary }, masks::name(name))
        };
        let headers = varied.iter().filter(|name| !rule.is_secret(name)).map(header);
        let kept = Url::split(request.url())
            .parameters()
            .filter(|(name, _)| !name.is_empty() && !rule.ignores_parameter(name));
        let all = headers.chain(kept.map(|(_, pair)| parameter(pair, rule))).chain(one(Kind::First, ""));
        first_of(
            &[Kind::Vary, Kind::Negotiation, Kind::Campaign, Kind::Parameter, Kind::Selector, Kind::First],
            all,
        )
    }

    /// The first obstacle to sharing the answer. No setting gets past a session, so that comes before all others.
    fn unstored(&self, status: u16, reason: Reason, headers: &dyn Fields) -> Vec<Finding> {
        let (personal, is_page) = (self.personal(), matches!(status, 200 | 203 | 301 | 308));
        let is_signed_in = personal.first().is_some_and(|finding| finding.0 == Kind::Session);
        match reason {
            Reason::Credentials => {
                let credentials = self.secrets().into_iter().filter(|name| name != "cookie");
                first_of(
                    &[Kind::Credential],
                    credentials.map(|name| Finding(Kind::Credential, masks::name(&name))),
                )
            }
            Reason::Cookies | Reason::ClosedToCookies | Reason::Marker if !personal.is_empty() => personal,
            Reason::Private | Reason::NoStore | Reason::NoCache | Reason::NoLifetime | Reason::SetCookie
                if is_signed_in =>
            {
                personal
            }
            Reason::SetCookie => {
                let set =
                    headers.cookies().into_iter().filter(|cookie| !cookies::is_harmless(cookie, self.rule));
                let finding = |name: String| match () {
                    () if name.contains('*') || is_named_like_token(&name) => Finding(Kind::SetToken, name),
                    () if is_named_like_session(&name) => Finding(Kind::SetSession, name),
                    () => Finding(Kind::SetCookie, name),
                };
                first_of(
                    &[Kind::SetToken, Kind::SetSession, Kind::SetCookie],
                    set.map(|cookie| finding(masks::pair_name(&cookie))),
                )
            }
            Reason::Private | Reason::NoStore if is_page => one(Kind::Directive, reason.name()),
            Reason::NoCache if is_page => {
                let is_named = Directives::parse(&headers.get("cache-control").unwrap_or_default()).no_cache;
                one(Kind::Directive, if is_named { "no-cache" } else { "max-age=0" })
            }
            Reason::Ignored => one(Kind::First, ""),
            Reason::NoLifetime if is_page => one(Kind::NoLifetime, ""),
            Reason::NoLifetime if matches!(status, 404 | 410) => one(Kind::NotFound, ""),
            Reason::Private | Reason::NoStore | Reason::NoCache | Reason::NoLifetime | Reason::Status => {
                one(Kind::Unstorable, &format!("status {status}"))
            }
            _ => one(Kind::Unstorable, reason.name()),
        }
    }

    /// What makes the request personal. Beside a session, its other cookies make no difference.
    pub fn personal(&self) -> Vec<Finding> {
        let Visitor { request, rule } = self;
        let header = request.header("cookie").unwrap_or_default();
        let is_personal =
            |pair: &&str| !pair.is_empty() && rule.cookie_role(cookies::name(pair)) == CookieRole::Personal;
        let cookies = header.split(';').map(str::trim).filter(is_personal).map(|pair| {
            let name = masks::pair_name(pair);
            let is_choice = PREFERENCES.iter().any(|part| name.to_ascii_lowercase().contains(part));
            match () {
                () if may_be_session(&name) => Finding(Kind::Session, name),
                () => Finding(if is_choice { Kind::Preference } else { Kind::Cookie }, name),
            }
        });
        let credentials = request.header_names().into_iter().filter(|name| rule.is_credential(name));
        let all = credentials.map(|name| Finding(Kind::Session, masks::name(name))).chain(cookies);
        first_of(&[Kind::Session, Kind::Cookie, Kind::Preference], all)
    }
}

fn parameter(pair: &str, rule: &Rule) -> Finding {
    let name = masks::pair_name(pair);
    let lower = name.to_ascii_lowercase();
    let is_selector =
        SELECTORS.split(' ').any(|other| other == lower) || lower.ends_with("_id") || lower.contains("sig");
    let kind = match () {
        () if may_be_session(&name) || rule.is_credential(&lower) => Kind::Selector,
        () if CAMPAIGNS.iter().any(|start| lower.starts_with(start)) || MARKS.contains(&&*lower) => {
            Kind::Campaign
        }
        () if is_selector => Kind::Selector,
        () => Kind::Parameter,
    };
    Finding(kind, name)
}
