//! What a fill gets from the origin, and how far that is from the shield. One request is at the origin at a time.

use super::{Call, Check, failure, pass, warning};
use crate::{
    flight::{Answer, Verdict},
    gate::Purpose,
    http::{Target, decoder, outage},
    model::{Cause, Content, Headers, Region, is_unreached},
    platform::{Body, within},
    policy::{Span, Time},
    protocol::{Name, Probe},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// No request to the origin starts later than this, so the last ends within the command's deadline.
const BUDGET: Span = Span::secs(9);
/// The most of a body that is read.
const SAMPLE: usize = 1 << 20;
/// What a move of the shield must save on each fill to be worth it.
const FAR: Span = Span(60);
const ANOTHER_URL: &str = "Give herdgate doctor the URL of a page that is cached.";

/// An object's request to the origin: the status, and the time that it took.
type Trip = (Result<u16, Cause>, Span);

/// A fill's body, if it came in time. It is whole if it is within [`SAMPLE`].
type Sample = Option<Result<Body, String>>;

impl Call<'_> {
    /// The `checks`, and the `sha256` of a sound body, for the command to compare with the origin's own.
    pub(super) async fn examine_origin(&self, url: &str) -> Value {
        let deadline = self.runtime.now() + BUDGET;
        // The first fetch gives any cache on the way its chance to keep the answer.
        let (mut result, mut took) = self.fetch(url).await;
        if result.is_ok() {
            drop(result);
            (result, took) = self.fetch(url).await;
        }
        let Answer { content, origin_status: status, length, verdict } = match result {
            Ok(answer) => answer,
            Err(check) => return json!({ "checks": [check] }),
        };
        let answered = format!("It answers this isolate with status {status} in {} ms.", took.0);
        let Content { headers, body, .. } = content;
        let body = within(&**self.runtime, Span::secs(2), body.gather(&**self.runtime, SAMPLE)).await;
        let mut checks = vec![
            if status < 300 { pass("origin", answered) } else { warning("origin", answered, ANOTHER_URL) },
            skips_caches(&headers),
            matches_its_headers(&headers, &body, length),
            keeps_tags(verdict, self.is_across_a_network(url)),
        ];
        if self.runtime.has_shield() && self.is_across_a_network(url) {
            checks.extend(self.examine_shard(url, status, deadline).await);
        }
        json!({ "checks": checks, "sha256": self.digest(&headers, body).await })
    }

    /// It is of the decoded body, which is the same however often it is compressed on the way.
    async fn digest(&self, headers: &Headers, body: Sample) -> Option<Vec<u8>> {
        let mut body = body?.ok().filter(|body| matches!(body, Body::Whole(_)))?;
        if let Some(decoder) = headers.value("content-encoding").and_then(decoder) {
            body = self.request.decode(body, decoder).ok()?;
        }
        Some(Sha256::digest(body.collect(&**self.runtime, SAMPLE).await.ok()?.to_vec()).to_vec())
    }

    async fn fetch(&self, url: &str) -> (Result<Answer, Check>, Span) {
        let sent = self.runtime.now();
        let result =
            within(&**self.runtime, Probe::TIMEOUT, self.proxy.probe(self.runtime, self.synthetic(url)))
                .await;
        let failed = |message: String| {
            Err(failure(
                "origin",
                message,
                "Check that it is up, that ORIGIN or the zone's DNS names it, and that it admits Cloudflare.",
            ))
        };
        let result = match result {
            Some(Ok(answer)) if answer.origin_status == 508 => {
                failed("The request came back to this Worker.".into())
            }
            Some(Ok(answer)) => {
                outage(answer.origin_status).map_or(Ok(answer), |outage| failed(outage.message))
            }
            Some(Err(why)) => failed(why.message),
            None => failed(format!("No answer came in {} s.", Probe::TIMEOUT.whole_secs())),
        };
        (result, self.runtime.now() - sent)
    }

    fn is_across_a_network(&self, url: &str) -> bool {
        self.request.is_networked()
            && Target::of_url(&self.proxy.cache.settings, url).rule.origin.binding.is_none()
    }

    /// Has an object send the request, in a slot that this isolate takes for it.
    async fn trip(&self, object: Name, url: &str, deadline: Time) -> Option<Trip> {
        let (cache, runtime) = (&self.proxy.cache, self.runtime);
        let admission = cache.lookup(url, Target::of_url(&cache.settings, url).rule).admission(Purpose::Warm);
        let left = Some(deadline - runtime.now()).filter(|left| *left > Span::ZERO)?;
        let _permit = within(&**runtime, left, cache.gates.enter(runtime, admission.as_ref())).await?.ok()?;
        let request = self.proxy.portable(runtime, self.synthetic(url))?;
        cache.client.ask(runtime, object, &Probe(Some(request))).await.ok()?.answer
    }

    async fn examine_shard(&self, url: &str, status: u16, deadline: Time) -> Vec<Check> {
        let (cache, runtime) = (&self.proxy.cache, self.runtime);
        let Target { url: keyed, rule, .. } = Target::of_url(&cache.settings, url);
        let shard = cache.shard(&keyed, rule);
        let lent = "Isolates then fetch in its place, at the cost of a further trip, and only the start of a large file is kept. Let the origin admit all of Cloudflare's addresses, or give it a name of its own in ORIGIN.";
        let first = match self.trip(shard, url, deadline).await {
            Some((Ok(got), took)) if got == status => took,
            // A shard cannot tell such an answer from the origin's own, and would hand it to visitors.
            Some((Ok(got), _)) if got != 403 && !is_unreached(got) => {
                let message =
                    format!("An object gets status {got} from the origin, where an isolate gets {status}.");
                return vec![failure(
                    "reach",
                    message,
                    "Let the origin and its firewall treat all of Cloudflare's addresses alike.",
                )];
            }
            Some(_) => return vec![warning("reach", "An object cannot reach the origin.", lent)],
            None => {
                return vec![warning(
                    "reach",
                    "It was not tried: the URL is bypassed, the origin is busy or the shard is down.",
                    ANOTHER_URL,
                )];
            }
        };
        let sent = runtime.now();
        drop(cache.client.ask(runtime, shard, &Probe(None)).await);
        let to_shard = runtime.now() - sent;
        let from_shard = self.trip(shard, url, deadline).await.map_or(first, |(_, took)| took.min(first));
        let measured = format!(
            "Isolate to shield takes {} ms, and shield to origin {} ms with the origin's own time.",
            to_shard.0, from_shard.0
        );
        let distance = match self.nearer_region(url, status, from_shard, deadline).await {
            Some((region, took)) => {
                let key = if rule.origin.name == cache.settings.origin().name {
                    "shield".into()
                } else {
                    format!("origins.{}", rule.origin.name)
                };
                let message = format!("{measured} From {} it takes {} ms.", region.name(), took.0);
                warning(
                    "distance",
                    message,
                    &format!("Set {key}.location = \"{}\". The cache then starts empty.", region.name()),
                )
            }
            None if runtime.now() >= deadline => warning(
                "distance",
                format!("{measured} Not every region could be compared in time."),
                "Give herdgate doctor a faster page.",
            ),
            None => pass("distance", measured),
        };
        vec![pass("reach", "An object gets the same answer from the origin."), distance]
    }

    /// The region from which the origin answers soonest, if that is much sooner than `now_takes`. The origin's own time is
    /// the same from everywhere, so the difference is distance.
    async fn nearer_region(
        &self,
        url: &str,
        status: u16,
        now_takes: Span,
        deadline: Time,
    ) -> Option<(Region, Span)> {
        let from = async |region| {
            let (got, took) = self.trip(Name::Relay(Some(region)), url, deadline).await?;
            (got == Ok(status)).then_some(took)
        };
        let mut best: Option<(Region, Span)> = None;
        // Those with a hyphen are parts of another.
        for region in Region::NAMES
            .into_iter()
            .filter(|name| now_takes > FAR && !name.contains('-'))
            .filter_map(Region::named)
        {
            let took = from(region).await.filter(|took| best.is_none_or(|(_, best)| *took < best));
            best = took.map(|took| (region, took)).or(best);
        }
        // Its first request had to open a connection, and one quick answer may be luck.
        let (region, first) = best?;
        let took = from(region).await.unwrap_or(first);
        (took + FAR < now_takes && now_takes > took.times(1.25)).then_some((region, took))
    }
}

fn matches_its_headers(headers: &Headers, body: &Sample, announced: Option<usize>) -> Check {
    let broken = |message: &str| {
        failure(
            "fill",
            message,
            "Look for a proxy or a zone feature that changes bodies on their way to the Worker.",
        )
    };
    let whole = match body {
        Some(Ok(Body::Whole(whole))) => whole,
        Some(Err(_)) => return broken("The body broke off."),
        _ => {
            return warning(
                "fill",
                "The body is too large or too slow to be checked.",
                "Give herdgate doctor a smaller page.",
            );
        }
    };
    let is_text = headers.value("content-type").is_some_and(|kind| kind.starts_with("text/"));
    match (headers.value("content-encoding").filter(|_| !whole.is_empty()), whole.is_gzip()) {
        (Some("gzip"), false) => broken("The body is labelled gzip, and is not."),
        (None, true) if is_text => broken("The body is gzip, and is not labelled so."),
        _ if announced.is_some_and(|length| length != whole.len()) => {
            broken("The body is not as long as its Content-Length says.")
        }
        _ if ["cf-polished", "cf-bgj"].iter().any(|name| headers.value(name).is_some()) => warning(
            "fill",
            "Cloudflare has rewritten the body before the Worker saw it.",
            "Turn Polish off for the origin's host name.",
        ),
        (Some(coding), _) if !matches!(coding, "gzip" | "identity") => warning(
            "fill",
            format!("A fill asks for gzip, and got {coding}."),
            "Have the origin respect Accept-Encoding.",
        ),
        _ => pass(
            "fill",
            format!("The body's {} bytes have the coding and the length that its headers give.", whole.len()),
        ),
    }
}

fn skips_caches(headers: &Headers) -> Check {
    match headers.value("cf-cache-status").map(str::to_ascii_uppercase) {
        Some(status) if matches!(&*status, "HIT" | "STALE" | "UPDATING") => failure(
            "zone-cache",
            format!(
                "A fill was answered by a Cloudflare cache (cf-cache-status: {status}), so a purge can bring the old copy back."
            ),
            "Turn caching off in the origin's own zone or Worker, or add a Cache Rule that bypasses it.",
        ),
        _ => pass("zone-cache", "No Cloudflare cache answers for the origin."),
    }
}

fn keeps_tags(verdict: Verdict, is_networked: bool) -> Check {
    match verdict {
        Verdict::Shared(terms) if terms.tags.is_empty() && is_networked => warning(
            "tags",
            "No purge tag arrived with this page.",
            "If you purge by tag, send them as Surrogate-Key: Cloudflare keeps Cache-Tag from Workers.",
        ),
        Verdict::Shared(terms) => pass("tags", format!("Purge tags on this page: {}.", terms.tags.len())),
        Verdict::Uncacheable(reason, _) | Verdict::Inconclusive(reason) => warning(
            "tags",
            format!("This page cannot be stored ({}), so it has none.", reason.name()),
            ANOTHER_URL,
        ),
        Verdict::Outage(outage, _) => warning("tags", outage.message, ANOTHER_URL),
    }
}
