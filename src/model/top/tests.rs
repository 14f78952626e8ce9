use super::*;
use crate::model::Telemetry;

const NOW: Time = Time(1_800_000_000_000);

fn hottest(top: &Top, now: Time) -> Vec<(String, u64)> {
    top.tables(now).hot.heaviest().into_iter().map(|(url, count)| (url.clone(), *count)).collect()
}

#[test]
fn no_visitors_value_is_kept() {
    let urls = [
        ("/blog/How-We-Cut-Our-Bill-In-2026", "/blog/How-We-Cut-Our-Bill-In-2026"),
        ("/wiki/%E6%9D%B1%E4%BA%AC%E9%83%BD", "/wiki/%E6%9D%B1%E4%BA%AC%E9%83%BD"),
        ("/item/42?q=ann&amp&1699999999&a%0A=1", "/item/42?q=*&amp&*&*=*"),
        ("/reset/9f86d081884c7d65/", "/reset/*/"),
        ("/order/123e4567-e89b-12d3-a456-426614174000.pdf", "/order/*.pdf"),
        ("/t/dGhpcyBpcyBh-c2VjcmV0", "/t/*"),
        ("/user/ann@example.com/a;jsessionid=x", "/user/*/*"),
    ];
    for (sent, kept) in urls {
        assert_eq!(masks::url(&format!("https://a.test{sent}")), format!("a.test{kept}"));
    }
    assert_eq!(masks::path("https://a.test/item/42/2.jpg?q=ann"), "a.test/item/*/*.jpg");
    let names = [
        ("_hjSession_1=x", "_hjSession_1"),
        ("wordpress_logged_in_5d41402abc4b2a76b9719d911017c592=x", "wordpress_logged_in_*"),
        ("SESS5d41402abc4b2a76b9719d911017c592=x", "*"),
        ("ann-is-my-name", "*"),
        ("s*=x", "*"),
        ("a\", \"sid=x", "*"),
    ];
    for (pair, kept) in names {
        assert_eq!(masks::pair_name(pair), kept);
    }
}

#[test]
fn endless_urls_and_names_take_bounded_memory_and_hide_nothing_heavy() {
    let (mut fleet, mut random) = (Top::default(), fastrand::Rng::with_seed(1));
    let mut word =
        |length| (0..length).map(|at| if at % 9 == 8 { '-' } else { random.lowercase() }).collect::<String>();
    let mut now = NOW;
    for report in 0..100 {
        let mut top = Top::default();
        now = NOW + Span::secs(report * 15);
        for request in 0..100 {
            let is_heavy = request % 10 == 0;
            let url = format!("https://a.test/{}", if is_heavy { "heavy".into() } else { word(400) });
            top.requested(now, &url, 1);
            top.fetched(now, &url, 10, 1);
            let name = |index| if is_heavy && index == 0 { "theme".into() } else { masks::name(&word(64)) };
            top.explain(now, &url, (0..3).map(name).map(|name| Finding(Kind::Cookie, name)).collect(), 1);
        }
        fleet.merge(top);
    }
    assert!(postcard::to_vec(&fleet).unwrap().len() < 350_000);
    // The last 24 reports are in the tables.
    let tables = fleet.tables(now);
    assert_eq!(hottest(&fleet, now)[0], ("a.test/heavy".into(), 240));
    let (path, cost) = tables.costly.heaviest()[0];
    assert_eq!((path.as_str(), cost.requests, cost.ms), ("a.test/heavy", 240, 2400));
    assert_eq!(cost.findings.heaviest()[0].0.1, "theme");
    assert_eq!(tables.findings.heaviest()[0], (&Finding(Kind::Cookie, "theme".into()), &240));
    assert!(tables.hot.heaviest()[1..].iter().all(|(_, count)| **count == 1), "a count is too high");
}

#[test]
fn old_traffic_leaves_the_tables_and_then_the_timeline_even_if_it_is_reported_late() {
    let (mut fleet, mut idle) = (Top::default(), Top::default());
    idle.requested(NOW, "https://a.test/old", 5);
    let later = NOW + Span::secs(600);
    fleet.requested(later, "https://a.test/new", 1);
    fleet.merge(idle);
    assert_eq!(hottest(&fleet, later), [("a.test/new".into(), 1)]);
    assert_eq!(fleet.timeline(later).map(|(_, totals)| totals.requests).collect::<Vec<_>>(), [5, 1]);
    assert_eq!(hottest(&fleet, later + Span::secs(360)), []);
    assert_eq!(fleet.timeline(later + Span::secs(360)).count(), 1);
}

#[test]
fn sampled_hits_add_up_exactly_and_keep_their_shares_under_periodic_traffic() {
    let telemetry = Telemetry::default();
    for hit in 0..100_000 {
        telemetry.page_hit(NOW, if hit % 4 == 0 { "https://a.test/b" } else { "https://a.test/a" }, 1);
    }
    let top = telemetry.take_top();
    assert_eq!(top.timeline(NOW).map(|(_, totals)| totals.requests).sum::<u64>(), 100_000);
    let shares: Vec<_> = hottest(&top, NOW).iter().map(|(_, count)| (count + 2500) / 5000).collect();
    assert_eq!(shares, [15, 5]);
}

#[test]
fn few_hits_are_counted_by_url_even_in_a_quiet_isolate_and_each_falls_in_its_own_step() {
    let telemetry = Telemetry::default();
    for hit in 0..60 {
        telemetry.page_hit(NOW, &format!("https://a.test/{hit}"), 1);
    }
    (0..20).for_each(|second| telemetry.page_hit(NOW + STEP + Span::secs(second), "https://a.test/hot", 1));
    let top = telemetry.take_top();
    assert_eq!(top.timeline(NOW).map(|(_, totals)| totals.requests).collect::<Vec<_>>(), [60, 10, 10]);
    let rows = hottest(&top, NOW);
    assert_eq!(rows[0], ("a.test/hot".into(), 20));
    assert!((10..=20).contains(&(rows.len() - 1)), "{} of 60 were chosen", rows.len() - 1);
}

#[test]
fn a_busy_isolate_describes_few_of_its_misses_and_keeps_their_shares_and_their_total() {
    let (telemetry, mut described) = (Telemetry::default(), 0);
    for miss in 0..100_000 {
        telemetry.missed(NOW, || {
            described += 1;
            (if miss % 4 == 0 { "https://a.test/b" } else { "https://a.test/a" }.into(), Vec::new())
        });
    }
    let top = telemetry.take_top();
    assert_eq!(top.timeline(NOW).map(|(_, totals)| totals.requests).sum::<u64>(), 100_000);
    let shares: Vec<_> = hottest(&top, NOW).iter().map(|(_, count)| (count + 2500) / 5000).collect();
    assert_eq!((shares, described < 10_000), (vec![15, 5], true));
}
