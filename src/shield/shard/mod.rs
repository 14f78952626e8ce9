//! A shard: one flight per key for the whole fleet. It fetches what it can, and lends the rest.

mod bodies;
mod entries;
mod fill;
mod swept;
mod values;

pub use entries::SHARD_BYTES;

use super::{
    demand::Demand,
    object::{Context, Responder},
};
use crate::{
    flight::{Delivery, Flight, Flights, Reading, Reservation},
    model::{Address, Audience, Ending, Entry, Id, Journal, Marker, Meta, PARTIAL, Reason, Tier},
    platform::{Body, Fault, Store, alongside},
    policy::{Phase, Time},
    protocol::{Acquire, Acquired, Gates, Inspected, Invalidate, Name},
    stores::Stores,
};
use entries::{Entries, Found};
use fnv::FnvHashMap;
use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
};

/// A KV write costs as much as ten KV reads. An entry earns one with its tenth reader, so KV never costs more than
/// it would in a cache that read it for every miss.
const KV_READERS: u32 = 10;

pub(super) struct Shard {
    context: Rc<Context>,
    pub(super) entries: Entries,
    flights: Rc<Flights>,
    gates: OnceCell<Gates>,
    stores: Rc<Stores>,
    demand: Demand,
    /// The fills under way, by their lease's number.
    fills: RefCell<FnvHashMap<u64, Rc<fill::Running>>>,
    /// Its own fetches that have no headers yet.
    fetching: Cell<u32>,
    /// By the origin's name.
    reach: RefCell<FnvHashMap<String, fill::Reach>>,
    last_version: Cell<u64>,
    /// The last purge that any caller knew of.
    journal: Cell<u64>,
}

/// One caller.
struct Caller<'a> {
    ask: Acquire,
    responder: &'a Responder<Acquire>,
    /// What the shard has, which is expired or no news to the caller.
    stored: Option<Rc<Meta>>,
}

impl Shard {
    pub(super) fn new(context: Rc<Context>, bytes: u64) -> Shard {
        let Context { storage, settings, telemetry, memory, seed, .. } = &*context;
        let (gates, demand, fills, fetching, reach, last_version, journal) = Default::default();
        Shard {
            entries: Entries::new(storage.clone(), memory.clone(), bytes),
            flights: Flights::new(memory.clone(), settings.max_object, telemetry.clone(), *seed),
            stores: Rc::new(Stores::new(telemetry.clone())),
            context,
            gates,
            demand,
            fills,
            fetching,
            reach,
            last_version,
            journal,
        }
    }

    /// Answers with a newer entry or a marker, or has the caller wait for the key's flight, starting it if need be.
    pub(super) async fn acquire(&self, ask: Acquire, responder: &Responder<Acquire>) -> Result<(), Fault> {
        let (runtime, id) = (&self.context.runtime, ask.address.id);
        let arrival = self.flights.arrival(runtime.now());
        self.journal.set(self.journal.get().max(ask.journal.1));
        self.demand.count(id, 1, arrival.at);
        let mut caller = Caller { ask, responder, stored: None };
        while !responder.has_sent() {
            let (ask, now) = (&caller.ask, runtime.now());
            let marker = self.flights.markers.get(ask.address, ask.audience, now, self.journal.get());
            caller.stored = match self.entries.find(ask.address, &ask.vary, now)? {
                // This marker stands for every variant, so there is no use in coming back with the right one.
                Found::OtherVary(_)
                    if matches!(
                        marker,
                        Some((Marker::Pass(Reason::Private), Audience::Cookies | Audience::Credentials))
                    ) =>
                {
                    None
                }
                Found::OtherVary(names) => return self.reply(&caller, Ending::Vary(names), Body::default()),
                Found::Entry(meta) if meta.version > ask.version && is_servable(&meta, now) => {
                    self.offer_to_kv(ask.address, &meta);
                    return self.reply(
                        &caller,
                        Ending::Found(meta, Tier::Shield),
                        self.entries.stream(ask.address)?,
                    );
                }
                Found::Entry(meta) => Some(meta),
                Found::Nothing => None,
            };
            if let Some((marker, audience)) = marker
                && (ask.is_verbatim || marker != Marker::Pass(Reason::Ignored))
            {
                let ending = match marker {
                    Marker::Pass(reason) => Ending::Pass(reason, audience),
                    Marker::BackOff(failure) => Ending::Failed(failure, audience),
                };
                return self.reply(&caller, ending, Body::default());
            }
            let Some(flight) = self.flights.join(id, now) else {
                return alongside(self.fill(&caller), self.stand_in_when_stuck(&caller)).await;
            };
            if let (Some(gates), Some(admission)) = (self.gates.get(), &ask.admission) {
                gates.get(&admission.origin).share(&admission.url);
            }
            let ending = alongside(flight.ending(runtime), self.stand_in_when_stuck(&caller)).await;
            match &ending {
                Ending::Filled { address, meta, .. }
                    if address.id == id && meta.version > ask.version && flight.is_recent_for(arrival) =>
                {
                    if let Some(body) = flight.body(runtime, Reading::Waiter) {
                        self.reply(&caller, ending, body)?;
                    }
                }
                Ending::Filled { meta, .. } if meta.vary != ask.vary => {
                    self.reply(&caller, Ending::Vary(meta.vary.clone()), Body::default())?;
                }
                Ending::Failed(..) => self.reply(&caller, ending, Body::default())?,
                _ => {}
            }
            if !responder.has_sent() {
                self.flights.close(id, &flight);
            }
        }
        Ok(())
    }

    fn reply(&self, caller: &Caller<'_>, ending: Ending, body: Body) -> Result<(), Fault> {
        self.reply_with(caller, Delivery { ending, own: None, body })
    }

    /// Sends `delivery`, or in place of a failure, an entry that can stand in.
    fn reply_with(&self, caller: &Caller<'_>, Delivery { ending, own, body }: Delivery) -> Result<(), Fault> {
        if let (Ending::Failed(..), Some(_)) = (&ending, self.stand_in(caller))
            && let Some((meta, body)) = self.stored_entry(caller)?
        {
            caller.responder.send(Acquired::StandIn(ending, meta), body);
        } else {
            caller.responder.send(Acquired::Ended(self.with_heat(caller, ending), own), body);
        }
        Ok(())
    }

    /// Answers the caller whose request the flight has sent.
    async fn reply_to_leader(&self, caller: &Caller<'_>, flight: &Flight) -> Result<(), Fault> {
        let ending = flight.ending(&self.context.runtime).await;
        let (own, body) = flight.take_own().unzip();
        self.reply_with(caller, Delivery { ending, own, body: body.unwrap_or_default() })
    }

    fn with_heat(&self, caller: &Caller<'_>, ending: Ending) -> Ending {
        let replicas = self.demand.replicas(caller.ask.address.id, self.context.settings.replicas);
        ending.amended(|meta| meta.replicas = replicas)
    }

    /// An entry that the caller lacks, and could use if the origin failed.
    fn stand_in<'a>(&self, caller: &'a Caller<'_>) -> Option<&'a Rc<Meta>> {
        let now = self.context.runtime.now();
        caller
            .stored
            .as_ref()
            .filter(|meta| meta.version > caller.ask.version && meta.windows.phase(now) != Phase::Expired)
    }

    async fn stand_in_when_stuck(&self, caller: &Caller<'_>) {
        let Some(meta) = self.stand_in(caller) else { return };
        self.context.runtime.sleep(meta.patience()).await;
        if let Ok(Some((meta, body))) = self.stored_entry(caller) {
            caller.responder.send(Acquired::StandIn(Ending::Again, meta), body);
        }
    }

    /// The entry that the caller found on arrival, unless another has taken its place since.
    fn stored_entry(
        &self,
        Caller { ask, stored, .. }: &Caller<'_>,
    ) -> Result<Option<(Rc<Meta>, Body)>, Fault> {
        let Some(stored) = stored else { return Ok(None) };
        match self.entries.find(ask.address, &ask.vary, self.context.runtime.now())? {
            Found::Entry(meta) if meta.version == stored.version => {
                Ok(Some((meta, self.entries.stream(ask.address)?)))
            }
            _ => Ok(None),
        }
    }

    /// The same entry in memory, if there is room for it.
    fn load(&self, caller: &Caller<'_>) -> Result<Option<(Entry, Reservation)>, Fault> {
        let Some((meta, body)) = self.stored_entry(caller)? else { return Ok(None) };
        let Some(room) = Reservation::of(self.context.memory.clone(), body.length().unwrap_or(0)) else {
            return Ok(None);
        };
        let body =
            if let Body::Whole(whole) = body { whole } else { self.entries.body(caller.ask.address)? };
        Ok(Some((Entry { meta, body }, room)))
    }

    /// KV is there for when this shard is not, so it gets the entries that would be missed most.
    fn offer_to_kv(&self, address: Address, meta: &Rc<Meta>) {
        let Context { runtime, settings, .. } = &*self.context;
        if meta.windows.worth_kv(runtime.now(), settings.kv_min_ttl)
            && meta.status != PARTIAL
            && runtime.has_store(Store::Kv)
            && self.demand.take(address.id, KV_READERS, meta.version)
            && let Ok(body) = self.entries.stream(address)
        {
            let (stores, task_runtime, meta) = (self.stores.clone(), runtime.clone(), meta.clone());
            runtime.spawn(Box::pin(async move {
                stores.write_record(&*task_runtime, Store::Kv, address, &meta, body).await;
            }));
        }
    }

    pub(super) fn inspect(&self, address: Address) -> Result<Inspected, Fault> {
        let now = self.context.runtime.now();
        let marker = self.flights.markers.get(address, Audience::Credentials, now, self.journal.get());
        Ok(Inspected { entries: self.entries.of_page(address.page, now)?, marker })
    }

    pub(super) fn unmark(&self, id: Id) {
        self.flights.markers.clear(id);
    }

    /// Purges a URL that was written to, unless no tier can hold anything for it.
    ///
    /// The shard can tell, because it stores a fill only under a lease that it remembers giving, and no other tier
    /// trusts an entry for longer than `purge_lag` unless the shard has stored it.
    pub(super) async fn invalidate(
        &self,
        Invalidate { page, is_held, purge }: Invalidate,
    ) -> Result<Option<Journal>, Fault> {
        let Context { runtime, client, .. } = &*self.context;
        let is_filling = self.fills.borrow().values().any(|fill| fill.page == page);
        if !is_held && !is_filling && !self.entries.may_be_held(page, runtime.now())? {
            return Ok(None);
        }
        let news = client.ask(runtime, Name::Journal, &purge).await?;
        self.journal.set(self.journal.get().max(news.span().1));
        self.entries.drop_page(page, news.span().1)?;
        Ok(Some(news))
    }
}

fn is_servable(meta: &Meta, now: Time) -> bool {
    matches!(meta.windows.phase(now), Phase::Fresh | Phase::Stale)
}
