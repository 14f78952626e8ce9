//! Whether a response may be stored, for whom, and for how long (RFC 9111 sections 3 and 4.2).

use super::{
    Directives, conditional, cookies,
    dates::{format_date, parse_age, parse_date, parse_retry_after},
    post, target, vary,
};
use crate::{
    flight::{Terms, Verdict},
    model::{Audience, Cause, Failure, Fields, Headers, Reason},
    policy::{Lifetime, Span, Time},
    settings::Rule,
};

/// A request and the head of its response.
#[derive(Clone, Copy)]
pub struct Exchange<'a> {
    /// The rule that covers the request.
    pub rule: &'a Rule,
    /// The [`secrets`](super::Visitor::secrets) that the origin saw: none, for an anonymous fetch.
    pub secrets: &'a [String],
    /// The response's status.
    pub status: u16,
    /// The response's headers.
    pub headers: &'a Headers,
    /// The response's tags.
    pub tags: &'a [String],
    /// When the request left.
    pub sent: Time,
    /// When the response came.
    pub received: Time,
}

/// The failure that a status stands for, if it is an outage and not an answer.
pub fn outage(status: u16) -> Option<Failure> {
    matches!(status, 429 | 500 | 502..=504 | 520..=530).then(|| Failure {
        message: format!("The origin answered with status {status}."),
        ..Failure::new(Cause::Error)
    })
}

/// What may be done with a response.
pub fn judge(exchange: Exchange<'_>) -> Verdict {
    let terms = terms(exchange);
    match (outage(exchange.status), terms) {
        (Some(failure), terms) => {
            let retry_after = exchange
                .headers
                .value("retry-after")
                .and_then(|text| parse_retry_after(text, exchange.received));
            Verdict::Outage(
                Failure { retry_after, ..failure },
                terms.ok().filter(|terms| terms.lifetime.is_servable()),
            )
        }
        (None, _) if matches!(exchange.status, 206 | 304 | 412 | 416) => {
            Verdict::Inconclusive(Reason::Status)
        }
        (None, Ok(terms)) if terms.lifetime.is_servable() => Verdict::Shared(terms),
        (None, Ok(terms)) => {
            let useful =
                terms.lifetime.revalidates || Directives::of(exchange.headers).stale_if_error.is_some();
            Verdict::Uncacheable(Reason::NoCache, useful.then_some(terms))
        }
        (None, Err(reason)) => Verdict::Uncacheable(reason, None),
    }
}

/// Takes the rule's `drop_set_cookies` out of an answer that is shared. One that is not stays whole: it is its
/// client's alone, and may be a form that is of no use without its session.
pub fn drop_set_cookies(rule: &Rule, verdict: &Verdict, headers: &mut Headers) {
    if matches!(verdict, Verdict::Shared(_)) && !rule.drop_set_cookies.is_empty() {
        cookies::unset(headers, &rule.drop_set_cookies);
    }
}

fn terms(exchange: Exchange<'_>) -> Result<Terms, Reason> {
    let Exchange { rule, secrets, status, headers, .. } = exchange;
    let directives = Directives::of(headers);
    let sender = target::audience(secrets, rule);
    let stated = stated_lifetime(&directives, headers, exchange.received);
    let is_page = matches!(status, 200 | 203 | 301 | 308);
    // Where the origin allows everyone at least as much, `force_ttl` only shortens the lifetime.
    let forced = rule.force_ttl.filter(|forced| {
        let is_allowed = directives.is_for_everyone() && stated >= Some(*forced);
        is_page && sender == Audience::Anonymous && !is_allowed
    });

    let media_type = post::media_type(headers.value("content-type").unwrap_or_default());
    let is_personal = |cookie: &String| {
        let is_dropped = rule.drop_set_cookies.matches(cookies::name(cookie));
        if is_dropped { sender != Audience::Anonymous } else { !cookies::is_harmless(cookie, rule) }
    };
    let vary = vary::names(headers.value("vary").unwrap_or_default(), rule);
    let refusals = [
        (directives.private && forced.is_none(), Reason::Private),
        (directives.no_store && forced.is_none(), Reason::NoStore),
        (headers.cookies().iter().any(is_personal), Reason::SetCookie),
        (vary.is_none(), Reason::VaryStar),
        (media_type.starts_with("text/event-stream"), Reason::EventStream),
        (!status_is_storable(status, sender, directives.must_understand), Reason::Status),
    ];
    if let Some((_, reason)) = refusals.into_iter().find(|(applies, _)| *applies) {
        return Err(reason);
    }
    let vary = vary.unwrap_or_default();

    let guessed = match status {
        _ if is_page => rule.force_ttl.or(rule.ttl),
        404 | 410 => rule.negative_ttl,
        _ => None,
    };
    let mut lifetime = match forced {
        Some(forced) => Lifetime { age: Span::ZERO, ..lifetime(forced, &directives.overridden(), exchange) },
        None => lifetime(stated.or(guessed).ok_or(Reason::NoLifetime)?, &directives, exchange),
    };
    // The cut counts from arrival, or a response that has aged in another cache would never be fresh here.
    for longest in [rule.max_ttl, rule.force_ttl.filter(|_| is_page)].into_iter().flatten() {
        let from_birth = if longest > Span::ZERO { lifetime.age + longest } else { Span::ZERO };
        lifetime.fresh = lifetime.fresh.min(from_birth);
    }

    let is_kept_apart = |name: &str| vary.iter().chain(&rule.key_headers).any(|other| other == name);
    let open_to = match () {
        // Neither the operator's word nor "always ask" is the origin's word that every visitor sees the same.
        () if forced.is_some() || stated.is_none() || !lifetime.is_servable() => Audience::Anonymous,
        () if directives.is_for_everyone() => Audience::Credentials,
        // A guest's 404, or redirect to the sign-in page, is not what a member would get.
        () if status >= 300 => Audience::Anonymous,
        // Nor is a guest's page. Its images and scripts are.
        () if media_type.contains("html") && !is_kept_apart("cookie") => Audience::Anonymous,
        () => Audience::Cookies,
    };
    // The answer to a personal request may be personal too, unless it is kept under all that made the request so.
    match sender {
        Audience::Anonymous => {}
        _ if !lifetime.is_servable() => return Err(Reason::NoCache),
        _ if open_to == Audience::Credentials => {}
        _ if stated.is_some() && secrets.iter().all(|name| is_kept_apart(name)) => {}
        Audience::Credentials => return Err(Reason::Credentials),
        _ if open_to == Audience::Cookies && secrets == ["cookie"] && rule.force_ttl.is_none() => {
            return Err(Reason::Cookies);
        }
        Audience::Cookies => return Err(Reason::ClosedToCookies),
    }

    let mut shared = headers.clone();
    shared.retain(|name| {
        !matches!(name, "set-cookie" | "age" | "authentication-info")
            && !directives.no_cache_fields.iter().any(|field| field == name && name != "content-encoding")
    });
    if shared.value("date").is_none() {
        shared.append("date", &format_date(exchange.received));
    }
    Ok(Terms { lifetime, open_to: open_to.max(sender), headers: shared, vary, tags: exchange.tags.to_vec() })
}

fn status_is_storable(status: u16, audience: Audience, must_understand: bool) -> bool {
    let understood =
        matches!(status, 200..=205 | 300..=303 | 307 | 308 | 400..=417 | 421 | 422 | 426 | 451 | 500..=505);
    match status {
        // These speak of one request or one client, not of the resource.
        ..200 | 206 | 304 | 401 | 407 | 408 | 412 | 416 | 429 | 431 => false,
        404 | 410 => true,
        400.. if audience != Audience::Anonymous => false,
        _ => understood || !must_understand,
    }
}

/// The lifetime that the origin gave (RFC 9111 section 4.2.1). There is no heuristic one. It is negative if
/// `Expires` is before `Date`.
fn stated_lifetime(directives: &Directives, headers: &Headers, received: Time) -> Option<Span> {
    let by_expires = || {
        let expires = parse_date(headers.value("expires").filter(|_| !directives.targeted)?);
        let date = headers.value("date").and_then(parse_date).unwrap_or(received);
        Some(expires.map_or(Span::ZERO, |expires| expires - date))
    };
    if directives.no_cache {
        Some(Span::ZERO)
    } else {
        directives.s_maxage.or(directives.max_age).or_else(by_expires)
    }
}

fn lifetime(fresh: Span, directives: &Directives, exchange: Exchange<'_>) -> Lifetime {
    let Directives { stale_while_revalidate, stale_if_error, .. } = *directives;
    // RFC 9111 has s-maxage forbid stale outright, but frameworks send it together with stale-while-revalidate.
    let forbids_stale = directives.must_revalidate
        || directives.proxy_revalidate
        || directives.no_cache
        || (directives.s_maxage.is_some() && !directives.allows_stale);
    let revalidates = conditional::validators(exchange.headers).next().is_some();
    let window = |stated: Option<Span>, default: Span, applies: bool| match stated {
        _ if forbids_stale => Span::ZERO,
        None if !applies => Span::ZERO,
        // A window runs from the expiry, which may be long past.
        stated => (stated.unwrap_or(default) + fresh.min(Span::ZERO)).max(Span::ZERO),
    };
    // `max-age=0` asks for the origin's word on every use. The copy that is held to ask with can still stand in when
    // there is no word to be had.
    let (rule, lives) = (exchange.rule, fresh > Span::ZERO);
    Lifetime {
        fresh: fresh.max(Span::ZERO),
        age: initial_age(exchange),
        stale_while_revalidate: window(stale_while_revalidate, rule.stale_while_revalidate, lives),
        stale_if_error: window(stale_if_error, rule.stale_if_error, lives || revalidates),
        revalidates,
    }
}

/// RFC 9111 section 4.2.3, with two deviations that keep short lifetimes usable. `Date` is cut to whole
/// seconds, so one second of apparent age is rounding. And the time that an origin takes to make a response is
/// not age; it counts only when `Age` shows that the response came from another cache.
fn initial_age(Exchange { headers, sent, received, .. }: Exchange<'_>) -> Span {
    let apparent =
        headers.value("date").and_then(parse_date).map_or(Span::ZERO, |date| sent - date - Span::secs(1));
    let reported = headers.value("age").and_then(parse_age).filter(|age| *age > Span::ZERO);
    apparent.max(reported.map_or(Span::ZERO, |age| age + (received - sent)))
}
