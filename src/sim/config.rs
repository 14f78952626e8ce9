//! What a world is made of, and what can go wrong in it.

use super::Server;
use crate::{
    model::Region,
    platform::Store,
    policy::Span,
    protocol::Name,
    settings::{Rule, Settings},
    shield::SHARD_BYTES,
};
use std::rc::Rc;

/// A fleet and its origin. The default is Herdgate as it is deployed.
#[derive(Clone, Debug)]
pub struct Config {
    /// Decides every random draw. Worlds with the same seed get the same traffic, whatever else differs.
    pub seed: u64,
    /// How many isolates there are.
    pub isolates: u32,
    /// How many data centres they are spread over. Isolate `i` is in data centre `i % data_centres`.
    pub data_centres: u32,
    /// How many regions those are spread over. Data centre `d` is in region `d % regions`, and region `r` has the
    /// location hint `Region::NAMES[r]`. The origin and KV's central store are in region 0.
    pub regions: u32,
    /// One way between any two regions.
    pub distance: Span,
    /// Herdgate's settings.
    pub settings: Settings,
    /// Whether the Durable Objects are bound.
    pub shield: bool,
    /// Whether KV is bound.
    pub kv: bool,
    /// Whether the Cache API works.
    pub cache_api: bool,
    /// The origin.
    pub server: Server,
    /// How long the platform takes.
    pub latency: Latency,
    /// How long a data centre reuses what it read from KV, a miss included.
    pub kv_lag: Span,
    /// How many requests a second one object gets through. The rest queue, and are then refused.
    pub object_rate: u32,
    /// The most that one shard stores.
    pub shard_bytes: u64,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            seed: 0,
            isolates: 32,
            data_centres: 4,
            regions: 1,
            distance: Span(100),
            settings: Settings::default(),
            shield: true,
            kv: true,
            cache_api: true,
            server: Server::default(),
            latency: Latency { cache_api: Span(2), kv: Span(20), object: Span(30) },
            kv_lag: Span::secs(60),
            object_rate: 1_000,
            shard_bytes: SHARD_BYTES,
        }
    }
}

impl Config {
    /// Three regions, 100 ms apart, with `shield.location` beside an origin that takes 50 ms. Within a region, an
    /// object is 10 ms away there and back.
    pub fn worldwide() -> Config {
        let mut config = Config { regions: 3, data_centres: 6, ..Config::default() };
        (config.server.latency, config.latency.object) = (Span(50), Span(10));
        config.settings.location = Some(Region::NAMES[0].into());
        config.settings.edit_origin(|origin| origin.location = Some(Region::NAMES[0].into()));
        config
    }

    /// The rule for all paths.
    pub fn rule(&mut self) -> &mut Rule {
        Rc::make_mut(&mut self.settings.defaults)
    }
}

/// Mean round trips within a region. Each is drawn evenly from half to one and a half times its mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    /// To the Cache API.
    pub cache_api: Span,
    /// To KV. A read that the data centre has cached takes as long as the Cache API.
    pub kv: Span,
    /// To a Durable Object.
    pub object: Span,
}

/// How a service treats its callers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// It works.
    #[default]
    Up,
    /// It answers with an error: an exception, or from the origin, a 503.
    Failing,
    /// It never answers.
    Hanging,
}

/// What happens to each message to or from an object.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Network {
    /// The share that is lost. Half of those give an error, and half silence.
    pub loss: f64,
    /// The longest extra delay.
    pub delay: Span,
}

/// A fault to inject. Those that set a state last until it is set again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// This isolate dies with every request in it, and an empty one takes its place.
    KillIsolate(u32),
    /// This object loses its memory and fails its open calls. Its storage stays.
    Restart(Name),
    /// Every tier loses its entries. Requests under way go on.
    Flush,
    /// Sets how far this isolate's clock is ahead.
    Skew(u32, Span),
    /// Sets the health of a store.
    Store(Store, Health),
    /// Sets the health of all objects.
    Shield(Health),
    /// Sets the health of one object.
    Object(Name, Health),
    /// Sets the health of the origin.
    Origin(Health),
    /// Sets the quality of the network.
    Network(Network),
}
