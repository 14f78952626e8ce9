//! A single-threaded executor on a virtual clock. Tasks run in the order in which they were woken, and timers
//! in the order in which they were set.

use crate::{
    platform::Task,
    policy::{Span, Time},
};
use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, VecDeque},
    pin::Pin,
    rc::Rc,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Wake, Waker},
};

/// Whose tasks these are: one request's, one object's, or the world's.
pub(super) struct Owner {
    /// The isolate or object that they die with.
    pub(super) machine: u64,
    /// From then on they are neither polled nor dropped, which is how workerd cancels a request.
    pub(super) cut_off: Cell<Time>,
    tasks: Cell<u32>,
    last_ended: Cell<Time>,
}

impl Owner {
    pub(super) fn new(machine: u64) -> Rc<Owner> {
        let (tasks, last_ended) = Default::default();
        Rc::new(Owner { machine, cut_off: Cell::new(Time(i64::MAX)), tasks, last_ended })
    }

    /// For how long it has had no task.
    pub(super) fn idle(&self, now: Time) -> Span {
        if self.tasks.get() > 0 { Span::ZERO } else { now - self.last_ended.get() }
    }
}

#[derive(Default)]
struct Ready(Mutex<VecDeque<usize>>);

impl Ready {
    fn queue(&self) -> MutexGuard<'_, VecDeque<usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Wakes whichever task is in a slot. A waker that outlives its task causes one needless poll.
struct SlotWaker(usize, Arc<Ready>);

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.1.queue().push_back(self.0);
    }
}

struct Slot {
    waker: Waker,
    task: Option<(Rc<Owner>, Task<'static>)>,
}

#[derive(Default)]
pub(super) struct Executor {
    now: Cell<Time>,
    slots: RefCell<Vec<Slot>>,
    free: RefCell<Vec<usize>>,
    ready: Arc<Ready>,
    timers: RefCell<BTreeMap<(Time, u64), Waker>>,
    timers_set: Cell<u64>,
}

impl Executor {
    pub(super) fn now(&self) -> Time {
        self.now.get()
    }

    pub(super) fn spawn(&self, owner: &Rc<Owner>, task: Task<'static>) {
        let mut slots = self.slots.borrow_mut();
        let index = self.free.borrow_mut().pop().unwrap_or(slots.len());
        if index == slots.len() {
            slots.push(Slot { waker: Arc::new(SlotWaker(index, self.ready.clone())).into(), task: None });
        }
        owner.tasks.set(owner.tasks.get() + 1);
        slots[index].task = Some((owner.clone(), task));
        self.ready.queue().push_back(index);
    }

    pub(super) fn sleep(self: &Rc<Self>, span: Span) -> Sleep {
        let number = self.timers_set.replace(self.timers_set.get() + 1);
        Sleep { executor: self.clone(), key: (self.now() + span, number) }
    }

    /// When the next timer fires.
    pub(super) fn next_timer(&self) -> Option<Time> {
        self.timers.borrow().first_key_value().map(|((at, _), _)| *at)
    }

    /// Runs everything that happens up to and at `end`.
    pub(super) fn run_until(&self, end: Time) {
        loop {
            self.poll_ready();
            let Some(at) = self.next_timer().filter(|at| *at <= end) else { break };
            self.now.set(at);
            let timer = self.timers.borrow_mut().pop_first();
            timer.into_iter().for_each(|(_, waker)| waker.wake());
        }
        self.now.set(self.now().max(end));
    }

    fn poll_ready(&self) {
        loop {
            let Some(index) = self.ready.queue().pop_front() else { return };
            let (waker, task) = {
                let slot = &mut self.slots.borrow_mut()[index];
                (slot.waker.clone(), slot.task.take_if(|(owner, _)| self.now() < owner.cut_off.get()))
            };
            let Some((owner, mut task)) = task else { continue };
            if task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
                self.slots.borrow_mut()[index].task = Some((owner, task));
            } else {
                self.free.borrow_mut().push(index);
                owner.tasks.set(owner.tasks.get() - 1);
                owner.last_ended.set(self.now());
            }
        }
    }

    /// Drops the tasks of the owners that `doomed` picks.
    pub(super) fn kill(&self, doomed: impl Fn(&Owner) -> bool) {
        let mut dead = Vec::new();
        for (index, slot) in self.slots.borrow_mut().iter_mut().enumerate() {
            if let Some(task) = slot.task.take_if(|(owner, _)| doomed(owner)) {
                dead.push(task);
                self.free.borrow_mut().push(index);
            }
        }
    }
}

/// A timer. Dropping it cancels it.
pub(super) struct Sleep {
    executor: Rc<Executor>,
    key: (Time, u64),
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.executor.now() >= self.key.0 {
            return Poll::Ready(());
        }
        self.executor.timers.borrow_mut().insert(self.key, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.executor.timers.borrow_mut().remove(&self.key);
    }
}
