//! The Rust API behind routes. ../js/worker.js has the same ones, so that one set of tests covers both.

use herdgate::{Herdgate, Purge, ValueOptions};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    rc::Rc,
    time::Duration,
};
use worker::{
    Context, DurableObject, Env, Fetch, Request, Response, Result, State, durable_object, event,
    wasm_bindgen, web_sys,
};

herdgate::export_shield!();

thread_local! {
    /// Each handler that is under way holds a clone.
    static HANDLING: Rc<()> = Rc::default();
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ask {
    key: String,
    /// Where on the origin the closure gets its value.
    path: String,
    #[serde(default)]
    options: Options,
    /// A value that the closure then asks for.
    inner: Option<Box<Ask>>,
    /// Whether the origin's text is the value's ttl and its tag.
    #[serde(default)]
    chosen: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    ttl: Option<u64>,
    stale_while_revalidate: Option<u64>,
    stale_if_error: Option<u64>,
    beta: Option<f64>,
    tags: Option<Vec<String>>,
    timeout: Option<f64>,
    origin: Option<String>,
}

impl Options {
    fn build(self) -> ValueOptions {
        let seconds = Duration::from_secs;
        let mut options = ValueOptions::ttl(seconds(self.ttl.unwrap_or(60)))
            .stale_while_revalidate(seconds(self.stale_while_revalidate.unwrap_or(0)))
            .stale_if_error(seconds(self.stale_if_error.unwrap_or(0)))
            .tags(self.tags.unwrap_or_default());
        if let Some(beta) = self.beta {
            options = options.beta(beta);
        }
        if let Some(timeout) = self.timeout {
            options = options.timeout(Duration::from_secs_f64(timeout));
        }
        if let Some(origin) = self.origin {
            options = options.origin(origin);
        }
        options
    }
}

enum Failure {
    Own(String),
    Other(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Failure::Own(message) | Failure::Other(message)) = self;
        f.write_str(message)
    }
}

impl From<herdgate::Error> for Failure {
    fn from(error: herdgate::Error) -> Failure {
        Failure::Other(error.into())
    }
}

fn minute() -> ValueOptions {
    ValueOptions::ttl(Duration::from_secs(60))
}

/// The origin's response. Status 500 stands for an error in the caller's code.
async fn origin(url: String) -> Result<Response> {
    let mut response = Fetch::Url(url.parse()?).send().await?;
    if response.status_code() == 500 { Err(response.text().await?.into()) } else { Ok(response) }
}

async fn compute(
    cache: Herdgate,
    base: String,
    path: String,
    inner: Option<Box<Ask>>,
) -> Result<Value, Failure> {
    let text = async { origin(format!("{base}{path}")).await?.text().await };
    let text = text.await.map_err(|error| Failure::Own(error.to_string()))?;
    Ok(match inner {
        Some(inner) => json!([text, Box::pin(value(cache, base, *inner)).await?]),
        None => json!(text),
    })
}

async fn value(cache: Herdgate, base: String, ask: Ask) -> Result<Value, Failure> {
    let (Ask { key, path, options, inner, chosen }, nested) = (ask, cache.clone());
    let compute = move || compute(nested, base, path, inner);
    if !chosen {
        return cache.value(&key, options.build(), compute).await;
    }
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let options = ValueOptions::ttl_from(move |value| Duration::from_secs(text(value).parse().unwrap_or(0)));
    cache.value(&key, options.tags_from(move |value| [text(value)]), compute).await
}

async fn entry(cache: Herdgate, base: String, ask: Ask) -> Result<Value, Failure> {
    let (Ask { key, path, options, .. }, nested) = (ask, cache.clone());
    let entry = cache.entry(&key, options.build(), move || compute(nested, base, path, None)).await?;
    let status = format!("{:?}", entry.status).to_lowercase();
    Ok(json!({ "value": entry.value, "status": status, "age": entry.age.as_secs_f64() }))
}

/// Asks for the first value, and for the others once its closure is under way.
async fn siblings(cache: Herdgate, base: String, asks: Vec<Ask>, started: &str) -> Result<Value, Failure> {
    let (cache, base) = (&cache, &base);
    let reads = asks.into_iter().enumerate().map(|(index, ask)| async move {
        if index > 0 {
            drop(origin(format!("{base}{started}")).await);
        }
        value(cache.clone(), base.clone(), ask).await
    });
    futures_util::future::try_join_all(reads).await.map(Value::from)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Address(std::net::IpAddr),
    Count(u64),
}

/// What JSON would refuse or change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Awkward {
    floats: Vec<Option<f64>>,
    grid: BTreeMap<(i8, i8), char>,
    wide: (u64, i128),
    #[serde(flatten)]
    rest: HashMap<String, Untagged>,
}

#[derive(Serialize, Deserialize)]
struct NeverReadsBack {
    #[serde(skip_serializing)]
    _needed: u8,
}

#[derive(Clone, Serialize, Deserialize)]
struct Later {
    added: String,
}

async fn types(cache: &Herdgate, key: &str) -> Result<Value> {
    let awkward = Awkward {
        floats: vec![Some(f64::NAN), Some(-0.0), Some(f64::INFINITY), Some(0.1 + 0.2), Some(5e-324), None],
        grid: BTreeMap::from([((1, -1), '\u{1f402}')]),
        wide: (u64::MAX, i128::MIN),
        rest: HashMap::from([("home".into(), Untagged::Address([127, 0, 0, 1].into()))]),
    };
    let expected = format!("{awkward:?}");
    let mut own = cache.value(key, minute(), || async { Ok::<_, String>(awkward) }).await?;
    let found = format!("{own:?}");
    own.floats.clear();
    let hit = || cache.shared_value(key, minute(), || async { Err::<Awkward, _>("a miss".to_owned()) });
    let (first, second) = (hit().await?, hit().await?);
    let unreadable = || async { Ok::<_, String>(NeverReadsBack { _needed: 1 }) };
    Ok(json!({
        "expected": expected,
        "found": found,
        "afterChange": format!("{first:?}"),
        "shared": Rc::ptr_eq(&first, &second),
        "unreadable": cache.shared_value("unreadable", minute(), unreadable).await.err(),
    }))
}

async fn call(cache: Herdgate, base: String, name: &str, body: Value) -> Result<Value, Failure> {
    let other = |error: worker::Error| Failure::Other(error.to_string());
    let text = |name: &str| body[name].as_str().unwrap_or_default();
    let list = |name: &str| Vec::<String>::deserialize(&body[name]).unwrap_or_default();
    let ten_minutes = ValueOptions::ttl(Duration::from_secs(600));
    let ask = || Ask::deserialize(&body).map_err(|error| other(error.into()));
    Ok(match name {
        "value" => value(cache, base, ask()?).await?,
        "entry" => entry(cache, base, ask()?).await?,
        "values" => {
            let url = format!("{base}{}", text("path"));
            let load = move |missing: Vec<String>| {
                let url = url.clone();
                async move {
                    let text = origin(url).await?.text().await?;
                    Ok(missing.iter().map(|key| format!("{key} {text}")).collect())
                }
            };
            json!(cache.values(list("keys"), ten_minutes, load).await.map_err(other)?)
        }
        "peek" => json!(cache.peek::<Value>(text("key")).await?),
        "set" => json!(cache.set(text("key"), &body["value"], ten_minutes).await?),
        "siblings" => {
            siblings(cache, base, Vec::deserialize(&body["asks"]).unwrap_or_default(), text("started"))
                .await?
        }
        "purge" => {
            let purge =
                Purge { keys: list("keys"), tags: list("tags"), files: list("files"), ..Purge::default() };
            json!(cache.purge(&purge).await?)
        }
        "increment" => {
            json!(cache.increment(text("name"), body["by"].as_i64().unwrap_or(1), body["id"].as_str()).await?)
        }
        "counter" => json!(cache.counter(text("name")).await?),
        "handlers" => json!(HANDLING.with(Rc::strong_count) - 1),
        "types" => types(&cache, text("key")).await.map_err(other)?,
        _ => {
            let url = format!("{base}{}", text("path"));
            let later = || async { Ok(Later { added: origin(url).await?.text().await? }) };
            json!(cache.value(text("key"), minute(), later).await.map_err(other)?)
        }
    })
}

async fn answer(cache: Herdgate, base: String, mut request: Request) -> Result<Response> {
    let path = request.path();
    Response::from_json(&match call(cache, base, &path["/call/".len()..], request.json().await?).await {
        Ok(value) => json!({ "value": value }),
        Err(error) => json!({ "error": error.to_string(), "own": matches!(error, Failure::Own(_)) }),
    })
}

/// An app's own object, with one cache for all its requests.
#[durable_object(fetch)]
pub struct Room(Herdgate, Env);

impl DurableObject for Room {
    fn new(state: State, env: Env) -> Room {
        Room(Herdgate::in_object(&env, &state), env)
    }

    async fn fetch(&self, request: Request) -> Result<Response> {
        answer(self.0.clone(), self.1.var("ORIGIN")?.to_string(), request).await
    }
}

#[event(fetch)]
async fn fetch(raw: web_sys::Request, env: Env, context: Context) -> Result<web_sys::Response> {
    let (cache, base) = (Herdgate::new(&env, &context), env.var("ORIGIN")?.to_string());
    let request = Request::from(Clone::clone(&raw));
    if let Some(room) = request.headers().get("x-room")? {
        return Ok(env.durable_object("ROOM")?.get_by_name(&room)?.fetch_with_request(request).await?.into());
    }
    if request.path().starts_with("/call/") {
        return Ok(answer(cache, base, request).await?.into());
    }
    if request.headers().has("x-admin")? {
        return Ok(cache.admin(&raw).await?);
    }
    if !request.headers().has("x-handler")? {
        return Ok(cache.proxy(&raw).await?);
    }
    let handler = move |request: Request| {
        let url = format!("{base}{}", request.path());
        async move {
            let _handling = HANDLING.with(Rc::clone);
            match request.headers().get("x-status")?.and_then(|status| status.parse().ok()) {
                Some(status) => Ok(Response::ok("a body")?.with_status(status)),
                None => origin(url).await,
            }
        }
    };
    let caught = |error| Ok(Response::error(format!("caught: {error}"), 418)?.into());
    cache.cache(&raw, handler).await.or_else(caught)
}
