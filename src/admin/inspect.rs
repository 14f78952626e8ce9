//! `/_herdgate/inspect`: what the cache has for one URL or value, and what one visitor would get.

use super::{A_URL, Call, MAX_BODY, Refusal, advice::advise, typed_url};
use crate::{
    flight::{Answer, Asker, Lookup, Verdict},
    http::{File, Plain, Target, Visitor},
    model::{
        Audience, Bypass, Entry, Failure, Headers, Marker, Meta, Miss, Reason, Standing, Trace, Url,
        is_token, top::Kind,
    },
    policy::{Phase, Time},
    protocol::{Inspect, Inspected},
    settings::{Field, Settings, SettingsError},
};
use futures_util::future::join;
use serde_json::{Value, json};
use std::rc::Rc;

const A_PROBE: &str = " A probe shows what the origin would allow.";

/// One stored entry of the URL.
struct Variant {
    meta: Rc<Meta>,
    bytes: usize,
    state: &'static str,
    tiers: Vec<&'static str>,
    /// Whether it is the variant for the visitor's headers.
    is_selected: bool,
}

/// What an operator asks.
#[derive(Default)]
struct Question {
    url: Option<String>,
    key: Option<String>,
    probe: bool,
    /// The visitor's. They are never sent on.
    headers: Headers,
}

/// What the shard and this isolate hold for one URL or value.
struct Holdings {
    variants: Vec<Variant>,
    marker: Option<(Marker, Audience)>,
    /// The shard's name, if it answered.
    shard: Option<String>,
}

impl Call<'_> {
    pub(super) async fn inspect(&self) -> Result<Value, Refusal> {
        match self.question().await? {
            Question { url: Some(url), key: None, probe, headers } => {
                self.inspect_page(Plain { url, headers, post: None }, probe).await
            }
            Question { url: None, key: Some(key), probe: false, headers }
                if headers == Headers::default() =>
            {
                Ok(self.inspect_value(&key).await)
            }
            Question { url: None, key: Some(_), .. } => {
                Err(Refusal(400, "a key takes no probe and no headers".into()))
            }
            _ => Err(Refusal(
                400,
                format!("give ?url= and {A_URL}, percent-encoded; or else ?key= and a value's key"),
            )),
        }
    }

    async fn inspect_page(&self, request: Plain, probe: bool) -> Result<Value, Refusal> {
        let (cache, runtime) = (&self.proxy.cache, self.runtime);
        if probe && !self.is_on_own_host(&request.url) {
            return Err(Refusal(400, "only a URL on this site's host can be probed".into()));
        }
        let target = Target::of(&cache.settings, &request);
        let bypass = target.as_ref().err().copied();
        let target = target.unwrap_or_else(|_| Target::of_url(&cache.settings, &request.url));
        let visitor = Visitor { request: &request, rule: target.rule };
        let lookup = Lookup { key: target.key().to_owned(), ..cache.lookup(&target.url, target.rule) };
        let holdings = self.holdings(&lookup, &visitor).await;
        let (cached, why) = holdings.explain(bypass, &visitor);

        let mut findings = match (bypass, holdings.variants.iter().find(|variant| variant.is_servable())) {
            (Some(bypass), _) => visitor.findings(Trace::Bypassed(bypass), &Headers::default()),
            (None, Some(_)) if cached => Vec::new(),
            (None, Some(other)) if visitor.is_within(other.meta.open_to) => {
                visitor.findings(Trace::Stored(Miss::Vary, other.meta.status), &other.meta.headers)
            }
            (None, Some(_)) => visitor.personal(),
            (None, None) => match &holdings.marker {
                Some((Marker::Pass(reason), audience)) if visitor.audience() >= *audience => {
                    visitor.findings(Trace::Unstored(Miss::Uri, 200, *reason), &Headers::default())
                }
                _ => Vec::new(),
            },
        };
        findings.retain(|finding| finding.0 != Kind::First);
        let origin = match probe {
            true => describe_answer(
                self.proxy.probe(runtime, self.synthetic(&request.url)).await,
                &cache.settings,
            ),
            false => Value::Null,
        };
        let mut report = holdings.describe(cached, why, runtime.now());
        for (field, value) in [
            ("url", json!(request.url)),
            ("key", json!(target.url)),
            ("key_headers", json!(target.rule.key_headers)),
            ("rule", json!(cache.settings.rules.iter().position(|rule| Rc::ptr_eq(rule, target.rule)))),
            ("causes", json!(advise(&findings.iter().map(|finding| (finding, &1)).collect::<Vec<_>>()))),
            ("origin", origin),
        ] {
            report[field] = value;
        }
        Ok(report)
    }

    async fn inspect_value(&self, key: &str) -> Value {
        let (cache, name) = (&self.proxy.cache, crate::values::Value::name(key));
        let (lookup, request) = (
            cache.lookup(&name, &cache.settings.defaults),
            Plain { url: name, headers: Headers::default(), post: None },
        );
        let visitor = Visitor { request: &request, rule: &lookup.rule };
        let holdings = self.holdings(&lookup, &visitor).await;
        let (cached, why) = holdings.explain(None, &visitor);
        let mut report = holdings.describe(cached, why.replace(A_PROBE, ""), self.runtime.now());
        report["key"] = json!(key);
        report
    }

    async fn holdings(&self, lookup: &Lookup, visitor: &Visitor<'_>) -> Holdings {
        let (cache, runtime) = (&self.proxy.cache, self.runtime);
        let (shard, address) =
            (cache.shard(&lookup.url, &lookup.rule), lookup.variant(visitor, Vec::new()).address);
        let (reply, _) =
            join(cache.client.ask(runtime, shard, &Inspect(address)), cache.sync_purges(runtime)).await;
        let shard = reply.is_ok().then(|| shard.to_string());
        let Inspected { entries, marker } = reply.unwrap_or_default();

        let now = runtime.now();
        let variant = |meta: Rc<Meta>, bytes, tier, is_selected| Variant {
            state: state(&meta, cache.standing(&meta), now),
            meta,
            bytes,
            tiers: vec![tier],
            is_selected,
        };
        let stored = entries.into_iter().map(|(id, meta, bytes)| {
            let is_selected = lookup.variant(visitor, meta.vary.clone()).address.id == id;
            variant(meta, bytes, "shield", is_selected)
        });
        let mut variants: Vec<Variant> = stored.collect();
        let selected = cache.memory.find(&lookup.key, visitor);
        for cached in cache.cached_variants(&lookup.key) {
            let Entry { meta, body } = &cached.entry;
            let is_selected = selected.as_ref().is_some_and(|selected| Rc::ptr_eq(selected, &cached));
            // Only a shard's numbers are unique: without one, fills of the same millisecond share a version.
            let is_same =
                |other: &&mut Variant| other.tiers[0] == "shield" && other.meta.version == meta.version;
            match variants.iter_mut().find(is_same) {
                Some(variant) => variant.tiers.insert(0, "memory"),
                None => variants.push(variant(meta.clone(), body.len(), "memory", is_selected)),
            }
        }
        Holdings {
            variants,
            marker: marker.or_else(|| cache.marker(address, Audience::Credentials, now)),
            shard,
        }
    }

    /// From the body of a POST, or else the query. A visitor's cookies have no place in a URL, which may be logged.
    async fn question(&self) -> Result<Question, Refusal> {
        let parameters = Url::split(self.request.url())
            .parameters()
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, text)| {
                let value = text.split_once('=').map_or("true", |(_, value)| value);
                (name.into_owned(), json!(percent_encoding::percent_decode_str(value).decode_utf8_lossy()))
            });
        let is_post = self.request.method() == "POST";
        let mut query = serde_json::Map::new();
        query.extend(parameters);
        let fields = if is_post { self.json(MAX_BODY).await? } else { Value::Object(query) };
        let mut question = Question::default();
        let Question { url, key, probe, headers } = &mut question;
        Field::root(if is_post { "body" } else { "query" }, &fields).table(|table| {
            table.set("url", url, |field| {
                field.text(A_URL, |text| typed_url(text, &|text| self.request.resolve(text))).map(Some)
            })?;
            table.set("key", key, |field| {
                field.text("a value's key", |_| fields["key"].as_str().map(str::to_owned)).map(Some)
            })?;
            table.set("probe", probe, Field::flag)?;
            if is_post { table.set("headers", headers, visitor_headers) } else { Ok(()) }
        })?;
        Ok(question)
    }
}

fn visitor_headers(list: &Field<'_>) -> Result<Headers, SettingsError> {
    let lines = list.each(|field| {
        field.text(r#"a header such as "Cookie: theme=dark""#, |line| {
            let (name, value) = line.split_once(':')?;
            (is_token(name.trim()) && !value.contains(['\r', '\n']))
                .then(|| (name.trim().to_owned(), value.trim().to_owned()))
        })
    })?;
    Ok(lines.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect())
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

impl Holdings {
    /// Whether `visitor` would be answered from the cache, and why.
    fn explain(&self, bypass: Option<Bypass>, visitor: &Visitor<'_>) -> (bool, String) {
        let servable = || self.variants.iter().filter(|variant| variant.is_servable());
        let is_open = |variant: &&Variant| visitor.is_within(variant.meta.open_to);
        let served = servable().filter(is_open).find(|variant| variant.is_selected);
        let why = match (bypass, served, &self.marker, self.variants.first()) {
            (Some(bypass), ..) => format!("the settings send it past the cache ({}).", bypass.name()),
            (_, Some(variant), ..) => return (true, format!("Cached, and {}.", variant.state)),
            // With no headers given, the question is about the URL and not about one visitor.
            _ if let Some(variant) =
                servable().next().filter(|_| visitor.request.header_names().is_empty()) =>
            {
                return (true, format!("Cached, and {}, for requests with certain headers.", variant.state));
            }
            _ if servable().any(|variant| is_open(&variant)) => {
                "the stored copies are for requests with other headers.".into()
            }
            _ if servable().next().is_some() => {
                "a copy is stored, but this visitor's cookies or credentials keep them from it.".into()
            }
            (_, _, Some((Marker::Pass(reason), audience)), _) => {
                let whom = if *audience == Audience::Anonymous {
                    ""
                } else {
                    " to a request with cookies or credentials"
                };
                format!("the origin's last answer{whom} could not be stored ({}).", reason.name())
            }
            (_, _, Some((Marker::BackOff(failure), _)), _) => format!("the last fill failed. {failure}"),
            (.., Some(variant)) => {
                format!("what is stored is {}. The next request refills it.", variant.state)
            }
            _ if self.shard.is_some() => ["nothing is stored.", A_PROBE].concat(),
            _ => "this isolate holds nothing, and no shield answered for the others.".into(),
        };
        (false, format!("Not cached: {why}"))
    }

    fn describe(&self, cached: bool, why: String, now: Time) -> Value {
        let variants: Vec<Value> = self.variants.iter().map(|variant| variant.describe(now)).collect();
        json!({ "shard": self.shard, "cached": cached, "why": why, "variants": variants })
    }
}

fn describe_answer(answer: Result<Answer, Failure>, settings: &Settings) -> Value {
    let is_too_large = answer.as_ref().is_ok_and(|Answer { length, content, .. }| {
        *length > Some(settings.max_object)
            && File::of_response(content.status, &content.headers, settings).is_none()
    });
    let (status, reason) = match answer.map(|answer| (answer.origin_status, answer.verdict)) {
        Ok((status, Verdict::Shared(_))) if is_too_large => (Some(status), Reason::TooLarge.name()),
        Ok((status, Verdict::Shared(terms))) => {
            let lifetime = terms.lifetime.fresh.whole_secs();
            return json!({ "status": status, "cacheable": true, "lifetime": lifetime, "vary": terms.vary, "tags": terms.tags });
        }
        Ok((status, Verdict::Uncacheable(reason, _) | Verdict::Inconclusive(reason))) => {
            (Some(status), reason.name())
        }
        Ok((status, _)) => (Some(status), "status"),
        Err(failure) => (None, failure.cause.name()),
    };
    json!({ "status": status, "cacheable": false, "reason": reason })
}

impl Variant {
    fn is_servable(&self) -> bool {
        matches!(self.state, "fresh" | "stale" | "soft-purged")
    }

    /// The entry without its body, its headers, or the request values that selected it, which may be private.
    fn describe(&self, now: Time) -> Value {
        let (meta, windows) = (&self.meta, &self.meta.windows);
        let seconds = |at: Time| (at - now).0 as f64 / 1000.0;
        let file = File::of_head(meta.status, &meta.headers);
        let (status, bytes) = file.map_or((meta.status, self.bytes), |file| (200, file.length));
        json!({
            "state": self.state,
            "status": status,
            "bytes": bytes,
            "tiers": self.tiers,
            "age": windows.age(now),
            "refresh_due_in": seconds(windows.due),
            "fresh_for": seconds(windows.expires),
            "stale_while_revalidate_for": seconds(windows.stale_until),
            "stale_if_error_for": seconds(windows.error_until),
            "fill_cost_ms": meta.cost.0,
            "vary": meta.vary,
            "tags": meta.tags,
            "open_to": match meta.open_to {
                Audience::Anonymous => "requests without cookies or credentials",
                Audience::Cookies => "requests without credentials",
                Audience::Credentials => "all requests",
            },
        })
    }
}
