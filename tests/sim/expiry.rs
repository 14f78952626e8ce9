//! XFetch against its formulas, and jitter against a synchronised expiry.

use crate::support::{collect, fetches, with_ttl};
use herdgate::{
    policy::{Lifetime, Span, Time, Windows, refresh_is_due},
    sim::{Config, Event, Traffic, World, page_url},
};

/// The recompute time.
const COST: Span = Span::secs(1);

/// Runs one isolate with no jitter, at `n` requests per recompute time. Returns the mean head start of a refresh, in
/// recompute times.
fn head_start(beta: f64, n: f64, cycles: u32) -> f64 {
    let mut config = Config { isolates: 1, shield: false, kv: false, cache_api: false, ..Config::default() };
    (config.server.latency, config.server.spread, config.server.ttl) = (COST, 0.0, COST.times(100.0));
    (config.rule().beta, config.rule().jitter) = (beta, 0.0);
    let mut world = World::new(config);
    let starts =
        collect(&world, |event| if let Event::FetchStarted(it) = event { Some(it.arrived) } else { None });
    world.visit(0, 0);
    world.run(COST);

    // A refresh would start earlier than this in one cycle of 400, so the traffic before it is left out.
    let reach = COST.times(beta * ((n * beta).ln() + 6.0));
    let mut head_starts = Span::ZERO;
    for _ in 0..cycles {
        let left =
            world.cache(0).cached_variants(&page_url(0))[0].entry.meta.windows.expires - world.clock(0);
        let expires = world.now() + left;
        world.run(left - reach);
        starts.take();
        world.set_traffic(Traffic::even(n * 1e3 / COST.0 as f64, 1));
        while starts.borrow().first().is_none_or(|first| world.now() < *first + COST) {
            world.run(COST.times(0.25));
        }
        head_starts = head_starts + (expires - starts.borrow()[0]);
        world.set_traffic(Traffic::default());
        world.run(COST);
    }
    assert_eq!(fetches(&world) - 1, u64::from(cycles), "single flight leaves one refresh a cycle");
    head_starts.0 as f64 / COST.0 as f64 / f64::from(cycles)
}

/// The mean number of reads that draw a refresh before the first has ended. With no single flight, each would fetch.
fn draws(beta: f64, n: f64, cycles: u32) -> f64 {
    let windows = Windows::open(Lifetime { fresh: COST.times(100.0), ..Lifetime::default() }, Time(0), 0.0);
    let (mut random, mut draws) = (fastrand::Rng::with_seed(1), 0);
    let mut uniform = move || 1.0 - random.f64();
    for _ in 0..cycles {
        let (mut at, mut refreshed) = ((windows.expires - COST.times(30.0)).0 as f64, f64::INFINITY);
        while at < refreshed {
            if refresh_is_due(&windows, COST, beta, Time(at as i64), &mut uniform) {
                (draws, refreshed) = (draws + 1, refreshed.min(at + COST.0 as f64));
            }
            at -= uniform().ln() * COST.0 as f64 / n;
        }
    }
    f64::from(draws) / f64::from(cycles)
}

#[test]
fn xfetch_matches_its_formulas_within_5_percent() {
    for (beta, n) in [(0.5, 100.0), (1.0, 30.0), (2.0, 10.0)] {
        let (recomputes, head_start) = (draws(beta, n, 4_000), head_start(beta, n, 4_000));
        let (expected, expected_start) =
            ((1.0 / beta).exp(), beta * ((n * beta).ln() + std::f64::consts::EULER_GAMMA));
        println!(
            "beta {beta}, n {n}: recomputes {recomputes:.2} of {expected:.2}, head start {head_start:.2} of {expected_start:.2}"
        );
        assert!((recomputes / expected - 1.0).abs() < 0.05, "beta {beta}: {recomputes} recomputes");
        assert!(
            (head_start / expected_start - 1.0).abs() < 0.05,
            "beta {beta}: a head start of {head_start}"
        );
    }
}

/// Fills 5,000 pages in one second, reads each twice a second as they near their expiry, and returns the most
/// fetches in any one second of that.
fn peak_origin_rate(jitter: f64) -> usize {
    const PAGES: u32 = 5_000;
    let mut config = Config { isolates: 1, ..with_ttl(300) };
    // Nothing but jitter may flatten the peak.
    (config.server.workers, config.rule().uncapped, config.shield) = (PAGES, true, false);
    config.rule().jitter = jitter;
    let mut world = World::new(config);
    for key in 0..PAGES {
        world.visit(0, key);
        world.run(Span(i64::from(key % 5 == 4)));
    }
    world.run(Time(260_000) - world.now());
    let starts =
        collect(&world, |event| if let Event::FetchStarted(it) = event { Some(it.arrived) } else { None });
    world.set_traffic(Traffic::even(2.0 * f64::from(PAGES), PAGES));
    world.run(Span::secs(50));

    let starts = starts.take();
    assert_eq!(starts.len(), PAGES as usize, "each page is refreshed once");
    let in_a_second =
        |(index, start): (usize, &Time)| starts.partition_point(|it| *it < *start + Span::secs(1)) - index;
    starts.iter().enumerate().map(in_a_second).max().unwrap_or(0)
}

#[test]
fn jitter_cuts_the_peak_of_5000_pages_filled_together_tenfold() {
    let (without, with) = (peak_origin_rate(0.0), peak_origin_rate(0.1));
    println!("peak fetches a second: {without} without jitter, {with} with it");
    assert!(without >= 10 * with, "{without} without jitter, {with} with it");
}
