//! A ledger in this process's memory. It cannot be lost, so it has one epoch and starts at once.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::done;
use crate::{
    clock::Moment,
    key::ScopeId,
    store::{
        ANNOUNCEMENT, Announcement, HOLD, Head, Ledger, LedgerStats, Listing, MAX_CHANGES, PAGE,
        Page, Pending, Receipt, Roster, Stamp, Standing, Switch, Synced,
    },
};

pub(crate) struct MemoryLedger {
    state: Mutex<State>,
}

struct State {
    epoch: u64,
    born: Moment,
    now_ms: u64,
    clock: u64,
    floor: u64,
    /// When the change at the floor happened.
    floor_ms: u64,
    changed: HashMap<ScopeId, u64>,
    /// The reverse of `changed`, with each change's time.
    history: BTreeMap<u64, (ScopeId, u64)>,
    retention_ms: u64,
    /// Each hold's deadline and scopes.
    holds: HashMap<u64, (u64, Vec<ScopeId>)>,
    /// No hold expires before this.
    first_deadline_ms: u64,
    held: HashMap<ScopeId, usize>,
    /// Each reader's acknowledged clock, and when it last synced.
    readers: HashMap<u64, (u64, u64)>,
    roster: u64,
    /// Each policy, with its deadline while it is live.
    policies: HashMap<u64, (Listing, Option<u64>)>,
    switches: HashMap<ScopeId, Switch>,
    woken: watch::Sender<u64>,
    acked: watch::Sender<u64>,
}

impl MemoryLedger {
    pub fn new() -> Self {
        let state = State {
            epoch: fastrand::u64(1..),
            born: Moment::now(),
            now_ms: 0,
            clock: 0,
            floor: 0,
            floor_ms: 0,
            changed: HashMap::new(),
            history: BTreeMap::new(),
            retention_ms: 1000,
            holds: HashMap::new(),
            first_deadline_ms: u64::MAX,
            held: HashMap::new(),
            readers: HashMap::new(),
            roster: 0,
            policies: HashMap::new(),
            switches: HashMap::new(),
            woken: watch::Sender::new(0),
            acked: watch::Sender::new(0),
        };
        Self { state: Mutex::new(state) }
    }

    fn atomically<'a, T: Send + 'a>(
        &self,
        operation: impl FnOnce(&mut State) -> T,
    ) -> Pending<'a, T> {
        let mut state = self.state.lock();
        state.now_ms = state.born.elapsed().as_millis() as u64;
        state.end_expired_holds();
        done(operation(&mut state))
    }
}

impl State {
    fn head(&self) -> Head {
        Head { stamp: self.stamp(self.clock), now_ms: self.now_ms, roster: self.roster }
    }

    fn stamp(&self, clock: u64) -> Stamp {
        Stamp { epoch: self.epoch, clock }
    }

    fn record(&mut self, scopes: &[ScopeId]) {
        for &scope in scopes {
            self.clock += 1;
            if let Some(earlier) = self.changed.insert(scope, self.clock) {
                self.history.remove(&earlier);
            }
            self.history.insert(self.clock, (scope, self.now_ms));
        }
        self.trim();
    }

    fn trim(&mut self) {
        for _ in 0..PAGE {
            let over_cap = self.history.len() > MAX_CHANGES;
            let Some(oldest) = self.history.first_entry() else { break };
            if !over_cap && oldest.get().1 + self.retention_ms >= self.now_ms {
                break;
            }
            let (clock, (scope, at_ms)) = oldest.remove_entry();
            self.changed.remove(&scope);
            (self.floor, self.floor_ms) = (clock, at_ms);
        }
    }

    fn wake(&self) -> Receipt {
        self.woken.send_replace(self.clock);
        self.receipt()
    }

    fn receipt(&self) -> Receipt {
        Receipt { head: self.head(), acked: self.least_ack(), unsettled: Duration::ZERO }
    }

    fn least_ack(&self) -> u64 {
        self.readers.values().map(|(acked, _)| *acked).min().unwrap_or(self.clock)
    }

    fn publish_acks(&self) {
        let least = self.least_ack();
        self.acked.send_if_modified(|acked| std::mem::replace(acked, least) != least);
    }

    fn deadline_ms(&self) -> u64 {
        self.now_ms + HOLD.as_millis() as u64
    }

    fn unhold(&mut self, id: u64) -> Option<Vec<ScopeId>> {
        let (_, scopes) = self.holds.remove(&id)?;
        for scope in &scopes {
            if let Some(count) = self.held.remove(scope).filter(|count| *count > 1) {
                self.held.insert(*scope, count - 1);
            }
        }
        Some(scopes)
    }

    fn end_expired_holds(&mut self) {
        if self.now_ms < self.first_deadline_ms {
            return;
        }
        let expired = self.holds.iter().filter(|(_, (deadline, _))| *deadline <= self.now_ms);
        for id in expired.map(|(id, _)| *id).collect::<Vec<_>>() {
            let scopes = self.unhold(id).unwrap_or_default();
            self.record(&scopes);
        }
        self.first_deadline_ms = self.holds.values().map(|hold| hold.0).min().unwrap_or(u64::MAX);
    }

    fn announce(&mut self, announcement: &Announcement) {
        let until = self.now_ms + ANNOUNCEMENT.as_millis() as u64;
        for listing in &announcement.policies {
            let before = self.policies.insert(listing.id, (listing.clone(), Some(until)));
            self.roster += u64::from(before.is_none_or(|(_, deadline)| deadline.is_none()));
        }
        for (_, deadline) in self.policies.values_mut() {
            self.roster += u64::from(deadline.take_if(|until| *until <= self.now_ms).is_some());
        }
        if announcement.known == Some((self.epoch, self.roster)) {
            self.policies.retain(|id, _| !announcement.forget.contains(id));
        }
        self.retention_ms = self.retention_ms.max(announcement.retention_ms);
        self.trim();
    }

    fn roster(&self) -> Roster {
        let listed = |live: bool| {
            let chosen = self.policies.values().filter(|(_, deadline)| deadline.is_some() == live);
            chosen.map(|(listing, _)| listing.clone()).collect()
        };
        Roster {
            live: listed(true),
            retired: listed(false),
            switches: self.switches.values().copied().collect(),
        }
    }
}

async fn beyond(mut clock: watch::Receiver<u64>, after: Stamp) -> Option<Stamp> {
    let clock = *clock.wait_for(|clock| *clock > after.clock).await.ok()?;
    Some(Stamp { clock, ..after })
}

impl Ledger for MemoryLedger {
    fn probe<'a>(&'a self, scopes: &'a [ScopeId]) -> Pending<'a, Standing> {
        self.atomically(|state| Standing {
            head: state.head(),
            changed: scopes
                .iter()
                .filter_map(|scope| state.changed.get(scope))
                .fold(state.floor, |a, b| a.max(*b)),
            held: scopes.iter().any(|scope| state.held.contains_key(scope)),
        })
    }

    fn record<'a>(&'a self, scopes: &'a [ScopeId]) -> Pending<'a, Receipt> {
        self.atomically(|state| {
            state.record(scopes);
            state.wake()
        })
    }

    fn hold<'a>(&'a self, scopes: &'a [ScopeId]) -> Pending<'a, Receipt> {
        self.atomically(|state| {
            state.record(scopes);
            let deadline = state.deadline_ms();
            state.holds.insert(state.clock, (deadline, scopes.to_vec()));
            state.first_deadline_ms = state.first_deadline_ms.min(deadline);
            scopes.iter().for_each(|scope| *state.held.entry(*scope).or_default() += 1);
            state.wake()
        })
    }

    fn extend(&self, hold: Stamp) -> Pending<'_, bool> {
        self.atomically(|state| {
            let deadline = state.deadline_ms();
            state.holds.get_mut(&hold.clock).map(|hold| hold.0 = deadline).is_some()
        })
    }

    fn release<'a>(
        &'a self,
        hold: Stamp,
        scopes: &'a [ScopeId],
        wake: bool,
    ) -> Pending<'a, (Receipt, bool)> {
        self.atomically(|state| {
            let intact = state.unhold(hold.clock).is_some();
            state.record(scopes);
            (if wake || !intact { state.wake() } else { state.receipt() }, intact)
        })
    }

    fn sync(&self, reader: u64, applied: Stamp) -> Pending<'_, Synced> {
        self.atomically(|state| {
            let from = if applied.epoch == state.epoch { applied } else { state.stamp(0) };
            let later = state.history.range(from.clock + 1..).take(PAGE);
            let changes: Vec<_> = later.map(|(clock, (scope, _))| (*scope, *clock)).collect();
            let to = changes.get(PAGE - 1).map_or(state.clock, |(_, clock)| *clock);
            if let Some(known) = state.readers.get_mut(&reader) {
                *known = (known.0.max(from.clock), state.now_ms);
            } else if to == state.clock {
                state.readers.insert(reader, (to, state.now_ms));
            }
            state.publish_acks();
            let page = Page { from, to, changes };
            Synced { head: state.head(), floor: state.floor, page, pace: Duration::ZERO }
        })
    }

    fn leave(&self, reader: u64) -> Pending<'_, ()> {
        self.atomically(|state| {
            state.readers.remove(&reader);
            state.publish_acks();
        })
    }

    fn evict(&self, seen: Head) -> Pending<'_, ()> {
        self.atomically(|state| {
            state.readers.retain(|_, (_, synced_ms)| *synced_ms >= seen.now_ms);
            state.publish_acks();
        })
    }

    fn next_change(&self, applied: Stamp) -> Pending<'_, Option<Page>> {
        let woken = beyond(self.state.lock().woken.subscribe(), applied);
        Box::pin(async { Ok(woken.await.map(Page::bare_wake_up)) })
    }

    fn next_ack(&self, acked: Stamp) -> Pending<'_, Option<Stamp>> {
        let acked = beyond(self.state.lock().acked.subscribe(), acked);
        Box::pin(async { Ok(acked.await) })
    }

    fn announce<'a>(
        &'a self,
        announcement: &'a Announcement,
    ) -> Pending<'a, (Head, Option<Roster>)> {
        self.atomically(|state| {
            state.announce(announcement);
            let changed = announcement.known != Some((state.epoch, state.roster));
            (state.head(), changed.then(|| state.roster()))
        })
    }

    fn switch(&self, method: ScopeId, on: bool) -> Pending<'_, Receipt> {
        self.atomically(|state| {
            state.roster += 1;
            state.switches.insert(method, Switch { method, on, version: state.roster });
            state.record(&[method]);
            state.wake()
        })
    }

    fn stats(&self) -> Pending<'_, LedgerStats> {
        self.atomically(|state| LedgerStats {
            readers: state.readers.len() as u64,
            holds: state.holds.len() as u64,
            scopes: state.changed.len() as u64,
            reach_ms: state.now_ms - state.floor_ms,
        })
    }
}
