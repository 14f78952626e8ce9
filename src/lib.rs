//! A cache for Cloudflare Workers that stops cache stampedes.

pub mod cache;
pub mod http;
pub mod platform;
pub mod policy;
pub mod settings;
pub mod shield;
#[cfg(feature = "sim")]
pub mod sim;
pub mod telemetry;
