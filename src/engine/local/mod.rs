//! The in-process tier of decoded results.

mod kept;
mod key;

use std::{
    any::{Any, TypeId},
    collections::VecDeque,
    fmt,
    sync::{Arc, Weak},
};

use papaya::Guard;
use parking_lot::Mutex;

use self::key::{Resident, Typed};
pub(super) use self::{
    kept::{Kept, Provenance},
    key::{LocalKey, MethodNumbers},
};

/// The table's own memory for an entry, with its share of a table that is being resized.
const OVERHEAD: usize = 96;

/// The table frees what was removed in batches of this many, once no reader can see them.
const BATCH: usize = 64;

/// A budget of memory for decoded results. Caches that are given clones of one share it.
#[derive(Clone)]
pub struct LocalTier(Option<Arc<Table>>);

/// A hit takes no lock and writes to no shared memory, so threads do not slow each other.
struct Table {
    entries: papaya::HashSet<Resident, foldhash::fast::RandomState>,
    capacity: usize,
    /// Every change of `entries` is made under this lock.
    ring: Mutex<Ring>,
}

/// The entries in the order of eviction. One that was used since its last turn goes round again.
#[derive(Default)]
struct Ring {
    /// Each entry's place, with the size of the allocation that the place keeps alive.
    places: VecDeque<(Weak<Kept>, usize)>,
    /// The places, and the heap of the entries that are in the table.
    bytes: usize,
}

impl LocalTier {
    /// A tier of about `bytes`. With 0 it keeps nothing, and every hit comes from the store.
    pub fn new(bytes: usize) -> Self {
        Self((bytes > 0).then(|| {
            let entries = papaya::HashSet::builder().hasher(Default::default());
            let entries = entries.collector(seize::Collector::new().batch_size(BATCH)).build();
            Arc::new(Table { entries, capacity: bytes, ring: Mutex::default() })
        }))
    }

    /// The estimated size of what it holds.
    pub fn bytes(&self) -> u64 {
        self.0.as_ref().map_or(0, |table| table.ring.lock().bytes as u64)
    }

    pub(super) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// The entry itself, for a caller that must wait while it holds it.
    pub(super) fn get<V: Any>(&self, key: LocalKey<'_>) -> Option<Arc<Kept>> {
        self.with::<V, _>(key, |kept, _| Some(kept.clone()))
    }

    #[inline(always)]
    pub(super) fn with<V: Any, T>(
        &self,
        key: LocalKey<'_>,
        using: impl FnOnce(&Arc<Kept>, &V) -> Option<T>,
    ) -> Option<T> {
        let entries = &self.0.as_ref()?.entries;
        let guard = entries.guard();
        let Resident(kept) = entries.get(&Typed(key, TypeId::of::<V>()), &guard)?;
        kept.mark_used();
        using(kept, kept.value()?)
    }

    /// `size` is the memory that `value` points to.
    pub(super) fn insert<V: Any + Send + Sync>(
        &self,
        key: LocalKey<'_>,
        from: Provenance,
        value: V,
        size: usize,
    ) {
        let Some(table) = &self.0 else { return };
        let kept: Arc<Kept> = Arc::new(Kept::new(key, from, value, size + OVERHEAD));
        let place = size_of_val(&*kept) + 4 * size_of::<(Weak<Kept>, usize)>();
        // One result must not push out most others.
        let fits = place + kept.heap <= table.capacity / 4;
        let guard = table.entries.guard();
        let mut ring = table.ring.lock();
        table.remove(&mut ring, &kept.key.typed(), &guard);
        if fits {
            ring.bytes += place + kept.heap;
            table.make_room(&mut ring, &guard);
            ring.places.push_back((Arc::downgrade(&kept), place));
            table.entries.insert(Resident(kept), &guard);
        }
    }

    pub(super) fn remove<V: Any>(&self, key: LocalKey<'_>) {
        if let Some(table) = &self.0 {
            let guard = table.entries.guard();
            table.remove(&mut table.ring.lock(), &Typed(key, TypeId::of::<V>()), &guard);
        }
    }
}

impl Table {
    fn remove(&self, ring: &mut Ring, key: &Typed<'_>, guard: &impl Guard) {
        let Some(Resident(kept)) = self.entries.get(key, guard) else { return };
        kept.mark_removed();
        ring.bytes -= kept.heap;
        self.entries.remove(key, guard);
        // A batch of large results would hold a noticeable share of the budget.
        if kept.heap * BATCH > self.capacity / 64 {
            guard.flush();
        }
    }

    fn make_room(&self, ring: &mut Ring, guard: &impl Guard) {
        // Bounds the work of one insertion, however many entries were used.
        let mut reprieves = 256;
        while ring.bytes > self.capacity
            && let Some((weak, place)) = ring.places.pop_front()
        {
            if let Some(kept) = weak.upgrade().filter(|kept| !kept.is_removed()) {
                if reprieves > 0 && kept.spend_use() {
                    reprieves -= 1;
                    ring.places.push_back((weak, place));
                    continue;
                }
                self.remove(ring, &kept.key.typed(), guard);
            }
            ring.bytes -= place;
        }
    }
}

impl Default for LocalTier {
    /// 64 MiB.
    fn default() -> Self {
        Self::new(64 << 20)
    }
}

impl fmt::Debug for LocalTier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalTier").field("bytes", &self.bytes()).finish_non_exhaustive()
    }
}
