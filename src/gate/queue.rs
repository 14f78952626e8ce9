//! The requests that wait at one gate: in what order they go, and how long they may wait.

use super::{
    LONG_WAIT, SHORT_WAIT,
    fair::{Flow, Key, Shares},
    message::{Orders, RECENT},
};
use crate::{
    model::Cause,
    platform::{Span, Time},
};

/// The most requests that wait at one gate.
const LONGEST: usize = 4096;
/// How many of them are refused when one more comes. Finding them reads the whole queue, which a flood must not make
/// every arrival do.
const SHED: usize = LONGEST / 16;
/// How many of them a report names.
const FRONT: usize = 32;

/// Names one request. Later ones have higher numbers.
pub(super) type Ticket = u64;

/// A request, as the gate knows it.
#[derive(Clone, Copy)]
pub(super) struct Entrant {
    pub(super) ticket: Ticket,
    pub(super) flow: Flow,
    pub(super) url: Key,
    /// When it came, and once it runs, when it set out.
    pub(super) since: Time,
}

#[derive(Default)]
pub(super) struct Queue {
    /// In the order of their tickets.
    pub(super) waiting: Vec<Entrant>,
    /// Until then, someone has just been refused.
    refusing_until: Time,
}

/// The order of a queue at one moment.
pub(super) struct Order {
    pub(super) shares: Shares,
    /// In a standing queue the newest go first: the oldest would only be served late, and make all behind them late.
    is_standing: bool,
}

impl Order {
    /// The lowest goes first.
    fn place(&self, waiter: &Entrant, orders: &Orders) -> (bool, (u8, u64), Ticket) {
        let is_suspect = orders.suspects.as_ref().is_some_and(|all| all.include(&waiter.flow));
        let turn = if self.is_standing { !waiter.ticket } else { waiter.ticket };
        (is_suspect || waiter.flow.is_in(&orders.stuck), self.shares.place(&waiter.flow), turn)
    }
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Counts one more caller for the answer to `url`. Returns whether a request for it is waiting.
    pub(super) fn share(&mut self, url: Key) -> bool {
        let waiter = self.waiting.iter_mut().find(|waiter| waiter.url == url);
        waiter.map(|Entrant { flow, .. }| flow.sharers = flow.sharers.saturating_add(1)).is_some()
    }

    /// Whether a report would name nobody but others like `flow`.
    pub(super) fn has_many_like(&self, flow: &Flow) -> bool {
        let alike = |it: &&Entrant| (it.flow.rank, it.flow.route) == (flow.rank, flow.route);
        self.waiting.iter().rev().filter(alike).nth(FRONT).is_some()
    }

    /// How many came in the last [`RECENT`].
    pub(super) fn recent(&self, now: Time) -> usize {
        self.waiting.iter().rev().take_while(|waiter| now < waiter.since + RECENT).count()
    }

    /// The order, given the `shares` of those who are running.
    pub(super) fn order(&self, mut shares: Shares, will_clear: bool, now: Time) -> Order {
        self.waiting.iter().for_each(|waiter| shares.add_waiting(&waiter.flow));
        let is_old = self.waiting.first().is_some_and(|oldest| now > oldest.since + SHORT_WAIT);
        Order { shares, is_standing: now < self.refusing_until || (is_old && !will_clear) }
    }

    /// The index of the next to go.
    pub(super) fn first(&self, order: &Order, orders: &Orders) -> Option<usize> {
        let open = self.waiting.iter().enumerate().filter(|(_, it)| !it.flow.is_in(&orders.stuck));
        open.min_by_key(|(_, it)| order.place(it, orders)).map(|(index, _)| index)
    }

    /// The first few, in order.
    pub(super) fn front(&self, order: &Order, orders: &Orders) -> Vec<Flow> {
        let mut front = Vec::new();
        for waiter in &self.waiting {
            let place = order.place(waiter, orders);
            let index = front.partition_point(|(other, _)| *other < place);
            if index < FRONT {
                front.insert(index, (place, waiter.flow));
                front.truncate(FRONT);
            }
        }
        front.into_iter().map(|(_, flow)| flow).collect()
    }

    /// How long a request may wait by the keeper's `orders`. What is left of a flood is no burst.
    pub(super) fn patience(&self, orders: &Orders, now: Time) -> Span {
        if orders.patience == LONG_WAIT && now < self.refusing_until { SHORT_WAIT } else { orders.patience }
    }

    /// Forgets how long each has waited. Time that was lost on a silent keeper is no sign of a queue that will not clear.
    pub(super) fn start_again(&mut self, now: Time) {
        self.waiting.iter_mut().for_each(|waiter| waiter.since = now);
    }

    pub(super) fn is_too_long(&self) -> bool {
        self.waiting.len() > LONGEST
    }

    /// The indices of the last [`SHED`] to go, in order.
    pub(super) fn last(&self, order: &Order, orders: &Orders) -> Vec<usize> {
        let place = |waiter| order.place(waiter, orders);
        let mut places: Vec<_> = self.waiting.iter().map(place).collect();
        let (_, first_shed, _) = places.select_nth_unstable(self.waiting.len().saturating_sub(SHED));
        (0..self.waiting.len()).filter(|at| place(&self.waiting[*at]) >= *first_shed).collect()
    }

    /// Takes out the `refused`, which are in the order of their indices.
    pub(super) fn refuse(
        &mut self,
        refused: Vec<(usize, Cause)>,
        now: Time,
    ) -> impl Iterator<Item = (Ticket, Cause)> {
        refused.into_iter().rev().map(move |(index, cause)| {
            self.refusing_until = now + RECENT;
            (self.waiting.remove(index).ticket, cause)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_sheds_a_batch_of_those_who_would_go_last() {
        let entrant = |ticket: Ticket| {
            let flow = Flow { rank: (ticket % 2) as u8, section: 1, route: 2, client: 0, sharers: 0 };
            Entrant { ticket, flow, url: 0, since: Time(0) }
        };
        let queue = Queue { waiting: (0..=LONGEST as Ticket).map(entrant).collect(), ..Queue::default() };
        let last = queue.last(&queue.order(Shares::new(), true, Time(0)), &Orders::default());
        let newest_of_low_rank = (LONGEST - 2 * SHED + 1..LONGEST).step_by(2);
        assert!(queue.is_too_long() && last.into_iter().eq(newest_of_low_rank));
    }
}
