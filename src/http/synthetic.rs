//! A request that Herdgate makes itself.

use super::{Fetched, Forward, Incoming, Outgoing};
use crate::platform::{Body, Task};
use std::rc::Rc;

/// An anonymous GET. It borrows another request's way to the origin, and none of its headers.
pub struct Synthetic {
    url: String,
    lender: Rc<dyn Forward>,
}

impl Synthetic {
    /// A request for `url`.
    pub fn new(url: &str, lender: Rc<dyn Forward>) -> Rc<Synthetic> {
        Rc::new(Synthetic { url: url.to_owned(), lender })
    }
}

impl Incoming for Synthetic {
    fn method(&self) -> &str {
        "GET"
    }
    fn url(&self) -> &str {
        &self.url
    }
    fn header(&self, _: &str) -> Option<String> {
        None
    }
    fn header_names(&self) -> Vec<&str> {
        Vec::new()
    }
}

impl Forward for Synthetic {
    fn is_networked(&self) -> bool {
        self.lender.is_networked()
    }

    fn knows_the_client(&self) -> bool {
        self.lender.knows_the_client()
    }

    fn decode(&self, body: Body, decoder: &'static str) -> Result<Body, String> {
        self.lender.decode(body, decoder)
    }

    fn send(&self, outgoing: Outgoing) -> Task<'_, Result<Fetched, String>> {
        let remove = self.lender.header_names().into_iter().map(str::to_owned).collect();
        self.lender.send(Outgoing { is_fill: true, remove, ..outgoing })
    }
}
