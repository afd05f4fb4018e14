//! Invalidations that the ledger has not recorded yet. None is ever dropped.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use crate::{Error, engine::Engine, key::ScopeId, limits::MAX_TAGS};

/// Beyond this many scopes, the backlog becomes one invalidation of the namespace.
const CAPACITY: usize = 10_000;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Certainty {
    Committed,
    /// The commit may still be on its way, so the scope is held and the hold left to expire.
    Unknown,
}

#[derive(Default)]
pub(crate) struct Backlog {
    queue: Mutex<Queue>,
    /// Whether a write has returned without its invalidation. This process then serves nothing.
    overdue: AtomicBool,
    work: Notify,
    flushing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Queue {
    /// Each scope, with the serial number of its latest push.
    scopes: HashMap<ScopeId, (Certainty, u64)>,
    pushes: u64,
}

impl Backlog {
    pub fn push(&self, scopes: &[ScopeId], certainty: Certainty) {
        self.queue.lock().push(scopes, certainty);
        self.work.notify_one();
    }

    pub fn push_overdue(&self, scopes: &[ScopeId]) {
        let mut queue = self.queue.lock();
        queue.push(scopes, Certainty::Committed);
        self.overdue.store(true, SeqCst);
        self.work.notify_one();
    }

    #[inline]
    pub fn is_overdue(&self) -> bool {
        self.overdue.load(SeqCst)
    }

    pub fn len(&self) -> usize {
        self.queue.lock().scopes.len()
    }

    pub async fn emptied(&self) {
        while self.len() > 0 {
            sleep(RETRY_PAUSE).await;
        }
    }
}

impl Queue {
    fn push(&mut self, scopes: &[ScopeId], certainty: Certainty) {
        self.pushes += 1;
        for scope in scopes {
            let queued = self.scopes.entry(*scope).or_insert((certainty, 0));
            *queued = (queued.0.max(certainty), self.pushes);
        }
        if self.scopes.len() > CAPACITY {
            let certainty =
                self.scopes.drain().map(|(_, (certainty, _))| certainty).fold(certainty, Ord::max);
            self.scopes.insert(ScopeId::NAMESPACE, (certainty, self.pushes));
        }
    }
}

impl Engine {
    pub(in crate::engine) async fn replay_backlog(&self) {
        loop {
            self.backlog.work.notified().await;
            while self.flush_backlog().await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Records everything that is queued. A scope leaves the queue only once it is recorded,
    /// and only if it was not pushed again meanwhile.
    pub async fn flush_backlog(&self) -> Result<(), Error> {
        let backlog = &self.backlog;
        let _alone = backlog.flushing.lock().await;
        loop {
            let (certainty, scopes, pushes) = {
                let queue = backlog.queue.lock();
                let Some(&(certainty, _)) = queue.scopes.values().next() else {
                    if backlog.is_overdue() {
                        self.reader.catch_up();
                        backlog.overdue.store(false, SeqCst);
                    }
                    return Ok(());
                };
                let alike = queue.scopes.iter().filter(|(_, queued)| queued.0 == certainty);
                (
                    certainty,
                    alike.map(|(scope, _)| *scope).take(MAX_TAGS).collect::<Vec<_>>(),
                    queue.pushes,
                )
            };
            match certainty {
                Certainty::Committed => self.ledger.record(&scopes).await?,
                Certainty::Unknown => self.ledger.hold(&scopes).await?,
            };
            let mut queue = backlog.queue.lock();
            for scope in scopes {
                if queue.scopes.get(&scope).is_some_and(|(_, pushed)| *pushed <= pushes) {
                    queue.scopes.remove(&scope);
                }
            }
        }
    }
}
