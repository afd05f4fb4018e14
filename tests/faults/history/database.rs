//! Versions that every process shares, and that outlive any of them.

use std::{fs::File, os::unix::fs::FileExt, path::Path, time::Duration};

use rustix::time::{ClockId, clock_gettime};

pub const ITEMS: i64 = 12;

/// A version for each item, which only rises.
///
/// It is the length of the item's file. The kernel raises that atomically, so there is no lock
/// for a frozen or killed process to keep.
pub struct Versions(Vec<File>);

impl Versions {
    fn open(dir: &Path, name: &str) -> Self {
        let open = |id| {
            let path = dir.join(format!("{name}-{id}"));
            File::options().create(true).truncate(false).write(true).open(path).unwrap()
        };
        Self((0..ITEMS).map(open).collect())
    }

    pub fn get(&self, id: i64) -> i64 {
        self.0[id as usize].metadata().unwrap().len() as i64
    }

    pub fn raise(&self, id: i64, version: i64) {
        self.0[id as usize].write_all_at(&[0], version as u64 - 1).unwrap();
    }
}

pub struct Database {
    /// What the handlers read and write.
    pub committed: Versions,
    /// The versions whose writes have finished. A read looks here before it begins, and is stale
    /// if it returns less.
    pub promised: Versions,
}

impl Database {
    pub fn open(dir: &Path) -> Self {
        Self {
            committed: Versions::open(dir, "committed"),
            promised: Versions::open(dir, "promised"),
        }
    }
}

/// The system's monotonic clock, which is the same in every process.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}
