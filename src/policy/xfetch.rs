//! XFetch: probabilistic early refresh (Vattani, Chierichetti and Lowenstein, VLDB 2015).

use super::{Span, Time, Windows};

/// The pause between refreshes of an answer that arrives already expired.
const PAUSE: Span = Span(500);

/// Whether this read starts a refresh: `now - cost * beta * ln(U) >= due`, for `uniform` in (0, 1].
///
/// The head start ends halfway through the lifetime. Without that cap, a hot key with a slow origin would
/// refresh for ever.
pub fn refresh_is_due(
    windows: &Windows,
    cost: Span,
    beta: f64,
    now: Time,
    uniform: impl FnOnce() -> f64,
) -> bool {
    let life = windows.expires - windows.fetched;
    let earliest = if life > Span::ZERO {
        windows.due.min(windows.fetched + life.times(0.5))
    } else {
        windows.fetched + PAUSE
    };
    now >= earliest && -(cost.0 as f64) * beta * libm::log(uniform()) >= (windows.due - now).0 as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Lifetime;

    #[test]
    fn the_head_start_grows_with_cost_and_luck_up_to_half_the_lifetime() {
        let windows = Windows::open(Lifetime { fresh: Span::secs(10), ..Lifetime::default() }, Time(0), 0.0);
        let one_cost = (-1.0_f64).exp();
        for (now, cost, beta, uniform, due) in [
            (9_899, 100, 1.0, one_cost, false),
            (9_901, 100, 1.0, one_cost, true),
            (9_801, 100, 2.0, one_cost, true),
            (9_999, 100, 0.0, 1e-9, false),
            (10_000, 100, 0.0, 1.0, true),
            (4_999, 60_000, 1.0, 1e-9, false),
            (5_000, 60_000, 1.0, 1e-9, true),
        ] {
            assert_eq!(refresh_is_due(&windows, Span(cost), beta, Time(now), || uniform), due, "at {now}");
        }
    }
}
