//! A body that is made of the runtime's own streams, sent on with no work for each chunk.

use super::{Inflow, array};
use crate::{
    platform::{Blob, Body, Chunks, Span},
    workers::{
        js::{self, Thrown},
        runtime::Timer,
    },
};
use futures_util::future::{Either, select};
use std::{any::Any, pin::pin};
use wasm_bindgen::JsValue;

/// How long a poured body waits for its first reader. A request whose client has left has 30 s in all.
const UNREAD: Span = Span::secs(20);

/// A body whose [parts](crate::platform::Parts) the runtime joins. Without `waitUntil`, a client that left would leave
/// this task behind; with it, the pipe fails.
pub(super) fn poured(body: Box<dyn Chunks>, length: usize, context: &js::Context) -> Thrown<js::Stream> {
    let pair = js::FixedLengthStream::new(length as f64)?;
    let sink = pair.writable();
    context.wait_until(&js::promise(async move {
        let ended = match pour(body, &sink).await {
            Ok(()) => sink.close(),
            Err(thrown) => sink.abort(&thrown),
        };
        Ok(js::settled(ended).await.unwrap_or_default())
    }))?;
    Ok(pair.readable())
}

async fn pour(mut body: Box<dyn Chunks>, sink: &js::Sink) -> Thrown<()> {
    // If the client left before the response began, nothing ever reads or fails, and only this first byte shows it.
    let Some(first) = body.next().await.map_err(|why| js_sys::Error::new(&why))? else { return Ok(()) };
    match select(pin!(write(sink, first.slice(0..1))), pin!(Timer::start(UNREAD).ended())).await {
        Either::Left((written, _)) => written?,
        Either::Right(_) => return Err(js_sys::Error::new("nobody read this body").into()),
    }
    write(sink, first.slice(1..first.len())).await?;
    let mut open = vec![body];
    while let Some(chunks) = open.last_mut() {
        let part = match (&mut **chunks as &mut dyn Any).downcast_mut::<Inflow>() {
            Some(inflow) => inflow.pipe(sink).await.map(|()| Ok(None))?,
            None => match chunks.parts() {
                Some(parts) => parts.next_part().await,
                None => chunks.next().await.map(|chunk| chunk.map(Body::Whole)),
            },
        };
        match part.map_err(|why| js_sys::Error::new(&why))? {
            Some(Body::Stream(part)) => open.push(part),
            Some(Body::Whole(chunk)) => write(sink, chunk).await?,
            None => drop(open.pop()),
        }
    }
    Ok(())
}

async fn write(sink: &js::Sink, chunk: Blob) -> Thrown<()> {
    if chunk.is_empty() {
        return Ok(());
    }
    let lock = Lock(sink.get_writer()?);
    js::settled::<JsValue>(lock.0.write(&array(&chunk))).await.map(drop)
}

/// A sink can be neither piped to nor aborted while a writer has it.
struct Lock(js::Writer);

impl Drop for Lock {
    fn drop(&mut self) {
        drop(self.0.release_lock());
    }
}
