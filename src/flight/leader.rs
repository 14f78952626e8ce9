//! Ending a flight: leaving a marker, or streaming an entry to everyone who waits and then storing it.

use super::{
    Delivery, Flight, Flights, Reading, Reservation,
    spool::{Pumped, Spool},
};
use crate::{
    gate::Permit,
    model::{Address, Audience, Cause, Ending, Entry, Failure, Marker, Meta, Note, Reason, loggable},
    platform::{Blob, Body, Runtime},
    policy::{Span, Time},
};
use futures_util::future::{Either, select};
use std::{cell::Cell, pin::pin, rc::Rc};

/// How long an answer waits for its first byte, and then for the rest, before it starts to stream. Most bodies are there
/// at once. A whole one is cheaper to send, has a length, and can be asked for again if a shard dies with it.
const FIRST_BYTE: Span = Span(250);
const GRACE: Span = Span(5);

/// The right to end one flight. However its holder stops, dropping it releases everyone who waits.
pub struct Leader {
    pub(super) flights: Rc<Flights>,
    pub(super) runtime: Runtime,
    /// The flight.
    pub flight: Rc<Flight>,
    pub(super) address: Address,
    /// When it began.
    pub started: Time,
}

/// What a leader knows when it commits an answer.
pub struct Commit<'a> {
    /// Whether the answer is the origin's, and not another node's, which has drawn its conclusions already.
    pub is_first_hand: bool,
    /// Whether the key had an entry.
    pub had_entry: bool,
    /// The last purge known before the fetch.
    pub journal: u64,
    /// How long the body may take.
    pub timeout: Span,
    /// The fetch's slot at the gate, which is kept for as long as the body comes at the origin's own pace.
    pub permit: Option<Permit>,
    /// Stores the entry. It is called before any reader sees the end of the body.
    pub keep: &'a dyn Fn(Address, Entry),
}

impl Leader {
    /// Ends the flight with no body.
    pub fn end(&self, ending: Ending) {
        self.flights.close(self.address.id, &self.flight);
        self.flight.end(ending);
    }

    /// Ends the flight with an entry that is at hand.
    pub fn end_with(&self, ending: Ending, Entry { body, .. }: Entry) {
        self.flight.spool.get_or_init(|| Spool::of(self.flights.room.clone(), body));
        self.end(ending);
    }

    /// Ends the flight with another node's entry, whose body goes straight through to the leader's client.
    pub fn hand_over(&self, Delivery { ending, own, body }: Delivery) {
        let unclaimed = self.flight.handed_over.get_or_init(Cell::default);
        match own {
            Some(own) => drop(self.flight.own.replace(Some((own, body)))),
            None => unclaimed.set(Some(body)),
        }
        self.end(ending);
    }

    /// All of a stored body of known length, unless it breaks off or there is no room for it. The room stays taken
    /// until it is [released](Leader::release), since the body may wait for a while before a tier counts it.
    pub async fn gather(&self, body: Body) -> Option<Blob> {
        let length = body.length()?;
        self.flight.reservation.set(Some(Reservation::of(self.flights.room.clone(), length)?));
        body.collect(&*self.runtime, length).await.inspect_err(|_| self.release()).ok()
    }

    /// Gives back the room of a body that was [gathered](Leader::gather).
    pub fn release(&self) {
        self.flight.reservation.take();
    }

    /// Ends the flight with `delivery`, and returns once its body has gone to everyone. Gives the last word on the
    /// key, which differs from the flight's ending if the body broke off or turned out too large.
    pub async fn commit(
        &self,
        Delivery { ending, mut own, mut body }: Delivery,
        mut commit: Commit<'_>,
    ) -> Ending {
        // That a page has gone is never an accident of one visitor.
        let status = own.as_ref().map(|own| own.status);
        commit.had_entry &= !matches!(status, Some(404 | 410));
        let ending = self.conclude(ending, status, &commit);
        let Ending::Filled { address, meta, .. } = &ending else {
            self.flight.own.replace(own.map(|own| (own, body)));
            self.end(ending.clone());
            return ending;
        };
        let (runtime, flight) = (&self.runtime, &self.flight);
        // Any bytes that come with the head of a file are the range that the leader's client asked for.
        if meta.is_file_head() {
            flight.own.replace(own.take().zip(Some(std::mem::take(&mut body))));
        }
        let spool = flight
            .spool
            .get_or_init(|| Spool::new(self.flights.room.clone(), commit.timeout, commit.is_first_hand));
        let own = own.map(|own| (own, spool.body(runtime, Reading::Leader)));
        let mut pump = pin!(spool.pump(runtime, body, self.flights.max_object));
        let grace = pin!(async {
            spool.begun(runtime, FIRST_BYTE).await;
            runtime.sleep(GRACE).await;
        });
        let early = match select(&mut pump, grace).await {
            Either::Left((pumped, _)) => Some(pumped),
            Either::Right(_) => None,
        };
        if !matches!(early, Some(Pumped::Broken)) {
            if let Some((own, stream)) = own {
                flight
                    .own
                    .replace(Some((own, spool.whole().map(Body::Whole).or(stream).unwrap_or_default())));
            }
            flight.end(ending.clone());
        }
        let pumped = match early {
            // Those who have only just been told need a moment to start reading.
            Some(spilled @ Pumped::Spilled(..)) => {
                runtime.sleep(GRACE).await;
                spilled
            }
            Some(pumped) => pumped,
            None => pump.await,
        };
        self.flights.close(self.address.id, flight);
        commit.permit = None;
        match pumped {
            Pumped::Whole(body) => {
                let cost = meta.cost.max(runtime.now() - self.started);
                (commit.keep)(*address, Entry { meta: Rc::new(Meta { cost, ..Meta::clone(meta) }), body });
                ending
            }
            Pumped::Spilled(reason, rest) => {
                let pass = Ending::Pass(reason, Audience::Anonymous);
                let last = if reason == Reason::NoRoom { Ending::Again } else { pass };
                let last = self.conclude(last, None, &Commit { had_entry: false, ..commit });
                spool.drain(runtime, rest, self.flights.max_object).await;
                last
            }
            Pumped::Broken if commit.is_first_hand => {
                self.flights.telemetry.failure(&**runtime, "origin-broke-off", loggable(&meta.url));
                let message = "The origin broke off its answer.".into();
                let failure = Failure { message, ..Failure::new(Cause::Unreachable) };
                let last = self.conclude(Ending::Failed(failure, Audience::Anonymous), None, &commit);
                flight.end(last.clone());
                last
            }
            Pumped::Broken => Ending::Again,
        }
    }

    /// Leaves the marker that an ending calls for, and gives the ending as the waiters are to hear it.
    ///
    /// One odd answer for a page that has been cacheable is more likely about its visitor, or a moment of the origin's,
    /// than about the page. It leaves no marker, and the next waiter fetches for the rest.
    fn conclude(&self, ending: Ending, status: Option<u16>, commit: &Commit<'_>) -> Ending {
        let (markers, now, journal) = (&self.flights.markers, self.runtime.now(), commit.journal);
        let note = |audience, marker: Marker, spare_first| match commit.is_first_hand {
            true => {
                let note = Note { spare_first, now, journal, uniform: self.flights.uniform() };
                markers.note((self.address.marked(audience), audience), marker, note)
            }
            false => {
                markers.set(self.address.marked(audience), audience, marker.clone(), now, journal);
                Some(marker)
            }
        };
        match &ending {
            Ending::Pass(reason, audience) => {
                let spare_first = commit.had_entry && *audience == Audience::Anonymous;
                note(*audience, Marker::Pass(*reason), spare_first).map_or(Ending::Again, |_| ending)
            }
            // A full queue says nothing of this page, and may have room a moment later.
            Ending::Failed(Failure { cause: Cause::OverBudget, .. }, _) => ending,
            // One user's error, or the `Retry-After` of their rate limit, must never lock out other users.
            Ending::Failed(failure, Audience::Anonymous) => {
                // One visitor's reload is no stampede, and a 429 may be for that visitor's address alone.
                let is_lone =
                    !self.flight.crowded.get() && !commit.had_entry && failure.retry_after.is_none();
                let is_429 = status == Some(429);
                match note(Audience::Anonymous, Marker::BackOff(failure.clone()), is_lone || is_429) {
                    Some(Marker::BackOff(failure)) => Ending::Failed(failure, Audience::Anonymous),
                    _ if is_429 => Ending::one_visitors(failure.clone()),
                    _ => ending,
                }
            }
            // Such a page is shared only through 304s, so one that is different each time is not worth a queue.
            Ending::Filled { meta, revalidated: false, .. } if meta.windows.is_revalidate_only() => {
                if commit.is_first_hand {
                    note(Audience::Anonymous, Marker::Pass(Reason::NoCache), true);
                }
                ending
            }
            Ending::Filled { address, .. } => {
                markers.clear(self.address.id);
                markers.clear(address.id);
                ending
            }
            _ => ending,
        }
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.end(Ending::Again);
        self.flight.spool.get().into_iter().for_each(|spool| spool.abandon());
        self.release();
        self.flights.forget(&self.flight);
    }
}
