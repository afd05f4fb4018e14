//! This process's copy of one object.

use std::{
    any::Any,
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use arc_swap::ArcSwap;
use tokio::sync::{Mutex, watch};
use zookeeper_client::Stat;

use super::{
    Error, Layout,
    layout::{Item, Part, Parts},
    stored::{self, Head},
};
use crate::clock::{LedgerTime, Moment};

pub(super) struct Object<T> {
    pub path: String,
    pub layout: Layout<T>,
    pub copy: ArcSwap<Snapshot<T>>,
    pub changed: watch::Sender<()>,
    /// Held across a write, so that this process's writers do not conflict with each other.
    pub turn: Mutex<()>,
}

pub(super) struct Snapshot<T> {
    pub value: Result<Option<Arc<T>>, Error>,
    pub expires: Moment,
    /// The head's version, and the head if it can be read.
    pub head: Option<(i32, Option<Head>)>,
    /// Present for any value: without its folder, an object is damaged.
    pub folder_version: Option<i32>,
    pub parts: Parts,
}

/// An object as it was at one moment.
pub(super) struct Reading {
    pub head: Option<(Vec<u8>, Stat)>,
    pub folder_version: Option<i32>,
    /// `None` for a part that is gone.
    pub parts: HashMap<u64, Option<Vec<u8>>>,
    /// Whether those are all of its parts, and not only the changed ones.
    pub is_whole: bool,
}

/// An object of any type, as the follower sees it.
pub(super) trait Followed: Any + Send + Sync {
    fn life(&self) -> Option<u64>;

    fn publish(&self, reading: Result<Reading, Error>, time: LedgerTime);
}

pub(super) const NEVER: Moment = Moment(u64::MAX);

impl<T> Snapshot<T> {
    fn without_parts(value: Result<Option<Arc<T>>, Error>) -> Self {
        Self { value, expires: NEVER, head: None, folder_version: None, parts: Parts::default() }
    }
}

impl<T: Send + Sync + 'static> Object<T> {
    pub fn new(path: String, layout: Layout<T>) -> Self {
        let copy = ArcSwap::from_pointee(Snapshot::without_parts(Err(Error::OutOfTouch)));
        Self { path, layout, copy, changed: watch::Sender::new(()), turn: Mutex::new(()) }
    }

    fn decode(&self, sealed: &[u8]) -> Result<Item, Error> {
        let body = stored::open(sealed)?;
        // A panic here would stop every object of the group.
        let decoded = catch_unwind(AssertUnwindSafe(|| self.layout.0.decode(body)));
        let decoded = decoded.unwrap_or_else(|_| Err("the codec panicked".into()));
        decoded.map_err(|error| Error::Encoding(format!("the object does not decode: {error}")))
    }

    fn next(&self, old: &Snapshot<T>, reading: Reading, time: LedgerTime) -> Snapshot<T> {
        let Some((sealed, stat)) = &reading.head else { return Snapshot::without_parts(Ok(None)) };
        let head = Head::decode(sealed, stat);
        let mut new = Snapshot::without_parts(Ok(None));
        new.head = Some((stat.version, head.clone().ok()));
        new.folder_version = reading.folder_version;
        match head.and_then(|head| new.folder_version.map(|_| head).ok_or_else(stored::damaged)) {
            Ok(head) if head.tag == self.layout.0.tag() => {
                new.expires = head.expires_ms().map_or(NEVER, |ms| time.to_moment(ms));
            }
            other => {
                let foreign = || Error::Encoding("the object has another layout".into());
                return Snapshot { value: Err(other.err().unwrap_or_else(foreign)), ..new };
            }
        }
        let mut read = reading.parts;
        if reading.is_whole {
            for id in old.parts.keys() {
                read.entry(*id).or_default();
            }
        }
        new.parts = old.parts.clone();
        let (mut gone, mut come) = (Vec::new(), Vec::new());
        for (id, sealed) in read {
            if old.parts.get(&id).map(|part| &part.sealed) != sealed.as_ref() {
                gone.extend(new.parts.remove(&id).and_then(|part| part.item.clone().ok()));
                if let Some(sealed) = sealed {
                    let item = self.decode(&sealed);
                    come.push(item.clone());
                    new.parts.insert(id, Arc::new(Part { sealed, item }));
                }
            }
        }
        let before = old.value.as_ref().ok().and_then(Option::as_ref);
        if before.is_none() {
            (gone, come) = (Vec::new(), new.parts.values().map(|part| part.item.clone()).collect());
        }
        new.value = come.into_iter().collect::<Result<Vec<_>, _>>().and_then(|come| {
            let unchanged = before.filter(|_| gone.is_empty() && come.is_empty()).cloned();
            let value = unchanged.or_else(|| self.layout.0.assemble(before, &gone, &come));
            value.map(Some).ok_or_else(|| Error::Encoding("the object lacks its value".into()))
        });
        new
    }
}

impl<T: Send + Sync + 'static> Followed for Object<T> {
    fn life(&self) -> Option<u64> {
        Some(self.copy.load().head?.1?.life)
    }

    fn publish(&self, reading: Result<Reading, Error>, time: LedgerTime) {
        self.copy.store(Arc::new(match reading {
            Ok(reading) => self.next(&self.copy.load(), reading, time),
            Err(error) => Snapshot::without_parts(Err(error)),
        }));
        self.changed.send_replace(());
    }
}
