//! A ledger in this process's memory. It cannot be lost, so it has one epoch and starts at once.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    done,
    state::{State, millis},
};
use crate::{
    clock::Moment,
    key::ScopeId,
    store::{
        ANNOUNCEMENT, Announcement, Head, Ledger, LedgerStats, Page, Pending, Receipt, Roster,
        Stamp, Standing, Synced,
    },
};

pub(crate) struct MemoryLedger {
    born: Moment,
    inner: Mutex<Inner>,
}

struct Inner {
    state: State,
    /// Each reader's acknowledged clock, and when it last synced.
    readers: HashMap<u64, (u64, u64)>,
    woken: watch::Sender<u64>,
    acked: watch::Sender<u64>,
}

impl MemoryLedger {
    pub fn new() -> Self {
        let inner = Inner {
            state: State::new(fastrand::u64(1..)),
            readers: HashMap::new(),
            woken: watch::Sender::new(0),
            acked: watch::Sender::new(0),
        };
        Self { born: Moment::now(), inner: Mutex::new(inner) }
    }

    fn atomically<'a, T: Send + 'a>(
        &self,
        operation: impl FnOnce(&mut Inner) -> T,
    ) -> Pending<'a, T> {
        let mut inner = self.inner.lock();
        inner.state.advance(millis(self.born.elapsed()));
        done(operation(&mut inner))
    }

    /// Makes a change and wakes the readers.
    fn change<'a>(&self, change: impl FnOnce(&mut State)) -> Pending<'a, Receipt> {
        self.atomically(|inner| {
            change(&mut inner.state);
            inner.wake()
        })
    }
}

impl Inner {
    fn wake(&self) -> Receipt {
        self.woken.send_replace(self.state.clock);
        self.receipt()
    }

    fn receipt(&self) -> Receipt {
        Receipt { head: self.state.head(), acked: self.least_ack(), unsettled: Duration::ZERO }
    }

    fn least_ack(&self) -> u64 {
        self.readers.values().map(|(acked, _)| *acked).min().unwrap_or(self.state.clock)
    }

    fn publish_acks(&self) {
        let least = self.least_ack();
        self.acked.send_if_modified(|acked| std::mem::replace(acked, least) != least);
    }
}

async fn beyond(mut clock: watch::Receiver<u64>, after: Stamp) -> Option<Stamp> {
    let clock = *clock.wait_for(|clock| *clock > after.clock).await.ok()?;
    Some(Stamp { clock, ..after })
}

impl Ledger for MemoryLedger {
    fn probe<'a>(&'a self, scopes: &'a [ScopeId]) -> Pending<'a, Standing> {
        self.atomically(|inner| inner.state.standing(scopes))
    }

    fn record<'a>(&'a self, scopes: &'a [ScopeId]) -> Pending<'a, Receipt> {
        self.change(|state| state.record(scopes))
    }

    fn hold<'a>(&'a self, scopes: &'a [ScopeId]) -> Pending<'a, Receipt> {
        self.change(|state| state.hold(scopes))
    }

    fn extend(&self, hold: Stamp) -> Pending<'_, bool> {
        self.atomically(|inner| inner.state.extend(hold))
    }

    fn release<'a>(
        &'a self,
        hold: Stamp,
        scopes: &'a [ScopeId],
        wake: bool,
    ) -> Pending<'a, (Receipt, bool)> {
        self.atomically(|inner| {
            let intact = inner.state.release(hold, scopes);
            (if wake || !intact { inner.wake() } else { inner.receipt() }, intact)
        })
    }

    fn sync(&self, reader: u64, applied: Stamp) -> Pending<'_, Synced> {
        self.atomically(|inner| {
            let (head, page) = (inner.state.head(), inner.state.page(applied));
            if let Some(known) = inner.readers.get_mut(&reader) {
                *known = (known.0.max(page.from.clock), head.now_ms);
            } else if page.to == head.stamp.clock {
                inner.readers.insert(reader, (page.to, head.now_ms));
            }
            inner.publish_acks();
            Synced { head, floor: inner.state.floor, page, pace: Duration::ZERO }
        })
    }

    fn leave(&self, reader: u64) -> Pending<'_, ()> {
        self.atomically(|inner| {
            inner.readers.remove(&reader);
            inner.publish_acks();
        })
    }

    fn evict(&self, seen: Head) -> Pending<'_, ()> {
        self.atomically(|inner| {
            inner.readers.retain(|_, (_, synced_ms)| *synced_ms >= seen.now_ms);
            inner.publish_acks();
        })
    }

    fn next_change(&self, applied: Stamp) -> Pending<'_, Option<Page>> {
        let woken = beyond(self.inner.lock().woken.subscribe(), applied);
        Box::pin(async { Ok(woken.await.map(Page::bare_wake_up)) })
    }

    fn next_ack(&self, acked: Stamp) -> Pending<'_, Option<Stamp>> {
        let acked = beyond(self.inner.lock().acked.subscribe(), acked);
        Box::pin(async { Ok(acked.await) })
    }

    fn announce<'a>(
        &'a self,
        announcement: &'a Announcement,
    ) -> Pending<'a, (Head, Option<Roster>)> {
        self.atomically(|Inner { state, .. }| {
            state.announce(announcement, ANNOUNCEMENT);
            (state.head(), state.roster_since(announcement.known))
        })
    }

    fn switch(&self, method: ScopeId, on: bool) -> Pending<'_, Receipt> {
        self.change(|state| state.switch(method, on))
    }

    fn stats(&self) -> Pending<'_, LedgerStats> {
        self.atomically(|inner| inner.state.stats(inner.readers.len()))
    }
}
