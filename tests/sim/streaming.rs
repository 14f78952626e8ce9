//! A body that is still arriving, and the clients that share it.

use crate::support::{fetches, send};
use herdgate::{
    model::{Fields, Reason, Trace},
    platform::Blob,
    policy::Span,
    protocol::Name,
    sim::{Config, Page, Pending, Piece, Received, Request, Server, Trouble, World},
};
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

const CHUNK: usize = 64 << 10;
const GAP: Span = Span(10);

/// A world with 1 MiB as its largest object, whose first answer is `first` and whose others are `chunks` long.
fn streaming(chunks: u8, first: impl Fn(&mut Vec<Piece>) + 'static) -> World {
    let mut config = Config::default();
    (config.settings.memory, config.settings.max_object, config.server.spread) = (2 << 20, 1 << 20, 0.0);
    let world = World::new(config);
    world.script(move |fetch, page| {
        let chunk = |index| [Piece::Pause(GAP), Piece::Bytes(Blob::new(vec![index; CHUNK]))];
        page.body = (0..chunks).flat_map(chunk).collect();
        if fetch.number == 0 {
            first(&mut page.body);
        }
    });
    world
}

fn is_whole(received: &Received, chunks: u8) -> bool {
    received
        .body
        .as_ref()
        .is_ok_and(|body| *body == (0..chunks).map(|it| vec![it; CHUNK]).collect::<Vec<_>>().concat())
}

/// Sends a GET to isolate 0 for each pace. The first leads.
fn crowd<const N: usize>(world: &World, paces: [i64; N]) -> [Pending<Received>; N] {
    paces.map(|pace| world.request(0, Request { pace: Span(pace), ..Request::page(0) }))
}

fn all<const N: usize>(world: &mut World, pending: [Pending<Received>; N]) -> [Received; N] {
    pending.map(|pending| world.wait(pending).expect("an answer"))
}

#[test]
fn a_slow_leader_slows_no_waiter() {
    let mut world = streaming(10, |_| {});
    let pending = crowd(&world, [5_000, 0]);
    let far = world.request(1, Request::page(0));
    world.run(Span(200));
    let ([leader, near], [far]) = (all(&mut world, pending), all(&mut world, [far]));
    assert!([&leader, &near, &far].iter().all(|it| is_whole(it, 10)));
    assert!(leader.served.wait > Span::secs(5) && near.served.wait.max(far.served.wait) < Span::secs(1));
    assert_eq!(fetches(&world), 1);
}

#[test]
fn a_waiter_that_comes_in_mid_body_gets_all_of_it() {
    let mut world = streaming(10, |body| body[10] = Piece::Pause(Span::secs(2)));
    world.visit(0, 0);
    world.run(Span::secs(1));
    let late = send(&mut world, 0, Request::page(0));
    assert!(is_whole(&late, 10) && matches!(late.served.trace, Trace::Collapsed(_)), "{:?}", late.served);
}

#[test]
fn a_request_that_comes_after_a_slow_body_has_expired_gets_a_new_one() {
    let mut world = streaming(10, |body| body[10] = Piece::Pause(Span::secs(4)));
    world.set_server(Server { ttl: Span::secs(1), ..Server::default() });
    world.visit(0, 0);
    world.run(Span::secs(2));
    assert_eq!(send(&mut world, 0, Request::page(0)).served.fetch, Some(1));
}

#[test]
fn a_body_that_breaks_or_stalls_is_an_error_for_everyone_and_is_not_stored() {
    for piece in [Piece::Break, Piece::Pause(Span::secs(26))] {
        let mut world = streaming(10, move |body| body[10] = piece.clone());
        let pending = crowd(&world, [0, 0, 1_000]);
        assert!(all(&mut world, pending).iter().all(|it| it.body.is_err()));
        assert_eq!(world.cache(0).footprint().memory_bytes, 0);
        world.run(Span::secs(2));
        let next = send(&mut world, 1, Request::page(0));
        assert!(is_whole(&next, 10) && next.served.fetch == Some(1));
    }
}

#[test]
fn a_crowd_outlasts_a_shard_that_restarts_in_mid_body_unless_the_page_has_changed() {
    type Change = fn(&mut Page);
    let changes: [(Change, bool); 3] = [
        (|_| {}, true),
        (|page| page.body[1] = Piece::Bytes(Blob::new(vec![99; CHUNK])), false),
        (|page| page.headers.set("etag", "\"2\""), false),
    ];
    for (change, is_same) in changes {
        let mut world = World::new(Config::default());
        world.script(move |fetch, page| {
            let chunk = |index| [Piece::Pause(Span(100)), Piece::Bytes(Blob::new(vec![index; CHUNK]))];
            page.body = (0..10).flat_map(chunk).collect();
            page.headers.set("etag", "\"1\"");
            if fetch.number > 0 {
                change(page);
            }
        });
        let pending: [_; 64] =
            std::array::from_fn(|index| world.request(index as u32 % 32, Request::page(0)));
        world.run(Span(900));
        (0..8).for_each(|shard| world.inject(Trouble::Restart(Name::Shard(None, shard))));
        for received in all(&mut world, pending) {
            assert!(if is_same { is_whole(&received, 10) } else { received.body.is_err() });
            assert!(is_same || !received.before_the_break.is_empty());
        }
        assert_eq!(fetches(&world), 2);
    }
}

#[test]
fn a_body_over_the_limit_reaches_everyone_in_bounded_memory_and_is_not_stored() {
    let mut world = streaming(100, |_| {});
    let pending = crowd(&world, [0, 13, 0]);
    while world.totals().answered < 3 {
        world.run(GAP);
        assert!(world.cache(0).footprint().memory_bytes <= 1 << 20);
    }
    assert!(all(&mut world, pending).iter().all(|it| is_whole(it, 100)));
    assert_eq!((fetches(&world), world.cache(0).footprint().memory_bytes), (1, 0));
    let next = send(&mut world, 1, Request::page(0));
    assert!(is_whole(&next, 100) && matches!(next.served.trace, Trace::Unstored(..) | Trace::Stored(..)));
    assert_eq!(next.served.fetch, Some(1));
}

#[test]
fn a_reader_that_stalls_a_spilled_body_holds_up_nobody_and_finishes_by_itself() {
    let mut world = streaming(100, |_| {});
    let pending = crowd(&world, [0, 20_000, 0]);
    let [leader, stalled, waiter] = all(&mut world, pending);
    assert!(is_whole(&leader, 100) && is_whole(&waiter, 100) && is_whole(&stalled, 100));
    assert!(waiter.served.wait < Span::secs(2), "{:?}", waiter.served);
}

#[test]
fn an_announced_length_over_the_limit_releases_the_waiters_at_once() {
    let mut world = World::new(Config::default());
    world.script(|_, page| {
        page.headers.set("content-length", "9000000");
        page.body = vec![Piece::Pause(GAP), Piece::Bytes(Blob::new(vec![0; 9_000_000]))];
    });
    let pending = crowd(&world, [0, 0, 0]);
    for received in all(&mut world, pending) {
        assert!(
            matches!(received.served.trace, Trace::Unstored(_, 200, Reason::TooLarge)),
            "{:?}",
            received.served
        );
        assert_eq!(received.body.map(|body| body.len()), Ok(9_000_000));
    }
    assert_eq!(world.totals().peak_origin_concurrency, 2);
}

#[test]
fn fills_in_flight_stay_within_the_memory_setting() {
    let mut world = streaming(14, |_| {});
    let pending = [0, 1, 2, 3].map(|key| world.request(0, Request::page(key)));
    while world.totals().answered < 4 {
        world.run(Span(1));
        assert!(world.cache(0).footprint().memory_bytes <= 2 << 20);
    }
    assert!(all(&mut world, pending).iter().all(|it| is_whole(it, 14)));
}

#[test]
fn waiters_finish_and_the_memory_comes_back_when_the_runtime_cancels_the_leader_in_mid_body() {
    let mut world = streaming(10, |body| body[10] = Piece::Pause(Span::secs(2)));
    world.request(0, Request { cancelled_after: Some(Span::secs(1)), ..Request::page(0) });
    let waiter = send(&mut world, 0, Request::page(0));
    assert!(is_whole(&waiter, 10));
    assert!(is_whole(&send(&mut world, 0, Request::page(0)), 10));
    assert!(world.cache(0).footprint().memory_bytes < 11 * CHUNK);
}
