//! `Cookie` and `Set-Cookie`.

use crate::settings::Patterns;

/// The name of the cookie in a `name=value` pair or a `Set-Cookie`.
pub(super) fn name(cookie: &str) -> &str {
    cookie.split(['=', ';']).next().unwrap_or_default().trim()
}

/// The pairs of a `Cookie` header.
fn pairs(header: &str) -> impl Iterator<Item = &str> {
    header.split(';').map(str::trim).filter(|pair| !pair.is_empty())
}

/// Whether any cookie in a `Cookie` header matches. Two such headers arrive joined by a comma, so a comma
/// may start a cookie too.
pub(super) fn any_named(header: &str, patterns: &Patterns) -> bool {
    header.split([';', ',']).any(|pair| patterns.matches(name(pair)))
}

/// A `Cookie` header without the ignored cookies, unless nothing is left.
pub(super) fn without(header: &str, ignored: &Patterns) -> Option<String> {
    let is_ignored = |pair: &str| pair.split(", ").all(|part| ignored.matches(name(part)));
    let kept: Vec<&str> = pairs(header).filter(|pair| !is_ignored(pair)).collect();
    (!kept.is_empty()).then(|| kept.join("; "))
}
