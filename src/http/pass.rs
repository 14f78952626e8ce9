//! Requests that go to the origin as their clients sent them: bypasses, writes, and pages that cannot be shared.
//!
//! The runtime sends these itself, so that their bodies, and a WebSocket, never leave it.

use super::{
    Directives, Exchange, File, Forward, Outgoing, Proxy, Response, Shape, Step, Target, Visitor,
    cache_status, files::can_be_sliced, judge, outage, target::client_of, upstream::hide_secrets,
};
use crate::{
    cache::{Pass, PassMarker},
    flight::Verdict,
    gate::{Claim, Gate, Permit, Purpose},
    model::{Bypass, Cause, Failure, Fields, Miss, Outcome, PARTIAL, Reason, Trace, Url, digits},
    platform::{Runtime, within},
    policy::{Span, Time},
    settings::Rule,
};
use std::rc::Rc;

/// The largest request body that is waited for. Any other is an upload.
const SMALL_BODY: usize = 64 << 10;
/// How long one of unknown length is waited for, under a limit.
const UNANNOUNCED_BODY: Span = Span(500);

/// Why a request goes to the origin as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    /// It is of a kind that skips the cache.
    Bypass(Bypass),
    /// No answer that others get would serve it.
    Unshared(Pass),
}

/// A request that is on its way to the origin, with its slot at the gate.
pub struct Passing {
    proxy: Proxy,
    runtime: Runtime,
    request: Rc<dyn Forward>,
    rule: Rc<Rule>,
    why: Why,
    permit: Option<Permit>,
    sent: Time,
}

impl Proxy {
    pub(super) fn pass(&self, runtime: &Runtime, request: Rc<dyn Forward>, why: Why) -> Step {
        let cache = &self.cache;
        cache.report_if_due(runtime);
        let url = Url::split(request.url());
        let rule = cache.settings.rule(url.host(), url.path).clone();
        let gate = cache.gates.get(&rule.origin.name).clone();
        let (proxy, runtime, sent) = (self.clone(), runtime.clone(), runtime.now());
        let mut passing = Passing { proxy, runtime, request, rule, why, permit: None, sent };
        if passing.rule.uncapped {
            return Step::Send(passing);
        }
        let has_body =
            !matches!(passing.request.method(), "GET" | "HEAD") && passing.request.post().is_none();
        passing.permit = (!has_body).then(|| gate.try_enter(&passing.runtime, &passing.claim())).flatten();
        if passing.permit.is_some() {
            return Step::Send(passing);
        }
        Step::Wait(Box::pin(async move {
            let is_upload = has_body && !passing.await_body(&gate).await;
            match gate.enter(&passing.runtime, passing.claim()).await {
                Ok(permit) => {
                    if is_upload {
                        let arrived = permit.has_slot().then(|| passing.request.watch_body()).flatten();
                        permit.upload(&passing.runtime, arrived);
                    }
                    Step::Send(Passing { permit: Some(permit), sent: passing.runtime.now(), ..passing })
                }
                Err(refusal) => {
                    let (response, trace) = passing.failed(&refusal);
                    Step::Answer(response, trace)
                }
            }
        }))
    }
}

impl Passing {
    fn claim(&self) -> Claim<'_> {
        let (url, client) = (self.request.url(), client_of(&*self.request));
        Claim { url, client, priority: self.rule.priority, purpose: Purpose::Client }
    }

    /// Lets a small body arrive before its request takes a slot, so that a slow client holds none. Says whether it has.
    async fn await_body(&self, gate: &Gate) -> bool {
        let patience = match self.request.header("content-length").as_deref().and_then(digits) {
            Some(0) => return true,
            Some(length) if length > SMALL_BODY as u64 => return false,
            Some(_) => self.rule.origin.timeout,
            // It may be a stream that must not be held up.
            None if gate.is_limited(self.runtime.now()) => UNANNOUNCED_BODY,
            None => Span::ZERO,
        };
        let Some(body) = self.request.copy_body() else { return true };
        let whole = within(&*self.runtime, patience, body.collect(&*self.runtime, SMALL_BODY)).await;
        whole.is_some_and(|whole| whole.is_ok())
    }

    /// Whether it holds a slot, which must not come free while the origin still has the request.
    pub fn has_slot(&self) -> bool {
        self.permit.as_ref().is_some_and(Permit::has_slot)
    }

    /// What to send.
    pub fn outgoing(&self) -> Outgoing {
        Outgoing {
            uses_zone_cache: self.uses_zone_cache(),
            ..Outgoing::as_sent(self.proxy.upstream(&self.rule), &self.rule, &*self.request)
        }
    }

    /// What Herdgate will not store for want of a lifetime, or for its size, is left to the zone's cache.
    fn uses_zone_cache(&self) -> bool {
        let Why::Unshared(Pass(_, Some(PassMarker { reason, .. }))) = self.why else {
            return self.why == Why::Bypass(Bypass::ZoneCache);
        };
        let fetcher = || self.proxy.fetcher(&self.runtime, self.request.clone(), Purpose::Client);
        reason.suits_the_zone() && fetcher().is_ok_and(|fetcher| fetcher.suits_the_zone())
    }

    /// How long to wait for the headers. A write is never timed out: the client would be told that it failed, and the
    /// origin might still carry it out.
    pub fn timeout(&self) -> Option<Span> {
        (matches!(self.request.method(), "GET" | "HEAD") || self.request.post().is_some())
            .then_some(self.rule.origin.timeout)
    }

    /// The response for a request that got none from the origin.
    pub fn unanswered(self, cause: Cause) -> (Response, Trace) {
        let failure = Failure::new(cause);
        self.note(Some(&failure));
        self.failed(&failure)
    }

    /// Finishes the headers of the origin's response, and gives up the slot, so that no slow client holds it. Gives a
    /// response of its own if a stale copy stands in for an outage.
    pub fn answered(self, status: u16, headers: &mut dyn Fields) -> (Option<Response>, Trace) {
        let failure = outage(status);
        self.note(failure.as_ref());
        if let Some((response, trace)) = failure.as_ref().and_then(|_| self.stand_in()) {
            return (Some(response), trace);
        }
        self.proxy.upstream(&self.rule).receive(headers, self.request.url());
        hide_secrets(&self.rule.origin, headers);
        let trace = match (self.why, failure) {
            (Why::Bypass(bypass), _) => Trace::Bypassed(bypass),
            (Why::Unshared(Pass(miss, _)), Some(failure)) => Trace::Failed(miss, Some(status), failure.cause),
            (Why::Unshared(pass), None) => {
                Trace::Unstored(pass.0, status, self.review(pass, status, headers))
            }
        };
        headers.append("cache-status", &cache_status(trace, None));
        self.proxy.count(self.runtime.now(), &*self.request, trace, headers);
        if !is_safe(self.request.method()) && status < 400 && self.why == Why::Bypass(Bypass::Method) {
            self.invalidate(headers);
        }
        (None, trace)
    }

    fn note(&self, failure: Option<&Failure>) {
        let Passing { proxy, runtime, request, sent, .. } = self;
        let purpose = if matches!(self.why, Why::Bypass(_)) { "bypass" } else { "pass" };
        proxy.cache.telemetry.origin_answered(
            &**runtime,
            purpose,
            failure.map(|it| it.cause),
            *sent,
            request.url(),
        );
        proxy.cache.telemetry.count_for_origin(
            &self.rule.origin.name,
            failure.map(|it| it.cause),
            *sent,
            runtime.now(),
        );
        let failure = failure.filter(|_| request.speaks_for_origin());
        self.permit.iter().for_each(|permit| permit.answered(runtime, failure));
    }

    fn failed(&self, failure: &Failure) -> (Response, Trace) {
        self.stand_in().unwrap_or_else(|| {
            let trace = match self.why {
                Why::Bypass(bypass) => Trace::Bypassed(bypass),
                Why::Unshared(Pass(miss, _)) => Trace::Failed(miss, None, failure.cause),
            };
            self.proxy.count_failed(self.runtime.now(), &*self.request, trace, failure.cause);
            (self.proxy.failure(&*self.request, failure, trace), trace)
        })
    }

    fn stand_in(&self) -> Option<(Response, Trace)> {
        let (Passing { proxy, runtime, request, .. }, Why::Unshared(Pass(Miss::Stale, _))) = (self, self.why)
        else {
            return None;
        };
        let fetcher = proxy.fetcher(runtime, request.clone(), Purpose::Client).ok()?;
        let Outcome { trace, result } = proxy.cache.stand_in(runtime, fetcher.lookup.clone(), fetcher)?;
        let content = result.ok().filter(|content| content.status != PARTIAL)?;
        let shape = Shape::choose(&**request, content.status, &content.headers, None)?;
        let response = Response::new(content, &shape, trace, request.method() == "HEAD", runtime.now());
        proxy.count_served(runtime.now(), &**request, trace, &response);
        Some((response, trace))
    }

    /// Says why this answer is not stored, and renews or lifts the marker that sent its request here.
    fn review(&self, Pass(_, marker): Pass, status: u16, fields: &dyn Fields) -> Reason {
        let Passing { proxy, runtime, request, rule, sent, .. } = self;
        let judged = || {
            let (secrets, headers) = (&Visitor { request: &**request, rule }.secrets(), &fields.to_headers());
            judge(Exchange {
                rule,
                secrets,
                status,
                headers,
                tags: &[],
                sent: *sent,
                received: runtime.now(),
            })
        };
        // Most answers here say `private`, and need no more reading.
        let is_private = rule.force_ttl.is_none()
            && Directives::parse(&fields.get("cache-control").unwrap_or_default()).private;
        let reason = match if is_private { Verdict::Uncacheable(Reason::Private, None) } else { judged() } {
            Verdict::Inconclusive(reason) => return reason,
            Verdict::Uncacheable(reason, _) => reason,
            Verdict::Outage(..) => return Reason::Status,
            // The zone may have added the lifetime itself. The marker is left to run out, and a fill then asks the origin.
            Verdict::Shared(_)
                if let Some(marker) =
                    marker.filter(|_| self.uses_zone_cache() && is_from_the_zone(fields)) =>
            {
                return marker.reason;
            }
            Verdict::Shared(_) if self.is_file(status, fields) => Reason::Marker,
            Verdict::Shared(_) => match fields.get("content-length").as_deref().and_then(digits) {
                Some(length) if length > proxy.cache.settings.max_object as u64 => Reason::TooLarge,
                // Only its end would tell, so the marker is left to run out.
                None if let Some(PassMarker {
                    reason: reason @ (Reason::TooLarge | Reason::TooSlow),
                    ..
                }) = marker =>
                {
                    return reason;
                }
                _ => Reason::Marker,
            },
        };
        match marker {
            Some(marker) if reason == Reason::Marker => {
                proxy.cache.lift(
                    runtime,
                    marker,
                    &Target::of_url(&proxy.cache.settings, request.url()).url,
                    rule,
                );
            }
            Some(marker) if reason == marker.reason => proxy.cache.renew(marker, runtime.now()),
            _ => {}
        }
        reason
    }

    fn is_file(&self, status: u16, fields: &dyn Fields) -> bool {
        can_be_sliced(&*self.request)
            && File::of_response(status, &fields.to_headers(), &self.proxy.cache.settings).is_some()
    }

    /// RFC 9111 section 4.4.
    fn invalidate(&self, headers: &dyn Fields) {
        let (cache, own) = (&self.proxy.cache, self.request.url());
        let named = ["location", "content-location"]
            .map(|name| Url::split(own).resolve_on_origin(&headers.get(name)?));
        for url in named.iter().flatten().map(String::as_str).filter(|url| *url != own).chain([own]) {
            let Target { rule, url, .. } = Target::of_url(&cache.settings, url);
            if !rule.bypass && !rule.zone_cache {
                cache.invalidate(
                    &self.runtime,
                    &url,
                    rule,
                    rule.key_headers.iter().any(|name| rule.is_secret(name)),
                );
            }
        }
    }
}

fn is_from_the_zone(fields: &dyn Fields) -> bool {
    fields.get("cf-cache-status").is_some_and(|status| !matches!(&*status, "DYNAMIC" | "BYPASS"))
}

fn is_safe(method: &str) -> bool {
    matches!(method, "GET" | "HEAD" | "OPTIONS" | "TRACE" | "PROPFIND" | "REPORT" | "SEARCH" | "QUERY")
}
