//! The queue is fair and short.

use super::*;
use herdgate::{model::Trace, sim::Event};

/// Real visitors at a fifth of the origin's capacity, and a hot page that lives for 2 s, beside a nuisance.
fn beside(config: Config, nuisance: Stream<'_>) {
    let (seed, limit) = (config.seed, config.settings.origin().max_concurrency);
    let mut trial = Trial::new(config);
    trial.script(|fetch, page| match () {
        () if fetch.url.contains("/report") => page.latency = Span::secs(600),
        () if fetch.url.ends_with("/hot") => page.headers.set("cache-control", "max-age=2"),
        () => {}
    });
    let real = |n: u64| if n.is_multiple_of(2) { product(n) } else { cart(n) };
    let usual: [Stream<'_>; 2] = [(32.0, &real), (200.0, &|n| visit("/hot", n))];
    trial.offer(5, &usual);
    trial.offer(5, &[usual[0], usual[1], nuisance]);
    let span = trial.offer(25, &[usual[0], usual[1], nuisance]);
    trial.finish();
    let (real, hot) = (wait(&trial.answers(0, &span), 0.99), trial.answers(1, &span));
    let missed = hot.iter().filter(|it| !matches!(it.trace, Trace::Hit(_))).count();
    println!(
        "limit {limit:?}, seed {seed}: 99% within {real:?}, {missed} of {} hot requests missed",
        hot.len()
    );
    assert!(real < Span::secs(1) && missed * 100 <= hot.len());
}

fn set_and_found(seed: u64) -> [Config; 2] {
    let set = capped(seed, 16);
    [Config { settings: Settings::default(), ..set.clone() }, set]
}

#[test]
fn a_crawler_on_endless_urls_delays_neither_real_pages_nor_refreshes() {
    for config in seeds().flat_map(set_and_found) {
        beside(config, (320.0, &|n| visit(&format!("/search?facet={n}"), n)));
    }
}

#[test]
fn nor_does_one_client_on_the_same_pages() {
    for config in seeds().flat_map(set_and_found) {
        beside(config, (320.0, &|n| visit(&format!("/product/{n}"), 0)));
    }
}

#[test]
fn nor_does_an_endpoint_that_hangs() {
    for [mut found, set] in seeds().map(set_and_found) {
        found.server.workers = 256;
        for config in [found, set] {
            beside(config, (30.0, &|n| visit(&format!("/report?id={n}"), n)));
        }
    }
}

#[test]
fn rules_set_the_order_and_uncapped_ones_take_no_slot() {
    let settings = r#"{"origin": {"max_concurrency": 1}, "bypass": true, "rules": [
        {"path": "/high", "priority": "high"}, {"path": "/low", "priority": "low"}, {"path": "/poll", "uncapped": true}]}"#;
    let mut trial = Trial::new(fleet(0, settings));
    let path = |event: &Event| {
        if let Event::FetchStarted(fetch) = event { Some(fetch.url[19..].to_owned()) } else { None }
    };
    let order = crate::support::collect(&trial.world, path);
    trial.script(|fetch, page| page.latency = Span(if fetch.url.ends_with("poll") { 9_000 } else { 300 }));
    for path in ["/poll", "/first", "/low", "/normal", "/high"] {
        trial.send(0, visit(path, 1));
        trial.world.run(Span(30));
    }
    trial.finish();
    assert_eq!(order.take(), ["/poll", "/first", "/high", "/normal", "/low"]);
}

#[test]
fn a_page_that_many_wait_for_goes_before_those_that_one_does() {
    let mut config = capped(0, 1);
    config.settings.shards = 1;
    let mut trial = Trial::new(config);
    let url = |event: &Event| if let Event::FetchStarted(it) = event { Some(it.url.clone()) } else { None };
    let order = crate::support::collect(&trial.world, url);
    (1..=8).for_each(|n| trial.send(0, product(n)));
    trial.world.run(Span(50));
    (0..6).for_each(|n| trial.send(0, visit("/product/0", 100 + n)));
    trial.finish();
    let turn = order.take().iter().position(|url| url.ends_with("/0"));
    assert!(turn.is_some_and(|turn| turn <= 3), "{turn:?}");
}

#[test]
fn a_flood_is_refused_within_about_two_seconds_and_the_rest_are_served_sooner() {
    for seed in seeds() {
        let mut trial = Trial::new(capped(seed, 4));
        let span = trial.offer(10, &[(100.0, &cart), (100.0, &product)]);
        trial.offer(3, &[(100.0, &cart), (100.0, &product)]);
        trial.finish();
        let longest = [0, 1].iter().flat_map(|stream| trial.answers(*stream, &span)).map(|it| it.wait).max();
        assert!(trial.refusals() > 1_500 && longest <= Some(Span(2_600)), "{longest:?}");
    }
}
