//! Bytes that the platform owns. On Workers they stay in the JavaScript heap, so bodies never cross into wasm.

use super::{Platform, Task};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    any::Any,
    fmt,
    ops::Range,
    rc::{Rc, Weak},
};

/// The storage behind a [`Blob`].
pub trait Buffer: Any {
    /// The length in bytes.
    fn size(&self) -> usize;
    /// The bytes in `range`, which is within bounds.
    fn part(&self, range: Range<usize>) -> Blob;
    /// A copy of the bytes.
    fn copy(&self) -> Vec<u8>;
}

impl Buffer for Vec<u8> {
    fn size(&self) -> usize {
        self.len()
    }
    fn part(&self, range: Range<usize>) -> Blob {
        Blob::new(self[range].to_vec())
    }
    fn copy(&self) -> Vec<u8> {
        self.clone()
    }
}

/// Immutable bytes that are cheap to clone.
#[derive(Clone)]
pub struct Blob {
    buffer: Rc<dyn Buffer>,
    len: usize,
}

impl Blob {
    /// Takes over `buffer`.
    pub fn new(buffer: impl Buffer) -> Blob {
        Blob { len: buffer.size(), buffer: Rc::new(buffer) }
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The part of `range` that exists.
    pub fn slice(&self, range: Range<usize>) -> Blob {
        let end = range.end.min(self.len);
        if range.start == 0 && end == self.len {
            self.clone()
        } else {
            self.buffer.part(range.start.min(end)..end)
        }
    }

    /// A copy of the bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        self.buffer.copy()
    }

    /// Whether the bytes start as gzip does.
    pub fn is_gzip(&self) -> bool {
        self.slice(0..2).to_vec() == [0x1f, 0x8b]
    }

    /// Whether `other` is a clone of this blob.
    pub fn is(&self, other: &Blob) -> bool {
        Rc::ptr_eq(&self.buffer, &other.buffer)
    }

    /// A way to tell whether any clone of this blob is left.
    pub fn watch(&self) -> Watch {
        Watch(Rc::downgrade(&self.buffer), self.len)
    }

    /// The buffer, if it is a `B`.
    pub fn buffer<B: Buffer>(&self) -> Option<&B> {
        (&*self.buffer as &dyn Any).downcast_ref()
    }

    /// The layout of what the stores hold: a format version (1 byte), the length of the head (4 bytes,
    /// little-endian), the head in postcard, then the body.
    pub fn frame(platform: &dyn Platform, format: u8, head: &impl Serialize, body: &Blob) -> Blob {
        platform.join(&[Blob::new(Blob::head(format, head)), body.clone()])
    }

    /// A [frame](Blob::frame) up to its body.
    pub fn head(format: u8, head: &impl Serialize) -> Vec<u8> {
        let head = postcard::to_vec(head).unwrap_or_default();
        [&[format][..], &(head.len() as u32).to_le_bytes(), &head].concat()
    }

    /// The head and body of a [frame](Blob::frame), unless it is damaged or of another format version.
    pub fn unframe<H: DeserializeOwned>(&self, format: u8) -> Option<(H, Blob)> {
        let [version, length @ ..] = <[u8; 5]>::try_from(self.slice(0..5).to_vec()).ok()?;
        let end = (u32::from_le_bytes(length) as usize).checked_add(5)?;
        if version != format || end > self.len {
            return None;
        }
        Some((postcard::from_bytes(&self.slice(5..end).to_vec()).ok()?, self.slice(end..self.len)))
    }
}

/// Follows a [`Blob`] without keeping it.
pub struct Watch(Weak<dyn Buffer>, usize);

impl Watch {
    /// How many clones are left.
    pub fn holders(&self) -> usize {
        self.0.strong_count()
    }

    /// The bytes that they take between them.
    pub fn bytes(&self) -> usize {
        self.1
    }

    /// Whether it follows `blob`.
    pub fn is_of(&self, blob: &Blob) -> bool {
        std::ptr::addr_eq(self.0.as_ptr(), Rc::as_ptr(&blob.buffer))
    }
}

impl Default for Blob {
    fn default() -> Blob {
        Blob::new(Vec::new())
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({} bytes)", self.len)
    }
}

/// A body that is still arriving. Dropping it cancels the rest.
pub trait Chunks: Any {
    /// The next chunk, `None` at the end, or why the body broke off.
    fn next(&mut self) -> Task<'_, Result<Option<Blob>, String>>;

    /// All of the body once it is there, if it is being stored anyway.
    fn whole(&self) -> Task<'_, Option<Blob>> {
        Box::pin(async { None })
    }

    /// How many bytes are still to come, if that is certain.
    fn length(&self) -> Option<usize> {
        None
    }

    /// Another way to read the rest, if it is made of other bodies.
    fn parts(&mut self) -> Option<&mut dyn Parts> {
        None
    }
}

/// A body as the bodies that it is made of. The runtime can send one of its own streams with no work for each chunk,
/// and so at no cost in CPU time. But nobody learns how much of a part was sent, so one that breaks off is the end.
pub trait Parts {
    /// The next part, `None` at the end, or why there is none.
    fn next_part(&mut self) -> Task<'_, Result<Option<Body>, String>>;
}

/// The body of a response.
pub enum Body {
    /// All of it.
    Whole(Blob),
    /// As it arrives.
    Stream(Box<dyn Chunks>),
}

impl Body {
    /// The body, whole unless it is longer than `limit`, or why it broke off.
    pub async fn gather(self, platform: &dyn Platform, limit: usize) -> Result<Body, String> {
        let Body::Stream(mut rest) = self else { return Ok(self) };
        let (mut parts, mut size) = (Vec::new(), 0);
        while let Some(chunk) = rest.next().await? {
            size += chunk.len();
            parts.push(chunk);
            if size > limit {
                return Ok(Body::resumed(parts, rest));
            }
        }
        Ok(Body::Whole(platform.join(&parts)))
    }

    /// All of the body, or why it broke off or is longer than `limit`.
    pub async fn collect(self, platform: &dyn Platform, limit: usize) -> Result<Blob, String> {
        match self.gather(platform, limit).await? {
            Body::Whole(whole) => Ok(whole),
            Body::Stream(_) => Err(format!("the body is over the limit of {limit} bytes")),
        }
    }

    /// The chunks that have been `read` from a body, and then the `rest`.
    pub fn resumed(read: Vec<Blob>, rest: Box<dyn Chunks>) -> Body {
        Body::Stream(Box::new(Resumed(read.into_iter(), rest)))
    }
}

struct Resumed(std::vec::IntoIter<Blob>, Box<dyn Chunks>);

impl Chunks for Resumed {
    fn next(&mut self) -> Task<'_, Result<Option<Blob>, String>> {
        match self.0.next() {
            Some(read) => Box::pin(async { Ok(Some(read)) }),
            None => self.1.next(),
        }
    }
}

impl Default for Body {
    fn default() -> Body {
        Body::Whole(Blob::default())
    }
}
