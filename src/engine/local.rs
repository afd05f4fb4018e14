//! The in-process tier of decoded results.

use std::{
    any::{Any, TypeId},
    fmt,
    hash::{Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use quick_cache::{
    Equivalent, OptionsBuilder, Weighter,
    sync::{Cache, DefaultLifecycle},
};

use crate::{
    clock::{Moment, SharedMoment},
    key::Scopes,
    store::Stamp,
};

/// A budget of memory for decoded results. Caches that are given clones of one share it.
#[derive(Clone)]
pub struct LocalTier(Option<Arc<Table>>);

type Table =
    Cache<OwnedKey, Arc<Kept<dyn Any + Send + Sync>>, ByBytes, foldhash::fast::RandomState>;

/// The table's own memory for an entry, with its share of remembered evictions and its allocations.
const OVERHEAD: usize = 256;

/// A shard holds a result of the largest size several times over, unless the budget is smaller.
const SHARD_BYTES: usize = 8 << 20;

impl LocalTier {
    /// A tier of about `bytes`. With 0 it keeps nothing, and every hit comes from the store.
    pub fn new(bytes: usize) -> Self {
        let mut options = OptionsBuilder::new();
        options
            .weight_capacity(bytes as u64)
            .estimated_items_capacity((bytes / 1024).clamp(64, 1 << 24));
        let options =
            options.shards((bytes / SHARD_BYTES).clamp(1, 64)).build().ok().filter(|_| bytes > 0);
        let table = |options| {
            Cache::with_options(options, ByBytes, Default::default(), DefaultLifecycle::default())
        };
        Self(options.map(table).map(Arc::new))
    }

    /// The estimated size of what it holds.
    pub fn bytes(&self) -> u64 {
        self.0.as_ref().map_or(0, |table| table.weight())
    }

    pub(super) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub(super) fn get(&self, key: LocalKey<'_>) -> Option<Arc<Kept<dyn Any + Send + Sync>>> {
        self.0.as_ref()?.get(&key)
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
        let scopes = if from.scopes.spilled() { from.scopes.capacity() * 8 } else { 0 };
        let kept = Kept {
            as_of: AtomicU64::new(from.stamp.clock),
            quiet_until: SharedMoment::new(from.refresh_at),
            weight: (OVERHEAD + size_of::<Kept<V>>() + key.bytes.len() + scopes + size) as u64,
            from,
            value,
        };
        let LocalKey { cache, kind, bytes } = key;
        table.insert(OwnedKey { cache, kind, bytes: bytes.into() }, Arc::new(kept));
    }

    pub(super) fn remove(&self, key: LocalKey<'_>) {
        self.0.as_ref().and_then(|table| table.remove(&key));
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

/// What an admitted result was computed from, and how long it lasts.
#[derive(Clone)]
pub(super) struct Provenance {
    /// A place in the ledger's history at which the result is known to be fresh.
    pub stamp: Stamp,
    pub scopes: Scopes,
    /// When a read should start a refresh. It is `expires` unless the rule refreshes ahead.
    pub refresh_at: Moment,
    pub expires: Moment,
}

/// A decoded result.
pub(super) struct Kept<V: ?Sized> {
    from: Provenance,
    /// The stamp's clock, which rises each time that the result is found to be still fresh.
    as_of: AtomicU64,
    /// Until then a hit has nothing to do but return the value.
    pub quiet_until: SharedMoment,
    weight: u64,
    pub value: V,
}

impl<V: ?Sized> Kept<V> {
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
    pub fn confirmed_at(&self, clock: u64) {
        if clock > self.as_of.load(Relaxed) {
            self.as_of.fetch_max(clock, Relaxed);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct LocalKey<'a> {
    pub cache: u64,
    /// A client and a server in one process decode the same entry into different types.
    pub kind: TypeId,
    pub bytes: &'a [u8],
}

impl Hash for LocalKey<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.cache);
        state.write(self.bytes);
    }
}

#[derive(PartialEq, Eq)]
struct OwnedKey {
    cache: u64,
    kind: TypeId,
    bytes: Box<[u8]>,
}

impl OwnedKey {
    #[inline]
    fn borrowed(&self) -> LocalKey<'_> {
        LocalKey { cache: self.cache, kind: self.kind, bytes: &self.bytes }
    }
}

impl Hash for OwnedKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.borrowed().hash(state);
    }
}

impl Equivalent<OwnedKey> for LocalKey<'_> {
    #[inline]
    fn equivalent(&self, key: &OwnedKey) -> bool {
        *self == key.borrowed()
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<OwnedKey, Arc<Kept<dyn Any + Send + Sync>>> for ByBytes {
    fn weight(&self, _: &OwnedKey, kept: &Arc<Kept<dyn Any + Send + Sync>>) -> u64 {
        kept.weight
    }
}
