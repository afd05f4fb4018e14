//! The in-process tier of decoded results.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    fmt,
    hash::{Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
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

type Table = Cache<OwnedKey, Weighed, ByBytes, foldhash::fast::RandomState>;

/// A [`Kept`] of the key's type, and its size.
type Weighed = (Arc<dyn Any + Send + Sync>, u64);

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
    pub(super) fn get<V: Any + Send + Sync>(&self, key: LocalKey<'_>) -> Option<Arc<Kept<V>>> {
        self.0.as_ref()?.get(&Typed(key, TypeId::of::<V>()))?.0.downcast().ok()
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

            from,
            value,
        };
        let bytes: Box<[u8]> = [key.args, key.variant].concat().into();
        let weight = OVERHEAD + size_of::<Kept<V>>() + bytes.len() + scopes + size;
        let key = OwnedKey {
            method: key.method,
            kind: TypeId::of::<V>(),
            args_length: key.args.len(),
            bytes,
        };
        table.insert(key, (Arc::new(kept), weight as u64));
    }

    pub(super) fn remove<V: Any>(&self, key: LocalKey<'_>) {
        self.0.as_ref().and_then(|table| table.remove(&Typed(key, TypeId::of::<V>())));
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

/// The numbers that stand for one cache's methods in a local tier. No two caches share one.
#[derive(Default)]
pub(super) struct MethodNumbers(Mutex<HashMap<Vec<u8>, u64>>);

impl MethodNumbers {
    pub fn of(&self, service_and_method: &[u8]) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        *self
            .0
            .lock()
            .entry(service_and_method.to_vec())
            .or_insert_with(|| NEXT.fetch_add(1, Relaxed))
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
pub(crate) struct Kept<V> {
    from: Provenance,
    /// The stamp's clock, which rises each time that the result is found to be still fresh.
    as_of: AtomicU64,
    /// Until then a hit has nothing to do but return the value.
    pub(super) quiet_until: SharedMoment,
    pub value: V,
}

impl<V> Kept<V> {
    #[inline]
    pub fn stamp(&self) -> Stamp {
        Stamp { epoch: self.from.stamp.epoch, clock: self.as_of.load(Relaxed) }
    }

    #[inline]
    pub fn scopes(&self) -> &Scopes {
        &self.from.scopes
    }

    pub(super) fn provenance(&self) -> Provenance {
        Provenance { stamp: self.stamp(), ..self.from.clone() }
    }

    #[inline]
    pub fn confirmed_at(&self, clock: u64) {
        if clock > self.as_of.load(Relaxed) {
            self.as_of.fetch_max(clock, Relaxed);
        }
    }
}

/// A key, in the parts that a call has at hand.
#[derive(Clone, Copy)]
pub(super) struct LocalKey<'a> {
    /// Stands for the cache, the service and the method.
    pub method: u64,
    pub args: &'a [u8],
    pub variant: &'a [u8],
}

impl Hash for LocalKey<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.method);
        state.write(self.args);
        if !self.variant.is_empty() {
            state.write(self.variant);
        }
    }
}

/// A client and a server in one process decode the same entry into different types.
struct Typed<'a>(LocalKey<'a>, TypeId);

impl Hash for Typed<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

#[derive(PartialEq, Eq)]
struct OwnedKey {
    method: u64,
    kind: TypeId,
    args_length: usize,
    bytes: Box<[u8]>,
}

impl OwnedKey {
    #[inline]
    fn borrowed(&self) -> LocalKey<'_> {
        let (args, variant) = self.bytes.split_at(self.args_length);
        LocalKey { method: self.method, args, variant }
    }
}

impl Hash for OwnedKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.borrowed().hash(state);
    }
}

impl Equivalent<OwnedKey> for Typed<'_> {
    #[inline]
    fn equivalent(&self, key: &OwnedKey) -> bool {
        let (Self(wanted, kind), LocalKey { method, args, variant }) = (self, key.borrowed());
        // Comparing empty slices still calls `memcmp`, and most keys have no variant.
        let same_variant = wanted.variant.len() == variant.len()
            && (variant.is_empty() || wanted.variant == variant);
        wanted.method == method && *kind == key.kind && wanted.args == args && same_variant
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<OwnedKey, Weighed> for ByBytes {
    fn weight(&self, _: &OwnedKey, (_, weight): &Weighed) -> u64 {
        *weight
    }
}
