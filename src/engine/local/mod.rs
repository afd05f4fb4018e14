//! The in-process tier of decoded results.

mod kept;
mod key;

use std::{any::Any, collections::VecDeque, fmt, sync::Arc};

use foldhash::fast::RandomState;
use papaya::{Guard, LocalGuard};
use parking_lot::Mutex;

use self::key::Sought;
pub(super) use self::{
    kept::{Kept, Provenance},
    key::{LocalKey, MethodNumbers, Place},
};

/// The table's own memory for an entry, with its share of a table that is being resized.
const OVERHEAD: usize = 96;

/// The ring's memory for a place, with its share of the ring's spare room.
const PLACE_BYTES: usize = 3 * size_of::<Place>();

/// The table frees what was removed in batches of this many, once no reader can see them.
const BATCH: usize = 64;

/// A budget of memory for decoded results. Caches that are given clones of one share it.
#[derive(Clone)]
pub struct LocalTier(Option<Arc<Table>>);

/// A hit takes no lock and writes to no shared memory, so threads do not slow each other.
struct Table {
    entries: papaya::HashSet<Kept, RandomState>,
    hashing: RandomState,
    capacity: usize,
    /// Every change of `entries` is made under this lock.
    ring: Mutex<Ring>,
}

/// The entries in the order of eviction. One that was used since its last turn goes round again.
#[derive(Default)]
struct Ring {
    /// A place outlasts an entry that was removed, until its turn comes.
    places: VecDeque<Place>,
    /// The places, and the entries that are in the table.
    bytes: usize,
}

impl LocalTier {
    /// A tier of about `bytes`. With 0 it keeps nothing, and every hit comes from the store.
    pub fn new(bytes: usize) -> Self {
        Self((bytes > 0).then(|| {
            let entries = papaya::HashSet::builder().hasher(Default::default());
            let entries = entries.collector(seize::Collector::new().batch_size(BATCH)).build();
            let (hashing, ring) = Default::default();
            Arc::new(Table { entries, hashing, capacity: bytes, ring })
        }))
    }

    /// The estimated size of what it holds.
    pub fn bytes(&self) -> u64 {
        self.0.as_ref().map_or(0, |table| table.ring.lock().bytes as u64)
    }

    pub(super) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// `None` if the tier is off.
    #[inline(always)]
    pub(super) fn pin(&self) -> Option<Pinned<'_>> {
        self.0.as_deref().map(|table| Pinned { table, guard: table.entries.guard() })
    }

    /// Notes that an entry which was found earlier is fresh at `clock`, if it is still there.
    pub(super) fn confirm(&self, place: Place, clock: u64) {
        if let Some(Pinned { table, guard }) = self.pin()
            && let Some(kept) = table.entries.get(&place, &guard)
        {
            kept.confirmed_at(clock);
        }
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
        let key = Sought::new::<V>(key, &table.hashing);
        let kept = Kept::new(&key, from, value, size + OVERHEAD);
        let guard = table.entries.guard();
        let mut ring = table.ring.lock();
        table.remove(&mut ring, table.entries.get(&key, &guard), &guard);
        // One result must not push out most others.
        if kept.bytes <= table.capacity / 4 {
            ring.bytes += PLACE_BYTES + kept.bytes;
            table.make_room(&mut ring, &guard);
            ring.places.push_back(kept.place);
            table.entries.insert(kept, &guard);
        }
    }

    pub(super) fn remove<V: Any>(&self, key: LocalKey<'_>) {
        let Some(table) = &self.0 else { return };
        let key = Sought::new::<V>(key, &table.hashing);
        let guard = table.entries.guard();
        let mut ring = table.ring.lock();
        table.remove(&mut ring, table.entries.get(&key, &guard), &guard);
    }
}

/// Keeps the entries that it finds alive, even if they are removed.
pub(super) struct Pinned<'a> {
    table: &'a Table,
    guard: LocalGuard<'a>,
}

impl Pinned<'_> {
    /// The key's entry that holds a `V`.
    #[inline(always)]
    pub fn get<V: Any>(&self, key: LocalKey<'_>) -> Option<&Kept> {
        let kept =
            self.table.entries.get(&Sought::new::<V>(key, &self.table.hashing), &self.guard)?;
        kept.mark_used();
        Some(kept)
    }
}

impl Table {
    /// `kept` was found under the same hold of the ring's lock.
    fn remove(&self, ring: &mut Ring, kept: Option<&Kept>, guard: &impl Guard) {
        let Some(kept) = kept else { return };
        ring.bytes -= kept.bytes;
        self.entries.remove(&kept.place, guard);
        // A batch of large results would hold a noticeable share of the budget.
        if kept.bytes * BATCH > self.capacity / 64 {
            guard.flush();
        }
    }

    fn make_room(&self, ring: &mut Ring, guard: &impl Guard) {
        // Bounds the work of one insertion, however many entries were used.
        let mut reprieves = 256;
        while ring.bytes > self.capacity
            && let Some(place) = ring.places.pop_front()
        {
            let kept = self.entries.get(&place, guard);
            if reprieves > 0 && kept.is_some_and(Kept::spend_use) {
                reprieves -= 1;
                ring.places.push_back(place);
                continue;
            }
            self.remove(ring, kept, guard);
            ring.bytes -= PLACE_BYTES;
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
