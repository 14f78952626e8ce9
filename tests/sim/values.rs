//! Computed values and counters.

use crate::support::{PAST_LAG, calls, purge};
use futures_util::future::try_join_all;
use herdgate::{
    cache::Cache,
    model::Mark,
    platform::{Blob, Runtime},
    policy::{Span, Time},
    protocol::{COUNTER_SHARDS, Name},
    settings::Settings,
    sim::{Config, Health, Pending, Trouble, World},
    values::{Chosen, Computed, Enclosing, Load, Recipe, Value, ValueOptions},
};
use std::{
    cell::{Cell, RefCell},
    ops::Range,
    rc::Rc,
    time::Duration,
};
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

/// A closure that takes 200 ms, and gives for each key the number of its call, and then the key.
#[derive(Clone)]
struct Job {
    calls: Rc<Cell<u8>>,
    /// Every key that it was asked for.
    loaded: Rc<RefCell<Vec<String>>>,
    fails: Rc<Cell<bool>>,
    takes: Span,
    chooses: Chosen,
    /// Bytes to add to each value.
    padding: usize,
}

impl Default for Job {
    fn default() -> Job {
        let (calls, loaded, fails, chooses) = Default::default();
        Job { calls, loaded, fails, takes: Span(200), chooses, padding: 0 }
    }
}

impl Job {
    fn load(self, runtime: Runtime) -> Load {
        Rc::new(move |keys| {
            let (job, runtime) = (self.clone(), runtime.clone());
            Box::pin(async move {
                job.calls.update(|calls| calls + 1);
                job.loaded.borrow_mut().extend(keys.clone());
                let bytes =
                    |key: &String| [&[job.calls.get()], key.as_bytes(), &vec![0; job.padding]].concat();
                let values = keys
                    .iter()
                    .map(|key| Computed { chosen: job.chooses.clone(), ..computed(bytes(key)) })
                    .collect();
                if job.takes > Span::ZERO {
                    runtime.sleep(job.takes).await;
                }
                if job.fails.get() { Err("no database".into()) } else { Ok(values) }
            })
        })
    }

    fn read(&self, world: &World, isolate: u32, options: &ValueOptions) -> Pending<Result<u8, String>> {
        self.read_key(world, isolate, "report", options)
    }

    fn read_key(
        &self,
        world: &World,
        isolate: u32,
        key: &str,
        options: &ValueOptions,
    ) -> Pending<Result<u8, String>> {
        let (job, options, key) = (self.clone(), options.clone(), key.to_owned());
        world.spawn(isolate, async move |cache, runtime| {
            let entry = cache.value(&runtime, &key, recipe(job.load(runtime.clone()), options)).await;
            entry.map(|entry| entry.value.bytes.to_vec()[0]).map_err(|failure| failure.message)
        })
    }

    /// Asks for several keys at once, and checks that each gets its own value.
    fn read_many(
        &self,
        world: &World,
        isolate: u32,
        keys: Range<u32>,
        options: &ValueOptions,
    ) -> Pending<Result<Vec<u8>, String>> {
        let (job, options, keys) =
            (self.clone(), options.clone(), keys.map(|key| format!("{key};")).collect::<Vec<_>>());
        world.spawn(isolate, async move |cache, runtime| {
            let values = cache.values(&runtime, &keys, recipe(job.load(runtime.clone()), options)).await;
            let call = |(key, value): (&String, Value)| {
                let bytes = value.bytes.to_vec();
                assert!(bytes[1..].starts_with(key.as_bytes()), "{key}");
                bytes[0]
            };
            Ok(keys.iter().zip(values.map_err(|failure| failure.message)?).map(call).collect())
        })
    }

    fn many(&self, world: &mut World, isolate: u32, keys: Range<u32>, options: &ValueOptions) -> Vec<u8> {
        let calls =
            world.wait(self.read_many(world, isolate, keys, options)).expect("an answer").expect("values");
        world.run(Span::secs(1));
        calls
    }

    /// What 320 reads at once, from all isolates, agree on.
    fn crowd(&self, world: &mut World, options: &ValueOptions) -> Result<u8, String> {
        let reads: Vec<_> = (0..320).map(|isolate| self.read(world, isolate, options)).collect();
        let mut results: Vec<_> =
            reads.into_iter().map(|read| world.wait(read).expect("an answer")).collect();
        results.dedup();
        assert_eq!(results.len(), 1, "{results:?}");
        results.remove(0)
    }
}

fn recipe(load: Load, options: ValueOptions) -> Recipe {
    Recipe {
        options: options.split::<()>().0,
        load,
        can_read: Rc::new(|_, _| true),
        enclosing: Enclosing::current(),
    }
}

fn computed(bytes: Vec<u8>) -> Computed {
    Computed { value: Value { kind: "bytes".into(), bytes: Blob::new(bytes) }, chosen: Chosen::default() }
}

fn set(world: &World, isolate: u32, byte: u8) -> Pending<()> {
    world.spawn(isolate, async move |cache, runtime| {
        let options = minute().split::<()>().0;
        cache.set_value(&runtime, "report", &options, computed(vec![byte])).await.expect("a write");
    })
}

fn peek(world: &mut World, isolate: u32) -> Option<u8> {
    let peek = world.spawn(isolate, async |cache, runtime| {
        cache.peek_value(&runtime, "report", Rc::new(|_, _| true)).await
    });
    world.wait(peek).expect("an answer").expect("a key").map(|value| value.bytes.to_vec()[0])
}

fn with_settings(json: &str) -> World {
    World::new(Config { settings: Settings::from_json(json).expect("settings"), ..Config::default() })
}

fn minute() -> ValueOptions {
    ValueOptions::ttl(Duration::from_secs(60))
}

#[test]
fn a_value_is_computed_once_for_the_fleet_and_once_more_when_it_expires() {
    let (mut world, job) = (World::new(Config::default()), Job::default());
    assert_eq!(job.crowd(&mut world, &minute()), Ok(1));
    world.run(Span::secs(20));
    assert_eq!(job.crowd(&mut world, &minute()), Ok(1));
    world.run(Span::secs(41));
    assert_eq!((job.crowd(&mut world, &minute()), job.calls.get()), (Ok(2), 2));
}

#[test]
fn a_failure_is_shared_and_not_stored_and_a_stale_value_stands_in() {
    let (mut world, job) = (World::new(Config::default()), Job::default());
    job.fails.set(true);
    assert_eq!((job.crowd(&mut world, &minute()), job.calls.get()), (Err("no database".into()), 1));
    job.fails.set(false);
    world.run(Span::secs(2));
    assert_eq!(job.crowd(&mut world, &minute()), Ok(2));
    job.fails.set(true);
    world.run(Span::secs(61));
    assert_eq!((job.crowd(&mut world, &minute()), job.calls.get()), (Ok(2), 3));
}

#[test]
fn a_stale_value_is_served_while_one_refresh_runs() {
    let (mut world, job) = (World::new(Config::default()), Job::default());
    let options = minute().stale_while_revalidate(Duration::from_secs(60));
    assert_eq!(job.crowd(&mut world, &options), Ok(1));
    world.run(Span::secs(61));
    assert_eq!(job.crowd(&mut world, &options), Ok(1));
    world.run(Span::secs(1));
    assert_eq!((job.crowd(&mut world, &options), job.calls.get()), (Ok(2), 2));
}

#[test]
fn a_value_is_purged_by_its_tag_and_by_its_name() {
    let (mut world, job, options) = (World::new(Config::default()), Job::default(), minute().tags(["sales"]));
    assert_eq!(job.crowd(&mut world, &options), Ok(1));
    for (mark, version) in
        [(Mark::tag("other"), 1), (Mark::tag("sales"), 2), (Mark::url(&Value::name("report")), 3)]
    {
        purge(&mut world, mark, false);
        world.run(PAST_LAG);
        assert_eq!(job.crowd(&mut world, &options), Ok(version), "{mark:?}");
    }
}

/// Reads `outer`, whose closure asks for `count` values of `inner` at once.
fn nest(world: &World, outer: ValueOptions, (job, count, inner): (Job, u32, ValueOptions)) -> Pending<bool> {
    world.spawn(0, async move |cache, runtime| {
        let (inner_cache, inner_runtime) = (cache.clone(), runtime.clone());
        let load: Load = Rc::new(move |_| {
            let (cache, runtime, job, inner) =
                (inner_cache.clone(), inner_runtime.clone(), job.clone(), inner.clone());
            Box::pin(async move {
                let read = async |key: u32| {
                    cache
                        .value(
                            &runtime,
                            &key.to_string(),
                            recipe(job.clone().load(runtime.clone()), inner.clone()),
                        )
                        .await
                };
                try_join_all((0..count).map(read)).await.map_err(|failure| failure.message)?;
                Ok(vec![computed(vec![0])])
            })
        });
        cache.value(&runtime, "outer", recipe(load, outer)).await.is_ok()
    })
}

#[test]
fn a_nested_value_skips_its_closures_gate_and_no_other() {
    let settings =
        r#"{ "origin": { "max_concurrency": 1 }, "origins": { "api": { "max_concurrency": 1 } } }"#;
    for (inner, took) in [(minute(), 200..800), (minute().origin("api"), 800..3_000)] {
        let mut world = with_settings(settings);
        assert_eq!(world.wait(nest(&world, minute(), (Job::default(), 4, inner))), Some(true));
        assert!(took.contains(&world.now().0), "{:?}", world.now());
    }
}

#[test]
fn a_nested_value_spends_quota_though_it_needs_no_slot() {
    for (rate, window, quota) in [(r#""4/2s""#, 2_000, 4), ("2", 900, 2)] {
        let mut world =
            with_settings(&format!(r#"{{ "origin": {{ "max_concurrency": 1, "max_rate": {rate} }} }}"#));
        let job = Job::default();
        let outer = nest(&world, minute(), (job.clone(), 9, minute()));
        (1..4)
            .for_each(|isolate| drop(job.read_key(&world, isolate, &format!("other {isolate}"), &minute())));
        let mut calls = vec![0];
        for _ in 0..150 {
            world.run(Span(100));
            calls.push(job.calls.get());
        }
        assert!(calls.windows(window / 100 + 1).all(|it| it[window / 100] - it[0] <= quota), "{calls:?}");
        assert_eq!((world.wait(outer), job.calls.get()), (Some(true), 12));
    }
    let mut world = with_settings(r#"{ "origin": { "max_rate": "3/min" } }"#);
    let job = Job::default();
    assert_eq!(
        (world.wait(nest(&world, minute(), (job.clone(), 4, minute()))), job.calls.get()),
        (Some(false), 2)
    );
}

#[test]
fn each_origin_has_its_own_rate() {
    let mut world = with_settings(r#"{ "origins": { "slow": { "max_rate": "1/s", "burst": 1 } } }"#);
    let (slow, other) = (Job::default(), Job::default());
    for key in 0..10 {
        slow.read_key(&world, key, &format!("slow {key}"), &minute().origin("slow"));
        other.read_key(&world, key, &format!("other {key}"), &minute());
    }
    world.run(Span(2_500));
    assert!((1..=3).contains(&slow.calls.get()), "{} calls", slow.calls.get());
    assert_eq!(other.calls.get(), 10);
}

#[test]
fn a_long_closure_runs_once_under_its_own_timeout() {
    let (mut world, job) = (World::new(Config::default()), Job { takes: Span::secs(60), ..Job::default() });
    assert_eq!(
        (job.crowd(&mut world, &minute().timeout(Duration::from_secs(70))), job.calls.get()),
        (Ok(1), 1)
    );
}

#[test]
fn a_value_that_is_not_stored_still_answers_its_crowd() {
    let job = Job { chooses: Chosen { ttl: Some(Span::ZERO), tags: Vec::new() }, ..Job::default() };
    let mut world = World::new(Config::default());
    for call in 1..=4 {
        assert_eq!(job.crowd(&mut world, &minute()), Ok(call));
        world.run(Span(100));
    }
    assert_eq!(peek(&mut world, 0), None);
}

#[test]
fn a_closure_that_takes_no_time_by_the_clock_is_refreshed_early() {
    let settings = Settings::from_json(r#"{ "jitter": 0 }"#).expect("settings");
    let mut world =
        World::new(Config { settings, shield: false, kv: false, cache_api: false, ..Config::default() });
    let job = Job { takes: Span::ZERO, ..Job::default() };
    while world.now() < Time(59_900) {
        world.wait(job.read(&world, 0, &minute()));
        world.run(Span(20));
    }
    assert_eq!(job.calls.get(), 2);
}

#[test]
fn a_purge_or_a_set_ends_a_back_off() {
    for by_purge in [true, false] {
        let (mut world, job) = (World::new(Config::default()), Job::default());
        job.fails.set(true);
        for _ in 0..5 {
            world.run(Span::secs(20));
            assert!(job.crowd(&mut world, &minute()).is_err());
        }
        job.fails.set(false);
        match by_purge {
            true => drop(purge(&mut world, Mark::url(&Value::name("report")), false)),
            false => drop(world.wait(set(&world, 0, 6))),
        }
        assert_eq!(world.wait(job.read(&world, 0, &minute())), Some(Ok(6)));
    }
}

#[test]
fn a_set_is_read_back_at_once_and_reaches_the_fleet() {
    let (mut world, job) = (World::new(Config::default()), Job::default());
    assert_eq!(peek(&mut world, 1), None);
    purge(&mut world, Mark::url(&Value::name("report")), false);
    for byte in [7, 8] {
        world.wait(set(&world, 1, byte));
        assert_eq!(peek(&mut world, 1), Some(byte));
        world.run(PAST_LAG);
        assert_eq!((peek(&mut world, 2), job.crowd(&mut world, &minute())), (Some(byte), Ok(byte)));
    }
    world.run(Span::secs(61));
    assert_eq!((peek(&mut world, 1), job.calls.get()), (None, 0));
}

#[test]
fn a_set_beats_a_fill_that_began_earlier() {
    for (writer, delay) in
        [0, 1].into_iter().flat_map(|writer| (0..400).step_by(25).map(move |delay| (writer, delay)))
    {
        let (mut world, job) = (World::new(Config { isolates: 4, ..Config::default() }), Job::default());
        job.read(&world, 0, &minute());
        world.run(Span(delay));
        world.wait(set(&world, writer, 99));
        world.run(Span(500));
        assert_eq!(peek(&mut world, writer), Some(99), "after {delay} ms");
        world.run(PAST_LAG);
        assert_eq!(job.crowd(&mut world, &minute()), Ok(99), "after {delay} ms");
    }
}

#[test]
fn the_fleet_agrees_after_sets_at_the_same_time() {
    for seed in 0..20 {
        let (mut world, job) =
            (World::new(Config { seed, isolates: 8, ..Config::default() }), Job::default());
        (0..8).for_each(|isolate| drop(set(&world, isolate, 100 + isolate as u8)));
        world.run(PAST_LAG + Span::secs(1));
        assert!(job.crowd(&mut world, &minute()).is_ok_and(|byte| byte >= 100), "seed {seed}");
    }
}

#[test]
fn fifty_cold_keys_take_one_load_and_two_calls_to_each_shard() {
    let (mut world, job) = (World::new(Config::default()), Job::default());
    let shards = u64::from(Settings::default().shards);
    assert_eq!(job.many(&mut world, 0, 0..50, &minute()), [1; 50]);
    let to_shards = ["acquire", "acquire-many", "publish", "publish-many"].map(|label| calls(&world, label));
    assert!(to_shards.iter().sum::<u64>() <= 2 * shards, "{to_shards:?}");
    assert_eq!(job.many(&mut world, 1, 40..60, &minute()), [[1; 10], [2; 10]].concat());
    assert_eq!(world.wait(job.read_key(&world, 2, "59;", &minute())), Some(Ok(2)));
    assert_eq!(job.loaded.borrow().len(), 60);
}

#[test]
fn a_batch_takes_one_slot() {
    let (mut world, job) = (with_settings(r#"{ "origin": { "max_concurrency": 1 } }"#), Job::default());
    let reads = [0..50, 50..100].map(|keys| job.read_many(&world, keys.start, keys, &minute()));
    assert!(reads.into_iter().all(|read| world.wait(read).is_some_and(|values| values.is_ok())));
    assert_eq!(job.calls.get(), 2);
    assert!((400..2_000).contains(&world.now().0), "{:?}", world.now());
}

#[test]
fn keys_that_others_are_loading_are_not_loaded_again() {
    for (seed, ttl) in (0..6).zip([None, Some(Span::ZERO)].into_iter().cycle()) {
        let job = Job { takes: Span::secs(8), chooses: Chosen { ttl, tags: Vec::new() }, ..Job::default() };
        let mut world = World::new(Config { seed, isolates: 8, ..Config::default() });
        let batches: Vec<_> =
            (0..16).map(|at| job.read_many(&world, at, at * 3..at * 3 + 50, &minute())).collect();
        let singles: Vec<_> =
            (0..8).map(|at| job.read_key(&world, at, &format!("{};", at * 7), &minute())).collect();
        assert!(batches.into_iter().all(|read| world.wait(read).is_some_and(|values| values.is_ok())));
        assert!(singles.into_iter().all(|read| world.wait(read).is_some_and(|value| value.is_ok())));
        assert_eq!(job.loaded.borrow().len(), 95, "seed {seed}");
        assert!(calls(&world, "acquire") <= 8, "{} single calls", calls(&world, "acquire"));
    }
}

#[test]
fn a_batch_is_refreshed_together_and_reloaded_together_after_a_purge() {
    let (mut world, job, options) = (World::new(Config::default()), Job::default(), minute().tags(["all"]));
    while world.now() < Time(70_000) {
        job.many(&mut world, 0, 0..50, &options);
    }
    assert_eq!(job.calls.get(), 2);
    purge(&mut world, Mark::tag("all"), false);
    world.run(PAST_LAG);
    assert_eq!(job.many(&mut world, 1, 0..60, &options), [3; 60]);
}

#[test]
fn a_failed_batch_stores_nothing_and_stale_values_stand_in() {
    let (mut world, job) = (World::new(Config::default()), Job::default());
    job.many(&mut world, 0, 0..20, &minute());
    job.fails.set(true);
    world.run(Span::secs(61));
    assert_eq!(job.many(&mut world, 1, 0..20, &minute()), [1; 20]);
    assert_eq!(world.wait(job.read_many(&world, 0, 20..40, &minute())), Some(Err("no database".into())));
    job.fails.set(false);
    world.run(Span::secs(1));
    assert_eq!(job.many(&mut world, 0, 20..40, &minute()), [4; 20]);
}

#[test]
fn a_batch_is_one_load_with_no_shield_or_a_failing_one() {
    for shield in [false, true] {
        let (mut world, job) = (World::new(Config { shield, ..Config::default() }), Job::default());
        world.inject(Trouble::Shield(Health::Failing));
        assert_eq!(job.many(&mut world, 0, 0..50, &minute()), [1; 50], "shield: {shield}");
        assert_eq!(job.many(&mut world, 0, 0..50, &minute()), [1; 50]);
    }
}

#[test]
fn keys_whose_loader_has_died_are_loaded_by_those_who_wait() {
    let (mut world, job) = (World::new(Config::default()), Job::default());
    job.read_many(&world, 0, 0..50, &minute());
    world.run(Span(150));
    world.inject(Trouble::KillIsolate(0));
    assert!(job.many(&mut world, 1, 0..50, &minute()).iter().all(|call| *call > 1));
    assert!(u32::from(job.calls.get()) <= 1 + Settings::default().shards);
}

#[test]
fn a_batch_too_large_for_one_message_is_stored_whole() {
    let (mut world, job) =
        (with_settings(r#"{ "shield": { "shards": 1 } }"#), Job { padding: 1 << 20, ..Job::default() });
    for isolate in [0, 1] {
        assert_eq!(job.many(&mut world, isolate, 0..10, &minute()), [1; 10]);
    }
}

#[test]
fn ten_thousand_increments_sent_twice_across_restarts_add_up_in_batches() {
    let mut world = World::new(Config { isolates: 8, ..Config::default() });
    let mut sent = Vec::new();
    for number in 0..20_000_u32 {
        let id = (number % 10_000).to_string();
        let add =
            async move |cache: Rc<Cache>, runtime| cache.increment(&runtime, "likes", 1, Some(&id)).await;
        sent.push(world.spawn(number / 3, add));
        if number % 1_000 == 0 {
            world.inject(Trouble::Restart(Name::Counter(number / 1_000 % COUNTER_SHARDS)));
        }
        world.run(Span(1));
    }
    assert!(sent.into_iter().all(|increment| world.wait(increment) == Some(Ok(()))));
    let sum = world.spawn(0, async |cache, runtime| cache.counter(&runtime, "likes").await);
    assert_eq!(world.wait(sum), Some(Ok(10_000)));
    assert!(calls(&world, "add") <= 2_000, "{} calls", calls(&world, "add"));
}

#[test]
fn a_cold_value_far_from_the_shield_adds_one_trip_to_its_callback() {
    let (mut world, job, options) =
        (World::new(Config::worldwide()), Job::default(), ValueOptions::ttl(Duration::from_secs(60)));
    let mut time = |key| {
        let asked = world.now();
        world.wait(job.read_key(&world, 1, key, &options)).expect("an answer").expect("a value");
        world.now() - asked - job.takes
    };
    // The first also starts its region's relay.
    let [_, added] = ["first", "second"].map(&mut time);
    assert!((Span(200)..Span(250)).contains(&added), "{added:?}");
}
