//! A cache for Cloudflare Workers that stops cache stampedes.

pub mod admin;
pub mod cache;
pub mod http;
pub mod platform;
pub mod policy;
pub mod settings;
pub mod shield;
#[cfg(feature = "sim")]
pub mod sim;
pub mod telemetry;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod testing;
#[cfg(feature = "workers")]
pub mod workers;

pub use admin::Purge;
pub use cache::ValueOptions;
#[cfg(feature = "workers")]
pub use workers::{Error, Herdgate};
