//! An origin of limited capacity. Past it, the origin queues, fails or thrashes.

use super::{Event, Fetch, Health, Page, executor::Owner, fleet::Fleet};
use crate::{http::Fetched, policy::Span};
use futures_channel::oneshot;
use futures_util::future::{Either, select};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    pin::pin,
    rc::Rc,
};

/// The origin's capacity, and the lifetime that it gives its pages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Server {
    /// The `max-age` of every page, in whole seconds.
    pub ttl: Span,
    /// The mean time that one worker takes for one request.
    pub latency: Span,
    /// The share of `latency` by which one request may be faster or slower.
    pub spread: f64,
    /// How many requests it works on at once.
    pub workers: u32,
    /// How many more may queue. Any further one gets a 503.
    pub backlog: u32,
    /// If set, it thrashes instead of queueing: it shares its workers among all requests, and with `n` times too many
    /// it gets through `n` to this power times less. At 1, twice the load halves its throughput.
    pub thrash: Option<f64>,
}

impl Default for Server {
    fn default() -> Server {
        Server {
            ttl: Span::secs(60),
            latency: Span(300),
            spread: 0.1,
            workers: 256,
            backlog: 4096,
            thrash: None,
        }
    }
}

/// The origin at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OriginLoad {
    /// Requests that have a worker.
    pub running: u32,
    /// Requests that wait for one.
    pub queued: u32,
    /// How long the last request to end had taken, its time in the queue included.
    pub latency: Span,
}

type Script = Box<dyn FnMut(&Fetch, &mut Page)>;

pub(super) struct Origin {
    server: Cell<Server>,
    pub(super) health: Cell<Health>,
    pub(super) script: RefCell<Script>,
    queue: RefCell<BTreeMap<u64, oneshot::Sender<()>>>,
    running: Cell<u32>,
    /// While it thrashes: the microseconds of work that any one request has got, and when each is done by that clock.
    worked: Cell<i64>,
    sharing: RefCell<BTreeMap<(i64, u64), oneshot::Sender<()>>>,
    latency: Cell<Span>,
}

impl Origin {
    pub(super) fn new(server: Server) -> Origin {
        let (health, queue, running, worked, sharing, latency) = Default::default();
        let script = RefCell::new(Box::new(|_: &Fetch, _: &mut Page| {}) as Script);
        Origin { server: Cell::new(server), health, script, queue, running, worked, sharing, latency }
    }

    pub(super) fn load(&self) -> OriginLoad {
        let queued = self.queue.borrow().len() as u32;
        OriginLoad { running: self.running.get(), queued, latency: self.latency.get() }
    }

    pub(super) fn set_server(&self, server: Server) {
        self.server.set(server);
        self.start_workers();
    }

    fn start_workers(&self) {
        let Server { workers, thrash, .. } = self.server.get();
        while (self.running.get() < workers || thrash.is_some())
            && let Some((_, turn)) = self.queue.borrow_mut().pop_first()
        {
            self.running.update(|running| running + 1);
            _ = turn.send(());
        }
    }
}

/// A place in the queue, and then a worker.
struct Seat<'a>(&'a Origin, u64);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let Seat(origin, number) = self;
        if origin.queue.borrow_mut().remove(number).is_none() {
            origin.running.update(|running| running - 1);
            origin.start_workers();
        }
    }
}

impl Fleet {
    /// Sends `fetch` to the origin, which stops work on it if the receiver is dropped or its `owner` is cut off.
    pub(super) fn fetch(self: &Rc<Self>, mut fetch: Fetch, owner: Rc<Owner>) -> oneshot::Receiver<Fetched> {
        let (fleet, (mut sender, receiver)) = (self.clone(), oneshot::channel());
        self.spawn(async move {
            fetch.number = fleet.totals.borrow().origin_fetches;
            let fetch = Rc::new(fetch);
            fleet.emit(Event::FetchStarted(fetch.clone()));
            let cut_off = async {
                while fleet.now() < owner.cut_off.get() {
                    fleet.executor.sleep(Span::secs(1)).await;
                }
            };
            let page = match select(pin!(fleet.answer(&fetch)), select(sender.cancellation(), pin!(cut_off)))
                .await
            {
                Either::Left((page, _)) => Some(page),
                Either::Right(_) => None,
            };
            let latency = fleet.now() - fetch.arrived;
            fleet.origin.latency.set(latency);
            fleet.emit(Event::FetchEnded { fetch, latency, status: page.as_ref().map(|page| page.status) });
            drop(page.map(|page| sender.send(page.send(&fleet.executor))));
        });
        receiver
    }

    async fn answer(self: &Rc<Self>, fetch: &Fetch) -> Page {
        let origin = &self.origin;
        let (server, load) = (origin.server.get(), origin.load());
        if load.running >= server.workers && load.queued >= server.backlog {
            let mut refusal = Page::usual(fetch, server, Span::ZERO);
            refusal.fail();
            return refusal;
        }
        let (turn, my_turn) = oneshot::channel();
        origin.queue.borrow_mut().insert(fetch.number, turn);
        let _seat = Seat(origin, fetch.number);
        origin.start_workers();
        _ = my_turn.await;

        // The page is read as the work starts, which gives a purge the longest time to race it.
        let server = origin.server.get();
        let latency = server.latency.times(1.0 + server.spread * (2.0 * self.uniform() - 1.0));
        let mut page = Page::usual(fetch, server, latency);
        origin.script.borrow_mut()(fetch, &mut page);
        match origin.health.get() {
            Health::Up => {}
            Health::Failing => page.fail(),
            Health::Hanging => {
                // Long enough for a fill to give up. Requests that skip the cache have no time-out of their own.
                page.latency = self.config.settings.origin().timeout.times(2.0);
                page.fail();
            }
        }
        match server.thrash {
            Some(thrash) => _ = self.share_workers(fetch.number, page.latency, thrash).await,
            None => self.executor.sleep(page.latency).await,
        }
        page
    }

    /// Ends when a request has got `work` from an origin that thrashes.
    fn share_workers(self: &Rc<Self>, number: u64, work: Span, thrash: f64) -> oneshot::Receiver<()> {
        let ((done, is_done), fleet) = (oneshot::channel(), self.clone());
        let mut sharing = self.origin.sharing.borrow_mut();
        sharing.insert((self.origin.worked.get() + work.0 * 1000, number), done);
        if sharing.len() == 1 {
            self.spawn(async move {
                let Origin { server, running, worked, sharing, .. } = &fleet.origin;
                while !sharing.borrow().is_empty() {
                    fleet.executor.sleep(Span(1)).await;
                    let share = (f64::from(server.get().workers) / f64::from(running.get())).min(1.0);
                    worked.update(|worked| worked + (1000.0 * libm::pow(share, 1.0 + thrash)).ceil() as i64);
                    let unfinished = sharing.borrow_mut().split_off(&(worked.get() + 1, 0));
                    sharing.replace(unfinished).into_values().for_each(|done| _ = done.send(()));
                }
            });
        }
        is_done
    }
}
