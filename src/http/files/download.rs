//! One client's way through a file: slice after slice, a few of them opened ahead.
//!
//! Each slice costs its reader some CPU, of which a request on the Free plan has 10 ms and an object 30 s. So an isolate
//! reads only the first, and takes the rest as one stream from an *assembler*, an object that goes the same way.
//! Where no object can, the rest comes from the origin, by way of the zone's cache if there is one.

mod alone;

use super::{Slice, slice::is_from_an_object};
use crate::{
    cache::{Cache, Pass},
    flight::Asker,
    http::fetcher::Fetcher,
    model::{Audience, Cause, Content, Failure, Outcome, Reason, Trace},
    platform::{Blob, Body, Chunks, Handoff, Parts, Task},
    policy::Span,
    protocol::{Assemble, Name},
    settings::Settings,
};
use alone::TRIES_FOR_EDITION;
use std::{cell::Cell, collections::VecDeque, ops::Range, rc::Rc};

/// Small enough that a seek costs little, and large enough that a download makes few calls.
const SLICE: usize = 4 << 20;
/// The most slices that are open ahead. With the one in use, they leave two of a request's six connections free.
const AHEAD: usize = 3;
/// The most slices that an isolate reads for one download, the last only if it ends there or no assembler is to be had.
/// Each takes about 2 ms of CPU, as do its copy to the data centre and an assembler's stream.
const ISOLATE_SHARE: usize = 2;
/// The same for an assembler. The Free plan allows a request 1,000 calls to objects, and a slice takes up to three.
const ASSEMBLER_SHARE: usize = 256;
/// It also allows 50 fetches and calls to the Cache API, and the cache makes up to 16 of the latter.
const OWN_FETCHES: u32 = 16;
/// How many assemblers are drawn in search of one that is up.
const DRAWS: u32 = 8;
/// How often a download tries again without getting any further, and the longest pause before it does.
const RETRIES: (u32, Span) = (3, Span::secs(5));

pub(super) fn slice_size(settings: &Settings) -> usize {
    SLICE.min(settings.max_object)
}

/// Why a slice is not to be had.
pub(super) enum Setback {
    /// The origin now has another file.
    Changed,
    /// The origin will not give it out in a way that can be shared.
    Unshared,
    /// The origin failed, or the gate refused.
    Failed(Failure),
}

impl Setback {
    /// The failure, if it is the origin's or its gate's. An isolate would then fare no better than an object.
    fn of_the_origin(self) -> Option<Failure> {
        match self {
            Setback::Failed(failure) if failure.cause != Cause::Unreachable => Some(failure),
            _ => None,
        }
    }
}

/// Some bytes, or why not, or `None` from an assembler that has failed.
type Opened = Option<Result<Body, Setback>>;

/// Some bytes of the file that have been asked for.
struct Asked {
    range: Range<usize>,
    body: Rc<Handoff<Opened>>,
}

/// The bytes of a file that one client wants.
pub(super) struct Download {
    cache: Rc<Cache>,
    /// The client's own request.
    client: Rc<Fetcher>,
    /// The request for slices, which is the same without its cookies where they cannot matter.
    shared: Rc<Fetcher>,
    /// The file, and in `range` what has yet to be given out.
    wanted: Slice,
    /// The start of that, once it is open.
    current: Option<Box<dyn Chunks>>,
    /// What follows it, in order.
    ahead: VecDeque<Asked>,
    /// How many slices to keep open ahead.
    depth: usize,
    slices_read: usize,
    /// Whether an object fetched the last of those. An assembler is asked only once a slice has come since the last
    /// one failed, or a short outage would use up a whole crowd's assemblers.
    objects_reach: Rc<Cell<Option<bool>>>,
    /// The position at which an assembler last failed.
    unassembled: Option<usize>,
    retries: u32,
}

impl Download {
    /// Nothing is read until it is [begun](Download::begin) or its bytes are asked for.
    pub(super) fn new(cache: &Rc<Cache>, client: Rc<Fetcher>, wanted: Slice) -> Download {
        let needs_secrets = client.lookup.local
            || client.audience() == Audience::Credentials
            || wanted.vary.iter().any(|name| client.lookup.rule.is_secret(name));
        let shared = Rc::new(Fetcher { is_stripped: !needs_secrets, ..Fetcher::clone(&client) });
        Download {
            cache: cache.clone(),
            shared,
            // The first slice may be all that a player wants.
            depth: usize::from(client.is_in_object || client.request.header("range").is_none()),
            client,
            wanted,
            current: None,
            ahead: VecDeque::new(),
            slices_read: 0,
            objects_reach: Rc::default(),
            unassembled: None,
            retries: 0,
        }
    }

    /// Opens the first slice, unless its bytes came `with_head`. Until the response has started, a setback can still be
    /// answered in another way.
    pub(super) async fn begin(&mut self, with_head: Body) -> Result<(), Setback> {
        let start = self.wanted.range.start;
        let first = match self.client.far_range() {
            Some(sought) if sought.start == start && with_head.length() != Some(0) => {
                Body::measured(Blob::default(), with_head, sought.end.min(self.wanted.range.end) - start)
            }
            _ => match self.open_next().await {
                Ok(first) => first,
                Err(setback) => return Err(self.confirm(setback).await),
            },
        };
        self.current = Some(first.into_chunks());
        self.depth = self.depth.max(1);
        Ok(())
    }

    /// An assembler's answer, unless it finds no way to the origin. Once it has taken over, it has no isolate to fall back on.
    pub(super) async fn take_over(mut self, needs_trial: bool) -> Option<Body> {
        // Only objects read the first byte as a slice of its own, so failing to fetch it spoils nothing for isolates.
        while needs_trial && let Err(setback) = self.read(&(0..1)).await {
            let failure = setback.of_the_origin()?;
            self.retry(failure.message, failure.retry_after).await.ok()?;
        }
        match self.open_next().await {
            Ok(first) => self.current = Some(first.into_chunks()),
            Err(setback) => drop(setback.of_the_origin()?),
        }
        Some(Body::Stream(Box::new(self)))
    }

    /// Asks for what follows `position`, unless nothing does, the request has no calls to spare, or it is too soon to
    /// know whom to ask.
    fn ask(&mut self, position: usize) -> Option<Asked> {
        let left = self.wanted.range.end.checked_sub(position).filter(|left| *left > 0)?;
        let spare = self.spare_slices();
        if !self.client.is_in_object
            && self.unassembled != Some(position)
            && spare <= 1
            && left > spare * slice_size(&self.client.settings)
            && let Some(rest) = self.ask_assembler(position, !self.objects_reach.get()?)
        {
            return Some(rest);
        }
        self.ask_slice(position)
    }

    /// How many more slices this request may read.
    fn spare_slices(&self) -> usize {
        (if self.client.is_in_object { ASSEMBLER_SHARE } else { ISOLATE_SHARE }) - self.slices_read
    }

    fn ask_assembler(&self, position: usize, needs_trial: bool) -> Option<Asked> {
        let range = position..self.wanted.range.end;
        let request = self.shared.portable_with(Some(&self.part(&range)))?;
        let request = Assemble { request, journal: self.cache.last_purge(), needs_trial };
        let (cache, runtime) = (self.cache.clone(), self.client.runtime.clone());
        let assembler = (0..DRAWS)
            .map(|_| Name::assembler(cache.region(&runtime), cache.flights.unique()))
            .find(|name| cache.client.is_up(&runtime, *name))?;
        Some(self.spawn(
            range,
            Box::pin(async move {
                match cache.client.call(&runtime, assembler, &request, Body::default()).await {
                    Ok((true, body)) => Some(Ok(body)),
                    Ok((false, _)) | Err(_) => None,
                }
            }),
        ))
    }

    fn ask_slice(&mut self, position: usize) -> Option<Asked> {
        if self.spare_slices() == 0 || self.shared.slices_sent.get() >= OWN_FETCHES {
            return None;
        }
        self.slices_read += 1;
        let size = slice_size(&self.client.settings);
        let start = position - position % size;
        let range = start..(start + size).min(self.wanted.file.length);
        let (read, objects_reach) = (self.read(&range), self.objects_reach.clone());
        Some(self.spawn(
            range,
            Box::pin(async move {
                let slice = read.await.inspect(|slice| objects_reach.set(Some(is_from_an_object(slice))));
                Some(slice.map(|slice| slice.body))
            }),
        ))
    }

    fn read(&self, range: &Range<usize>) -> Task<'static, Result<Content, Setback>> {
        let (lookup, source) = self.part(range).read_by(&self.cache, self.shared.clone());
        let (cache, runtime) = (self.cache.clone(), self.client.runtime.clone());
        Box::pin(async move { content_of(cache.read(&runtime, lookup, Rc::new(source)).await) })
    }

    fn spawn(&self, range: Range<usize>, read: Task<'static, Opened>) -> Asked {
        let body = Rc::<Handoff<_>>::default();
        let result = body.clone();
        self.client.runtime.spawn(Box::pin(async move { result.give(read.await) }));
        Asked { range, body }
    }

    fn part(&self, range: &Range<usize>) -> Slice {
        Slice { range: range.clone(), ..self.wanted.clone() }
    }

    /// The wanted bytes of what comes next. This reads far ahead only of a client that has had to wait.
    async fn open_next(&mut self) -> Result<Body, Setback> {
        let (range, body) = loop {
            let next = self.ahead.pop_front().or_else(|| self.ask(self.wanted.range.start));
            let Asked { range, body } = next.ok_or(Setback::Unshared)?;
            if self.depth > 0 && !body.is_given() {
                self.read_ahead(range.end, AHEAD);
            }
            match body.take(&*self.client.runtime, Span(i64::MAX)).await.flatten() {
                Some(Ok(body)) => break (range, body),
                Some(Err(setback)) => {
                    // It cost no stream, and a crowd that had used up its share would all go to the origin.
                    self.slices_read -= 1;
                    self.ahead.clear();
                    return Err(setback);
                }
                None => {
                    self.unassembled = Some(range.start);
                    self.objects_reach.set(None);
                }
            }
        };
        let has_enough = self.ahead.iter().all(|further| further.body.is_given());
        self.read_ahead(range.end, self.depth - usize::from(has_enough && self.depth > 1));
        let wanted = &self.wanted.range;
        Ok(body.cut(wanted.start - range.start..wanted.end.min(range.end) - range.start))
    }

    fn read_ahead(&mut self, from: usize, depth: usize) {
        self.depth = depth;
        while self.ahead.len() < depth
            && let Some(further) = self.ask(self.ahead.back().map_or(from, |last| last.range.end))
        {
            self.ahead.push_back(further);
        }
    }

    /// The next stretch of what is wanted, once the response has started.
    async fn open(&mut self) -> Result<Box<dyn Chunks>, String> {
        loop {
            let opened = match self.open_next().await {
                Err(Setback::Unshared) => self.finish_alone().await,
                Err(Setback::Changed) => self.fetch_the_rest(TRIES_FOR_EDITION).await,
                opened => opened,
            };
            match opened {
                Ok(body) => return Ok(body.into_chunks()),
                Err(Setback::Failed(failure)) => self.retry(failure.message, failure.retry_after).await?,
                Err(Setback::Changed) => return Err("the origin has changed the file".into()),
                Err(Setback::Unshared) => return Err("the origin would not send the rest of the file".into()),
            }
        }
    }

    async fn retry(&mut self, why: String, after: Option<Span>) -> Result<(), String> {
        self.retries += 1;
        if self.retries > RETRIES.0 {
            return Err(format!("the origin did not send the rest of the file: {why}"));
        }
        self.ahead.clear();
        self.client.runtime.sleep(after.unwrap_or(Span::secs(1)).min(RETRIES.1)).await;
        Ok(())
    }

    /// What is open already, or else the next stretch, or `None` at the end.
    async fn take_current(&mut self) -> Result<Option<Box<dyn Chunks>>, String> {
        match self.current.take() {
            None if !self.wanted.range.is_empty() => self.open().await.map(Some),
            current => Ok(current),
        }
    }

    fn advance(&mut self, bytes: usize) {
        self.wanted.range.start += bytes;
        self.retries = 0;
    }
}

fn content_of(read: Result<Outcome, Pass>) -> Result<Content, Setback> {
    let refused = |reason| if reason == Reason::Changed { Setback::Changed } else { Setback::Unshared };
    match read {
        Err(Pass(_, marker)) => Err(marker.map_or(Setback::Unshared, |marker| refused(marker.reason))),
        Ok(Outcome { result: Err(failure), .. }) => Err(Setback::Failed(failure)),
        Ok(Outcome { trace: Trace::Failed(_, _, cause), .. }) => Err(Setback::Failed(Failure::new(cause))),
        Ok(Outcome { trace: Trace::Unstored(_, _, reason), .. }) => Err(refused(reason)),
        Ok(Outcome { result: Ok(content), .. }) => Ok(content),
    }
}

impl Chunks for Download {
    fn next(&mut self) -> Task<'_, Result<Option<Blob>, String>> {
        Box::pin(async {
            while let Some(mut current) = self.take_current().await? {
                match current.next().await {
                    Ok(Some(chunk)) => {
                        self.advance(chunk.len());
                        self.current = Some(current);
                        return Ok(Some(chunk));
                    }
                    Ok(None) => {}
                    Err(why) => self.retry(why, None).await?,
                }
            }
            Ok(None)
        })
    }

    fn length(&self) -> Option<usize> {
        Some(self.wanted.range.len())
    }

    fn parts(&mut self) -> Option<&mut dyn Parts> {
        Some(self)
    }
}

impl Parts for Download {
    fn next_part(&mut self) -> Task<'_, Result<Option<Body>, String>> {
        Box::pin(async {
            let part = self.take_current().await?;
            self.advance(part.as_ref().and_then(|part| part.length()).unwrap_or(0));
            Ok(part.map(Body::Stream))
        })
    }
}
