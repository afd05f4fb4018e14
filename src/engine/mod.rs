//! Lookup, fill and invalidation, for every adapter and every back end.

mod background;
mod call;
mod freshness;
mod inspect;
mod janitor;
mod local;

use std::{sync::Arc, time::Duration};

use tokio::{runtime::Handle, sync::Semaphore};

pub(crate) use self::{
    background::{Background, Running},
    call::{
        Binding, CONTROL_HEADER, Detached, Duty, Failure, Hints, Inbound, Job, Payload, Upstream,
        acknowledge_control,
    },
};
pub use self::{
    call::{Control, Report, Source, in_current_call},
    inspect::{EntryReport, MethodUsage, Validity},
    local::LocalTier,
};
use self::{
    freshness::{Acks, Backlog, Holds, Reader, Roster},
    janitor::Janitor,
    local::MethodNumbers,
};
use crate::{
    Stats,
    stats::Registry,
    store::{Entries, Ledger},
};

/// What gives way when a write and the cache meet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Freshness {
    /// A write returns only once no process can read what it replaced. It waits for the readers,
    /// for 200 ms at most, and is refused if the store is unreachable.
    #[default]
    Strict,
    /// A write waits only for the store to record it, and runs even if the store is unreachable.
    /// Other processes may read the old value for up to 200 ms, or until the store is back.
    Eventual,
}

pub(crate) struct Settings {
    pub namespace: String,
    pub freshness: Freshness,
    pub local: LocalTier,
    pub store_timeout: Duration,
    /// How long a caller waits for another's fetch before it starts its own.
    pub patience: Duration,
}

/// The most refreshes and verifications that run at once. Further ones are skipped.
const ERRANDS: usize = 256;

pub(crate) struct Engine {
    pub settings: Settings,
    pub ledger: Box<dyn Ledger>,
    entries: Box<dyn Entries>,
    /// Random.
    id: u64,
    method_numbers: MethodNumbers,
    reader: Reader,
    acks: Acks,
    holds: Holds,
    backlog: Backlog,
    roster: Roster,
    janitor: Janitor,
    counters: Registry,
    errands: Arc<Semaphore>,
    background: Handle,
}

impl Engine {
    pub fn start(
        settings: Settings,
        ledger: Box<dyn Ledger>,
        entries: Box<dyn Entries>,
        background: Background,
    ) -> Running {
        let handle = background.handle().clone();
        background.run(Arc::new(Self {
            settings,
            ledger,
            entries,
            id: fastrand::u64(..),
            method_numbers: MethodNumbers::default(),
            reader: Reader::new(),
            acks: Acks::default(),
            holds: Holds::default(),
            backlog: Backlog::default(),
            roster: Roster::default(),
            janitor: Janitor::default(),
            counters: Registry::default(),
            errands: Arc::new(Semaphore::new(ERRANDS)),
            background: handle,
        }))
    }

    /// Whether some writes do not wait for readers, here or in any live server.
    fn is_eventual(&self) -> bool {
        self.settings.freshness == Freshness::Eventual || self.roster.has_eventual_writers()
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.counters.stats();
        stats.lease_lapses = self.reader.lapses();
        stats.pending_invalidations = self.backlog.len() as u64;
        stats.local_bytes = self.settings.local.bytes();
        stats
    }
}
