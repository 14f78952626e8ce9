//! The isolate's half of the counters: gathering increments into batches, and caching sums.

use crate::{
    cache::Cache,
    model::{
        Id,
        bounded::{Bounded, counted},
    },
    platform::{Bell, Fault, Runtime, join_all},
    policy::{Span, Time},
    protocol::{Add, COUNTER_SHARDS, Increment, Name, Sum},
    settings::{Field, SettingsError},
};
use std::{
    cell::{Cell, OnceCell, RefCell},
    fmt,
    rc::Rc,
};

/// A batch leaves once no increment has reached this isolate for this long,
const QUIET: Span = Span(50);
/// or once it is this old,
const GATHER: Span = Span::secs(1);
/// or takes no more once it is this large.
const BATCH: usize = 500;
/// How long a sum is reused.
const READ_LAG: Span = Span::secs(1);
/// How long to wait on the request that sends a batch or reads a sum.
const PATIENCE: Span = Span::secs(10);
const MAX_NAME: usize = 256;
const MAX_ID: usize = 128;
const MAX_STEP: i64 = 1_000_000_000_000;

/// Why a counter could not be changed or read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CounterError {
    /// The name, id or step is not allowed. Nothing was counted.
    Invalid(String),
    /// The shield did not answer. An increment may have been counted; retry it with the same id.
    Unavailable(String),
}

impl fmt::Display for CounterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (CounterError::Invalid(message) | CounterError::Unavailable(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for CounterError {}

/// The `by` and `id` of an increment that arrives as JSON.
pub(crate) struct Step {
    pub(crate) by: i64,
    pub(crate) id: Option<String>,
}

impl Step {
    pub(crate) fn read(field: &Field<'_>) -> Result<Step, SettingsError> {
        let mut step = Step { by: 1, id: None };
        field.table(|table| {
            table.set("by", &mut step.by, |by| by.integer(-MAX_STEP, MAX_STEP))?;
            table.set("id", &mut step.id, |id| id.exact_text().map(|id| Some(id.to_owned())))
        })?;
        Ok(step)
    }
}

/// The result of one call, for every request that shares it.
struct Shared<T> {
    started: Time,
    result: OnceCell<Result<T, Fault>>,
    done: Bell,
}

impl<T: Clone> Shared<T> {
    fn new(started: Time) -> Shared<T> {
        Shared { started, result: OnceCell::new(), done: Bell::default() }
    }

    fn settle(&self, result: Result<T, Fault>) {
        self.result.get_or_init(|| result);
        self.done.ring();
    }

    async fn wait(&self, runtime: &Runtime) -> Result<T, CounterError> {
        if self.result.get().is_none() {
            self.done.wait(&**runtime, PATIENCE).await;
        }
        let result = self
            .result
            .get()
            .cloned()
            .unwrap_or_else(|| Err(Fault::new("the shield did not answer in time")));
        result.map_err(|fault| CounterError::Unavailable(fault.message))
    }
}

struct Batch {
    increments: RefCell<Vec<Increment>>,
    sent: Shared<()>,
}

struct Counters {
    gathering: [RefCell<Option<Rc<Batch>>>; COUNTER_SHARDS as usize],
    arrivals: Cell<u64>,
    /// The shard that takes this isolate's increments that have no id.
    home: OnceCell<u32>,
    sums: RefCell<Bounded<String, Rc<Shared<i64>>>>,
}

impl Default for Counters {
    fn default() -> Counters {
        let (gathering, arrivals, home) = Default::default();
        Counters { gathering, arrivals, home, sums: RefCell::new(counted(1024)) }
    }
}

fn check(what: &str, text: &str, limit: usize) -> Result<(), CounterError> {
    if (1..=limit).contains(&text.len()) && !text.contains(char::is_control) {
        return Ok(());
    }
    Err(CounterError::Invalid(format!(
        "{what} must be 1 to {limit} bytes of text with no control characters"
    )))
}

impl Cache {
    /// How many increments wait to be sent.
    pub fn pending_increments(&self) -> usize {
        let waiting =
            |lane: &RefCell<Option<Rc<Batch>>>| Some(lane.borrow().as_ref()?.increments.borrow().len());
        self.extension::<Counters>().gathering.iter().filter_map(waiting).sum()
    }

    /// Adds `by` to the counter `name`, and returns once that is durable. Increments with the same `id` count once.
    pub async fn increment(
        self: &Rc<Self>,
        runtime: &Runtime,
        name: &str,
        by: i64,
        id: Option<&str>,
    ) -> Result<(), CounterError> {
        self.add(
            runtime,
            Increment { name: name.to_owned(), by, id: id.map(str::to_owned), is_public: false },
        )
        .await
    }

    /// The same for an increment that may be a visitor's.
    pub(crate) async fn add(
        self: &Rc<Self>,
        runtime: &Runtime,
        increment: Increment,
    ) -> Result<(), CounterError> {
        let (name, by, id) = (increment.name.as_str(), increment.by, increment.id.as_deref());
        check("a counter's name", name, MAX_NAME)?;
        id.map_or(Ok(()), |id| check("an increment's id", id, MAX_ID))?;
        if !(-MAX_STEP..=MAX_STEP).contains(&by) {
            return Err(CounterError::Invalid(format!(
                "by is {by}, but must be from -{MAX_STEP} to {MAX_STEP}"
            )));
        }
        self.report_if_due(runtime);
        let counters = self.extension::<Counters>();
        // An id always goes to the same shard, which is what lets that shard recognise a retry.
        let shard = match id {
            Some(id) => Id::of(&[name, id]).bucket(COUNTER_SHARDS),
            None => *counters.home.get_or_init(|| self.flights.unique() as u32 % COUNTER_SHARDS),
        };
        counters.arrivals.set(counters.arrivals.get() + 1);
        let has_room = |batch: &Rc<Batch>| {
            batch.increments.borrow().len() < BATCH && runtime.now() - batch.sent.started < GATHER
        };
        let open = counters.gathering[shard as usize].borrow().clone().filter(has_room);
        let batch = open.unwrap_or_else(|| self.start_batch(runtime, shard));
        batch.increments.borrow_mut().push(increment.clone());
        batch.sent.wait(runtime).await?;
        counters.sums.borrow_mut().remove(name);
        Ok(())
    }

    fn start_batch(self: &Rc<Self>, runtime: &Runtime, shard: u32) -> Rc<Batch> {
        let batch = Rc::new(Batch { increments: RefCell::default(), sent: Shared::new(runtime.now()) });
        self.extension::<Counters>().gathering[shard as usize].replace(Some(batch.clone()));
        let (cache, task_runtime, task_batch) = (self.clone(), runtime.clone(), batch.clone());
        runtime.spawn(Box::pin(async move { cache.send_batch(&task_runtime, shard, &task_batch).await }));
        batch
    }

    async fn send_batch(&self, runtime: &Runtime, shard: u32, batch: &Rc<Batch>) {
        let counters = self.extension::<Counters>();
        loop {
            let seen = counters.arrivals.get();
            runtime.sleep(QUIET).await;
            let full = batch.increments.borrow().len() >= BATCH;
            if full || counters.arrivals.get() == seen || runtime.now() - batch.sent.started >= GATHER {
                break;
            }
        }
        counters.gathering[shard as usize].borrow_mut().take_if(|open| Rc::ptr_eq(open, batch));
        let add = Add { batch: self.flights.unique(), increments: batch.increments.take() };
        batch.sent.settle(self.client.ask(runtime, Name::Counter(shard), &add).await);
    }

    /// The value of the counter `name`. It has every increment that was acknowledged by this isolate, or
    /// anywhere more than a second ago.
    pub async fn counter(self: &Rc<Self>, runtime: &Runtime, name: &str) -> Result<i64, CounterError> {
        check("a counter's name", name, MAX_NAME)?;
        let counters = self.extension::<Counters>();
        let recent =
            counters.sums.borrow().get(name).filter(|sum| runtime.now() - sum.started < READ_LAG).cloned();
        let sum = recent.unwrap_or_else(|| {
            let sum = Rc::new(Shared::new(runtime.now()));
            counters.sums.borrow_mut().insert(name.to_owned(), sum.clone());
            let (cache, task_runtime, task_sum, request) =
                (self.clone(), runtime.clone(), sum.clone(), Sum(name.to_owned()));
            runtime.spawn(Box::pin(async move {
                let parts = (0..COUNTER_SHARDS)
                    .map(|shard| cache.client.ask(&task_runtime, Name::Counter(shard), &request));
                let add = |total: i64, part: Result<i64, Fault>| Ok(total.saturating_add(part?));
                task_sum.settle(join_all(parts).await.into_iter().try_fold(0, add));
            }));
            sum
        });
        sum.wait(runtime).await
    }
}
