//! Waiting, in the one way that survives workerd.
//!
//! A Rust future must never be woken from another request: it would be polled in the waker's I/O context,
//! and the runtime cancels its own request as hung. So each waiter makes its own signal, races its own
//! timer, and shares nothing but bytes with the request that wakes it.

use super::{Platform, Span, Task};
use futures_util::future::{Either, FutureExt, select};
use std::{
    cell::{Cell, RefCell},
    pin::pin,
};

/// The result of `work`, or `None` if `limit` passes first.
pub async fn within<T>(platform: &dyn Platform, limit: Span, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(work), platform.sleep(limit)).await {
        Either::Left((result, _)) => Some(result),
        Either::Right(_) => None,
    }
}

/// The result of `work`, with `chore` running until then.
pub async fn alongside<T>(work: impl Future<Output = T>, chore: impl Future<Output = ()>) -> T {
    match select(pin!(work), pin!(chore)).await {
        Either::Left((result, _)) => result,
        Either::Right(((), work)) => work.await,
    }
}

/// The results of all `work`, which runs side by side. Each future is boxed, so that the bundle holds the code that
/// drives a set of them only once.
pub async fn join_all<F: Future>(work: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let work: Vec<F> = work.into_iter().collect();
    let mut results: Vec<_> = work.iter().map(|_| None).collect();
    let tasks = work
        .into_iter()
        .zip(&mut results)
        .map(|(future, result)| -> Task<'_> { Box::pin(future.map(|output| *result = Some(output))) });
    run_all(tasks.collect()).await;
    results.into_iter().flatten().collect()
}

async fn run_all(tasks: Vec<Task<'_>>) {
    futures_util::future::join_all(tasks).await;
}

/// Far longer than a ring takes to reach another request.
const RING_DELAY: Span = Span::secs(1);

type Wake = Box<dyn FnOnce()>;

/// Wakes requests that wait for something to change.
#[derive(Default)]
pub struct Bell {
    /// In the order of their ids.
    listeners: RefCell<Vec<(u64, Wake)>>,
    next: Cell<u64>,
}

impl Bell {
    /// Waits for the next ring, for at most `limit`. Says whether it rang.
    pub async fn wait(&self, platform: &dyn Platform, limit: Span) -> bool {
        let (wake, woken) = platform.signal();
        let mut listener =
            Listener { bell: self, id: self.next.replace(self.next.get() + 1), platform, woken: None };
        self.listeners.borrow_mut().push((listener.id, wake));
        if within(platform, limit, listener.woken.insert(woken)).await.is_some() {
            listener.woken = None;
        }
        listener.position().is_none()
    }

    /// Wakes everyone who waits, in the order in which they came.
    pub fn ring(&self) {
        self.listeners.take().into_iter().for_each(|(_, wake)| wake());
    }
}

/// Hands one value from one task to another.
pub struct Handoff<T> {
    value: Cell<Option<T>>,
    given: Cell<bool>,
    bell: Bell,
}

impl<T> Default for Handoff<T> {
    fn default() -> Handoff<T> {
        Handoff { value: Cell::new(None), given: Cell::new(false), bell: Bell::default() }
    }
}

impl<T> Handoff<T> {
    /// Gives `value`, unless one has been given before.
    pub fn give(&self, value: T) {
        if !self.given.replace(true) {
            self.value.set(Some(value));
            self.bell.ring();
        }
    }

    /// Whether a value has been given.
    pub fn is_given(&self) -> bool {
        self.given.get()
    }

    /// The value, if it is there.
    pub fn try_take(&self) -> Option<T> {
        self.value.take()
    }

    /// The value, if it comes within `limit`.
    pub async fn take(&self, platform: &dyn Platform, limit: Span) -> Option<T> {
        if !self.is_given() {
            self.bell.wait(platform, limit).await;
        }
        self.try_take()
    }
}

/// Settles a signal that nobody waits for any longer, so that its promise does not stay pending for ever.
struct Listener<'a> {
    bell: &'a Bell,
    id: u64,
    platform: &'a dyn Platform,
    /// The signal, until it has arrived.
    woken: Option<Task<'static>>,
}

impl Listener<'_> {
    /// Its place in the queue, until the bell rings.
    fn position(&self) -> Option<usize> {
        self.bell.listeners.borrow().binary_search_by_key(&self.id, |(id, _)| *id).ok()
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        if let Some(position) = self.position() {
            let (_, wake) = self.bell.listeners.borrow_mut().remove(position);
            wake();
        } else if let Some(woken) = self.woken.take() {
            // A ring from another request takes a moment to arrive. If this request ended first, the runtime would drop
            // it with a warning.
            let arrived = select(woken, self.platform.sleep(RING_DELAY));
            self.platform.spawn(Box::pin(async { drop(arrived.await) }));
        }
    }
}
