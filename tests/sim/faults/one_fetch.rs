//! Promise 1. A page is not fetched while a fetch of it runs, nor in the first half of its life. Each purge, and
//! each death of its fetcher or its shard, allows one more. Without the shield, this holds for each isolate.

use super::{
    history::{History, Kind, Trip},
    plan::END,
    promises::{HOP, SHIELD_RECOVERY},
};
use herdgate::{
    policy::{Span, Time},
    protocol::LEASE,
    sim::Trouble,
};
use std::collections::BTreeMap;

const PASS_LIFE: Span = Span::secs(30);

/// Something that allows one more fetch.
#[derive(Clone, Copy, Debug)]
struct Excuse {
    at: Time,
    /// It can spoil a fill that starts up to then.
    until: Time,
    /// The fetcher that it concerns, if not any.
    isolate: Option<u32>,
    used: bool,
}

fn excuses(history: &History, key: u32) -> Vec<Excuse> {
    let excuse = |at, until, isolate| Excuse { at, until, isolate, used: false };
    let lag = history.plan.config.settings.purge_lag + history.skew(END) + Span::secs(1);
    let mut excuses: Vec<_> =
        history.cancellations().map(|(isolate, at)| excuse(at, at, Some(isolate))).collect();
    for change in history.log.changes.iter().filter(|change| change.keys.contains(&key)) {
        // A fill by an isolate that has yet to hear of a purge counts as older than the purge.
        let heard = change.acknowledged.unwrap_or(END) + lag;
        let purge = excuse(change.sent, heard, None);
        // A writer reads its own write at once, which may be before the journal has it.
        excuses.extend(std::iter::repeat_n(purge, if change.is_write { 2 } else { 1 }));
    }
    excuses.extend(history.plan.episodes.iter().filter_map(|it| match it.trouble {
        Trouble::KillIsolate(isolate) => Some(excuse(it.from, it.from, Some(isolate))),
        Trouble::Restart(name) if name == history.shard_of(key) => {
            // Behind a hung origin, both the old holder and the new may queue for a long time before they fetch.
            let timeout = history.plan.config.settings.origin().timeout;
            let queues =
                history.during(it.from - timeout, it.from + LEASE, |it| matches!(it, Trouble::Origin(_)));
            Some(excuse(it.from, it.from + if queues { timeout } else { LEASE }, None))
        }
        _ => None,
    }));
    excuses.sort_by_key(|excuse| excuse.until);
    excuses
}

pub(super) fn one_fetch(history: &History) -> Result<(), String> {
    let mut variants = BTreeMap::<_, Vec<&Trip>>::new();
    for trip in history.log.trips.iter().filter(|trip| !trip.is_private()) {
        variants
            .entry((trip.fetch.key.unwrap_or_default(), trip.language(), trip.site()))
            .or_default()
            .push(trip);
    }
    variants.into_iter().try_for_each(|((key, ..), trips)| check_variant(history, key, &trips))
}

fn carries_ignored(Trip { fetch, .. }: &Trip) -> bool {
    fetch.url.contains("gclid") || fetch.headers.value("cookie").is_some_and(|cookie| cookie.contains("_ga"))
}

fn check_variant(history: &History, key: u32, trips: &[&Trip]) -> Result<(), String> {
    let leased = |trip: &Trip, until| !history.shield_was_down(trip.fetch.arrived - SHIELD_RECOVERY, until);
    let mut excuses = excuses(history, key);
    let lag = history.plan.config.settings.purge_lag - history.skew(END) - HOP;
    for (index, trip) in trips.iter().enumerate() {
        let (at, isolate) = (trip.fetch.arrived, trip.fetch.isolate);
        let shares = |last: &Trip| leased(trip, at) && leased(last, last.ended + HOP + HOP);
        let Some(before) =
            trips[..index].iter().rposition(|last| last.fetch.isolate == isolate || shares(last))
        else {
            continue;
        };
        let last = trips[before];
        let half_life = history.plan.config.server.ttl.times(0.5) - history.skew(at);
        if at >= last.ended + if matches!(last.status, Some(200 | 301)) { half_life } else { Span::ZERO } {
            continue;
        }
        // A fetch with ignored cookies or parameters is that visitor's own. For a marker's life, the next has none.
        if carries_ignored(last)
            && (!carries_ignored(trip) || at >= last.ended + PASS_LIFE - history.skew(at))
        {
            continue;
        }
        // An entry that no shard has stored is trusted for `purge_lag`, and a shard's fetch is of no use to an isolate
        // that cannot hear from it.
        if !leased(last, last.ended + HOP + HOP) && (last.fetch.by_shard || at >= last.fetch.arrived + lag) {
            continue;
        }
        // A call that its isolate has given up on, to fetch for itself, can still be waiting in the shard.
        let is_same_request = trip.fetch.headers.value("x-request") == last.fetch.headers.value("x-request");
        if is_same_request && trip.fetch.by_shard && !last.fetch.by_shard && !leased(last, last.ended) {
            continue;
        }
        // Until a shard has seen a page's `Vary`, an isolate that knows it and one that does not get a lease each.
        let running = trips[..index].iter().filter(|other| other.ended + HOP > at).count();
        if Kind::of(key) == Kind::Translated
            && running == 1
            && last.ended + HOP > at
            && last.fetch.isolate != isolate
        {
            continue;
        }
        let is_fleet_wide = shares(last) && before + 1 == index;
        let applies = |excuse: &&mut Excuse| {
            let unheard = excuse.isolate.is_none() && !leased(last, last.fetch.arrived);
            (excuse.at <= at && (last.fetch.arrived <= excuse.until || unheard))
                && excuse.isolate.is_none_or(|fetcher| fetcher == last.fetch.isolate)
                && !(excuse.used && is_fleet_wide)
        };
        match excuses.iter_mut().find(applies) {
            Some(excuse) => excuse.used |= is_fleet_wide,
            None => {
                let changes: Vec<_> =
                    history.log.changes.iter().filter(|it| it.keys.contains(&key)).collect();
                return Err(format!("{trip:?} repeats {last:?}; purges: {changes:?}"));
            }
        }
    }
    Ok(())
}
