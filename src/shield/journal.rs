//! The `journal` object: numbers purges, pushes them to the relays, and keeps the journal bounded.
//!
//! | Row | Holds |
//! |---|---|
//! | `relays` | Each relay that has subscribed, and until when |
//! | `layouts` | Each layout of shards that the deployment has had, the current one last |

use super::{log::Log, object::Context};
use crate::{
    model::{Id, Journal, MAX_MARKS, Mark},
    platform::{Bell, Fault, Storage, Write, join_all},
    policy::{Span, Time},
    protocol::{HEARTBEAT, Name, PROTOCOL, Purge, Push, Subscribe, Sweep},
};
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

/// How long a relay that subscribes is sent every purge. A region that is idle for longer waits for the journal once.
pub(super) const SUBSCRIPTION: Span = Span::secs(3600);

#[derive(Clone, Copy)]
struct Subscriber {
    relay: Name,
    /// The last purge that it is known to have, or `None` after a restart.
    head: Option<u64>,
    until: Time,
    is_pushing: bool,
}

pub(super) struct Keeper {
    context: Rc<Context>,
    log: RefCell<Log>,
    subscribers: RefCell<Vec<Subscriber>>,
    pushed: Bell,
    is_trimming: Cell<bool>,
}

impl Keeper {
    pub(super) fn open(context: Rc<Context>) -> Result<Rc<Keeper>, Fault> {
        let storage = &context.storage;
        let relays: Vec<(Name, Time)> =
            storage.row("relays")?.and_then(|row| row.decode(PROTOCOL)).unwrap_or_default();
        let subscriber = |(relay, until)| Subscriber { relay, head: None, until, is_pushing: false };
        let keeper = Rc::new(Keeper {
            log: Log::open(storage.clone())?.into(),
            subscribers: RefCell::new(relays.into_iter().map(subscriber).collect()),
            pushed: Bell::default(),
            is_trimming: Cell::default(),
            context,
        });
        keeper.note_layout().map(|()| keeper)
    }

    pub(super) fn has_relays(storage: &dyn Storage) -> Result<bool, Fault> {
        Ok(storage.row("relays")?.is_some())
    }

    /// A new layout of shards starts empty. An old one that comes back still has its entries, and has missed every
    /// write since, so they are purged.
    fn note_layout(self: &Rc<Self>) -> Result<(), Fault> {
        let Context { storage, settings, .. } = &*self.context;
        let mut layouts: Vec<Id> = storage.row("layouts")?.and_then(|row| row.decode(1)).unwrap_or_default();
        let layout = Name::layout(settings);
        if layouts.last() == Some(&layout) {
            return Ok(());
        }
        if let Some(earlier) = layouts.iter().position(|other| *other == layout) {
            layouts.remove(earlier);
            self.append(vec![Mark::Everything], false)?;
        }
        layouts.push(layout);
        storage.write(vec![Write::put("layouts", 1, &layouts, None)])
    }

    fn head(&self) -> u64 {
        self.log.borrow().journal.span().1
    }

    pub(super) fn news(&self, after: u64) -> Journal {
        self.log.borrow().journal.news(after)
    }

    pub(super) fn subscribe(&self, Subscribe { relay, after }: Subscribe) -> Result<Journal, Fault> {
        let (now, mut subscribers) = (self.context.runtime.now(), self.subscribers.borrow_mut());
        // The reply may be lost, so the relay is not yet known to have the news in it.
        if !subscribers.iter().any(|it| it.relay == relay && it.until >= now + SUBSCRIPTION) {
            subscribers.retain(|it| it.relay != relay && now < it.until);
            // Twice as long as promised, so that most renewals need no write.
            subscribers.push(Subscriber {
                relay,
                head: Some(after),
                until: now + SUBSCRIPTION.times(2.0),
                is_pushing: false,
            });
            let relays: Vec<_> = subscribers.iter().map(|it| (it.relay, it.until)).collect();
            self.context.storage.write(vec![Write::put("relays", PROTOCOL, &relays, None)])?;
        }
        Ok(self.news(after))
    }

    /// Adds a purge, and returns once every relay that is up has it. So `purge_lag` need not cover the way there.
    pub(super) async fn purge(
        self: &Rc<Self>,
        Purge { marks, soft, after }: Purge,
    ) -> Result<Journal, Fault> {
        let Context { runtime, client, .. } = &*self.context;
        if marks.len() > MAX_MARKS {
            return Err(Fault::new(format!("one purge can name at most {MAX_MARKS} things")));
        }
        self.append(marks, soft)?;
        let (news, deadline) = (self.news(after), runtime.now() + HEARTBEAT);
        let is_awaited = |it: &Subscriber| {
            it.is_pushing && it.head < Some(news.span().1) && client.is_up(runtime, it.relay)
        };
        while runtime.now() < deadline && self.subscribers.borrow().iter().any(is_awaited) {
            self.pushed.wait(&**runtime, deadline - runtime.now()).await;
        }
        Ok(news)
    }

    fn append(self: &Rc<Self>, marks: Vec<Mark>, soft: bool) -> Result<(), Fault> {
        let runtime = &self.context.runtime;
        self.log.borrow_mut().append(marks, soft, runtime.now().0.max(0) as u64)?;
        self.push_to_all();
        if self.log.borrow().journal.is_overfull() && !self.is_trimming.replace(true) {
            let keeper = self.clone();
            runtime.spawn(Box::pin(async move {
                if let Err(fault) = keeper.trim().await {
                    keeper.context.telemetry.failure(&*keeper.context.runtime, "storage", &fault.message);
                }
                keeper.is_trimming.set(false);
            }));
        }
        Ok(())
    }

    /// Sends the news to each relay that may lack it. An alarm tries again if a push fails or this object restarts.
    pub(super) fn push_to_all(self: &Rc<Self>) {
        let (Context { runtime, storage, .. }, head) = (&*self.context, self.head());
        let is_behind = |it: &&mut Subscriber| runtime.now() < it.until && it.head < Some(head);
        for subscriber in self.subscribers.borrow_mut().iter_mut().filter(is_behind) {
            storage.wake_by(runtime.now() + HEARTBEAT);
            if !std::mem::replace(&mut subscriber.is_pushing, true) {
                runtime.spawn(Box::pin(self.clone().push(subscriber.relay, subscriber.head.unwrap_or(head))));
            }
        }
    }

    /// One push at a time goes to each relay, with everything since the last.
    async fn push(self: Rc<Self>, relay: Name, mut after: u64) {
        let Context { runtime, client, .. } = &*self.context;
        loop {
            let head = client.ask(runtime, relay, &Push { after, news: self.news(after) }).await.ok();
            let is_pushing = head.is_some_and(|head| head < self.head());
            for subscriber in self.subscribers.borrow_mut().iter_mut().filter(|it| it.relay == relay) {
                (subscriber.head, subscriber.is_pushing) = (head.or(subscriber.head), is_pushing);
            }
            self.pushed.ring();
            let Some(head) = head.filter(|_| is_pushing) else { return };
            after = head;
        }
    }

    /// Drops the oldest records, once the shards have them. A shard that misses its sweep can no longer vouch for its
    /// older entries, which costs fetches and never revives one.
    async fn trim(&self) -> Result<(), Fault> {
        let Context { runtime, client, settings, .. } = &*self.context;
        loop {
            let Some(old) = self.log.borrow().journal.overflow() else { return Ok(()) };
            let (floor, sweep) = (old.span().1, Sweep(old));
            // An object has six connections, and a call that waited for one would be taken for a hung shard.
            for shards in Name::all_shards(settings).chunks(4) {
                join_all(shards.iter().map(|shard| client.ask(runtime, *shard, &sweep))).await;
            }
            self.log.borrow_mut().trim(floor)?;
        }
    }
}
