//! A Durable Object's own storage: ordered rows, each a small head and a body of any size.

use super::{Blob, Fault, PIECE, Time};
use serde::{Serialize, de::DeserializeOwned};

/// A row, without its body.
#[derive(Clone, Debug)]
pub struct Row {
    /// The key.
    pub key: String,
    /// A format version, then postcard.
    pub head: Vec<u8>,
}

impl Row {
    /// The head, unless it is damaged or of another format version.
    pub fn decode<H: DeserializeOwned>(&self, format: u8) -> Option<H> {
        postcard::from_bytes(self.head.strip_prefix(&[format])?).ok()
    }

    /// The head of a row that holds users' data, which must never be mistaken for a missing one.
    pub fn require<H: DeserializeOwned>(&self, format: u8) -> Result<H, Fault> {
        self.decode(format)
            .ok_or_else(|| Fault::new(format!("the row {} is not in format {format}", self.key)))
    }
}

/// One change to the storage.
#[derive(Clone, Debug)]
pub enum Write {
    /// Sets a row. With no body given, an existing row keeps the one it has.
    Put(Row, Option<Blob>),
    /// Removes a row.
    Delete(String),
}

impl Write {
    /// Sets the row `key` to `head`, marked with its format version.
    pub fn put(key: impl Into<String>, format: u8, head: &impl Serialize, body: Option<Blob>) -> Write {
        Write::Put(Row { key: key.into(), head: postcard::to_vec(&(format, head)).unwrap_or_default() }, body)
    }
}

/// Durable rows. The object's replies are held back until its writes are safe.
pub trait Storage {
    /// Up to `limit` rows whose keys are at least `from` and below `to`, in order.
    fn range(&self, from: &str, to: &str, limit: usize) -> Result<Vec<Row>, Fault>;
    /// The body of a row.
    fn body(&self, key: &str) -> Result<Blob, Fault>;
    /// Makes all of the changes, or none.
    fn write(&self, changes: Vec<Write>) -> Result<(), Fault>;
    /// The bytes in use.
    fn size(&self) -> u64;
    /// Makes sure that the object's alarm rings no later than `at`.
    fn wake_by(&self, at: Time);

    /// The body of a row from `position` up to the next multiple of [`PIECE`]. It is empty past the end.
    fn piece(&self, key: &str, position: usize) -> Result<Blob, Fault> {
        Ok(self.body(key)?.slice(position..(position / PIECE + 1) * PIECE))
    }

    /// The row `key`.
    fn row(&self, key: &str) -> Result<Option<Row>, Fault> {
        Ok(self.range(key, &format!("{key}\u{1}"), 1)?.pop())
    }

    /// Up to `limit` rows under the ASCII `prefix` whose keys come after `after`.
    fn page(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<Row>, Fault> {
        let from = if after.is_empty() { prefix.to_owned() } else { format!("{after}\u{1}") };
        self.range(&from, &format!("{prefix}\u{10ffff}"), limit)
    }

    /// Passes every row under `prefix` to `change`, a page at a time, and makes the changes that it returns.
    fn rewrite(&self, prefix: &str, change: &mut dyn FnMut(Row) -> Option<Write>) -> Result<(), Fault> {
        let mut after = String::new();
        loop {
            let rows = self.page(prefix, &after, 512)?;
            let Some(last) = rows.last() else { return Ok(()) };
            after.clone_from(&last.key);
            self.write(rows.into_iter().filter_map(&mut *change).collect())?;
        }
    }
}
