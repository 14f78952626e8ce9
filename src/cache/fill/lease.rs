//! The fill's call to the shard, straight or through a replica.

use super::{Fill, Grant, Read, State};
use crate::{
    flight::Delivery,
    model::{Audience, Cause, Ending, Entry, Failure, Meta},
    platform::{Body, within},
    policy::Time,
    protocol::{Acquire, Acquired, Admission, HEARTBEAT, Name},
};
use std::rc::Rc;

impl Fill {
    pub(super) async fn lease(&self, replicas: u32) -> State {
        let Read { cache, runtime, lookup, .. } = &*self.read;
        cache.await_purges(runtime).await;
        let (mut rejected, asked) = (self.read.rejected.get(), runtime.now());
        loop {
            let ask = self.ask(rejected, replicas);
            // The fill that is waited for may queue for as long as it may then take.
            let left = self.leader.started + lookup.timeout.times(2.0) + HEARTBEAT - runtime.now();
            let call = cache.client.call(runtime, self.entrance(replicas), &ask, Body::default());
            let (reply, body) = match within(&**runtime, left, call).await {
                Some(Ok(reply)) => reply,
                Some(Err(fault)) if fault.overloaded => return self.spread_out(replicas).await,
                Some(Err(_)) if replicas > 0 => return State::Lease(0),
                // The next flight knows that the shard is down.
                Some(Err(_)) => return State::Done,
                None => return self.end(Ending::Failed(Failure::new(Cause::Timeout), Audience::Anonymous)),
            };
            match self.acquired(reply, body, asked).await {
                Ok(state) => return state,
                Err(version) => rejected = version,
            }
        }
    }

    pub(super) fn ask(&self, rejected: u64, replicas: u32) -> Acquire {
        let Read { cache, lookup, .. } = &*self.read;
        Acquire {
            shard: self.shard,
            address: self.variant.address,
            vary: self.variant.vary.clone(),
            version: self.version().max(rejected),
            is_unpurged: rejected == 0 && self.revalidatable().is_some(),
            audience: self.source.audience(),
            is_verbatim: self.source.trimmed().is_some(),
            journal: cache.purges.span(),
            admission: lookup
                .admission(self.purpose)
                .map(|admission| Admission { region: cache.region(&self.read.runtime), ..admission }),
            request: self.source.portable(),
            replicas,
        }
    }

    /// What follows from the shard's reply, or else the version of an entry that will not do.
    pub(super) async fn acquired(&self, reply: Acquired, body: Body, asked: Time) -> Result<State, u64> {
        let Read { runtime, lookup, .. } = &*self.read;
        let keep = async |meta, body, limit| {
            let Some(Body::Whole(body)) = self.take_in(body, limit).await else { return };
            self.keep(&self.variant.key, Entry { meta, body });
        };
        Ok(match reply {
            Acquired::Ended(Ending::Found(meta, tier), _) => {
                let version = meta.version;
                let Some(body) = self.take_in(body, lookup.timeout).await else { return Ok(State::Done) };
                // XFetch must allow for this isolate's trip, as well as for the fetch.
                let meta =
                    Rc::new(Meta { cost: meta.cost + (runtime.now() - asked), ..Rc::unwrap_or_clone(meta) });
                self.found(meta, body, tier).await.ok_or(version)?;
                State::Done
            }
            Acquired::Ended(ending, own) => State::Receive(Delivery { ending, own, body }),
            Acquired::StandIn(ending, meta) => {
                keep(meta, body, lookup.timeout).await;
                State::Receive(ending.into())
            }
            Acquired::Lent(lease, stored) => {
                if let Some(meta) = stored {
                    // The lease is not renewed meanwhile.
                    keep(meta, body, HEARTBEAT).await;
                }
                State::Fetch(Grant::Lent(lease))
            }
        })
    }

    fn entrance(&self, replicas: u32) -> Name {
        let (Read { cache, runtime, .. }, Name::Shard(_, shard), 1..) = (&*self.read, self.shard, replicas)
        else {
            return self.shard;
        };
        let replica = Name::Replica(
            cache.region(runtime),
            shard,
            (cache.flights.unique() % u64::from(replicas)) as u32,
        );
        if cache.client.is_up(runtime, replica) { replica } else { self.shard }
    }

    /// An overloaded object is never a reason to go to the origin: its callers move to more replicas, or else wait.
    async fn spread_out(&self, replicas: u32) -> State {
        let Read { cache, runtime, lookup, .. } = &*self.read;
        let least = if lookup.rule.replicas == Some(0) { 0 } else { cache.settings.replicas };
        let wider = if least == 0 { 0 } else { replicas.saturating_mul(4).clamp(least, 256) };
        if wider <= replicas {
            runtime.sleep(HEARTBEAT.times(cache.flights.uniform())).await;
        }
        State::Lease(wider)
    }
}
