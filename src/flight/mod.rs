//! Single flight, and the steps of a fill that are the same in an isolate and in a shard.
//!
//! ```text
//! isolate:  search -> lease --------------------> receive       cache/fill.rs
//!                       |  `-> admit -> fetch -> commit         (when the fill is lent, or there is no shard)
//! shard:                `----> admit -> fetch -> commit         shield/shard.rs
//!                                    fetch.rs   leader.rs
//! ```

mod fetch;
mod leader;
mod room;
mod source;
mod spool;
mod table;

pub use fetch::{Delivery, Fetch, count, outage, send};
pub use leader::{Commit, Leader};
pub use room::{Lingering, Reservation, Room};
pub use source::{Account, Answer, Ask, Asker, Lookup, Source, Terms, Variant, Verdict, variant_key};
pub use spool::{BROKE_OFF, FELL_BEHIND, Reading, Reopen};
pub use table::{Arrival, Flight, Flights};

use crate::policy::Time;

/// The version that follows `last`. It starts from the clock, so it keeps rising across restarts with no write.
pub fn next_version(last: u64, now: Time) -> u64 {
    last.saturating_add(1).max((now.0.max(0) as u64).saturating_mul(1024))
}
