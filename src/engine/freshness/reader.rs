//! Keeps the mirror current and the lease alive for as long as calls use them.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use futures::future::{BoxFuture, FutureExt};
use tokio::{
    sync::{Mutex, Notify},
    time::sleep,
};

use super::mirror::{Mirror, Verdict};
use crate::{
    clock::Moment,
    engine::Engine,
    key::ScopeId,
    store::{LEASE, Page, Stamp},
};

const RENEWAL: Duration = Duration::from_millis(LEASE.as_millis() as u64 / 3);

/// A process that reads nothing for this long, or up to twice this, deregisters.
const IDLE: Duration = Duration::from_secs(5);

pub(crate) struct Reader {
    mirror: Mirror,
    used: AtomicBool,
    sync_now: Notify,
    lapses: AtomicU64,
    /// Held across each `sync`, so that none can renew the lease after a deregistration.
    presence: Mutex<Presence>,
}

#[derive(PartialEq)]
enum Presence {
    Away,
    /// Under an id that no earlier stay used. A `leave` that timed out may still reach the
    /// ledger, and must not deregister a reader that has a lease again.
    Registered(u64),
    Stopped,
}

impl Reader {
    pub fn new() -> Self {
        Self {
            mirror: Mirror::new(),
            used: AtomicBool::new(false),
            sync_now: Notify::new(),
            lapses: AtomicU64::new(0),
            presence: Mutex::new(Presence::Away),
        }
    }

    /// Says that a lease is wanted.
    #[inline]
    pub fn touch(&self) {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
            self.sync_now.notify_one();
        }
    }

    #[inline]
    pub fn judge(&self, now: Moment, stamp: Stamp, scopes: &[ScopeId]) -> Verdict {
        self.mirror.judge(now, stamp, scopes)
    }

    /// After a write that did not wait for this reader: calls ask the ledger until the mirror
    /// is sure to show it.
    pub fn catch_up(&self) {
        self.mirror.distrust(Moment::now());
        self.sync_now.notify_one();
    }

    pub fn lapses(&self) -> u64 {
        self.lapses.load(Relaxed)
    }
}

/// What the loop remembers from one `sync` to the next.
#[derive(Default)]
struct Pulse<'a> {
    sent: Moment,
    pace: Duration,
    /// When the last lease was asked for, until its end has been counted.
    leased: Option<Moment>,
    /// Kept across syncs, since cancelling a wait costs a connection.
    listening: Option<(u64, BoxFuture<'a, Option<Page>>)>,
}

impl Engine {
    pub(in crate::engine) async fn keep_lease(&self) {
        loop {
            while !self.reader.used.swap(false, Relaxed) {
                self.deregister(Presence::Away).await;
                self.reader.sync_now.notified().await;
            }
            let mut pulse = Pulse::default();
            let mut review = Moment::now() + IDLE;
            loop {
                let Some(is_settled) = self.sync(&mut pulse).await else { return };
                // A timer cannot keep a shorter pace, and few readers need none.
                let is_paced = pulse.pace >= Duration::from_millis(2);
                if is_paced {
                    (pulse.sent + pulse.pace.min(RENEWAL)).reached().await;
                }
                // A paced reader first takes the changes from the wake-ups, so that one `sync`
                // acknowledges them. Learning of them from a `sync` would take a second turn.
                let renewal = pulse.sent + RENEWAL;
                if is_settled {
                    self.rest(&mut pulse, renewal).await;
                } else if is_paced {
                    let soon = Moment::now() + pulse.pace / 4;
                    self.rest(&mut pulse, soon.min(renewal)).await;
                }
                if review < Moment::now() {
                    if !self.reader.used.swap(false, Relaxed) {
                        break;
                    }
                    review = Moment::now() + IDLE;
                }
            }
        }
    }

    /// True if everything that the ledger knows is acknowledged; `None` once stopped.
    async fn sync(&self, pulse: &mut Pulse<'_>) -> Option<bool> {
        let Reader { mirror, presence, lapses, .. } = &self.reader;
        let mut presence = presence.lock().await;
        let id = match *presence {
            Presence::Away => fastrand::u64(..),
            Presence::Registered(id) => id,
            Presence::Stopped => return None,
        };
        *presence = Presence::Registered(id);
        let acknowledged = mirror.applied();
        pulse.sent = Moment::now();
        let reply = self.ledger.sync(id, acknowledged).await;
        if pulse.leased.take_if(|leased| leased.elapsed() > LEASE).is_some() {
            lapses.fetch_add(1, Relaxed);
            let namespace = self.settings.namespace.clone();
            metrics::counter!("thrift_cache_lease_lapses_total", "namespace" => namespace)
                .increment(1);
        }
        let Ok(synced) = reply else {
            pulse.pace = RENEWAL;
            return Some(false);
        };
        mirror.synced(pulse.sent, &synced);
        self.roster.notice(synced.head);
        let complete = synced.page.to == synced.head.stamp.clock;
        pulse.pace = if complete { synced.pace } else { Duration::ZERO };
        pulse.leased = Some(pulse.sent).filter(|_| complete);
        Some(synced.head.stamp == acknowledged)
    }

    /// Waits for something to acknowledge, up to `deadline`.
    async fn rest<'a>(&'a self, pulse: &mut Pulse<'a>, deadline: Moment) {
        let mirror = &self.reader.mirror;
        let mut deadline = std::pin::pin!(deadline.reached());
        loop {
            let applied = mirror.applied();
            pulse.listening.take_if(|(epoch, _)| *epoch != applied.epoch);
            let (_, wake_up) = pulse
                .listening
                .get_or_insert_with(|| (applied.epoch, self.wake_up(applied).boxed()));
            let page = tokio::select! {
                biased;
                page = wake_up => page,
                () = self.reader.sync_now.notified() => return,
                () = &mut deadline => return,
            };
            pulse.listening = None;
            if let Some(page) =
                page.filter(|page| !applied.reaches(Stamp { clock: page.to, ..page.from }))
            {
                return mirror.apply(&page);
            }
        }
    }

    async fn wake_up(&self, applied: Stamp) -> Option<Page> {
        let woken = self.ledger.next_change(applied).await;
        if woken.is_err() {
            sleep(LEASE).await;
        }
        woken.ok().flatten()
    }

    /// Drops the lease and then deregisters: in the other order a writer would stop waiting for
    /// a reader that still serves.
    async fn deregister(&self, then: Presence) {
        let mut presence = self.reader.presence.lock().await;
        self.reader.mirror.drop_lease();
        if let Presence::Registered(id) = *presence {
            let _ = self.ledger.leave(id).await;
        }
        if *presence != Presence::Stopped {
            *presence = then;
        }
    }

    /// From now on every hit asks the ledger, and no writer waits for this process.
    pub async fn stop_reading(&self) {
        self.deregister(Presence::Stopped).await;
    }
}
