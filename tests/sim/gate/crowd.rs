//! The flash crowd of `npm run bench -- crowd`: a cold cache before a shop that can just carry what a perfect one lets through.

use super::*;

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
