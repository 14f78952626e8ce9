//! `GET /_herdgate/stats` and `/_herdgate/metrics`: the fleet's counts, as JSON and as Prometheus text.

use super::Call;
use crate::{
    cache::Footprint,
    gate,
    model::{Counts, LATENCY_BOUNDS},
    platform::join_all,
};
use futures_util::future::join;
use serde_json::{Value, json};

pub(super) const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each counter's name, its labels, and what it counts.
const COUNTERS: [(&str, &[&str], &str); 9] = [
    ("requests", &["outcome", "detail"], "Requests, by outcome and by tier or reason."),
    ("refreshes", &["kind"], "Background refreshes started, early or once stale."),
    ("origin_requests", &["purpose", "result"], "Requests to the origin, and runs of closures."),
    ("origin_results", &["origin", "result"], "Requests to each origin."),
    ("admissions", &["decision"], "Requests that waited at a gate, by what became of them."),
    ("store_operations", &["store", "operation"], "Operations on KV and the Cache API."),
    ("object_calls", &["call"], "Calls to Durable Objects."),
    ("purges", &["kind"], "Purges added to the journal."),
    ("errors", &["event"], "Failures, whether or not they were logged."),
];

pub(super) struct Stats {
    /// Whether the counts are the fleet's, or only this isolate's because there is no shield to add them up.
    is_fleet: bool,
    has_shield: bool,
    counts: Counts,
    /// Each origin's gate, the default one first.
    origins: Vec<(String, Option<gate::State>)>,
    isolate: Footprint,
    pending_increments: usize,
}

impl Call<'_> {
    pub(super) async fn stats(&self) -> Stats {
        let cache = &self.proxy.cache;
        let names = || cache.settings.origins.iter().map(|origin| origin.name.clone());
        let gates = join_all(names().map(|name| cache.gates.get(&name).state(self.runtime)));
        let (gates, fleet) = join(gates, cache.report(self.runtime, true)).await;
        drop(cache.sync_purges(self.runtime).await);
        let is_fleet = fleet.is_ok();
        let counts = fleet.unwrap_or_else(|_| cache.unreported());
        Stats {
            is_fleet,
            has_shield: self.runtime.has_shield(),
            counts,
            origins: names().zip(gates).collect(),
            isolate: cache.footprint(),
            pending_increments: cache.pending_increments(),
        }
    }
}

impl Stats {
    /// The labels and count of each series of `metric`.
    fn series<'a>(&'a self, metric: &'a str) -> impl Iterator<Item = (Vec<&'a str>, u64)> {
        self.counts.iter().filter_map(move |(name, count)| {
            Some((name.strip_prefix(metric)?.strip_prefix('/')?.split('/').collect(), *count))
        })
    }

    fn count(&self, name: &str) -> u64 {
        self.counts.iter().find(|(other, _)| other == name).map_or(0, |(_, count)| *count)
    }

    /// Each bound of the latency histogram in milliseconds, and how many requests took no longer.
    fn latency(&self) -> impl Iterator<Item = (i64, u64)> {
        LATENCY_BOUNDS.into_iter().scan(0, |total, bound| {
            *total += self.count(&format!("origin_latency_bucket/{bound}"));
            Some((bound, *total))
        })
    }

    fn latency_count(&self) -> u64 {
        self.series("origin_latency_bucket").map(|(_, count)| count).sum()
    }

    pub(super) fn json(&self) -> Value {
        let mut stats = json!({
            "scope": if self.is_fleet { "fleet" } else { "isolate" },
            "budget": self.origins[0].1,
            "isolate": self.isolate,
            "spared_bytes": self.count("spared_bytes"),
            "origin_latency": {
                "count": self.latency_count(),
                "sum_ms": self.count("origin_latency_ms"),
                "buckets": self.latency().map(|(ms, count)| json!({ "within_ms": ms, "count": count })).collect::<Vec<_>>(),
            },
        });
        self.origins.iter().for_each(|(name, gate)| stats["origins"][name] = json!(gate));
        stats["isolate"]["pending_increments"] = json!(self.pending_increments);
        for (metric, labels, _) in COUNTERS {
            stats[metric] = json!({});
            for (values, count) in self.series(metric).filter(|(values, _)| values.len() == labels.len()) {
                *values.into_iter().fold(&mut stats[metric], |node, value| &mut node[value]) = json!(count);
            }
        }
        stats
    }

    pub(super) fn prometheus(&self) -> String {
        let mut text = String::new();
        let mut family = |name: &str, kind: &str, help: &str, samples: Vec<String>| {
            // While the shield is down, one isolate's unreported counts would read as a reset and then a spike.
            if kind != "gauge" && self.has_shield && !self.is_fleet {
                return;
            }
            text += &format!("# HELP herdgate_{name} {help}\n# TYPE herdgate_{name} {kind}\n");
            text.extend(samples.iter().map(|sample| format!("herdgate_{name}{sample}\n")));
        };
        for (metric, labels, help) in COUNTERS {
            let sample = |(values, count): (Vec<&str>, u64)| {
                let pairs: Vec<String> = labels
                    .iter()
                    .zip(values)
                    .map(|(label, value)| format!("{label}={}", json!(value)))
                    .collect();
                format!("{{{}}} {count}", pairs.join(","))
            };
            family(&format!("{metric}_total"), "counter", help, self.series(metric).map(sample).collect());
        }
        let spared = vec![format!(" {}", self.count("spared_bytes"))];
        family("spared_bytes_total", "counter", "Body bytes served with no fetch of their own.", spared);
        let seconds = |ms: u64| format!("{}.{:03}", ms / 1000, ms % 1000);
        let mut latency: Vec<String> = self
            .latency()
            .map(|(ms, count)| format!("_bucket{{le=\"{}\"}} {count}", seconds(ms as u64)))
            .collect();
        let (count, sum) = (self.latency_count(), seconds(self.count("origin_latency_ms")));
        latency.extend([
            format!("_bucket{{le=\"+Inf\"}} {count}"),
            format!("_sum {sum}"),
            format!("_count {count}"),
        ]);
        family("origin_latency_seconds", "histogram", "Time until the origin's headers arrived.", latency);
        type Reading = fn(&gate::State) -> Option<usize>;
        let readings: [(&str, &str, Reading); 4] = [
            ("origin_limit", "The limit in force, set or found.", |gate| {
                gate.limit.map(|limit| limit as usize)
            }),
            ("origin_in_flight", "Requests at the origin, while a limit is in force.", |gate| {
                Some(gate.in_flight)
            }),
            ("origin_queued", "Requests that wait for a slot.", |gate| Some(gate.queued)),
            ("origin_breaker_open", "1 while the breaker is open.", |gate| {
                Some((gate.breaker == "open").into())
            }),
        ];
        for (metric, help, read) in readings {
            let sample = |(name, gate): &(String, Option<_>)| {
                Some(format!("{{origin=\"{name}\"}} {}", read(gate.as_ref()?)?))
            };
            family(metric, "gauge", help, self.origins.iter().filter_map(sample).collect());
        }
        let mut gauge = |name, help, value: usize| family(name, "gauge", help, vec![format!(" {value}")]);
        gauge("shield_up", "1 if the shield gave the fleet's counts.", self.is_fleet.into());
        gauge("journal_records", "Records in the purge journal.", self.isolate.journal_records);
        if let Some(budget) = &self.origins[0].1 {
            gauge(
                "fills_in_flight",
                "The same as origin_in_flight, for the default origin.",
                budget.in_flight,
            );
            gauge("fills_queued", "The same as origin_queued, for the default origin.", budget.queued);
            gauge("breaker_open", "1 while the breaker is open.", (budget.breaker == "open").into());
        }
        text
    }
}
