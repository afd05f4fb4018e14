//! What the cache did, and why.

mod counters;
mod reason;

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

pub(crate) use self::counters::{Counters, Event, Passed, Registry, Tier};
pub use self::reason::Reason;

/// This process's counts since the cache was built.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The sum over every [`CacheLayer`](crate::CacheLayer).
    pub client: Counts,
    /// The sum over every [`InvalidateLayer`](crate::InvalidateLayer).
    pub server: Counts,
    /// Each method that a policy names. The method `*` stands for all the others.
    pub methods: Vec<MethodStats>,
    /// How often the lease ran out while in use. Hits cost a ledger call until it is renewed.
    pub lease_lapses: u64,
    /// Invalidations that the store has not recorded yet.
    pub pending_invalidations: u64,
    /// The estimated size of the local tier, over all the caches that share it.
    pub local_bytes: u64,
}

/// The counts of one method on one side.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MethodStats {
    /// The service's name.
    pub service: String,
    /// The method's name.
    pub method: String,
    /// Which layer counted.
    pub side: Side,
    /// What it counted.
    pub counts: Counts,
}

/// Which layer saw a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Side {
    /// [`CacheLayer`](crate::CacheLayer).
    Client,
    /// [`InvalidateLayer`](crate::InvalidateLayer).
    Server,
}

/// Counts of calls. A finished read is exactly one of a local hit, a store hit, a shared fetch,
/// a miss and a bypass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Reads answered from the local tier.
    pub local_hits: u64,
    /// Reads answered from Redis or the in-memory store.
    pub store_hits: u64,
    /// Reads answered by another caller's fetch.
    pub shared: u64,
    /// Reads that were looked up and then went to the service.
    pub misses: BTreeMap<Reason, u64>,
    /// Calls that went to the service without a lookup.
    pub bypasses: BTreeMap<Reason, u64>,
    /// Results that were stored.
    pub stored: u64,
    /// Results that were not stored.
    pub unstored: BTreeMap<Reason, u64>,
    /// Reads answered past their TTL, as their rule allows.
    pub served_expired: u64,
    /// Background refreshes that called the service.
    pub refreshes: u64,
    /// Entries that were compared with the service's answer.
    pub verified: u64,
    /// Entries that differed from it, with no write to explain that.
    pub mismatches: u64,
    /// Calls whose client sent another key than the server derived.
    pub key_mismatches: u64,
    /// Reads in shadow that would have been hits.
    pub shadow_hits: u64,
    /// The time that the service spent on them.
    pub shadow_time_saved: Duration,
    /// Calls of write methods.
    pub writes: u64,
    /// Writes that were refused before they ran.
    pub writes_refused: u64,
    /// Writes that were applied, but returned before their invalidation was recorded.
    pub writes_pending: u64,
}

impl Counts {
    /// Hits in both tiers.
    pub fn hits(&self) -> u64 {
        self.local_hits + self.store_hits
    }

    /// Misses for every reason.
    pub fn total_misses(&self) -> u64 {
        self.misses.values().sum()
    }
}
