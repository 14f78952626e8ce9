//! A lane's charts. A visitor belongs to the bucket that it arrived in, which stays open until all are answered.

use super::view::{Bucket, Charts};
use crate::{
    policy::Span,
    sim::{Event, Totals},
};
use std::collections::VecDeque;

/// One step of the charts.
pub(super) const BUCKET: Span = Span(100);

struct Open {
    first_id: u64,
    visitors: u64,
    answers: Totals,
    /// What was measured when its time ended.
    gauges: Bucket,
}

impl Open {
    fn starting_at(first_id: u64) -> Open {
        Open { first_id, visitors: 0, answers: Totals::default(), gauges: Bucket::default() }
    }

    /// Those who are still waiting count as having waited for `age`.
    fn bucket(&self, age: Span) -> Bucket {
        let Totals { answered, hits, stale, waited, errors, ref waits, .. } = self.answers;
        let quantile = |share: f64| match share * self.visitors as f64 / answered.max(1) as f64 {
            share if share > 1.0 || (answered == 0 && self.visitors > 0) => age.0,
            share => waits.quantile(share).0,
        };
        let answers = [hits, stale, waited + self.visitors - answered, errors];
        Bucket { p50: quantile(0.5), p99: quantile(0.99), answers, ..self.gauges }
    }
}

#[derive(Default)]
pub(super) struct History {
    /// The last is the one whose time it is. There are none before time zero.
    open: VecDeque<Open>,
    settled: Vec<Bucket>,
    changed: bool,
}

impl History {
    pub(super) fn record(&mut self, event: &Event) {
        if let Event::Served(served) = event
            && let Some(open) = self.open.iter_mut().rfind(|open| open.first_id <= served.id)
        {
            open.answers.record(event);
        }
    }

    /// Ends the bucket whose time it was, if any, and starts the next. `requests` have come so far.
    pub(super) fn turn(&mut self, requests: u64, gauges: Bucket) {
        if let Some(last) = self.open.back_mut() {
            (last.visitors, last.gauges) = (requests - last.first_id, gauges);
        }
        while let Some(done) = self.open.pop_front_if(|open| open.answers.answered == open.visitors) {
            self.settled.push(done.bucket(Span::ZERO));
        }
        self.open.push_back(Open::starting_at(requests));
        self.changed = true;
    }

    /// What is new since the last call.
    pub(super) fn take(&mut self) -> Option<Charts> {
        let past = self.open.len().checked_sub(1)?;
        let bucket = |(index, open): (usize, &Open)| open.bucket(BUCKET.times((past - index) as f64));
        std::mem::take(&mut self.changed).then(|| Charts {
            settled: std::mem::take(&mut self.settled),
            open: self.open.iter().take(past).enumerate().map(bucket).collect(),
        })
    }
}
