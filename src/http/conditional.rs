//! Validators: clients' conditional requests, and the origin's 304s.

use super::{Incoming, dates::parse_date};
use crate::model::{Fields, Headers, members};

fn opaque(tag: &str) -> &str {
    tag.strip_prefix("W/").unwrap_or(tag)
}

/// The entity tags in a list. A tag may itself hold a comma.
fn tags(list: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    list.split(move |c| {
        quoted ^= c == '"';
        c == ',' && !quoted
    })
    .map(str::trim)
}

/// Whether the client has this response already (RFC 9111 section 4.3.2), and if so whether it knows it by a
/// weak tag.
pub(super) fn not_modified(request: &dyn Incoming, headers: &Headers) -> Option<bool> {
    if let Some(list) = request.header("if-none-match") {
        let ours = headers.value("etag").map(opaque);
        return tags(&list)
            .find(|tag| *tag == "*" || Some(opaque(tag)) == ours)
            .map(|tag| tag.starts_with("W/"));
    }
    let since = request.header("if-modified-since")?;
    let modified = headers.value("last-modified").or(headers.value("date"))?;
    (parse_date(modified)? <= parse_date(&since)?).then_some(false)
}

/// Whether `If-Range` names this very response, by a strong validator (RFC 9110 section 13.1.5). A date is
/// strong only if the response was made in a later second (section 8.8.2.2).
pub(super) fn range_applies(request: &dyn Incoming, headers: &Headers) -> bool {
    let date = |name| headers.value(name).and_then(parse_date);
    request.header("if-range").is_none_or(|validator| match parse_date(&validator) {
        Some(asked) => date("last-modified") == Some(asked) && date("date") > Some(asked),
        None => validator.starts_with('"') && headers.value("etag") == Some(&validator),
    })
}

/// Whether the request has a condition that only the origin may judge (RFC 9111 section 4.3.2).
pub(super) fn is_for_the_origin(request: &dyn Incoming) -> bool {
    request.header("if-match").or_else(|| request.header("if-unmodified-since")).is_some()
}

/// The request headers that ask whether a stored response still holds.
pub(super) fn validators(stored: &Headers) -> impl Iterator<Item = (&'static str, &str)> {
    [("if-none-match", "etag"), ("if-modified-since", "last-modified")]
        .into_iter()
        .filter_map(|(condition, validator)| Some((condition, stored.value(validator)?)))
}

/// Stored headers, updated by those of a 304 (RFC 9111 section 3.2). What describes the stored bytes stays, and so
/// does what they vary on: a 304 often comes from code that has not looked at the session.
pub(super) fn merge(stored: &Headers, update: &Headers) -> Headers {
    let is_fixed = |name: &str| {
        matches!(name, "content-length" | "content-encoding" | "content-range" | "content-md5" | "etag")
    };
    let mut merged = stored.clone();
    merged.retain(|name| is_fixed(name) || (update.value(name).is_none() && name != "date" && name != "age"));
    for (name, value) in update.iter() {
        if !is_fixed(name) || (name == "etag" && stored.value(name).is_none()) {
            merged.append(name, value);
        }
    }
    for name in members(stored.value("vary").unwrap_or_default()) {
        if !members(merged.value("vary").unwrap_or_default()).any(|other| other.eq_ignore_ascii_case(name)) {
            merged.append("vary", name);
        }
    }
    merged
}
