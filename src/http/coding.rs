//! Content codings. A body is stored once, as the origin encoded it.

use super::headers::members;

/// What every fill asks for: the one coding that all origins speak and the runtime can undo.
pub(super) const FILL_ACCEPTS: &str = "gzip";

/// The name by which the runtime undoes a `Content-Encoding`, if it can.
pub(crate) fn decoder(coding: &str) -> Option<&'static str> {
    [("gzip", "gzip"), ("x-gzip", "gzip"), ("deflate", "deflate"), ("br", "brotli")]
        .into_iter()
        .find_map(|(name, decoder)| coding.eq_ignore_ascii_case(name).then_some(decoder))
}

/// Whether `Accept-Encoding` allows `coding` (RFC 9110 section 12.5.3). A client that sends none gets none,
/// because such clients seldom decode.
pub(super) fn accepts(field: Option<&str>, coding: &str) -> bool {
    let canonical = |name: &str| name.trim().to_ascii_lowercase().replace("x-gzip", "gzip");
    let (coding, mut any) = (canonical(coding), false);
    for member in members(field.unwrap_or_default()) {
        let (name, weight) = member.split_once(';').unwrap_or((member, ""));
        let refused =
            weight.split_once('=').is_some_and(|(_, q)| q.trim().trim_matches(['0', '.']).is_empty());
        match canonical(name) {
            name if name == coding => return !refused,
            name if name == "*" => any = !refused,
            _ => {}
        }
    }
    any
}
