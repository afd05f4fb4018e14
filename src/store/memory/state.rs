//! The ledger's rules, as a state machine. It reads no clock and depends on no hash order, so
//! copies that take the same steps at the same times agree.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use crate::{
    key::ScopeId,
    store::{
        Announcement, HOLD, Head, LedgerStats, Listing, MAX_CHANGES, PAGE, Page, Roster, Stamp,
        Standing, Switch,
    },
};

/// All of a ledger but its readers.
#[derive(Default)]
pub(in crate::store) struct State {
    pub epoch: u64,
    pub now_ms: u64,
    pub clock: u64,
    pub floor: u64,
    /// When the change at the floor happened.
    pub floor_ms: u64,
    pub retention_ms: u64,
    pub roster: u64,
    /// Each policy, with its deadline while it is live.
    pub policies: BTreeMap<u64, (Listing, Option<u64>)>,
    pub switches: BTreeMap<ScopeId, Switch>,
    /// Each scope's last change and its time, by clock. Only `remember` adds to it.
    pub history: BTreeMap<u64, (ScopeId, u64)>,
    /// Each hold's deadline and scopes, by clock. Only `add_hold` adds to it.
    pub holds: BTreeMap<u64, (u64, Vec<ScopeId>)>,
    changed: HashMap<ScopeId, u64>,
    held: HashMap<ScopeId, usize>,
    /// No hold expires before this.
    first_deadline_ms: u64,
}

pub(in crate::store) const fn millis(span: Duration) -> u64 {
    span.as_millis() as u64
}

impl State {
    pub fn new(epoch: u64) -> Self {
        Self { epoch, retention_ms: 1000, first_deadline_ms: u64::MAX, ..Self::default() }
    }

    pub fn head(&self) -> Head {
        Head { stamp: self.stamp(self.clock), now_ms: self.now_ms, roster: self.roster }
    }

    pub fn stamp(&self, clock: u64) -> Stamp {
        Stamp { epoch: self.epoch, clock }
    }

    /// Moves the time forward, and ends the holds that have expired by then.
    pub fn advance(&mut self, now_ms: u64) {
        self.now_ms = self.now_ms.max(now_ms);
        if !self.is_due(self.now_ms) {
            return;
        }
        let expired = self.holds.iter().filter(|(_, (deadline, _))| *deadline <= self.now_ms);
        for id in expired.map(|(id, _)| *id).collect::<Vec<_>>() {
            let scopes = self.unhold(id).unwrap_or_default();
            self.record(&scopes);
        }
        self.first_deadline_ms = self.holds.values().map(|hold| hold.0).min().unwrap_or(u64::MAX);
    }

    /// Whether advancing to `now_ms` might end a hold.
    pub fn is_due(&self, now_ms: u64) -> bool {
        self.first_deadline_ms <= now_ms
    }

    pub fn standing(&self, scopes: &[ScopeId]) -> Standing {
        let changes = scopes.iter().filter_map(|scope| self.changed.get(scope));
        Standing {
            head: self.head(),
            changed: changes.fold(self.floor, |latest, clock| latest.max(*clock)),
            held: scopes.iter().any(|scope| self.held.contains_key(scope)),
        }
    }

    /// The changes after `applied`, where another epoch's counts as 0.
    pub fn page(&self, applied: Stamp) -> Page {
        let from = if applied.epoch == self.epoch { applied } else { self.stamp(0) };
        let later = self.history.range(from.clock + 1..).take(PAGE);
        let changes: Vec<_> = later.map(|(clock, (scope, _))| (*scope, *clock)).collect();
        let to = changes.get(PAGE - 1).map_or(self.clock, |(_, clock)| *clock);
        Page { from, to, changes }
    }

    pub fn record(&mut self, scopes: &[ScopeId]) {
        for &scope in scopes {
            self.clock += 1;
            self.remember(self.clock, scope, self.now_ms);
        }
        self.trim();
    }

    pub fn remember(&mut self, clock: u64, scope: ScopeId, at_ms: u64) {
        if let Some(earlier) = self.changed.insert(scope, clock) {
            self.history.remove(&earlier);
        }
        self.history.insert(clock, (scope, at_ms));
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
            (self.floor, self.floor_ms) = (self.floor.max(clock), at_ms);
        }
    }

    pub fn hold(&mut self, scopes: &[ScopeId]) {
        self.record(scopes);
        self.add_hold(self.clock, self.now_ms + millis(HOLD), scopes.to_vec());
    }

    pub fn add_hold(&mut self, id: u64, deadline_ms: u64, scopes: Vec<ScopeId>) {
        self.first_deadline_ms = self.first_deadline_ms.min(deadline_ms);
        scopes.iter().for_each(|scope| *self.held.entry(*scope).or_default() += 1);
        self.holds.insert(id, (deadline_ms, scopes));
    }

    pub fn extend(&mut self, hold: Stamp) -> bool {
        let found = self.holds.get_mut(&hold.clock).filter(|_| hold.epoch == self.epoch);
        found.map(|hold| hold.0 = self.now_ms + millis(HOLD)).is_some()
    }

    /// True if the hold was still there.
    pub fn release(&mut self, hold: Stamp, scopes: &[ScopeId]) -> bool {
        let intact = hold.epoch == self.epoch && self.unhold(hold.clock).is_some();
        self.record(scopes);
        intact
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

    /// Its policies are live for `period`.
    pub fn announce(&mut self, announcement: &Announcement, period: Duration) {
        let until = self.now_ms + millis(period);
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
        for switch in &announcement.switches {
            if switch.version > self.switch_version(switch.method) {
                self.set_switch(*switch);
            }
        }
        self.retention_ms = self.retention_ms.max(announcement.retention_ms);
        self.trim();
    }

    /// The roster, unless it is the `known` one.
    pub fn roster_since(&self, known: Option<(u64, u64)>) -> Option<Roster> {
        let listed = |live: bool| {
            let chosen = self.policies.values().filter(|(_, deadline)| deadline.is_some() == live);
            chosen.map(|(listing, _)| listing.clone()).collect()
        };
        (known != Some((self.epoch, self.roster))).then(|| Roster {
            live: listed(true),
            retired: listed(false),
            switches: self.switches.values().copied().collect(),
        })
    }

    /// The version is at least the time, so that it beats those of a ledger that was lost.
    pub fn switch(&mut self, method: ScopeId, on: bool) {
        let version = self.now_ms.max(self.switch_version(method) + 1);
        self.set_switch(Switch { method, on, version });
    }

    pub fn switch_version(&self, method: ScopeId) -> u64 {
        self.switches.get(&method).map_or(0, |switch| switch.version)
    }

    fn set_switch(&mut self, switch: Switch) {
        self.roster += 1;
        self.switches.insert(switch.method, switch);
        self.record(&[switch.method]);
    }

    pub fn stats(&self, readers: usize) -> LedgerStats {
        LedgerStats {
            readers: readers as u64,
            holds: self.holds.len() as u64,
            scopes: self.changed.len() as u64,
            reach_ms: self.now_ms.saturating_sub(self.floor_ms),
        }
    }
}
