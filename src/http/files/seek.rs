//! A seek into a file that no tier knows of. Only a file has bytes past `max_object`, so the fill asks for those bytes, and
//! one trip brings both the file's head and the start of its client's answer.

use super::{can_be_sliced, download::slice_size, slice::content_range};
use crate::{
    flight::{Answer, Verdict},
    http::{fetcher::Fetcher, range},
    model::{Fields, Headers, PARTIAL, Reason},
    platform::{Blob, Body},
};
use std::ops::Range;

impl Fetcher {
    /// The request's range up to the end of its first slice, if it starts past `max_object`. A wrong guess costs a second
    /// request on the same permit, which `max_rate` would not count.
    pub(in crate::http) fn far_range(&self) -> Option<Range<usize>> {
        let (settings, request) = (&self.settings, &*self.request);
        let Range { start, end } = range::select(&request.header("range")?, usize::MAX)?;
        let size = slice_size(settings);
        ((settings.max_object..settings.max_file).contains(&start)
            && can_be_sliced(request)
            && self.lookup.rule.origin.max_rate.is_none())
        .then(|| start..end.min(start - start % size + size))
    }
}

/// A 206 to a request for `asked`, with the status and headers of the whole file. Any other 206 is left as it is.
pub(in crate::http) fn as_whole(
    mut headers: Headers,
    body: Body,
    asked: Range<usize>,
) -> (u16, Headers, Body) {
    let is_asked = |(range, length): &(Range<usize>, usize)| *range == (asked.start..asked.end.min(*length));
    let Some((range, length)) = content_range(&headers).filter(is_asked) else {
        return (PARTIAL, headers, body);
    };
    headers.retain(|name| !matches!(name, "content-range" | "content-md5" | "content-digest"));
    headers.set("content-length", &length.to_string());
    headers.set("accept-ranges", "bytes");
    (200, headers, Body::measured(Blob::default(), body, range.len()))
}

/// The answer to such a request as the fill's, unless the fill must ask for the whole response after all.
pub(in crate::http) fn settle(mut answer: Answer) -> Option<Answer> {
    match (answer.origin_status, answer.content.status, &answer.verdict) {
        // It has become a head.
        (PARTIAL, PARTIAL, Verdict::Shared(_) | Verdict::Uncacheable(_, Some(_))) => {}
        // It is too large to store and cannot be sliced, so its client passes like those who come after.
        (PARTIAL, 200, verdict) => {
            let reason =
                if let Verdict::Uncacheable(reason, _) = verdict { *reason } else { Reason::TooLarge };
            answer.verdict = Verdict::Uncacheable(reason, None);
            (answer.content.status, answer.content.body) = (PARTIAL, Body::default());
        }
        (PARTIAL | 416, ..) => return None,
        _ => {}
    }
    Some(answer)
}
