//! A replica: stands in a region before a shard, and turns many readers of a hot key into one.

use super::{
    demand::Demand,
    object::{Context, Responder},
};
use crate::{
    flight::{Commit, Delivery, Flights, Leader, Lingering, Reading, Room},
    model::{
        Ending, Entry, Id, Tier,
        bounded::{Bounded, weighted},
    },
    platform::{Body, Fault, PIECE, within},
    policy::{Phase, Span, Time},
    protocol::{Acquire, Acquired},
};
use futures_util::future::join;
use quick_cache::Weighter;
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

/// Replicas need only the few keys that are hot.
const COPIES_BYTES: u64 = 16 << 20;
/// What bodies on their way through objects may take.
const IN_FLIGHT_BYTES: usize = 32 << 20;
/// Of that, what bodies over `PAGE_BYTES` may take: the largest `max_object`.
const LARGE_BYTES: usize = 24 << 20;
const PAGE_BYTES: usize = 1 << 20;
/// Room comes free at the origin's pace and not at a client's, so it is worth waiting for.
const PATIENCE: Span = Span::secs(10);

#[derive(Clone)]
struct Bytes;

impl Weighter<Id, Entry> for Bytes {
    fn weight(&self, _: &Id, entry: &Entry) -> u64 {
        entry.body.len() as u64 + 4096
    }
}

/// The bodies that objects hold. Any number of objects can share one isolate's 128 MB, so they share this too.
pub struct ObjectMemory {
    copies: RefCell<Bounded<Id, Entry, Bytes>>,
    lingering: Lingering<Id>,
    in_flight: Cell<usize>,
}

impl Default for ObjectMemory {
    fn default() -> ObjectMemory {
        let (lingering, in_flight) = Default::default();
        ObjectMemory { copies: RefCell::new(weighted(COPIES_BYTES, Bytes, 0)), lingering, in_flight }
    }
}

impl ObjectMemory {
    fn keep(&self, id: Id, entry: Entry) {
        if entry.body.len() > PIECE {
            self.lingering.add(id, &entry.body);
        }
        self.copies.borrow_mut().insert(id, entry);
    }

    /// Whether a replica may take in a large body. Slow callers may still be reading those that it has let go.
    fn admits(&self, bytes: usize) -> bool {
        let (lingering, _) = self.lingering.bytes(|id| Some(self.copies.borrow().peek(id)?.body.clone()));
        self.in_flight.get() + lingering + bytes <= COPIES_BYTES as usize
    }
}

impl Room for ObjectMemory {
    fn reserve(&self, bytes: usize, total: usize) -> bool {
        let fits =
            self.in_flight.get() + bytes <= if total > PAGE_BYTES { LARGE_BYTES } else { IN_FLIGHT_BYTES };
        self.in_flight.update(|taken| taken + if fits { bytes } else { 0 });
        fits
    }

    fn release(&self, bytes: usize) {
        self.in_flight.update(|taken| taken.saturating_sub(bytes));
    }

    fn patience(&self) -> Span {
        PATIENCE
    }
}

pub(super) struct Replica {
    context: Rc<Context>,
    flights: Rc<Flights>,
    demand: Demand,
}

impl Replica {
    pub(super) fn new(context: Rc<Context>) -> Replica {
        let Context { memory, settings, telemetry, seed, .. } = &*context;
        let flights = Flights::new(memory.clone(), settings.max_object, telemetry.clone(), *seed);
        Replica { context, flights, demand: Demand::default() }
    }

    pub(super) async fn acquire(&self, ask: Acquire, responder: &Responder<Acquire>) -> Result<(), Fault> {
        let (Context { runtime, memory, .. }, id) = (&*self.context, ask.address.id);
        let arrival = self.flights.arrival(runtime.now());
        // The caller chose this replica at random, so it stands for as many callers as there were choices.
        self.demand.count(id, ask.replicas, arrival.at);
        loop {
            let copy = memory.copies.borrow().get(&id).cloned();
            if let Some(Entry { meta, body }) = copy
                && meta.version > ask.version
                && meta.journal >= ask.journal.0
                && meta.windows.phase(runtime.now()) == Phase::Fresh
            {
                responder.send(
                    Acquired::Ended(self.with_heat(id, Ending::Found(meta, Tier::Shield)), None),
                    Body::Whole(body).in_pieces(),
                );
                return Ok(());
            }
            let Some(flight) = self.flights.join(id, runtime.now()) else {
                return self.lead(self.flights.lead(runtime, ask.address), &ask, responder).await;
            };
            let ending = flight.ending(runtime).await;
            let body = match &ending {
                Ending::Filled { address, .. } if address.id != id => None,
                Ending::Found(meta, _) | Ending::Filled { meta, .. } => {
                    let is_news = meta.version > ask.version && flight.is_recent_for(arrival);
                    is_news.then(|| flight.body(runtime, Reading::Waiter)).flatten()
                }
                Ending::Pass(_, audience) if *audience > ask.audience => None,
                Ending::Vary(_) | Ending::Pass(..) | Ending::Failed(..) => Some(Body::default()),
                Ending::Again => None,
            };
            if let Some(body) = body {
                responder.send(Acquired::Ended(self.with_heat(id, ending), None), body.in_pieces());
                return Ok(());
            }
            self.flights.close(id, &flight);
        }
    }

    fn with_heat(&self, id: Id, ending: Ending) -> Ending {
        let replicas = self.demand.replicas(id, self.context.settings.replicas);
        ending.amended(|meta| meta.replicas = replicas)
    }

    /// Asks the shard for one caller, and shares what holds for the others too.
    async fn lead(&self, leader: Leader, ask: &Acquire, responder: &Responder<Acquire>) -> Result<(), Fault> {
        let (Context { runtime, client, settings, memory, .. }, id) = (&*self.context, ask.address.id);
        leader.flight.keep_until(Time(i64::MAX));
        let (reply, body) = loop {
            match client.call(runtime, ask.shard, ask, Body::default()).await {
                Err(fault) if fault.overloaded => {
                    runtime.sleep(Span::secs(1).times(self.flights.uniform())).await
                }
                result => break result?,
            }
        };
        let keep = |id, entry| memory.keep(id, entry);
        let fits = body.length().is_none_or(|length| length <= PIECE || memory.admits(length));
        match (reply, body) {
            (Acquired::Ended(Ending::Found(meta, tier), _), body) if fits => {
                let body = match body {
                    Body::Whole(whole) => Some(whole),
                    large => within(&**runtime, PATIENCE, leader.gather(large)).await.flatten(),
                };
                let body = body.ok_or_else(|| Fault::new("the shard broke off its answer"))?;
                let (entry, found) =
                    (Entry { meta: meta.clone(), body: body.clone() }, Ending::Found(meta, tier));
                keep(id, entry.clone());
                leader.end_with(found.clone(), entry);
                responder
                    .send(Acquired::Ended(self.with_heat(id, found), None), Body::Whole(body).in_pieces());
            }
            (Acquired::Ended(ending, own), body) if fits || ending.meta().is_none() => {
                let commit = Commit {
                    is_first_hand: false,
                    had_entry: false,
                    journal: 0,
                    timeout: settings.origins.iter().map(|origin| origin.timeout).max().unwrap_or_default(),
                    permit: None,
                    keep: &|address, entry| keep(address.id, entry),
                };
                let reply = async {
                    let ending = leader.flight.ending(runtime).await;
                    let (own, body) = leader.flight.take_own().unzip();
                    let body = body.or_else(|| leader.flight.body(runtime, Reading::Waiter));
                    let ending =
                        if body.is_none() && ending.meta().is_some() { Ending::Again } else { ending };
                    responder.send(
                        Acquired::Ended(self.with_heat(id, ending), own),
                        body.unwrap_or_default().in_pieces(),
                    );
                };
                let commit = async {
                    let last = leader.commit(Delivery { ending, own, body }, commit).await;
                    leader.end(last);
                };
                join(reply, commit).await;
            }
            // A lease, a stand-in or a body with no room is for this caller alone. The next in line goes to the shard.
            (reply, body) => responder.send(reply, body),
        }
        Ok(())
    }
}
