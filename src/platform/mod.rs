//! Everything that the cache needs from the world. Workers is one implementation, the simulator the other.

mod blob;
mod measured;
mod storage;
mod time;
mod wait;

pub use blob::{Blob, Body, Buffer, Chunks, Parts, Watch};
pub use measured::PIECE;
pub use storage::{Row, Storage, Write};
pub use time::{Span, Time};
pub use wait::{Bell, Handoff, alongside, join_all, within};

use std::rc::Rc;

/// False only in the demo page's wasm, so that the linker drops what no chapter runs: reads by POST, slices, batches
/// of values, counters, logs, dates, `CDN-Cache-Control`, `error_page`, `top` and the admin routes' calls.
pub(crate) const IS_COMPLETE: bool = !cfg!(feature = "demo") || cfg!(feature = "workers");

/// A boxed future that stays on its thread.
pub type Task<'a, T = ()> = futures_util::future::LocalBoxFuture<'a, T>;

/// The platform as one request, or one Durable Object, sees it. Never keep it for another request: workerd
/// ties timers, streams and promises to the request that made them.
pub type Runtime = Rc<dyn Platform>;

/// A store outside the isolate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Store {
    /// The Cache API: one per data centre, and it may do nothing at all.
    DataCentre,
    /// Workers KV: global, a minute behind, and limited to one write a second per key.
    Kv,
}

/// A store or object that did not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What the platform said.
    pub message: String,
    /// Whether the runtime says that trying again may help.
    pub retryable: bool,
    /// Whether the object has more calls than it can take.
    pub overloaded: bool,
}

impl Fault {
    /// A fault that is not to be retried.
    pub fn new(message: impl Into<String>) -> Fault {
        Fault { message: message.into(), retryable: false, overloaded: false }
    }

    /// A fault that a second try may not meet.
    pub fn retryable(message: impl Into<String>) -> Fault {
        Fault { retryable: true, ..Fault::new(message) }
    }

    /// The fault of a call that got no answer.
    pub fn silence() -> Fault {
        Fault::new("no answer in time")
    }
}

/// Clocks, tasks, stores and objects.
pub trait Platform {
    /// The time by this machine's clock.
    fn now(&self) -> Time;
    /// Ends after `span`. Dropping it cancels the timer.
    fn sleep(&self, span: Span) -> Task<'static>;
    /// A one-shot signal. The callback may be called from any request; the task belongs to this one.
    fn signal(&self) -> (Box<dyn FnOnce()>, Task<'static>);
    /// Runs `task` to its end, even if this request's client goes away.
    fn spawn(&self, task: Task<'static>);
    /// The parts, one after another, in the kind of buffer that this platform sends without copying.
    fn join(&self, parts: &[Blob]) -> Blob;
    /// Whether `store` is bound.
    fn has_store(&self, store: Store) -> bool;
    /// Whether this request has made its share of calls to `store`.
    fn has_spent(&self, _store: Store) -> bool {
        false
    }
    /// Reads a key.
    fn get(&self, store: Store, key: &str) -> Task<'static, Result<Option<Body>, Fault>>;
    /// Writes a key that may be dropped after `keep`. A value that breaks off is not written.
    fn put(&self, store: Store, key: &str, value: Body, keep: Span) -> Task<'static, Result<(), Fault>>;
    /// Removes a key.
    fn delete(&self, store: Store, key: &str) -> Task<'static, Result<(), Fault>>;
    /// Whether the shield's Durable Objects are bound.
    fn has_shield(&self) -> bool;
    /// The location hint for the part of the world that this code runs in, if that is known.
    fn region(&self) -> Option<&'static str> {
        None
    }
    /// Sends `message` to the object of that name, which is created at the location `hint`. `label` names the call
    /// in traces. Either body may stream.
    fn call(
        &self,
        object: &str,
        hint: Option<&'static str>,
        label: &'static str,
        message: Body,
    ) -> Task<'static, Result<Body, Fault>>;
    /// Writes one line to the log.
    fn log(&self, line: &str);
}
