//! A body on its way from the origin to everyone who waits for it.
//!
//! The leader's request pumps chunks in at the origin's pace, and each client reads at its own, so a slow
//! client slows nobody. If the body outgrows its limits, the spool *spills*: it takes no new readers, keeps
//! only what some reader has yet to see, and goes at the pace of the fastest. It drops a reader whose backlog
//! does not fit.

use super::{Reservation, Room};
use crate::{
    model::Reason,
    platform::{Bell, Blob, Body, Chunks, PIECE, Runtime, Task, within},
    policy::Span,
};
use fnv::FnvHashMap;
use std::{cell::RefCell, collections::VecDeque, rc::Rc};

/// How far the origin may run ahead of the fastest reader of a spilled body.
const WINDOW: usize = 1 << 20;
/// How long it waits for that reader.
const STALL: Span = Span::secs(15);
/// How often a fill that waits for room looks. Other objects free it, and they cannot wake this one.
const POLL: Span = Span(20);
const ABANDONED: &str = "the request that was fetching this body has ended";
/// Starts the error of a body that broke off at the origin, and not on its way from there.
pub const BROKE_OFF: &str = "the origin broke off its answer";
/// The error of a reader that was dropped from a body that goes on.
pub const FELL_BEHIND: &str = "this client fell too far behind a shared download";

/// Reads a stored body from a position on.
pub type Reopen = Rc<dyn Fn(usize) -> Body>;

/// Who reads a body. The first two are also their readers' ids.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// The client whose request fetched it.
    Leader = 0,
    /// The shard that lent the fill.
    Shard = 1,
    /// Anyone else.
    Waiter,
}

#[derive(Default)]
enum End {
    #[default]
    Open,
    Done,
    Broken(String),
    /// The leader is the last reader, and takes the rest straight from the origin.
    HandedOver(Box<dyn Chunks>),
    /// The body is in storage, and each reader takes the rest from there.
    Moved(Reopen),
}

#[derive(Default)]
struct State {
    /// Chunks with their offsets in the body.
    chunks: VecDeque<(usize, Blob)>,
    length: usize,
    /// The length that it will have, if that is certain.
    total: Option<usize>,
    spilled: bool,
    end: End,
    /// Each reader's offset.
    readers: FnvHashMap<u32, usize>,
    last_reader: u32,
}

pub(super) struct Spool {
    state: RefCell<State>,
    reservation: RefCell<Reservation>,
    timeout: Span,
    /// Whether the body comes from the origin, and not from another node.
    is_first_hand: bool,
    grew: Bell,
    drained: Bell,
}

/// How pumping ended.
pub(super) enum Pumped {
    Whole(Blob),
    /// The rest of the body, for [`Spool::drain`].
    Spilled(Reason, Box<dyn Chunks>),
    Broken,
}

impl Spool {
    pub(super) fn new(room: Rc<dyn Room>, timeout: Span, is_first_hand: bool) -> Rc<Spool> {
        Rc::new(Spool {
            state: RefCell::default(),
            reservation: RefCell::new(Reservation::new(room)),
            timeout,
            is_first_hand,
            grew: Bell::default(),
            drained: Bell::default(),
        })
    }

    /// A spool that has all of `body`.
    pub(super) fn of(room: Rc<dyn Room>, body: Blob) -> Rc<Spool> {
        let spool = Spool::new(room, Span::ZERO, false);
        spool.complete(body);
        spool
    }

    /// The body for one client, unless the start of it is gone.
    pub(super) fn body(self: &Rc<Self>, runtime: &Runtime, reading: Reading) -> Option<Body> {
        if let Some(whole) = self.whole() {
            return Some(Body::Whole(whole));
        }
        let mut state = self.state.borrow_mut();
        if let End::Moved(reopen) = &state.end {
            return Some(reopen(0));
        }
        if state.chunks.front().map_or(state.length, |(offset, _)| *offset) > 0
            || !matches!(state.end, End::Open)
        {
            return None;
        }
        state.last_reader += 1;
        let id = if reading == Reading::Waiter {
            Reading::Shard as u32 + state.last_reader
        } else {
            reading as u32
        };
        state.readers.insert(id, 0);
        let (spool, runtime) = (self.clone(), runtime.clone());
        Some(Body::Stream(Box::new(Reader { spool, runtime, id, given: 0, rest: None })))
    }

    pub(super) fn dismiss(&self, reading: Reading) {
        self.state.borrow_mut().readers.remove(&(reading as u32));
        self.drained.ring();
    }

    pub(super) fn whole(&self) -> Option<Blob> {
        let state = self.state.borrow();
        let complete = matches!(state.end, End::Done) && !state.spilled;
        state.chunks.front().filter(|_| complete).map(|(_, whole)| whole.clone())
    }

    /// Lets go of a whole body that `reopen` can read, so that slow readers hold no memory.
    pub(super) fn move_to(&self, reopen: Reopen) {
        let mut state = self.state.borrow_mut();
        (state.chunks, state.end) = (VecDeque::new(), End::Moved(reopen));
    }

    fn reserve(&self, bytes: usize) -> bool {
        self.reservation.borrow_mut().resize(bytes)
    }

    /// Takes the room for all of a large body at once. Many that each had a part of it would all spill.
    async fn reserve_ahead(&self, runtime: &Runtime, bytes: usize) -> bool {
        let until = runtime.now() + self.reservation.borrow().patience().min(self.timeout);
        while !self.reserve(bytes) {
            if runtime.now() >= until {
                return false;
            }
            runtime.sleep(POLL).await;
        }
        true
    }

    /// Reads `body` to its end, or until it passes `limit` bytes, the time-out or the room in memory.
    pub(super) async fn pump(&self, runtime: &Runtime, body: Body, limit: usize) -> Pumped {
        let mut origin = match body {
            Body::Whole(whole) => return self.complete(whole),
            Body::Stream(origin) => origin,
        };
        self.state.borrow_mut().total = origin.length();
        let ahead = origin.length().filter(|length| (PIECE..=limit).contains(length)).unwrap_or(0);
        if !self.reserve_ahead(runtime, ahead).await {
            return self.spill(Reason::NoRoom, origin);
        }
        let deadline = runtime.now() + self.timeout;
        loop {
            let chunk = match self.pull(runtime, &mut *origin).await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => {
                    let parts: Vec<Blob> =
                        self.state.borrow().chunks.iter().map(|(_, part)| part.clone()).collect();
                    return self.complete(runtime.join(&parts));
                }
                Err(()) => return Pumped::Broken,
            };
            let length = self.push(chunk);
            match () {
                () if length > limit => return self.spill(Reason::TooLarge, origin),
                () if runtime.now() > deadline => return self.spill(Reason::TooSlow, origin),
                () if !self.reserve(length.max(ahead)) => return self.spill(Reason::NoRoom, origin),
                () => {}
            }
        }
    }

    fn spill(&self, reason: Reason, rest: Box<dyn Chunks>) -> Pumped {
        self.state.borrow_mut().spilled = true;
        Pumped::Spilled(reason, rest)
    }

    /// Passes the rest of a spilled body on to the readers that there are. The slowest may be `limit` bytes behind.
    pub(super) async fn drain(&self, runtime: &Runtime, mut origin: Box<dyn Chunks>, limit: usize) {
        self.grew.ring();
        loop {
            let (lead, others, nobody) = {
                let mut state = self.state.borrow_mut();
                let fastest = state.readers.values().copied().max().unwrap_or(state.length);
                self.trim(&mut state, fastest, limit);
                let others = state.readers.keys().any(|id| *id != Reading::Leader as u32);
                (state.length - fastest, others, state.readers.is_empty())
            };
            if !others {
                return self.end(if nobody { End::Done } else { End::HandedOver(origin) });
            }
            if lead > WINDOW {
                if !self.drained.wait(&**runtime, STALL).await {
                    self.state.borrow_mut().readers.clear();
                }
                continue;
            }
            match self.pull(runtime, &mut *origin).await {
                Ok(Some(chunk)) => drop(self.push(chunk)),
                Ok(None) => return self.end(End::Done),
                Err(()) => return,
            }
        }
    }

    /// Drops the slowest readers until the backlog fits, and then what everyone has read.
    fn trim(&self, state: &mut State, fastest: usize, limit: usize) {
        let slowest = loop {
            let slowest = state.readers.values().copied().min().unwrap_or(fastest);
            let backlog = (state.length - slowest).saturating_sub(WINDOW);
            if (fastest - slowest <= limit + WINDOW && self.reserve(backlog)) || fastest - slowest <= WINDOW {
                break slowest;
            }
            state.readers.retain(|_, offset| *offset > slowest);
        };
        while state.chunks.pop_front_if(|(offset, chunk)| *offset + chunk.len() <= slowest).is_some() {}
    }

    async fn pull(&self, runtime: &Runtime, origin: &mut dyn Chunks) -> Result<Option<Blob>, ()> {
        let next = within(&**runtime, self.timeout, origin.next()).await;
        match next {
            Some(Ok(chunk)) => Ok(chunk),
            Some(Err(why)) if !self.is_first_hand => Err(why),
            Some(Err(why)) => Err(format!("{BROKE_OFF}: {why}")),
            None => Err(format!("{BROKE_OFF}: it stopped sending")),
        }
        .map_err(|why| self.abort(why))
    }

    fn push(&self, chunk: Blob) -> usize {
        let mut state = self.state.borrow_mut();
        let offset = state.length;
        state.length += chunk.len();
        state.chunks.push_back((offset, chunk));
        self.grew.ring();
        state.length
    }

    fn complete(&self, whole: Blob) -> Pumped {
        let mut state = self.state.borrow_mut();
        (state.length, state.chunks) = (whole.len(), [(0, whole.clone())].into());
        drop(state);
        self.reserve(0);
        self.end(End::Done);
        Pumped::Whole(whole)
    }

    /// Fails the readers of a body that nobody will finish.
    pub(super) fn abandon(&self) {
        if matches!(self.state.borrow().end, End::Open) {
            self.abort(ABANDONED.into());
        }
    }

    /// Fails every reader, so that none mistakes a short body for a whole one.
    fn abort(&self, why: String) {
        self.state.borrow_mut().chunks.clear();
        self.reserve(0);
        self.end(End::Broken(why));
    }

    fn end(&self, end: End) {
        self.state.borrow_mut().end = end;
        self.grew.ring();
    }

    /// Waits for the first chunk, for at most `limit`.
    pub(super) async fn begun(&self, runtime: &Runtime, limit: Span) {
        if self.state.borrow().length == 0 {
            self.grew.wait(&**runtime, limit).await;
        }
    }

    /// Waits for news. The pump gives up on a silent origin first, so silence here means that it has died.
    async fn news(&self, runtime: &Runtime) -> Result<(), String> {
        let rang = self.grew.wait(&**runtime, self.timeout + STALL + STALL).await;
        if rang { Ok(()) } else { Err(ABANDONED.into()) }
    }
}

struct Reader {
    spool: Rc<Spool>,
    runtime: Runtime,
    id: u32,
    given: usize,
    rest: Option<Box<dyn Chunks>>,
}

impl Reader {
    /// The next chunk, the end, or `None` if there is nothing yet.
    fn try_next(&mut self) -> Option<Result<Option<Blob>, String>> {
        let mut state = self.spool.state.borrow_mut();
        let Some(&position) = state.readers.get(&self.id) else {
            return Some(Err(FELL_BEHIND.into()));
        };
        let index = state.chunks.partition_point(|(offset, chunk)| offset + chunk.len() <= position);
        if let Some((offset, chunk)) = state.chunks.get(index).cloned() {
            // The chunk may be the whole body by now, and the runtime copies what it is given.
            let piece = chunk.slice(position - offset..position - offset + PIECE);
            state.readers.insert(self.id, position + piece.len());
            self.spool.drained.ring();
            return Some(Ok(Some(piece)));
        }
        match &state.end {
            End::Open => None,
            End::Done => Some(Ok(None)),
            End::Broken(why) => Some(Err(why.clone())),
            End::Moved(reopen) => {
                self.rest = Some(reopen(position).into_chunks());
                None
            }
            End::HandedOver(_) => {
                state.chunks.clear();
                self.spool.reserve(0);
                if let End::HandedOver(origin) = std::mem::replace(&mut state.end, End::Done) {
                    self.rest = Some(origin);
                }
                None
            }
        }
    }
}

impl Chunks for Reader {
    fn next(&mut self) -> Task<'_, Result<Option<Blob>, String>> {
        Box::pin(async {
            let chunk = loop {
                if let Some(rest) = &mut self.rest {
                    break rest.next().await?;
                }
                match self.try_next() {
                    Some(result) => break result?,
                    None if self.rest.is_none() => self.spool.news(&self.runtime).await?,
                    None => {}
                }
            };
            self.given = self.given.saturating_add(chunk.as_ref().map_or(0, Blob::len));
            Ok(chunk)
        })
    }

    fn length(&self) -> Option<usize> {
        self.spool.state.borrow().total.map(|total| total - self.given)
    }

    fn whole(&self) -> Task<'_, Option<Blob>> {
        Box::pin(async {
            let filling =
                || matches!(&*self.spool.state.borrow(), State { end: End::Open, spilled: false, .. });
            while filling() {
                self.spool.news(&self.runtime).await.ok()?;
            }
            self.spool.whole()
        })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.spool.state.borrow_mut().readers.remove(&self.id);
        self.spool.drained.ring();
    }
}
