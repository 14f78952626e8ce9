//! With no limit set, Herdgate finds one when load hurts the origin, and only then.

use super::*;
use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Overload {
    Queues,
    Thrashes,
    Fails,
}

/// Floods an origin that has had 40% of its capacity for `calm` seconds. Gives the share of its best goodput in
/// seconds 5 to 10, and 10 to 15.
fn flood(mut config: Config, overload: Overload, times: f64, calm: i64) -> ([f64; 2], Trial) {
    match overload {
        Overload::Queues => {}
        Overload::Thrashes => config.server.thrash = Some(0.5),
        Overload::Fails => config.server.backlog = 0,
    }
    let best = f64::from(config.server.workers) * 1000.0 / config.server.latency.0 as f64;
    let mut trial = Trial::new(config);
    trial.offer(calm, &[(best * 0.4, &cart)]);
    trial.offer(5, &[(best * times, &cart)]);
    let stretches = [(); 2].map(|()| trial.offer(5, &[(best * times, &cart)]));
    (stretches.map(|span| trial.goodput(span) / best), trial)
}

fn unlimited(seed: u64, workers: u32) -> Config {
    let mut config = fleet(seed, "");
    config.server.workers = workers;
    config
}

/// The floods in which the worst seed gives under 80% with no limit set, or under 90% with the right one.
fn misses(capacities: &[u32], loads: &[f64]) -> Vec<String> {
    let mut misses = Vec::new();
    for overload in [Overload::Queues, Overload::Thrashes, Overload::Fails] {
        for (&capacity, &times) in capacities.iter().flat_map(|it| loads.iter().map(move |load| (it, load))) {
            let worst = |config: &dyn Fn(u64) -> Config| {
                seeds()
                    .take((500 / capacity as usize).min(if capacity > 20 { 3 } else { usize::MAX }))
                    .flat_map(|seed| flood(config(seed), overload, times, 5).0)
                    .fold(f64::MAX, f64::min)
            };
            let (found, set) =
                (worst(&|seed| unlimited(seed, capacity)), worst(&|seed| capped(seed, capacity)));
            let line =
                format!("{overload:?}, {capacity} at once, {times} times: {found:.2} found, {set:.2} set");
            println!("{line}");
            misses.extend((found < 0.8 || set < 0.9).then_some(line));
        }
    }
    misses
}

#[test]
fn a_flooded_origin_gives_most_of_its_goodput_within_five_seconds() {
    assert_eq!([misses(&[5], &[3.0, 10.0]), misses(&[20], &[10.0])].concat(), [""; 0]);
}

#[test]
fn a_large_origin_s_backlog_is_not_taken_for_its_usual_latency() {
    let mut config = unlimited(0, 500);
    config.server.thrash = Some(0.5);
    let mut trial = Trial::new(config);
    trial.offer(5, &[(2_000.0, &cart)]);
    trial.offer(2, &[(50_000.0, &cart)]);
    let span = trial.offer(1, &[(50_000.0, &cart)]);
    assert!(trial.goodput(span) >= 4_000.0);
}

/// Prints the table in docs/simulator.md.
#[test]
#[ignore = "takes minutes"]
fn figures_for_every_capacity() {
    assert_eq!(misses(&[5, 20, 100, 500], &[3.0, 10.0]), [""; 0]);
}

#[test]
fn so_does_one_with_far_isolates_many_quiet_ones_or_no_traffic_before() {
    for seed in seeds() {
        let near = unlimited(seed, 20);
        for (name, config, overload, times, calm) in [
            ("far", spread_out(near.clone()), Overload::Queues, 3.0, 5),
            ("quiet", Config { isolates: 300, ..near.clone() }, Overload::Queues, 3.0, 5),
            ("cold", near.clone(), Overload::Queues, 3.0, 0),
            ("cold", near, Overload::Thrashes, 10.0, 0),
        ] {
            let (goodput, _) = flood(config, overload, times, calm);
            println!("{name}, {overload:?}: {goodput:.2?}");
            assert!(goodput[0].min(goodput[1]) >= 0.8);
        }
    }
}

/// No isolate can know of the flood before its own first request is late, so these origins have seconds of work
/// before anything can be refused. Nothing is added to it.
#[test]
fn a_thrashing_origin_that_the_first_rush_buries_comes_back() {
    for seed in seeds() {
        for (isolates, workers, times, calm) in [(300, 20, 3.0, 5), (12, 5, 10.0, 0), (12, 2, 3.0, 5)] {
            let config = Config { isolates, ..unlimited(seed, workers) };
            let (first, mut trial) = flood(config, Overload::Thrashes, times, calm);
            let best = f64::from(workers) * 10.0;
            let span = trial.offer(10, &[(best * times, &cart)]);
            let (goodput, peak) = (trial.goodput(span) / best, trial.world.totals().peak_origin_concurrency);
            println!(
                "{isolates} isolates, {workers} workers: {first:.2?}, then {goodput:.2}; {peak} at once"
            );
            assert!(goodput >= 0.5);
        }
    }
}

#[test]
fn the_limit_refuses_within_two_seconds_and_lifts_when_the_flood_ends() {
    let (_, mut trial) = flood(unlimited(0, 10), Overload::Queues, 3.0, 5);
    let limit = trial.world.gate().and_then(|gate| gate.limit);
    assert!(limit.is_some_and(|limit| (8..=20).contains(&limit)), "{limit:?}");
    let span = trial.offer(3, &[(300.0, &cart)]);
    trial.offer(12, &[(30.0, &cart)]);
    let longest = trial.answers(0, &span).iter().filter(|it| it.status == 503).map(|it| it.wait).max();
    assert!(longest.is_some_and(|wait| wait <= Span(2_500)), "{longest:?}");

    let before = calls(&trial.world, "admit");
    let span = trial.offer(5, &[(30.0, &cart)]);
    trial.finish();
    assert_eq!(calls(&trial.world, "admit"), before);
    assert!(wait(&trial.answers(0, &span), 1.0) <= Span(200));
}

/// One step of a small limit changes too little to be sure of.
#[test]
fn a_small_origin_s_flood_is_soon_refused_within_two_seconds_too() {
    for (seed, overload) in (0..10).flat_map(|seed| [(seed, Overload::Queues), (seed, Overload::Thrashes)]) {
        let mut config = Config { isolates: 4, ..unlimited(seed, 5) };
        (config.server.latency, config.server.spread) = (Span(160), 0.0);
        let (goodput, mut trial) = flood(config, overload, 10.0, 5);
        let span = trial.world.now() - Span::secs(3)..trial.world.now();
        trial.finish();
        let longest = trial.answers(0, &span).iter().filter(|it| it.status == 503).map(|it| it.wait).max();
        assert!(longest.is_some_and(|wait| wait <= Span(2_500)), "{overload:?}: {longest:?}");
        assert!(goodput.iter().all(|share| *share >= 0.8), "{overload:?}: {goodput:?}");
    }
}

#[test]
fn a_shop_that_fails_above_ten_at_once_stays_up_under_a_crowd_with_carts() {
    for seed in seeds() {
        let mut config = unlimited(seed, 10);
        config.server.backlog = 0;
        let mut trial = Trial::new(config);
        let page = |n| visit(&format!("/product/{}", n % 50), n);
        // A page whose fill failed in the first second is left alone for a while.
        trial.offer(8, &[(700.0, &page), (300.0, &cart)]);
        let span = trial.offer(5, &[(700.0, &page), (300.0, &cart)]);
        trial.finish();
        let served = |stream| trial.answers(stream, &span).iter().filter(|it| it.status == 200).count();
        assert!(served(0) * 100 >= trial.answers(0, &span).len() * 99, "{} pages", served(0));
        assert!(served(1) >= 400, "{} carts of the 500 that it can serve", served(1));
    }
}

#[test]
fn a_healthy_origin_whose_traffic_grows_tenfold_costs_no_call_and_no_wait() {
    for config in seeds().flat_map(|seed| [fleet(seed, ""), spread_out(fleet(seed, ""))]) {
        let (trip, mut trial) =
            (config.distance.times(2.0 * f64::from(config.regions.min(2) - 1)), Trial::new(config));
        trial.offer(5, &[(50.0, &cart), (50.0, &product)]);
        let span = trial.offer(5, &[(500.0, &cart), (500.0, &product)]);
        trial.finish();
        assert_eq!((trial.refusals(), calls(&trial.world, "admit")), (0, 0));
        assert!(wait(&trial.answers(0, &span), 0.99) <= Span(160) + trip);
    }
}

#[test]
fn a_mix_of_quick_and_slow_endpoints_is_never_limited() {
    for config in seeds().flat_map(|seed| [fleet(seed, ""), spread_out(fleet(seed, ""))]) {
        let mut trial = Trial::new(config);
        trial.script(|fetch, page| {
            page.latency = page.latency.times(if fetch.url.contains("report") { 20.0 } else { 0.3 })
        });
        let report = |n| signed_in("/report", n);
        trial.offer(3, &[(100.0, &cart)]);
        // The first requests for a page wait to learn that it is private, and then go themselves.
        trial.offer(4, &[(50.0, &cart), (50.0, &report)]);
        let span = trial.offer(10, &[(50.0, &cart), (50.0, &report)]);
        trial.finish();
        assert_eq!(trial.refusals(), 0);
        assert!(
            wait(&trial.answers(0, &span), 0.99) <= Span(300)
                && wait(&trial.answers(1, &span), 1.0) <= USEFUL
        );
        // The slowest take 3 s, and the trip 200 ms.
        assert!(wait(&trial.answers(1, &(span.end - Span::secs(5)..span.end)), 0.99) <= Span(3_200));
    }
}

#[test]
fn an_origin_that_becomes_fifty_times_slower_at_any_load_loses_no_request() {
    for config in seeds().flat_map(|seed| [fleet(seed, ""), spread_out(fleet(seed, ""))]) {
        let (mut trial, factor) = (Trial::new(config), Rc::new(Cell::new(0.3)));
        let slowness = factor.clone();
        trial.script(move |_, page| page.latency = page.latency.times(slowness.get()));
        trial.offer(5, &[(100.0, &cart)]);
        factor.set(15.0);
        trial.offer(10, &[(100.0, &cart)]);
        let span = trial.offer(5, &[(100.0, &cart)]);
        trial.finish();
        assert_eq!(trial.refusals(), 0);
        assert!(wait(&trial.answers(0, &span), 1.0) <= Span(2_500), "requests are still held back");
    }
}

#[test]
fn one_that_then_lacks_the_workers_for_its_traffic_is_protected() {
    for seed in seeds() {
        let mut config = unlimited(seed, 32);
        config.server.latency = Span(30);
        let (server, mut trial) = (config.server, Trial::new(config));
        trial.offer(5, &[(200.0, &cart)]);
        trial.world.set_server(Server { latency: Span::secs(1), ..server });
        trial.offer(20, &[(200.0, &cart)]);
        let span = trial.offer(10, &[(200.0, &cart)]);
        let (goodput, peak) = (trial.goodput(span) / 32.0, trial.world.totals().peak_origin_concurrency);
        println!("{goodput:.2} of its best goodput, {peak} at once");
        assert!(goodput >= 0.8 && peak <= 32 * 8);
    }
}

#[test]
fn a_stall_of_a_second_or_two_costs_no_request() {
    for config in seeds().flat_map(|seed| [fleet(seed, ""), spread_out(fleet(seed, ""))]) {
        let mut trial = Trial::new(config);
        let stall = trial.offer(5, &[(300.0, &cart)]).end + Span(1_500);
        trial
            .script(move |fetch, page| page.latency = page.latency + (stall - fetch.arrived).max(Span::ZERO));
        trial.offer(10, &[(300.0, &cart)]);
        let span = trial.offer(3, &[(300.0, &cart)]);
        trial.finish();
        assert_eq!(trial.refusals(), 0);
        assert!(wait(&trial.answers(0, &span), 0.99) <= Span(600), "requests are still held back");
    }
}

#[test]
fn errors_that_load_does_not_cause_cost_no_other_request() {
    for seed in seeds() {
        let mut trial = Trial::new(fleet(seed, ""));
        trial.script(|fetch, page| {
            if fetch.url.contains("broken") {
                page.fail()
            }
        });
        let span = trial.offer(20, &[(140.0, &cart), (60.0, &|n| signed_in(&format!("/broken/{n}"), n))]);
        trial.finish();
        let good = trial.answers(0, &span);
        assert!(wait(&good, 0.5) <= Span(150) && wait(&good, 1.0) <= USEFUL, "{:?}", wait(&good, 1.0));
    }
}
