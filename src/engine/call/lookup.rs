//! Finds a call's entry in either tier, and decides whether it is fresh.

use std::{any::TypeId, sync::Arc, time::Duration};

use bytes::Bytes;
use once_cell::sync::OnceCell;
use smallvec::SmallVec;

use super::{
    binding::{Binding, ReadRoute},
    context::{Context, Source},
    upstream::Payload,
};
use crate::{
    Error, Reason,
    clock::{LedgerTime, Moment},
    engine::{
        Engine,
        freshness::Verdict,
        local::{LocalKey, LocalTier, Provenance},
    },
    key::{EntryId, KeyBytes, ScopeId, Scopes},
    policy::Read,
    stats::Counters,
    store::{Entry, Getting, Label, Slot, Stamp, Unreadable},
    wire::{self, Protocol},
};

/// A read that the local tier did not answer at once.
#[derive(Clone)]
pub(super) struct Lookup {
    pub binding: Arc<Binding>,
    pub route: usize,
    pub key: KeyBytes,
    /// Made on first use, so that no local hit computes a digest.
    pub id: OnceCell<EntryId>,
    /// The key under which the client has just missed.
    pub client_key: Option<EntryId>,
    /// The canonical arguments, if tags need them.
    pub args: SmallVec<[u8; 32]>,
    pub protocol: Protocol,
    /// It has no local copy, and a current entry in the store would end it.
    pub needs_only_the_store: bool,
    pub refresh: bool,
    pub verify: bool,
    pub context: Context,
}

/// The store's entry for a call, not yet checked against the ledger.
pub(super) type Stored = Result<Entry, Reason>;

/// The clock at which a result is known to be fresh, and the ledger's time.
type Vouched = (u64, LedgerTime);

/// An entry that no write has invalidated. It may have expired.
pub(super) struct Found<V> {
    pub value: V,
    pub from: Provenance,
    pub source: Source,
    /// Whether, when it was checked, it was not yet due for a refresh or expired.
    pub is_current: bool,
}

impl<V> Found<V> {
    /// Whether it is less than `grace` past its TTL.
    pub fn lasts(&self, grace: Duration) -> bool {
        Moment::now() < self.from.expires + grace
    }
}

impl Lookup {
    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.binding.engine
    }

    #[inline]
    pub fn route(&self) -> &ReadRoute {
        &self.binding.reads[self.route]
    }

    #[inline]
    pub fn read(&self) -> &Read {
        &self.route().read
    }

    #[inline]
    pub fn counters(&self) -> &Counters {
        &self.route().counters
    }

    #[inline]
    pub fn id(&self) -> &EntryId {
        self.id.get_or_init(|| EntryId::of(&self.key.bytes, self.key.identity))
    }

    /// Whether the client has just looked for this very entry. The server then leaves its own
    /// local tier out: answering from there would keep an evicted entry from every client.
    #[inline]
    pub fn client_missed(&self) -> bool {
        self.client_key.is_some_and(|key| key == *self.id())
    }

    #[inline]
    fn local_tier(&self) -> Option<&LocalTier> {
        Some(&self.engine().settings.local).filter(|local| local.is_on() && !self.client_missed())
    }

    pub fn local_key(&self) -> LocalKey<'_> {
        self.route().local_key(&self.key.bytes, self.key.identity)
    }

    /// The scopes that every entry under this key has, which are therefore not stored.
    #[inline]
    pub fn implied_scopes(&self) -> [ScopeId; 4] {
        let read = self.read();
        [ScopeId::NAMESPACE, read.service_scope, read.method_scope, ScopeId::key(&self.id().digest)]
    }

    #[inline]
    pub fn scopes_with(&self, listed: impl Iterator<Item = ScopeId>) -> Scopes {
        self.implied_scopes().into_iter().chain(listed).collect()
    }

    /// Applies the rule, by the mirror if it can tell and by the ledger if not. `now` is no
    /// earlier than the call's start.
    pub async fn vouch(
        &self,
        now: Moment,
        stamp: Stamp,
        scopes: &[ScopeId],
    ) -> Result<Vouched, Reason> {
        if let Some(verdict) = self.vouch_by_mirror(now, stamp, scopes) {
            return verdict;
        }
        let standing = self.engine().ledger.probe(scopes).await?;
        let vouched = (standing.head.stamp.clock, LedgerTime::observed(now, standing.head.now_ms));
        standing.confirms(stamp).then_some(vouched).ok_or(Reason::Invalidated)
    }

    #[inline]
    fn vouch_by_mirror(
        &self,
        now: Moment,
        stamp: Stamp,
        scopes: &[ScopeId],
    ) -> Option<Result<Vouched, Reason>> {
        match self.engine().reader.judge(now, stamp, scopes) {
            Verdict::Fresh(clock, time) if self.binding.uses_mirror() => Some(Ok((clock, time))),
            Verdict::Stale => Some(Err(Reason::Invalidated)),
            _ => None,
        }
    }

    /// The local tier's copy if it can be served as it is, or else the store's. With
    /// `skip_store`, or with nothing in the store, an expired local copy is returned.
    pub async fn find<V: Payload>(&self, skip_store: bool) -> Result<Found<V>, Reason> {
        let local = self.find_local().await;
        match &local {
            Ok(found) if found.lasts(self.read().rule.stale_while_revalidate) => return local,
            Err(Reason::StoreUnavailable) => return local,
            _ if skip_store => return local,
            _ => {}
        }
        match self.find_stored().await {
            Err(Reason::Absent) => local,
            Err(_) if local.is_ok() => local,
            stored => stored,
        }
    }

    async fn find_local<V: Payload>(&self) -> Result<Found<V>, Reason> {
        let local = self.local_tier().ok_or(Reason::Absent)?;
        // The value is taken now: the entry may be replaced while the ledger is asked.
        let kept = local.pin().and_then(|table| {
            let kept = table.get::<V>(self.local_key())?;
            Some((kept.place, kept.provenance(), kept.value::<V>()?.clone()))
        });
        let (place, mut from, value) = kept.ok_or(Reason::Absent)?;
        let now = Moment::now();
        let vouched = match now < from.expires + self.read().grace() {
            true => self.vouch(now, from.stamp, &from.scopes).await,
            false => Err(Reason::Expired),
        };
        if matches!(vouched, Err(Reason::Invalidated | Reason::Expired)) {
            local.remove::<V>(self.local_key());
        }
        (from.stamp.clock, _) = vouched?;
        local.confirm(place, from.stamp.clock);
        Ok(Found { value, is_current: now < from.refresh_at, from, source: Source::Local })
    }

    pub async fn find_stored<V: Payload>(&self) -> Result<Found<V>, Reason> {
        self.accept(self.open(self.ask_store().await)).await
    }

    #[inline]
    pub fn ask_store(&self) -> Getting {
        self.engine().entries.get(&self.id().digest)
    }

    /// This call's entry, from what the store held.
    #[inline]
    pub fn open(&self, slot: Result<Slot, Error>) -> Result<Entry, Reason> {
        let entry = match slot? {
            Slot::Empty => return Err(Reason::Absent),
            Slot::Foreign => return Err(Reason::Damaged),
            Slot::Bytes(bytes) => Entry::decode(bytes).map_err(|fault| match fault {
                Unreadable::Damaged => Reason::Damaged,
                Unreadable::UnknownFormat => Reason::UnknownFormat,
            })?,
        };
        if entry.label.guard != self.id().guard {
            return Err(Reason::Collision);
        }
        self.route().unfilled.filled();
        Ok(entry)
    }

    /// Applies the rule to a stored entry, decodes it, and keeps it in the local tier.
    pub async fn accept<V: Payload>(&self, entry: Stored) -> Result<Found<V>, Reason> {
        let entry = entry?;
        let (scopes, now) = (self.scopes_with(entry.scopes()), Moment::now());
        let vouched = self.vouch(now, entry.label.stamp, &scopes).await?;
        let from = self.provenance_of(&entry.label, scopes, vouched);
        let value = self.adopt(entry, &from)?;
        Ok(Found { value, is_current: now < from.refresh_at, from, source: Source::Store })
    }

    /// Accepts an entry that needs neither the ledger nor a refresh, and hands any other back.
    #[inline]
    pub fn accept_at_once<V: Payload>(&self, entry: Stored) -> Result<V, Stored> {
        let entry = entry.map_err(Err)?;
        let (scopes, now) = (self.scopes_with(entry.scopes()), Moment::now());
        let Some(Ok(vouched)) = self.vouch_by_mirror(now, entry.label.stamp, &scopes) else {
            return Err(Ok(entry));
        };
        let from = self.provenance_of(&entry.label, scopes, vouched);
        if now < from.refresh_at { self.adopt(entry, &from).map_err(Err) } else { Err(Ok(entry)) }
    }

    #[inline]
    fn adopt<V: Payload>(&self, entry: Entry, from: &Provenance) -> Result<V, Reason> {
        let result = entry.into_result().ok_or(Reason::Damaged)?;
        if self.local_tier().is_none() {
            return self.decode(result);
        }
        let value = self.decode::<V>(result.clone())?;
        self.keep(from, &result, || Ok(value.clone()));
        Ok(value)
    }

    #[inline]
    fn provenance_of(&self, label: &Label, scopes: Scopes, (clock, time): Vouched) -> Provenance {
        let expires = time.to_moment(label.stored_ms + label.ttl_ms);
        let stamp = Stamp { clock, ..label.stamp };
        self.provenance(stamp, scopes, expires, Duration::from_millis(label.ttl_ms))
    }

    #[inline]
    pub fn provenance(
        &self,
        stamp: Stamp,
        scopes: Scopes,
        expires: Moment,
        ttl: Duration,
    ) -> Provenance {
        // An entry that jitter or a predicate cut short must not be due as soon as it is stored.
        let ahead = self.read().rule.refresh_ahead;
        let refresh_at = if ahead.is_zero() { expires } else { expires - ahead.min(ttl / 8 * 7) };
        Provenance { stamp, scopes, refresh_at, expires }
    }

    /// Puts a result into the local tier. An invalidation may have arrived since it was
    /// checked, which is harmless: every hit applies the rule again.
    pub fn keep<V: Payload>(
        &self,
        from: &Provenance,
        encoded: &[u8],
        value: impl FnOnce() -> Result<V, Reason>,
    ) {
        let Some(local) = self.local_tier() else { return };
        let decoded = if TypeId::of::<V>() == TypeId::of::<Bytes>() {
            Ok(0)
        } else {
            wire::footprint(encoded)
        };
        if let (Ok(decoded), Ok(value)) = (decoded, value()) {
            // Decoded strings keep the entry's whole buffer alive, with its header and its handles.
            let buffer = encoded.len() + 160 + 8 * from.scopes.len();
            local.insert(self.local_key(), from.clone(), value, buffer + decoded);
        }
    }

    pub fn decode<V: Payload>(&self, result: Bytes) -> Result<V, Reason> {
        wire::decode(self.read().method.clone(), result).ok_or(Reason::Damaged)
    }
}
