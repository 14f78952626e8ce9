//! The windows of an entry's life: fresh, servable stale, and kept only for revalidation.

use super::{Span, Time};
use serde::{Deserialize, Serialize};

/// How long an entry with a validator outlives its last servable moment.
const KEPT_FOR_REVALIDATION: Span = Span::secs(3600);

/// What the origin, or a rule, allows for one answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lifetime {
    /// The age at which the answer expires.
    pub fresh: Span,
    /// Its age on arrival.
    pub age: Span,
    /// How long after expiry it is served while a refresh runs.
    pub stale_while_revalidate: Span,
    /// How long after expiry it is served when the origin fails.
    pub stale_if_error: Span,
    /// Whether a conditional request can renew it.
    pub revalidates: bool,
}

impl Lifetime {
    /// Whether the answer can ever be served without asking the origin.
    pub fn is_servable(&self) -> bool {
        self.fresh + self.stale_while_revalidate > Span::ZERO
    }
}

/// A [`Lifetime`] laid on the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Windows {
    /// When the age was zero.
    pub born: Time,
    /// When the answer arrived.
    pub fetched: Time,
    /// When a refresh is due: the expiry, less the jitter.
    pub due: Time,
    /// The end of the fresh window.
    pub expires: Time,
    /// The end of stale-while-revalidate.
    pub stale_until: Time,
    /// The end of stale-if-error.
    pub error_until: Time,
    /// When the entry is of no more use.
    pub keep_until: Time,
}

/// Where an entry stands in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Served at once.
    Fresh,
    /// Served at once, while a refresh runs.
    Stale,
    /// Served only if the origin fails.
    OnError,
    /// Never served without revalidation.
    Expired,
}

impl Windows {
    /// Starts `lifetime` at `now`. `jitter` is the share of it, already drawn, by which the refresh comes
    /// due early. It moves nothing else, so it can never lengthen a lifetime.
    pub fn open(lifetime: Lifetime, now: Time, jitter: f64) -> Windows {
        let born = now - lifetime.age;
        let expires = born + lifetime.fresh;
        let stale_until = expires + lifetime.stale_while_revalidate;
        let error_until = expires + lifetime.stale_if_error;
        let kept = if lifetime.revalidates { KEPT_FOR_REVALIDATION } else { Span::ZERO };
        Windows {
            born,
            fetched: now,
            due: expires - (expires - now).max(Span::ZERO).times(jitter),
            expires,
            stale_until,
            error_until,
            keep_until: stale_until.max(error_until).max(now) + kept,
        }
    }

    /// The phase at `now`.
    pub fn phase(&self, now: Time) -> Phase {
        match now {
            _ if now < self.expires => Phase::Fresh,
            _ if now < self.stale_until => Phase::Stale,
            _ if now < self.error_until => Phase::OnError,
            _ => Phase::Expired,
        }
    }

    /// Whether the entry was never servable without the origin's word.
    pub fn is_revalidate_only(&self) -> bool {
        self.stale_until == self.born
    }

    /// The `Age` header at `now`.
    pub fn age(&self, now: Time) -> i64 {
        (now - self.born).whole_secs().max(0)
    }

    /// The `ttl` of `Cache-Status`: the lifetime less the age, which is positive only while fresh.
    pub fn ttl(&self, now: Time) -> i64 {
        (self.expires - self.born).ceil_secs() - self.age(now)
    }

    /// Whether a KV write, which costs ten reads and takes a minute to spread, will pay for itself.
    pub fn worth_kv(&self, now: Time, min_ttl: Span) -> bool {
        self.expires - self.born >= min_ttl && self.expires - now > min_ttl.times(0.5)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Lifetime = Lifetime {
        fresh: Span::secs(60),
        age: Span::secs(50),
        stale_while_revalidate: Span::secs(5),
        stale_if_error: Span::secs(20),
        revalidates: false,
    };

    #[test]
    fn each_window_ends_on_its_millisecond() {
        let windows = Windows::open(LIFETIME, Time(0), 0.0);
        for (now, phase) in [
            (9_999, Phase::Fresh),
            (10_000, Phase::Stale),
            (14_999, Phase::Stale),
            (15_000, Phase::OnError),
            (29_999, Phase::OnError),
            (30_000, Phase::Expired),
        ] {
            assert_eq!(windows.phase(Time(now)), phase, "at {now}");
        }
        assert_eq!((windows.age(Time(9_999)), windows.ttl(Time(9_999))), (59, 1));
        assert_eq!(windows.ttl(Time(10_000)), 0);
    }

    #[test]
    fn jitter_moves_only_the_due_time() {
        let plain = Windows::open(LIFETIME, Time(0), 0.0);
        assert_eq!(Windows::open(LIFETIME, Time(0), 0.1), Windows { due: Time(9_000), ..plain });
    }
}
