//! An isolate, and one request's way through it. This is the simulator's counterpart of the Worker's entry point.

use super::{
    Event, Fetch, Served,
    executor::Owner,
    fleet::{Fleet, Machine, Place},
    site::{fetch_behind, key_of, page_url},
};
use crate::{
    cache::Cache,
    http::{Fetched, Forward, Incoming, Outgoing, Passing, Plain, Proxy, Response, Route, Step, Upstream},
    model::{Cause, Fields, Headers, Tier, Trace},
    platform::{Body, Platform, Runtime, Task, within},
    policy::{Span, Time},
    shield::Sources,
};
use futures_channel::oneshot;
use std::rc::Rc;

/// How long a request's tasks may run on after its response.
const WAIT_UNTIL: Span = Span::secs(30);

/// A client's request, and how the client behaves.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The method.
    pub method: String,
    /// The URL.
    pub url: String,
    /// The headers.
    pub headers: Headers,
    /// How long the client takes over each chunk of a streamed body.
    pub pace: Span,
    /// When the runtime cancels the request and all its tasks, without dropping them.
    pub cancelled_after: Option<Span>,
}

impl Request {
    /// A GET for the page with this key.
    pub fn page(key: u32) -> Request {
        Request { method: "GET".into(), url: page_url(key), ..Request::default() }.with("accept", "*/*")
    }

    /// The same request with one more header, whose name is in lower case.
    pub fn with(mut self, name: &str, value: &str) -> Request {
        self.headers.append(name, value);
        self
    }
}

impl Incoming for Request {
    fn method(&self) -> &str {
        &self.method
    }
    fn url(&self) -> &str {
        &self.url
    }
    fn header(&self, name: &str) -> Option<String> {
        self.headers.get(name)
    }
    fn header_names(&self) -> Vec<&str> {
        self.headers.iter().map(|(name, _)| name).collect()
    }
}

/// All that a client got.
#[derive(Clone, Debug)]
pub struct Received {
    /// How and when.
    pub served: Served,
    /// When the headers came.
    pub first_byte: Time,
    /// The headers.
    pub headers: Headers,
    /// The body, or why it broke off.
    pub body: Result<Vec<u8>, String>,
    /// What had come of a body that broke off.
    pub before_the_break: Vec<u8>,
}

/// Tells the origin whose request it has, as a real one learns from `CF-Ray`.
const ISOLATE: &str = "x-isolate";

/// A request, and the way to the origin from an isolate or a shard.
struct Exchange {
    machine: Rc<Machine>,
    isolate: u32,
    request: Rc<Request>,
}

impl Incoming for Exchange {
    fn method(&self) -> &str {
        self.request.method()
    }
    fn url(&self) -> &str {
        self.request.url()
    }
    fn header(&self, name: &str) -> Option<String> {
        if name == ISOLATE { Some(self.isolate.to_string()) } else { self.request.header(name) }
    }
    fn header_names(&self) -> Vec<&str> {
        self.request.header_names().into_iter().chain([ISOLATE]).collect()
    }
}

impl Forward for Exchange {
    fn send(
        &self,
        Outgoing { url, is_fill, remove, set, .. }: Outgoing,
    ) -> Task<'_, Result<Fetched, String>> {
        let mut headers = self.request.headers.clone();
        remove.iter().for_each(|name| headers.remove(name));
        set.iter().for_each(|(name, value)| headers.set(name, value));
        let method = if is_fill { "GET" } else { self.method() }.to_owned();
        let (machine, isolate, key) = (self.machine.clone(), self.isolate, key_of(&url));
        self.machine.connect(move || {
            Box::pin(async move {
                let Machine { fleet, place, owner, connections } = &*machine;
                let (distance, by_shard) = (fleet.distance(place.region, 0), connections.is_some());
                fleet.executor.sleep(distance).await;
                let fetch = Fetch {
                    number: 0,
                    isolate,
                    by_shard,
                    key,
                    method,
                    url,
                    headers,
                    is_fill,
                    arrived: fleet.now(),
                };
                let mut fetched =
                    fleet.fetch(fetch, owner.clone()).await.map_err(|error| error.to_string())?;
                if distance > Span::ZERO {
                    fetched.body = fleet.stream(&fleet.world, fetched.body, distance, || false);
                }
                fleet.executor.sleep(distance).await;
                Ok(fetched)
            })
        })
    }
}

fn proxy(fleet: &Fleet, seed: u64) -> Proxy {
    Proxy::new(Cache::new(fleet.config.settings.clone(), "", seed), Upstream::Direct, None)
}

/// The way to the origin from the object that `machine` is.
pub(super) fn sources(machine: &Rc<Machine>, seed: u64) -> Sources {
    let machine = machine.clone();
    proxy(&machine.fleet, seed).sources(move |Plain { url, mut headers, .. }| {
        let isolate = headers.get(ISOLATE)?.parse().ok()?;
        headers.remove(ISOLATE);
        let request = Rc::new(Request { method: "GET".into(), url, headers, ..Request::default() });
        Some((
            machine.clone() as Runtime,
            Rc::new(Exchange { machine: machine.clone(), isolate, request }) as Rc<dyn Forward>,
        ))
    })
}

pub(super) struct Isolate {
    pub(super) proxy: Proxy,
    pub(super) place: Rc<Place>,
    pub(super) machine: u64,
    index: u32,
}

/// Reports a request whose isolate died before it was answered.
struct Unanswered(Rc<Fleet>, Option<u64>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        self.1.into_iter().for_each(|id| self.0.emit(Event::Lost { id }));
    }
}

impl Isolate {
    pub(super) fn new(fleet: &Fleet, index: u32, place: Rc<Place>, machine: u64) -> Isolate {
        Isolate { proxy: proxy(fleet, fleet.random.borrow_mut().u64(..)), place, machine, index }
    }

    /// The platform for a new request.
    pub(super) fn runtime(&self, fleet: &Rc<Fleet>) -> Rc<Machine> {
        Rc::new(Machine {
            fleet: fleet.clone(),
            place: self.place.clone(),
            owner: Owner::new(self.machine),
            connections: None,
        })
    }

    /// Takes a request. With no `client` to read the response, a hit from memory builds none.
    pub(super) fn accept(
        &self,
        fleet: &Rc<Fleet>,
        request: &Rc<Request>,
        client: Option<oneshot::Sender<Received>>,
    ) {
        let (isolate, key, arrived) = (self.index, key_of(&request.url), fleet.now());
        let id = fleet.totals.borrow_mut().admit();
        let served = move |wait, trace, status, headers: &Headers| Served {
            id,
            isolate,
            key,
            arrived,
            wait,
            trace,
            status,
            fetch: fetch_behind(headers),
        };
        let route = self.proxy.route(&**request, self.place.clock(fleet));
        if let (Route::Hit(cached, _), None) = (&route, &client) {
            let meta = &cached.entry.meta;
            let hit = served(Span::ZERO, Trace::Hit(Tier::Memory), meta.status, &meta.headers);
            return fleet.emit(Event::Served(hit));
        }

        fleet.emit(Event::Waiting { id, isolate, key });
        let (machine, proxy) = (self.runtime(fleet), self.proxy.clone());
        let exchange = Rc::new(Exchange { machine: machine.clone(), isolate, request: request.clone() });
        request.cancelled_after.into_iter().for_each(|span| machine.owner.cut_off.set(arrived + span));
        let mut unanswered = Unanswered(fleet.clone(), Some(id));
        machine.clone().spawn(Box::pin(async move {
            let (fleet, runtime): (_, Runtime) = (&machine.fleet, machine.clone());
            let (Response { status, headers, body, .. }, trace) =
                respond(&proxy, &runtime, &exchange, route).await;
            let first_byte = fleet.now();
            let mut before_the_break = Vec::new();
            let body = download(&exchange, body.unwrap_or_default(), &mut before_the_break).await;
            let served = served(fleet.now() - arrived, trace, status, &headers);
            machine.owner.cut_off.update(|cut_off| cut_off.min(fleet.now() + WAIT_UNTIL));
            unanswered.1 = None;
            drop(unanswered);
            fleet.emit(Event::Served(served));
            if let Some(client) = client {
                drop(client.send(Received { served, first_byte, headers, body, before_the_break }));
            }
        }));
    }
}

async fn respond(
    proxy: &Proxy,
    runtime: &Runtime,
    exchange: &Rc<Exchange>,
    route: Route,
) -> (Response, Trace) {
    let mut step = match route {
        Route::Hit(cached, shape) => {
            let (trace, is_head) = (Trace::Hit(Tier::Memory), exchange.method() == "HEAD");
            Step::Answer(Response::new(cached.content(), &shape, trace, is_head, runtime.now()), trace)
        }
        Route::Other(why) => proxy.dispatch(runtime, exchange.clone(), why),
    };
    loop {
        step = match step {
            Step::Answer(response, trace) => return (response, trace),
            Step::Send(passing) => return pass(runtime, exchange, passing).await,
            Step::Wait(next) => next.await,
            Step::Admin => unreachable!("a world is administered through its own methods"),
        };
    }
}

async fn pass(runtime: &Runtime, exchange: &Exchange, passing: Passing) -> (Response, Trace) {
    match within(&**runtime, passing.timeout().unwrap_or(Span(i64::MAX)), exchange.send(passing.outgoing()))
        .await
    {
        Some(Ok(Fetched { status, mut headers, body })) => {
            let (stand_in, trace) = passing.answered(status, &mut headers);
            (stand_in.unwrap_or(Response { status, headers, body: Some(body), decoder: None }), trace)
        }
        Some(Err(_)) => passing.unanswered(Cause::Unreachable),
        None => passing.unanswered(Cause::Timeout),
    }
}

async fn download(exchange: &Exchange, body: Body, bytes: &mut Vec<u8>) -> Result<Vec<u8>, String> {
    let mut chunks = match body {
        Body::Whole(whole) => return Ok(whole.to_vec()),
        Body::Stream(chunks) => chunks,
    };
    while let Some(chunk) = chunks.next().await? {
        bytes.append(&mut chunk.to_vec());
        exchange.machine.fleet.executor.sleep(exchange.request.pace).await;
    }
    Ok(std::mem::take(bytes))
}
