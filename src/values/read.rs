//! Reading one value, or several.

use super::{CanRead, Computed, KIND, Nobody, Options, Recipe, Value, ValueEntry, call::error};
use crate::{
    cache::{Cache, FetchMany, Wanted},
    flight::{Answer, Ask, Asker, Lookup, Source},
    model::{Audience, Cause, Content, Failure, Outcome},
    platform::{Runtime, Task},
    policy::Span,
    protocol::Gates,
};
use futures_util::future::{Either, select};
use std::{cell::Cell, collections::BTreeMap, pin::pin, rc::Rc, time::Duration};

/// How often a closure that waits for another's value looks for a deadlock.
const DEADLOCK_CHECK: Span = Span::secs(1);
/// The most keys in one call.
const MAX_KEYS: usize = 1000;

/// One attempt to read some values, with a closure in the place of an origin.
struct Attempt {
    cache: Rc<Cache>,
    runtime: Runtime,
    keys: Vec<String>,
    recipe: Recipe,
    /// How many runs of the closure have begun and not ended.
    running: Cell<u32>,
    has_run: Cell<bool>,
    /// The call has gone on to another attempt, so the closure is no longer this one's to run.
    is_withdrawn: Cell<bool>,
}

impl Attempt {
    fn new(cache: &Rc<Cache>, runtime: &Runtime, keys: &[String], recipe: &Recipe) -> Rc<Attempt> {
        let (cache, keys, recipe) = (cache.clone(), keys.to_vec(), recipe.clone());
        let (running, has_run, is_withdrawn) = Default::default();
        Rc::new(Attempt { cache, runtime: runtime.clone(), keys, recipe, running, has_run, is_withdrawn })
    }

    /// Computes the keys in these places.
    async fn fetch(self: Rc<Self>, places: Vec<usize>) -> Result<Vec<Result<Answer, Failure>>, Failure> {
        self.has_run.set(true);
        self.running.update(|running| running + 1);
        let computed = self.run(places.iter().map(|place| self.keys[*place].clone()).collect()).await;
        self.running.update(|running| running - 1);
        Ok(computed?.into_iter().map(|computed| self.recipe.options.answer(&self.cache, computed)).collect())
    }

    /// A nested closure has not passed the gate, but is one more call against the origin's quota.
    async fn run(&self, keys: Vec<String>) -> Result<Vec<Computed>, Failure> {
        if self.recipe.is_nested() {
            self.cache.gates.get(self.gate()).spend_quota(&self.runtime).await?;
        }
        self.recipe.run(keys).await
    }

    fn gate(&self) -> &str {
        self.recipe.options.origin.as_deref().unwrap_or(Gates::VALUES)
    }

    fn wanted(self: &Rc<Self>, place: usize, lookup: Lookup) -> Wanted {
        let attempt = self.clone();
        Wanted {
            lookup,
            source: Rc::new(Key { attempt: self.clone(), place }),
            can_read: Rc::new(move |cached| (attempt.recipe.can_read)(&attempt.keys[place], cached)),
        }
    }

    /// The result of `read`, unless it may be in a deadlock.
    ///
    /// A nested read needs no slot, but it may join a fill that does: closures hold every slot and wait for this
    /// value, whose leader came from outside and waits for a slot. So while anyone queues, those who have waited
    /// for a second try again [`apart`], at the price of one more run across the fleet.
    async fn unless_stuck<T>(&self, read: impl Future<Output = T>) -> Option<T> {
        if !self.recipe.is_nested() {
            return Some(read.await);
        }
        let (runtime, gate) = (&self.runtime, self.gate());
        let is_idle = || self.running.get() == 0 && (self.keys.len() > 1 || !self.has_run.get());
        let stuck = async {
            loop {
                runtime.sleep(DEADLOCK_CHECK).await;
                if is_idle() && self.cache.gates.has_queue(runtime, gate).await && is_idle() {
                    return self.is_withdrawn.set(true);
                }
            }
        };
        match select(pin!(read), pin!(stuck)).await {
            Either::Left((result, _)) => Some(result),
            Either::Right(_) => None,
        }
    }
}

/// The same value under a key that only nested reads share.
fn apart(lookup: &Lookup) -> Lookup {
    Lookup { key: ["nested ", &lookup.key].concat(), ..lookup.clone() }
}

/// One of an attempt's keys.
struct Key {
    attempt: Rc<Attempt>,
    place: usize,
}

impl Asker for Key {
    fn is_within(&self, audience: Audience) -> bool {
        Nobody.is_within(audience)
    }
    fn variant(&self, names: &[String]) -> String {
        Nobody.variant(names)
    }
}

impl Source for Key {
    fn fetch(&self, _: Ask) -> Task<'_, Result<Answer, Failure>> {
        Box::pin(async {
            if self.attempt.is_withdrawn.get() {
                return Err(Failure::new(Cause::Timeout));
            }
            self.attempt.clone().fetch(vec![self.place]).await?.remove(0)
        })
    }

    fn least_cost(&self, ttl: Span) -> Span {
        Value::least_cost(ttl)
    }
}

impl Cache {
    /// The value of `key`, computed once across the fleet.
    pub async fn value(
        self: &Rc<Self>,
        runtime: &Runtime,
        key: &str,
        recipe: Recipe,
    ) -> Result<ValueEntry<Value>, Failure> {
        let (lookup, keys) = (recipe.lookup(self, key)?, [key.to_owned()]);
        let read = |attempt: &Rc<Attempt>, lookup| {
            let Wanted { lookup, source, can_read } = attempt.wanted(0, lookup);
            self.read_or_fetch(runtime, lookup, source, can_read)
        };
        let first = Attempt::new(self, runtime, &keys, &recipe);
        let outcome = match first.unless_stuck(read(&first, lookup.clone())).await {
            Some(outcome) => outcome,
            None => read(&Attempt::new(self, runtime, &keys, &recipe), apart(&lookup)).await,
        };
        self.count(outcome.trace);
        entry(runtime, outcome).await.map_err(|failure| recipe.explain(&lookup, failure))
    }

    /// The values of `keys`, in their order. Those that nobody has or is computing are computed together.
    pub async fn values(
        self: &Rc<Self>,
        runtime: &Runtime,
        keys: &[String],
        recipe: Recipe,
    ) -> Result<Vec<Value>, Failure> {
        let (mut places, mut distinct) = (BTreeMap::new(), Vec::new());
        for key in keys {
            if *places.entry(key).or_insert(distinct.len()) == distinct.len() {
                distinct.push(key.clone());
            }
        }
        if distinct.len() > MAX_KEYS {
            return Err(error(format!(
                "one call can ask for {MAX_KEYS} values, and this asks for {}",
                distinct.len()
            )));
        }
        let lookups: Vec<_> =
            distinct.iter().map(|key| recipe.lookup(self, key)).collect::<Result<_, _>>()?;
        let read = |attempt: &Rc<Attempt>, lookups: Vec<Lookup>| {
            let wanted = lookups
                .into_iter()
                .enumerate()
                .map(|(place, lookup)| attempt.wanted(place, lookup))
                .collect();
            let attempt = attempt.clone();
            let fetch: FetchMany = Rc::new(move |places| Box::pin(attempt.clone().fetch(places)));
            self.read_many(runtime, wanted, fetch)
        };
        let first = Attempt::new(self, runtime, &distinct, &recipe);
        let outcomes = match first.unless_stuck(read(&first, lookups.clone())).await {
            Some(outcomes) => outcomes,
            None => {
                let is_here = |it: &Lookup| self.hit(&it.key, 0.0, &Nobody, runtime.now()).is_some();
                let lookups = lookups.iter().map(|it| if is_here(it) { it.clone() } else { apart(it) });
                read(&Attempt::new(self, runtime, &distinct, &recipe), lookups.collect()).await
            }
        };
        outcomes.iter().for_each(|outcome| self.count(outcome.trace));
        let mut values = Vec::new();
        for (outcome, lookup) in outcomes.into_iter().zip(&lookups) {
            values.push(
                entry(runtime, outcome).await.map_err(|failure| recipe.explain(lookup, failure))?.value,
            );
        }
        Ok(keys.iter().map(|key| values[places[key]].clone()).collect())
    }

    /// The value of `key`, if a read would give it without waiting for a closure.
    pub async fn peek_value(
        self: &Rc<Self>,
        runtime: &Runtime,
        key: &str,
        can_read: CanRead,
    ) -> Result<Option<Value>, Failure> {
        let load = Rc::new(|_| -> Task<'static, _> {
            Box::pin(async { Err("a peek computes nothing".to_owned()) })
        });
        let recipe = Recipe { options: Options::default(), load, can_read, enclosing: Default::default() };
        let wanted =
            Attempt::new(self, runtime, &[key.to_owned()], &recipe).wanted(0, recipe.lookup(self, key)?);
        Ok(self.peek(runtime, wanted).await.map(|cached| cached.value()))
    }
}

async fn entry(runtime: &Runtime, Outcome { trace, result }: Outcome) -> Result<ValueEntry<Value>, Failure> {
    let Content { headers, body, windows, .. } = result?;
    let bytes = body.collect(&**runtime, usize::MAX).await.map_err(|_| Failure::new(Cause::Unreachable))?;
    let age = windows.map_or(Span::ZERO, |windows| runtime.now() - windows.fetched).max(Span::ZERO);
    Ok(ValueEntry {
        value: Value { kind: headers.value(KIND).unwrap_or_default().to_owned(), bytes },
        status: trace.into(),
        age: Duration::from_millis(age.0 as u64),
    })
}
