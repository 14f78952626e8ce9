//! Bodies over `max_object`.
//!
//! ```text
//! GET /video.mp4  ->  head: the file's headers, under its URL            expires, is revalidated, is purged
//!                      `->  slice, slice, ...: 4 MiB each, under the     never changes, and so is never revalidated
//!                           URL, the validator and the offset
//! ```
//!
//! Both are ordinary entries. The head alone says whether the file may be served, and to whom. A slice is fetched
//! by range, and is kept only if the origin's answer names the head's validator, so no download is ever spliced.

mod catch_up;
mod download;
mod seek;
mod slice;

pub(super) use catch_up::catch_up;
pub(super) use seek::{as_whole, settle};
pub(super) use slice::Slice;

use super::{Forward, Proxy, Shape, Why, dates::parse_date, fetcher::Fetcher, vary};
use crate::{
    cache::Pass,
    flight::{Answer, Verdict},
    model::{Bypass, Content, Headers, Id, Miss, Outcome, PARTIAL, Trace, digits, members},
    platform::{Body, IS_COMPLETE},
    settings::Settings,
};
use download::{Download, Setback};
use serde::{Deserialize, Serialize};
use std::rc::Rc;

/// One edition of a large body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    /// Its length in bytes.
    pub length: usize,
    /// Its strong validator, and its coding.
    validator: String,
}

impl File {
    /// The file that a stored response is the head of. A head has the status 206 and none of the bytes.
    pub fn of_head(status: u16, headers: &Headers) -> Option<File> {
        let is_head = status == PARTIAL && headers.value("content-range").is_none();
        File::named(headers, announced_length(headers).filter(|_| is_head)?)
    }

    /// The file that the origin's response is, if it can be kept in slices.
    pub fn of_response(status: u16, headers: &Headers, settings: &Settings) -> Option<File> {
        let units = headers.value("accept-ranges").filter(|_| status == 200)?;
        let file = File::named(headers, announced_length(headers)?)?;
        // A date is strong only if the response was made in a later second (RFC 9110 section 8.8.2.2).
        let date = |name| headers.value(name).and_then(parse_date);
        let is_strong =
            strong_tag(headers).is_some() || date("last-modified").is_some_and(|it| date("date") > Some(it));
        let has_ranges = members(units).any(|unit| unit.eq_ignore_ascii_case("bytes"));
        let fits = settings.max_object < file.length && file.length <= settings.max_file;
        (is_strong && has_ranges && fits).then_some(file)
    }

    /// The tag that purges the head of this edition of `url`, and of no other.
    fn tag(&self, url: &str) -> String {
        format!("edition-{}", Id::of(&[url, &self.validator, &self.length.to_string()]))
    }

    fn named(headers: &Headers, length: usize) -> Option<File> {
        let validator = strong_tag(headers).or(headers.value("last-modified"))?;
        let coding = headers.value("content-encoding").unwrap_or_default();
        Some(File { length, validator: [validator, " ", coding].concat() })
    }
}

fn strong_tag(headers: &Headers) -> Option<&str> {
    headers.value("etag").filter(|tag| !tag.is_empty() && !tag.starts_with("W/"))
}

/// The `Content-Length`.
pub(super) fn announced_length(headers: &Headers) -> Option<usize> {
    Some(usize::try_from(digits(headers.value("content-length")?)?).unwrap_or(usize::MAX))
}

impl Fetcher {
    /// The file that the origin's response to this request is, if it can be kept in slices.
    fn file(&self, Content { status, headers, .. }: &Content) -> Option<File> {
        File::of_response(*status, headers, &self.settings).filter(|_| can_be_sliced(&*self.request))
    }

    /// Turns a fill's answer into the head of a file, if it is one. Dropping its body ends the transfer,
    /// unless it is only the range of a [seek].
    pub(super) fn as_head(&self, mut answer: Answer) -> Answer {
        let Answer { content, length, verdict, origin_status } = &mut answer;
        if let Verdict::Shared(terms) | Verdict::Uncacheable(_, Some(terms)) = verdict
            && let Some(file) = self.file(content).or_else(|| File::of_head(content.status, &content.headers))
        {
            (content.status, *length) = (PARTIAL, Some(0));
            if *origin_status != PARTIAL {
                content.body = Body::default();
            }
            let tag = file.tag(&self.lookup.url);
            terms.tags.retain(|other| *other != tag);
            terms.tags.push(tag);
        }
        answer
    }
}

/// A POST has no ranges, and a handler is not asked again once its request has been answered.
pub(super) fn can_be_sliced(request: &dyn Forward) -> bool {
    request.post().is_none() && !request.knows_the_client()
}

impl Proxy {
    /// Reads a request through the cache. A file comes as a 200, with its shape and a body that is cut to that already.
    pub(super) async fn read_with_slices(
        &self,
        client: &Rc<Fetcher>,
    ) -> Result<(Outcome, Option<Shape>), Why> {
        let (request, unshared) = (&*client.request, Why::Unshared(Pass(Miss::Uri, None)));
        // A round may be lost to the client's cookies, and another to a file that has changed since its head was stored.
        for round in 0..3 {
            let outcome = self.cache.read(&client.runtime, client.lookup.clone(), client.clone()).await;
            let (trace, mut head, file) = match outcome.map_err(Why::Unshared)? {
                page if !IS_COMPLETE => return Ok((page, None)),
                Outcome {
                    trace: Trace::Unstored(_, PARTIAL, reason),
                    result: Ok(Content { windows: None, .. }),
                } if client.far_range().is_some() => {
                    if reason.calls_for_less() {
                        continue;
                    } else {
                        break;
                    }
                }
                Outcome { trace, result: Ok(head) }
                    if let Some(file) = File::of_head(head.status, &head.headers) =>
                {
                    (trace, head, file)
                }
                // The next fetch is without the cookies, and its slices serve this client too.
                Outcome { trace: Trace::Unstored(_, _, reason), result: Ok(own) }
                    if round == 0 && reason.calls_for_less() && client.file(&own).is_some() =>
                {
                    continue;
                }
                page => return Ok((page, None)),
            };
            if head.windows.is_none() || file.length > client.settings.max_file {
                break;
            }
            let shape = Shape::choose(request, 200, &head.headers, Some(file.length))
                .ok_or(Why::Bypass(Bypass::Range))?;
            let range = if let Shape::Part(range) = &shape { range.clone() } else { 0..file.length };
            let vary = vary::names(head.headers.value("vary").unwrap_or_default(), &client.lookup.rule);
            let wanted = Slice { file, vary: vary.unwrap_or_default(), range };
            let mut download = Download::new(&self.cache, client.clone(), wanted);
            let has_body = request.method() == "GET" && shape.bytes(1) > 0;
            match if has_body { download.begin(std::mem::take(&mut head.body)).await } else { Ok(()) } {
                Ok(()) => {
                    let body = Body::Stream(Box::new(download));
                    return Ok((
                        Outcome { trace, result: Ok(Content { status: 200, body, ..head }) },
                        Some(shape),
                    ));
                }
                Err(Setback::Failed(failure)) => {
                    let trace = Trace::Failed(Miss::Uri, None, failure.cause);
                    return Ok((Outcome { trace, result: Err(failure) }, None));
                }
                Err(Setback::Changed) => {}
                Err(Setback::Unshared) => break,
            }
        }
        Err(unshared)
    }
}
