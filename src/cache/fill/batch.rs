//! Several fills in step: one call to each shard for their leases, one slot, one fetch, and one call to publish.
//!
//! A fill that is dropped on the way ends its flight, and whoever waits for it then tries for that key alone.

use super::{Fill, Grant, State};
use crate::{
    cache::{Cache, read::Read},
    flight::{Answer, Delivery, Flight, Source, Variant, count},
    gate::Purpose,
    model::{Audience, Cause, Ending, Failure},
    platform::{Blob, Body, Runtime, Store, Task, alongside, join_all, within},
    protocol::{AcquireMany, BATCH_BYTES, HEARTBEAT, LEASE, Lease, Name, Publish, PublishMany, RenewMany},
};
use futures_util::future::join;
use std::{collections::BTreeMap, rc::Rc};

/// How often a batch asks a shard for a key that others keep taking.
const ROUNDS: usize = 8;

/// Fetches for several of a call's lookups, given by their places, and gives their answers in that order.
pub type FetchMany = Rc<dyn Fn(Vec<usize>) -> Task<'static, Result<Vec<Result<Answer, Failure>>, Failure>>>;

struct Member {
    fill: Fill,
    /// Its place among the call's lookups.
    place: usize,
    /// The version of an entry that the shard has sent, and that would not do.
    rejected: u64,
    /// Its shard's lease. With no shard to ask, it makes its own when the fetch starts.
    lease: Option<Lease>,
}

/// A fetched member, and any outage.
type Delivered = (Member, Delivery, Option<Failure>);

/// Fills that share an origin and a time-out, before they start.
#[derive(Default)]
pub(in crate::cache) struct Batch(Vec<Member>);

impl Batch {
    pub(in crate::cache) fn add(
        &mut self,
        place: usize,
        read: &Rc<Read>,
        (variant, source): (Variant, Rc<dyn Source>),
        purpose: Purpose,
    ) -> Rc<Flight> {
        let fill = Fill::new(read, variant, source, purpose);
        let flight = fill.leader.flight.clone();
        self.0.push(Member { fill, place, rejected: 0, lease: None });
        flight
    }

    /// Runs the fills in a task of their own.
    pub(in crate::cache) fn start(self, fetch: FetchMany) {
        let Some(Member { fill, .. }) = self.0.first() else { return };
        let (cache, runtime) = (fill.read.cache.clone(), fill.read.runtime.clone());
        let flights: Vec<_> = self.0.iter().map(|member| Rc::downgrade(&member.fill.leader.flight)).collect();
        runtime.clone().spawn(Box::pin(async move {
            let stay_alive = async {
                loop {
                    runtime.sleep(HEARTBEAT).await;
                    flights
                        .iter()
                        .filter_map(|it| it.upgrade())
                        .for_each(|it| it.keep_until(runtime.now() + LEASE));
                }
            };
            alongside(Run { cache: &cache, runtime: &runtime, fetch }.run(self.0), stay_alive).await;
        }));
    }
}

struct Run<'a> {
    cache: &'a Rc<Cache>,
    runtime: &'a Runtime,
    fetch: FetchMany,
}

fn by_shard<T>(items: impl IntoIterator<Item = T>, shard: impl Fn(&T) -> Name) -> BTreeMap<Name, Vec<T>> {
    let mut shards = BTreeMap::<_, Vec<T>>::new();
    items.into_iter().for_each(|item| shards.entry(shard(&item)).or_default().push(item));
    shards
}

impl Run<'_> {
    async fn run(&self, members: Vec<Member>) {
        let states = join_all(members.iter().map(|member| member.fill.search())).await;
        let (mut granted, mut shielded) = (Vec::new(), Vec::new());
        for (member, state) in members.into_iter().zip(states) {
            match state {
                State::Admit => granted.push(member),
                State::Lease(_) => shielded.push(member),
                _ => {}
            }
        }
        self.cache.await_purges(self.runtime).await;
        let shards = by_shard(shielded, |member| member.fill.shard).into_values();
        let (lent, busy): (Vec<_>, Vec<_>) =
            join_all(shards.map(|members| self.lease(members, false))).await.into_iter().unzip();
        granted.extend(lent.into_iter().flatten());
        granted.sort_by_key(|member| member.place);
        join(self.load(granted), join_all(busy.into_iter().map(|busy| self.follow(busy)))).await;
    }

    /// Waits for the keys of one shard that others are fetching, and fetches any that they give up.
    async fn follow(&self, mut busy: Vec<Member>) {
        for _ in 0..ROUNDS {
            let lent;
            (lent, busy) = self.lease(busy, true).await;
            self.load(lent).await;
        }
    }

    /// Asks one shard, and gives the members to fetch, and those that others are fetching.
    async fn lease(&self, mut members: Vec<Member>, mut waits: bool) -> (Vec<Member>, Vec<Member>) {
        let (mut lent, mut busy, asked) = (Vec::new(), Vec::new(), self.runtime.now());
        while let Some(Member { fill: Fill { shard, leader, read, .. }, .. }) = members.first() {
            let asks = members.iter().map(|member| member.fill.ask(member.rejected, 0)).collect();
            let ask = AcquireMany { asks, waits: std::mem::take(&mut waits) };
            let left = leader.started + read.lookup.timeout.times(2.0) + HEARTBEAT - self.runtime.now();
            let call = self.cache.client.call(self.runtime, *shard, &ask, Body::default());
            let (replies, mut bodies) = match within(&**self.runtime, left, call).await {
                Some(Ok((replies, Body::Whole(bodies)))) => (replies, bodies),
                // The shard is down, so nobody else can be told that these are being fetched.
                Some(Err(fault)) if !fault.overloaded => {
                    lent.append(&mut members);
                    break;
                }
                Some(_) => break,
                None => {
                    refuse(&members, &Ending::Failed(Failure::new(Cause::Timeout), Audience::Anonymous));
                    break;
                }
            };
            let take = |(member, reply): (Member, Option<(_, usize)>)| {
                let reply = reply.map(|(reply, length)| (reply, self.cut(&mut bodies, length)));
                async move {
                    let Some((reply, body)) = reply else { return (member, None) };
                    let state = match member.fill.acquired(reply, Body::Whole(body), asked).await {
                        Ok(State::Receive(delivery)) => Ok(member.fill.receive(delivery).await),
                        state => state,
                    };
                    (member, Some(state))
                }
            };
            for (member, state) in join_all(members.drain(..).zip(replies).map(take)).await {
                match state {
                    None => busy.push(member),
                    Some(Err(rejected)) => members.push(Member { rejected, ..member }),
                    Some(Ok(State::Fetch(Grant::Lent(lease)))) => {
                        lent.push(Member { lease: Some(lease), ..member })
                    }
                    Some(Ok(_)) => {}
                }
            }
        }
        (lent, busy)
    }

    /// Takes the next body off a message. It is a copy, since a part would keep the whole message in memory.
    fn cut(&self, bodies: &mut Blob, length: usize) -> Blob {
        let body = self.runtime.join(&[bodies.slice(0..length)]);
        *bodies = bodies.slice(length..usize::MAX);
        body
    }

    /// Fetches for `members`, and commits the results.
    async fn load(&self, members: Vec<Member>) {
        let leases = members.iter().filter_map(|member| Some((member.fill.shard, member.lease?)));
        let leases = by_shard(leases, |(shard, _)| *shard);
        let renew = async {
            loop {
                self.runtime.sleep(HEARTBEAT).await;
                for (shard, leases) in &leases {
                    self.cache.client.tell(
                        self.runtime,
                        *shard,
                        RenewMany(leases.iter().map(|it| it.1).collect()),
                    );
                }
            }
        };
        let work = async {
            let (lent, own): (Vec<_>, Vec<_>) =
                self.fetch(members).await.into_iter().partition(|it| it.0.lease.is_some());
            let own = own.into_iter().map(async |(Member { fill, .. }, delivery, outage)| {
                fill.commit(
                    Grant::Own { lease: fill.own_lease(), permit: None, _fallback: None },
                    delivery,
                    outage,
                )
                .await
            });
            let shards = by_shard(lent, |it| it.0.fill.shard).into_iter();
            join(join_all(own), join_all(shards.map(|(shard, lent)| self.publish(shard, lent)))).await;
        };
        alongside(work, renew).await;
    }

    async fn fetch(&self, members: Vec<Member>) -> Vec<Delivered> {
        let Some(Member { fill: Fill { read, purpose, .. }, .. }) = members.first() else {
            return Vec::new();
        };
        let (Run { cache, runtime, .. }, lookup) = (self, &read.lookup);
        let admission = lookup.admission(*purpose);
        let is_alone = members.iter().any(|member| member.lease.is_none());
        let permits = async {
            let fallback = cache.gates.enter_alone(runtime, admission.as_ref().filter(|_| is_alone)).await?;
            Ok((cache.gates.enter(runtime, admission.as_ref()).await?, fallback))
        };
        let permits = match permits.await {
            Ok(permits) => permits,
            Err(refusal) => {
                // A refusal says nothing about the keys, so others who wait at the shards try for themselves.
                refuse(&members, &Ending::refused(refusal, *purpose == Purpose::Client));
                return members.into_iter().map(|member| (member, Ending::Again.into(), None)).collect();
            }
        };
        cache.await_purges(runtime).await;
        // Each entry must know only of the purges from before the fetch.
        let fetches: Vec<_> = members
            .iter()
            .map(|Member { fill, lease, .. }| fill.fetch_under(&lease.unwrap_or_else(|| fill.own_lease())))
            .collect();
        let (sent, places) = (runtime.now(), members.iter().map(|member| member.place).collect());
        let answers = within(&***runtime, lookup.timeout, (self.fetch)(places)).await;
        let answers = answers.unwrap_or_else(|| Err(Failure::new(Cause::Timeout)));
        count(runtime, &cache.telemetry, lookup, lookup.label("fill"), answers.as_ref().err(), sent);
        permits.0.iter().for_each(|permit| permit.answered(runtime, answers.as_ref().err()));
        drop(permits);
        let answers =
            answers.unwrap_or_else(|failure| members.iter().map(|_| Err(failure.clone())).collect());
        let deliveries = fetches
            .into_iter()
            .zip(answers)
            .map(|(it, answer)| it.deliver(runtime, &cache.flights, sent, answer));
        let deliveries = join_all(deliveries).await;
        members
            .into_iter()
            .zip(deliveries)
            .map(|(member, (delivery, outage))| (member, delivery, outage))
            .collect()
    }

    /// Ends the flights of one shard's members, here and there.
    async fn publish(&self, shard: Name, lent: Vec<Delivered>) {
        let (mut publishes, journal) = (Vec::new(), self.cache.last_purge());
        let mut landings = Vec::new();
        for (Member { fill, lease, .. }, Delivery { ending, own, body }, outage) in lent {
            let bytes = if let Body::Whole(bytes) = &body { bytes.clone() } else { Blob::default() };
            publishes.extend(lease.map(|lease| {
                (
                    Publish {
                        lease,
                        ending: ending.clone(),
                        outage,
                        status: own.as_ref().map(|own| own.status),
                    },
                    bytes,
                )
            }));
            let delivery = Delivery { ending: ending.amended(|meta| meta.unpublished = true), own, body };
            landings.push(async move { (fill.land(delivery, None, journal, true).await, fill) });
        }
        let (stored, landed) = join(self.send(shard, publishes), join_all(landings)).await;
        join_all(landed.into_iter().zip(stored).map(async |((kept, fill), is_stored)| {
            kept.iter().for_each(|(_, cached)| cached.is_unpublished.set(!is_stored));
            fill.share(kept, &[Store::DataCentre]).await
        }))
        .await;
    }

    /// Says of each entry whether the shard has stored it.
    async fn send(&self, shard: Name, publishes: Vec<(Publish, Blob)>) -> Vec<bool> {
        let (mut stored, mut publishes) = (Vec::new(), publishes.into_iter().peekable());
        while publishes.peek().is_some() {
            let (mut heads, mut bodies, mut size) = (Vec::new(), Vec::new(), 0);
            while let Some((publish, body)) = publishes.next_if(|_| size < BATCH_BYTES) {
                size += body.len();
                heads.push((publish, body.len()));
                bodies.push(body);
            }
            let (total, body) = (stored.len() + heads.len(), Body::Whole(self.runtime.join(&bodies)));
            let reply = self.cache.client.call(self.runtime, shard, &PublishMany(heads), body).await;
            stored.extend(reply.map(|(stored, _)| stored).unwrap_or_default());
            stored.resize(total, false);
        }
        stored
    }
}

fn refuse(members: &[Member], ending: &Ending) {
    for Member { fill, .. } in members {
        fill.end(ending.clone());
    }
}
