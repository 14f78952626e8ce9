//! Each chapter must show what its prose says.

use super::{Act, Run, Summary, curve::Curve, scenario::Scenario};
use crate::policy::{Span, Time};

fn finished<const LANES: usize>(chapter: &str, query: &str) -> [Summary; LANES] {
    let mut run = Run::new(chapter, query).unwrap();
    run.run_until(run.end().unwrap_or(Time(20_000)));
    run.totals().try_into().unwrap()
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
fn single_flight_sends_one_fetch_from_each_isolate() {
    let [plain, flight] = finished("flight", "rate=1000");
    assert!(plain.peak > 200 && flight.peak == 4, "{plain:?} {flight:?}");
    let [few, many] = finished("isolates", "");
    assert!(few.peak == 4 && many.peak > 3 * 24, "{few:?} {many:?}");
}

#[test]
fn serving_stale_ends_the_waiting_and_leaves_the_load() {
    let [flight, stale] = finished("stale", "");
    assert!(flight.p99 > 400 && stale.p99 == 0 && stale.stale > 0.05, "{flight:?} {stale:?}");
    assert!(stale.fetches.abs_diff(flight.fetches) < flight.fetches / 10);
}

#[test]
fn xfetch_needs_neither_waiting_nor_stale_copies_unless_it_is_timid() {
    let [[_, usual], [_, timid], [_, eager]] =
        ["", "beta=0.1", "beta=3"].map(|query| finished("xfetch", query));
    assert_eq!((usual.p99, usual.stale), (0, 0.0));
    assert!(timid.p99 > 200 && eager.fetches > usual.fetches, "{timid:?} {eager:?}");
}

#[test]
fn enough_jitter_keeps_the_origin_within_its_capacity() {
    let ([none, enough], [_, little]) = (finished("jitter", ""), finished("jitter", "jitter=0.1"));
    assert!(
        enough.peak <= 48 && 100 < little.peak && little.peak < none.peak,
        "{none:?} {little:?} {enough:?}"
    );
}

#[test]
fn the_shield_fetches_once_however_many_isolates_there_are() {
    for query in ["isolates=8", "isolates=128"] {
        let [alone, shielded] = finished("shield", query);
        assert!(shielded.peak == 1 && shielded.fetches <= 10 && alone.fetches > 50, "{alone:?} {shielded:?}");
    }
}

#[test]
fn replicas_keep_every_object_within_its_limit() {
    let [without, with] = finished("hot", "");
    assert!(without.busiest > 1000 && with.busiest < 1000, "{without:?} {with:?}");
    assert!(without.p99 > 500 && with.p99 < 200, "{without:?} {with:?}");
}

#[test]
fn in_an_outage_the_budget_holds_and_the_breaker_opens_and_closes() {
    let mut run = Run::new("outage", "").unwrap();
    let mut states: Vec<_> = (0..150)
        .map(|step| {
            run.run_until(Time(step * 200));
            run.frame().lanes[1].scene.breaker.clone()
        })
        .collect();
    states.dedup();
    assert_eq!(states, ["closed", "open", "recovering", "closed"]);
    let [plain, herdgate] = run.totals()[..] else { panic!("two lanes") };
    assert!(plain.failed > 0.1 && plain.peak > 500, "{plain:?}");
    assert!(herdgate.failed == 0.0 && herdgate.peak == 16 && herdgate.stale > 0.1, "{herdgate:?}");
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
    for nonsense in ["rate=NaN", "keys=1e99", "ttl=-1", "beta=inf", "left=<b>", "isolates=0", "=&&=", "seed="]
    {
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
