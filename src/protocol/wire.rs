//! A message as bytes: a head and a body, in frames.
//!
//! An object answers every call at once and sends [heartbeats](heartbeat) until it has the reply. So a wait of any
//! length is one call, a hung object is told from a busy one, and no call holds one of a caller's six connections.
//!
//! A frame is the protocol's version, its kind, the length of its payload (4 bytes, little-endian), and the payload.
//!
//! A large stream of known length is one `MEASURED` frame, so that the receiver can pass it on without looking at it.
//!
//! ```text
//! HEARTBEAT* (HEAD_OF_WHOLE (WHOLE | MEASURED) | HEAD DATA* (END | BROKEN))
//! ```

use super::PROTOCOL;
use crate::{
    platform::{Blob, Body, Chunks, Fault, PIECE, Runtime, Task, within},
    policy::Span,
};
use serde::{Serialize, de::DeserializeOwned};
use std::collections::VecDeque;

const HEARTBEAT: u8 = 0;
const HEAD_OF_WHOLE: u8 = 1;
const WHOLE: u8 = 2;
const HEAD: u8 = 3;
const DATA: u8 = 4;
const END: u8 = 5;
const BROKEN: u8 = 6;
const MEASURED: u8 = 7;

/// The bytes of a head.
pub fn encode(head: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(head).unwrap_or_default()
}

/// The head in `bytes`.
pub fn decode<H: DeserializeOwned>(bytes: &[u8]) -> Result<H, Fault> {
    split(bytes).map(|(head, _)| head)
}

/// The first of two heads that were encoded one after the other, and the bytes of the second.
pub fn split<H: DeserializeOwned>(bytes: &[u8]) -> Result<(H, &[u8]), Fault> {
    postcard::take_from_bytes(bytes).map_err(|_| other_version())
}

fn other_version() -> Fault {
    Fault::new("the Worker and the shield run different versions of Herdgate")
}

/// The start of a frame whose payload is `inline` and then `more` bytes.
fn frame(kind: u8, inline: &[u8], more: usize) -> Vec<u8> {
    [&[PROTOCOL, kind][..], &((inline.len() + more) as u32).to_le_bytes(), inline].concat()
}

/// A sign of life before a message.
pub fn heartbeat() -> Blob {
    Blob::new(frame(HEARTBEAT, &[], 0))
}

/// A message with no body.
pub fn plain(head: &[u8]) -> Vec<u8> {
    [frame(HEAD_OF_WHOLE, head, 0), frame(WHOLE, &[], 0)].concat()
}

/// A message. It is whole if its body is whole and small.
pub fn write(runtime: &Runtime, head: &[u8], body: Body) -> Body {
    let start = |kind, length| Blob::new([frame(HEAD_OF_WHOLE, head, 0), frame(kind, &[], length)].concat());
    match (body.length().unwrap_or(0), body) {
        (length @ ..=PIECE, Body::Whole(whole)) => Body::Whole(runtime.join(&[start(WHOLE, length), whole])),
        (length, whole @ Body::Whole(_)) => Body::resumed(vec![start(WHOLE, length)], whole.into_chunks()),
        (length, Body::Stream(rest)) if length > PIECE && u32::try_from(length).is_ok() => {
            Body::resumed(vec![start(MEASURED, length)], rest)
        }
        (_, body) => {
            let ready = [Blob::new(frame(HEAD, head, 0))].into();
            Body::Stream(Box::new(Writer { ready, rest: Some(body.into_chunks()) }))
        }
    }
}

struct Writer {
    ready: VecDeque<Blob>,
    rest: Option<Box<dyn Chunks>>,
}

impl Chunks for Writer {
    fn next(&mut self) -> Task<'_, Result<Option<Blob>, String>> {
        Box::pin(async {
            if let Some(mut rest) = self.rest.take_if(|_| self.ready.is_empty()) {
                match rest.next().await {
                    Ok(Some(chunk)) => {
                        self.ready.extend([Blob::new(frame(DATA, &[], chunk.len())), chunk]);
                        self.rest = Some(rest);
                    }
                    Ok(None) => self.ready.push_back(Blob::new(frame(END, &[], 0))),
                    Err(why) => self.ready.push_back(Blob::new(frame(BROKEN, why.as_bytes(), 0))),
                }
            }
            let Some(next) = self.ready.pop_front() else { return Ok(None) };
            if next.len() > PIECE {
                self.ready.push_front(next.slice(PIECE..next.len()));
            }
            Ok(Some(next.slice(0..PIECE)))
        })
    }
}

/// The head and body of a message. No pause before the head, or within a whole body, may last `patience`.
pub async fn read(runtime: &Runtime, message: Body, patience: Span) -> Result<(Vec<u8>, Body), Fault> {
    let (buffer, source) = match message {
        Body::Whole(whole) => (whole, None),
        Body::Stream(chunks) => (Blob::default(), Some(chunks)),
    };
    let mut reader = Reader { runtime: runtime.clone(), buffer, source, patience: Some(patience), data: 0 };
    loop {
        match reader.frame().await? {
            (HEARTBEAT, 0) => {}
            (HEAD, length) => {
                let head = reader.exactly(length).await?.to_vec();
                return Ok((head, Body::Stream(Box::new(Reader { patience: None, ..reader }))));
            }
            (HEAD_OF_WHOLE, length) => {
                let head = reader.exactly(length).await?.to_vec();
                let (kind @ (WHOLE | MEASURED), length) = reader.frame().await? else {
                    return Err(other_version());
                };
                if kind == MEASURED {
                    let rest = reader.source.map_or_else(Body::default, Body::Stream);
                    return Ok((head, Body::measured(reader.buffer, rest, length)));
                }
                let whole = reader.exactly(length).await?;
                reader.close().await;
                return Ok((head, Body::Whole(whole)));
            }
            _ => return Err(other_version()),
        }
    }
}

struct Reader {
    runtime: Runtime,
    buffer: Blob,
    source: Option<Box<dyn Chunks>>,
    patience: Option<Span>,
    /// What is left of the current `DATA` frame.
    data: usize,
}

impl Reader {
    async fn pull(&mut self) -> Result<Option<Blob>, Fault> {
        let Some(source) = &mut self.source else { return Ok(None) };
        let next = match self.patience {
            Some(patience) => {
                within(&*self.runtime, patience, source.next()).await.ok_or_else(Fault::silence)?
            }
            None => source.next().await,
        };
        next.map_err(Fault::retryable)
    }

    /// From 1 to `most` bytes.
    async fn some(&mut self, most: usize) -> Result<Blob, Fault> {
        while self.buffer.is_empty() {
            self.buffer = self.pull().await?.ok_or_else(|| Fault::retryable("the message was cut short"))?;
        }
        let some = self.buffer.slice(0..most);
        self.buffer = self.buffer.slice(some.len()..usize::MAX);
        Ok(some)
    }

    async fn exactly(&mut self, mut length: usize) -> Result<Blob, Fault> {
        let mut parts = Vec::new();
        while length > 0 {
            let part = self.some(length).await?;
            length -= part.len();
            parts.push(part);
        }
        Ok(if parts.len() > 1 { self.runtime.join(&parts) } else { parts.pop().unwrap_or_default() })
    }

    /// The kind and length of the next frame.
    async fn frame(&mut self) -> Result<(u8, usize), Fault> {
        match self.exactly(6).await?.to_vec()[..] {
            [PROTOCOL, kind, a, b, c, d] => Ok((kind, u32::from_le_bytes([a, b, c, d]) as usize)),
            _ => Err(other_version()),
        }
    }

    /// Reads the end of the stream, since dropping it would cancel the call.
    async fn close(&mut self) {
        drop(self.pull().await);
        self.source = None;
    }

    async fn chunk(&mut self) -> Result<Option<Blob>, Fault> {
        while self.data == 0 {
            if self.source.is_none() && self.buffer.is_empty() {
                return Ok(None);
            }
            match self.frame().await? {
                (DATA, length) => self.data = length,
                (END, 0) => self.close().await,
                (BROKEN, length) => {
                    return Err(Fault::new(String::from_utf8_lossy(&self.exactly(length).await?.to_vec())));
                }
                _ => return Err(other_version()),
            }
        }
        let chunk = self.some(self.data).await?;
        self.data -= chunk.len();
        Ok(Some(chunk))
    }
}

impl Chunks for Reader {
    fn next(&mut self) -> Task<'_, Result<Option<Blob>, String>> {
        Box::pin(async { self.chunk().await.map_err(|fault| fault.message) })
    }
}
