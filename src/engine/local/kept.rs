//! One decoded result.

use std::{
    any::Any,
    sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed},
};

use super::key::{OwnedKey, Place, Sought};
use crate::{
    clock::{Moment, SharedMoment},
    key::Scopes,
    store::Stamp,
};

/// The most turns of eviction that an entry's hits can earn it.
const MAX_USES: u8 = 3;

/// What an admitted result was computed from, and how long it lasts.
#[derive(Clone)]
pub(crate) struct Provenance {
    /// A place in the ledger's history at which the result is known to be fresh.
    pub stamp: Stamp,
    pub scopes: Scopes,
    /// When a read should start a refresh. It is `expires` unless the rule refreshes ahead.
    pub refresh_at: Moment,
    pub expires: Moment,
}

pub(crate) struct Kept {
    pub(super) key: OwnedKey,
    pub place: Place,
    from: Provenance,
    /// The stamp's clock, which rises each time that the result is found to be still fresh.
    as_of: AtomicU64,
    /// Until then a hit has nothing to do but return the value.
    pub quiet_until: SharedMoment,
    /// All the memory that it takes.
    pub(super) bytes: usize,
    uses: AtomicU8,
    value: Box<dyn Any + Send + Sync>,
}

impl Kept {
    /// `heap` is the memory that `value` points to.
    pub(super) fn new<V: Any + Send + Sync>(
        key: &Sought<'_>,
        from: Provenance,
        value: V,
        heap: usize,
    ) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let place = Place { hash: key.hash, serial: SERIAL.fetch_add(1, Relaxed) };
        let key = key.to_owned();
        let scopes = if from.scopes.spilled() { from.scopes.capacity() * 8 } else { 0 };
        Self {
            as_of: AtomicU64::new(from.stamp.clock),
            quiet_until: SharedMoment::new(from.refresh_at),
            bytes: size_of::<Self>() + size_of::<V>() + heap + key.heap() + scopes,
            uses: AtomicU8::new(0),
            value: Box::new(value),
            key,
            place,
            from,
        }
    }

    #[inline]
    pub fn stamp(&self) -> Stamp {
        Stamp { epoch: self.from.stamp.epoch, clock: self.as_of.load(Relaxed) }
    }

    #[inline]
    pub fn scopes(&self) -> &Scopes {
        &self.from.scopes
    }

    pub fn provenance(&self) -> Provenance {
        Provenance { stamp: self.stamp(), ..self.from.clone() }
    }

    #[inline]
    pub fn value<V: Any>(&self) -> Option<&V> {
        self.value.downcast_ref()
    }

    #[inline]
    pub fn confirmed_at(&self, clock: u64) {
        if clock > self.as_of.load(Relaxed) {
            self.as_of.fetch_max(clock, Relaxed);
        }
    }

    /// A lost update only costs an entry one turn.
    #[inline]
    pub(super) fn mark_used(&self) {
        let uses = self.uses.load(Relaxed);
        if uses < MAX_USES {
            self.uses.store(uses + 1, Relaxed);
        }
    }

    pub(super) fn spend_use(&self) -> bool {
        self.uses.fetch_update(Relaxed, Relaxed, |uses| uses.checked_sub(1)).is_ok()
    }
}
