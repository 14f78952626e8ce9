//! Isolates that are 100 ms from the origin and the shield. Settings are the defaults, with `shield.location`.

use crate::support::{calls, collect, fetches, get, purge, send};
use herdgate::{
    model::{Fields, Mark, Region, Tier, Trace},
    platform::Blob,
    policy::Span,
    protocol::Name,
    sim::{Config, Event, Health, Piece, Request, Traffic, Trouble, World, page_url},
};

/// An isolate in each of the two far regions.
const FAR: [u32; 2] = [1, 2];

fn worldwide(ttl: i64) -> Config {
    let mut config = Config::worldwide();
    config.server.ttl = Span::secs(ttl);
    config
}

/// A world whose relays have subscribed, as they do at a region's first request.
fn settled(config: Config) -> World {
    let mut world = World::new(config);
    (0..3).for_each(|isolate| _ = get(&mut world, isolate, 9_999));
    world
}

/// The mean wait of 50 such requests for cold pages, each to another far isolate that has been idle.
fn mean_wait(request: impl Fn(u32) -> Request) -> f64 {
    let mut world = settled(worldwide(60));
    let wait = |key: u32| {
        world.run(Span::secs(1));
        send(&mut world, 1 + 3 * (key % 10), request(key)).served.wait.0 as f64
    };
    (0..50).map(wait).sum::<f64>() / 50.0
}

fn forward() -> f64 {
    mean_wait(|key| Request { method: "OPTIONS".into(), ..Request::page(key) })
}

#[test]
fn an_anonymous_cold_miss_takes_at_most_a_quarter_longer_than_a_plain_forward() {
    let (miss, forward) = (mean_wait(|key| Request::page(key).with("cookie", "_ga=1")), forward());
    println!("a miss {miss} ms, a forward {forward} ms");
    assert!(miss <= 1.25 * forward, "{miss} ms against {forward} ms");
}

#[test]
fn a_cold_miss_with_a_session_adds_one_trip_to_the_shield() {
    let (miss, forward) = (mean_wait(|key| Request::page(key).with("cookie", "sid=1")), forward());
    println!("a miss with a session {miss} ms, a forward {forward} ms");
    assert!((200.0..250.0).contains(&(miss - forward)), "{miss} ms against {forward} ms");
}

#[test]
fn a_waiter_in_another_isolate_gets_its_first_byte_within_300_ms_of_the_leader() {
    for leader in [Request::page(0), Request::page(0).with("cookie", "sid=1")] {
        let mut world = settled(worldwide(60));
        world.script(|_, page| {
            let bytes = || Piece::Bytes(Blob::new(vec![7; 100]));
            page.body = vec![bytes(), Piece::Pause(Span::secs(2)), bytes()];
            page.headers.set("cache-control", "public, max-age=60");
        });
        let leader = world.request(FAR[0], leader);
        world.run(Span(20));
        let waiter = world.request(FAR[1], Request::page(0));
        let [leader, waiter] = [leader, waiter].map(|pending| world.wait(pending).expect("an answer"));
        println!("first bytes at {:?} and {:?}", leader.first_byte, waiter.first_byte);
        assert!(waiter.first_byte - leader.first_byte <= Span(300));
        assert_eq!((waiter.body, fetches(&world)), (Ok(vec![7; 200]), 2));
    }
}

#[test]
fn a_hit_after_an_idle_spell_waits_for_nothing_outside_its_region() {
    let mut world = settled(Config { cache_api: false, ..worldwide(3600) });
    for idle in [6, 60, 600] {
        world.run(Span::secs(idle));
        let hit = get(&mut world, FAR[0], 9_999);
        assert!(hit.trace == Trace::Hit(Tier::Memory) && hit.wait < Span(20), "after {idle} s: {hit:?}");
    }
}

#[test]
fn idle_isolates_300_ms_from_the_journal_never_serve_a_purged_page() {
    let mut world = settled(Config { distance: Span(300), isolates: 60, ..worldwide(3600) });
    let far = (0..20).map(|n| 1 + 3 * n);
    let old: Vec<_> = far.clone().map(|isolate| get(&mut world, isolate, 0).fetch).collect();
    world.run(Span::secs(60));
    purge(&mut world, Mark::url(&page_url(0)), false);
    world.run(Span::secs(6));
    for pending in far.map(|isolate| world.request(isolate, Request::page(0))).collect::<Vec<_>>() {
        assert!(world.wait(pending).expect("an answer").served.fetch > old[0]);
    }
}

#[test]
fn a_purge_reaches_a_relay_that_was_down_when_it_was_pushed() {
    let mut world = settled(worldwide(3600));
    let (old, relay) = (get(&mut world, FAR[0], 0).fetch, Name::Relay(Region::named(Region::NAMES[1])));
    world.inject(Trouble::Object(relay, Health::Failing));
    purge(&mut world, Mark::url(&page_url(0)), false);
    world.inject(Trouble::Restart(Name::Journal));
    world.inject(Trouble::Object(relay, Health::Up));
    world.run(Span::secs(6));
    assert!(get(&mut world, FAR[0], 0).fetch > old);
}

#[test]
fn with_its_relay_down_a_region_follows_the_journal_itself() {
    let mut world = settled(worldwide(3600));
    let old = get(&mut world, FAR[0], 0).fetch;
    world.inject(Trouble::Object(Name::Relay(Region::named(Region::NAMES[1])), Health::Failing));
    purge(&mut world, Mark::url(&page_url(0)), false);
    world.run(Span::secs(6));
    assert!(get(&mut world, FAR[0], 0).fetch > old);
}

#[test]
fn a_read_that_goes_on_without_fresh_purges_is_counted() {
    let mut world = settled(worldwide(3600));
    let unchecked = |world: &World| {
        let counts = world.cache(FAR[0]).unreported();
        counts.iter().find(|(name, _)| name == "errors/purges-unchecked").map_or(0, |(_, count)| *count)
    };
    world.run(Span::secs(6));
    get(&mut world, FAR[0], 9_999);
    assert_eq!(unchecked(&world), 0);
    world.inject(Trouble::Shield(Health::Hanging));
    world.run(Span::secs(6));
    (0..3).for_each(|_| assert_eq!(get(&mut world, FAR[0], 9_999).trace, Trace::Hit(Tier::Memory)));
    assert_eq!(unchecked(&world), 3);
}

#[test]
fn a_shard_with_no_connection_to_spare_lends_its_fills() {
    let mut config = worldwide(60);
    (config.settings.shards, config.server.latency) = (1, Span::secs(3));
    let mut world = settled(config);
    let by_shard =
        collect(&world, |event| if let Event::FetchStarted(it) = event { Some(it.by_shard) } else { None });
    (0..20).for_each(|key| world.visit(key, key));
    world.run(Span::secs(4));
    assert_eq!((by_shard.take().iter().filter(|it| **it).count(), world.totals().answered), (5, 3 + 20));
}

#[test]
fn five_thousand_fills_a_second_need_only_more_shards() {
    let mut config = Config { isolates: 300, data_centres: 30, ..worldwide(60) };
    (config.settings.shards, config.server.workers) = (64, 10_000);
    let mut world = settled(config);
    world.set_traffic(Traffic::even(5_200.0, 1_000_000));
    world.run(Span::secs(1));
    let before = fetches(&world);
    world.run(Span::secs(3));
    let (rate, totals) = ((fetches(&world) - before) / 3, world.totals());
    println!("{rate} fills a second, p99 {:?}, {:?}", totals.waits.quantile(0.99), totals.object_calls);
    assert!(rate >= 5_000 && totals.waits.quantile(0.99) < Span(600), "{rate} fills a second");
    assert_eq!((totals.errors, totals.object_overloads, calls(&world, "admit")), (0, 0, 0));
}

#[test]
fn an_origin_that_refuses_objects_is_fetched_by_isolates_and_one_that_refuses_a_visitor_is_not() {
    let mut config = worldwide(60);
    config.settings.shards = 1;
    let mut world = World::new(config.clone());
    world.script(|fetch, page| page.status = if fetch.by_shard { 403 } else { 200 });
    assert_eq!(([0, 1, 2].map(|key| get(&mut world, 1, key).status), fetches(&world)), ([200; 3], 4));

    let mut world = World::new(config);
    world.script(|fetch, page| page.status = if fetch.key == Some(1) { 403 } else { 200 });
    assert_eq!(
        ([0, 1, 2].map(|key| get(&mut world, 1, key).status), calls(&world, "publish")),
        ([200, 403, 200], 0)
    );
}
