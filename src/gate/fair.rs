//! Who goes next: the most urgent, and among those whoever has the least of the origin already.
//!
//! As in stochastic fair queueing, shares are counted in a table of hashes, so endless URLs or addresses cost no
//! memory. A request is charged to its section, its route and its client at once. A crawler therefore stands out
//! whether it is many addresses on one path or one address on many.

use super::{Claim, Purpose};
use crate::model::Url;
use fnv::FnvHasher;
use serde::{Deserialize, Serialize};
use std::hash::Hasher;

/// The hash of a section, a route, a client or a URL.
pub(super) type Key = u32;

const BUCKETS: usize = 2048;
/// A request at the origin outweighs a full queue. Queues only break ties, which a small limit has many of.
const RUNNING: u32 = 1 << 13;

/// Many visitors share a route, so what one client has counts for more than what its route has.
const CLIENT: u64 = 8;

/// The groups that a request belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Flow {
    /// The lowest goes first, whatever its share.
    pub(super) rank: u8,
    /// The top directory: `/api/` for `/api/user/7`, and `/` for `/search`.
    pub(super) section: Key,
    /// The first two segments without their digits: `/api/user`, and `/search`.
    pub(super) route: Key,
    /// 0 if there is none.
    pub(super) client: Key,
    /// How many more callers wait for the same answer. They split its cost.
    pub(super) sharers: u8,
}

pub(super) fn key(text: &str) -> Key {
    let mut hasher = FnvHasher::default();
    hasher.write(text.as_bytes());
    fold(hasher.finish())
}

fn fold(hash: u64) -> Key {
    (hash ^ (hash >> 32)) as Key
}

impl Flow {
    pub(super) fn of(claim: &Claim<'_>) -> Flow {
        let Url { origin, path, .. } = Url::split(claim.url);
        let mut hasher = FnvHasher::default();
        let name = |hasher: &mut FnvHasher, text: &str| {
            text.bytes().filter(|byte| !byte.is_ascii_digit()).for_each(|byte| hasher.write_u8(byte));
            hasher.write_u8(b'/');
            fold(hasher.finish())
        };
        let mut section = name(&mut hasher, origin);
        let mut segments = path.split('/').skip(1);
        let mut route = name(&mut hasher, segments.next().unwrap_or_default());
        if let Some(second) = segments.next().filter(|second| !second.is_empty()) {
            (section, route) = (route.rotate_left(16), name(&mut hasher, second));
        }
        let rank = match claim.purpose {
            Purpose::Warm => u8::MAX,
            purpose => claim.priority as u8 * 2 + purpose as u8,
        };
        Flow { rank, section, route, client: fold(claim.client), sharers: 0 }
    }

    /// Whether its section or its route is among `keys`.
    pub(super) fn is_in(&self, keys: &[Key]) -> bool {
        keys.contains(&self.section) || keys.contains(&self.route)
    }

    fn buckets(&self) -> [usize; 3] {
        let [section, route, client] =
            [self.section, self.route, self.client].map(|key| key as usize % (BUCKETS / 2));
        [BUCKETS / 2 + section, BUCKETS / 2 + route, client]
    }
}

/// How much of the origin, and of the queue, each group has.
pub(super) struct Shares([u32; BUCKETS]);

impl Shares {
    pub(super) fn new() -> Shares {
        Shares([0; BUCKETS])
    }

    pub(super) fn add_running(&mut self, flow: &Flow) {
        self.add(flow, RUNNING);
    }

    pub(super) fn add_waiting(&mut self, flow: &Flow) {
        self.add(flow, 1);
    }

    fn add(&mut self, flow: &Flow, weight: u32) {
        for bucket in flow.buckets() {
            self.0[bucket] = self.0[bucket].saturating_add(weight);
        }
        // Requests with no client have nothing in common.
        self.0[0] = 0;
    }

    /// A flow's place in the queue. The lowest goes first.
    pub(super) fn place(&self, flow: &Flow) -> (u8, u64) {
        let [section, route, client] = flow.buckets().map(|bucket| u64::from(self.0[bucket]));
        (flow.rank, (section + route + client * CLIENT) / (1 + u64::from(flow.sharers)))
    }
}

/// The slots of a limit that no one route may sit on and no gate may keep, so that a newcomer soon gets one.
pub(super) fn reserve(limit: u32) -> u32 {
    if limit < 2 { 0 } else { limit.div_ceil(8) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Priority;

    fn flow(path: &str, client: u64) -> Flow {
        let url = format!("https://example.com{path}");
        let (priority, purpose) = (Priority::Normal, Purpose::Client);
        Flow::of(&Claim { url: &url, client, priority, purpose })
    }

    #[test]
    fn urls_are_grouped_by_section_and_route() {
        for (one, other, same_section, same_route) in [
            ("/search?facet=1", "/search?page=a", true, true),
            ("/search", "/about", true, false),
            ("/product/17", "/product/4", true, true),
            ("/api/user/7", "/api/user/ann", true, true),
            ("/api/user", "/api/report", true, false),
            ("/my-post/", "/another-post/", true, false),
            ("/api", "/api/user", false, false),
        ] {
            let (a, b) = (flow(one, 0), flow(other, 0));
            assert_eq!((a.section == b.section, a.route == b.route), (same_section, same_route), "{one}");
        }
    }

    #[test]
    fn one_client_on_many_paths_goes_behind_the_others() {
        let mut shares = Shares::new();
        ["/a/x", "/b/x"].iter().for_each(|path| shares.add_running(&flow(path, 7)));
        assert!(shares.place(&flow("/c/x", 8)) < shares.place(&flow("/c/x", 7)));
    }
}
