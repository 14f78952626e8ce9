//! The runtime's own objects, where `worker` wraps them in copies, conversions or panics.
//!
//! Whatever can throw is imported with `catch`: an exception through any other import aborts the isolate.

use crate::platform::Task;
use fnv::FnvHashMap;
use js_sys::{
    Array, Function, JsString, Object, Promise, Reflect, Uint8Array,
    futures::{JsFuture, future_to_promise},
};
use std::cell::RefCell;
use wasm_bindgen::prelude::*;

pub(super) type Thrown<T> = Result<T, JsValue>;

#[wasm_bindgen]
extern "C" {
    #[derive(Clone)]
    pub(super) type Headers;
    #[wasm_bindgen(constructor)]
    pub(super) fn new() -> Headers;
    #[wasm_bindgen(constructor)]
    pub(super) fn copy(other: &Headers) -> Headers;
    #[wasm_bindgen(method, catch)]
    pub(super) fn get(this: &Headers, name: &JsValue) -> Thrown<Option<String>>;
    /// [`get`](Headers::get) for a name that is known to be valid, leaving the value in JavaScript.
    #[wasm_bindgen(method, js_name = get)]
    pub(super) fn get_unread(this: &Headers, name: &JsValue) -> Option<JsString>;
    #[wasm_bindgen(method, js_name = getSetCookie)]
    pub(super) fn get_set_cookie(this: &Headers) -> Vec<String>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn append(this: &Headers, name: &JsValue, value: &str) -> Thrown<()>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn set(this: &Headers, name: &JsValue, value: &str) -> Thrown<()>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn delete(this: &Headers, name: &JsValue) -> Thrown<()>;

    type TextEncoder;
    #[wasm_bindgen(constructor)]
    fn new() -> TextEncoder;
    #[wasm_bindgen(method, js_name = encodeInto)]
    fn encode_into(this: &TextEncoder, text: &JsString, bytes: &mut [u8]) -> Encoded;
    type Encoded;
    #[wasm_bindgen(method, getter)]
    fn written(this: &Encoded) -> usize;

    /// The options of a `fetch`. A setter costs a fraction of what [`object`] spends on a property.
    #[wasm_bindgen(js_name = Object)]
    pub(super) type Init;
    #[wasm_bindgen(constructor, js_class = Object)]
    pub(super) fn new() -> Init;
    #[wasm_bindgen(method, setter)]
    pub(super) fn set_method(this: &Init, value: &JsValue);
    #[wasm_bindgen(method, setter)]
    pub(super) fn set_headers(this: &Init, value: &JsValue);
    #[wasm_bindgen(method, setter)]
    pub(super) fn set_body(this: &Init, value: &JsValue);
    #[wasm_bindgen(method, setter)]
    pub(super) fn set_duplex(this: &Init, value: &JsValue);
    #[wasm_bindgen(method, setter)]
    pub(super) fn set_redirect(this: &Init, value: &JsValue);
    #[wasm_bindgen(method, setter = encodeResponseBody)]
    pub(super) fn set_encode_response_body(this: &Init, value: &JsValue);
    #[wasm_bindgen(method, setter)]
    pub(super) fn set_signal(this: &Init, value: &JsValue);
    #[wasm_bindgen(method, setter)]
    pub(super) fn set_cf(this: &Init, value: &JsValue);

    #[derive(Clone)]
    pub(super) type Request;
    #[wasm_bindgen(constructor, catch)]
    pub(super) fn new(url: &str, init: &JsValue) -> Thrown<Request>;
    #[wasm_bindgen(method, getter)]
    pub(super) fn method(this: &Request) -> String;
    #[wasm_bindgen(method, getter)]
    pub(super) fn url(this: &Request) -> String;
    #[wasm_bindgen(method, getter)]
    pub(super) fn headers(this: &Request) -> Headers;
    #[wasm_bindgen(method, getter)]
    pub(super) fn body(this: &Request) -> Option<Stream>;
    #[wasm_bindgen(method, getter)]
    pub(super) fn cf(this: &Request) -> Option<Cf>;
    #[wasm_bindgen(method, catch, js_name = clone)]
    pub(super) fn duplicate(this: &Request) -> Thrown<Request>;
    #[wasm_bindgen(method, catch, js_name = arrayBuffer)]
    pub(super) fn array_buffer(this: &Request) -> Thrown<Promise>;

    pub(super) type Cf;
    #[wasm_bindgen(method, getter, js_name = clientAcceptEncoding)]
    pub(super) fn client_accept_encoding(this: &Cf) -> JsValue;

    pub(super) type Response;
    #[wasm_bindgen(constructor, catch)]
    pub(super) fn new(body: &JsValue, init: &JsValue) -> Thrown<Response>;
    #[wasm_bindgen(method, getter)]
    pub(super) fn status(this: &Response) -> u16;
    #[wasm_bindgen(method, getter)]
    pub(super) fn headers(this: &Response) -> Headers;
    #[wasm_bindgen(method, getter)]
    pub(super) fn body(this: &Response) -> Option<Stream>;
    #[wasm_bindgen(method, catch, js_name = arrayBuffer)]
    pub(super) fn array_buffer(this: &Response) -> Thrown<Promise>;

    #[derive(Clone)]
    #[wasm_bindgen(js_name = ReadableStream)]
    pub(super) type Stream;
    #[wasm_bindgen(constructor, catch, js_class = ReadableStream)]
    pub(super) fn new(source: &JsValue, strategy: &JsValue) -> Thrown<Stream>;
    #[wasm_bindgen(method, catch, js_name = getReader)]
    pub(super) fn get_reader(this: &Stream) -> Thrown<Reader>;
    #[wasm_bindgen(method, catch, js_name = getReader)]
    pub(super) fn get_reader_with(this: &Stream, options: &JsValue) -> Thrown<Reader>;
    #[wasm_bindgen(method, catch, js_name = pipeThrough)]
    pub(super) fn pipe_through(this: &Stream, transform: &JsValue) -> Thrown<Stream>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn cancel(this: &Stream) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch, js_name = pipeTo)]
    pub(super) fn pipe_to(this: &Stream, sink: &Sink, options: &JsValue) -> Thrown<Promise>;

    pub(super) type FixedLengthStream;
    #[wasm_bindgen(constructor, catch)]
    pub(super) fn new(length: f64) -> Thrown<FixedLengthStream>;
    #[wasm_bindgen(method, getter)]
    pub(super) fn readable(this: &FixedLengthStream) -> Stream;
    #[wasm_bindgen(method, getter)]
    pub(super) fn writable(this: &FixedLengthStream) -> Sink;

    /// A `WritableStream`.
    pub(super) type Sink;
    #[wasm_bindgen(method, catch, js_name = getWriter)]
    pub(super) fn get_writer(this: &Sink) -> Thrown<Writer>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn close(this: &Sink) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn abort(this: &Sink, reason: &JsValue) -> Thrown<Promise>;

    pub(super) type Writer;
    #[wasm_bindgen(method, catch)]
    pub(super) fn write(this: &Writer, chunk: &Uint8Array) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch, js_name = releaseLock)]
    pub(super) fn release_lock(this: &Writer) -> Thrown<()>;

    pub(super) type Reader;
    #[wasm_bindgen(method, catch, js_name = releaseLock)]
    pub(super) fn release_lock(this: &Reader) -> Thrown<()>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn read(this: &Reader) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch, js_name = read)]
    pub(super) fn read_into(this: &Reader, buffer: &Uint8Array) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn cancel(this: &Reader) -> Thrown<Promise>;

    pub(super) type DecompressionStream;
    #[wasm_bindgen(constructor, catch)]
    pub(super) fn new(format: &str) -> Thrown<DecompressionStream>;

    pub(super) type Controller;
    #[wasm_bindgen(method, catch)]
    pub(super) fn enqueue(this: &Controller, chunk: &JsValue) -> Thrown<()>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn close(this: &Controller) -> Thrown<()>;

    pub(super) type AbortController;
    #[wasm_bindgen(constructor, catch)]
    pub(super) fn new() -> Thrown<AbortController>;
    #[wasm_bindgen(method, getter)]
    pub(super) fn signal(this: &AbortController) -> JsValue;
    #[wasm_bindgen(method, catch)]
    pub(super) fn abort(this: &AbortController) -> Thrown<()>;

    #[wasm_bindgen(js_name = URL)]
    pub(super) type Url;
    #[wasm_bindgen(constructor, catch, js_class = "URL")]
    pub(super) fn new(reference: &str, base: Option<&str>) -> Thrown<Url>;
    #[wasm_bindgen(method, getter)]
    pub(super) fn href(this: &Url) -> String;

    /// An `ExecutionContext` or a `DurableObjectState`.
    #[derive(Clone)]
    pub(super) type Context;
    #[wasm_bindgen(method, catch, js_name = waitUntil)]
    pub(super) fn wait_until(this: &Context, promise: &Promise) -> Thrown<()>;

    /// A service binding or an object's stub.
    pub(super) type Fetcher;
    #[wasm_bindgen(method, catch)]
    pub(super) fn fetch(this: &Fetcher, url: &str, init: &JsValue) -> Thrown<Promise>;

    pub(super) type Namespace;
    #[wasm_bindgen(method, catch, js_name = idFromName)]
    pub(super) fn id_from_name(this: &Namespace, name: &str) -> Thrown<Object>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn get(this: &Namespace, id: &JsValue, options: &JsValue) -> Thrown<Fetcher>;

    pub(super) type Kv;
    #[wasm_bindgen(method, catch)]
    pub(super) fn get(this: &Kv, key: &str, kind: &str) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn put(this: &Kv, key: &str, value: &JsValue, options: &JsValue) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn delete(this: &Kv, key: &str) -> Thrown<Promise>;

    pub(super) type Cache;
    #[wasm_bindgen(catch, js_namespace = caches, js_name = open)]
    pub(super) fn open_cache(name: &str) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch, js_name = match)]
    pub(super) fn find(this: &Cache, url: &str) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn put(this: &Cache, url: &str, response: &Response) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch)]
    pub(super) fn delete(this: &Cache, url: &str) -> Thrown<Promise>;

    #[derive(Clone)]
    pub(super) type Storage;
    #[wasm_bindgen(method, getter, catch)]
    pub(super) fn sql(this: &Storage) -> Thrown<Sql>;
    #[wasm_bindgen(method, catch, js_name = transactionSync)]
    pub(super) fn transaction_sync(this: &Storage, work: &mut dyn FnMut() -> Thrown<()>) -> Thrown<()>;
    #[wasm_bindgen(method, catch, js_name = getAlarm)]
    pub(super) fn get_alarm(this: &Storage) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch, js_name = setAlarm)]
    pub(super) fn set_alarm(this: &Storage, at: f64) -> Thrown<Promise>;

    pub(super) type Sql;
    #[wasm_bindgen(method, catch, variadic)]
    pub(super) fn exec(this: &Sql, query: &str, bindings: &Array) -> Thrown<Cursor>;
    #[wasm_bindgen(method, getter, catch, js_name = databaseSize)]
    pub(super) fn database_size(this: &Sql) -> Thrown<f64>;

    pub(super) type Cursor;
    #[wasm_bindgen(method, catch)]
    pub(super) fn raw(this: &Cursor) -> Thrown<JsValue>;
    #[wasm_bindgen(catch, js_namespace = Array, js_name = from)]
    pub(super) fn array_from(iterable: &JsValue) -> Thrown<Array>;

    /// A promise and the function that fulfils it.
    pub(super) type Deferred;
    #[wasm_bindgen(js_namespace = Promise, js_name = withResolvers)]
    pub(super) fn deferred() -> Deferred;
    #[wasm_bindgen(method, getter)]
    pub(super) fn promise(this: &Deferred) -> Promise;
    #[wasm_bindgen(method, getter, js_name = resolve)]
    pub(super) fn resolver(this: &Deferred) -> Function;
    #[wasm_bindgen(method, catch)]
    pub(super) fn resolve(this: &Deferred) -> Thrown<()>;

    #[wasm_bindgen(catch)]
    pub(super) fn fetch(url: &str, init: &JsValue) -> Thrown<Promise>;
    #[wasm_bindgen(catch, js_name = setTimeout)]
    pub(super) fn set_timeout(callback: &Function, milliseconds: f64) -> Thrown<JsValue>;
    #[wasm_bindgen(catch, js_namespace = scheduler)]
    pub(super) fn wait(milliseconds: f64) -> Thrown<Promise>;
    #[wasm_bindgen(catch, js_name = clearTimeout)]
    pub(super) fn clear_timeout(timer: &JsValue) -> Thrown<()>;
    #[wasm_bindgen(js_namespace = console, js_name = error)]
    pub(super) fn log_error(line: &str);
    #[wasm_bindgen(catch, js_name = String)]
    fn stringify(value: &JsValue) -> Thrown<String>;
}

#[wasm_bindgen(module = "/src/workers/glue.js")]
extern "C" {
    #[wasm_bindgen(js_name = headerNames)]
    pub(super) fn header_names(headers: &Headers) -> JsString;
    #[wasm_bindgen(js_name = finishWithin)]
    pub(super) fn finish_within(promise: &Promise, milliseconds: Option<f64>, finish: &JsValue) -> Promise;
}

thread_local! {
    static NAMES: RefCell<FnvHashMap<String, JsValue>> = RefCell::default();
}

/// Calls `with` on the JavaScript string for a header or property name. Making one costs more than the call
/// that uses it, so the common ones are kept. `with` must not come back here.
pub(super) fn named<T>(name: &str, with: impl FnOnce(&JsValue) -> T) -> T {
    NAMES.with_borrow_mut(|names| {
        if let Some(known) = names.get(name) {
            return with(known);
        }
        let new = JsValue::from_str(name);
        let result = with(&new);
        // Clients choose some of the names.
        if names.len() >= 256 {
            names.clear();
        }
        names.insert(name.to_owned(), new);
        result
    })
}

thread_local! {
    static ENCODER: TextEncoder = TextEncoder::new();
}

/// A long string in one copy. wasm-bindgen moves it a character at a time.
pub(super) fn text(string: &JsString) -> String {
    let mut bytes = vec![0; 3 * string.length() as usize];
    let written = ENCODER.with(|encoder| encoder.encode_into(string, &mut bytes).written());
    bytes.truncate(written);
    String::from_utf8(bytes).unwrap_or_default()
}

/// An object with these properties.
pub(super) fn object(properties: &[(&str, &JsValue)]) -> JsValue {
    let object = JsValue::from(Object::new());
    for (name, value) in properties {
        drop(named(name, |name| Reflect::set(&object, name, value)));
    }
    object
}

/// A property, or `undefined` if there is none or `of` is no object.
pub(super) fn property(of: &JsValue, name: &str) -> JsValue {
    Reflect::get(of, &named(name, JsValue::clone)).unwrap_or_default()
}

/// A promise of what `work` gives. The future is boxed, so that the bundle holds the code that drives one only once.
pub(super) fn promise(work: impl Future<Output = Thrown<JsValue>> + 'static) -> Promise {
    future_to_promise(Box::pin(work) as Task<'static, _>)
}

/// What a call's promise gives.
pub(super) async fn settled<T: JsCast>(call: Thrown<Promise>) -> Thrown<T> {
    Ok(JsFuture::from(call?).await?.unchecked_into())
}

/// The message of whatever was thrown.
pub(super) fn message(thrown: &JsValue) -> String {
    property(thrown, "message")
        .as_string()
        .or_else(|| stringify(thrown).ok())
        .unwrap_or_else(|| "an unknown error".into())
}
