//! The objects, and where they live.

use super::PROTOCOL;
use crate::{
    model::{Id, Region},
    settings::{Origin, Settings},
};
use serde::{Deserialize, Serialize};
use std::fmt;

/// How many objects share the counters. It is part of the stored format and no setting, so that no change of
/// settings can hide a share or send a retry to a shard that has not seen its id.
pub const COUNTER_SHARDS: u32 = 4;

/// How many objects share an origin's slices. They follow its other shards, so that no download takes their storage or time.
const SLICE_SHARDS: u32 = 8;

/// How many objects share a region's long downloads. They store nothing, and cost nothing while idle.
const ASSEMBLERS: u64 = 64;

/// An object. A location hint counts only when an object is created, so those that can move have theirs in their
/// name. With none, an object is created near its first caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Name {
    /// Beside an origin: the owner of a share of its keys.
    Shard(Option<Region>, u32),
    /// Beside an origin: its gate. The number stands for the origin's name.
    Gate(Option<Region>, u32),
    /// In a region with traffic: its copy of the purge journal.
    Relay(Option<Region>),
    /// In a region with traffic: one replica (the second number) of a shard.
    Replica(Option<Region>, u32, u32),
    /// The purge journal, and the fleet's counts.
    Journal,
    /// One share of the counters.
    Counter(u32),
    /// In a region with traffic: one of those that join the slices of long downloads.
    Assembler(Option<Region>, u32),
}

fn location(origin: &Origin) -> Option<Region> {
    origin.location.as_deref().and_then(Region::named)
}

impl Name {
    /// The shard that knows everything stored for `page` of `origin`.
    pub fn shard(settings: &Settings, origin: &Origin, page: Id) -> Name {
        Name::Shard(location(origin), page.bucket(settings.shards))
    }

    /// The shard of a slice of a large file.
    pub fn slice_shard(settings: &Settings, origin: &Origin, slice: Id) -> Name {
        Name::Shard(location(origin), settings.shards + slice.bucket(settings.shards.max(SLICE_SHARDS)))
    }

    /// Whether it is a shard of slices or an assembler.
    pub fn sends_slices(self, settings: &Settings) -> bool {
        matches!(self, Name::Shard(_, shard) if shard >= settings.shards)
            || matches!(self, Name::Assembler(..))
    }

    /// An assembler in `region`, chosen by the number `random`.
    pub fn assembler(region: Option<Region>, random: u64) -> Name {
        Name::Assembler(region, (random % ASSEMBLERS) as u32)
    }

    /// Every shard, those for slices included.
    pub fn all_shards(settings: &Settings) -> Vec<Name> {
        Name::first_shards(settings, settings.shards + settings.shards.max(SLICE_SHARDS))
    }

    /// Every shard, in order.
    pub fn shards(settings: &Settings) -> Vec<Name> {
        Name::first_shards(settings, settings.shards)
    }

    fn first_shards(settings: &Settings, count: u32) -> Vec<Name> {
        let mut shards = Vec::new();
        for origin in &settings.origins {
            if !shards.contains(&Name::Shard(location(origin), 0)) {
                shards.extend((0..count).map(|shard| Name::Shard(location(origin), shard)));
            }
        }
        shards
    }

    /// Stands for which shard has which page. It differs whenever pages move.
    pub fn layout(settings: &Settings) -> Id {
        let shards = settings.shards.to_string();
        let place = |origin| location(origin).map_or("", Region::name);
        let mut parts = vec![&*shards, place(&settings.origins[0])];
        let moved = settings.origins.iter().filter(|origin| place(origin) != place(&settings.origins[0]));
        parts.extend(moved.flat_map(|origin| [&*origin.name, place(origin)]));
        Id::of(&parts)
    }

    /// The gate of `origin`.
    pub fn gate(origin: &Origin) -> Name {
        Name::Gate(location(origin), Id::of(&[&origin.name]).bucket(u32::MAX))
    }

    /// Where it is to be created.
    pub fn hint(self, settings: &Settings) -> Option<Region> {
        match self {
            Name::Shard(at, _)
            | Name::Gate(at, _)
            | Name::Relay(at)
            | Name::Replica(at, ..)
            | Name::Assembler(at, _) => at,
            Name::Journal | Name::Counter(_) => settings.location.as_deref().and_then(Region::named),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = |at: &Option<Region>| at.map_or("any", Region::name);
        match self {
            Name::Shard(at, shard) => write!(f, "shard/v{PROTOCOL}/{}/{shard}", place(at)),
            Name::Gate(at, origin) => write!(f, "gate/v{PROTOCOL}/{}/{origin:x}", place(at)),
            Name::Relay(at) => write!(f, "relay/v{PROTOCOL}/{}", place(at)),
            Name::Replica(at, shard, replica) => {
                write!(f, "replica/v{PROTOCOL}/{}/{shard}/{replica}", place(at))
            }
            Name::Assembler(at, assembler) => write!(f, "assembler/v{PROTOCOL}/{}/{assembler}", place(at)),
            // These hold users' data, so their names never change.
            Name::Journal => f.write_str("journal"),
            Name::Counter(shard) => write!(f, "counter/{shard}"),
        }
    }
}
