//! What the read path asks of the thing that it caches: an HTTP origin, or a closure.

use crate::{
    gate::Purpose,
    model::{Address, Audience, Content, Entry, Failure, Headers, Id, Reason},
    platform::{Body, Task},
    policy::{Lifetime, Span},
    protocol::{Admission, Gates, Name},
    settings::{Origin, Rule, Settings},
};
use std::rc::Rc;

/// What one request looks for.
#[derive(Clone, Debug)]
pub struct Lookup {
    /// The URL as keyed, or the name of a value.
    pub url: String,
    /// The key: `url`, and the values of any `key_headers`.
    pub key: String,
    /// The rule that covers it.
    pub rule: Rc<Rule>,
    /// Stands for the deployment's origin and the layout of its shards. See [`Lookup::id`].
    pub realm: Rc<str>,
    /// Whether the key holds a credential, so that its entries never leave this isolate's memory.
    pub local: bool,
    /// Whether it is a slice of a large file. Slices have shards of their own, never stay in memory, and never expire.
    pub is_slice: bool,
    /// Which gate its fills pass.
    pub account: Account,
    /// Who waits for it.
    pub purpose: Purpose,
    /// Stands for the client's address, or is 0.
    pub client: u64,
    /// How long a fetch may take.
    pub timeout: Span,
}

/// The gate that a fill passes.
#[derive(Clone, Debug)]
pub enum Account {
    /// That of the rule's origin.
    Origin,
    /// A value's: that of this origin, or else the values' own.
    Values(Option<Rc<Origin>>),
    /// None: the value is needed by a closure that holds a slot already, and waiting could deadlock.
    Nested,
}

/// One variant of a key.
#[derive(Clone, Debug)]
pub struct Variant {
    /// The request headers that select it.
    pub vary: Vec<String>,
    /// Its key in memory.
    pub key: String,
    /// Its place in the other tiers.
    pub address: Address,
}

/// The key in memory of the variant that `asker` wants.
pub fn variant_key(key: &str, vary: &[String], asker: &dyn Asker) -> String {
    if vary.is_empty() { key.to_owned() } else { [key, "\nvary ", &asker.variant(vary)].concat() }
}

impl Lookup {
    /// The id of a key. It covers every setting that decides what an entry holds, for whom, and which shard knows of
    /// it. So after a change of any of them, no tier has an entry from before.
    pub fn id(realm: &str, rule: &Rule, key: &str) -> Id {
        Id::of(&[realm, &rule.fingerprint().to_string(), key])
    }

    /// The variant that `asker` wants, if the key varies on the headers `vary`.
    pub fn variant(&self, asker: &dyn Asker, vary: Vec<String>) -> Variant {
        let (key, id) =
            (variant_key(&self.key, &vary, asker), |key| Lookup::id(&self.realm, &self.rule, key));
        let base = id(&self.key);
        let address = Address { page: self.page(), base, id: if vary.is_empty() { base } else { id(&key) } };
        Variant { vary, key, address }
    }

    fn page(&self) -> Id {
        Id::of(&[if self.is_slice { &self.key } else { &self.url }])
    }

    /// The shard that owns it.
    pub fn shard(&self, settings: &Settings) -> Name {
        let shard = if self.is_slice { Name::slice_shard } else { Name::shard };
        shard(settings, &self.rule.origin, self.page())
    }

    /// The gate that a fetch for `purpose` must pass, if any.
    pub fn admission(&self, purpose: Purpose) -> Option<Admission> {
        let gate = match &self.account {
            Account::Origin => &self.rule.origin.name,
            Account::Values(origin) => origin.as_ref().map_or(Gates::VALUES, |origin| &origin.name),
            Account::Nested => return None,
        };
        let (origin, url, priority) = (gate.to_owned(), self.url.clone(), self.rule.priority);
        (!self.rule.uncapped).then_some(Admission {
            origin,
            url,
            client: self.client,
            priority,
            purpose,
            region: None,
        })
    }

    /// The name in the metrics of a fetch that is otherwise called `label`.
    pub fn label(&self, label: &'static str) -> &'static str {
        if matches!(self.account, Account::Origin) { label } else { "value" }
    }
}

/// Who asks. Each answer may cost a call into the runtime, so a hit asks only what it must.
pub trait Asker {
    /// Whether the request is no more personal than `audience`.
    fn is_within(&self, audience: Audience) -> bool;
    /// The request's values for the headers `names`, normalised, as one unambiguous text.
    fn variant(&self, names: &[String]) -> String;

    /// How personal the request is.
    fn audience(&self) -> Audience {
        let narrowest = [Audience::Anonymous, Audience::Cookies].into_iter().find(|it| self.is_within(*it));
        narrowest.unwrap_or(Audience::Credentials)
    }
}

/// One request's way to get a new answer.
pub trait Source: Asker {
    /// Fetches or computes. The task is dropped at the time-out.
    fn fetch(&self, ask: Ask) -> Task<'_, Result<Answer, Failure>>;

    /// The same request without its cookies and credentials, if it can be sent that way.
    fn anonymous(self: Rc<Self>) -> Option<Rc<dyn Source>> {
        None
    }

    /// The same request without its ignored cookies and parameters, if a fill would otherwise carry any.
    fn trimmed(&self) -> Option<Rc<dyn Source>> {
        None
    }

    /// What XFetch takes a fetch to cost at the least, if its answer is fresh for `ttl`.
    fn least_cost(&self, _ttl: Span) -> Span {
        Span::ZERO
    }

    /// Whether its failures count towards the breaker.
    fn speaks_for_origin(&self) -> bool {
        true
    }

    /// Whether a fill leaves out nothing that could change an answer that is for this client alone.
    fn is_exact(&self) -> bool {
        true
    }

    /// Whether an outage with these headers may be shown to other clients.
    fn is_public_error(&self, _headers: &Headers) -> bool {
        false
    }

    /// Whether the origin is the zone's own, so that Cloudflare's cache stood before it until Herdgate came.
    fn is_on_the_zone(&self) -> bool {
        false
    }

    /// The request as bytes from which a shard can send it, if it may.
    fn portable(&self) -> Option<Vec<u8>> {
        None
    }

    /// If it asks for a range of a large file: those bytes, from slices that no purge up to `journal` has touched.
    fn assemble(&self, _journal: u64, _needs_trial: bool) -> Task<'_, Option<Body>> {
        Box::pin(async { None })
    }
}

/// What kind of fetch is wanted.
pub enum Ask {
    /// A whole answer that others can share, and perhaps an entry to revalidate.
    Fill(Option<Entry>),
    /// An answer for this request alone.
    Alone,
}

/// What a fetch gave.
pub struct Answer {
    /// The response for the client that fetched it.
    pub content: Content,
    /// The origin's own status: 304 where `content` is a revalidated entry.
    pub origin_status: u16,
    /// The length of the body, if it was announced.
    pub length: Option<usize>,
    /// What may be done with it.
    pub verdict: Verdict,
}

/// What may be done with an answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It may be stored and shared.
    Shared(Terms),
    /// It is for this request alone. With terms, it is kept in memory for revalidation.
    Uncacheable(Reason, Option<Terms>),
    /// The origin is in trouble. With terms, the error is stored unless a stale entry can stand in.
    Outage(Failure, Option<Terms>),
    /// It says nothing about the key, as a 206 or 304 to the client's own request does not.
    Inconclusive(Reason),
}

impl Verdict {
    /// The same for an answer that was made with ignored cookies or parameters, so that nothing of it may be kept.
    pub fn unshared(self) -> Verdict {
        match self {
            Verdict::Shared(_) => Verdict::Uncacheable(Reason::Ignored, None),
            Verdict::Uncacheable(reason, _) => Verdict::Uncacheable(reason, None),
            Verdict::Outage(failure, _) => Verdict::Outage(failure, None),
            inconclusive => inconclusive,
        }
    }
}

/// The terms on which an answer is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    /// For how long.
    pub lifetime: Lifetime,
    /// For whom.
    pub open_to: Audience,
    /// The headers of the shared copy.
    pub headers: Headers,
    /// The request headers that select it.
    pub vary: Vec<String>,
    /// The tags that purge it.
    pub tags: Vec<String>,
}
