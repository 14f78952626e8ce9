//! The bindings to Cloudflare Workers. Nothing outside this folder knows of them.

mod api;
mod bytes;
mod durable;
mod instance;
mod js;
#[cfg(feature = "package")]
pub mod package;
mod pass;
#[cfg(feature = "proxy")]
pub mod proxy;
mod request;
mod respond;
mod runtime;
mod serve;
mod sqlite;
mod tally;
mod values;
mod way;

pub use api::{Error, Herdgate};

/// What `export_shield!` needs.
#[doc(hidden)]
pub mod __private {
    pub use super::durable::Shield;
    pub use js_sys::Promise;
    pub use wasm_bindgen;
}
