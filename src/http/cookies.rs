//! `Cookie` and `Set-Cookie`.

use crate::{
    model::{Fields, Headers, split},
    settings::{CookieRole, Patterns, Rule},
};

/// The name of the cookie in a `name=value` pair or a `Set-Cookie`.
pub(super) fn name(cookie: &str) -> &str {
    cookie[..cookie.bytes().position(|byte| byte == b'=' || byte == b';').unwrap_or(cookie.len())]
        .trim_ascii()
}

/// The pairs of a `Cookie` header.
fn pairs(header: &str) -> impl Iterator<Item = &str> {
    split(header, b';').map(str::trim_ascii).filter(|pair| !pair.is_empty())
}

/// Whether any cookie in a `Cookie` header matches. Two such headers arrive joined by a comma, so a comma
/// may start a cookie too.
pub(super) fn any_named(header: &str, patterns: &Patterns) -> bool {
    split(header, b';').flat_map(|pair| split(pair, b',')).any(|pair| patterns.matches(name(pair)))
}

/// The role of each cookie that a pair may hold. Two `Cookie` headers arrive joined by a comma and a space.
fn roles<'a>(pair: &'a str, rule: &'a Rule) -> impl Iterator<Item = CookieRole> + use<'a> {
    let mut rest = Some(pair);
    std::iter::from_fn(move || {
        let cookie = rest.take()?;
        let mut commas = memchr::memchr_iter(b',', cookie.as_bytes());
        rest = commas.find(|at| cookie[at + 1..].starts_with(' ')).map(|at| &cookie[at + 1..]);
        Some(rule.cookie_role(name(cookie)))
    })
}

fn role(pair: &str, rule: &Rule) -> CookieRole {
    roles(pair, rule).fold(CookieRole::Ignored, CookieRole::max)
}

/// Whether a `Cookie` header has a cookie in this role.
pub(super) fn any(header: &str, rule: &Rule, wanted: CookieRole) -> bool {
    pairs(header).any(|pair| role(pair, rule) == wanted)
}

/// A `Cookie` header with only the cookies in these roles, unless nothing is left.
pub(super) fn keep(header: &str, rule: &Rule, wanted: &[CookieRole]) -> Option<String> {
    let kept: Vec<&str> = pairs(header).filter(|pair| wanted.contains(&role(pair, rule))).collect();
    (!kept.is_empty()).then(|| kept.join("; "))
}

/// The part of a `Cookie` header that belongs in the key. Browsers order cookies by age, so they are sorted by
/// name. Two of one name keep their order, by which origins choose between them.
pub(super) fn keyed(header: &str, rule: &Rule) -> Option<String> {
    let mut kept: Vec<&str> = Vec::new();
    for pair in pairs(header).filter(|pair| roles(pair, rule).any(|role| role == CookieRole::Keyed)) {
        kept.insert(kept.partition_point(|other| name(other) <= name(pair)), pair);
    }
    (!kept.is_empty()).then(|| kept.join("; "))
}

/// Whether a response that sets this cookie can still be shared. `only_cookies` speaks of requests, so leaving a
/// cookie out of it does not allow that: a form's page would be shared without the CSRF cookie that it goes with.
pub(super) fn is_harmless(set_cookie: &str, rule: &Rule) -> bool {
    let name = name(set_cookie);
    rule.ignore_cookies.matches(name) && rule.cookie_role(name) == CookieRole::Ignored
}

/// Removes each `Set-Cookie` whose name matches.
pub(super) fn unset(headers: &mut Headers, patterns: &Patterns) {
    let set = headers.cookies();
    headers.remove("set-cookie");
    for cookie in set.iter().filter(|cookie| !patterns.matches(name(cookie))) {
        headers.append("set-cookie", cookie);
    }
}
