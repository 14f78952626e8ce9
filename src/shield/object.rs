//! One object: reads a message, passes it to the role that it is for, and sends the reply.

use super::{
    ObjectMemory, counter, journal::Keeper, relay::Relay, replica::Replica, shard::Shard, totals::Totals,
};
use crate::{
    flight::{Ask, Lookup, Source, send},
    gate,
    model::Telemetry,
    platform::{Blob, Body, Chunks, Fault, Handoff, IS_COMPLETE, Runtime, Storage, Task, join_all},
    protocol::{
        Acquire, AcquireMany, Add, Assemble, Call, Client, CountConnections, Follow, HEARTBEAT, Hold,
        Inspect, Invalidate, LEASE, Name, Peek, Ping, Preamble, Probe, Probed, Publish, PublishMany, Purge,
        Push, Put, ReadTop, Renew, RenewMany, Report, Subscribe, Sum, Sweep, Unmark, wire,
    },
    settings::Settings,
};
use futures_util::FutureExt;
use std::{cell::OnceCell, marker::PhantomData, rc::Rc};

/// Turns a [portable](Source::portable) request back into one that this object can send.
pub type Sources = Box<dyn Fn(&[u8]) -> Option<(Lookup, Rc<dyn Source>)>>;

/// What every role works with.
pub(super) struct Context {
    pub(super) runtime: Runtime,
    pub(super) storage: Rc<dyn Storage>,
    pub(super) settings: Rc<Settings>,
    pub(super) telemetry: Rc<Telemetry>,
    pub(super) client: Rc<Client>,
    pub(super) memory: Rc<ObjectMemory>,
    pub(super) sources: Sources,
    pub(super) seed: u64,
}

type Outcome = Result<(Vec<u8>, Body), Fault>;

/// The way back to the caller of a `C`. A role may reply and go on working; the first reply stands.
pub(super) struct Responder<C>(Rc<Handoff<Outcome>>, PhantomData<C>);

impl<C: Call> Responder<C> {
    /// One for a call that is part of another. See [`take`](Responder::take).
    pub(super) fn new() -> Responder<C> {
        Responder(Rc::default(), PhantomData)
    }

    /// The reply, if it has been sent.
    pub(super) fn take(&self) -> Option<(C::Reply, Body)> {
        let (reply, body) = self.0.try_take()?.ok()?;
        Some((wire::decode(&reply).ok()?, body))
    }

    pub(super) fn send(&self, reply: C::Reply, body: Body) {
        self.0.give(Ok((wire::encode(&reply), body)));
    }

    pub(super) fn has_sent(&self) -> bool {
        self.0.is_given()
    }
}

/// The state of one Durable Object. Everything in memory may be lost at any moment.
pub struct Object {
    context: Rc<Context>,
    shard: Shard,
    replica: OnceCell<Replica>,
    gate: OnceCell<gate::Keeper>,
    relay: OnceCell<Rc<Relay>>,
    journal: OnceCell<Rc<Keeper>>,
    totals: OnceCell<Totals>,
}

impl Object {
    /// Starts an object. As a shard, it keeps at most `shard_bytes` in `storage`. `seed` must differ from object to object.
    pub fn new(
        (runtime, storage): (Runtime, Rc<dyn Storage>),
        settings: Rc<Settings>,
        (memory, shard_bytes): (Rc<ObjectMemory>, u64),
        sources: Sources,
        seed: u64,
    ) -> Rc<Object> {
        let telemetry = Rc::<Telemetry>::default();
        let client = Client::new(settings.clone(), telemetry.clone());
        let context =
            Rc::new(Context { runtime, storage, settings, telemetry, client, memory, sources, seed });
        let (replica, gate, relay, journal, totals) = Default::default();
        Rc::new(Object {
            shard: Shard::new(context.clone(), shard_bytes),
            context,
            replica,
            gate,
            relay,
            journal,
            totals,
        })
    }

    /// Answers one message, at once: with the reply if that took no waiting, and else with a stream that leads to it.
    /// The work goes on even if the caller leaves.
    pub fn handle(self: &Rc<Self>, message: Body) -> Body {
        let (object, outcome) = (self.clone(), Rc::<Handoff<Outcome>>::default());
        let waiting = Waiting { context: self.context.clone(), outcome: outcome.clone(), reply: None };
        let mut work = Box::pin(async move {
            if let Err(fault) = object.dispatch(message, &outcome).await {
                outcome.give(Err(fault));
            }
        });
        if (&mut work).now_or_never().is_none() {
            self.context.runtime.spawn(work);
        }
        match waiting.outcome.try_take() {
            Some(outcome) => self.context.reply(outcome),
            None => Body::Stream(Box::new(waiting)),
        }
    }

    async fn dispatch(&self, message: Body, outcome: &Rc<Handoff<Outcome>>) -> Result<(), Fault> {
        let Context { runtime, storage, .. } = &*self.context;
        let (head, body) = wire::read(runtime, message, LEASE).await?;
        let ((name, label), request) = wire::split::<(Name, String)>(&head)?;
        // Each arm decodes its own request, and must give that request's type of reply.
        macro_rules! calls {
            ($($call:ty, $request:pat $(if $linked:expr)? => $reply:expr;)*) => {
                match label.as_str() {
                    $(<$call>::LABEL $(if $linked)? => {
                        let $request: $call = wire::decode(request)?;
                        let reply: <$call as Call>::Reply = $reply;
                        wire::encode(&reply)
                    })*
                    _ => return Err(Fault::new(format!("this object knows no call {label:?}"))),
                }
            };
        }
        if label == Acquire::LABEL {
            let (ask, responder): (Acquire, _) =
                (wire::decode(request)?, Responder(outcome.clone(), PhantomData));
            return match name == ask.shard {
                true => self.shard.acquire(ask, &responder).await,
                false => {
                    self.replica
                        .get_or_init(|| Replica::new(self.context.clone()))
                        .acquire(ask, &responder)
                        .await
                }
            };
        }
        if IS_COMPLETE && label == AcquireMany::LABEL {
            let responder = Responder(outcome.clone(), PhantomData);
            return self.shard.acquire_many(wire::decode(request)?, &responder).await;
        }
        if IS_COMPLETE && label == Peek::LABEL {
            return self.shard.peek(wire::decode(request)?, &Responder(outcome.clone(), PhantomData));
        }
        if IS_COMPLETE && label == Assemble::LABEL {
            let Assemble { request, journal, needs_trial } = wire::decode(request)?;
            let body =
                async { (self.context.sources)(&request)?.1.assemble(journal, needs_trial).await }.await;
            Responder::<Assemble>(outcome.clone(), PhantomData)
                .send(body.is_some(), body.unwrap_or_default());
            return Ok(());
        }
        let reply = calls! {
            RenewMany, RenewMany(leases) if IS_COMPLETE => leases.into_iter().for_each(|lease| self.shard.renew(lease));
            PublishMany, publishes if IS_COMPLETE => self.shard.publish_many(publishes, body).await?;
            Put, put if IS_COMPLETE => self.shard.put(put, body).await?;
            Renew, Renew(lease) => self.shard.renew(lease);
            Publish, publish => self.shard.publish(publish, body).await;
            Unmark, Unmark(id) => self.shard.unmark(id);
            Invalidate, invalidate => self.shard.invalidate(invalidate).await?;
            Sweep, Sweep(records) => self.shard.entries.sweep(&records, runtime.now())?;
            Inspect, Inspect(address) if IS_COMPLETE => self.shard.inspect(address)?;
            gate::Request, request => self.gate().handle(runtime, request).await;
            Follow, Follow(after) => match name {
                Name::Journal => self.journal()?.news(after),
                relay => self.relay(relay)?.follow(after).await?,
            };
            Push, push => self.relay(name)?.take(push)?;
            Subscribe, subscribe => self.journal()?.subscribe(subscribe)?;
            Purge, purge => self.journal()?.purge(purge).await?;
            Report, report => self.totals()?.add(report)?;
            ReadTop, ReadTop if IS_COMPLETE => self.totals()?.top();
            Probe, Probe(request) if IS_COMPLETE => self.context.probe(request).await;
            CountConnections, CountConnections if IS_COMPLETE => self.context.count_connections().await?;
            Hold, Hold if IS_COMPLETE => runtime.now();
            Add, Add { batch, increments } if IS_COMPLETE => counter::add(&**storage, batch, increments, runtime.now())?;
            Sum, Sum(name) if IS_COMPLETE => counter::value(&**storage, &name)?;
            Ping, Ping => ();
        };
        outcome.give(Ok((reply, Body::default())));
        Ok(())
    }

    /// Its clock and its bindings.
    pub fn runtime(&self) -> &Runtime {
        &self.context.runtime
    }

    /// Its role as a gate.
    pub fn gate(&self) -> &gate::Keeper {
        self.gate.get_or_init(|| gate::Keeper::new(self.context.storage.clone()))
    }

    fn relay(&self, name: Name) -> Result<&Rc<Relay>, Fault> {
        opened(&self.relay, || Relay::open(self.context.clone(), name))
    }

    fn journal(&self) -> Result<&Rc<Keeper>, Fault> {
        opened(&self.journal, || Keeper::open(self.context.clone()))
    }

    fn totals(&self) -> Result<&Totals, Fault> {
        opened(&self.totals, || Totals::open(self.context.clone()))
    }

    /// Does what is left over, and clears what has expired. An object with nothing left sets no further alarm.
    pub fn alarm(&self) -> Result<(), Fault> {
        let Context { runtime, storage, .. } = &*self.context;
        self.totals.get().map_or(Ok(()), Totals::save)?;
        if Keeper::has_relays(&**storage)? {
            self.journal()?.push_to_all();
        }
        self.shard.entries.clear_expired(runtime.now())?;
        counter::forget_old_ids(&**storage, runtime.now())
    }
}

fn opened<T>(cell: &OnceCell<T>, open: impl FnOnce() -> Result<T, Fault>) -> Result<&T, Fault> {
    match cell.get() {
        Some(role) => Ok(role),
        None => open().map(|role| cell.get_or_init(|| role)),
    }
}

impl Context {
    /// The caller holds the slot at the gate.
    async fn probe(&self, request: Option<Vec<u8>>) -> Probed {
        let (Context { runtime, telemetry, sources, .. }, mut answer) = (self, None);
        let now = runtime.now();
        if let Some((lookup, source)) = request.and_then(|request| sources(&request)) {
            let lookup = Lookup { timeout: Probe::TIMEOUT, ..lookup };
            let result = send(runtime, telemetry, &lookup, &*source, Ask::Alone, "probe").await;
            answer = Some((result.map(|it| it.origin_status).map_err(|it| it.cause), runtime.now() - now));
        }
        Probed { now, answer }
    }

    /// A call that had to wait for a connection is answered a whole hold after the first.
    async fn count_connections(&self) -> Result<usize, Fault> {
        let hold = |_| self.client.ask(&self.runtime, Name::Journal, &Hold);
        let times: Vec<_> =
            join_all((0..CountConnections::CALLS).map(hold)).await.into_iter().collect::<Result<_, _>>()?;
        Ok(times
            .iter()
            .filter(|time| times.iter().all(|other| **time < *other + Hold::FOR.times(0.9)))
            .count())
    }

    /// The object's own counts travel with each reply.
    fn reply(&self, outcome: Outcome) -> Body {
        let error = outcome.as_ref().err().map(|fault| fault.message.clone());
        let (reply, body) = outcome.unwrap_or_default();
        let preamble: Preamble = (self.telemetry.take(), self.telemetry.take_top(), error);
        wire::write(&self.runtime, &[wire::encode(&preamble), reply].concat(), body)
    }
}

/// Heartbeats, and then the reply.
struct Waiting {
    context: Rc<Context>,
    outcome: Rc<Handoff<Outcome>>,
    reply: Option<Body>,
}

impl Chunks for Waiting {
    fn next(&mut self) -> Task<'_, Result<Option<Blob>, String>> {
        Box::pin(async {
            if self.reply.is_none() {
                let Some(outcome) = self.outcome.take(&*self.context.runtime, HEARTBEAT).await else {
                    return Ok(Some(wire::heartbeat()));
                };
                self.reply = Some(self.context.reply(outcome));
            }
            match self.reply.get_or_insert_default() {
                Body::Whole(whole) => Ok(Some(std::mem::take(whole)).filter(|whole| !whole.is_empty())),
                Body::Stream(chunks) => chunks.next().await,
            }
        })
    }
}
