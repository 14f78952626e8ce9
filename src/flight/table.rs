//! One flight per key: the first request leads it, and everyone else waits for its ending.

use super::{Leader, Reading, Reopen, Reservation, Room, spool::Spool};
use crate::{
    model::{Address, Ending, Id, Markers, Own, Telemetry},
    platform::{Bell, Body, Runtime},
    policy::{Span, Time},
    protocol::LEASE,
};
use fnv::FnvHashMap;
use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
};

/// One search for one entry, and those who wait for it.
#[derive(Default)]
pub struct Flight {
    /// Flights are numbered in the order in which they start.
    number: u64,
    ending: OnceCell<Ending>,
    ended: Bell,
    /// A request that the runtime cancels never drops its futures, so leaders prove that they are alive.
    alive_until: Cell<Time>,
    /// Whether any request but the leader's has come to wait.
    pub(super) crowded: Cell<bool>,
    pub(super) own: RefCell<Option<(Own, Body)>>,
    pub(super) spool: OnceCell<Rc<Spool>>,
    /// Set if the entry's body goes straight through to the leader's client. It is here unless it is in `own`.
    pub(super) handed_over: OnceCell<Cell<Option<Body>>>,
    /// The room for a stored body that is being read.
    pub(super) reservation: Cell<Option<Reservation>>,
}

/// When a request came: by the clock, and among the flights.
#[derive(Clone, Copy)]
pub struct Arrival {
    /// By the clock.
    pub at: Time,
    last_flight: u64,
}

impl Flight {
    /// Lets the flight live until `until`.
    pub fn keep_until(&self, until: Time) {
        self.alive_until.set(until);
    }

    /// Tells everyone who waits. The first ending stands.
    pub(super) fn end(&self, ending: Ending) {
        self.ending.get_or_init(|| ending);
        self.ended.ring();
    }

    /// Waits for the ending. A flight whose leader has died ends with [`Ending::Again`].
    pub async fn ending(&self, runtime: &Runtime) -> Ending {
        loop {
            let left = self.alive_until.get() - runtime.now();
            match self.ending.get() {
                Some(ending) => return ending.clone(),
                None if left <= Span::ZERO => return Ending::Again,
                None => self.ended.wait(&**runtime, left.min(LEASE)).await,
            };
        }
    }

    /// Ends once the leader has gone silent.
    pub async fn lapsed(&self, runtime: &Runtime) {
        while runtime.now() < self.alive_until.get() {
            runtime.sleep((self.alive_until.get() - runtime.now()).min(LEASE)).await;
        }
    }

    /// The answer to the leader's own request, once.
    pub fn take_own(&self) -> Option<(Own, Body)> {
        self.own.take()
    }

    /// The body of the ending's entry, unless the start of it is gone.
    pub fn body(&self, runtime: &Runtime, reading: Reading) -> Option<Body> {
        self.spool.get()?.body(runtime, reading)
    }

    /// Whether the entry's body is for the leader's client alone, and the others must each ask the tier for theirs.
    pub fn is_handed_over(&self) -> bool {
        self.handed_over.get().is_some()
    }

    /// That body, once. Only the leader's request can read it.
    pub fn take_body(&self) -> Option<Body> {
        self.handed_over.get()?.take()
    }

    /// Has every reader take the rest of the body from storage.
    pub fn move_body(&self, reopen: Reopen) {
        if let Some((_, body @ Body::Whole(_))) = &mut *self.own.borrow_mut() {
            *body = reopen(0);
        }
        self.spool.get().into_iter().for_each(|spool| spool.move_to(reopen.clone()));
    }

    /// Stops the body from waiting for a reader that will read no more.
    pub fn dismiss(&self, reading: Reading) {
        self.spool.get().into_iter().for_each(|spool| spool.dismiss(reading));
    }

    /// Whether a fill is recent enough for a request that did not lead it (RFC 9111 section 4).
    ///
    /// A fill satisfies those who were waiting before its answer came, even if it has expired. A page that must
    /// always be revalidated needs more: a 304 to a fetch that began after the request came.
    pub fn is_recent_for(&self, arrival: Arrival) -> bool {
        let Some(Ending::Filled { meta, revalidated, .. }) = self.ending.get() else { return true };
        let (began_later, windows) = (self.number > arrival.last_flight, &meta.windows);
        match windows.is_revalidate_only() {
            true => began_later && *revalidated,
            false => began_later || arrival.at <= windows.stale_until.max(windows.fetched),
        }
    }
}

/// The flights of one isolate or object, and the markers that they leave.
pub struct Flights {
    /// The markers.
    pub markers: Markers,
    pub(super) room: Rc<dyn Room>,
    pub(super) telemetry: Rc<Telemetry>,
    pub(super) max_object: usize,
    random: RefCell<fastrand::Rng>,
    /// Every flight whose leader is still at work, by its number.
    flying: RefCell<FnvHashMap<u64, Rc<Flight>>>,
    /// The numbers of those that can be joined.
    open: RefCell<FnvHashMap<Id, u64>>,
    last_number: Cell<u64>,
    next_reaping: Cell<Time>,
}

impl Flights {
    /// No flights yet. Their bodies take `room`, and are stored up to `max_object` bytes.
    pub fn new(room: Rc<dyn Room>, max_object: usize, telemetry: Rc<Telemetry>, seed: u64) -> Rc<Flights> {
        let (markers, flying, open, last_number, next_reaping) = Default::default();
        let random = RefCell::new(fastrand::Rng::with_seed(seed));
        Rc::new(Flights {
            markers,
            room,
            telemetry,
            max_object,
            random,
            flying,
            open,
            last_number,
            next_reaping,
        })
    }

    /// Whether a body of `bytes` would fit in memory now.
    pub fn has_room(&self, bytes: usize) -> bool {
        Reservation::of(self.room.clone(), bytes).is_some()
    }

    /// A random number in (0, 1].
    pub fn uniform(&self) -> f64 {
        1.0 - self.random.borrow_mut().f64()
    }

    /// A number that nobody else in the fleet has.
    pub fn unique(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }

    /// The arrival of a request that comes at `now`.
    pub fn arrival(&self, now: Time) -> Arrival {
        Arrival { at: now, last_flight: self.last_number.get() }
    }

    /// The live flight for `id`.
    pub fn get(&self, id: Id, now: Time) -> Option<Rc<Flight>> {
        let flight = self.flying.borrow().get(self.open.borrow().get(&id)?)?.clone();
        (now < flight.alive_until.get()).then_some(flight)
    }

    /// The live flight for `id`, for a request that will wait for it.
    pub fn join(&self, id: Id, now: Time) -> Option<Rc<Flight>> {
        self.get(id, now).inspect(|flight| flight.crowded.set(true))
    }

    /// Starts the flight for `address`.
    pub fn lead(self: &Rc<Self>, runtime: &Runtime, address: Address) -> Leader {
        let now = runtime.now();
        self.reap(now);
        let number = self.last_number.get() + 1;
        self.last_number.set(number);
        let flight = Rc::new(Flight { number, alive_until: Cell::new(now + LEASE), ..Flight::default() });
        self.flying.borrow_mut().insert(number, flight.clone());
        self.open.borrow_mut().insert(address.id, number);
        Leader { flights: self.clone(), runtime: runtime.clone(), flight, address, started: now }
    }

    /// Lets nobody else join `flight`.
    pub fn close(&self, id: Id, flight: &Flight) {
        let mut open = self.open.borrow_mut();
        if open.get(&id) == Some(&flight.number) {
            open.remove(&id);
        }
    }

    /// Forgets a flight whose leader has finished.
    pub(super) fn forget(&self, flight: &Flight) {
        self.flying.borrow_mut().remove(&flight.number);
    }

    /// Gives back the memory of flights whose leaders are long dead.
    fn reap(&self, now: Time) {
        if now < self.next_reaping.get() {
            return;
        }
        self.next_reaping.set(now + LEASE);
        self.flying.borrow_mut().retain(|_, flight| {
            let alive = now < flight.alive_until.get() + Span::secs(30);
            if !alive {
                flight.spool.get().into_iter().for_each(|spool| spool.abandon());
                flight.reservation.take();
            }
            alive
        });
        self.open.borrow_mut().retain(|_, number| self.flying.borrow().contains_key(number));
    }

    /// How many flights are under way.
    pub fn count(&self) -> usize {
        self.flying.borrow().len()
    }
}
