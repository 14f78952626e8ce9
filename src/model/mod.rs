//! The things that every layer speaks of: ids, entries, headers, outcomes, markers, purges and counts.

pub(crate) mod bounded;
mod ending;
mod entry;
mod headers;
mod journal;
mod markers;
mod outcome;
mod region;
mod telemetry;
pub mod top;
mod url;

pub use ending::{Ending, Own};
pub use entry::{Address, Audience, Entry, FORMAT, Id, MAX_VARIANTS, Meta, PARTIAL, Record};
pub use headers::{Fields, Headers, is_token};
pub(crate) use headers::{digits, members, split};
pub use journal::{Journal, MAX_MARKS, MAX_RECORDS, Mark, Standing, is_tag};
pub use markers::{Marker, Markers, Note};
pub use outcome::{
    Bypass, Cause, Content, ErrorPage, Failure, Miss, Outcome, Reason, Staleness, Tier, Trace, is_unreached,
};
pub use region::Region;
pub use telemetry::{Counts, LATENCY_BOUNDS, Telemetry, loggable, merge};
pub use url::Url;
