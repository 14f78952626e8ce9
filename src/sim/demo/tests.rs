//! Each chapter must show what its prose says, wherever its sliders stand.

use super::{
    Act, Run, Summary,
    curve::Curve,
    scenario::{STOPS, Scenario},
};
use crate::policy::{Span, Time};

fn finished<const LANES: usize>(chapter: &str, query: &str) -> [Summary; LANES] {
    let mut run = Run::new(chapter, query).unwrap();
    run.run_until(run.end().unwrap_or(Time(20_000)));
    run.totals().try_into().unwrap()
}

/// A chapter's totals at each of a knob's `stops`.
fn across<const LANES: usize>(chapter: &str, knob: &str, stops: &[f64]) -> Vec<(f64, [Summary; LANES])> {
    stops.iter().map(|stop| (*stop, finished(chapter, &format!("{knob}={stop}")))).collect()
}

#[test]
fn the_page_opens_on_a_stampede_that_herdgate_does_not_have() {
    let mut run = Run::new("opening", "").unwrap();
    run.run_until(Time(run.setup().opens_at));
    let lanes = run.frame().lanes;
    assert!(lanes[0].scene.queued > 100 && lanes[0].scene.waiting > 100);
    assert_eq!((lanes[1].scene.queued, lanes[1].scene.waiting, lanes[1].totals.peak), (0, 0, 1));
}

#[test]
fn a_plain_cache_hides_its_stampede_from_the_median_and_on_a_quiet_day() {
    let ([busy], [quiet]) = (finished("ttl", ""), finished("ttl", "rate=20"));
    assert!(busy.p50 == 0 && busy.p99 > 1000 && busy.peak > 100, "{busy:?}");
    assert!(quiet.p99 < 450 && quiet.peak < 24, "{quiet:?}");
}

#[test]
fn more_traffic_or_a_slower_origin_makes_a_plain_cache_stampede_harder() {
    let busier = across::<1>("ttl", "rate", STOPS.rate);
    assert!(busier.is_sorted_by_key(|(_, [plain])| plain.fetches), "{busier:?}");
    assert!(busier.iter().all(|(_, [plain])| plain.p50 == 0), "{busier:?}");
    let slower = across::<1>("ttl", "latency", STOPS.latency);
    assert!(slower.is_sorted_by_key(|(_, [plain])| plain.peak), "{slower:?}");
    assert!(slower.is_sorted_by_key(|(_, [plain])| plain.p99), "{slower:?}");
}

#[test]
fn no_simple_strategy_backs_off_from_a_failing_origin() {
    for strategy in ["ttl", "flight", "stale", "xfetch"] {
        let query = format!("left={strategy}&right=ttl&rate=50&isolates=1&latency=20&faults=fail-0_purge-0");
        let [simple, plain] = finished("playground", &query);
        // Every visitor sends a fetch, or else the first to come after a fetch has failed, which takes 200 ms.
        let expected = if strategy == "ttl" { 950..1100 } else { 85..100 };
        assert!(expected.contains(&simple.fetches), "{strategy}: {simple:?}");
        assert!(simple.served == 0 && plain.served == 0, "{strategy}: {simple:?}");
    }
}

#[test]
fn single_flight_sends_one_fetch_from_each_isolate() {
    for (rate, [plain, flight]) in across("flight", "rate", STOPS.rate) {
        assert!(flight.peak <= 4 && plain.peak > 2 * flight.peak && flight.p99 > 300, "{rate}: {flight:?}");
    }
    for (isolates, [few, many]) in across("isolates", "isolates", STOPS.isolates) {
        assert!(few.peak == 4 && f64::from(many.peak) <= isolates, "{isolates}: {few:?} {many:?}");
        assert_eq!(many.peak > 24, isolates > 24.0, "{isolates}: {many:?}");
    }
}

#[test]
fn serving_stale_ends_the_waiting_and_leaves_the_load() {
    for (latency, [flight, stale]) in across("stale", "latency", STOPS.latency) {
        assert!(flight.p99 as f64 >= latency && stale.p99 == 0 && stale.stale > 0.04, "{flight:?} {stale:?}");
        assert_eq!((stale.fetches, stale.peak), (flight.fetches, flight.peak));
    }
}

#[test]
fn xfetch_needs_neither_waiting_nor_stale_copies_unless_it_is_timid_or_the_page_is_quiet() {
    let [_, usual] = finished("xfetch", "");
    for (beta, [_, xfetch]) in across("xfetch", "beta", STOPS.beta) {
        assert!(xfetch.stale == 0.0 && (beta > 0.25 || xfetch.p99 > 200), "{beta}: {xfetch:?}");
        assert!(beta < 1.0 || xfetch.p99 == 0, "{beta}: {xfetch:?}");
        assert!(beta < 2.0 || xfetch.fetches > usual.fetches, "{beta}: {xfetch:?}");
    }
    for (rate, [_, xfetch]) in across("xfetch", "rate", STOPS.rate) {
        assert_eq!(xfetch.p99 == 0, rate >= 300.0, "{rate}: {xfetch:?}");
    }
    // No refresh starts before half of the 4 s lifetime, so the slowest fetch cannot always be in time.
    for (latency, [_, xfetch]) in across("xfetch", "latency", STOPS.latency) {
        assert_eq!(xfetch.p99 == 0, latency < 2000.0, "{latency}: {xfetch:?}");
    }
}

#[test]
fn more_jitter_lowers_the_peak_and_enough_keeps_it_within_the_capacity() {
    let runs = across("jitter", "jitter", STOPS.jitter);
    let peaks: Vec<_> = runs.iter().map(|(_, [_, jittered])| jittered.peak).collect();
    assert!(peaks.is_sorted_by(|less, more| less > more), "{peaks:?}");
    assert!(peaks[3] > 100 && peaks[6] <= 48 && peaks[0] == runs[6].1[0].peak, "{peaks:?}");
}

#[test]
fn the_shield_fetches_once_however_many_isolates_there_are() {
    for (isolates, [alone, shielded]) in across("shield", "isolates", STOPS.isolates) {
        assert!(
            shielded.peak == 1 && shielded.fetches <= 10 && shielded.p99 == 0,
            "{isolates}: {shielded:?}"
        );
        assert!(alone.fetches as f64 > 5.0 * isolates, "{isolates}: {alone:?}");
    }
}

#[test]
fn replicas_come_by_themselves_and_keep_each_of_the_key_s_objects_within_its_limit() {
    for (fleet, [without, with]) in across("hot", "fleet", STOPS.fleet) {
        assert_eq!(
            (without.busiest > 1000, without.p99 > 500),
            (fleet > 500.0, fleet > 500.0),
            "{without:?}"
        );
        assert!(with.busiest < 1000 && with.p99 < 200 && with.peak == 1, "{fleet}: {with:?}");
    }
}

#[test]
fn in_an_outage_a_set_limit_holds_and_stale_copies_stand_in_for_errors() {
    for (capacity, [plain, herdgate]) in across("outage", "capacity", STOPS.capacity) {
        assert!(plain.failed > 0.05 && f64::from(plain.peak) > 2.0 * capacity, "{capacity}: {plain:?}");
        assert!(f64::from(herdgate.peak) <= capacity, "{capacity}: {herdgate:?}");
        assert!(
            herdgate.stale > 0.1 && (herdgate.failed == 0.0) == (capacity > 2.0),
            "{capacity}: {herdgate:?}"
        );
    }
}

#[test]
fn in_an_outage_the_breaker_opens_and_closes() {
    let mut run = Run::new("outage", "").unwrap();
    let mut states: Vec<_> = (0..150)
        .map(|step| {
            run.run_until(Time(step * 200));
            run.frame().lanes[1].scene.breaker.clone()
        })
        .collect();
    states.dedup();
    assert_eq!(states, ["closed", "open", "recovering", "closed"]);
}

#[test]
fn the_gate_finds_the_capacity_of_an_origin_that_is_buried_and_leaves_any_other_alone() {
    for capacity in STOPS.capacity {
        let mut run = Run::new("gate", &format!("capacity={capacity}")).unwrap();
        run.run_until(Time(35_000));
        let charts = run.frame().lanes.remove(1).charts.unwrap();
        let mut limits: Vec<_> =
            charts.settled.iter().chain(&charts.open).map(|bucket| bucket.limit).collect();
        let [open, gated] = run.totals()[..] else { panic!("two lanes") };
        if *capacity >= 64.0 {
            assert!(limits.iter().all(|limit| *limit == 0) && gated.failed == 0.0, "{limits:?} {gated:?}");
        } else if *capacity <= 2.0 {
            assert!(gated.peak < 150 && open.peak > 10_000, "only the first rush gets in: {gated:?}");
        } else {
            // The second half of the crowd's stay.
            limits[130..230].sort();
            let found = f64::from(limits[180]) / capacity;
            assert!((0.7..=1.5).contains(&found), "{capacity}: {}", limits[180]);
            assert!(gated.served > 2 * open.served, "{capacity}: {open:?} {gated:?}");
        }
        assert!(gated.served >= open.served * 99 / 100, "{capacity}: {open:?} {gated:?}");
    }
}

#[test]
fn visitors_who_are_still_waiting_count_in_the_totals() {
    let mut run = Run::new("playground", "latency=2000&faults=slow-0_purge-0").unwrap();
    run.run_until(Time(10_000));
    // The first 1,032 are still at the origin, and it has refused the rest at once.
    let plain = run.totals()[0];
    assert!(plain.served == 0 && plain.waiting > 0.1 && plain.p50 > 8500, "{plain:?}");
}

#[test]
fn a_link_replays_the_faults_and_the_moment() {
    let mut run = Run::new("playground", "keys=20").unwrap();
    for (at, act) in [(-500, Act::Slow), (1_234, Act::Expire), (1_234, Act::Fail), (6_000, Act::Purge)] {
        run.run_until(Time(at));
        run.act(act);
    }
    let frame = run.frame();
    assert_eq!(frame.faults, "slow-0_expire-1234_fail-1234_purge-6000");
    assert_eq!(frame.trouble.as_deref(), Some("fail"));
    let link = format!("{}&faults={}&at={}", run.setup().query, frame.faults, frame.now);
    let mut replay = Run::new("playground", &link).unwrap();
    replay.run_until(Time(replay.setup().opens_at));
    let json = |frame| serde_json::to_string(&frame).unwrap();
    assert_eq!(json(replay.frame()), json(frame));
}

#[test]
fn a_fault_of_the_reader_s_own_ends_what_a_link_had_planned() {
    let mut run = Run::new("playground", "faults=fail-5000_slow-1000").unwrap();
    run.run_until(Time(2_000));
    run.act(Act::Recover);
    run.run_until(Time(6_000));
    let frame = run.frame();
    assert_eq!((&*frame.faults, frame.trouble), ("slow-1000_recover-2000", None));
}

#[test]
fn steps_and_frames_change_nothing_and_the_seed_does() {
    let mut run = Run::new("playground", "seed=7").unwrap();
    for until in (0..=20_000).step_by(125) {
        run.run_until(Time(until));
        run.frame();
    }
    assert_eq!(run.totals(), finished::<2>("playground", "seed=7"));
    assert_ne!(run.totals(), finished::<2>("playground", "seed=8"));
}

#[test]
fn lanes_get_the_same_visitors_and_chart_each_of_them_once() {
    let mut run = Run::new("playground", "").unwrap();
    run.run_until(Time(4_000));
    let visitors = |lane: super::view::LaneFrame| -> Vec<u64> {
        let charts = lane.charts.unwrap();
        charts.settled.iter().chain(&charts.open).map(|bucket| bucket.answers.iter().sum()).collect()
    };
    let lanes: Vec<_> = run.frame().lanes.into_iter().map(visitors).collect();
    assert_eq!((lanes[0].len(), &lanes[0]), (40, &lanes[1]));
}

#[test]
fn expiring_or_purging_costs_a_plain_cache_a_herd_and_herdgate_one_fetch() {
    for act in [Act::Expire, Act::Purge] {
        let mut run = Run::new("playground", "keys=1&ttl=60").unwrap();
        run.run_until(Time(1_000));
        run.act(act);
        run.run_until(Time(10_000));
        let totals = run.totals();
        assert!(totals[0].fetches > 100 && totals[1].fetches == 1, "{act:?} {totals:?}");
    }
}

#[test]
fn a_query_is_read_as_people_type_it_and_nonsense_is_ignored() {
    let read = |query: &str| Scenario::chapter("playground", query).unwrap();
    let chosen = read("?Rate=+750%20&beta=0.333&left=XFetch&seed=4294967295&isolates=2.6");
    assert_eq!((chosen.knobs.rate, chosen.knobs.beta, chosen.knobs.isolates), (750.0, 0.33, 3.0));
    assert_eq!(read(&chosen.query()), chosen);
    for nonsense in [
        "rate=NaN",
        "keys=1e99",
        "ttl=-1",
        "beta=inf",
        "left=<b>",
        "isolates=0",
        "=&&=",
        "seed=",
        "at=-1",
        "faults=boom-1_slow_fail--1_slow-1e3",
    ] {
        assert_eq!(read(nonsense), read(""), "{nonsense}");
    }
}

#[test]
fn the_curve_is_the_exponential_of_the_paper_until_half_the_lifetime() {
    let curve = Curve::new(Span::secs(4), Span(400), 2.0, 10.0);
    for (before, chance, _) in curve.points {
        let expected = if before > 2000 { 0.0 } else { (-before as f64 / 800.0).exp() };
        assert!((chance - expected).abs() < 1e-4, "{chance} at {before}");
    }
    let reads = 10.0 * 0.8 * ((-0.5_f64).exp() - (-2.5_f64).exp());
    assert!((curve.in_time - (1.0 - (-reads).exp())).abs() < 1e-3);
}
