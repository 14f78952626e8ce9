//! What a gate and its keeper say to each other.
//!
//! Each message gives its sender's whole state, and slots are counted from the gate's birth. So one that is lost,
//! late or repeated does no harm, and a keeper that has lost its memory learns from the next who holds what.

use super::{
    fair::{Flow, Key},
    route::Place,
};
use crate::{platform::Span, settings::Rate};
use serde::{Deserialize, Serialize};

/// A gate's message to its keeper. With no report, it asks for the [`State`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub(super) limits: Limits,
    pub(super) report: Option<Report>,
    /// With no report: it asks instead for one start under `max_rate`, and no slot.
    pub(super) books_start: bool,
}

/// The keeper's answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply(pub(super) Answer);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Answer {
    Loan(Loan, Orders),
    State(State),
    /// The time until the start. One that is over `LONG_WAIT` away has not been booked.
    Start(Span),
}

/// An origin's gate at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// The limit in force, set or found.
    pub limit: Option<u32>,
    /// Requests at the origin. The keeper hears of few while no limit is in force.
    pub in_flight: usize,
    /// Requests that wait.
    pub queued: usize,
    /// `closed`, `open` or `recovering`.
    pub breaker: String,
}

/// The limits that a gate's settings give.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Limits {
    pub(super) concurrency: Option<u32>,
    pub(super) rate: Option<Rate>,
    pub(super) burst: u32,
    pub(super) breaker: bool,
}

impl Limits {
    /// Whether the operator has set any.
    pub(super) fn are_set(&self) -> bool {
        self.concurrency.is_some() || self.rate.is_some()
    }

    /// Whether they allow nothing that `other` does not.
    pub(super) fn are_within(&self, other: &Limits) -> bool {
        let rate = |it: &Limits| it.rate.map_or(f64::INFINITY, |rate| rate.quota / rate.window.0 as f64);
        self.concurrency.unwrap_or(u32::MAX) <= other.concurrency.unwrap_or(u32::MAX)
            && rate(self) <= rate(other)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) gate: u64,
    /// Counts the gate's reports.
    pub(super) number: u64,
    /// How many slots it has heard of.
    pub(super) granted: u64,
    /// How many of them it has given back.
    pub(super) returned: u64,
    pub(super) running: Vec<Run>,
    /// The front of its queue, in order.
    pub(super) front: Vec<Flow>,
    /// The length of its queue.
    pub(super) queued: u32,
    /// How many of those came in the last [`RECENT`].
    pub(super) recent: u32,
    /// Whether it has the traffic to make use of spare slots.
    pub(super) steady: bool,
    /// How many requests it has at the origin, on average, while all is well.
    pub(super) calm: f32,
    pub(super) samples: Vec<Sample>,
}

/// The stretch of time over which arrivals are counted, to tell a burst from a flood.
pub(super) const RECENT: Span = Span(500);

/// A request at the origin.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) flow: Flow,
    pub(super) age: Span,
    /// It has none if it set out before the limit came.
    pub(super) has_slot: bool,
}

/// News of one request.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Sample {
    pub(super) flow: Flow,
    pub(super) url: Key,
    pub(super) place: Place,
    /// How long ago it set out.
    pub(super) age: Span,
    pub(super) event: Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Event {
    /// It is `timely` if it took about as long as is usual for its route and its gate. That measure is `trusted` once
    /// it is old enough not to have been taken in the present trouble.
    Answered { latency: Span, timely: bool, trusted: bool },
    /// It has taken much longer than is usual.
    Late,
    /// It has taken so long that no answer is expected.
    Hung,
    /// It met an outage, with this `Retry-After`.
    Failed(Option<Span>),
}

/// A gate's slots.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Loan {
    /// How many it has ever been given.
    pub(super) granted: u64,
    /// How many it may use again and again until its next report is due. Any other is good for one request.
    pub(super) keep: u32,
    /// Whether it may keep them while nobody waits for them.
    pub(super) idle: bool,
    /// The least time between its calls.
    pub(super) gap: Span,
    /// Whether the keeper wants news several times a second.
    pub(super) busy: bool,
}

/// What holds for every gate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Orders {
    /// Whether a request needs a slot.
    pub(super) limited: bool,
    /// How long a request may wait for one.
    pub(super) patience: Span,
    /// What a refused client is told.
    pub(super) retry_after: Span,
    /// The routes and sections that get no more slots until they answer.
    pub(super) stuck: Vec<Key>,
    /// While the breaker is open: who has been failing.
    pub(super) suspects: Option<Suspects>,
    /// The origin has become slow at any load, so today's latency is the usual one.
    pub(super) relearn: bool,
}

/// The routes and clients whose requests opened the breaker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Suspects {
    pub(super) routes: Vec<Key>,
    pub(super) clients: Vec<Key>,
}

impl Suspects {
    pub(super) fn include(&self, flow: &Flow) -> bool {
        self.routes.contains(&flow.route) && (flow.client == 0 || self.clients.contains(&flow.client))
    }
}
