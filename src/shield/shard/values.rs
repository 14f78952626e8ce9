//! The calls that only values make: several keys at once, a look that starts no fill, and a write.

use super::{Shard, entries::Found, is_servable};
use crate::{
    flight::{Reading, next_version},
    model::{Ending, Entry, Journal, Meta},
    platform::{Blob, Body, Fault, join_all},
    protocol::{Acquire, AcquireMany, Acquired, BATCH_BYTES, Follow, Name, Peek, PublishMany, Put},
    shield::object::{Context, Responder},
};
use futures_util::FutureExt;
use std::rc::Rc;

impl Shard {
    /// Answers each key that can be answered without waiting for another caller's flight.
    pub(in crate::shield) async fn acquire_many(
        &self,
        AcquireMany { asks, waits }: AcquireMany,
        responder: &Responder<AcquireMany>,
    ) -> Result<(), Fault> {
        let awaited = join_all(asks.iter().map(|ask| self.awaited(ask, waits))).await;
        let responders: Vec<_> = asks.iter().map(|_| Responder::new()).collect();
        let (mut replies, mut bodies, mut lent, mut size) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for ((ask, awaited), responder) in asks.into_iter().zip(awaited).zip(&responders) {
            let acquire = || {
                // With no slot to take and nothing to send, only another caller's flight delays the reply.
                let mut work =
                    Box::pin(self.acquire(Acquire { admission: None, request: None, ..ask }, responder));
                let is_over = (&mut work).now_or_never().is_some();
                let reply = responder.take()?;
                lent.extend((!is_over).then_some(work));
                Some(reply)
            };
            // A stored body is read with no waiting.
            let whole = |(reply, body): (_, Body)| {
                Some((reply, body.collect(&*self.context.runtime, usize::MAX).now_or_never()?.ok()?))
            };
            replies.push(
                match (size < BATCH_BYTES).then(|| awaited.or_else(acquire)).flatten().and_then(whole) {
                    Some((reply, body)) => {
                        let length = body.len();
                        size += length;
                        bodies.push(body);
                        Some((reply, length))
                    }
                    None => None,
                },
            );
        }
        responder.send(replies, Body::Whole(self.context.runtime.join(&bodies)));
        drop(bodies);
        join_all(lent).await.into_iter().collect()
    }

    /// The result of the fill under way, which answers those who waited for it even if it is not to be stored.
    async fn awaited(&self, ask: &Acquire, waits: bool) -> Option<(Acquired, Body)> {
        let runtime = &self.context.runtime;
        let flight = waits.then(|| self.flights.join(ask.address.id, runtime.now()))??;
        let ending @ Ending::Filled { .. } = flight.ending(runtime).await else { return None };
        let body = flight.body(runtime, Reading::Waiter)?;
        Some((Acquired::Ended(ending, None), body))
    }

    pub(in crate::shield) async fn publish_many(
        &self,
        PublishMany(publishes): PublishMany,
        body: Body,
    ) -> Result<Vec<bool>, Fault> {
        let (bodies, mut end) = (whole(body)?, 0_usize);
        let publish = |(publish, length)| {
            let start = end;
            end = end.saturating_add(length);
            // A copy, since a part would keep the whole message in memory.
            self.publish(publish, Body::Whole(self.context.runtime.join(&[bodies.slice(start..end)])))
        };
        Ok(join_all(publishes.into_iter().map(publish)).await)
    }

    pub(in crate::shield) fn peek(
        &self,
        Peek(address): Peek,
        responder: &Responder<Peek>,
    ) -> Result<(), Fault> {
        let now = self.context.runtime.now();
        match self.entries.find(address, &[], now)? {
            Found::Entry(meta) if is_servable(&meta, now) => {
                responder.send(Some(meta), Body::Whole(self.entries.body(address)?));
            }
            _ => responder.send(None, Body::default()),
        }
        Ok(())
    }

    /// Stores an entry that no fill made. The purge condemns every older copy and every fill under way, and the new
    /// version keeps those fills from being stored over it.
    pub(in crate::shield) async fn put(
        &self,
        Put { address, meta, invalidate }: Put,
        body: Body,
    ) -> Result<(Option<Rc<Meta>>, Journal), Fault> {
        let (Context { runtime, client, .. }, body) = (&*self.context, whole(body)?);
        let news = match self.invalidate(invalidate.clone()).await? {
            Some(news) => news,
            // A new key takes no purge, but the entry must still come after every purge so far.
            None => {
                let news = client.ask(runtime, Name::Journal, &Follow(invalidate.purge.after)).await?;
                self.invalidate(invalidate).await?.unwrap_or(news)
            }
        };
        let (now, journal) = (runtime.now(), self.journal.get().max(news.span().1));
        self.journal.set(journal);
        // What has outlived that purge was put after it. Its writer has a copy, which this write would not reach.
        if matches!(self.entries.find(address, &[], now)?, Found::Entry(other) if now < other.windows.keep_until)
        {
            return Ok((None, news));
        }
        let version = next_version(self.last_version.get().max(meta.version), now);
        self.last_version.set(version);
        let meta = Rc::new(Meta { version, journal, ..Rc::unwrap_or_clone(meta) });
        let entry = Entry { meta, body };
        let is_stored = self.entries.put(address, &entry, now)?;
        self.flights.markers.clear(address.id);
        Ok((is_stored.then_some(entry.meta), news))
    }
}

fn whole(body: Body) -> Result<Blob, Fault> {
    match body {
        Body::Whole(whole) => Ok(whole),
        Body::Stream(_) => Err(Fault::new("this call takes a whole body")),
    }
}
