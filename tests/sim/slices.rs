//! Large files, at a thirteenth of their real size.

mod assemblers;
mod faults;
mod memory;
mod shards;
mod site;

use crate::support::{PAST_LAG, calls, fetches, get, post, purge, send};
use herdgate::{
    model::{Fields, Mark, Tier, Trace},
    policy::Span,
    sim::{Config, Piece, Received, Request, Server, World, page_tag, page_url},
};
use site::{FILES, LENGTH, SLICE, Site, config, edition, holds, range_of};
use std::rc::Rc;
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

/// Sends `count` requests at once, round the fleet.
fn crowd(world: &mut World, count: u32, request: impl Fn(u32) -> Request) -> Vec<Received> {
    let pending: Vec<_> = (0..count).map(|index| world.request(index, request(index))).collect();
    pending.into_iter().map(|pending| world.wait(pending).expect("an answer")).collect()
}

/// Downloads the file whole, and gives its edition.
fn download(world: &mut World, isolate: u32) -> u32 {
    let received = send(world, isolate, Request::page(0));
    assert!(holds(&received, 0..LENGTH), "{:?} {:?}", received.served, received.body.map(|it| it.len()));
    world.run(Span::secs(1));
    edition(&received.headers)
}

#[test]
fn a_crowd_costs_one_fetch_for_the_head_and_one_for_each_slice() {
    for regions in [1, 3] {
        let (mut world, site) = Site::start(Config { regions, ..config() });
        let visitor = |index| Request { pace: Span(i64::from(index % 7) * 20), ..Request::page(0) };
        let all = crowd(&mut world, 100, visitor);
        assert!(all.iter().all(|it| it.served.status == 200 && holds(it, 0..LENGTH)));
        assert_eq!(all[0].headers.get("content-length"), Some(LENGTH.to_string()));
        assert_eq!((site.count(200), site.count(206), fetches(&world)), (1, 7, 8));
    }
}

#[test]
fn visitors_with_sessions_share_the_slices_and_the_origin_sees_no_cookie_on_them() {
    let (mut world, site) = Site::start(config());
    site.amend(|fetch, _| assert!(fetch.headers.value("range").and(fetch.headers.value("cookie")).is_none()));
    let all = crowd(&mut world, 40, |index| Request::page(0).with("cookie", &format!("sid={index}")));
    assert!(all.iter().all(|it| holds(it, 0..LENGTH) && !matches!(it.served.trace, Trace::Unstored(..))));
    assert!(site.count(206) == 7 && site.count(200) <= 2, "{:?}", site.sent);
}

#[test]
fn a_crowd_that_seeks_costs_only_the_slices_that_it_touches() {
    let (mut world, site) = Site::start(config());
    let range = 4 * SLICE - 10..4 * SLICE + 10;
    let all = crowd(&mut world, 100, |_| range_of(range.clone()));
    assert!(all.iter().all(|it| it.served.status == 206 && holds(it, range.clone())));
    let mut sent = site.sent.take();
    sent.sort_by_key(|(_, range)| range.start);
    assert_eq!(
        sent,
        [3 * SLICE..4 * SLICE, range.start..4 * SLICE, 4 * SLICE..5 * SLICE].map(|it| (206, it))
    );
}

#[test]
fn a_player_that_is_still_on_the_slice_that_it_sought_costs_no_other() {
    let (mut world, site) = Site::start(config());
    send(&mut world, 0, Request { method: "HEAD".into(), ..Request::page(0) });
    let sought = Request::page(0).with("range", &format!("bytes={SLICE}-"));
    let player = world.request(0, Request { pace: Span::secs(2), ..sought });
    world.run(Span::secs(1));
    assert_eq!(site.sent.borrow()[1..], [(206, SLICE..2 * SLICE)]);
    assert!(holds(&world.wait(player).expect("an answer"), SLICE..LENGTH));
}

#[test]
fn a_cold_range_near_the_end_starts_as_soon_as_a_small_file_would() {
    for (shield, range, lifetime) in [
        (true, LENGTH - 100..LENGTH, "max-age=60"),
        (true, SLICE + 9..LENGTH, "max-age=0"),
        (false, SLICE..SLICE + 1, "max-age=60"),
    ] {
        let (mut world, site) = Site::start(Config { shield, regions: 3, ..config() });
        site.amend(move |_, page| page.headers.set("cache-control", lifetime));
        world.set_server(Server { latency: Span(500), spread: 0.0, ..Server::default() });
        get(&mut world, 1, FILES + 1);
        let [small, far] = [Request::page(FILES), range_of(range.clone())].map(|it| send(&mut world, 1, it));
        assert!(far.served.status == 206 && holds(&far, range));
        let [small, far] = [small, far].map(|it| it.first_byte - it.served.arrived);
        assert!(far < small + Span(250), "{far:?} against {small:?}");
        assert_eq!(download(&mut world, 2), 1);
    }
}

#[test]
fn a_cold_far_range_of_what_is_no_sliced_file_leaves_no_part_in_the_cache() {
    type Flaw = fn(&Site);
    let flaws: [(Flaw, u16); 5] = [
        (|site| site.length.set(100), 416),
        (|site| site.has_ranges.set(false), 206),
        (|site| site.amend(|_, page| page.headers.remove("etag")), 206),
        (|site| site.amend(|_, page| page.headers.set("cache-control", "private")), 206),
        (|site| site.amend(|_, page| page.headers.set("set-cookie", "sid=1")), 206),
    ];
    for (index, (flaw, status)) in flaws.into_iter().enumerate() {
        let (mut world, site) = Site::start(config());
        flaw(&site);
        let (range, whole) = (2 * SLICE..2 * SLICE + 9, 0..site.length.get());
        let sought = send(&mut world, 0, range_of(range.clone()));
        let is_right = match sought.served.status {
            200 => holds(&sought, whole.clone()),
            other => other == status && (other == 416 || holds(&sought, range)),
        };
        assert!(is_right && holds(&send(&mut world, 0, Request::page(0)), whole), "flaw {index}");
    }
}

#[test]
fn a_fill_keeps_its_slot_until_its_body_has_come() {
    let mut config = config();
    config.settings.edit_origin(|origin| origin.max_concurrency = Some(2));
    let (mut world, site) = Site::start(config);
    site.length.set(SLICE);
    site.amend(|_, page| page.body[2] = Piece::Pause(Span(800)));
    let pending: Vec<_> = (0..4).map(|key| world.request(key, Request::page(key))).collect();
    world.run(Span(700));
    assert_eq!(fetches(&world), 2);
    assert!(pending.into_iter().all(|it| holds(&world.wait(it).expect("an answer"), 0..SLICE)));
}

#[test]
fn ranges_and_conditions_are_answered_as_for_a_small_body() {
    let (mut world, site) = Site::start(config());
    let with = |name, value: &str| Request::page(0).with(name, value);
    let cases = [
        (Request { method: "HEAD".into(), ..Request::page(0) }, 200, 0..0, 0),
        (with("if-none-match", "\"1\""), 304, 0..0, 0),
        (with("range", &format!("bytes={LENGTH}-")), 416, 0..0, 0),
        (with("range", "bytes=-100"), 206, LENGTH - 100..LENGTH, 1),
        (range_of(SLICE..2 * SLICE), 206, SLICE..2 * SLICE, 2),
        (range_of(SLICE - 1..3 * SLICE + 1).with("if-range", "\"1\""), 206, SLICE - 1..3 * SLICE + 1, 5),
        (with("range", "bytes=1000000-"), 206, 1_000_000..LENGTH, 7),
        (range_of(5..6).with("if-range", "\"0\""), 200, 0..LENGTH, 7),
        (with("range", "bytes=0-1,5-6"), 200, 0..LENGTH, 7),
    ];
    for (index, (request, status, range, slices)) in cases.into_iter().enumerate() {
        let received = send(&mut world, index as u32 % 2, request);
        assert!(holds(&received, range.clone()), "case {index}");
        assert_eq!(
            (received.served.status, site.count(200), site.count(206)),
            (status, 1, slices),
            "case {index}"
        );
        let expected = match status {
            200 => (Some(LENGTH), None),
            206 => (Some(range.len()), Some(format!("bytes {}-{}/{LENGTH}", range.start, range.end - 1))),
            416 => (Some(0), Some(format!("bytes */{LENGTH}"))),
            _ => (None, None),
        };
        let length = received.headers.value("content-length").and_then(|it| it.parse().ok());
        assert_eq!((length, received.headers.get("content-range")), expected, "case {index}");
    }
}

#[test]
fn a_download_reads_ahead_of_a_slow_origin() {
    let (mut world, site) = Site::start(config());
    site.length.set(24 * SLICE);
    site.amend(|_, page| page.latency = Span(500));
    let received = send(&mut world, 0, Request::page(0));
    assert!(holds(&received, 0..24 * SLICE));
    assert!(received.served.wait < Span(24 * 500 / 2), "{:?}", received.served.wait);
}

#[test]
fn revalidating_costs_one_request() {
    for lifetime in ["max-age=60", "no-cache"] {
        let (mut world, site) = Site::start(config());
        site.amend(move |_, page| page.headers.set("cache-control", lifetime));
        download(&mut world, 0);
        world.run(Span::secs(600));
        download(&mut world, 0);
        assert_eq!((site.count(200), site.count(206), site.count(304)), (1, 7, 1), "{lifetime}");
    }
}

#[test]
fn a_file_that_changes_midway_breaks_off_and_the_next_client_gets_the_new_one() {
    for request in [Request::page(0), Request::page(0).with("cookie", "sid=1")] {
        let (mut world, site) = Site::start(config());
        let weak = Rc::downgrade(&site);
        site.amend(move |_, page| {
            if page.headers.value("content-range").is_some_and(|it| it.contains(" 0-")) {
                weak.upgrade().expect("the site").edition.set(2);
            }
        });
        let broken = send(&mut world, 0, Request { pace: Span(500), ..request });
        assert!(broken.body.is_err_and(|why| why.ends_with("the origin has changed the file")));
        assert!(broken.before_the_break == site::bytes(1, 0..SLICE));
        assert_eq!(download(&mut world, 0), 2);
        world.run(PAST_LAG);
        assert_eq!((download(&mut world, 5), site.count(304)), (2, 0));
    }
}

#[test]
fn a_download_asks_only_once_more_for_a_file_whose_length_has_changed() {
    let (mut world, site) = Site::start(config());
    site.length.set(2 * SLICE);
    assert!(holds(&send(&mut world, 0, range_of(0..SLICE)), 0..SLICE));
    site.length.set(2 * SLICE + 1);
    let before = site.count(206);
    assert!(send(&mut world, 0, Request::page(0)).body.is_err());
    assert_eq!(site.count(206) - before, 2, "the last slice, and then the rest");
}

#[test]
fn a_change_that_shows_in_the_first_slice_is_not_noticed_by_the_client() {
    let (mut world, site) = Site::start(config());
    assert!(holds(&send(&mut world, 0, range_of(0..1)), 0..1));
    site.edition.set(2);
    let all = crowd(&mut world, 20, |_| range_of(SLICE..SLICE + 9));
    assert!(all.iter().all(|it| edition(&it.headers) == 2 && holds(it, SLICE..SLICE + 9)));
    assert!(fetches(&world) == 5, "{:?}", site.sent);
}

#[test]
fn slices_go_with_their_url_their_tags_and_a_write() {
    let hard = |mark: Mark| move |world: &mut World| _ = purge(world, mark, false);
    let ways: [&dyn Fn(&mut World); 3] =
        [&hard(Mark::url(&page_url(0))), &hard(Mark::tag(&page_tag(0))), &|world| {
            drop(send(world, 3, post(0)))
        }];
    for remove in ways {
        let (mut world, site) = Site::start(config());
        (0..3).for_each(|_| _ = download(&mut world, 1));
        remove(&mut world);
        world.run(PAST_LAG + Span::secs(1));
        download(&mut world, 1);
        assert_eq!((site.count(200), site.count(206)), (2, 14));
    }
}

#[test]
fn a_purge_holds_at_once_for_all_of_a_download_through_the_isolate_that_took_it() {
    let (mut world, site) = Site::start(config());
    // Every assembler then has a copy of the journal that counts as recent.
    crowd(&mut world, 300, |_| Request::page(0));
    purge(&mut world, Mark::url(&page_url(0)), false);
    download(&mut world, 0);
    assert_eq!(site.count(206), 14);
}

#[test]
fn a_soft_purge_asks_only_whether_the_file_has_changed() {
    let (mut world, site) = Site::start(config());
    download(&mut world, 0);
    purge(&mut world, Mark::url(&page_url(0)), true);
    (0..3).for_each(|_| _ = download(&mut world, 0));
    assert_eq!((fetches(&world), site.count(206)), (9, 7));
}

#[test]
fn a_slice_reaches_the_data_centre_with_its_second_reader() {
    let (mut world, _) = Site::start(config());
    (0..2).for_each(|_| _ = download(&mut world, 0));
    let before = calls(&world, "acquire");
    download(&mut world, 4);
    assert_eq!(calls(&world, "acquire"), before);
}

#[test]
fn files_push_no_page_out_of_memory_or_out_of_a_shard() {
    let (mut world, _) = Site::start(Config { shard_bytes: 2 * SLICE as u64, cache_api: false, ..config() });
    let pages = FILES..FILES + 40;
    pages.clone().for_each(|key| _ = get(&mut world, 0, key));
    let before = world.cache(0).footprint().memory_bytes;
    for key in 0..8 {
        assert!(holds(&send(&mut world, 0, Request::page(key)), 0..LENGTH));
    }
    assert!(world.cache(0).footprint().memory_bytes < before + 20_000);
    for key in pages {
        let traces = [0, 1].map(|isolate| get(&mut world, isolate, key).trace);
        assert_eq!(traces, [Trace::Hit(Tier::Memory), Trace::Hit(Tier::Shield)]);
    }
}

#[test]
fn a_file_that_cannot_be_sliced_comes_from_the_origin() {
    type Flaw = fn(&Site);
    let flaws: [Flaw; 6] = [
        |site| site.amend(|_, page| page.headers.remove("accept-ranges")),
        |site| site.amend(|_, page| page.headers.remove("etag")),
        |site| site.amend(|_, page| page.headers.set("etag", "W/\"1\"")),
        |site| site.amend(|_, page| page.headers.set("cache-control", "private")),
        |site| site.has_ranges.set(false),
        |site| site.length.set(LENGTH + 1),
    ];
    for (index, flaw) in flaws.into_iter().enumerate() {
        let mut config = config();
        config.settings.max_file = LENGTH;
        let (mut world, site) = Site::start(config);
        flaw(&site);
        assert!(crowd(&mut world, 5, |_| Request::page(0)).iter().all(|it| holds(it, 0..site.length.get())));
        // An origin that only claims to serve ranges is also asked, once, for the first slice.
        let most = if site.has_ranges.get() { 7 } else { 8 };
        assert!(
            site.count(206) == 0 && (5..=most).contains(&site.count(200)),
            "flaw {index}: {:?}",
            site.sent
        );
    }
}

#[test]
fn a_date_is_a_validator_once_it_is_in_the_past() {
    for (date, slices) in [("Fri, 15 Jan 2027 08:00:00 GMT", 0), ("Fri, 15 Jan 2027 07:00:00 GMT", 7)] {
        let (mut world, site) = Site::start(config());
        site.amend(move |_, page| {
            page.headers.set("etag", "W/\"1\"");
            page.headers.set("last-modified", date);
            page.headers.set("date", "Fri, 15 Jan 2027 08:00:00 GMT");
        });
        download(&mut world, 0);
        assert_eq!(site.count(206), slices);
    }
}

#[test]
fn each_variant_and_each_user_has_slices_of_their_own() {
    for header in ["accept-language", "authorization", "cookie"] {
        let (mut world, site) = Site::start(config());
        // A request with a credential reads no more slices than these.
        let length = if header == "accept-language" { LENGTH } else { 2 * SLICE };
        site.length.set(length);
        site.amend(move |fetch, page| {
            // The validator is the same for both, as a date would be.
            let edition: u8 =
                fetch.headers.value(header).and_then(|it| it[2..].parse().ok()).expect("a reader");
            page.headers.set("vary", header);
            page.headers.set("x-edition", &(1 ^ edition).to_string());
            for piece in &mut page.body {
                let Piece::Bytes(bytes) = piece else { continue };
                *bytes = herdgate::platform::Blob::new(
                    bytes.to_vec().iter().map(|it| it ^ edition).collect::<Vec<_>>(),
                );
            }
        });
        for reader in [2, 4, 2, 4] {
            let received = send(&mut world, 0, Request::page(0).with(header, &format!("a={reader}")));
            assert!(edition(&received.headers) == 1 ^ reader && holds(&received, 0..length), "{header}");
            world.run(Span::secs(1));
        }
        assert_eq!(site.count(206), 2 * length.div_ceil(SLICE), "{header}");
    }
}
