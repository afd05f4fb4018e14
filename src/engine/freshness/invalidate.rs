//! Invalidation with no hold: of data that has already changed.

use std::{sync::Arc, time::Duration};

use super::{Certainty, holds::persist};
use crate::{
    Error, ErrorKind, Scope,
    engine::{Engine, Freshness},
    key::{ScopeId, Scopes},
    limits::MAX_TAGS,
    store::Receipt,
};

/// Scopes that must reach the ledger. Dropping this unpaid, as a cancellation does, queues them.
pub(crate) struct Debt<'a> {
    engine: &'a Engine,
    pub scopes: Scopes,
    pub certainty: Certainty,
}

impl Debt<'_> {
    pub fn paid(mut self) {
        self.scopes.clear();
    }

    /// The caller is about to be told that its write is done.
    pub fn overdue(self) {
        self.engine.backlog.push_overdue(&self.scopes);
        self.paid();
    }
}

impl Drop for Debt<'_> {
    fn drop(&mut self) {
        if !self.scopes.is_empty() {
            self.engine.backlog.push(&self.scopes, self.certainty);
        }
    }
}

impl Engine {
    pub(in crate::engine) fn owe(&self, scopes: Scopes, certainty: Certainty) -> Debt<'_> {
        Debt { engine: self, scopes, certainty }
    }

    /// Records any number of scopes, in bounded steps. The last receipt covers them all: if it
    /// is of a later epoch than the others, nothing from before it is fresh.
    pub(in crate::engine) async fn record(
        &self,
        scopes: &[ScopeId],
    ) -> Result<Option<Receipt>, Error> {
        let mut last = None;
        for step in scopes.chunks(MAX_TAGS) {
            last = Some(match self.settings.freshness {
                Freshness::Strict => persist(|| self.ledger.record(step)).await?,
                Freshness::Eventual => self.ledger.record(step).await?,
            });
        }
        Ok(last)
    }

    pub async fn invalidate(self: &Arc<Self>, scopes: &[Scope]) -> Result<(), Error> {
        let debt = self.owe(scopes.iter().map(Scope::id).collect(), Certainty::Committed);
        match (self.record(&debt.scopes).await, self.settings.freshness) {
            (Ok(receipt), freshness) => {
                debt.paid();
                let Some(receipt) = receipt else { return Ok(()) };
                self.sweep_later(scopes.iter().map(Scope::target), receipt.head.stamp);
                match freshness {
                    Freshness::Strict => self.await_readers(receipt).await,
                    Freshness::Eventual => self.reader.catch_up(),
                }
                Ok(())
            }
            (Err(error), freshness) => {
                debt.overdue();
                let pending =
                    error.causing(ErrorKind::InvalidationPending, "the invalidation is pending");
                if freshness == Freshness::Strict { Err(pending) } else { Ok(()) }
            }
        }
    }

    pub async fn switch(
        self: &Arc<Self>,
        service: &str,
        method: &str,
        on: bool,
    ) -> Result<(), Error> {
        let receipt = persist(|| self.ledger.switch(ScopeId::method(service, method), on)).await?;
        self.sweep_later([Scope::method(service, method).target()], receipt.head.stamp);
        self.await_readers(receipt).await;
        self.refresh_roster().await
    }

    pub async fn ready(&self) {
        self.reader.touch();
        loop {
            let admits =
                self.ledger.probe(&[ScopeId::NAMESPACE]).await.is_ok_and(|standing| !standing.held);
            if admits && self.refresh_roster().await.is_ok() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
