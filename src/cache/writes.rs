//! Adding to the purge journal: purges, and the invalidation that follows a write.

use super::{Cache, Cached, purges::Written};
use crate::{
    flight::{Lookup, Variant},
    model::{Entry, Id, Mark, Meta, Standing},
    platform::{Body, Fault, Runtime, Store},
    policy::{Span, Time},
    protocol::{Invalidate, Name, Purge, Put},
    settings::Rule,
};
use std::rc::Rc;

/// The least time between two invalidations of one URL by one isolate.
const INVALIDATE_GAP: Span = Span(500);

impl Cache {
    /// Adds one purge to the journal, durably, and returns its number. It takes effect here at once, and
    /// everywhere within `purge_lag`.
    pub async fn purge(
        self: &Rc<Self>,
        runtime: &Runtime,
        marks: Vec<Mark>,
        soft: bool,
    ) -> Result<u64, Fault> {
        let as_of = runtime.now();
        let news =
            self.client.ask(runtime, Name::Journal, &Purge { marks, soft, after: self.last_purge() }).await?;
        let number = news.span().1;
        self.telemetry.count(&["purges", if soft { "soft" } else { "hard" }]);
        self.apply_and_share(runtime, news, as_of);
        Ok(number)
    }

    /// Purges what `lookup` names, and stores `entry` in its place. Its shard gives it its version and its place in
    /// the journal.
    pub async fn put(
        self: &Rc<Self>,
        runtime: &Runtime,
        lookup: &Lookup,
        variant: Variant,
        entry: Entry,
    ) -> Result<(), Fault> {
        let (as_of, old, address) = (runtime.now(), self.memory.exact(&variant.key), variant.address);
        let version = old.as_ref().map_or(0, |old| old.entry.meta.version);
        let purge = Purge { marks: vec![Mark::url(&lookup.url)], soft: false, after: self.last_purge() };
        let invalidate = Invalidate { page: address.page, is_held: old.is_some(), purge };
        let put = Put { address, meta: Rc::new(Meta { version, ..Meta::clone(&entry.meta) }), invalidate };
        let (shard, body) = (self.shard(&lookup.url, &lookup.rule), Body::Whole(entry.body.clone()));
        let ((stored, news), _) = self.client.call(runtime, shard, &put, body).await?;
        self.apply_and_share(runtime, news, as_of);
        self.flights.markers.clear(address.id);
        if let Some(meta) = stored {
            self.memory.keep(&lookup.key, &variant.key, Entry { meta, ..entry });
        }
        Ok(())
    }

    /// Invalidates `url` after a successful write to it: here at once, elsewhere in the background.
    /// Its shard adds a purge only if the URL holds something. `unseen` says that it may, in a copy per
    /// credential, without the shard knowing.
    pub fn invalidate(self: &Rc<Self>, runtime: &Runtime, url: &str, rule: &Rc<Rule>, unseen: bool) {
        let (now, mark) = (runtime.now(), Mark::url(url));
        let is_live = |cached: &Rc<Cached>| {
            now < cached.entry.meta.windows.keep_until && self.purges.standing(cached) <= Standing::SoftPurged
        };
        let is_held = unseen || self.cached_variants(url).iter().any(is_live);
        let last_told = self.purges.written.borrow().peek(&mark).map(|write| write.told);
        let scheduled = last_told.filter(|told| *told > now);
        let told = scheduled.unwrap_or(last_told.map_or(now, |told| now.max(told + INVALIDATE_GAP)));
        self.purges.written.borrow_mut().insert(mark, Written { at: now, told });
        self.purges.changed();
        if scheduled.is_some() {
            return;
        }
        let (cache, task_runtime, url, rule) = (self.clone(), runtime.clone(), url.to_owned(), rule.clone());
        runtime.spawn(Box::pin(async move {
            if told > now {
                task_runtime.sleep(told - now).await;
            }
            match task_runtime.has_shield() {
                true => cache.invalidate_in_the_fleet(&task_runtime, &url, &rule, is_held).await,
                false => cache.remove_from_stores(&task_runtime, Lookup::id(&cache.realm, &rule, &url)).await,
            }
        }));
    }

    async fn remove_from_stores(&self, runtime: &Runtime, id: Id) {
        self.stores.remove(&**runtime, Store::DataCentre, id).await;
        if self.stores.read(&**runtime, Store::Kv, id).await.is_some() {
            self.stores.remove(&**runtime, Store::Kv, id).await;
        }
    }

    async fn invalidate_in_the_fleet(
        self: &Rc<Self>,
        runtime: &Runtime,
        url: &str,
        rule: &Rule,
        is_held: bool,
    ) {
        let (as_of, mark, shard) = (runtime.now(), Mark::url(url), self.shard(url, rule));
        let purge = Purge { marks: vec![mark], soft: false, after: self.last_purge() };
        let invalidate = Invalidate { page: Id::of(&[url]), is_held, purge };
        let by_shard = match self.client.is_up(runtime, shard) {
            true => self.client.ask(runtime, shard, &invalidate).await.ok(),
            false => None,
        };
        // Nobody else can say that the URL holds nothing.
        let news = match by_shard {
            Some(news) => news,
            None => self.client.ask(runtime, Name::Journal, &invalidate.purge).await.ok(),
        };
        let Some(news) = news else { return };
        self.telemetry.count(&["purges", "write"]);
        // The journal now does this exactly. Comparing clocks would also condemn a slow machine's later fill.
        if let Some(mut write) = self.purges.written.borrow_mut().peek_mut(&mark)
            && write.told <= as_of
        {
            write.at = Time::default();
        }
        self.apply_and_share(runtime, news, as_of);
    }
}
