//! A client that loses a shared body goes on with another copy: it fell too far behind, or the shard or the request that
//! was sending the body has gone.
//!
//! Such a body may have no validator and no ranges. So it is read again from its start, and the client goes on only if
//! that is the same as what it has.

use crate::{
    flight::{BROKE_OFF, FELL_BEHIND},
    http::{Proxy, fetcher::Fetcher},
    model::{Content, Fields, Headers},
    platform::{Blob, Body, Chunks, PIECE, Task},
};
use std::rc::Rc;

/// How often one client starts again.
const ATTEMPTS: u32 = 2;

/// Makes the body of `content` outlast its sharing, if it is still arriving.
pub(in crate::http) fn catch_up(proxy: &Proxy, client: Rc<Fetcher>, content: &mut Content) {
    let edition = edition(content.status, &content.headers);
    content.body = match std::mem::take(&mut content.body) {
        Body::Stream(mut body) if content.windows.is_some() => Body::Stream(match body.parts() {
            Some(_) => body,
            None => {
                let (proxy, (given, attempts)) = (proxy.clone(), Default::default());
                Box::new(CatchUp { proxy, client, edition, body, given, attempts })
            }
        }),
        body => body,
    };
}

/// What the client has been told of the bytes to come.
type Edition = (u16, [Option<String>; 5]);

fn edition(status: u16, headers: &Headers) -> Edition {
    (
        status,
        ["etag", "last-modified", "content-length", "content-encoding", "cache-control"]
            .map(|name| headers.get(name)),
    )
}

struct CatchUp {
    proxy: Proxy,
    client: Rc<Fetcher>,
    edition: Edition,
    body: Box<dyn Chunks>,
    given: Digest,
    attempts: u32,
}

impl CatchUp {
    /// Those who lost the body together ask the cache, and so share one fetch again.
    async fn read_again(&self, is_alone: bool) -> Result<Content, String> {
        let Fetcher { runtime, lookup, .. } = &*self.client;
        let shared = match is_alone {
            true => None,
            false => self.proxy.cache.read(runtime, lookup.clone(), self.client.clone()).await.ok(),
        };
        match shared {
            Some(outcome) => outcome.result,
            None => self
                .proxy
                .cache
                .fetch_alone(runtime, lookup, &*self.client, "pass")
                .await
                .map(|it| it.content),
        }
        .map_err(|failure| format!("the origin did not answer again: {failure}"))
    }

    /// What follows in `content` the bytes that the client has.
    async fn rest_of(&mut self, content: Content) -> Result<Body, String> {
        let differs = "the origin has changed its answer";
        if edition(content.status, &content.headers) != self.edition {
            return Err(differs.into());
        }
        let (mut body, mut seen) = (content.body.into_chunks(), Digest::default());
        let mut surplus = Blob::default();
        while seen.length < self.given.length {
            let chunk = body.next().await?.ok_or(differs)?;
            let known =
                chunk.slice(0..usize::try_from(self.given.length - seen.length).unwrap_or(usize::MAX));
            surplus = chunk.slice(known.len()..chunk.len());
            seen.add(known);
        }
        (seen.value() == self.given.value()).then(|| Body::resumed(vec![surplus], body)).ok_or(differs.into())
    }
}

impl Chunks for CatchUp {
    fn next(&mut self) -> Task<'_, Result<Option<Blob>, String>> {
        Box::pin(async {
            loop {
                match self.body.next().await {
                    Err(why) if !why.starts_with(BROKE_OFF) && self.attempts < ATTEMPTS => {
                        self.attempts += 1;
                        let content = self.read_again(why == FELL_BEHIND).await?;
                        self.body = self.rest_of(content).await?.into_chunks();
                    }
                    Ok(Some(chunk)) if chunk.is_empty() => {}
                    next => {
                        next.iter().flatten().for_each(|chunk| self.given.add(chunk.clone()));
                        return next;
                    }
                }
            }
        })
    }

    fn length(&self) -> Option<usize> {
        self.body.length()
    }

    fn whole(&self) -> Task<'_, Option<Blob>> {
        self.body.whole()
    }
}

/// A hash of some bytes, however they were cut into chunks. It reads none until there are many, so a page costs nothing.
#[derive(Default)]
struct Digest {
    length: u64,
    hash: u64,
    unread: Vec<Blob>,
    unread_bytes: usize,
}

impl Digest {
    fn add(&mut self, chunk: Blob) {
        self.length += chunk.len() as u64;
        self.unread_bytes += chunk.len();
        self.unread.push(chunk);
        if self.unread_bytes >= PIECE {
            self.value();
        }
    }

    /// The hash of all whole words, and the bytes that are left over.
    fn value(&mut self) -> (u64, Vec<u8>) {
        let bytes = self.unread.iter().map(Blob::to_vec).collect::<Vec<_>>().concat();
        let (words, rest) = bytes.as_chunks();
        for word in words {
            self.hash =
                (self.hash ^ u64::from_le_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        }
        (self.unread, self.unread_bytes) = (vec![Blob::new(rest.to_vec())], rest.len());
        (self.hash, rest.to_vec())
    }
}
