//! The gate: what every request passes on its way to an origin.
//!
//! Each isolate and each shard has a [`Gate`] for each origin, and each origin has one [`Keeper`], in a Durable
//! Object. While no limit is in force, a gate lets requests through by itself and watches how the origin
//! answers. It calls the keeper when that goes badly. Under a limit, set or found, requests queue at their gate,
//! and the keeper lends the slots out.
//!
//! | Waits and calls | Decides, given `now` | About |
//! |---|---|---|
//! | `caller` | `door`, `queue`, `line` | one gate's slots and queue, and when to call |
//! | | `watch`, `route` | what is usual for each route, and what is late |
//! | `keeper` | `budget` | who gets the fleet's slots |
//! | | `limit`, `round`, `rate`, `breaker` | how many there are |
//! | | `stuck` | the routes that sit on too many |
//! | | `fair` | the order of the queue, at both ends |

mod breaker;
mod budget;
mod caller;
mod door;
mod fair;
mod keeper;
mod limit;
mod line;
mod message;
mod queue;
mod rate;
mod round;
mod route;
mod stuck;
mod watch;

pub use caller::{Gate, Permit, Send};
pub use keeper::Keeper;
pub use message::{Reply, Request, State};

use crate::{platform::Span, settings::Priority};
use serde::{Deserialize, Serialize};

/// The longest that the keeper holds a call while it has no slot to give.
const HOLD: Span = Span::secs(1);
/// How often a gate that holds slots calls, and a request that holds one shows that it is alive.
const RENEW: Span = Span::secs(1);
/// How long either may be silent before its slots are taken back.
const LEASE: Span = Span::secs(5);
/// How long a request waits in a queue that is not going to clear.
const SHORT_WAIT: Span = Span::secs(2);
/// How long it waits in one that is.
const LONG_WAIT: Span = Span::secs(10);

/// Why a request goes to the origin. Within one priority, the first goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Purpose {
    /// To refresh a page in demand, which spares many requests a wait.
    Refresh,
    /// A client is waiting.
    Client,
    /// To warm the cache.
    Warm,
}

/// What the gate needs to know of a request.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    /// Its public URL, or a value's key.
    pub url: &'a str,
    /// A hash of the client's address, or 0.
    pub client: u64,
    /// Its rule's priority.
    pub priority: Priority,
    /// Why it goes to the origin.
    pub purpose: Purpose,
}
