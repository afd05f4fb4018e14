//! Lets the callers of one key share a fetch inside a process.

#[cfg(not(test))]
use std::sync::{Mutex, MutexGuard};
use std::{
    any::Any,
    collections::HashMap,
    sync::{Arc, PoisonError},
    time::Duration,
};

use futures::{
    FutureExt,
    channel::oneshot,
    future::{Shared, WeakShared},
};
#[cfg(test)]
use shuttle::sync::{Mutex, MutexGuard};

use crate::clock::Moment;

/// How a fetch ended. A leader that is dropped sends nothing.
#[derive(Clone)]
pub(super) enum Landing {
    Result(Arc<dyn Any + Send + Sync>),
    /// It failed or cannot be shared, so each waiter makes its own call.
    Unshared,
}

type Receiver = oneshot::Receiver<Landing>;

struct Flight {
    began: Moment,
    landing: WeakShared<Receiver>,
    serial: u64,
}

/// The key's bytes, and whether the fetch is a background refresh.
type Key = (Box<[u8]>, bool);

#[derive(Default)]
pub(super) struct Flights(Mutex<Table>);

#[derive(Default)]
struct Table {
    flights: HashMap<Key, Flight, foldhash::fast::RandomState>,
    serial: u64,
}

pub(super) enum Seat<'a> {
    Leader(Leader<'a>),
    Waiter(Shared<Receiver>),
}

pub(super) struct Leader<'a> {
    flights: &'a Flights,
    key: Key,
    serial: u64,
    landing: Shared<Receiver>,
    sender: Option<oneshot::Sender<Landing>>,
}

impl Flights {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Joins the key's flight, or leads a new one if there is none younger than `patience`.
    ///
    /// A flight leaves the table before its waiters hear of it. So a waiter that joins again
    /// finds a flight that began after it first arrived, and may use that one's result as its own.
    pub fn join(&self, key: &[u8], background: bool, patience: Duration) -> Seat<'_> {
        let key = (key.into(), background);
        let now = Moment::now();
        let mut table = self.table();
        let current = table.flights.get(&key).filter(|flight| now < flight.began + patience);
        if let Some(landing) = current.and_then(|flight| flight.landing.upgrade()) {
            return Seat::Waiter(landing);
        }
        let (sender, landing) = oneshot::channel();
        let landing = landing.shared();
        table.serial += 1;
        let serial = table.serial;
        let flight = landing.downgrade().map(|landing| Flight { began: now, landing, serial });
        table.flights.extend(flight.map(|flight| (key.clone(), flight)));
        Seat::Leader(Leader { flights: self, key, serial, landing, sender: Some(sender) })
    }
}

impl Leader<'_> {
    fn leave(&self) {
        let mut table = self.flights.table();
        if table.flights.get(&self.key).is_some_and(|flight| flight.serial == self.serial) {
            table.flights.remove(&self.key);
        }
    }

    /// Ends the flight. `landing` is made only if somebody waits for it.
    pub fn land(mut self, landing: impl FnOnce() -> Landing) {
        self.leave();
        if let Some(sender) = self.sender.take().filter(|_| self.landing.strong_count() != Some(1))
        {
            let _ = sender.send(landing());
        }
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        if self.sender.is_some() {
            self.leave();
        }
    }
}

#[cfg(test)]
mod races {
    use shuttle::{
        Runner,
        future::block_on,
        scheduler::RandomScheduler,
        sync::atomic::{AtomicU64, Ordering::SeqCst},
        thread,
    };

    use super::*;

    /// Each caller first writes. A result that it takes from its second flight must show that
    /// write, and no caller may be left waiting, even when a leader is dropped.
    #[test]
    fn a_second_flight_began_after_its_waiter_arrived() {
        let call = |flights: &Flights, data: &AtomicU64, gives_up: bool| {
            let written = data.fetch_add(1, SeqCst) + 1;
            for began_later in (0..).map(|round| round > 0) {
                match flights.join(b"key", false, Duration::MAX) {
                    Seat::Leader(_) if gives_up => return,
                    Seat::Leader(leader) => {
                        let fetched = data.load(SeqCst);
                        return leader.land(|| Landing::Result(Arc::new(fetched)));
                    }
                    Seat::Waiter(landing) => {
                        if let (Ok(Landing::Result(shared)), true) =
                            (block_on(landing), began_later)
                        {
                            return assert!(*shared.downcast_ref::<u64>().unwrap() >= written);
                        }
                    }
                }
            }
        };
        Runner::new(RandomScheduler::new_from_seed(1, 5000), Default::default()).run(move || {
            let (flights, data) = (Flights::default(), AtomicU64::new(0));
            thread::scope(|threads| {
                for caller in 0..4 {
                    let (flights, data) = (&flights, &data);
                    threads.spawn(move || call(flights, data, caller == 0));
                }
            });
            assert!(flights.table().flights.is_empty());
        });
    }
}
