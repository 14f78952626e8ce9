//! How long to leave a key alone after its fill failed.

use super::Span;

const FIRST: Span = Span::secs(1);
const LONGEST: Span = Span::secs(16);
/// A mistaken `Retry-After` must not keep a recovered page down for hours.
const LONGEST_RETRY_AFTER: Span = Span::secs(300);

/// The pause after `failures` failures in a row. It doubles, `uniform` in (0, 1] takes up to a quarter off
/// so that keys do not retry in step, and it is never shorter than the origin's `Retry-After`.
pub fn backoff(failures: u32, retry_after: Option<Span>, uniform: f64) -> Span {
    let doubled = Span(FIRST.0 << failures.saturating_sub(1).min(16)).min(LONGEST);
    doubled.times(1.0 - uniform / 4.0).max(retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_to_a_cap_and_honours_retry_after() {
        for (failures, retry_after, uniform, pause) in [
            (1, None, 0.0, 1_000),
            (3, None, 1.0, 3_000),
            (u32::MAX, None, 0.0, 16_000),
            (1, Some(Span::secs(90)), 1.0, 90_000),
            (1, Some(Span::secs(86_400)), 1.0, 300_000),
        ] {
            assert_eq!(backoff(failures, retry_after, uniform), Span(pause));
        }
    }
}
