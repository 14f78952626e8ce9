//! A shard's entries in its durable storage, within a byte budget.
//!
//! | Row | Markers |
//! |---|---|
//! | `e/PAGE/ID` | An entry, or the `Vary` names of a key |
//! | `f/BUCKET` | Until when other tiers may hold an entry that was dropped here |
//! | `swept`, `s/NUMBER` | The purges that have left the journal; see `swept.rs` |

use super::{
    bodies::{Bodies, OpenBody},
    swept::Swept,
};
use crate::{
    flight::Room,
    model::{Address, Entry, FORMAT, Id, Journal, MAX_VARIANTS, Meta, Standing},
    platform::{Blob, Body, Fault, PIECE, Row, Storage, Write},
    policy::{Span, Time},
};
use serde::{Deserialize, Serialize};
use std::{cell::RefCell, rc::Rc};

/// The most that one shard stores.
pub const SHARD_BYTES: u64 = 256 << 20;
/// How many `f/` rows there can be. Two URLs in one bucket cost only a needless purge.
const FORGOTTEN_BUCKETS: u32 = 1 << 18;
/// Expired rows are cleared at most this often, since each pass reads every row.
const CLEAR_EVERY: Span = Span::secs(3600);
/// The most rows of one URL that are listed.
const PAGE_ROWS: usize = 4096;

#[derive(Serialize, Deserialize)]
struct Stored {
    page: Id,
    id: Id,
    version: u64,
    /// Until when any tier may hold this version or an earlier one.
    until: Time,
    kind: Kind,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    Entry { meta: Rc<Meta>, size: usize },
    Vary { names: Vec<String>, variants: Vec<Id> },
}

impl Stored {
    fn write(&self, body: Option<Blob>) -> Write {
        Write::put(key(self.page, self.id), FORMAT, self, body)
    }
}

fn key(page: Id, id: Id) -> String {
    format!("e/{page}/{id}")
}

fn forgotten_key(page: Id) -> String {
    format!("f/{}", page.bucket(FORGOTTEN_BUCKETS << 10) >> 10)
}

/// What a shard has for an address.
pub(super) enum Found {
    Entry(Rc<Meta>),
    /// The key varies on other headers than the caller thinks.
    OtherVary(Vec<String>),
    Nothing,
}

pub(in crate::shield) struct Entries {
    storage: Rc<dyn Storage>,
    bodies: Bodies,
    budget: u64,
    /// Where eviction looks next.
    hand: RefCell<String>,
    swept: Swept,
}

impl Entries {
    pub(super) fn new(storage: Rc<dyn Storage>, room: Rc<dyn Room>, budget: u64) -> Entries {
        let (swept, bodies) = (Swept::new(storage.clone()), Bodies::new(storage.clone(), room));
        Entries { swept, bodies, storage, budget, hand: RefCell::default() }
    }

    fn get(&self, page: Id, id: Id) -> Result<Option<Stored>, Fault> {
        Ok(self.storage.row(&key(page, id))?.and_then(|row| row.decode(FORMAT)))
    }

    fn page(&self, page: Id) -> Result<impl Iterator<Item = Stored>, Fault> {
        Ok(self
            .storage
            .page(&format!("e/{page}/"), "", PAGE_ROWS)?
            .into_iter()
            .filter_map(|row| row.decode(FORMAT)))
    }

    /// The last purge that has left the journal.
    pub(super) fn swept(&self) -> Result<u64, Fault> {
        self.swept.head()
    }

    /// Keeps records that are about to leave the journal.
    pub(in crate::shield) fn sweep(&self, records: &Journal, now: Time) -> Result<(), Fault> {
        self.storage.wake_by(now + CLEAR_EVERY);
        self.swept.add(records)
    }

    /// The entry in `stored`, checked against every purge that has left the journal, so that the shard can vouch for it.
    fn vouch(&self, mut stored: Stored, now: Time) -> Result<Option<(Rc<Meta>, usize)>, Fault> {
        let (swept, Kind::Entry { meta, size }) = (self.swept.head()?, &mut stored.kind) else {
            return Ok(None);
        };
        if meta.journal >= swept {
            return Ok(Some((meta.clone(), *size)));
        }
        let standing = self.swept.standing(meta)?;
        if standing > Standing::SoftPurged {
            self.forget(stored.page, stored.until, now)?;
            return self.bodies.write(vec![Write::Delete(key(stored.page, stored.id))]).map(|()| None);
        }
        let checked = Rc::make_mut(meta);
        (checked.journal, checked.soft_purged) =
            (swept, checked.soft_purged || standing == Standing::SoftPurged);
        let entry = (meta.clone(), *size);
        self.bodies.write(vec![stored.write(None)]).map(|()| Some(entry))
    }

    pub(super) fn find(&self, address: Address, vary: &[String], now: Time) -> Result<Found, Fault> {
        let live = |id| Ok::<_, Fault>(self.get(address.page, id)?.filter(|stored| now < stored.until));
        let stored = match live(address.base)? {
            Some(Stored { kind: Kind::Vary { names, .. }, .. }) if names != vary => {
                return Ok(Found::OtherVary(names));
            }
            Some(Stored { kind: Kind::Entry { .. }, .. }) if !vary.is_empty() => {
                return Ok(Found::OtherVary(Vec::new()));
            }
            _ if address.id != address.base => live(address.id)?,
            stored => stored,
        };
        let entry = stored.map_or(Ok(None), |stored| self.vouch(stored, now))?;
        Ok(entry.map_or(Found::Nothing, |(meta, _)| Found::Entry(meta)))
    }

    pub(super) fn body(&self, address: Address) -> Result<Blob, Fault> {
        self.storage.body(&key(address.page, address.id))
    }

    /// The same as a stream, unless it is small.
    pub(super) fn stream(&self, address: Address) -> Result<Body, Fault> {
        let start = self.storage.piece(&key(address.page, address.id), 0)?;
        let large = if start.len() == PIECE { self.open(address)? } else { None };
        Ok(large.map_or(Body::Whole(start), |(_, body)| body.read_from(0)))
    }

    /// The version and the body of an entry of more than one piece.
    pub(super) fn open(
        &self,
        Address { page, id, .. }: Address,
    ) -> Result<Option<(u64, Rc<OpenBody>)>, Fault> {
        Ok(self.get(page, id)?.and_then(|Stored { version, kind, .. }| match kind {
            Kind::Entry { size, .. } if size > PIECE => {
                Some((version, self.bodies.open(key(page, id), size)))
            }
            _ => None,
        }))
    }

    /// Each entry of a URL, with the size of its body.
    pub(super) fn of_page(&self, page: Id, now: Time) -> Result<Vec<(Id, Rc<Meta>, usize)>, Fault> {
        let named = |stored: Stored| {
            let id = stored.id;
            Ok(self.vouch(stored, now)?.map(|(meta, size)| (id, meta, size)))
        };
        self.page(page)?.filter_map(|stored| named(stored).transpose()).collect()
    }

    /// Stores `entry`, unless a later one is there, and says whether it did.
    pub(super) fn put(&self, address: Address, entry: &Entry, now: Time) -> Result<bool, Fault> {
        let (Address { page, base, id }, meta) = (address, &entry.meta);
        let old = self.get(page, id)?;
        let until = old.as_ref().map_or(now, |old| old.until).max(meta.windows.keep_until);
        if old.is_some_and(|old| old.version >= meta.version) {
            return self.forget(page, meta.windows.keep_until, now).map(|()| false);
        }
        let kind = Kind::Entry { meta: meta.clone(), size: entry.body.len() };
        let mut writes =
            vec![Stored { page, id, version: meta.version, until, kind }.write(Some(entry.body.clone()))];
        if id != base {
            let old = self.get(page, base)?;
            let until = old.as_ref().map_or(until, |old| old.until.max(until));
            let mut variants = match old.map(|old| old.kind) {
                Some(Kind::Vary { variants, .. }) => variants,
                _ => Vec::new(),
            };
            variants.retain(|other| *other != id);
            variants.push(id);
            if variants.len() > MAX_VARIANTS {
                writes.push(Write::Delete(key(page, variants.remove(0))));
                self.forget(page, until, now)?;
            }
            let kind = Kind::Vary { names: meta.vary.clone(), variants };
            writes.push(
                Stored { page, id: base, version: meta.version, until, kind }.write(Some(Blob::default())),
            );
        }
        self.make_room(entry.body.len() as u64, now)?;
        self.bodies.write(writes)?;
        self.storage.wake_by(until.max(now + CLEAR_EVERY));
        Ok(true)
    }

    /// Evicts the oldest of one small sample after another. That needs no index, and an index would
    /// double the rows written, which are billed.
    fn make_room(&self, bytes: u64, now: Time) -> Result<(), Fault> {
        for _ in 0..1024 {
            if self.storage.size() + bytes <= self.budget {
                break;
            }
            let rows = self.storage.page("e/", &self.hand.borrow(), 4)?;
            let from_start =
                self.hand.replace(rows.last().map(|row| row.key.clone()).unwrap_or_default()).is_empty();
            if rows.is_empty() && from_start {
                break;
            }
            let sample = rows.into_iter().map(|row| (row.decode::<Stored>(FORMAT), row.key));
            let oldest = sample.min_by_key(|(stored, _)| {
                stored.as_ref().filter(|stored| now < stored.until).map(|stored| stored.version)
            });
            if let Some((stored, key)) = oldest {
                stored.map_or(Ok(()), |stored| self.forget(stored.page, stored.until, now))?;
                self.bodies.write(vec![Write::Delete(key)])?;
            }
        }
        Ok(())
    }

    /// Notes that other tiers may hold an entry of `page` that is not here, so that a write still purges it.
    pub(super) fn forget(&self, page: Id, until: Time, now: Time) -> Result<(), Fault> {
        if until <= now.max(self.forgotten_until(page)?) {
            return Ok(());
        }
        self.storage.wake_by(until.max(now + CLEAR_EVERY));
        self.bodies.write(vec![Write::put(forgotten_key(page), FORMAT, &until, None)])
    }

    fn forgotten_until(&self, page: Id) -> Result<Time, Fault> {
        Ok(self.storage.row(&forgotten_key(page))?.and_then(|row| row.decode(FORMAT)).unwrap_or_default())
    }

    /// Whether any tier may hold an entry of `page`.
    pub(super) fn may_be_held(&self, page: Id, now: Time) -> Result<bool, Fault> {
        Ok(self.page(page)?.any(|stored| now < stored.until) || now < self.forgotten_until(page)?)
    }

    /// Drops the entries of `page` that the purge `number` covers, and their `Vary` records if none is left.
    pub(super) fn drop_page(&self, page: Id, number: u64) -> Result<(), Fault> {
        let survives =
            |stored: &Stored| matches!(&stored.kind, Kind::Entry { meta, .. } if meta.journal >= number);
        let (kept, mut dropped): (Vec<Stored>, Vec<Stored>) = self.page(page)?.partition(survives);
        dropped.retain(|stored| kept.is_empty() || matches!(stored.kind, Kind::Entry { .. }));
        self.bodies.write(dropped.iter().map(|stored| Write::Delete(key(page, stored.id))).collect())
    }

    /// Ends an entry's stale windows, because the origin now answers with something that cannot be stored.
    pub(super) fn supersede(&self, address: Address) -> Result<(), Fault> {
        let Some(mut stored) = self.get(address.page, address.id)? else { return Ok(()) };
        let Kind::Entry { meta, .. } = &mut stored.kind else { return Ok(()) };
        let windows = &mut Rc::make_mut(meta).windows;
        if windows.stale_until.max(windows.error_until) == windows.expires {
            return Ok(());
        }
        (windows.stale_until, windows.error_until) = (windows.expires, windows.expires);
        self.bodies.write(vec![stored.write(None)])
    }

    pub(in crate::shield) fn clear_expired(&self, now: Time) -> Result<(), Fault> {
        let mut next: Option<Time> = None;
        let mut expire = |row: Row, until: Option<Time>| {
            let live = until.filter(|until| now < *until);
            next = next.into_iter().chain(live).min();
            live.is_none().then_some(Write::Delete(row.key))
        };
        self.storage.rewrite("e/", &mut |row| {
            expire(row.clone(), row.decode::<Stored>(FORMAT).map(|stored| stored.until))
        })?;
        self.storage.rewrite("f/", &mut |row| expire(row.clone(), row.decode(FORMAT)))?;
        let Some(next) = next else { return self.swept.clear() };
        self.storage.wake_by(next.max(now + CLEAR_EVERY));
        Ok(())
    }
}
