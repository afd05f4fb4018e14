//! Housekeeping that nothing waits for: it frees memory and reports.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::Engine;
use crate::{key::ScopeId, policy::Target, store::Stamp};

const PERIOD: Duration = Duration::from_secs(1);

/// On ZooKeeper, reading the ledger's size costs a write.
const LEDGER_STATS_EVERY: u64 = 10;

/// Lets a burst of invalidations of one method end in one sweep.
const SWEEP_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Janitor {
    /// Each invalidated method, with its latest invalidation.
    due: Mutex<HashMap<ScopeId, Stamp>>,
    work: Notify,
}

impl Engine {
    /// Has the entries of every method within `targets` freed.
    pub(super) fn sweep_later<'a>(
        &self,
        targets: impl IntoIterator<Item = &'a Target>,
        invalidated: Stamp,
    ) {
        for target in targets {
            let methods = match target {
                Target::Tag(_) | Target::Key(_) => continue,
                Target::Method(service, method) => vec![(service.clone(), method.clone())],
                Target::Namespace | Target::Service(_) => self.roster.methods(),
            };
            let covered = methods.iter().filter(|(service, method)| target.covers(service, method));
            let due =
                covered.map(|(service, method)| (ScopeId::method(service, method), invalidated));
            self.janitor.due.lock().extend(due);
            self.janitor.work.notify_one();
        }
    }

    pub(super) async fn sweep(&self) {
        loop {
            self.janitor.work.notified().await;
            sleep(SWEEP_PAUSE).await;
            self.sweep_now().await;
        }
    }

    pub async fn sweep_now(&self) {
        let due = std::mem::take(&mut *self.janitor.due.lock());
        for (method, invalidated) in due {
            if let Err(error) = self.entries.sweep(method, invalidated).await {
                tracing::debug!(%error, "a sweep stopped; its entries will expire instead");
            }
        }
    }

    pub(super) async fn prune(&self) {
        loop {
            sleep(PERIOD).await;
            for method in self.roster.filled_methods() {
                if let Err(error) = self.entries.prune(method).await {
                    tracing::debug!(%error, "an index was not pruned");
                }
            }
        }
    }

    pub(super) async fn export_metrics(&self) {
        let namespace = [("namespace", self.settings.namespace.clone())];
        for tick in 0_u64.. {
            sleep(PERIOD).await;
            self.counters.export(&self.settings.namespace);
            metrics::gauge!("thrift_cache_local_bytes", &namespace)
                .set(self.settings.local.bytes() as f64);
            metrics::gauge!("thrift_cache_pending_invalidations", &namespace)
                .set(self.backlog.len() as f64);
            if tick % LEDGER_STATS_EVERY == 0
                && !self.roster.filled_methods().is_empty()
                && let Ok(ledger) = self.ledger.stats().await
            {
                metrics::gauge!("thrift_cache_ledger_reach_seconds", &namespace)
                    .set(ledger.reach_ms as f64 / 1e3);
                metrics::gauge!("thrift_cache_ledger_readers", &namespace)
                    .set(ledger.readers as f64);
            }
        }
    }
}
