//! The messages. Each is safe to repeat, and harmless if it lands after its caller has given up.

use super::Name;
use crate::{
    gate::{self, Claim, Purpose},
    model::{Address, Audience, Counts, Ending, Failure, Id, Journal, Mark, Marker, Meta, Own, Region},
    settings::Priority,
};
use crate::{
    model::{Cause, top::Top},
    policy::{Span, Time},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::rc::Rc;

/// A request, and the type of its reply.
pub trait Call: Serialize + DeserializeOwned {
    /// What the object answers.
    type Reply: Serialize + DeserializeOwned;
    /// Names the call on the wire, in metrics and in traces.
    const LABEL: &'static str;
}

/// What comes before every reply: the object's own counts and recent traffic, and its error if the call failed.
pub type Preamble = (Counts, Top, Option<String>);

macro_rules! calls {
    ($($label:literal: $request:ty => $reply:ty,)*) => {$(
        impl Call for $request {
            type Reply = $reply;
            const LABEL: &'static str = $label;
        }
    )*};
}

calls! {
    "acquire": Acquire => Acquired,
    "renew": Renew => (),
    "publish": Publish => bool,
    "acquire-many": AcquireMany => Vec<Option<(Acquired, usize)>>,
    "renew-many": RenewMany => (),
    "publish-many": PublishMany => Vec<bool>,
    "assemble": Assemble => bool,
    "peek": Peek => Option<Rc<Meta>>,
    "put": Put => (Option<Rc<Meta>>, Journal),
    "unmark": Unmark => (),
    "invalidate": Invalidate => Option<Journal>,
    "sweep": Sweep => (),
    "inspect": Inspect => Inspected,
    "admit": gate::Request => gate::Reply,
    "sync": Follow => Journal,
    "subscribe": Subscribe => Journal,
    "push": Push => u64,
    "purge": Purge => Journal,
    "report": Report => Counts,
    "top": ReadTop => Top,
    "probe": Probe => Probed,
    "connections": CountConnections => usize,
    "hold": Hold => Time,
    "add": Add => (),
    "sum": Sum => i64,
    "ping": Ping => (),
}

/// To a shard or a replica: "Send me a newer entry than mine, from your storage or the origin, or let me fetch it."
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acquire {
    /// The shard that owns the key.
    pub shard: Name,
    /// The entry.
    pub address: Address,
    /// The headers that the caller takes the key to vary on.
    pub vary: Vec<String>,
    /// The version that the caller has, or 0.
    pub version: u64,
    /// Whether no purge covers that version, so that a 304 may renew it.
    pub is_unpurged: bool,
    /// How personal the caller's fetch would be.
    pub audience: Audience,
    /// Whether that fetch would carry ignored cookies or parameters.
    pub is_verbatim: bool,
    /// The floor and head of the caller's journal.
    pub journal: (u64, u64),
    /// The gate that the fetch must pass, if any.
    pub admission: Option<Admission>,
    /// The caller's request, if it is anonymous and the shard may send it.
    pub request: Option<Vec<u8>>,
    /// How many replicas the caller chose among, or 0 if it came straight to the shard.
    pub replicas: u32,
}

/// Which gate a fill passes, and what it says there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Admission {
    /// The name of the origin.
    pub origin: String,
    /// As in [`Claim`].
    pub url: String,
    /// As in [`Claim`].
    pub client: u64,
    /// As in [`Claim`].
    pub priority: Priority,
    /// As in [`Claim`].
    pub purpose: Purpose,
    /// Where the isolate is, if it says.
    pub region: Option<Region>,
}

impl Admission {
    pub(super) fn claim(&self) -> Claim<'_> {
        Claim { url: &self.url, client: self.client, priority: self.priority, purpose: self.purpose }
    }
}

/// The reply to [`Acquire`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Acquired {
    /// How the flight ended, and if it was the caller's request that was sent, the head of its answer. The body is
    /// that of either.
    Ended(Ending, Option<Own>),
    /// The fill has failed, or else is stuck and the ending is [`Ending::Again`]. This entry, whose body follows, may stand in.
    StandIn(Ending, Rc<Meta>),
    /// The caller fetches, in a slot that the shard has taken for it. The body is that of any expired entry.
    Lent(Lease, Option<Rc<Meta>>),
}

/// The right to fill one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// The entry.
    pub id: Id,
    /// The fencing number, which becomes the entry's version.
    pub number: u64,
    /// The last purge that the shard has heard of.
    pub journal: u64,
}

/// To a shard: the lent fill goes on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Renew(pub Lease);

/// To a shard: how a lent fill went. An entry's body follows as it arrives. The reply says whether it was stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publish {
    /// The lease.
    pub lease: Lease,
    /// What the origin's answer means for others.
    pub ending: Ending,
    /// The answer's status, if there was one.
    pub status: Option<u16>,
    /// Any outage that it met, for the gate.
    pub outage: Option<Failure>,
}

/// To a shard: an [`Acquire`] for each of several keys, whose caller takes one slot for all. The reply has `None` for
/// a key to ask for again, and with the others the length of their part of its body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AcquireMany {
    /// The keys.
    pub asks: Vec<Acquire>,
    /// Whether to wait first for other callers' flights. No lease is given until then, so two callers never hold
    /// what the other waits for.
    pub waits: bool,
}

/// To a shard: these lent fills go on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RenewMany(pub Vec<Lease>);

/// To a shard: a [`Publish`] for each of several keys, with the length of its part of the body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublishMany(pub Vec<(Publish, usize)>);

/// To a shard: your entry at this address, if it can be served. Its body follows the reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peek(pub Address);

/// To a shard: purge this URL, and store this entry, whose body follows. The reply is the entry as it was stored,
/// unless a later one came first, and the journal's news.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Put {
    /// Where it belongs.
    pub address: Address,
    /// The entry, with the version that it must beat.
    pub meta: Rc<Meta>,
    /// The purge.
    pub invalidate: Invalidate,
}

/// To a shard: answers for this key can be shared again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unmark(pub Id);

/// To a shard: a write has changed this URL. The reply is the journal's news, if that took a purge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invalidate {
    /// The URL.
    pub page: Id,
    /// Whether the caller knows that something is held for it.
    pub is_held: bool,
    /// What to tell the journal, if any tier may hold the URL.
    pub purge: Purge,
}

/// To a shard, from the journal: keep these records, which are about to be trimmed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep(pub Journal);

/// To a shard: describe what you have for this URL.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspect(pub Address);

/// The reply to [`Inspect`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inspected {
    /// Each entry, with its id and the size of its body.
    pub entries: Vec<(Id, Rc<Meta>, usize)>,
    /// Any marker.
    pub marker: Option<(Marker, Audience)>,
}

/// To a relay or the journal: the purges after this number.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Follow(pub u64);

/// To the journal, from a relay: the purges after `after`, and push me all further ones for a while.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subscribe {
    /// The relay.
    pub relay: Name,
    /// The head of its copy.
    pub after: u64,
}

/// To a relay, from the journal. The reply is the head of the relay's copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Push {
    /// The number that the news follows.
    pub after: u64,
    /// The news.
    pub news: Journal,
}

/// To the journal: add this. The reply is the news for the caller's copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Purge {
    /// What to purge.
    pub marks: Vec<Mark>,
    /// Whether entries are served stale while they are refreshed.
    pub soft: bool,
    /// The head of the caller's journal.
    pub after: u64,
}

/// To the journal: what an isolate has counted. The reply is the fleet's totals, if they are wanted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// Names the report, so that it counts once however often it is sent.
    pub id: u64,
    /// The counts.
    pub counts: Counts,
    /// Its recent traffic.
    pub top: Top,
    /// Whether the totals are wanted.
    pub totals: bool,
}

/// To the journal: the fleet's recent traffic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadTop;

/// To an assembler: send the range of a file that this request asks for. The reply says whether it follows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assemble {
    /// The request.
    pub request: Vec<u8>,
    /// The last purge that the caller knows of.
    pub journal: u64,
    /// Whether the caller has seen no sign that objects reach the origin, so that the assembler must try first.
    pub needs_trial: bool,
}

/// To any object, for the doctor: send this request to the origin, if there is one, and keep nothing of the answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe(pub Option<Vec<u8>>);

impl Probe {
    /// How long the origin has to answer.
    pub const TIMEOUT: Span = Span::secs(4);
}

/// The reply to [`Probe`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Probed {
    /// The time by the object's clock.
    pub now: Time,
    /// If the request could be sent: the status that came back, and the time that this took.
    pub answer: Option<(Result<u16, Cause>, Span)>,
}

/// To any object, for the doctor: how many calls to another object can await their headers at once?
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CountConnections;

impl CountConnections {
    /// How many it tries.
    pub const CALLS: usize = 8;
}

/// To any object: the time. It is the one call whose headers do not come at once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold;

impl Hold {
    /// How long they are held back.
    pub const FOR: Span = Span(500);
}

/// A change to a counter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Increment {
    /// The counter.
    pub name: String,
    /// What to add.
    pub by: i64,
    /// Names the change, so that a retry counts once.
    pub id: Option<String>,
    /// Whether a visitor asked for it. Visitors' ids are apart from the site's own, which they could otherwise use up.
    pub is_public: bool,
}

/// To a counter shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Add {
    /// Names the batch, so that a repeated message counts once.
    pub batch: u64,
    /// The increments.
    pub increments: Vec<Increment>,
}

/// To a counter shard: your share of this counter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sum(pub String);

/// To any object: are you there?
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ping;
