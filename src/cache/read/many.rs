//! Reading several keys with one fetch, and reading one with none.

use super::{CanRead, Finding, REFRESH_PAUSE, Read};
use crate::{
    cache::{Cache, Cached, FetchMany, fill::Batch},
    flight::{Lookup, Source},
    gate::Purpose,
    model::{Entry, Miss, Outcome, Record},
    platform::{Body, Runtime, Store, join_all},
    protocol::Peek,
};
use std::rc::Rc;

/// One key that is wanted.
pub struct Wanted {
    /// The key.
    pub lookup: Lookup,
    /// The way to fetch it alone.
    pub source: Rc<dyn Source>,
    /// Which entries will do.
    pub can_read: CanRead,
}

impl Cache {
    /// [`read_or_fetch`](Cache::read_or_fetch) for distinct keys that share an origin and a time-out. A batch starts
    /// the flights that they need, and each read then waits for its own as any other would.
    pub async fn read_many(
        self: &Rc<Self>,
        runtime: &Runtime,
        wanted: Vec<Wanted>,
        fetch: FetchMany,
    ) -> Vec<Outcome> {
        let read =
            |Wanted { lookup, source, can_read }| Read::new(self, runtime, lookup, source, Some(can_read));
        let reads: Vec<_> = wanted.into_iter().map(read).collect();
        if reads.iter().any(|read| read.cached().is_some()) {
            self.await_purges(runtime).await;
        }
        let mut batch = Batch::default();
        for (place, read) in reads.iter().enumerate() {
            read.is_batched.set(true);
            let variant = read.variant();
            if let Finding::Miss(source) = read.find(&variant, read.cached(), Miss::Uri)
                && self.flights.get(variant.address.id, runtime.now()).is_none()
            {
                read.led.set(Some(batch.add(place, read, (variant, source), Purpose::Client)));
            }
        }
        batch.start(fetch.clone());
        let outcomes = join_all(reads.iter().map(|read| self.finish(runtime, read))).await;
        self.refresh_many(runtime, &reads, fetch);
        outcomes
    }

    /// When one entry is due, those past half their life go with it. Jitter and XFetch would otherwise part the keys
    /// of one batch, until each took a fetch of its own.
    fn refresh_many(&self, runtime: &Runtime, reads: &[Rc<Read>], fetch: FetchMany) {
        let now = runtime.now();
        let served = |(place, read): (usize, &Rc<Read>)| {
            Some((place, read.cached().filter(|it| read.is_servable(it))?))
        };
        let served: Vec<_> = reads.iter().enumerate().filter_map(served).collect();
        let due = served
            .iter()
            .filter(|(place, cached)| self.wants_refresh(cached, reads[*place].lookup.rule.beta, now));
        if due.count() == 0 {
            return;
        }
        let mut batch = Batch::default();
        for (place, cached) in served {
            let (read, windows) = (&reads[place], cached.entry.meta.windows);
            let is_old = now >= cached.refresh_after.get() && now - windows.fetched >= windows.expires - now;
            if !(cached.refresh_drawn.take() || is_old) {
                continue;
            }
            cached.refresh_after.set(now + REFRESH_PAUSE);
            let variant = read.variant();
            let id = variant.address.id;
            if self.flights.get(id, now).is_none()
                && self.marker(variant.address, read.source.audience(), now).is_none()
            {
                self.telemetry.count(&["refreshes", if now < windows.expires { "early" } else { "stale" }]);
                batch.add(place, read, (variant, read.source.clone()), Purpose::Refresh);
            }
        }
        batch.start(fetch);
    }

    /// An entry that a read would serve without waiting, from the nearest tier that has one.
    pub async fn peek(self: &Rc<Self>, runtime: &Runtime, wanted: Wanted) -> Option<Rc<Cached>> {
        let read = Read::new(self, runtime, wanted.lookup, wanted.source, Some(wanted.can_read));
        let (lookup, variant) = (&read.lookup, read.variant());
        let servable = async |entry: Option<Entry>| {
            self.await_purges(runtime).await;
            let found = entry.map(|entry| self.memory.keep(&lookup.key, &variant.key, entry));
            read.cached().into_iter().chain(found).find(|cached| read.is_servable(cached))
        };
        let in_store = async |store| match Record::decode(
            &self.stores.read(&**runtime, store, variant.address.id).await?,
        )? {
            (Record::Entry(meta), body) => Some(Entry { meta, body }),
            _ => None,
        };
        if let Some(cached) = servable(None).await {
            return Some(cached);
        }
        if let Some(cached) = servable(in_store(Store::DataCentre).await).await {
            return Some(cached);
        }
        let (shard, peek) = (self.shard(&lookup.url, &lookup.rule), Peek(variant.address));
        if !self.client.is_up(runtime, shard) {
            return servable(in_store(Store::Kv).await).await;
        }
        match self.client.call(runtime, shard, &peek, Body::default()).await {
            Ok((Some(meta), Body::Whole(body))) => servable(Some(Entry { meta, body })).await,
            _ => None,
        }
    }
}
