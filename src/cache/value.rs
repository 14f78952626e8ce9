//! Computed values: the read path, with a closure in place of the origin.

use super::{
    Account, Answer, Ask, Asker, Cache, Cause, Content, Failure, Held, Identity, Lookup, Reason, Source,
    Terms, ValueOptions, Verdict,
};
use crate::{
    http::Headers,
    platform::{Blob, Body, Host, Task},
    policy::{Lifetime, Time},
    settings::Rule,
    shield::Priority,
};
use std::rc::Rc;

/// The header of an entry that says how its bytes are to be read.
const KIND: &str = "content-type";

/// A value as it is stored.
#[derive(Clone, Debug)]
pub struct Value {
    /// How the bytes are to be read, such as `json`.
    pub kind: String,
    /// The bytes.
    pub bytes: Blob,
}

impl Held {
    /// The entry as a value.
    pub fn value(&self) -> Value {
        Value {
            kind: self.entry.meta.headers.value(KIND).unwrap_or_default().to_owned(),
            bytes: self.entry.body.clone(),
        }
    }
}

/// Computes a value, or says why not. It is called at most once for each read, possibly after the read has returned.
pub type Compute = Box<dyn FnOnce() -> Task<'static, Result<Value, String>>>;

struct Nobody;

impl Asker for Nobody {
    fn is_within(&self, _: Identity) -> bool {
        true
    }
    fn variant(&self, _: &[String]) -> String {
        String::new()
    }
}

struct Closure {
    compute: std::cell::Cell<Option<Compute>>,
    terms: Terms,
    limit: usize,
}

impl Asker for Closure {
    fn is_within(&self, identity: Identity) -> bool {
        Nobody.is_within(identity)
    }
    fn variant(&self, names: &[String]) -> String {
        Nobody.variant(names)
    }
}

impl Source for Closure {
    fn fetch(&self, _: Ask) -> Task<'_, Result<Answer, Failure>> {
        let failure = |message: String| Failure {
            message: message.chars().take(1000).collect(),
            ..Failure::new(Cause::Error)
        };
        Box::pin(async move {
            let compute = self.compute.take().ok_or_else(|| Failure::new(Cause::Timeout))?;
            let Value { kind, bytes } = compute().await.map_err(failure)?;
            if bytes.len() > self.limit {
                let (size, limit) = (bytes.len(), self.limit);
                return Err(failure(format!("the value takes {size} bytes, and max_object is {limit}")));
            }
            let terms = Terms { headers: Headers::from_iter([(KIND, kind.as_str())]), ..self.terms.clone() };
            let content = Content {
                status: 200,
                headers: terms.headers.clone(),
                body: Body::Whole(bytes),
                windows: None,
            };
            let verdict = if terms.is_servable() {
                Verdict::Shared(terms)
            } else {
                Verdict::Uncacheable(Reason::NoCache, None)
            };
            Ok(Answer { content, origin_status: 200, length: None, verdict })
        })
    }
}

impl Value {
    /// The name under which the value of `key` is stored. No URL starts this way, so the two never collide.
    pub fn name(key: &str) -> String {
        ["value ", key].concat()
    }
}

impl Cache {
    /// The value of `key` if it is fresh in memory and nothing else needs doing; see [`hit`](Cache::hit).
    pub fn value_hit(&self, key: &str, beta: Option<f64>, now: Time) -> Option<Rc<Held>> {
        let held = self.hit(&Value::name(key), beta.unwrap_or(self.settings.defaults.beta), &Nobody, now)?;
        self.telemetry.memory_hit();
        Some(held)
    }

    /// The value of `key`, computed once across the fleet. `nested` says that another closure needs it.
    pub async fn value(
        self: &Rc<Self>,
        host: &Host,
        key: &str,
        options: ValueOptions,
        nested: bool,
        compute: Compute,
    ) -> Result<Value, Failure> {
        options.check(key).map_err(|message| Failure { message, ..Failure::new(Cause::Error) })?;
        let defaults = &self.settings.defaults;
        let lifetime = Lifetime {
            fresh: options.ttl,
            stale_while_revalidate: options.stale_while_revalidate.unwrap_or(defaults.stale_while_revalidate),
            stale_if_error: options.stale_if_error.unwrap_or(defaults.stale_if_error),
            ..Lifetime::default()
        };
        let terms = Terms {
            lifetime,
            open_to: Identity::Credentials,
            headers: Headers::default(),
            vary: Vec::new(),
            tags: options.tags,
        };
        let lookup = Lookup {
            url: Value::name(key),
            key: Value::name(key),
            rule: options
                .beta
                .map_or_else(|| defaults.clone(), |beta| Rc::new(Rule { beta, ..Rule::clone(defaults) })),
            local: false,
            account: if nested { Account::Nested } else { Account::Values },
            priority: Priority::Client,
        };
        let source =
            Rc::new(Closure { compute: Some(compute).into(), terms, limit: self.settings.max_object });
        let outcome = self.read(host, lookup, source).await;
        self.count(outcome.trace);
        let content = outcome.result?;
        let bytes =
            content.body.collect(&**host, usize::MAX).await.map_err(|_| Failure::new(Cause::Unreachable))?;
        Ok(Value { kind: content.headers.value(KIND).unwrap_or_default().to_owned(), bytes })
    }
}
