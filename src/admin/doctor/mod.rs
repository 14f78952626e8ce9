//! `/_herdgate/doctor`: the Worker's half of `herdgate doctor`. It stores nothing but under keys of its own.

mod burst;
mod origin;

use super::{A_URL, Call, Refusal, reply, typed_url};
use crate::{
    http::Response,
    model::{Fields, Id},
    platform::{Blob, Body, Store, within},
    policy::Span,
    protocol::{CountConnections, Name, Probe},
    settings::{Field, mistakes, risks},
};
use futures_util::future::join3;
use serde::Serialize;
use serde_json::{Value, json};

const STORE_TIMEOUT: Span = Span::secs(3);
/// Clocks that are further apart than this move short lifetimes noticeably.
const SKEW: Span = Span::secs(2);
const KEEP_NONCE: &str = "public, max-age=5";

/// One line of the doctor's report.
#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: &'static str,
    message: String,
    remedy: Option<String>,
}

fn pass(name: &'static str, message: impl Into<String>) -> Check {
    Check { name, status: "pass", message: message.into(), remedy: None }
}

fn warning(name: &'static str, message: impl Into<String>, remedy: &str) -> Check {
    Check { name, status: "warning", message: message.into(), remedy: Some(remedy.into()) }
}

fn failure(name: &'static str, message: impl Into<String>, remedy: &str) -> Check {
    Check { status: "failure", ..warning(name, message, remedy) }
}

impl Call<'_> {
    pub(super) async fn doctor(&self) -> Result<Value, Refusal> {
        let (mut step, mut url, mut id) = (String::new(), None, None);
        let own_url = |text: &str| {
            typed_url(text, &|text| self.request.resolve(text)).filter(|url| self.is_on_own_host(url))
        };
        Field::root("body", &self.json(8 << 10).await?).table(|table| {
            table.set("step", &mut step, |field| field.text("a step", |text| Some(text.to_owned())))?;
            table.set("url", &mut url, |field| {
                field.text(&format!("{A_URL}, on this site's host"), own_url).map(Some)
            })?;
            table.set("id", &mut id, |field| field.text("a text", |text| Some(Id::of(&[text]))).map(Some))
        })?;
        match (step.as_str(), url, id) {
            ("setup", ..) => Ok(self.examine_setup().await),
            ("origin", Some(url), _) => Ok(self.examine_origin(&url).await),
            ("connections", ..) => Ok(json!({ "checks": [self.examine_connections().await] })),
            ("value", _, Some(id)) => self.own_value(id).await,
            _ => Err(Refusal(
                400,
                "this route serves the command herdgate doctor, of the Worker's own version".into(),
            )),
        }
    }

    /// A random number that any cache may keep. If two requests get the same one, a cache stands before the Worker.
    pub(super) fn nonce(&self) -> Response {
        let nonce = self.proxy.cache.flights.unique().to_string();
        let mut response = reply(200, &json!({ "nonce": nonce, "cache_control": KEEP_NONCE }));
        response.headers.set("cache-control", KEEP_NONCE);
        response
    }

    async fn examine_setup(&self) -> Value {
        let settings = &self.proxy.cache.settings;
        let (rules, origins) = (settings.rules.len(), settings.origins.len());
        let mut checks: Vec<Check> = mistakes(settings)
            .into_iter()
            .map(|mistake| failure("settings", mistake, "Correct that, and deploy again."))
            .collect();
        checks
            .extend(risks(settings).into_iter().map(|risk| warning("settings", risk, "Then deploy again.")));
        let missing = self.proxy.unusable.iter();
        checks.extend(missing.map(|(name, why)| {
            failure("settings", why, &format!("Until then, no request reaches \"{name}\"."))
        }));
        if checks.is_empty() {
            checks.push(pass(
                "settings",
                format!("They are valid as deployed, secrets included (rules: {rules}, origins: {origins})."),
            ));
        }
        let (shield, kv, cache_api) =
            join3(self.examine_shield(), self.examine_kv(), self.examine_cache_api()).await;
        checks.extend(shield.into_iter().chain([kv, cache_api]));
        json!({ "checks": checks, "has_shield": self.runtime.has_shield(), "purge_lag_ms": settings.purge_lag.0 })
    }

    async fn examine_shield(&self) -> Vec<Check> {
        let (client, runtime) = (&self.proxy.cache.client, self.runtime);
        if !runtime.has_shield() {
            let message = "HERDGATE_SHIELD is not bound, so each isolate fetches for itself, and purges and counters are off.";
            return vec![failure(
                "shield",
                message,
                "Run herdgate init, export HerdgateShield, and deploy again.",
            )];
        }
        // The first call may have to start the object, and it is one that needs its storage.
        let timed = async {
            self.proxy.cache.report(runtime, false).await?;
            let sent = runtime.now();
            client
                .ask(runtime, Name::Journal, &Probe(None))
                .await
                .map(|probed| (sent, probed.now, runtime.now()))
        };
        let (sent, there, received) = match timed.await {
            Ok(times) => times,
            Err(fault) => {
                let remedy = "Export HerdgateShield, declare it with SQLite storage, and check the plan's allowance for objects.";
                return vec![failure(
                    "shield",
                    format!("The journal's object does not work: {}", fault.message),
                    remedy,
                )];
            }
        };
        let skew = (sent - there).max(there - received).max(Span::ZERO);
        let clocks = match skew > SKEW {
            true => warning(
                "clocks",
                format!("The shield's clock is {} ms from this isolate's.", skew.0),
                "Lifetimes can be off by as much.",
            ),
            false => pass("clocks", "The shield's clock agrees with this isolate's."),
        };
        vec![pass("shield", format!("The journal's object answers in {} ms.", (received - sent).0)), clocks]
    }

    async fn examine_connections(&self) -> Check {
        let (name, client) = ("connections", &self.proxy.cache.client);
        // No shard has this replica, so none of the site's calls wait behind the doctor's.
        match client.ask(self.runtime, Name::Replica(None, u32::MAX, 0), &CountConnections).await {
            Ok(CountConnections::CALLS) => {
                pass(name, "Calls between objects do not count towards an object's six connections.")
            }
            Ok(open @ 6..) => {
                pass(name, format!("An object can have {open} calls open, and Herdgate keeps within six."))
            }
            Ok(open) => warning(
                name,
                format!(
                    "An object can have only {open} calls open, so a busy shard's calls to the gate wait behind its fetches."
                ),
                "Raise shield.shards, so that each has fewer fetches at once.",
            ),
            Err(fault) => failure(
                name,
                format!("One object cannot call another: {}", fault.message),
                "See the shield's line.",
            ),
        }
    }

    async fn examine_kv(&self) -> Check {
        if !self.runtime.has_store(Store::Kv) {
            return warning(
                "kv",
                "HERDGATE_KV is not bound, so far data centres ask the shield more often.",
                "Run herdgate init.",
            );
        }
        match self.round_trip(Store::Kv).await {
            // A read may lag behind its write by a minute, so only an error tells anything.
            Ok(_) => pass("kv", "KV takes a write and a read."),
            Err(why) => failure(
                "kv",
                format!("KV does not work: {why}"),
                "Check the binding, and the plan's daily allowance.",
            ),
        }
    }

    async fn examine_cache_api(&self) -> Check {
        let remedy = "Serve the Worker on a route or a custom domain, outside Cloudflare Access. Until then, isolates ask the shield more often.";
        match self.round_trip(Store::DataCentre).await {
            Ok(true) => pass("cache-api", "The Cache API returns what it is given."),
            Ok(false) => warning("cache-api", "The Cache API keeps nothing here.", remedy),
            Err(why) => warning("cache-api", format!("The Cache API does not work here: {why}"), remedy),
        }
    }

    /// Whether `store` gives back what was just written to a new key, which soon expires.
    async fn round_trip(&self, store: Store) -> Result<bool, String> {
        let key = format!("doctor-{}", self.proxy.cache.flights.unique());
        let work = async {
            self.runtime
                .put(store, &key, Body::Whole(Blob::new(key.clone().into_bytes())), Span::secs(60))
                .await?;
            self.runtime.get(store, &key).await
        };
        let read = within(&**self.runtime, STORE_TIMEOUT, work).await.ok_or("it did not answer in time")?;
        let read = read.map_err(|fault| fault.message)?.unwrap_or_default();
        Ok(read.collect(&**self.runtime, key.len()).await?.to_vec() == key.as_bytes())
    }
}
