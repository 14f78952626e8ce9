//! Bodies in the JavaScript heap, whole and streaming.

mod pour;

use super::js::{self, Thrown};
use crate::platform::{Blob, Body, Buffer, Chunks, PIECE, Task};
use js_sys::{Promise, Uint8Array};
use std::{any::Any, cell::Cell, ops::Range, rc::Rc};
use wasm_bindgen::prelude::*;

struct Array(Uint8Array);

impl Buffer for Array {
    fn size(&self) -> usize {
        self.0.length() as usize
    }
    fn part(&self, range: Range<usize>) -> Blob {
        blob(self.0.subarray(range.start as u32, range.end as u32))
    }
    fn copy(&self) -> Vec<u8> {
        self.0.to_vec()
    }
}

pub(super) fn blob(array: Uint8Array) -> Blob {
    Blob::new(Array(array))
}

/// The blob of an `ArrayBuffer`.
pub(super) fn from_buffer(buffer: &JsValue) -> Blob {
    blob(Uint8Array::new(buffer))
}

pub(super) fn array(blob: &Blob) -> Uint8Array {
    blob.buffer::<Array>().map_or_else(|| Uint8Array::from(&blob.to_vec()[..]), |array| array.0.clone())
}

/// The `ArrayBuffer` behind `body`, if it is a view of all of one. Otherwise `body` itself.
pub(super) fn as_buffer(body: JsValue) -> JsValue {
    let whole = body.dyn_ref::<Uint8Array>().filter(|view| view.length() == view.buffer().byte_length());
    whole.map(|view| view.buffer().into()).unwrap_or(body)
}

/// A copy of the parts. Even one part is copied: a chunk can be a small view of a large buffer.
pub(super) fn join(parts: &[Blob]) -> Blob {
    let whole = Uint8Array::new_with_length(parts.iter().map(Blob::len).sum::<usize>() as u32);
    let mut offset = 0;
    for part in parts.iter().filter(|part| !part.is_empty()) {
        whole.set(&array(part), offset);
        offset += part.len() as u32;
    }
    blob(whole)
}

/// A `ReadableStream`. Until it is read, it can be handed on as it is, and the runtime pipes it without us.
struct Inflow {
    /// Until it has ended or been handed on.
    stream: Option<js::Stream>,
    reader: Option<js::Reader>,
    /// Whether it is from the network. Left to itself, such a stream gives a few kilobytes at a time, and each
    /// chunk costs a round of promises for every client, so it is read into a buffer of our own.
    fetched: bool,
    /// The buffer that the last read left, if it did not fill it.
    scratch: Option<Uint8Array>,
    /// The size of the next new one.
    buffer_bytes: u32,
}

const FIRST_BUFFER_BYTES: u32 = 64 << 10;

impl Inflow {
    async fn read(&mut self) -> Thrown<Option<Blob>> {
        if let Some(stream) = self.stream.as_ref().filter(|_| self.reader.is_none()) {
            self.reader = Some(match self.fetched {
                true => stream.get_reader_with(&js::object(&[("mode", &"byob".into())]))?,
                false => stream.get_reader()?,
            });
        }
        let Some(reader) = &self.reader else { return Ok(None) };
        let mut buffer =
            || self.scratch.take().unwrap_or_else(|| Uint8Array::new_with_length(self.buffer_bytes));
        let read = if self.fetched { reader.read_into(&buffer()) } else { reader.read() };
        let read: JsValue = js::settled(read).await?;
        if js::property(&read, "done").is_truthy() {
            (self.stream, self.reader) = (None, None);
            return Ok(None);
        }
        let chunk: Uint8Array = js::property(&read, "value")
            .dyn_into()
            .map_err(|_| "a body's stream gave something other than bytes")?;
        if self.fetched {
            // A read that fills its buffer shows a large body, which is then read in larger pieces and with no copy.
            if chunk.length() == chunk.buffer().byte_length() {
                self.buffer_bytes = PIECE as u32;
                return Ok(Some(blob(chunk)));
            }
            // A read detaches the buffer that it is given, and returns it under the chunk.
            self.scratch = Some(Uint8Array::new(&chunk.buffer()));
        }
        // A script may write into its buffer again, too.
        Ok(Some(blob(Uint8Array::new(&chunk))))
    }

    /// Has the runtime send the rest to `sink`.
    async fn pipe(&mut self, sink: &js::Sink) -> Thrown<()> {
        self.scratch = None;
        self.reader.take().map_or(Ok(()), |reader| reader.release_lock())?;
        let Some(stream) = &self.stream else { return Ok(()) };
        let options = js::object(&[("preventClose", &JsValue::TRUE), ("preventAbort", &JsValue::TRUE)]);
        js::settled::<JsValue>(stream.pipe_to(sink, &options)).await?;
        self.stream = None;
        Ok(())
    }
}

impl Chunks for Inflow {
    fn next(&mut self) -> Task<'_, Result<Option<Blob>, String>> {
        Box::pin(async { self.read().await.map_err(|thrown| js::message(&thrown)) })
    }
}

impl Drop for Inflow {
    fn drop(&mut self) {
        let cancelled = self
            .reader
            .as_ref()
            .map(js::Reader::cancel)
            .or_else(|| self.stream.as_ref().map(js::Stream::cancel));
        if let Some(cancelled) = cancelled {
            js_sys::futures::spawn_local(async { drop(js::settled::<JsValue>(cancelled).await) });
        }
    }
}

pub(super) fn body(stream: Option<js::Stream>) -> Body {
    inflow(stream, false)
}

/// The body of a fetched response. A stream that a script made may not allow the way that this is read.
pub(super) fn fetched_body(stream: Option<js::Stream>) -> Body {
    inflow(stream, true)
}

fn inflow(stream: Option<js::Stream>, fetched: bool) -> Body {
    stream.map_or_else(Body::default, |stream| {
        let buffer_bytes = FIRST_BUFFER_BYTES;
        Body::Stream(Box::new(Inflow {
            stream: Some(stream),
            reader: None,
            fetched,
            scratch: None,
            buffer_bytes,
        }))
    })
}

struct Copies(Box<dyn Chunks>);

impl Chunks for Copies {
    fn next(&mut self) -> Task<'_, Result<Option<Blob>, String>> {
        Box::pin(async { Ok(self.0.next().await?.map(|chunk| join(&[chunk]))) })
    }
}

/// The same body, in chunks that no entry and no other client has.
pub(super) fn unshared(body: Body) -> Body {
    let Body::Stream(mut chunks) = body else { return body };
    // What is poured is copied by the runtime.
    let is_own = chunks.parts().is_some() || (&*chunks as &dyn Any).is::<Inflow>();
    Body::Stream(if is_own { chunks } else { Box::new(Copies(chunks)) })
}

/// A body as a `ReadableStream`. `length` makes it one that the runtime sends with a `Content-Length`.
pub(super) fn stream(body: Body, length: Option<u64>, context: &js::Context) -> Thrown<js::Stream> {
    let mut chunks = match body {
        Body::Whole(whole) => {
            return js::Response::new(&array(&whole), &JsValue::UNDEFINED)?.body().ok_or(JsValue::NULL);
        }
        Body::Stream(chunks) => chunks,
    };
    let inflow = (&mut *chunks as &mut dyn Any).downcast_mut::<Inflow>();
    if let Some(untouched) = inflow.and_then(|inflow| inflow.stream.take_if(|_| inflow.reader.is_none())) {
        return Ok(untouched);
    }
    if let Some(length) = chunks.length().filter(|_| chunks.parts().is_some()) {
        return pour::poured(chunks, length, context);
    }
    let source = Cell::new(Some(Source { chunks, context: context.clone(), left: length }));
    let outflow = Rc::new(Outflow { source, cancelled: Cell::new(false) });
    let pulled = outflow.clone();
    let pull = move |controller| js::promise(pulled.clone().pull(controller));
    let cancel = move || {
        outflow.cancelled.set(true);
        drop(outflow.source.take());
    };
    // A `FixedLengthStream` also sends a length, but says that the client has gone only at the next write.
    let methods = js::object(&[
        ("pull", &Closure::<dyn FnMut(js::Controller) -> Promise>::new(pull).into_js_value()),
        ("cancel", &Closure::<dyn FnMut()>::new(cancel).into_js_value()),
        ("expectedLength", &length.map_or(JsValue::UNDEFINED, |length| (length as f64).into())),
    ]);
    js::Stream::new(&methods, &js::object(&[("highWaterMark", &0.into())]))
}

/// A value for a store, and what cancels it if the store leaves it unread.
pub(super) fn value(value: Body, context: &js::Context) -> Thrown<(JsValue, Body)> {
    let Body::Whole(whole) = value else {
        let length = value.length().map(|length| length as u64);
        let stream = stream(value, length, context)?;
        return Ok((stream.clone().into(), body(Some(stream))));
    };
    Ok((array(&whole).into(), Body::default()))
}

/// The body of a call to an object or of its reply, and whether it is whole.
pub(super) fn message(body: Body, context: &js::Context) -> Thrown<(bool, JsValue)> {
    match body {
        Body::Whole(whole) => Ok((true, array(&whole).into())),
        body => Ok((false, stream(body, None, context)?.into())),
    }
}

/// A stream of `chunk` itself, which the runtime sends with a `Content-Length`.
pub(super) fn one_chunk(chunk: &Uint8Array) -> Thrown<js::Stream> {
    let mut start = |controller: js::Controller| controller.enqueue(chunk).and_then(|()| controller.close());
    // The constructor calls `start` before it returns.
    let start = ScopedClosure::<dyn FnMut(js::Controller) -> Thrown<()>>::borrow_mut(&mut start);
    let source = js::object(&[("start", start.as_ref()), ("expectedLength", &chunk.length().into())]);
    js::Stream::new(&source, &JsValue::UNDEFINED)
}

struct Source {
    chunks: Box<dyn Chunks>,
    context: js::Context,
    /// The bytes still to come, if that is known.
    left: Option<u64>,
}

impl Source {
    async fn next(&mut self) -> Result<Option<Blob>, String> {
        let Some(chunk) = self.chunks.next().await? else { return Ok(None) };
        self.left = self.left.map(|left| left.saturating_sub(chunk.len() as u64));
        // The last byte ends the response for its client, whose next request must find the entry stored.
        if self.left == Some(0) && self.chunks.next().await?.is_some() {
            return Err("the origin sent more than its Content-Length".into());
        }
        Ok(Some(chunk))
    }
}

/// Feeds a `ReadableStream`. It lets go of the body at its end, or as soon as the client leaves.
struct Outflow {
    /// Empty during a pull, too.
    source: Cell<Option<Source>>,
    cancelled: Cell<bool>,
}

impl Outflow {
    async fn pull(self: Rc<Self>, controller: js::Controller) -> Thrown<JsValue> {
        if let Some(mut source) = self.source.take() {
            let _awake = Awake::new(&source.context);
            match source.next().await {
                _ if self.cancelled.get() => {}
                Ok(Some(chunk)) => {
                    self.source.set(Some(source));
                    controller.enqueue(&array(&chunk))?;
                }
                Ok(None) => controller.close()?,
                Err(why) => return Err(js_sys::Error::new(&why).into()),
            }
        }
        Ok(JsValue::UNDEFINED)
    }
}

pub(super) fn decoded(body: Body, decoder: &str, context: &js::Context) -> Thrown<js::Stream> {
    stream(body, None, context)?.pipe_through(&js::DecompressionStream::new(decoder)?.into())
}

/// Keeps a request alive until it is dropped. When a client goes away, the runtime abandons the request's
/// futures without dropping them, unless `waitUntil` is waiting on something.
struct Awake(js::Deferred);

impl Awake {
    fn new(context: &js::Context) -> Awake {
        let deferred = js::deferred();
        drop(context.wait_until(&deferred.promise()));
        Awake(deferred)
    }
}

impl Drop for Awake {
    fn drop(&mut self) {
        drop(self.0.resolve());
    }
}
