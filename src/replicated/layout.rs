//! How an object splits into parts, each of which is stored and decoded alone.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    sync::Arc,
};

use super::{Codec, CodecError};

/// What kind of object a `T` is, and the codecs of its contents.
pub struct Layout<T>(pub(super) Arc<dyn Shape<T>>);

impl<T: Send + Sync + 'static> Layout<T> {
    /// A single value, in one znode.
    pub fn value(codec: impl Codec<T>) -> Self {
        Self(Arc::new(Whole(codec, b'v')))
    }
}

impl<V: Send + Sync + 'static> Layout<Vec<V>> {
    /// A list, in one znode.
    pub fn list(codec: impl Codec<V>) -> Self {
        Self(Arc::new(Whole(Each(codec), b'l')))
    }
}

impl<K: Ord + Clone + Send + Sync + 'static> Layout<BTreeSet<K>> {
    /// A set, with a znode for each member.
    pub fn set(codec: impl Codec<K>) -> Self {
        Self(Arc::new(Members(codec)))
    }
}

impl<K: Ord + Clone + Send + Sync + 'static, V: Send + Sync + 'static> Layout<BTreeMap<K, Arc<V>>> {
    /// A map, with a znode for each field. A field whose `Arc` an update keeps is not written.
    pub fn map(keys: impl Codec<K>, values: impl Codec<V>) -> Self {
        Self(Arc::new(Fields(keys, values)))
    }
}

impl<T> Clone for Layout<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Layout<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layout").finish_non_exhaustive()
    }
}

/// A decoded part, of a type that only its shape knows.
pub(super) type Item = Arc<dyn Any + Send + Sync>;

pub(super) struct Part {
    pub sealed: Vec<u8>,
    pub item: Result<Item, super::Error>,
}

/// By id. Ids are random: the compare-and-set on the whole object keeps keys unique.
pub(super) type Parts = HashMap<u64, Arc<Part>, foldhash::fast::RandomState>;

pub(super) enum Edit {
    Add(Vec<u8>),
    Replace(u64, Vec<u8>),
    Remove(u64),
}

pub(super) trait Shape<T>: Any + Send + Sync {
    /// Stored with the object, so that no other shape reads it.
    fn tag(&self) -> u8;

    fn decode(&self, bytes: &[u8]) -> Result<Item, CodecError>;

    fn assemble(&self, old: Option<&Arc<T>>, gone: &[Item], come: &[Item]) -> Option<Arc<T>>;

    /// What turns `old`, which `parts` make up, into `new`.
    fn diff(&self, old: Option<&T>, parts: &Parts, new: &T) -> Result<Vec<Edit>, CodecError>;
}

fn typed<I: 'static>(items: &[Item]) -> impl Iterator<Item = &I> {
    items.iter().filter_map(|item| item.downcast_ref())
}

fn typed_parts<I: 'static>(parts: &Parts) -> impl Iterator<Item = (u64, &I)> {
    parts.iter().filter_map(|(id, part)| Some((*id, part.item.as_ref().ok()?.downcast_ref()?)))
}

fn prefixed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn split_prefixed(bytes: &[u8]) -> Result<(&[u8], &[u8]), CodecError> {
    let split = bytes.split_first_chunk();
    let split = split.and_then(|(n, rest)| rest.split_at_checked(u32::from_be_bytes(*n) as usize));
    Ok(split.ok_or("it ends early")?)
}

struct Whole<C>(C, u8);

impl<T: Send + Sync + 'static, C: Codec<T>> Shape<T> for Whole<C> {
    fn tag(&self) -> u8 {
        self.1
    }

    fn decode(&self, bytes: &[u8]) -> Result<Item, CodecError> {
        Ok(Arc::new(self.0.decode(bytes)?))
    }

    fn assemble(&self, old: Option<&Arc<T>>, gone: &[Item], come: &[Item]) -> Option<Arc<T>> {
        match come.first() {
            Some(item) => item.clone().downcast().ok(),
            None => old.filter(|_| gone.is_empty()).cloned(),
        }
    }

    fn diff(&self, _: Option<&T>, parts: &Parts, new: &T) -> Result<Vec<Edit>, CodecError> {
        let bytes = self.0.encode(new)?;
        Ok(vec![match parts.keys().next() {
            Some(id) => Edit::Replace(*id, bytes),
            None => Edit::Add(bytes),
        }])
    }
}

struct Each<C>(C);

impl<V, C: Codec<V>> Codec<Vec<V>> for Each<C> {
    fn encode(&self, list: &Vec<V>) -> Result<Vec<u8>, CodecError> {
        let mut bytes = Vec::new();
        for element in list {
            bytes.extend(prefixed(&self.0.encode(element)?));
        }
        Ok(bytes)
    }

    fn decode(&self, mut bytes: &[u8]) -> Result<Vec<V>, CodecError> {
        let mut list = Vec::new();
        while !bytes.is_empty() {
            let (element, rest) = split_prefixed(bytes)?;
            list.push(self.0.decode(element)?);
            bytes = rest;
        }
        Ok(list)
    }
}

struct Members<C>(C);

impl<K: Ord + Clone + Send + Sync + 'static, C: Codec<K>> Shape<BTreeSet<K>> for Members<C> {
    fn tag(&self) -> u8 {
        b's'
    }

    fn decode(&self, bytes: &[u8]) -> Result<Item, CodecError> {
        Ok(Arc::new(self.0.decode(bytes)?))
    }

    fn assemble(
        &self,
        old: Option<&Arc<BTreeSet<K>>>,
        gone: &[Item],
        come: &[Item],
    ) -> Option<Arc<BTreeSet<K>>> {
        let mut set = old.map(|old| BTreeSet::clone(old)).unwrap_or_default();
        for member in typed::<K>(gone) {
            set.remove(member);
        }
        set.extend(typed::<K>(come).cloned());
        Some(Arc::new(set))
    }

    fn diff(
        &self,
        old: Option<&BTreeSet<K>>,
        parts: &Parts,
        new: &BTreeSet<K>,
    ) -> Result<Vec<Edit>, CodecError> {
        let (empty, mut edits) = (BTreeSet::new(), Vec::new());
        let old = old.unwrap_or(&empty);
        for member in new.difference(old) {
            edits.push(Edit::Add(self.0.encode(member)?));
        }
        if old.len() + edits.len() > new.len() {
            let removed = typed_parts::<K>(parts).filter(|(_, member)| !new.contains(member));
            edits.extend(removed.map(|(id, _)| Edit::Remove(id)));
        }
        Ok(edits)
    }
}

struct Fields<KC, VC>(KC, VC);

type Map<K, V> = BTreeMap<K, Arc<V>>;

impl<K, V, KC: Codec<K>, VC: Codec<V>> Shape<Map<K, V>> for Fields<KC, VC>
where
    K: Ord + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    fn tag(&self) -> u8 {
        b'm'
    }

    fn decode(&self, bytes: &[u8]) -> Result<Item, CodecError> {
        let (key, value) = split_prefixed(bytes)?;
        Ok(Arc::new((self.0.decode(key)?, Arc::new(self.1.decode(value)?))))
    }

    fn assemble(
        &self,
        old: Option<&Arc<Map<K, V>>>,
        gone: &[Item],
        come: &[Item],
    ) -> Option<Arc<Map<K, V>>> {
        let mut map = old.map(|old| Map::clone(old)).unwrap_or_default();
        for (key, _) in typed::<(K, Arc<V>)>(gone) {
            map.remove(key);
        }
        map.extend(typed::<(K, Arc<V>)>(come).cloned());
        Some(Arc::new(map))
    }

    fn diff(
        &self,
        old: Option<&Map<K, V>>,
        parts: &Parts,
        new: &Map<K, V>,
    ) -> Result<Vec<Edit>, CodecError> {
        let encode = |key: &K, value: &V| -> Result<_, CodecError> {
            Ok([prefixed(&self.0.encode(key)?), self.1.encode(value)?].concat())
        };
        let mut edits = Vec::new();
        for (id, (key, before)) in typed_parts::<(K, Arc<V>)>(parts) {
            match new.get(key) {
                None => edits.push(Edit::Remove(id)),
                Some(value) if Arc::ptr_eq(value, before) => {}
                Some(value) => edits.push(Edit::Replace(id, encode(key, value)?)),
            }
        }
        for (key, value) in new {
            if old.is_none_or(|old| !old.contains_key(key)) {
                edits.push(Edit::Add(encode(key, value)?));
            }
        }
        Ok(edits)
    }
}
