//! Reads by POST: which POSTs they are, what keys them, and which of their answers may be stored.

use super::{Forward, coding, forward::redirects_a_fill, graphql};
use crate::{
    flight::Verdict,
    model::{Bypass, Headers, Id, Reason, Url, digits},
    platform::{Body, IS_COMPLETE, Runtime},
    settings::{CachePost, Rule},
};
use serde::{Deserialize, Serialize};

/// The largest body that keys a read. It is held, hashed and sent to a shard, all outside `memory`.
const MAX_BODY: usize = 64 << 10;
/// The largest GraphQL answer that is searched for errors, once decoded.
const MAX_ANSWER: usize = 4 << 20;

/// The body of a POST that only reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Post {
    /// The bytes, as they were sent.
    pub body: Vec<u8>,
    /// Stands for them, and for the headers that say how to read them.
    pub(super) digest: Id,
}

/// The body of a POST under `cache_post`, or why it passes through. [`Bypass::Method`] makes it a write.
pub(super) async fn read(runtime: &Runtime, request: &dyn Forward, rule: &Rule) -> Result<Post, Bypass> {
    let is_graphql = rule.cache_post == CachePost::GraphQl;
    // Servers take these over the body's own document and operation.
    let is_overridden = |(name, _): (std::borrow::Cow<'_, str>, _)| {
        ["query", "operationName"].iter().any(|key| name.eq_ignore_ascii_case(key))
    };
    if request.has_header(&redirects_a_fill)
        || (is_graphql && Url::split(request.url()).parameters().any(is_overridden))
    {
        return Err(Bypass::Method);
    }
    let unread = if is_graphql { Bypass::Method } else { Bypass::Body };
    let [length, kind, coding] = ["content-length", "content-type", "content-encoding"]
        .map(|name| request.header(name).unwrap_or_default());
    if digits(&length) > Some(MAX_BODY as u64) {
        return Err(unread);
    }
    let body =
        request.copy_body().ok_or(unread)?.collect(&**runtime, MAX_BODY).await.map_err(|_| unread)?.to_vec();
    if is_graphql && !(coding.is_empty() && graphql::only_reads(&media_type(&kind), &body)) {
        return Err(Bypass::Method);
    }
    Ok(Post { digest: Id::of_bytes(&[kind.as_bytes(), coding.as_bytes(), &body]), body })
}

/// A GraphQL server reports failure in the body of a 200, so an answer that would be stored is read to its end
/// first. Under the same rule that goes for a query by GET, but not for the page of a GraphQL editor.
pub(super) async fn check_answer(
    runtime: &Runtime,
    (request, rule): (&dyn Forward, &Rule),
    (headers, body): (&Headers, &mut Body),
    verdict: Verdict,
) -> Result<Verdict, String> {
    if !IS_COMPLETE || rule.cache_post != CachePost::GraphQl {
        return Ok(verdict);
    }
    let is_json = media_type(headers.value("content-type").unwrap_or_default()).ends_with("json");
    let refusal = Verdict::Uncacheable(Reason::GraphQlErrors, None);
    match verdict {
        _ if !is_json && request.post().is_none() => return Ok(verdict),
        Verdict::Outage(failure, _) => return Ok(Verdict::Outage(failure, None)),
        Verdict::Uncacheable(_, None) | Verdict::Inconclusive(_) => return Ok(verdict),
        _ if !is_json => return Ok(refusal),
        Verdict::Shared(_) | Verdict::Uncacheable(_, Some(_)) => {}
    }
    *body = std::mem::take(body).gather(&**runtime, MAX_ANSWER).await?;
    let Body::Whole(whole) = body else { return Ok(refusal) };
    let mut plain = Body::Whole(whole.clone());
    if let Some(decoder) = headers.value("content-encoding").and_then(coding::decoder) {
        plain = request.decode(plain, decoder)?;
    }
    let json = plain.collect(&**runtime, MAX_ANSWER).await;
    Ok(if json.is_ok_and(|json| graphql::succeeded(&json.to_vec())) { verdict } else { refusal })
}

pub(super) fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}
