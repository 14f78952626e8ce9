//! A download outlasts shards that are slow, hang or restart.

use super::{
    download,
    site::{LENGTH, SLICE, Site, config, holds},
};
use herdgate::{
    policy::Span,
    protocol::Name,
    settings::Settings,
    sim::{Config, Health, Network, Piece, Request, Trouble, World},
};

#[test]
fn slices_that_are_slow_to_come_from_their_shards_are_not_fetched_again() {
    let (mut world, site) = Site::start(Config { cache_api: false, ..config() });
    download(&mut world, 0);
    world.inject(Trouble::Network(Network { loss: 0.0, delay: Span::secs(4) }));
    for _ in 0..3 {
        download(&mut world, 0);
    }
    assert_eq!(site.count(206), 7);
}

#[test]
fn a_download_goes_round_shards_that_hang_whatever_the_time_out() {
    for seconds in [4, 25] {
        let json = format!(r#"{{"max_object": {SLICE}, "origin": {{"timeout": {seconds}}}}}"#);
        let (mut world, _) =
            Site::start(Config { settings: Settings::from_json(&json).expect("good settings"), ..config() });
        (8..16).for_each(|shard| world.inject(Trouble::Object(Name::Shard(None, shard), Health::Hanging)));
        download(&mut world, 0);
    }
}

#[test]
fn a_download_outlasts_a_restart_a_failing_shard_and_a_slice_that_breaks_off() {
    type Mishap = fn(&mut World, &Site);
    let mishaps: [Mishap; 3] = [
        |world, _| (8..16).for_each(|shard| world.inject(Trouble::Restart(Name::Shard(None, shard)))),
        |world, _| world.inject(Trouble::Shield(Health::Failing)),
        |_, site| {
            let is_first = std::cell::Cell::new(true);
            site.amend(move |_, page| {
                page.body
                    .iter_mut()
                    .skip(2)
                    .take(usize::from(is_first.take()))
                    .for_each(|it| *it = Piece::Break)
            });
        },
    ];
    for mishap in mishaps {
        let (mut world, site) = Site::start(config());
        let pending = world.request(0, Request { pace: Span(20), ..Request::page(0) });
        world.run(Span(250));
        mishap(&mut world, &site);
        assert!(holds(&world.wait(pending).expect("an answer"), 0..LENGTH));
        assert!(site.count(206) <= 10, "{:?}", site.sent);
    }
}
