//! `GET /_herdgate/inspect?url=URL`: what the cache has for one URL, and why.

use super::{A_URL, Call, Refusal, synthetic::Synthetic, typed_url};
use crate::{
    cache::{Hold, Identity, Meta, Scope, Verdict},
    http::{Target, Url},
    policy::{Phase, Time},
    settings::Field,
    shield::{Name, Reply, Request, Standing},
};
use serde_json::{Map, Value, json};
use std::rc::Rc;

impl Call<'_> {
    pub(super) async fn inspect(&self) -> Result<Value, Refusal> {
        let (cache, host) = (&self.proxy.cache, self.host);
        let (url, probe) = self.inspect_query()?;
        let request = Rc::new(Synthetic { url: url.clone(), operator: self.request.clone() });
        let target = Target::of_url(&cache.settings, &url);
        let page = cache.address(&target.url, &target.url, &target.url).page;
        let shard = Name::Shard(page.bucket(cache.settings.shards));
        drop(cache.sync_from_shield(host, false).await);
        let (shelved, marker, shield) = match cache.link.ask(&**host, shard, &Request::Inspect(page)).await {
            Ok(Reply::Entries(entries, marker)) => (entries, marker, json!(shard.to_string())),
            _ => (Vec::new(), None, Value::Null),
        };

        let now = host.now();
        let held = cache.held_variants(&target.url);
        let mut variants: Vec<(Rc<Meta>, usize, Vec<&str>)> =
            shelved.into_iter().map(|(meta, size)| (meta, size, vec!["shield"])).collect();
        for entry in held.iter().map(|held| &held.entry) {
            match variants.iter_mut().find(|(meta, ..)| meta.version == entry.meta.version) {
                Some((_, _, tiers)) => tiers.insert(0, "memory"),
                None => variants.push((entry.meta.clone(), entry.body.len(), vec!["memory"])),
            }
        }
        let states: Vec<&str> =
            variants.iter().map(|(meta, ..)| state(meta, cache.standing(meta), now)).collect();
        let served = states.iter().find(|state| matches!(**state, "fresh" | "stale" | "soft-purged"));
        let bypass = Target::of(&cache.settings, &*request).err();
        let why = match (bypass, served, marker.or_else(|| cache.hold(page, Scope::Personal, now)), states.first()) {
            (Some(bypass), ..) => format!("Not cached: the settings send it past the cache ({}).", bypass.name()),
            (_, Some(state), ..) => format!("Cached, and {state}."),
            (_, _, Some((Hold::Pass(reason), scope)), _) => {
                let whom = if scope == Scope::Personal { " to a request with cookies or credentials" } else { "" };
                format!("Not cached: the origin's last answer{whom} could not be stored ({}).", reason.name())
            }
            (_, _, Some((Hold::BackOff(failure), _)), _) => format!("Not cached: the last fill failed. {failure}"),
            (.., Some(state)) => format!("Not served from the cache: what is stored is {state}. The next request refills it."),
            _ => "Not cached: nothing is stored, and nobody has asked for it in the last 30 seconds. A probe shows what the origin would allow.".into(),
        };
        let answer = if probe { Some(self.proxy.probe(host, request).await) } else { None };
        let origin = match answer {
            None => Value::Null,
            Some(Err(failure)) => json!({ "cacheable": false, "reason": failure.cause.name() }),
            Some(Ok((status, Verdict::Shared(terms)))) => {
                json!({ "status": status, "cacheable": true, "lifetime": terms.lifetime.fresh.whole_secs(), "vary": terms.vary, "tags": terms.tags })
            }
            Some(Ok((status, Verdict::Uncacheable(reason, _)))) => {
                json!({ "status": status, "cacheable": false, "reason": reason.name() })
            }
            Some(Ok((status, _))) => json!({ "status": status, "cacheable": false, "reason": "status" }),
        };
        let describe = |((meta, size, tiers), state): (&(Rc<Meta>, usize, Vec<&str>), &&str)| {
            let mut variant = describe(meta, now);
            variant.extend([
                ("state".into(), json!(state)),
                ("bytes".into(), json!(size)),
                ("tiers".into(), json!(tiers)),
            ]);
            Value::Object(variant)
        };
        Ok(json!({
            "url": url,
            "key": target.url,
            "key_headers": target.rule.key_headers,
            "rule": cache.settings.rules.iter().position(|rule| Rc::ptr_eq(rule, target.rule)),
            "shard": shield,
            "cached": bypass.is_none() && served.is_some(),
            "why": why,
            "variants": variants.iter().zip(&states).map(describe).collect::<Vec<_>>(),
            "origin": origin,
        }))
    }

    fn inspect_query(&self) -> Result<(String, bool), Refusal> {
        let parameters = Url::split(self.request.url())
            .parameters()
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, text)| {
                let value = text.split_once('=').map_or("true", |(_, value)| value);
                (name.into_owned(), json!(percent_encoding::percent_decode_str(value).decode_utf8_lossy()))
            });
        let (mut url, mut probe) = (None, false);
        Field::root("query", &Value::Object(parameters.collect())).table(|table| {
            table.set("url", &mut url, |field| {
                field.text(A_URL, |text| typed_url(text, &|text| self.request.resolve(text))).map(Some)
            })?;
            table.set("probe", &mut probe, Field::flag)
        })?;
        let url = url.ok_or_else(|| Refusal(400, format!("give ?url= and {A_URL}, percent-encoded")))?;
        if probe && Url::split(&url).authority() != Url::split(self.request.url()).authority() {
            return Err(Refusal(400, "only a URL on this site's host can be probed".into()));
        }
        Ok((url, probe))
    }
}

fn state(meta: &Meta, standing: Standing, now: Time) -> &'static str {
    match (standing, meta.windows.phase(now)) {
        (Standing::Purged, _) => "purged",
        (Standing::Unverifiable, _) => "older than the purge journal",
        (_, Phase::Expired) => "expired",
        (_, Phase::OnError) => "expired, kept for errors",
        (Standing::SoftPurged, _) => "soft-purged",
        (Standing::Valid, Phase::Stale) => "stale",
        (Standing::Valid, Phase::Fresh) => "fresh",
    }
}

/// An entry without its body, its headers, or the request values that selected it, which may be private.
fn describe(meta: &Meta, now: Time) -> Map<String, Value> {
    let seconds = |at: Time| json!((at - now).0 as f64 / 1000.0);
    let open_to = match meta.open_to {
        Identity::Anonymous => "requests without cookies or credentials",
        Identity::Cookies => "requests without credentials",
        Identity::Credentials => "all requests",
    };
    let windows = &meta.windows;
    let fields = [
        ("status", json!(meta.status)),
        ("age", json!(windows.age(now))),
        ("refresh_due_in", seconds(windows.due)),
        ("fresh_for", seconds(windows.expires)),
        ("stale_while_revalidate_for", seconds(windows.stale_until)),
        ("stale_if_error_for", seconds(windows.error_until)),
        ("fill_cost_ms", json!(meta.cost.0)),
        ("vary", json!(meta.vary)),
        ("tags", json!(meta.tags)),
        ("open_to", json!(open_to)),
    ];
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}
