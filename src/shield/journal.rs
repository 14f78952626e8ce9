//! The purge journal: numbered records that are compared with entries as they are read.
//!
//! An entry carries the last number known before its fill started. Any later record that matches it purges it.
//! No clocks are compared and no tier is scanned.

use crate::cache::Meta;
use serde::{Deserialize, Serialize};
use std::hash::Hasher;

/// The most things that one purge can name.
pub const MAX_MARKS: usize = 1000;
/// The journal is trimmed to half of this when it grows past it.
pub const MAX_RECORDS: usize = 4096;

/// One thing that is purged, as a 64-bit hash. A collision purges too much, never too little.
/// The hash is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Mark {
    /// A URL under either scheme, or the name of a value.
    Url(u64),
    /// A tag.
    Tag(u64),
    /// A host, on any port.
    Host(u64),
    /// The first so many bytes of a URL without its scheme.
    Prefix(u32, u64),
    /// Everything.
    Everything,
}

fn hash(bytes: impl IntoIterator<Item = u8>) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    bytes.into_iter().for_each(|byte| hasher.write_u8(byte));
    hasher.finish()
}

fn without_scheme(url: &str) -> Option<&str> {
    url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"))
}

impl Mark {
    /// Every variant of a URL as keyed, or the value of this name.
    pub fn url(url: &str) -> Mark {
        Mark::Url(hash(without_scheme(url).unwrap_or(url).bytes()))
    }

    /// Every entry with this tag, in any letter case.
    pub fn tag(tag: &str) -> Mark {
        Mark::Tag(hash(tag.bytes().map(|byte| byte.to_ascii_lowercase())))
    }

    /// Every URL on this host, which is in lower case and has no port.
    pub fn host(host: &str) -> Mark {
        Mark::Host(hash(host.bytes()))
    }

    /// Every URL that starts with `prefix`, such as `example.com/blog`.
    pub fn prefix(prefix: &str) -> Mark {
        let prefix = without_scheme(prefix).unwrap_or(prefix);
        Mark::Prefix(prefix.len() as u32, hash(prefix.bytes()))
    }
}

/// What purges have done to an entry, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Nothing.
    Valid,
    /// It is served as stale until it is refreshed.
    SoftPurged,
    /// It is older than the journal. Only its shard, which has seen every record, can vouch for it.
    Unverifiable,
    /// It is never served again.
    Purged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Record {
    number: u64,
    mark: Mark,
    soft: bool,
}

/// The journal, a copy of it, or its news.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Journal {
    /// Records up to this number are gone.
    floor: u64,
    head: u64,
    records: Vec<Record>,
}

impl Journal {
    /// The number of the last record that is gone, and of the last that there is.
    pub fn span(&self) -> (u64, u64) {
        (self.floor, self.head)
    }

    /// How many records there are.
    pub fn records(&self) -> usize {
        self.records.len()
    }

    fn after(&self, number: u64) -> &[Record] {
        &self.records[self.records.partition_point(|record| record.number <= number)..]
    }

    /// What the records after the number `after` do to an entry.
    pub fn standing(&self, meta: &Meta, after: u64) -> Standing {
        let unmatched = if after < self.floor { Standing::Unverifiable } else { Standing::Valid };
        let records = self.after(after);
        if records.is_empty() {
            return unmatched;
        }
        let address = without_scheme(&meta.url);
        let mut marks = vec![Mark::Everything, Mark::url(&meta.url)];
        marks.extend(address.map(|_| Mark::host(crate::http::Url::split(&meta.url).host())));
        marks.extend(meta.tags.iter().map(|tag| Mark::tag(tag)));
        let matches = |record: &&Record| match record.mark {
            Mark::Prefix(length, prefix) => address
                .and_then(|address| address.as_bytes().get(..length as usize))
                .is_some_and(|start| hash(start.iter().copied()) == prefix),
            mark => marks.contains(&mark),
        };
        let effect = |record: &Record| if record.soft { Standing::SoftPurged } else { Standing::Purged };
        records.iter().filter(matches).map(effect).fold(unmatched, Standing::max)
    }

    /// What a copy whose head is `after` lacks.
    pub(super) fn news(&self, after: u64) -> Journal {
        Journal { records: self.after(after).to_vec(), ..*self }
    }

    /// Takes in news, or a whole copy. Says whether anything changed.
    pub fn apply(&mut self, news: Journal) -> bool {
        let before = self.span();
        self.records.extend(news.after(self.head));
        self.head = self.head.max(news.head);
        self.trim(news.floor);
        self.span() != before
    }

    pub(super) fn append(&mut self, number: u64, marks: &[Mark], soft: bool) {
        self.records.extend(marks.iter().map(|&mark| Record { number, mark, soft }));
        self.head = number;
    }

    /// The oldest records, if it is time to trim them.
    pub(super) fn overflow(&self) -> Option<Journal> {
        let head = self
            .records
            .iter()
            .rev()
            .nth(MAX_RECORDS / 2)
            .filter(|_| self.records.len() > MAX_RECORDS)?
            .number;
        let records = self.records[..self.records.len() - self.after(head).len()].to_vec();
        Some(Journal { floor: self.floor, head, records })
    }

    pub(super) fn trim(&mut self, floor: u64) {
        self.floor = self.floor.max(floor);
        self.head = self.head.max(floor);
        self.records.drain(..self.records.len() - self.after(self.floor).len());
    }
}

/// Whether a purge could name `text` as a tag.
pub fn is_tag(text: &str) -> bool {
    (1..=1024).contains(&text.len()) && !text.contains(',') && text.trim() == text
}
