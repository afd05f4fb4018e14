//! The holds of this process's writes, which are extended for as long as the writes run.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    Error,
    clock::Moment,
    engine::Engine,
    key::Scopes,
    store::{HOLD, Receipt, Stamp},
};

const TICK: Duration = Duration::from_millis(250);

/// Allows for clocks that run at slightly different rates.
const MARGIN: Duration = Duration::from_millis(100);

/// The pauses before each try. They ride out a reconnection or a moving slot, not an outage.
const RETRIES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(130)];

#[derive(Default)]
pub(crate) struct Holds {
    live: Mutex<HashMap<u64, Hold>>,
    serial: AtomicU64,
}

#[derive(Clone)]
struct Hold {
    id: Stamp,
    scopes: Scopes,
    /// When the request that last set its deadline was sent.
    renewed: Moment,
    /// Whether there was a time at which its scopes were not held.
    broken: bool,
}

/// A write's hold. Dropping this only stops the extensions: the commit may still be on its way,
/// so the hold is left to expire.
pub(crate) struct Held<'a> {
    engine: &'a Arc<Engine>,
    serial: u64,
    /// Until the handler starts, nothing can have been written.
    pub started: bool,
}

impl Engine {
    pub(in crate::engine) async fn hold<'a>(
        self: &'a Arc<Self>,
        scopes: &Scopes,
    ) -> Result<(Held<'a>, Receipt), Error> {
        let (renewed, receipt) =
            persist(|| async { Ok((Moment::now(), self.ledger.hold(scopes).await?)) }).await?;
        let serial = self.holds.serial.fetch_add(1, Relaxed);
        let hold = Hold { id: receipt.head.stamp, scopes: scopes.clone(), renewed, broken: false };
        self.holds.live.lock().insert(serial, hold);
        Ok((Held { engine: self, serial, started: false }, receipt))
    }

    pub(in crate::engine) async fn keep_holds(&self) {
        loop {
            sleep(TICK).await;
            let due: Vec<_> = {
                let live = self.holds.live.lock();
                let due = live.iter().filter(|(_, hold)| hold.renewed.elapsed() >= TICK);
                due.map(|(serial, hold)| (*serial, hold.clone())).collect()
            };
            join_all(due.into_iter().map(|(serial, hold)| self.renew(serial, hold))).await;
        }
    }

    async fn renew(&self, serial: u64, mut hold: Hold) -> Result<(), Error> {
        hold.renewed = Moment::now();
        if !self.ledger.extend(hold.id).await? {
            // The write may have just released it.
            if !self.holds.live.lock().contains_key(&serial) {
                return Ok(());
            }
            hold.broken = true;
            hold.id = self.ledger.hold(&hold.scopes).await?.head.stamp;
        }
        self.holds.live.lock().entry(serial).and_modify(|live| *live = hold);
        Ok(())
    }
}

/// Tries again after a quick failure. One that took a timeout has had its chance.
pub(super) async fn persist<T, F: Future<Output = Result<T, Error>>>(
    attempt: impl Fn() -> F,
) -> Result<T, Error> {
    let began = Moment::now();
    let mut result = attempt().await;
    for pause in RETRIES {
        if result.is_ok() || began.elapsed() > TICK {
            break;
        }
        sleep(pause).await;
        result = attempt().await;
    }
    result
}

impl Held<'_> {
    /// Ends the hold after the handler has finished, and records `unheld` scopes beside it.
    /// Returns once nothing stale can be served, with the receipt if the ledger answered.
    pub async fn release(self, unheld: &Scopes) -> Result<Option<Receipt>, Error> {
        let (engine, finished) = (self.engine, Moment::now());
        let Some(hold) = engine.holds.live.lock().remove(&self.serial) else { return Ok(None) };
        let scopes = [&hold.scopes[..], unheld].concat();
        // The readers have waited out the held scopes already, unless the hold had a gap.
        let covered = unheld.is_empty() && !hold.broken;
        // Once this policy has lapsed, another may store results that these scopes do not reach.
        let in_time = finished + MARGIN < (hold.renewed + HOLD).min(engine.roster.live_until());
        match persist(|| engine.ledger.release(hold.id, &scopes, !covered)).await {
            Ok((receipt, intact)) => {
                if !(covered && intact) {
                    engine.await_readers(receipt).await;
                }
                Ok(Some(receipt))
            }
            // The hold outlasts the commit, and its expiry will record the scopes. If the ledger
            // has lost it, the new epoch's own hold lasts longer still.
            Err(_) if covered && in_time => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let hold = self.engine.holds.live.lock().remove(&self.serial);
        if let Some(hold) = hold.filter(|_| !self.started) {
            let engine = self.engine.clone();
            self.engine
                .background
                .spawn(async move { engine.ledger.release(hold.id, &hold.scopes, false).await });
        }
    }
}
