//! Two things that happen at once, in the one order in which they could give a wrong answer.

use crate::support::{PAST_LAG, collect, get, post, purge, send, with_ttl};
use herdgate::{
    model::{Fields, Mark},
    platform::{Blob, PIECE},
    policy::Span,
    protocol::Name,
    sim::{Config, Event, Health, Page, Piece, Request, Trouble, World, page_url},
};
use std::{cell::Cell, rc::Rc};

fn say(page: &mut Page, text: &str) {
    page.body = vec![Piece::Bytes(Blob::new(text.as_bytes().to_vec()))];
}

fn read(world: &mut World, isolate: u32, request: Request) -> String {
    let body = send(world, isolate, request).body.expect("a whole body");
    world.run(Span(200));
    String::from_utf8(body).expect("text")
}

#[test]
fn a_members_variant_is_never_revalidated_without_their_cookie() {
    let mut world = World::new(with_ttl(10));
    world.script(|fetch, page| {
        let cookie = fetch.headers.value("cookie").unwrap_or("guest");
        page.headers.set("cache-control", "max-age=10");
        page.headers.set("etag", "\"same\"");
        if cookie != "sid=bob" {
            page.headers.set("vary", "Cookie");
        }
        match fetch.headers.value("if-none-match") {
            Some(_) => (page.status, page.body) = (304, Vec::new()),
            None => say(page, cookie),
        }
    });
    let member = |cookie| Request::page(0).with("cookie", cookie);
    read(&mut world, 0, member("sid=ann"));
    world.run(Span::secs(11));
    read(&mut world, 0, member("sid=bob"));
    assert_eq!(read(&mut world, 0, member("sid=ann")), "sid=ann");
    assert_eq!(read(&mut world, 1, Request::page(0)), "guest");
}

#[test]
fn a_304_that_leaves_out_a_vary_opens_no_members_page_to_guests() {
    let mut world = World::new(Config::default());
    world.script(|fetch, page| {
        page.headers.set("cache-control", "s-maxage=10");
        page.headers.set("etag", "\"same\"");
        if fetch.headers.value("if-none-match").is_some() {
            page.headers.set("vary", "Accept-Encoding");
            (page.status, page.body) = (304, Vec::new());
            return;
        }
        page.headers.set("vary", "Cookie");
        say(page, fetch.headers.value("cookie").unwrap_or("guest"));
    });
    for _ in 0..2 {
        world.run(Span::secs(11));
        assert_eq!(read(&mut world, 0, Request::page(0).with("cookie", "sid=ann")), "sid=ann");
    }
    assert_eq!(read(&mut world, 1, Request::page(0)), "guest");
}

#[test]
fn a_stale_copy_that_goes_during_a_failing_fill_is_not_served_without_its_body() {
    let mut world = World::new(Config { cache_api: false, ..with_ttl(10) });
    world.script(|fetch, page| {
        say(page, "the page");
        if fetch.number > 0 {
            (page.status, page.latency) = (503, Span::secs(1));
        }
    });
    get(&mut world, 0, 0);
    world.run(Span::secs(11));
    let pending = world.request(1, Request::page(0));
    world.run(Span(500));
    world.inject(Trouble::Flush);
    assert_eq!(world.wait(pending).expect("an answer").served.status, 503);
}

#[test]
fn a_304_to_an_isolate_that_has_not_heard_of_a_purge_does_not_undo_it() {
    for request in [Request::page(0), Request::page(0).with("cookie", "sid=1")] {
        let (mut world, text) = (World::new(with_ttl(10)), Rc::new(Cell::new("wrong")));
        let current = text.clone();
        world.script(move |fetch, page| {
            page.headers.set("cache-control", "public, max-age=10");
            page.headers.set("etag", "\"same\"");
            match fetch.headers.value("if-none-match") {
                Some(_) => (page.status, page.body) = (304, Vec::new()),
                None => say(page, current.get()),
            }
        });
        read(&mut world, 1, request.clone());
        world.run(Span::secs(11));
        get(&mut world, 1, 99);
        text.set("corrected");
        purge(&mut world, Mark::url(&page_url(0)), false);
        // Isolate 0 knows of the purge, and so tells every shard its number.
        (1..40).for_each(|key| world.visit(0, key));
        world.run(Span(600));
        read(&mut world, 1, request.clone());
        world.run(PAST_LAG);
        assert_eq!(read(&mut world, 2, request), "corrected");
    }
}

#[test]
fn a_write_purges_a_page_that_its_shard_had_no_room_to_store() {
    const PAGES: u32 = 5;
    let mut config = with_ttl(600);
    config.settings.shards = 1;
    let mut world = World::new(config);
    world.script(|fetch, page| {
        let half = || Piece::Bytes(Blob::new(vec![1; 7 << 19]));
        if fetch.method == "GET" && fetch.number < PAGES.into() {
            page.body = vec![half(), Piece::Pause(Span(500)), half(), Piece::Pause(Span(500))];
        }
    });
    let pending: Vec<_> = (0..PAGES).map(|key| world.request(key, Request::page(key))).collect();
    pending.into_iter().for_each(|it| _ = world.wait(it));
    (0..PAGES).for_each(|key| _ = send(&mut world, 7, post(key)));
    world.run(PAST_LAG + Span::secs(1));
    for key in 0..PAGES {
        assert!(get(&mut world, key, key).fetch >= Some(PAGES.into()), "page {key}");
    }
}

#[test]
fn a_write_that_finds_the_journal_down_leaves_its_shard_in_use() {
    let mut world = World::new(Config::default());
    get(&mut world, 1, 0);
    world.inject(Trouble::Object(Name::Journal, Health::Failing));
    send(&mut world, 1, post(0));
    world.run(Span(500));
    let by_shard =
        collect(&world, |event| if let Event::FetchStarted(it) = event { Some(it.by_shard) } else { None });
    get(&mut world, 1, 0);
    assert_eq!(by_shard.take(), [true]);
}

#[test]
fn a_crawler_that_is_told_to_slow_down_locks_nobody_else_out() {
    let mut world = World::new(Config::default());
    world.script(|fetch, page| {
        if fetch.headers.value("user-agent") == Some("crawler") {
            page.status = 429;
            page.headers = [("retry-after", "300")].into_iter().collect();
        }
    });
    assert_eq!(send(&mut world, 0, Request::page(0).with("user-agent", "crawler")).served.status, 429);
    assert_eq!([0, 1].map(|isolate| get(&mut world, isolate, 0).status), [200, 200]);
}

#[test]
fn a_reader_that_lags_behind_a_fill_still_gets_it_a_piece_at_a_time() {
    let mut world = World::new(Config { shield: false, ..Config::default() });
    let chunk = || [Piece::Bytes(Blob::new(vec![1; PIECE])), Piece::Pause(Span(10))];
    world.script(move |_, page| page.body = (0..8).flat_map(|_| chunk()).collect());
    let slow = send(&mut world, 0, Request { pace: Span::secs(1), ..Request::page(0) });
    assert!(slow.served.wait >= Span::secs(8), "{:?}", slow.served);
}
