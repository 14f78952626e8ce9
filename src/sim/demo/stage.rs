//! Turns a fleet's events into a picture: who waits where, and what is on its way.

use super::{
    run::Visitor,
    scenario::{Scenario, Side},
    view::{Column, Condition, Kind, Scene, Spark},
};
use crate::{
    model::Trace,
    policy::{Phase, Span, Time, Windows},
    sim::{Event, Fetch, Served, World},
};
use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, VecDeque},
    rc::Rc,
};

/// The most columns that are drawn.
const COLUMNS: u32 = 128;
/// How long an answer takes to leave the stage.
const ANSWER: Span = Span(450);
/// How long a fetch or a call takes to cross it.
const CROSSING: Span = Span(280);
/// The most fetches and calls that are drawn at once.
const CROSSINGS: usize = 120;

/// What one of the origin's workers is doing.
#[derive(Clone, Copy)]
struct Job {
    fetch: u64,
    since: Time,
    takes: Span,
}

/// Finds an isolate's copy of a key, and the time that its windows are in.
type Copies<'a> = &'a dyn Fn(u32, u32) -> Option<(Windows, Time)>;

pub(super) struct Stage {
    side: Side,
    thrash: f64,
    columns: Vec<Column>,
    /// The fetches under way for each key, if keys are shown.
    keys: Vec<u32>,
    shard_fetches: u32,
    /// Where the waiting visitors that are drawn came in.
    places: HashMap<u64, f64>,
    answers: VecDeque<(Time, Spark)>,
    crossings: VecDeque<(Time, Spark)>,
    workers: Vec<Option<Job>>,
    /// Fetches that the origin has started and that have no seat yet, and how much work each is.
    pub(super) started: Rc<RefCell<BTreeMap<u64, Span>>>,
}

impl Stage {
    pub(super) fn new(scenario: &Scenario, side: Side) -> Stage {
        Stage {
            columns: vec![Column::default(); side.isolates.min(COLUMNS) as usize],
            keys: vec![0; if scenario.shows_keys { scenario.knobs.keys as usize } else { 0 }],
            places: HashMap::new(),
            answers: VecDeque::new(),
            crossings: VecDeque::new(),
            workers: vec![None; scenario.knobs.capacity as usize],
            thrash: scenario.thrash.unwrap_or(0.0),
            shard_fetches: 0,
            started: Rc::default(),
            side,
        }
    }

    pub(super) fn waiting(&self) -> u32 {
        self.columns.iter().map(|column| column.waiting).sum()
    }

    fn column(&mut self, isolate: u32) -> &mut Column {
        let index = isolate as usize * self.columns.len() / self.side.isolates as usize;
        &mut self.columns[index]
    }

    /// `cause` is the visitor who has just arrived, if the event is that visitor's.
    pub(super) fn see(&mut self, event: &Event, now: Time, cause: Option<Visitor>) {
        let place = cause.filter(|visitor| visitor.drawn).map(|visitor| visitor.x);
        match event {
            Event::Waiting { id, isolate, .. } => {
                self.column(*isolate).waiting += 1;
                self.places.extend(place.map(|x| (*id, x)));
            }
            Event::Served(Served { id, isolate, trace, .. }) => {
                self.column(*isolate).waiting -= u32::from(cause.is_none());
                let kind = match trace {
                    Trace::Stale(_) => Kind::Stale,
                    Trace::Failed(..) => Kind::Failed,
                    _ => Kind::Fresh,
                };
                let x = self.places.remove(id).or(place);
                self.answers.extend(x.map(|x| (now, Spark { kind, x, t: 0.0, to: 0 })));
            }
            Event::FetchStarted(fetch) => {
                self.count_fetch(fetch, 1);
                let kind = if fetch.by_shard { Kind::ShardFetch } else { Kind::Fetch };
                self.cross(kind, fetch.isolate, fetch.key.unwrap_or(0), now);
            }
            Event::FetchEnded { fetch, status, .. } => {
                self.count_fetch(fetch, -1);
                self.started.borrow_mut().remove(&fetch.number);
                self.workers
                    .iter_mut()
                    .for_each(|worker| _ = worker.take_if(|job| job.fetch == fetch.number));
                if *status == Some(200) {
                    let kind = if fetch.by_shard { Kind::ShardFilled } else { Kind::Filled };
                    self.cross(kind, fetch.isolate, fetch.key.unwrap_or(0), now);
                }
            }
            // Every isolate has a data centre of its own.
            Event::Called { data_centre: Some(isolate), object, label: "acquire" } => {
                self.cross(Kind::Call, *isolate, replica_number(object).map_or(0, |number| number + 1), now);
            }
            _ => {}
        }
    }

    fn count_fetch(&mut self, fetch: &Fetch, change: i32) {
        let sender =
            if fetch.by_shard { &mut self.shard_fetches } else { &mut self.column(fetch.isolate).fetching };
        *sender = sender.saturating_add_signed(change);
        if let Some(count) = fetch.key.and_then(|key| self.keys.get_mut(key as usize)) {
            *count = count.saturating_add_signed(change);
        }
    }

    /// The busier the stage, the longer the gap between those that are drawn, so that a flood is an even stream.
    fn cross(&mut self, kind: Kind, isolate: u32, to: u32, now: Time) {
        let gap = Span(CROSSING.0 / CROSSINGS as i64);
        let crowded = self.crossings.len() >= CROSSINGS / 2;
        let last = self.crossings.iter().rfind(|(_, spark)| spark.kind == kind);
        if !crowded || last.is_none_or(|(at, _)| now - *at > gap) {
            let x = (f64::from(isolate) + 0.5) / f64::from(self.side.isolates);
            self.crossings.push_back((now, Spark { kind, x, t: 0.0, to }));
        }
    }

    /// Seats the fetches that have started, and forgets what has left the stage.
    pub(super) fn tidy(&mut self, now: Time) {
        if !self.started.borrow().is_empty() {
            for worker in self.workers.iter_mut().filter(|worker| worker.is_none()) {
                let next = self.started.borrow_mut().pop_first();
                *worker = next.map(|(fetch, takes)| Job { fetch, since: now, takes });
            }
        }
        while self.answers.pop_front_if(|(at, _)| now - *at >= ANSWER).is_some() {}
        while self.crossings.pop_front_if(|(at, _)| now - *at >= CROSSING).is_some() {}
    }

    /// `latency` is what the origin takes over one fetch once it has started.
    pub(super) fn scene(
        &self,
        world: &World,
        copies: Copies<'_>,
        now: Time,
        health: Condition,
        latency: Span,
    ) -> Scene {
        let share = |since: Time, whole: Span| ((now - since).0 as f64 / whole.0.max(1) as f64).min(1.0);
        let answers = self.answers.iter().map(|(at, spark)| Spark { t: share(*at, ANSWER), ..*spark });
        let crossings = self.crossings.iter().map(|(at, spark)| Spark { t: share(*at, CROSSING), ..*spark });
        let column = |(index, column): (usize, &Column)| {
            let isolate = (index * self.side.isolates as usize).div_ceil(self.columns.len()) as u32;
            let (life, phase) = life(copies(isolate, 0));
            let stale = phase == Phase::Stale || (phase == Phase::OnError && health == Condition::Down);
            Column { life, stale, ..*column }
        };
        let key = |(key, fetches): (u32, &u32)| match fetches {
            0 => (life(copies(0, key)).0 * 100.0).ceil() as i8,
            _ => -1,
        };
        let (origin, workers, gate) = (world.origin(), self.workers.len() as u32, world.gate());
        let queued = (origin.running + origin.queued).saturating_sub(workers);
        let slowdown = libm::pow(1.0 + f64::from(queued) / f64::from(workers), 1.0 + self.thrash);
        Scene {
            columns: self.columns.iter().enumerate().map(column).collect(),
            keys: (0..).zip(&self.keys).map(key).collect(),
            sparks: answers.chain(crossings).collect(),
            waiting: self.waiting(),
            slots: self
                .workers
                .iter()
                .map(|job| job.map_or(-1.0, |job| share(job.since, job.takes)))
                .collect(),
            queued,
            latency: latency.times(slowdown).0,
            health,
            objects: objects(world),
            shard_fetches: self.shard_fetches,
            limit: gate.as_ref().and_then(|gate| gate.limit),
            held: gate.as_ref().map_or(0, |gate| gate.queued),
            breaker: gate.map_or("closed".into(), |gate| gate.breaker),
        }
    }
}

/// Calls a second to the busiest shard, then to each replica that has been used.
pub(super) fn objects(world: &World) -> Vec<u32> {
    let mut rates = vec![0];
    for object in world.objects() {
        let shard = object.name.starts_with("shard/").then_some(0);
        if let Some(index) = replica_number(&object.name).map(|number| number as usize + 1).or(shard) {
            rates.resize(rates.len().max(index + 1), 0);
            rates[index] = rates[index].max(object.rate);
        }
    }
    rates
}

fn replica_number(object: &str) -> Option<u32> {
    object.strip_prefix("replica/")?.rsplit_once('/')?.1.parse().ok()
}

/// The share of its lifetime that a copy has left, and its phase.
fn life(copy: Option<(Windows, Time)>) -> (f64, Phase) {
    let Some((windows @ Windows { born, expires, .. }, now)) = copy else { return (0.0, Phase::Expired) };
    ((expires - now).0.max(0) as f64 / (expires - born).0.max(1) as f64, windows.phase(now))
}
