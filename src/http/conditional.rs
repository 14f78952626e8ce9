//! Validators: clients' conditional requests, and the origin's 304s.

use super::{Fields, Headers, Incoming, dates::parse_date, headers::members};

fn opaque(tag: &str) -> &str {
    tag.strip_prefix("W/").unwrap_or(tag)
}

/// Whether the client has this response already (RFC 9111 section 4.3.2).
pub(super) fn not_modified(request: &dyn Incoming, headers: &Headers) -> bool {
    if let Some(tags) = request.header("if-none-match") {
        let ours = headers.value("etag").map(opaque);
        // A tag may itself hold a comma, so the whole field is tried too.
        return tags == "*" || members(&tags).chain([tags.as_str()]).any(|tag| Some(opaque(tag)) == ours);
    }
    request.header("if-modified-since").and_then(|since| parse_date(&since)).is_some_and(|since| {
        headers
            .value("last-modified")
            .or(headers.value("date"))
            .and_then(parse_date)
            .is_some_and(|modified| modified <= since)
    })
}

/// Whether `If-Range` names this very response, by a strong validator (RFC 9110 section 13.1.5).
pub(super) fn range_applies(request: &dyn Incoming, headers: &Headers) -> bool {
    request.header("if-range").is_none_or(|validator| match parse_date(&validator) {
        Some(date) => headers.value("last-modified").and_then(parse_date) == Some(date),
        None => !validator.starts_with("W/") && headers.value("etag") == Some(&validator),
    })
}

/// The request headers that ask whether a stored response still holds.
pub(super) fn validators(stored: &Headers) -> impl Iterator<Item = (&'static str, &str)> {
    [("if-none-match", "etag"), ("if-modified-since", "last-modified")]
        .into_iter()
        .filter_map(|(condition, validator)| Some((condition, stored.value(validator)?)))
}

/// Stored headers, updated by those of a 304 (RFC 9111 section 3.2). What describes the stored bytes stays.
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
    merged
}
