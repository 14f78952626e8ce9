//! What the unit and property tests share.

pub(crate) use crate::sim::Request;

use crate::{
    model::{Audience, Headers, Meta},
    platform::{Blob, Body, Fault, Platform, Store, Task},
    policy::{Span, Time, Windows},
};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use std::rc::Rc;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The same 256 cases on every run. `npm run fuzz` overrides both through the environment.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(9111), failure_persistence: None, ..ProptestConfig::default() }
}

/// Headers from lines of `name: value`.
pub(crate) fn headers(lines: &str) -> Headers {
    lines.lines().filter_map(|line| line.split_once(':')).map(|(name, value)| (name, value.trim())).collect()
}

/// A GET of `https://site.test/page` with these header lines.
pub(crate) fn get(lines: &str) -> Request {
    Request { url: "https://site.test/page".into(), headers: headers(lines), ..Request::page(0) }
}

/// Text made of `words`, punctuation, numbers and noise: near enough to valid to get deep into a parser.
pub(crate) fn soup(words: &'static [&'static str]) -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        6 => prop::sample::select(words).prop_map(str::to_owned),
        4 => prop::sample::select(r#",,;; =="\'-*/:.?&#%[]"#.chars().collect::<Vec<_>>()).prop_map(String::from),
        2 => (any::<u128>(), 0..128u32).prop_map(|(number, shift)| (number >> shift).to_string()),
        1 => any::<char>().prop_map(String::from),
    ];
    vec(piece, 0..10).prop_map(|pieces| pieces.concat())
}

/// A platform that can frame bytes, whose time stands still, and that can do nothing else.
pub(crate) struct Framer;

impl Platform for Framer {
    fn join(&self, parts: &[Blob]) -> Blob {
        Blob::new(parts.iter().flat_map(Blob::to_vec).collect::<Vec<u8>>())
    }
    fn now(&self) -> Time {
        unreachable!()
    }
    fn sleep(&self, _: Span) -> Task<'static> {
        Box::pin(std::future::pending())
    }
    fn signal(&self) -> (Box<dyn FnOnce()>, Task<'static>) {
        unreachable!()
    }
    fn spawn(&self, _: Task<'static>) {
        unreachable!()
    }
    fn has_store(&self, _: Store) -> bool {
        unreachable!()
    }
    fn get(&self, _: Store, _: &str) -> Task<'static, Result<Option<Body>, Fault>> {
        unreachable!()
    }
    fn put(&self, _: Store, _: &str, _: Body, _: Span) -> Task<'static, Result<(), Fault>> {
        unreachable!()
    }
    fn delete(&self, _: Store, _: &str) -> Task<'static, Result<(), Fault>> {
        unreachable!()
    }
    fn has_shield(&self) -> bool {
        unreachable!()
    }
    fn call(
        &self,
        _: &str,
        _: Option<&'static str>,
        _: &'static str,
        _: Body,
    ) -> Task<'static, Result<Body, Fault>> {
        unreachable!()
    }
    fn log(&self, _: &str) {
        unreachable!()
    }
}

pub(crate) fn audience() -> impl Strategy<Value = Audience> {
    prop::sample::select(&[Audience::Anonymous, Audience::Cookies, Audience::Credentials][..])
}

prop_compose! {
    pub(crate) fn meta()(
        (url, vary, tags) in (".{0,40}", vec(".{0,8}", 0..3), vec(".{0,8}", 0..3)),
        fields in vec(("[a-z-]{1,8}", ".{0,12}"), 0..5),
        open_to in audience(),
        times in any::<[i64; 9]>(),
        (status, version, journal, personal_fill, soft_purged) in any::<(u16, u64, u64, bool, bool)>(),
    ) -> Rc<Meta> {
        let headers = fields.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let [born, fetched, due, expires, stale_until, error_until, keep_until, started, cost] = times.map(Time);
        let windows = Windows { born, fetched, due, expires, stale_until, error_until, keep_until };
        let cost = Span(cost.0);
        Rc::new(Meta {
            url, status, headers, vary, tags, open_to, personal_fill, windows, cost, started, version, journal,
            soft_purged, unpublished: personal_fill != soft_purged, replicas: u32::from(status),
        })
    }
}

/// Bytes to overwrite, and with what.
pub(crate) fn damage() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec(any::<(Index, u8)>(), 1..5)
}

pub(crate) fn damaged(frame: &Blob, damage: &[(Index, u8)]) -> Blob {
    let mut bytes = frame.to_vec();
    damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
    Blob::new(bytes)
}
