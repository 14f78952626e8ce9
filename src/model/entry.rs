//! What is stored, under which name, and in which bytes.

use super::{Content, Headers, Reason};
use crate::{
    platform::{Blob, Body, PIECE, Platform},
    policy::{Span, Time, Windows},
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::{fmt, rc::Rc};

/// The version of the entry format. An entry of any other version is a miss.
pub const FORMAT: u8 = 2;

/// The status of the head of a large file and of its slices. No other entry has it.
pub const PARTIAL: u16 = 206;

/// The most variants that one key keeps. One more pushes out the oldest.
pub const MAX_VARIANTS: usize = 32;

/// The name of a key outside the isolate: 128 bits of SHA-256, so no URL or header value leaves in a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(pub [u8; 16]);

impl Id {
    /// The id of a list of texts. Each is framed by its length, so no two lists run together.
    pub fn of(parts: &[&str]) -> Id {
        Id::of_bytes(parts)
    }

    /// The same for parts that need not be text.
    pub fn of_bytes(parts: &[impl AsRef<[u8]>]) -> Id {
        let mut hash = Sha256::new();
        for part in parts.iter().map(AsRef::as_ref) {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        let digest = hash.finalize();
        Id(std::array::from_fn(|index| digest[index]))
    }

    /// A number below `count`, evenly spread.
    pub fn bucket(self, count: u32) -> u32 {
        u128::from_le_bytes(self.0) as u32 % count.max(1)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// Where an entry lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// The URL. It picks the shard, so that one shard knows everything stored for it.
    pub page: Id,
    /// The key, under these settings. Under `Vary`, this id holds the header names.
    pub base: Id,
    /// The variant, which is `base` unless the key varies.
    pub id: Id,
}

impl Address {
    /// Where a marker for `audience` stands. Under `Vary: Cookie` each visitor has a variant of their own, so a
    /// marker on that would bind nobody else.
    pub fn marked(&self, audience: Audience) -> Id {
        if audience == Audience::Anonymous { self.id } else { self.base }
    }
}

/// How personal a request is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Audience {
    /// No credentials, and no cookies but ignored ones.
    Anonymous,
    /// Cookies, or credentials that are part of the key.
    Cookies,
    /// Credentials.
    Credentials,
}

/// Everything about an entry but its body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    /// The URL as keyed, or the name of a computed value.
    pub url: String,
    /// The status code.
    pub status: u16,
    /// The headers that every client gets.
    pub headers: Headers,
    /// The request headers that select this variant.
    pub vary: Vec<String>,
    /// The tags that purge it.
    pub tags: Vec<String>,
    /// The most personal request that may read it.
    pub open_to: Audience,
    /// Whether the fill carried cookies or credentials, which a refresh may then need too.
    pub personal_fill: bool,
    /// When it may be served.
    pub windows: Windows,
    /// What the fill took, with its trips to the shield.
    pub cost: Span,
    /// When the fill started.
    pub started: Time,
    /// The number of the lease that filled it. A lower number never overwrites a higher one.
    pub version: u64,
    /// The last purge known before the fill started.
    pub journal: u64,
    /// Whether a soft purge that has since left the journal covers it.
    pub soft_purged: bool,
    /// Whether its shard has yet to take it. A write to its URL would then go unnoticed.
    pub unpublished: bool,
    /// How many replicas the shield wants its next readers to spread over, because the key is hot.
    pub replicas: u32,
}

impl Meta {
    /// The entry as a response.
    pub fn content(&self, body: Body) -> Content {
        Content { status: self.status, headers: self.headers.clone(), body, windows: Some(self.windows) }
    }

    /// Whether it is the head of a large file. Its slices have none of the origin's headers.
    pub fn is_file_head(&self) -> bool {
        self.status == PARTIAL && self.headers.value("content-length").is_some()
    }

    /// The least [`patience`](Meta::patience).
    pub const LEAST_PATIENCE: Span = Span::secs(2);

    /// How long a request that could have this entry as a stand-in waits for a new one.
    pub fn patience(&self) -> Span {
        self.cost.times(3.0).max(Meta::LEAST_PATIENCE)
    }
}

/// A stored response or value.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Everything but the body.
    pub meta: Rc<Meta>,
    /// The body, as the origin encoded it.
    pub body: Blob,
}

/// The head of what a store holds under an id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// An entry; its body follows.
    Entry(Rc<Meta>),
    /// The names of the request headers that select among this key's variants.
    Vary(Vec<String>),
    /// Until then, the key is left to the zone's own cache, for this reason.
    LeftToZone(Reason, Time),
}

impl Record {
    /// The bytes for KV and the Cache API.
    pub fn encode(&self, platform: &dyn Platform, body: &Blob) -> Blob {
        Blob::frame(platform, FORMAT, &(self, body.len()), body)
    }

    /// The record and its body, unless the bytes are damaged, cut short or of another format version.
    pub fn decode(bytes: &Blob) -> Option<(Record, Blob)> {
        let ((record, length), body) = bytes.unframe::<(Record, usize)>(FORMAT)?;
        (length == body.len()).then_some((record, body))
    }

    /// The same bytes as [`encode`](Record::encode) gives, with no copy of a large body. Its length must be known.
    pub fn stream(&self, platform: &dyn Platform, body: Body) -> Body {
        match (body.length().unwrap_or(0), body) {
            (..=PIECE, Body::Whole(whole)) => Body::Whole(self.encode(platform, &whole)),
            (length, body) => {
                let head = Blob::new(Blob::head(FORMAT, &(self, length)));
                Body::measured(head.clone(), body, head.len() + length)
            }
        }
    }

    /// Like [`decode`](Record::decode), but reads no more of a large body than comes with the record.
    pub async fn read(platform: &dyn Platform, bytes: Body) -> Result<Option<(Record, Body)>, String> {
        let mut rest = match bytes {
            Body::Whole(whole) => return Ok(Record::decode(&whole).map(|(it, body)| (it, Body::Whole(body)))),
            Body::Stream(rest) => rest,
        };
        let mut start = Blob::default();
        while let Some(chunk) = rest.next().await?.filter(|_| start.len() <= PIECE) {
            start = platform.join(&[start, chunk]);
            let Some(((record, length), start)) = start.unframe::<(Record, usize)>(FORMAT) else { continue };
            if rest.length().is_some_and(|rest| start.len() + rest != length) {
                break;
            }
            let body = Body::measured(start, Body::Stream(rest), length);
            return Ok(Some((
                record,
                if length > PIECE { body } else { body.gather(platform, length).await? },
            )));
        }
        Ok(None)
    }
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod properties;
