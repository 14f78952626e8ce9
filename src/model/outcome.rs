//! What happened to a request, and why. These names feed `Cache-Status`, the metrics and the demo.

use super::Headers;
use crate::{
    platform::Body,
    policy::{Span, Windows},
};
use serde::{Deserialize, Serialize};
use std::{fmt, rc::Rc};

/// Declares an enum whose variants each have a public name.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $label:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            /// The name in `Cache-Status` and in the metrics.
            pub fn name(self) -> &'static str {
                match self { $($name::$variant => $label,)* }
            }
        }
    };
}

named! {
    /// Where a hit came from.
    Tier {
        /// This isolate.
        Memory = "memory",
        /// The Cache API.
        DataCentre = "cache-api",
        /// Workers KV.
        Kv = "kv",
        /// A shard or one of its replicas.
        Shield = "shield",
    }
}

named! {
    /// Why an entry that is not fresh was served.
    Staleness {
        /// It is within its stale-while-revalidate window.
        Revalidating = "stale-while-revalidate",
        /// A soft purge covers it.
        SoftPurged = "soft-purged",
        /// The origin failed within its stale-if-error window.
        OnError = "stale-if-error",
    }
}

named! {
    /// Why a request went towards the origin: the `fwd` of RFC 9211.
    Miss {
        /// Nothing is stored for the URL.
        Uri = "uri-miss",
        /// Nothing is stored for this variant.
        Vary = "vary-miss",
        /// What is stored has expired or was purged.
        Stale = "stale",
        /// What is stored is not open to this request.
        Request = "request",
    }
}

named! {
    /// Why an answer is not stored or shared.
    Reason {
        /// `Cache-Control: private`.
        Private = "private",
        /// `Cache-Control: no-store`.
        NoStore = "no-store",
        /// It sets a cookie.
        SetCookie = "set-cookie",
        /// `Vary: *`.
        VaryStar = "vary-star",
        /// Neither the origin nor a rule gave it a lifetime.
        NoLifetime = "no-lifetime",
        /// Its lifetime is zero, so every use needs the origin's word.
        NoCache = "no-cache",
        /// The request had credentials, and the origin did not open the answer to others.
        Credentials = "credentials",
        /// The request had cookies, and the origin did not open the answer to others. The same answer to a fetch
        /// without them could be stored, and would be open to this request.
        Cookies = "cookies",
        /// Its status is never stored.
        Status = "status",
        /// It is an event stream.
        EventStream = "event-stream",
        /// The body is over `max_object`.
        TooLarge = "too-large",
        /// It was to be a slice of a file that the origin no longer has.
        Changed = "changed",
        /// The body took longer than `origin.timeout`.
        TooSlow = "too-slow",
        /// Other fills have taken up this isolate's `memory`.
        NoRoom = "no-room",
        /// The key was marked uncacheable, so the request went out as the client sent it.
        Marker = "marker",
        /// The request had cookies, and not even the answer to a fetch without them would be open to it.
        ClosedToCookies = "cookies",
        /// It is not a whole GraphQL answer without errors.
        GraphQlErrors = "graphql-errors",
        /// The request had ignored cookies or parameters. The same answer to a fetch without them could be stored.
        Ignored = "ignored",
    }
}

impl Reason {
    /// Whether a second fill, which carries less, can make the shared copy.
    pub fn calls_for_less(self) -> bool {
        matches!(self, Reason::Cookies | Reason::Ignored)
    }

    /// Whether Cloudflare's own cache may keep such an answer, as it does on a zone without Herdgate.
    pub fn suits_the_zone(self) -> bool {
        matches!(self, Reason::NoLifetime | Reason::TooLarge)
    }
}

named! {
    /// Why a request skipped the cache.
    Bypass {
        /// It is neither GET nor HEAD, nor a read by POST.
        Method = "method",
        /// A rule's `bypass`.
        Rule = "rule",
        /// A rule's `zone_cache`.
        ZoneCache = "zone-cache",
        /// A rule's `bypass_cookies`.
        Cookie = "cookie",
        /// A rule's `bypass_query`.
        Query = "query",
        /// It asks for another protocol, such as WebSocket.
        Upgrade = "upgrade",
        /// It asks for a range that no stored body can give.
        Range = "range",
        /// It has a condition that only the origin may judge, and nothing is stored.
        Precondition = "precondition",
        /// The settings are invalid.
        Settings = "settings",
        /// It is a read by POST whose body is too large to be a key, or has been read already.
        Body = "body",
    }
}

named! {
    /// Why there is no answer.
    Cause {
        /// The origin could not be reached, or broke off.
        Unreachable = "origin-unreachable",
        /// The origin did not answer in time.
        Timeout = "origin-timeout",
        /// The origin answered with an outage, or the closure failed.
        Error = "origin-error",
        /// The queue for the origin is full or too slow.
        OverBudget = "over-budget",
        /// The breaker is open.
        BreakerOpen = "breaker-open",
    }
}

/// A failure that is safe to show to everyone who waited.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// What kind of failure it is.
    pub cause: Cause,
    /// One plain sentence.
    pub message: String,
    /// How long until another attempt makes sense.
    pub retry_after: Option<Span>,
    /// The origin's own error, if anyone may see it.
    pub page: Option<Rc<ErrorPage>>,
}

/// An error that the origin sent to an anonymous request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorPage {
    /// The status code.
    pub status: u16,
    /// The headers.
    pub headers: Headers,
    /// The body, as the origin encoded it.
    pub body: Vec<u8>,
}

/// Whether a status stands for an answer that never came from the origin. 508 is this Worker finding its own request,
/// and 520 to 530 are Cloudflare's.
pub fn is_unreached(status: u16) -> bool {
    matches!(status, 508 | 520..=530)
}

impl Failure {
    /// A failure with nothing to add to its cause.
    pub fn new(cause: Cause) -> Failure {
        let message = match cause {
            Cause::Unreachable => "The origin could not be reached.",
            Cause::Timeout => "The origin did not answer in time.",
            Cause::Error => "The origin answered with an error.",
            Cause::OverBudget => "The origin is at its limit, and too many requests are waiting for it.",
            Cause::BreakerOpen => "The origin is failing, and is being left alone to recover.",
        };
        Failure { cause, message: message.to_owned(), retry_after: None, page: None }
    }

    /// The refusal of a fill that found no slot in time.
    pub fn over_budget() -> Failure {
        Failure::new(Cause::OverBudget).retry_after(Span::secs(2))
    }

    /// The same failure, with a time to wait.
    pub fn retry_after(self, span: Span) -> Failure {
        Failure { retry_after: Some(span), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// How a request was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trace {
    /// With a fresh entry.
    Hit(Tier),
    /// With an entry that is not fresh.
    Stale(Staleness),
    /// By its own fetch, which had this status and is stored.
    Stored(Miss, u16),
    /// By another request's fetch.
    Collapsed(Miss),
    /// By its own fetch, which had this status and is not stored.
    Unstored(Miss, u16, Reason),
    /// With the origin's error of this status, or with ours.
    Failed(Miss, Option<u16>, Cause),
    /// Without the cache.
    Bypassed(Bypass),
}

impl Trace {
    /// The outcome and its detail, as metric labels.
    pub fn labels(self) -> [&'static str; 2] {
        match self {
            Trace::Hit(tier) => ["hit", tier.name()],
            Trace::Stale(staleness) => ["stale", staleness.name()],
            Trace::Stored(miss, _) => ["stored", miss.name()],
            Trace::Collapsed(miss) => ["collapsed", miss.name()],
            Trace::Unstored(_, _, reason) => ["uncacheable", reason.name()],
            Trace::Failed(_, _, cause) => ["error", cause.name()],
            Trace::Bypassed(bypass) => ["bypass", bypass.name()],
        }
    }
}

/// A response, before it is fitted to its request's conditions, range and codings.
pub struct Content {
    /// The status code.
    pub status: u16,
    /// The headers.
    pub headers: Headers,
    /// The body.
    pub body: Body,
    /// The windows of the entry that it is, if it is one.
    pub windows: Option<Windows>,
}

/// The result of a read.
pub struct Outcome {
    /// What happened.
    pub trace: Trace,
    /// What to answer with.
    pub result: Result<Content, Failure>,
}
