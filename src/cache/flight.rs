//! Single flight: one search per key in an isolate, and everyone else waits for its ending.

use super::{Content, Failure, Id, Meta, Tier, memory::Held, spool::Spool};
use crate::{
    platform::{Bell, Platform},
    policy::{Span, Time},
    shield::LEASE,
};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
};

/// How a flight ended.
#[derive(Clone)]
pub(super) enum Ending {
    /// A shared tier had a servable entry.
    Found(Rc<Held>, Tier),
    /// The origin gave an answer that can be shared. It satisfies whoever waited, even if it has expired.
    Filled { id: Id, meta: Rc<Meta>, spool: Rc<Spool> },
    /// The key varies on other headers than was thought. `by_shield` says that no store can know better.
    Regroup { by_shield: bool },
    /// The answer cannot be shared. A marker says for whom that holds.
    Uncacheable,
    /// The fill failed. An error is `doubtful` if it may be the leader's alone.
    Failed { failure: Failure, doubtful: bool },
    /// A refresh or a warm-up had to queue, and made way for clients.
    Yielded,
    /// The leader died.
    Abandoned,
}

/// What only the leader gets to see.
pub(super) enum Own {
    /// The origin's answer, with the leader's own cookies.
    Answer(Content, super::Trace),
    /// The origin's own error.
    Error(Content),
}

pub(super) struct Flight {
    ending: RefCell<Option<Ending>>,
    ended: Bell,
    /// A request that the runtime cancels never drops its futures, so leaders prove that they are alive.
    alive_until: Cell<Time>,
    /// Whether any request but the leader's has come to wait.
    pub(super) crowded: Cell<bool>,
    pub(super) own: RefCell<Option<Own>>,
    pub(super) spool: RefCell<Option<Rc<Spool>>>,
}

impl Flight {
    pub(super) fn touch(&self, now: Time) {
        self.alive_until.set(now + LEASE);
    }

    /// Tells everyone who waits. The first ending stands.
    pub(super) fn end(&self, ending: Ending) {
        self.ending.borrow_mut().get_or_insert(ending);
        self.ended.ring();
    }

    pub(super) async fn ending(&self, platform: &dyn Platform) -> Ending {
        loop {
            if let Some(ending) = self.ending.borrow().clone() {
                return ending;
            }
            let left = self.alive_until.get() - platform.now();
            if left <= Span::ZERO {
                return Ending::Abandoned;
            }
            self.ended.wait(platform, left).await;
        }
    }
}

#[derive(Default)]
pub(super) struct Flights {
    /// Every flight whose leader is still at work. Those with an id can be joined.
    flying: RefCell<BTreeMap<FlightKey, Rc<Flight>>>,
    next_reaping: Cell<Time>,
    unnamed: Cell<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FlightKey {
    Open(Id),
    Closed(u64),
}

impl Flights {
    /// The live flight for `id`.
    pub(super) fn get(&self, id: Id, now: Time) -> Option<Rc<Flight>> {
        self.flying
            .borrow()
            .get(&FlightKey::Open(id))
            .filter(|flight| now < flight.alive_until.get())
            .cloned()
    }

    /// Starts a flight that others can join by `id`, or with no id, one for its leader alone.
    pub(super) fn start(&self, id: Option<Id>, now: Time) -> Rc<Flight> {
        self.reap(now);
        let flight = Rc::new(Flight {
            ending: RefCell::default(),
            ended: Bell::default(),
            alive_until: Cell::new(now + LEASE),
            crowded: Cell::default(),
            own: RefCell::default(),
            spool: RefCell::default(),
        });
        let key = id.map_or_else(|| self.closed_key(), FlightKey::Open);
        let dead = self.flying.borrow_mut().insert(key, flight.clone());
        self.flying.borrow_mut().extend(dead.map(|dead| (self.closed_key(), dead)));
        flight
    }

    fn closed_key(&self) -> FlightKey {
        FlightKey::Closed(self.unnamed.replace(self.unnamed.get() + 1))
    }

    /// Lets nobody else join `flight`.
    pub(super) fn close(&self, id: Id, flight: &Rc<Flight>) {
        let mut flying = self.flying.borrow_mut();
        if flying.get(&FlightKey::Open(id)).is_some_and(|open| Rc::ptr_eq(open, flight)) {
            flying.remove(&FlightKey::Open(id));
            flying.insert(self.closed_key(), flight.clone());
        }
    }

    /// Forgets a flight whose leader has finished.
    pub(super) fn land(&self, flight: &Rc<Flight>) {
        self.flying.borrow_mut().retain(|_, other| !Rc::ptr_eq(other, flight));
    }

    /// Gives back the memory of flights whose leaders are long dead.
    fn reap(&self, now: Time) {
        if now < self.next_reaping.get() {
            return;
        }
        self.next_reaping.set(now + LEASE);
        self.flying.borrow_mut().retain(|_, flight| {
            let alive = now < flight.alive_until.get() + Span::secs(30);
            if let Some(spool) = flight.spool.borrow().as_ref().filter(|_| !alive) {
                spool.abort("the request that was fetching this body has ended".into());
            }
            alive
        });
    }

    pub(super) fn count(&self) -> usize {
        self.flying.borrow().len()
    }
}
