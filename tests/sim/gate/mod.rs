//! The origin stays up whatever arrives. `HERDGATE_SEEDS=0..20 cargo test --test sim gate -- --nocapture` tries more
//! seeds, and prints the figures.

mod breaker;
mod crowd;
mod fair;
mod found;
mod set;

use crate::support::{answers, calls, fetches};
use herdgate::{
    model::Fields,
    policy::{Span, Time},
    settings::Settings,
    sim::{Config, Fetch, Page, Request, Served, Server, Waits, World},
};
use std::{cell::RefCell, ops::Range, rc::Rc};

/// An answer that takes longer counts for nothing.
const USEFUL: Span = Span::secs(5);

fn seeds() -> Range<u64> {
    crate::faults::seeds(1)
}

/// Twelve isolates in one region, 10 ms from the objects and back, before an origin that takes 100 ms.
fn fleet(seed: u64, settings: &str) -> Config {
    let server = Server {
        latency: Span(100),
        spread: 0.5,
        workers: 1_000_000,
        backlog: 1_000_000,
        ..Server::default()
    };
    let settings = Settings::from_json(settings).expect("good settings");
    let mut config = Config { seed, isolates: 12, settings, server, ..Config::default() };
    config.latency.object = Span(10);
    config
}

/// The same, with a limit set to the origin's workers.
fn capped(seed: u64, slots: u32) -> Config {
    let mut config = fleet(seed, &format!(r#"{{"origin": {{"max_concurrency": {slots}}}}}"#));
    config.server.workers = slots;
    config
}

/// Two thirds of the isolates are 100 ms from the origin and the objects.
fn spread_out(mut config: Config) -> Config {
    (config.regions, config.data_centres) = (3, 6);
    config.settings.location = Config::worldwide().settings.location;
    let location = config.settings.location.clone();
    config.settings.edit_origin(|origin| origin.location = location);
    config
}

/// A request from an address of its own.
fn visit(path: &str, client: u64) -> Request {
    let url = format!("https://example.com{path}");
    Request { url, ..Request::page(0) }.with("cf-connecting-ip", &format!("2001:{client:x}::1"))
}

fn cart(client: u64) -> Request {
    signed_in("/cart", client)
}

fn order(client: u64) -> Request {
    Request { method: "POST".into(), ..visit("/order", client) }
}

fn product(client: u64) -> Request {
    visit(&format!("/product/{client}"), client)
}

fn signed_in(path: &str, client: u64) -> Request {
    visit(path, client).with("authorization", &format!("Bearer {client}"))
}

/// So many requests a second, each made from a number that no other gets.
type Stream<'a> = (f64, &'a dyn Fn(u64) -> Request);

/// A world under open-loop traffic, which remembers what became of each request.
struct Trial {
    world: World,
    random: fastrand::Rng,
    served: Rc<RefCell<Vec<Served>>>,
    /// The stream that each request came from, by its id.
    streams: Vec<usize>,
}

impl Trial {
    fn new(config: Config) -> Trial {
        let (random, world) = (fastrand::Rng::with_seed(config.seed), World::new(config));
        let trial = Trial { served: answers(&world), world, random, streams: Vec::new() };
        trial.script(|_, _| {});
        trial
    }

    /// Lets `script` change the origin's answers. Those to signed-in visitors are private.
    fn script(&self, mut script: impl FnMut(&Fetch, &mut Page) + 'static) {
        self.world.script(move |fetch, page| {
            if fetch.headers.value("authorization").is_some() {
                page.headers.set("cache-control", "private");
            }
            script(fetch, page);
        });
    }

    fn send(&mut self, stream: usize, request: Request) {
        self.streams.push(stream);
        self.world.request(self.random.u32(..), request);
    }

    /// Sends each stream's requests at random moments to random isolates. Returns the time that it covered.
    fn offer(&mut self, seconds: i64, streams: &[Stream<'_>]) -> Range<Time> {
        let length = seconds * 1000;
        let (start, total) = (self.world.now(), streams.iter().map(|(rate, _)| rate).sum::<f64>());
        let mut elapsed = 0.0;
        loop {
            elapsed -= (1.0 - self.random.f64()).ln() * 1000.0 / total;
            self.world.run(start + Span(length.min(elapsed as i64)) - self.world.now());
            if elapsed >= length as f64 {
                return start..self.world.now();
            }
            let mut draw = self.random.f64() * total;
            let stream = streams.iter().position(|(rate, _)| {
                draw -= rate;
                draw < 0.0
            });
            let stream = stream.unwrap_or(0);
            self.send(stream, streams[stream].1(self.streams.len() as u64 + 1));
        }
    }

    /// The useful answers a second that were given during `span`.
    fn goodput(&self, span: Range<Time>) -> f64 {
        let is_good =
            |it: &&Served| it.status == 200 && it.wait <= USEFUL && span.contains(&(it.arrived + it.wait));
        self.served.borrow().iter().filter(is_good).count() as f64 * 1000.0 / (span.end - span.start).0 as f64
    }

    /// The answers to one stream's requests that came during `span`.
    fn answers(&self, stream: usize, span: &Range<Time>) -> Vec<Served> {
        let is_wanted = |it: &&Served| self.streams[it.id as usize] == stream && span.contains(&it.arrived);
        self.served.borrow().iter().filter(is_wanted).copied().collect()
    }

    fn refusals(&self) -> usize {
        self.served.borrow().iter().filter(|it| it.status != 200).count()
    }

    /// Lets everything under way end.
    fn finish(&mut self) {
        self.world.run(Span::secs(40));
        assert_eq!(self.served.borrow().len(), self.streams.len(), "a request was never answered");
    }
}

/// The wait that `share` of the answers were within. An error counts as endless.
fn wait(answers: &[Served], share: f64) -> Span {
    assert!(!answers.is_empty());
    let mut waits = Waits::default();
    answers.iter().for_each(|it| waits.record(if it.status == 200 { it.wait } else { Span(i64::MAX) }));
    waits.quantile(share)
}
