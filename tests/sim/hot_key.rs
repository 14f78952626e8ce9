//! One page that the whole world wants.

use crate::support::{calls, collect, fetches, with_ttl};
use herdgate::{
    policy::Span,
    sim::{Config, Event, ObjectLoad, Totals, Traffic, World},
};

const LIFETIMES: u64 = 3;

struct Load {
    fetches: u64,
    busiest: ObjectLoad,
    totals: Totals,
}

/// What `rate` requests a second cost over some lifetimes of one second. Each request is simulated.
fn load(rate: f64, replicas: u32) -> Load {
    let mut config = Config { isolates: 5_000, data_centres: 100, ..with_ttl(1) };
    config.server.latency = Span(100);
    config.rule().replicas = Some(replicas);
    let mut world = World::new(config);
    // The isolates come to life over two seconds, as traffic reaches them.
    world.set_traffic(Traffic::even(2_500.0, 1));
    world.run(Span::secs(2));
    let before = fetches(&world);
    world.set_traffic(Traffic::even(rate, 1));
    world.run(Span::secs(LIFETIMES as i64));
    let (fetches, totals) = (fetches(&world) - before, world.totals().clone());
    let busiest = world.objects().into_iter().max_by_key(|object| object.peak_rate).expect("an object");
    let (refused, p99) = (totals.object_overloads, totals.waits.quantile(0.99).0);
    println!("{replicas} replicas: {fetches} fetches, {refused} calls refused, p99 {p99} ms, {busiest:?}");
    Load { fetches, busiest, totals }
}

#[test]
fn replicas_keep_a_million_requests_a_second_to_two_fetches_a_lifetime_and_1000_calls_an_object() {
    let Load { fetches, busiest, totals } = load(1e6, 32);
    assert!(fetches <= 2 * LIFETIMES, "{fetches} fetches");
    assert!(busiest.peak_rate <= 1_000, "{busiest:?}");
    assert_eq!((totals.object_overloads, totals.errors), (0, 0));
}

fn assert_overloaded(Load { fetches, busiest, totals }: Load) {
    assert!(busiest.name.starts_with("shard/") && busiest.peak_rate > 1_000, "{busiest:?}");
    assert!(totals.object_overloads > 0 && fetches > 2 * LIFETIMES, "{fetches} fetches");
    assert_eq!(totals.errors, 0);
}

/// A shard's load comes from the number of isolates, so a fiftieth of the requests shows the same.
#[test]
fn without_replicas_5000_isolates_overload_the_shard() {
    assert_overloaded(load(2e4, 0));
}

#[test]
#[ignore = "up to two million requests wait at once, which takes gigabytes"]
fn without_replicas_a_million_requests_a_second_overload_the_shard() {
    assert_overloaded(load(1e6, 0));
}

#[test]
fn five_thousand_isolates_that_start_together_do_not_report_together() {
    let mut world = World::new(Config { isolates: 5_000, data_centres: 20, ..with_ttl(3600) });
    world.set_traffic(Traffic::even(10_000.0, 1));
    world.run(Span::secs(36));
    let journal = world.objects().into_iter().find(|object| object.name == "journal").expect("the journal");
    println!("{journal:?}");
    assert!(journal.calls > 4_000 && journal.peak_rate <= 1_000, "{journal:?}");
}

#[test]
fn a_hot_page_is_never_stale_and_nobody_waits_for_it() {
    let mut world = World::new(with_ttl(4));
    world.set_traffic(Traffic::even(200.0, 1));
    world.run(Span::secs(1));
    let warm = world.totals().waited;
    world.run(Span::secs(19));
    assert_eq!((world.totals().waited, world.totals().stale), (warm, 0));
    assert!(fetches(&world) <= 10, "{} fetches", fetches(&world));
}

#[test]
fn an_isolate_that_finds_a_page_hot_goes_through_replicas_by_itself() {
    let uses_replicas = |rate| {
        let mut world = World::new(Config { isolates: 4, cache_api: false, ..with_ttl(2) });
        let to_replica =
            |event: &Event| matches!(event, Event::Called { object, .. } if object.starts_with("replica/"));
        let replica_calls = collect(&world, move |event| to_replica(event).then_some(()));
        world.set_traffic(Traffic::even(rate, 1));
        world.run(Span::secs(10));
        !replica_calls.take().is_empty()
    };
    assert_eq!([40.0, 1_000.0].map(uses_replicas), [false, true]);
}

#[test]
fn a_hundred_times_the_hits_cost_no_more_calls() {
    let cost = |rate| {
        let mut world = World::new(Config { isolates: 8, cache_api: false, ..with_ttl(600) });
        world.set_traffic(Traffic::even(rate, 1));
        world.run(Span::secs(30));
        let syncs = calls(&world, "sync");
        assert!(syncs <= 8 * (1 + 30 * 2 / 5), "{syncs} is over one call per isolate per half purge_lag");
        let totals = world.totals();
        (totals.object_calls.values().sum::<u64>() - syncs, totals.kv_reads, totals.kv_writes)
    };
    assert_eq!(cost(400.0), cost(40_000.0));
}
