//! All but the start of a download comes through an assembler, and a crowd stays off the origin when one is in trouble.

use super::{
    crowd, download,
    site::{self, FILES, LENGTH, SLICE, Site, config, edition, holds, range_of},
};
use crate::support::{PAST_LAG, calls, purge, send};
use herdgate::{
    model::{Fields, Mark, Region},
    policy::Span,
    protocol::Name,
    sim::{Config, Health, Request, Trouble},
};

#[test]
fn a_long_download_goes_on_through_an_assembler_and_then_from_the_origin() {
    // No assembler can take over with no shield, or for a request whose credential must not cross it.
    let (guest, member) = (Request::page(0), Request::page(0).with("authorization", "a"));
    for (shield, request, slices, assemblers) in
        [(true, guest.clone(), 1 + 256, 1), (false, guest, 2, 0), (true, member, 2, 0)]
    {
        let mut config = Config { shield, ..config() };
        config.settings.max_object = 1000;
        let (mut world, site) = Site::start(config);
        site.length.set(300_000);
        site.amend(|_, page| page.headers.set("cache-control", "public, max-age=60"));
        assert!(holds(&send(&mut world, 0, request), 0..300_000));
        let sliced = site.count(206) - 1;
        assert_eq!((sliced, calls(&world, "assemble")), (slices, assemblers));
        assert_eq!(site.sent.borrow().last(), Some(&(206, sliced * 1000..300_000)));
    }
}

#[test]
fn a_crowd_on_a_long_file_shares_the_slices_that_assemblers_read() {
    let (mut world, site) = Site::start(Config { regions: 3, ..config() });
    site.length.set(20 * SLICE);
    let all = crowd(&mut world, 20, |index| Request::page(0).with("cookie", &format!("sid={index}")));
    assert!(all.iter().all(|it| holds(it, 0..20 * SLICE)));
    assert_eq!((site.count(206), calls(&world, "assemble")), (20, 20));
}

#[test]
fn more_cold_files_than_the_shards_have_connections_for_still_cost_one_copy_each() {
    let mut config = config();
    config.settings.max_object = 1000;
    let (mut world, site) = Site::start(config);
    site.length.set(8000);
    for _ in ["cold", "stored"] {
        assert!(crowd(&mut world, FILES, Request::page).iter().all(|it| holds(it, 0..8000)));
    }
    // A file whose first slices were all lent costs one more byte, for an assembler's trial.
    let trials = site.trials();
    assert!((1..FILES as usize).contains(&trials), "{trials}");
    assert_eq!(site.count(206) - trials, 8 * FILES as usize);
}

#[test]
fn an_origin_that_stumbles_as_assemblers_take_over_is_not_asked_by_each_client() {
    for (status, seconds, retry_after) in
        [(503, 1, None), (503, 2, None), (503, 1, Some("5")), (522, 1, None), (522, 2, None), (522, 3, None)]
    {
        let (mut world, site) = Site::start(config());
        let until = std::cell::OnceCell::new();
        site.amend(move |fetch, page| {
            if fetch.headers.value("range").is_some_and(|it| !it.starts_with("bytes=0-"))
                && fetch.arrived < *until.get_or_init(|| fetch.arrived + Span::secs(seconds))
            {
                page.fail();
                page.status = status;
                retry_after.iter().for_each(|seconds| page.headers.set("retry-after", seconds));
            }
        });
        assert!(crowd(&mut world, 20, |_| Request::page(0)).iter().all(|it| holds(it, 0..LENGTH)));
        // A 522 has the shard lend the slice, so the next assembler needs its trial.
        let trials = site.trials();
        assert_eq!(
            (site.count(206) - trials, trials),
            (7, usize::from(status == 522)),
            "{status} for {seconds} s"
        );
    }
}

#[test]
fn assemblers_go_on_while_the_journal_is_down() {
    let (mut world, site) = Site::start(Config { data_centres: 1, ..config() });
    purge(&mut world, Mark::tag("other"), false);
    download(&mut world, 0);
    for name in [Name::Journal, Name::Relay(Region::named(Region::NAMES[0]))] {
        world.inject(Trouble::Object(name, Health::Failing));
    }
    assert!(crowd(&mut world, 20, |_| Request::page(0)).iter().all(|it| holds(it, 0..LENGTH)));
    assert_eq!(site.count(206), 7);
}

#[test]
fn an_assembler_that_has_just_hung_is_not_waited_for_again() {
    let (mut world, _) = Site::start(Config { isolates: 1, ..config() });
    download(&mut world, 0);
    super::faults::assemblers().take(4).for_each(|name| world.inject(Trouble::Object(name, Health::Hanging)));
    let held_up = [0, 1].map(|_| {
        let all = crowd(&mut world, 300, |_| range_of(SLICE - 1..2 * SLICE + 1));
        all.iter().filter(|it| it.served.wait > Span::secs(10)).count()
    });
    assert!(held_up[0] > 0 && held_up[1] == 0, "{held_up:?}");
}

#[test]
fn a_change_that_an_assembler_finds_breaks_the_download_off_too() {
    let (mut world, site) = Site::start(config());
    site.length.set(24 * SLICE);
    assert!(holds(&send(&mut world, 0, range_of(0..18 * SLICE)), 0..18 * SLICE));
    site.edition.set(2);
    let broken = send(&mut world, 0, Request::page(0));
    assert!(broken.body.is_err() && broken.before_the_break == site::bytes(1, 0..18 * SLICE));
    world.run(PAST_LAG);
    let next = send(&mut world, 0, Request::page(0));
    assert!(edition(&next.headers) == 2 && holds(&next, 0..24 * SLICE));
}
