//! `GET /_herdgate/top`: what is hot, what costs the origin the most, and what to do about it.

use super::{Call, advice::advise};
use crate::{
    model::top::{Kind, STEP, Top, Totals},
    policy::Time,
    protocol::{Name, ReadTop},
};
use serde_json::{Value, json};

const HOT_URLS: usize = 20;
/// How many paths are named beside a piece of advice.
const EXAMPLES: usize = 3;

impl Call<'_> {
    pub(super) async fn top(&self) -> Value {
        let (cache, runtime) = (&self.proxy.cache, self.runtime);
        let fleet = async {
            cache.report(runtime, false).await?;
            cache.client.ask(runtime, Name::Journal, &ReadTop).await
        };
        match fleet.await {
            Ok(top) => describe(&top, "fleet", runtime.now()),
            Err(_) => describe(&cache.unreported_top(), "isolate", runtime.now()),
        }
    }
}

fn describe(top: &Top, scope: &str, now: Time) -> Value {
    let (tables, since) = (top.tables(now), Top::since(now));
    let (mut totals, mut timeline) = (Totals::default(), Vec::new());
    for (start, step) in top.timeline(now) {
        if start >= since {
            totals.merge(step);
        }
        let mut origins = json!({});
        top.occupancy(start).into_iter().for_each(|(name, ms)| origins[name] = json!(ms));
        timeline.push(json!({ "at": start.0, "totals": step, "ms_by_origin": origins }));
    }
    let hot = tables
        .hot
        .heaviest()
        .into_iter()
        .take(HOT_URLS)
        .map(|(url, requests)| json!({ "url": url, "requests": requests }));
    let costly = tables.costly.heaviest().into_iter().filter(|(_, cost)| cost.requests > 0).map(|(path, cost)| {
        json!({ "path": path, "origin_requests": cost.requests, "origin_ms": cost.ms, "causes": advise(&cost.findings.heaviest()) })
    });
    let costly: Vec<Value> = costly.collect();
    let with_paths = |mut advice: Value| {
        let has_cause = |row: &&Value| {
            row["causes"].as_array().into_iter().flatten().any(|it| it["cause"] == advice["cause"])
        };
        advice["paths"] =
            costly.iter().filter(has_cause).take(EXAMPLES).map(|row| row["path"].clone()).collect();
        advice
    };
    // What the operator can cure comes first. A token that every guest is given is cured at the origin.
    let (curable, others): (Vec<Value>, Vec<Value>) = advise(&tables.findings.heaviest())
        .into_iter()
        .map(with_paths)
        .partition(|advice| advice["setting"].is_string() || advice["cause"] == json!(Kind::SetToken));
    json!({
        "scope": scope,
        "now": now.0,
        "since": since.0,
        "totals": totals,
        "hot": hot.collect::<Vec<_>>(),
        "advice": ([curable, others].concat()),
        "costly": costly,
        "step_ms": STEP.0,
        "timeline": timeline,
    })
}
