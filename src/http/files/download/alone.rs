//! What a download asks of the origin for its own client: the rest of the file, and whether the file has changed.

use super::{Download, Setback};
use crate::{
    cache::Cached,
    flight::{Answer, Asker, Verdict},
    http::{File, fetcher::Fetcher},
    model::{Headers, Mark, Outcome, Reason, Trace, loggable},
    platform::Body,
};
use std::rc::Rc;

/// How often a download that has begun asks for its edition before it breaks off. Servers behind one name can each give
/// the same file a validator of their own, as nginx does with the time of the copy.
pub(super) const TRIES_FOR_EDITION: u32 = 8;

impl Download {
    /// What a request without the client's cookies was told may be only for want of them.
    pub(super) async fn confirm(&self, setback: Setback) -> Setback {
        match setback {
            Setback::Changed if self.shared.audience() != self.client.audience() => {
                match self.fetch_the_rest(1).await {
                    Ok(_) => Setback::Unshared,
                    Err(setback) => setback,
                }
            }
            Setback::Changed => self.forget_the_head().await,
            setback => setback,
        }
    }

    /// Replaces the head in this isolate and in its shard. Whoever fetches the new one purges the old one everywhere else,
    /// by a tag, so that a slow download that is the last to find out does the new edition no harm.
    async fn forget_the_head(&self) -> Setback {
        let (cache, Fetcher { runtime, lookup, .. }) = (&self.cache, &*self.client);
        cache.telemetry.failure(&**runtime, "file-changed", loggable(&lookup.url));
        let old = Some(self.wanted.file.clone());
        let is_new = Rc::new(move |status, headers: &Headers| File::of_head(status, headers) != old);
        let can_read = is_new.clone();
        let can_read = Rc::new(move |it: &Cached| can_read(it.entry.meta.status, &it.entry.meta.headers));
        let is_news = match cache.read_if(runtime, lookup.clone(), self.client.clone(), can_read).await {
            Ok(Outcome { trace: Trace::Hit(_) | Trace::Stale(_) | Trace::Collapsed(_), .. }) => false,
            Ok(Outcome { result: Ok(head), .. }) => is_new(head.status, &head.headers),
            _ => true,
        };
        if is_news
            && cache.purge(runtime, vec![Mark::tag(&self.wanted.file.tag(&lookup.url))], false).await.is_err()
        {
            cache.invalidate(runtime, &lookup.url, &lookup.rule, true);
        }
        Setback::Changed
    }

    /// All that is still wanted, straight from the origin and for this client alone. It takes the file to have changed
    /// once so many `tries` have found another validator, or one has found another length.
    pub(super) async fn fetch_the_rest(&self, tries: u32) -> Result<Body, Setback> {
        let (lookup, source) = self.wanted.clone().read_by(&self.cache, self.client.clone());
        for _ in 0..tries {
            let answer = self.cache.fetch_alone(&self.client.runtime, &lookup, &source, "pass").await;
            match answer.map_err(Setback::Failed)? {
                Answer { verdict: Verdict::Outage(failure, _), .. } => return Err(Setback::Failed(failure)),
                Answer { verdict: Verdict::Inconclusive(Reason::Changed), .. } => {}
                Answer { verdict: Verdict::Uncacheable(Reason::Changed, _), .. } => break,
                Answer { verdict: Verdict::Uncacheable(..), .. } => return Err(Setback::Unshared),
                answer => return Ok(answer.content.body),
            }
        }
        Err(self.forget_the_head().await)
    }

    /// The rest of a download that no slices can serve.
    pub(super) async fn finish_alone(&self) -> Result<Body, Setback> {
        match self.ask_the_zone().await {
            Some(rest) => Ok(rest),
            None => self.fetch_the_rest(TRIES_FOR_EDITION).await,
        }
    }

    /// That rest from the zone's cache, which kept such files before Herdgate came, if it has this edition.
    async fn ask_the_zone(&self) -> Option<Body> {
        (self.client.suits_the_zone() && self.wanted.vary.is_empty()).then_some(())?;
        let (lookup, mut source) = self.wanted.clone().read_by(&self.cache, self.client.clone());
        source.uses_zone_cache = true;
        let answer = self.cache.fetch_alone(&self.client.runtime, &lookup, &source, "pass").await.ok()?;
        matches!(answer.verdict, Verdict::Shared(_)).then_some(answer.content.body)
    }
}
