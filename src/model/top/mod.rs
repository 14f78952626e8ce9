//! The last minutes of traffic: what is hot, what the origin was asked for, and why.
//!
//! Objects and isolates each fill a [`Top`] and hand it on with their counts, and the `journal` object merges them.

pub mod masks;
mod sampler;
mod sketch;
#[cfg(test)]
mod tests;

pub(super) use sampler::{Sampler, Thinning};

use crate::platform::{Span, Time};
use serde::{Deserialize, Serialize};
use sketch::{Sketch, Tally};

/// How far back the tables reach.
pub const TABLE_SPAN: Span = Span::secs(300);
/// How far back the timeline reaches.
pub const TIMELINE_SPAN: Span = Span::secs(900);
/// One step of the timeline.
pub const STEP: Span = Span::secs(10);
const MINUTE: Span = Span::secs(60);
/// Paths compete for their rows by time at the origin, with this much added for each request.
const REQUEST_MS: u64 = 100;

/// A kind of reason for a request to the origin. New ones go at the end, since the `journal` object stores them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Nobody had asked for the URL before.
    First,
    /// The stored copy had expired, was about to, or was purged.
    Expired,
    /// A parameter that marks a campaign or defeats caches made a new key.
    Campaign,
    /// A parameter of unknown meaning did.
    Parameter,
    /// A parameter that chooses the content, or names the visitor, did.
    Selector,
    /// A header in `Vary` that seldom changes the page made a new variant.
    Vary,
    /// One that does change it did.
    Negotiation,
    /// The request had a cookie of unknown meaning.
    Cookie,
    /// It had a cookie that holds a choice, such as a language.
    Preference,
    /// It had what looks like a session.
    Session,
    /// It had a credential, and the answer had a lifetime.
    Credential,
    /// The answer set a cookie.
    SetCookie,
    /// It set what looks like a session.
    SetSession,
    /// Its `Cache-Control` forbids sharing.
    Directive,
    /// It stated no lifetime.
    NoLifetime,
    /// It was a 404 or 410 that stated no lifetime.
    NotFound,
    /// It could not be stored for another reason.
    Unstorable,
    /// The request was neither GET nor HEAD.
    Method,
    /// It was a POST to a GraphQL endpoint.
    Graphql,
    /// It skipped the cache for another reason.
    Bypass,
    /// The origin failed.
    Failure,
    /// The answer set what looks like a CSRF token, or a cookie whose name is masked and could be one.
    SetToken,
}

/// A reason, and the name of the cookie, parameter, header or directive behind it, if there is one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding(pub Kind, pub String);

/// What one path has cost the origin.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    /// Requests.
    pub requests: u64,
    /// Their time until the headers.
    pub ms: u64,
    /// Why they were made.
    pub findings: Sketch<Finding, u64, 8>,
}

impl Tally for Cost {
    fn add(&mut self, other: Cost) {
        self.requests.add(other.requests);
        self.ms.add(other.ms);
        self.findings.merge(other.findings);
    }

    fn weight(&self) -> u64 {
        self.requests.saturating_mul(REQUEST_MS).saturating_add(self.ms)
    }
}

/// The tables for some stretch of time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tables {
    /// Requests from visitors, by URL.
    pub hot: Sketch<String, u64, 64>,
    /// The origin's work, by path.
    pub costly: Sketch<String, Cost, 48>,
    /// The reasons for it, over all paths.
    pub findings: Sketch<Finding, u64, 64>,
}

impl Tables {
    fn merge(&mut self, other: Tables) {
        self.hot.merge(other.hot);
        self.costly.merge(other.costly);
        self.findings.merge(other.findings);
    }
}

/// The totals for some stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Requests from visitors.
    pub requests: u64,
    /// Those that the gate turned away, with no stale copy to stand in.
    pub refused: u64,
    /// Requests to the origin.
    pub origin_requests: u64,
    /// Those that failed.
    pub origin_failures: u64,
    /// Their time until the headers.
    pub origin_ms: u64,
}

impl Totals {
    /// Adds `other` to these.
    pub fn merge(&mut self, other: Totals) {
        self.requests.add(other.requests);
        self.refused.add(other.refused);
        self.origin_requests.add(other.origin_requests);
        self.origin_failures.add(other.origin_failures);
        self.origin_ms.add(other.origin_ms);
    }
}

/// The newest periods that have anything in them, by their starts, oldest first.
type Periods<T> = Vec<(Time, T)>;

/// The period of `length` that holds `at`. Those more than `span` before it are dropped.
fn period<T: Default>(periods: &mut Periods<T>, at: Time, length: Span, span: Span) -> Option<&mut T> {
    let start = Time(at.0 - at.0.rem_euclid(length.0));
    if periods.last().is_some_and(|(newest, _)| start < *newest - span) {
        return None;
    }
    periods.drain(..periods.partition_point(|(other, _)| *other < start - span));
    let index = periods.partition_point(|(other, _)| *other < start);
    if periods.get(index).is_none_or(|(other, _)| *other != start) {
        periods.insert(index, (start, T::default()));
    }
    Some(&mut periods[index].1)
}

/// Recent traffic, in bounded memory. It holds no value that a visitor sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Top {
    #[cfg_attr(all(feature = "demo", not(feature = "workers")), serde(skip))]
    minutes: Periods<Tables>,
    #[cfg_attr(all(feature = "demo", not(feature = "workers")), serde(skip))]
    steps: Periods<Totals>,
    /// Each origin's milliseconds, by step.
    #[cfg_attr(all(feature = "demo", not(feature = "workers")), serde(skip))]
    origins: Periods<Sketch<String, u64, 64>>,
}

impl Top {
    fn tables_at(&mut self, at: Time) -> Option<&mut Tables> {
        period(&mut self.minutes, at, MINUTE, TABLE_SPAN)
    }

    /// Adds to the timeline.
    pub fn total(&mut self, at: Time, totals: Totals) {
        period(&mut self.steps, at, STEP, TIMELINE_SPAN).into_iter().for_each(|step| step.merge(totals));
    }

    /// Counts `requests` from visitors for `url`.
    pub fn requested(&mut self, at: Time, url: &str, requests: u64) {
        self.total(at, Totals { requests, ..Totals::default() });
        self.asked_for(at, url, requests);
    }

    /// The same for the tables alone.
    pub(super) fn asked_for(&mut self, at: Time, url: &str, requests: u64) {
        self.tables_at(at).into_iter().for_each(|tables| tables.hot.add(masks::url(url), requests));
    }

    /// Adds to the tables so many `requests` to the origin, of `ms` each.
    pub fn fetched(&mut self, at: Time, url: &str, ms: u64, requests: u64) {
        let cost = || Cost { requests, ms: ms.saturating_mul(requests), ..Cost::default() };
        self.tables_at(at).into_iter().for_each(|tables| tables.costly.add(masks::path(url), cost()));
    }

    /// Counts the time for which a request was at the origin called `name`.
    pub fn occupied(&mut self, at: Time, name: &str, ms: u64) {
        period(&mut self.origins, at, STEP, TABLE_SPAN)
            .into_iter()
            .for_each(|step| step.add(name.into(), ms));
    }

    /// Each origin's time in the step that begins at `start`. Over [`STEP`], that is its mean of requests in flight.
    pub fn occupancy(&self, start: Time) -> Vec<(&String, &u64)> {
        self.origins.iter().find(|(at, _)| *at == start).map_or(Vec::new(), |(_, step)| step.heaviest())
    }

    /// Notes why so many `requests` for `url` went to the origin.
    pub fn explain(&mut self, at: Time, url: &str, findings: Vec<Finding>, requests: u64) {
        let Some(tables) = self.tables_at(at).filter(|_| !findings.is_empty()) else { return };
        let mut cost = Cost::default();
        for finding in findings {
            cost.findings.add(finding.clone(), requests);
            tables.findings.add(finding, requests);
        }
        tables.costly.add(masks::path(url), cost);
    }

    /// Adds all that `other` holds.
    pub fn merge(&mut self, other: Top) {
        for (at, tables) in other.minutes {
            if let Some(own) = self.tables_at(at) {
                own.merge(tables);
            }
        }
        other.steps.into_iter().for_each(|(at, totals)| self.total(at, totals));
        for (at, step) in &other.origins {
            step.heaviest().into_iter().for_each(|(name, ms)| self.occupied(*at, name, *ms));
        }
    }

    /// When the tables start: at the whole minute [`TABLE_SPAN`] or a little more before `now`.
    pub fn since(now: Time) -> Time {
        Time(now.0 - now.0.rem_euclid(MINUTE.0)) - TABLE_SPAN
    }

    /// The tables [`since`](Top::since) then.
    pub fn tables(&self, now: Time) -> Tables {
        let mut all = Tables::default();
        let recent = self.minutes.iter().filter(|(start, _)| *start >= Top::since(now));
        recent.for_each(|(_, tables)| all.merge(tables.clone()));
        all
    }

    /// The steps of the last [`TIMELINE_SPAN`] that had any traffic, by their starts.
    pub fn timeline(&self, now: Time) -> impl Iterator<Item = (Time, Totals)> {
        self.steps.iter().copied().filter(move |(start, _)| *start >= now - TIMELINE_SPAN)
    }
}
