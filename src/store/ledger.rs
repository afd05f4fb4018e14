//! The ledger: one small record per namespace, which alone decides what is fresh.

use std::time::Duration;

use super::Pending;
use crate::key::ScopeId;

// These are constants of the format, so that processes cannot disagree about them.

/// How long a `sync` lets a reader trust its mirror, from the moment that it was sent.
pub(crate) const LEASE: Duration = Duration::from_millis(200);

/// How long a hold lasts unless it is extended.
pub(crate) const HOLD: Duration = Duration::from_secs(3);

/// How long a policy counts as live after it was announced. It outlasts a hold by more than a
/// heartbeat, so a policy is live for as long as its writes' holds are.
pub(crate) const ANNOUNCEMENT: Duration = Duration::from_secs(4);

/// The most scopes whose last change the ledger remembers.
pub(crate) const MAX_CHANGES: usize = 1_000_000;

/// The most changes in one [`Page`] of a `sync`.
pub(crate) const PAGE: usize = 2048;

/// A place in a ledger's history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    /// Random, and replaced whenever the ledger may have lost something. Never 0.
    pub epoch: u64,
    /// Advances by one for each scope invalidated. Below 2^48.
    pub clock: u64,
}

impl Stamp {
    /// Whether this is `other` or a later place in the same history.
    pub fn reaches(self, other: Self) -> bool {
        self.epoch == other.epoch && self.clock >= other.clock
    }
}

/// The ledger at the moment that it answered.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Head {
    pub stamp: Stamp,
    /// The ledger's own time. It never runs backward within an epoch, and is below 2^48.
    pub now_ms: u64,
    /// Advances whenever the set of live policies or a switch changes.
    pub roster: u64,
}

/// What the ledger knows of some scopes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    pub head: Head,
    /// The clock of their last change, or the floor if that is higher.
    pub changed: u64,
    /// Whether a write to any of them is in progress.
    pub held: bool,
}

impl Standing {
    /// The rule: a result is fresh if none of its scopes changed after it was stamped.
    pub fn confirms(&self, stamp: Stamp) -> bool {
        stamp.reaches(Stamp { epoch: self.head.stamp.epoch, clock: self.changed })
    }
}

/// Proof that an invalidation is recorded, with what its writer must still wait for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    /// For a hold, the stamp is also its id.
    pub head: Head,
    /// Every registered reader has applied the changes up to this clock.
    pub acked: u64,
    /// Readers may hold leases of an earlier epoch for this much longer.
    pub unsettled: Duration,
}

/// The scopes that changed after one clock and up to another, each with its latest change.
#[derive(Clone, Debug, Default)]
pub(crate) struct Page {
    pub from: Stamp,
    pub to: u64,
    pub changes: Vec<(ScopeId, u64)>,
}

impl Page {
    /// Says that the ledger has reached `stamp`, and brings no changes along.
    pub fn bare_wake_up(stamp: Stamp) -> Self {
        Self { from: stamp, to: stamp.clock, changes: Vec::new() }
    }
}

/// The reply to a `sync`. It grants a lease if its page reaches the head.
#[derive(Debug)]
pub(crate) struct Synced {
    pub head: Head,
    /// The highest clock that the ledger has forgotten. Nothing older is fresh.
    pub floor: u64,
    pub page: Page,
    /// The least time to leave between syncs, which grows with the number of readers.
    pub pace: Duration,
}

/// A policy as the roster holds it.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    /// A hash of the terms.
    pub id: u64,
    pub terms: Vec<u8>,
}

/// A method's run-time switch. Of two settings, the one with the higher version stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Switch {
    pub method: ScopeId,
    pub on: bool,
    pub version: u64,
}

/// A process's heartbeat. With every field empty it only reads the roster.
#[derive(Clone, Debug, Default)]
pub(crate) struct Announcement {
    /// Policies to count as live for the next [`ANNOUNCEMENT`].
    pub policies: Vec<Listing>,
    /// Changes younger than this must not be trimmed for their age.
    pub retention_ms: u64,
    /// Switches that this process remembers, in case the ledger has lost them. One that wins is
    /// recorded as a change of its method.
    pub switches: Vec<Switch>,
    /// Retired policies to drop. That is done only if the roster is still at `known`, since one
    /// may otherwise have come back and left entries again.
    pub forget: Vec<u64>,
    /// The epoch and the roster version that this process already has.
    pub known: Option<(u64, u64)>,
}

#[derive(Debug, Default)]
pub(crate) struct Roster {
    pub live: Vec<Listing>,
    /// Policies that are no longer announced. Their entries may still exist.
    pub retired: Vec<Listing>,
    pub switches: Vec<Switch>,
}

/// The size of a ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct LedgerStats {
    /// Processes that hold a lease, or held one lately.
    pub readers: u64,
    /// Writes in progress. A new epoch counts as one.
    pub holds: u64,
    /// Scopes whose last change is remembered.
    pub scopes: u64,
    /// About how far back changes are remembered, in milliseconds. An entry that is older is a miss.
    pub reach_ms: u64,
}

/// Every operation is atomic, and first does two things. It starts a new epoch, with a hold on
/// the namespace, if any part of the ledger may have been lost. And it ends each expired hold,
/// recording its scopes.
pub(crate) trait Ledger: Send + Sync + 'static {
    /// Stamps a fetch, admits its result or checks an entry. Reads call it, so it is as quick to
    /// give up as [`Entries::get`](super::Entries::get).
    fn probe<'a>(&'a self, scopes: &'a [ScopeId]) -> Pending<'a, Standing>;

    /// Invalidates the scopes and wakes the readers.
    fn record<'a>(&'a self, scopes: &'a [ScopeId]) -> Pending<'a, Receipt>;

    /// Records the scopes, of which there is at least one, and holds them for [`HOLD`].
    fn hold<'a>(&'a self, scopes: &'a [ScopeId]) -> Pending<'a, Receipt>;

    /// Moves a hold's deadline to [`HOLD`] from now. It is false, and changes nothing, if the
    /// hold is gone.
    fn extend(&self, hold: Stamp) -> Pending<'_, bool>;

    /// Records the scopes and removes the hold; true if it was still there. Readers are woken
    /// if `wake` is set, and may be if the hold was gone.
    fn release<'a>(
        &'a self,
        hold: Stamp,
        scopes: &'a [ScopeId],
        wake: bool,
    ) -> Pending<'a, (Receipt, bool)>;

    /// Acknowledges `applied`, where another epoch's counts as 0, and returns the changes after
    /// it. A reader that is granted a lease is registered.
    fn sync(&self, reader: u64, applied: Stamp) -> Pending<'_, Synced>;

    /// Deregisters a reader that has dropped its lease.
    fn leave(&self, reader: u64) -> Pending<'_, ()>;

    /// Deregisters the readers that have not synced since `seen`, a head that the caller got at
    /// least a [`LEASE`] ago on its own clock.
    fn evict(&self, seen: Head) -> Pending<'_, ()>;

    /// Waits a while for a wake-up after `applied`, which may bring the changes along. It only
    /// saves time: nothing depends on it.
    fn next_change(&self, applied: Stamp) -> Pending<'_, Option<Page>>;

    /// Waits a while for every registered reader to acknowledge more than `acked`.
    fn next_ack(&self, acked: Stamp) -> Pending<'_, Option<Stamp>>;

    /// Retires the policies whose time is up, applies the announcement and trims old changes.
    /// The roster is left out if the caller already has it.
    fn announce<'a>(
        &'a self,
        announcement: &'a Announcement,
    ) -> Pending<'a, (Head, Option<Roster>)>;

    /// Sets a method's switch and records the method.
    fn switch(&self, method: ScopeId, on: bool) -> Pending<'_, Receipt>;

    fn stats(&self) -> Pending<'_, LedgerStats>;
}
