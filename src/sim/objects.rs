//! Durable Object hosting: the network, each object's queue, eviction, restarts and alarms.

use super::{
    Disk, Health, Network,
    client::sources,
    executor::Owner,
    fleet::{Fleet, Machine, Place},
};
use crate::{
    gate,
    platform::{Body, Fault, Task},
    policy::{Span, Time},
    protocol::Name,
    shield::Object,
};
use futures_channel::oneshot;
use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::{BTreeMap, VecDeque},
    rc::{Rc, Weak},
};

/// An object with no call and no timer for this long loses its memory.
const IDLE: Span = Span::secs(10);
/// A call that would queue for longer than this is refused as overloaded.
const BACKLOG: Span = Span::secs(2);

/// How busy one object is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectLoad {
    /// Its name, such as `shard/3`.
    pub name: String,
    /// The calls that have reached it.
    pub calls: u64,
    /// Those of the last second.
    pub rate: u32,
    /// The most in any one second.
    pub peak_rate: u32,
    /// Whether it is in memory.
    pub awake: bool,
}

pub(super) struct Hosted {
    pub(super) disk: Rc<Disk>,
    pub(super) health: Cell<Health>,
    /// Fixed by its first call.
    pub(super) region: OnceCell<u32>,
    live: RefCell<Option<(Rc<Object>, Rc<Owner>)>>,
    /// The microsecond at which its queue is empty.
    free_at: Cell<i64>,
    last_second: RefCell<VecDeque<Time>>,
    calls: Cell<u64>,
    peak_rate: Cell<u32>,
}

impl Hosted {
    fn rate(&self, now: Time) -> u32 {
        let mut times = self.last_second.borrow_mut();
        while times.pop_front_if(|time| now - *time >= Span::secs(1)).is_some() {}
        times.len() as u32
    }

    fn awake(&self, now: Time) -> Option<(Rc<Object>, Rc<Owner>)> {
        self.live.borrow().clone().filter(|(_, owner)| owner.idle(now) < IDLE)
    }
}

#[derive(Default)]
pub(super) struct Objects {
    pub(super) all: RefCell<BTreeMap<String, Rc<Hosted>>>,
    pub(super) health: Cell<Health>,
    pub(super) network: Cell<Network>,
}

impl Fleet {
    pub(super) fn hosted(self: &Rc<Self>, name: &str) -> Rc<Hosted> {
        if let Some(hosted) = self.objects.all.borrow().get(name) {
            return hosted.clone();
        }
        let fleet = Rc::downgrade(self);
        let hosted = Rc::new_cyclic(|hosted: &Weak<Hosted>| {
            let hosted = hosted.clone();
            let disk = Rc::new(Disk::new(move |at| {
                if let Some((fleet, hosted)) = fleet.upgrade().zip(hosted.upgrade()) {
                    fleet.spawn(fleet.clone().ring(hosted, at));
                }
            }));
            let (health, region, live, free_at, last_second, calls, peak_rate) = Default::default();
            Hosted { disk, health, region, live, free_at, last_second, calls, peak_rate }
        });
        self.objects.all.borrow_mut().insert(name.to_owned(), hosted.clone());
        hosted
    }

    async fn ring(self: Rc<Self>, hosted: Rc<Hosted>, at: Time) {
        self.executor.sleep((Fleet::true_time(at) - self.now()).max(Span(1))).await;
        if hosted.disk.ring(at) {
            let (object, owner) = self.wake(&hosted);
            self.executor.spawn(&owner, Box::pin(async move { drop(object.alarm()) }));
        }
    }

    /// The object in memory, started afresh if it was evicted.
    fn wake(self: &Rc<Self>, hosted: &Hosted) -> (Rc<Object>, Rc<Owner>) {
        hosted.awake(self.now()).unwrap_or_else(|| {
            let owner = Owner::new(self.new_machine());
            let place = Place::new(hosted.region.get().copied().unwrap_or(0), &self.config);
            let machine = Rc::new(Machine {
                fleet: self.clone(),
                place,
                owner: owner.clone(),
                connections: Some(Rc::default()),
            });
            let (settings, memory) =
                (Rc::new(self.config.settings.clone()), (Rc::default(), self.config.shard_bytes));
            let seed = self.random.borrow_mut().u64(..);
            let sources = sources(&machine, !seed);
            let live = (Object::new((machine, hosted.disk.clone()), settings, memory, sources, seed), owner);
            hosted.live.replace(Some(live.clone()));
            live
        })
    }

    pub(super) fn restart(&self, hosted: &Hosted) {
        if let Some((_, dead)) = hosted.live.take() {
            self.executor.kill(|owner| owner.machine == dead.machine);
        }
    }

    /// A call from `caller`'s tasks in the region `from`.
    pub(super) fn call(
        self: &Rc<Self>,
        (caller, from): (&Rc<Owner>, u32),
        hosted: Rc<Hosted>,
        label: &'static str,
        message: Body,
    ) -> Task<'static, Result<Body, Fault>> {
        *self.totals.borrow_mut().object_calls.entry(label).or_default() += 1;
        let distance = self.distance(from, hosted.region.get().copied().unwrap_or(from));
        let (fleet, there, back) = (self.clone(), self.one_way(distance), self.one_way(distance));
        let message = self.stream(caller, message, there, || false);
        self.remote(async move {
            if let Err(lost) = fleet.travel(there).await? {
                return Some(Err(lost));
            }
            let reply = fleet.deliver(&hosted, message, back).await?;
            Some(fleet.travel(back).await?.and(reply))
        })
    }

    fn one_way(&self, distance: Span) -> Span {
        distance
            + self.half_trip(self.config.latency.object)
            + self.objects.network.get().delay.times(self.uniform())
    }

    /// One way over the network. `None` is silence.
    async fn travel(&self, delay: Span) -> Option<Result<(), Fault>> {
        let Network { loss, .. } = self.objects.network.get();
        self.executor.sleep(delay).await;
        match self.uniform() {
            draw if draw < loss / 2.0 => None,
            draw if draw < loss => Some(Err(Fault::retryable("Network connection lost."))),
            _ => Some(Ok(())),
        }
    }

    async fn deliver(
        self: &Rc<Self>,
        hosted: &Rc<Hosted>,
        message: Body,
        back: Span,
    ) -> Option<Result<Body, Fault>> {
        let now = self.now();
        hosted.last_second.borrow_mut().push_back(now);
        hosted.calls.update(|calls| calls + 1);
        hosted.peak_rate.update(|peak| peak.max(hosted.rate(now)));
        match (self.objects.health.get(), hosted.health.get()) {
            (Health::Up, Health::Up) => {}
            (Health::Hanging, _) | (_, Health::Hanging) => return None,
            _ => return Some(Err(Fault::retryable("internal error"))),
        }

        let turn = hosted.free_at.get().max(now.0 * 1000);
        let queued = Time(turn / 1000) - now;
        if queued > BACKLOG {
            self.totals.borrow_mut().object_overloads += 1;
            return Some(Err(Fault { overloaded: true, ..Fault::new("Durable Object is overloaded.") }));
        }
        hosted.free_at.set(turn + 1_000_000 / i64::from(self.config.object_rate.max(1)));
        self.executor.sleep(queued).await;

        let ((object, owner), (sender, receiver)) = (self.wake(hosted), oneshot::channel());
        let (fleet, hosted, tasks) = (self.clone(), hosted.clone(), owner.clone());
        let reply = async move {
            let world = fleet.clone();
            let is_cut = move || [world.objects.health.get(), hosted.health.get()] != [Health::Up; 2];
            drop(sender.send(fleet.stream(&tasks, object.handle(message), back, is_cut)));
        };
        self.executor.spawn(&owner, Box::pin(reply));
        Some(receiver.await.map_err(|_| Fault::retryable("Durable Object reset.")))
    }

    pub(super) fn gate(&self) -> Option<gate::State> {
        let name = Name::gate(self.config.settings.origin()).to_string();
        let (object, _) = self.objects.all.borrow().get(&name)?.awake(self.now())?;
        Some(object.gate().state(Place::new(0, &self.config).clock(self)))
    }

    pub(super) fn object_loads(&self) -> Vec<ObjectLoad> {
        let load = |(name, hosted): (&String, &Rc<Hosted>)| ObjectLoad {
            name: name.clone(),
            calls: hosted.calls.get(),
            rate: hosted.rate(self.now()),
            peak_rate: hosted.peak_rate.get(),
            awake: hosted.awake(self.now()).is_some(),
        };
        self.objects.all.borrow().iter().map(load).collect()
    }
}
