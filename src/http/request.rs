//! A client's request, as the cache reads it.

use super::Post;
use crate::model::{Fields, Headers};
use serde::{Deserialize, Serialize};

/// A client's request. On Workers each call crosses into the runtime, so callers ask only for what they need.
pub trait Incoming {
    /// The method, as sent.
    fn method(&self) -> &str;
    /// The absolute URL, normalised as browsers do it.
    fn url(&self) -> &str;
    /// The value of a header, with repeats joined. `name` is in lower case.
    fn header(&self, name: &str) -> Option<String>;
    /// The names of all headers, in lower case.
    fn header_names(&self) -> Vec<&str>;
    /// Whether any header's name passes `test`.
    fn has_header(&self, test: &dyn Fn(&str) -> bool) -> bool {
        self.header_names().into_iter().any(test)
    }
    /// The body, once the request is known to be a read by POST.
    fn post(&self) -> Option<&Post> {
        None
    }
    /// The `Accept-Encoding` that the client itself sent.
    fn accept_encoding(&self) -> Option<String> {
        self.header("accept-encoding")
    }
}

/// A read that belongs to no runtime, so that it can travel to a shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plain {
    /// The public URL.
    pub url: String,
    /// The headers.
    pub headers: Headers,
    /// The body, if it is a read by POST.
    pub post: Option<Post>,
}

impl Plain {
    /// Within a zone, Cloudflare takes a subrequest's `CF-Connecting-IP` from `X-Real-IP`. An object has no client of its
    /// own, so this is how the origin still sees the visitor's address.
    pub(super) fn keep_address(&mut self) {
        if let Some(address) = self.headers.get("cf-connecting-ip") {
            self.headers.set("x-real-ip", &address);
        }
    }
}

impl Incoming for Plain {
    fn method(&self) -> &str {
        if self.post.is_some() { "POST" } else { "GET" }
    }
    fn post(&self) -> Option<&Post> {
        self.post.as_ref()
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
