//! The flash crowd of `npm run bench -- crowd`: a cold cache before a shop that can just carry what a perfect one lets through.

use super::*;
use herdgate::model::Mark;

/// A page's rank among 100, by Zipf's law.
fn rank(random: &mut fastrand::Rng) -> u32 {
    let mut draw = random.f64() * (1..=100).map(|rank| 1.0 / f64::from(rank)).sum::<f64>();
    let is_reached = |rank: &u32| {
        draw -= 1.0 / f64::from(*rank);
        draw < 0.0
    };
    (1..=100).find(is_reached).unwrap_or(1)
}

/// One in five is signed in, and most have a cookie that is ignored.
fn shopper(n: u64) -> Request {
    let mut random = fastrand::Rng::with_seed(n);
    let cookies = [(0.7, format!("_ga={n}")), (0.2, format!("sid={n}"))];
    let cookies: Vec<_> = cookies.into_iter().filter(|it| random.f64() < it.0).map(|it| it.1).collect();
    let campaign = if random.f64() < 0.3 { format!("?fbclid={n}") } else { String::new() };
    visit(&format!("/product/{}{campaign}", rank(&mut random)), n).with("cookie", &cookies.join("; "))
}

fn shop(config: Config) -> Trial {
    let trial = Trial::new(config);
    trial.script(|fetch, page| {
        let is_member = fetch.headers.value("cookie").is_some_and(|cookie| cookie.contains("sid="));
        page.headers.set("cache-control", if is_member { "private" } else { "public, max-age=300" });
        page.headers.set("vary", "Cookie");
    });
    trial
}

#[test]
fn members_of_a_page_that_varies_on_cookies_cost_one_fetch_each() {
    let mut trial = shop(fleet(0, ""));
    trial.send(0, visit("/product/1", 0));
    trial.world.run(Span::secs(1));
    let member = |n| visit("/product/1", n).with("cookie", &format!("_ga={n}; sid={n}"));
    trial.offer(10, &[(5.0, &member)]);
    trial.finish();
    // Those who come before the first answer learn for themselves that it is private.
    assert!(fetches(&trial.world) <= trial.streams.len() as u64 + 3, "{}", fetches(&trial.world));
}

/// The share of a flash crowd's visitors that is served within two seconds.
fn served(mut config: Config) -> f64 {
    config.isolates = 8;
    config.server =
        Server { latency: Span(160), spread: 0.1, workers: 10, thrash: Some(0.35), ..config.server };
    let mut trial = shop(config);
    let traffic: [Stream<'_>; 2] = [(100.0, &shopper), (15.0, &|n| visit(&format!("/search?facet={n}"), 0))];
    let start = trial.offer(6, &traffic).start;
    drop(trial.world.purge(0, vec![Mark::Everything], false));
    let span = start..trial.offer(6, &traffic).end;
    trial.finish();
    let visitors = trial.answers(0, &span);
    let served = visitors.iter().filter(|it| it.status == 200 && it.wait <= Span::secs(2)).count();
    let (share, totals) = (served as f64 / visitors.len() as f64, trial.world.totals());
    println!(
        "{share:.2} served, {} fetches, {} at once",
        totals.origin_fetches, totals.peak_origin_concurrency
    );
    share
}

#[test]
fn nine_in_ten_of_a_flash_crowd_are_served_within_two_seconds() {
    let shares: Vec<_> =
        seeds().flat_map(|seed| [fleet(seed, ""), spread_out(fleet(seed, ""))]).map(served).collect();
    assert!(shares.iter().all(|share| *share >= 0.9), "{shares:.2?}");
}

#[test]
fn nearly_as_many_are_on_average_when_seven_in_eight_are_far_away() {
    let far = |seed| Config { regions: 8, data_centres: 8, ..spread_out(fleet(seed, "")) };
    let shares: Vec<_> = crate::faults::seeds(20).map(far).map(served).collect();
    let mean = shares.iter().sum::<f64>() / shares.len() as f64;
    println!("{mean:.3} on average, of {shares:.2?}");
    assert!(mean >= 0.85);
}
