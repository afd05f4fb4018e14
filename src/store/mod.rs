//! What the engine needs of a back end, and the back ends.

mod awaited;
mod entries;
mod entry;
mod ledger;
pub(crate) mod memory;
pub(crate) mod redis;
#[cfg(feature = "zookeeper")]
pub(crate) mod zookeeper;

pub use self::ledger::LedgerStats;
pub(crate) use self::{awaited::*, entries::*, entry::*, ledger::*};

/// A store call. Each ends within a timeout of the back end's own.
pub(crate) type Pending<'a, T> = futures::future::BoxFuture<'a, Result<T, crate::Error>>;
