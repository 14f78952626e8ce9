//! The caller's end: time-outs, one retry, and the health of each object.

use super::{Call, HEARTBEAT, Invalidate, Name, Ping, Preamble, Put, wire};
use crate::{
    model::{Region, Telemetry},
    platform::{Body, Fault, Runtime, within},
    policy::{Span, Time},
    settings::Settings,
};
use fnv::FnvHashMap;
use std::{cell::RefCell, rc::Rc};

/// An object that has been silent for this long is hung.
const SILENCE: Span = Span(HEARTBEAT.0 + 1_500);
/// The same for a shard of slices or an assembler. Its answer may queue behind a crowd's megabytes, and each caller that
/// gave up on it would ask the origin for megabytes more.
const SLICE_SILENCE: Span = Span::secs(15);
/// How long an object counts as down after it failed.
const REST: Span = Span::secs(10);

/// Why purges and counters do not work without Durable Objects, and what to do about it.
pub const NO_SHIELD: &str = r#"This needs the shield, and no Durable Object is bound as HERDGATE_SHIELD. Export the class HerdgateShield from the Worker, and add to wrangler.toml:

[[durable_objects.bindings]]
name = "HERDGATE_SHIELD"
class_name = "HerdgateShield"

[[migrations]]
tag = "herdgate-1"
new_sqlite_classes = ["HerdgateShield"]

If the file has [exports] tables, declare the class there in place of the migration."#;

#[derive(Clone, Copy)]
enum Health {
    Answered(Time),
    Down { until: Time, pinged: bool },
}

/// One isolate's, or one object's, way to the objects.
pub struct Client {
    settings: Rc<Settings>,
    telemetry: Rc<Telemetry>,
    health: RefCell<FnvHashMap<Name, Health>>,
}

impl Client {
    /// A client that counts its calls in `telemetry`.
    pub fn new(settings: Rc<Settings>, telemetry: Rc<Telemetry>) -> Rc<Client> {
        Rc::new(Client { settings, telemetry, health: RefCell::default() })
    }

    /// Whether the object is worth waiting for. One that is down gets a ping in the background halfway through its
    /// rest, so that under steady traffic no request has to find out whether it is back.
    pub fn is_up(self: &Rc<Self>, runtime: &Runtime, name: Name) -> bool {
        let health = self.health.borrow().get(&name).copied();
        let (Some(Health::Down { until, pinged }), now) = (health, runtime.now()) else {
            return runtime.has_shield();
        };
        if !pinged && (until - REST.times(0.5)..until).contains(&now) {
            self.health
                .borrow_mut()
                .insert(name, Health::Down { until: until.max(now + self.silence(name)), pinged: true });
            self.tell(runtime, name, Ping);
        }
        now >= until
    }

    fn silence(&self, name: Name) -> Span {
        if !name.sends_slices(&self.settings) {
            return SILENCE;
        }
        // The shard must be found down before the fill itself times out.
        self.settings.origins.iter().map(|origin| origin.timeout).fold(SLICE_SILENCE, Span::min).max(SILENCE)
    }

    /// Sends `request` in the background, and ignores the reply.
    pub fn tell<C: Call>(self: &Rc<Self>, runtime: &Runtime, name: Name, request: C) {
        self.spawn(runtime, name, C::LABEL, wire::encode(&request));
    }

    fn spawn(self: &Rc<Self>, runtime: &Runtime, name: Name, label: &'static str, request: Vec<u8>) {
        let (client, task_runtime) = (self.clone(), runtime.clone());
        runtime.spawn(Box::pin(async move {
            drop(client.exchange(&task_runtime, name, label, request, Body::default()).await);
        }));
    }

    /// A call with no body either way.
    pub async fn ask<C: Call>(&self, runtime: &Runtime, name: Name, request: &C) -> Result<C::Reply, Fault> {
        wire::decode(&self.exchange(runtime, name, C::LABEL, wire::encode(request), Body::default()).await?.0)
    }

    /// Sends `request` and `body` to the object `name`, and gives its reply and the body that follows it.
    pub async fn call<C: Call>(
        &self,
        runtime: &Runtime,
        name: Name,
        request: &C,
        body: Body,
    ) -> Result<(C::Reply, Body), Fault> {
        let (reply, body) = self.exchange(runtime, name, C::LABEL, wire::encode(request), body).await?;
        Ok((wire::decode(&reply)?, body))
    }

    /// This is the only retry: the runtime's own are turned off.
    async fn exchange(
        &self,
        runtime: &Runtime,
        name: Name,
        label: &'static str,
        request: Vec<u8>,
        body: Body,
    ) -> Result<(Vec<u8>, Body), Fault> {
        if !runtime.has_shield() {
            return Err(Fault::new(NO_SHIELD));
        }
        let head = [wire::encode(&(name, label)), request].concat();
        let spare = if let Body::Whole(whole) = &body { Some(Body::Whole(whole.clone())) } else { None };
        let mut result = self.attempt(runtime, name, label, wire::write(runtime, &head, body)).await;
        if let Some(body) = spare.filter(|_| result.as_ref().is_err_and(|fault| fault.retryable)) {
            result = self.attempt(runtime, name, label, wire::write(runtime, &head, body)).await;
        }
        // An overloaded object is working, and going round it would move its load to the origin.
        let health = match &result {
            Err(fault) if !fault.overloaded => Health::Down { until: runtime.now() + REST, pinged: false },
            _ => Health::Answered(runtime.now()),
        };
        // A shard passes these on, so their failure may be the journal's.
        if result.is_ok() || !matches!(label, Invalidate::LABEL | Put::LABEL) {
            self.health.borrow_mut().insert(name, health);
        }
        result.inspect_err(|fault| {
            self.telemetry.failure(&**runtime, "shield", &format!("{label} to {name}: {}", fault.message));
        })
    }

    async fn attempt(
        &self,
        runtime: &Runtime,
        name: Name,
        label: &'static str,
        message: Body,
    ) -> Result<(Vec<u8>, Body), Fault> {
        self.telemetry.count(&["object_calls", label]);
        let hint = name.hint(&self.settings).map(Region::name);
        let (sent, mut call) = (runtime.now(), runtime.call(&name.to_string(), hint, label, message));
        let silence = self.silence(name);
        let mut reply = within(&**runtime, silence, &mut call).await;
        // An object that answers others is busy, not hung. One that only stands in for another is not worth the wait.
        if reply.is_none()
            && !matches!(name, Name::Relay(_) | Name::Replica(..))
            && matches!(self.health.borrow().get(&name), Some(Health::Answered(at)) if *at > sent)
        {
            reply = within(&**runtime, silence, &mut call).await;
        }
        let (head, body) = wire::read(runtime, reply.ok_or_else(Fault::silence)??, silence).await?;
        let ((counts, top, error), reply) = wire::split::<Preamble>(&head)?;
        self.telemetry.absorb(counts);
        self.telemetry.with_top(|own| own.merge(top));
        error.map_or_else(|| Ok((reply.to_vec(), body)), |message| Err(Fault::new(message)))
    }
}
