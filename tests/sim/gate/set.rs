//! A limit that is set binds every request, and costs little.

use super::*;
use herdgate::{
    protocol::Name,
    sim::{Event, Health, Trouble},
};

fn peak(trial: &Trial) -> u32 {
    trial.world.totals().peak_origin_concurrency
}

fn arrivals(trial: &Trial) -> Rc<RefCell<Vec<Time>>> {
    let started =
        |event: &Event| if let Event::FetchStarted(fetch) = event { Some(fetch.arrived) } else { None };
    crate::support::collect(&trial.world, started)
}

#[test]
fn a_burst_of_every_kind_of_request_is_all_served_four_at_a_time() {
    for seed in seeds() {
        let settings =
            r#"{"origin": {"max_concurrency": 4}, "rules": [{"path": "/admin/*", "bypass": true}]}"#;
        let mut trial = Trial::new(fleet(seed, settings));
        for n in 0..40 {
            for request in [cart(n), product(n), visit("/admin/", n), order(n)] {
                trial.send(0, request);
            }
        }
        trial.finish();
        assert_eq!((peak(&trial), trial.refusals(), fetches(&trial.world)), (4, 0, 160));
    }
}

#[test]
fn four_slots_keep_the_origin_busy_for_isolates_across_the_world() {
    let mut config = Config::worldwide();
    config.settings.edit_origin(|origin| origin.max_concurrency = Some(4));
    let mut trial = Trial::new(config);
    trial.offer(2, &[(120.0, &product)]);
    let span = trial.offer(8, &[(120.0, &product)]);
    let busy = trial.goodput(span) / 80.0;
    assert!(busy >= 0.8 && peak(&trial) == 4, "the slots were {busy:.2} busy");
}

#[test]
fn steady_traffic_under_the_limit_needs_a_call_a_second_and_no_trip() {
    let mut trial = Trial::new(Config { isolates: 3, ..spread_out(capped(0, 200)) });
    let first = trial.offer(3, &[(150.0, &order)]);
    let before = calls(&trial.world, "admit");
    let span = trial.offer(10, &[(150.0, &order)]);
    let made = calls(&trial.world, "admit") - before;
    trial.finish();
    assert!(made <= 100, "{made} calls for 1,500 requests");
    // The origin takes up to 150 ms, and each trip 200 ms.
    assert!(wait(&trial.answers(0, &span), 0.95) <= Span(360));
    assert!(wait(&trial.answers(0, &(first.start..span.end)), 1.0) <= Span(700));
    assert!(trial.world.objects().iter().all(|object| !object.awake), "a timer keeps an object awake");
}

#[test]
fn cancelled_requests_and_dead_isolates_lose_their_slots() {
    let mut trial = Trial::new(Config { isolates: 2, ..capped(0, 2) });
    trial.world.request(0, Request { cancelled_after: Some(Span(40)), ..order(1) });
    trial.world.request(1, order(2));
    trial.world.run(Span(40));
    assert_eq!(trial.world.origin().running, 2);
    trial.world.inject(Trouble::KillIsolate(1));
    trial.world.run(Span::secs(7));
    (0..2).for_each(|n| _ = trial.world.request(0, order(n)));
    trial.world.run(Span(40));
    assert_eq!(trial.world.origin().running, 2);
}

#[test]
fn the_limit_holds_while_its_keeper_restarts_and_requests_outlast_their_lease() {
    let mut config = capped(0, 4);
    (config.server.latency, config.server.workers) = (Span::secs(12), 100);
    let keeper = Name::gate(config.settings.origin());
    let mut trial = Trial::new(config);
    for _ in 0..4 {
        trial.offer(7, &[(10.0, &cart), (10.0, &product)]);
        trial.world.inject(Trouble::Restart(keeper));
    }
    assert_eq!(peak(&trial), 4);
    assert!(fetches(&trial.world) >= 8);
}

#[test]
fn with_its_keeper_gone_each_isolate_holds_the_fallback_and_then_goes_back() {
    for health in [Health::Failing, Health::Hanging] {
        let mut config = Config {
            isolates: 2,
            ..fleet(0, r#"{"origin": {"max_concurrency": 5, "fallback_concurrency": 4}}"#)
        };
        config.server.spread = 0.0;
        let keeper = Name::gate(config.settings.origin());
        let mut trial = Trial::new(config);
        trial.world.inject(Trouble::Object(keeper, health));
        trial.offer(12, &[(40.0, &order)]);
        assert_eq!((peak(&trial), trial.refusals()), (8, 0), "{health:?}");
        trial.world.inject(Trouble::Object(keeper, Health::Up));
        trial.offer(10, &[(200.0, &cart)]);
        let span = trial.offer(3, &[(200.0, &cart)]);
        assert!((45.0..=51.0).contains(&trial.goodput(span)), "{health:?}");
    }
}

#[test]
fn with_its_keeper_gone_no_isolate_spends_the_whole_quota_at_once() {
    let config = Config { isolates: 4, ..fleet(0, r#"{"origin": {"max_rate": "60/min"}}"#) };
    let keeper = Name::gate(config.settings.origin());
    let mut trial = Trial::new(config);
    trial.world.inject(Trouble::Object(keeper, Health::Failing));
    trial.offer(5, &[(100.0, &order)]);
    assert!((4..=24).contains(&fetches(&trial.world)), "{} fetches", fetches(&trial.world));
}

#[test]
fn two_thousand_isolates_neither_overload_the_keeper_for_long_nor_go_round_it() {
    let mut trial = Trial::new(Config { isolates: 2_000, ..capped(0, 20) });
    trial.offer(6, &[(2_000.0, &order)]);
    let span = trial.offer(4, &[(2_000.0, &order)]);
    assert_eq!(peak(&trial), 20);
    assert!(trial.goodput(span.clone()) >= 100.0, "{} of 200 a second", trial.goodput(span));
}

#[test]
fn a_bare_rate_holds_across_isolates_and_kinds_of_request() {
    let mut trial = Trial::new(fleet(0, r#"{"origin": {"max_rate": 20}}"#));
    trial.offer(10, &[(30.0, &cart), (30.0, &product)]);
    assert!((190..=201).contains(&fetches(&trial.world)), "{} fetches", fetches(&trial.world));
}

#[test]
fn a_quota_is_spent_without_waiting_and_no_window_has_more() {
    for (burst, at_once) in [("", 60), (r#", "burst": 10"#, 10)] {
        let config = spread_out(fleet(0, &format!(r#"{{"origin": {{"max_rate": "60/min"{burst}}}}}"#)));
        let keeper = Name::gate(config.settings.origin());
        let mut trial = Trial::new(config);
        let starts = arrivals(&trial);
        (0..at_once).for_each(|n| trial.send(0, Request { method: "POST".into(), ..visit("/api", n) }));
        trial.world.run(Span::secs(1));
        assert_eq!((trial.served.borrow().len() as u64, trial.refusals()), (at_once, 0));
        for _ in 0..6 {
            trial.offer(20, &[(7.0, &cart)]);
            trial.world.inject(Trouble::Restart(keeper));
            trial.world.run(Span::secs(12));
        }
        let starts = starts.take();
        assert!(starts.len() >= 150, "{} requests", starts.len());
        assert!(starts.windows(61).all(|run| run[60] - run[0] > Span::secs(60)));
    }
}

#[test]
fn a_rate_of_one_a_minute_outlives_an_idle_keeper_and_refusals_say_when_to_come_back() {
    let mut world = World::new(fleet(0, r#"{"origin": {"max_rate": 0.0166}}"#));
    let mut after = |seconds| {
        world.run(Span::secs(seconds));
        let answer = crate::support::send(
            &mut world,
            seconds as u32,
            Request { method: "POST".into(), ..visit("/api", 1) },
        );
        assert!(answer.served.wait < Span::secs(1));
        (answer.served.status, answer.headers.get("retry-after"))
    };
    assert_eq!([after(0), after(20), after(41)], [(200, None), (503, Some("41".into())), (200, None)]);
}
