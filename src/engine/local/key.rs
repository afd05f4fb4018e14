//! The local tier's keys, which are compared whole and need no digest.

use std::{
    any::TypeId,
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use papaya::Equivalent;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Kept;

/// The numbers that stand for one cache's methods in a local tier. No two caches share one.
#[derive(Default)]
pub(crate) struct MethodNumbers(Mutex<HashMap<Vec<u8>, u64>>);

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

/// A key, in the parts that a call has at hand.
#[derive(Clone, Copy)]
pub(crate) struct LocalKey<'a> {
    /// From [`MethodNumbers`].
    pub method: u64,
    pub args: &'a [u8],
    pub variant: &'a [u8],
}

/// A client and a server in one process decode the same entry into different types.
pub(super) struct Typed<'a>(pub LocalKey<'a>, pub TypeId);

impl Hash for Typed<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let LocalKey { method, args, variant } = self.0;
        state.write_u64(method);
        state.write(args);
        if !variant.is_empty() {
            state.write(variant);
        }
    }
}

pub(super) struct OwnedKey {
    method: u64,
    kind: TypeId,
    args_length: usize,
    bytes: SmallVec<[u8; 32]>,
}

impl OwnedKey {
    pub fn new(LocalKey { method, args, variant }: LocalKey<'_>, kind: TypeId) -> Self {
        let mut bytes = SmallVec::with_capacity(args.len() + variant.len());
        bytes.extend_from_slice(args);
        bytes.extend_from_slice(variant);
        Self { method, kind, args_length: args.len(), bytes }
    }

    #[inline]
    pub fn typed(&self) -> Typed<'_> {
        let (args, variant) = self.bytes.split_at(self.args_length);
        Typed(LocalKey { method: self.method, args, variant }, self.kind)
    }

    pub fn heap(&self) -> usize {
        if self.bytes.spilled() { self.bytes.capacity() } else { 0 }
    }
}

/// An entry in the table, which is known by its key.
pub(super) struct Resident(pub Arc<Kept>);

impl Equivalent<Resident> for Typed<'_> {
    #[inline]
    fn equivalent(&self, resident: &Resident) -> bool {
        let (Self(wanted, wanted_kind), Typed(key, kind)) = (self, resident.0.key.typed());
        // Comparing empty slices still calls `memcmp`, and most keys have no variant.
        let same_variant = wanted.variant.len() == key.variant.len()
            && (key.variant.is_empty() || wanted.variant == key.variant);
        wanted.method == key.method
            && *wanted_kind == kind
            && wanted.args == key.args
            && same_variant
    }
}

impl Hash for Resident {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.typed().hash(state);
    }
}

impl PartialEq for Resident {
    fn eq(&self, other: &Self) -> bool {
        self.0.key.typed().equivalent(other)
    }
}

impl Eq for Resident {}
