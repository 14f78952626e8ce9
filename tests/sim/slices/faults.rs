//! Large bodies under seeded faults. Whatever happens, no client gets a byte that its response does not promise.

use super::site::{LENGTH, SLICE, Site, config, edition, holds};
use crate::support::{post, send};
use herdgate::{
    model::{Mark, Region},
    platform::Store,
    policy::Span,
    protocol::Name,
    sim::{Config, Health, Network, Piece, Request, Trouble, page_url},
};
use std::cell::RefCell;
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

/// Half of the first region's assemblers, so that some downloads meet one that is in trouble.
pub(super) fn assemblers() -> impl Iterator<Item = Name> {
    (0..32).map(|number| Name::assembler(Region::named(Region::NAMES[0]), number))
}

fn trouble(random: &mut fastrand::Rng) -> Trouble {
    let health = [Health::Up, Health::Up, Health::Failing, Health::Hanging][random.u32(..4) as usize];
    let shard = Name::Shard(None, random.u32(..16));
    match random.u32(..8) {
        0 => Trouble::KillIsolate(random.u32(..6)),
        1 | 2 => Trouble::Restart(shard),
        3 => Trouble::Object(shard, health),
        4 => Trouble::Store(Store::DataCentre, health),
        5 => Trouble::Origin(health),
        6 => Trouble::Network(Network { loss: random.f64() / 10.0, delay: Span(random.i64(0..200)) }),
        _ => Trouble::Shield(health),
    }
}

/// Gives how many downloads there were, and how many of them arrived whole.
fn run(seed: u64) -> (usize, usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut config =
        Config { seed, isolates: 6, regions: random.u32(1..3), shield: seed % 8 != 7, ..config() };
    // One run in four stores the bodies whole, and another has four times the slices.
    config.settings.max_object = [SLICE, SLICE / 4, 2 << 20, SLICE][seed as usize % 4];
    config.server.ttl = Span::secs(random.i64(2..20));
    let (mut world, site) = Site::start(config);
    let breaks = RefCell::new(random.fork());
    site.amend(move |_, page| {
        let (random, pieces) = (&mut *breaks.borrow_mut(), page.body.len() as u32);
        match random.u32(..24) {
            0 if pieces > 0 => page.body[random.u32(..pieces) as usize] = Piece::Break,
            1 => page.fail(),
            _ => {}
        }
    });
    let mut downloads = Vec::new();
    for _ in 0..24 {
        let (isolate, key) = (random.u32(..6), random.u32(..2));
        match random.u32(..12) {
            0..3 => world.inject(trouble(&mut random)),
            3 => site.edition.update(|edition| edition + 1),
            4 => drop(world.purge(isolate, vec![Mark::url(&page_url(key))], random.bool())),
            5 => drop(world.request(isolate, post(key))),
            6 => assemblers().for_each(|name| world.inject(Trouble::Restart(name))),
            7 => assemblers().for_each(|name| world.inject(Trouble::Object(name, Health::Hanging))),
            _ => {}
        }
        let start = if random.bool() { 0 } else { random.u32(..LENGTH as u32) as usize };
        let end = if random.bool() { LENGTH } else { random.u32(start as u32 + 1..=LENGTH as u32) as usize };
        let mut request = Request { pace: Span(random.i64(0..3) * 150), ..Request::page(key) };
        if end - start < LENGTH {
            request = request.with("range", &format!("bytes={start}-{}", end - 1));
        }
        if random.u32(..3) == 0 {
            request = request.with("cookie", &format!("sid={isolate}"));
        }
        downloads.push((start..end, world.request(isolate, request)));
        world.run(Span(random.i64(0..600)));
    }
    let mended =
        [Trouble::Shield(Health::Up), Trouble::Origin(Health::Up), Trouble::Network(Network::default())];
    let shards = (0..16).map(|shard| Trouble::Object(Name::Shard(None, shard), Health::Up));
    mended.into_iter().chain(shards).for_each(|mend| world.inject(mend));
    let (count, mut whole) = (downloads.len(), 0);
    for (range, pending) in downloads {
        let Some(received) = world.wait(pending).filter(|it| it.served.status < 500) else { continue };
        let arrived = received.body.as_ref().map_or(&received.before_the_break, |body| body);
        let promised =
            super::site::bytes(edition(&received.headers), range.start..range.start + arrived.len());
        assert!(*arrived == promised, "seed {seed}: wrong bytes in {range:?}, {:?}", received.served);
        assert!(received.body.is_err() || arrived.len() == range.len(), "seed {seed}: {range:?} is short");
        whole += usize::from(received.body.is_ok());
    }
    site.amend(|_, _| {});
    world.run(Span::secs(400));
    for isolate in 0..6 {
        let received = send(&mut world, isolate, Request::page(isolate % 2));
        assert!(holds(&received, 0..LENGTH), "seed {seed}: no recovery, {:?}", received.served);
        assert_eq!(edition(&received.headers), site.edition.get(), "seed {seed}");
    }
    (count, whole)
}

#[test]
fn every_byte_is_right_and_everything_recovers() {
    let (count, whole) =
        crate::faults::seeds(16).map(run).fold((0, 0), |sum, run| (sum.0 + run.0, sum.1 + run.1));
    assert!(count / 2 < whole && whole < count, "{whole} of {count} downloads arrived whole");
}
