//! Markers keep requests from queueing behind a fill that will not serve them. Isolates and shards keep them alike.

use super::{
    Address, Audience, Failure, Id, Reason,
    bounded::{Bounded, weighted},
};
use crate::policy::{Span, Time, backoff};
use quick_cache::Weighter;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;

/// Room for 4,096 markers, or fewer that hold error pages.
const BYTES: u64 = 4 << 20;
const PASS_LIFE: Span = Span::secs(30);
/// An answer this long after the last marker ended starts a new run.
const RUN_ENDS: Span = Span::secs(60);
/// A marker binds its own audience and the more personal ones: what the origin tells a request with cookies says
/// nothing about anonymous ones. The most personal marker is found first.
const AUDIENCES: [Audience; 3] = [Audience::Credentials, Audience::Cookies, Audience::Anonymous];

/// What a marker says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Marker {
    /// Answers cannot be shared, so requests go to the origin one by one: Varnish's hit-for-pass.
    Pass(Reason),
    /// The last fill failed: do not try again until its `retry_after`.
    BackOff(Failure),
}

struct Marked {
    marker: Marker,
    until: Time,
    /// How many such answers came in a row.
    run: u32,
    /// The last purge known when it was set.
    journal: u64,
}

#[derive(Clone)]
struct Bytes;

impl Weighter<(Id, Audience), Marked> for Bytes {
    fn weight(&self, _: &(Id, Audience), marked: &Marked) -> u64 {
        match &marked.marker {
            Marker::BackOff(Failure { page: Some(page), .. }) => 1024 + page.body.len() as u64,
            _ => 1024,
        }
    }
}

/// A bounded set of markers.
pub struct Markers(RefCell<Bounded<(Id, Audience), Marked, Bytes>>);

impl Default for Markers {
    fn default() -> Markers {
        Markers(RefCell::new(weighted(BYTES, Bytes, 0)))
    }
}

impl Markers {
    /// The marker that binds a request of `audience`, and that marker's own audience. `journal` is the last purge
    /// known: a purge ends every back-off, since it often follows the fix.
    pub fn get(
        &self,
        address: Address,
        audience: Audience,
        now: Time,
        journal: u64,
    ) -> Option<(Marker, Audience)> {
        let markers = self.0.borrow();
        AUDIENCES.into_iter().filter(|wider| *wider <= audience).find_map(|audience| {
            let marked =
                markers.get(&(address.marked(audience), audience)).filter(|marked| now < marked.until)?;
            match marked.marker.clone() {
                Marker::BackOff(_) if journal > marked.journal => None,
                Marker::BackOff(failure) => {
                    Some((Marker::BackOff(failure.retry_after(marked.until - now)), audience))
                }
                pass => Some((pass, audience)),
            }
        })
    }

    /// Whether a marker for `audience` stands at `id`.
    pub fn has(&self, id: Id, audience: Audience, now: Time) -> bool {
        self.0.borrow().peek(&(id, audience)).is_some_and(|marked| now < marked.until)
    }

    /// Leaves a marker that was decided elsewhere.
    pub fn set(&self, id: Id, audience: Audience, marker: Marker, now: Time, journal: u64) {
        let life = match &marker {
            Marker::Pass(_) => PASS_LIFE,
            Marker::BackOff(failure) => failure.retry_after.unwrap_or_default(),
        };
        let run = self.run(id, audience, &marker, now).max(1);
        self.0.borrow_mut().insert((id, audience), Marked { marker, until: now + life, run, journal });
    }

    /// Notes what a fill found, and returns the marker if it now binds. With `spare_first`, the first such answer in
    /// a run binds nobody. A back-off doubles with each failure, less up to a quarter that `uniform` draws.
    pub fn note(&self, (id, audience): (Id, Audience), marker: Marker, note: Note) -> Option<Marker> {
        let Note { spare_first, now, journal, uniform } = note;
        let run = self.run(id, audience, &marker, now).saturating_add(1);
        let (life, shown) = match marker.clone() {
            Marker::Pass(_) => (PASS_LIFE, marker.clone()),
            Marker::BackOff(failure) => {
                let pause = backoff(run, failure.retry_after, uniform);
                (pause, Marker::BackOff(failure.retry_after(pause)))
            }
        };
        let binds = run > 1 || !spare_first;
        let until = if binds { now + life } else { now };
        self.0.borrow_mut().insert((id, audience), Marked { marker, until, run, journal });
        binds.then_some(shown)
    }

    fn run(&self, id: Id, audience: Audience, kind: &Marker, now: Time) -> u32 {
        let goes_on = |marked: &&Marked| {
            now < marked.until + RUN_ENDS
                && std::mem::discriminant(&marked.marker) == std::mem::discriminant(kind)
        };
        self.0.borrow().peek(&(id, audience)).filter(goes_on).map_or(0, |marked| marked.run)
    }

    /// Forgets the markers on a key that has just given an answer that can be shared.
    pub fn clear(&self, id: Id) {
        let mut markers = self.0.borrow_mut();
        AUDIENCES.into_iter().for_each(|audience| drop(markers.remove(&(id, audience))));
    }

    /// How many markers there are.
    pub fn count(&self) -> usize {
        self.0.borrow().len()
    }
}

/// The circumstances of a [`Markers::note`].
#[derive(Clone, Copy)]
pub struct Note {
    /// Whether one such answer may be an accident.
    pub spare_first: bool,
    /// The time.
    pub now: Time,
    /// The last purge known before the fill.
    pub journal: u64,
    /// A random number in (0, 1].
    pub uniform: f64,
}
