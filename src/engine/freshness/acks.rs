//! A writer's wait for the readers.

use std::sync::Arc;

use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::{
    clock::Moment,
    engine::Engine,
    store::{LEASE, Receipt, Stamp},
};

#[derive(Default)]
pub(crate) struct Acks {
    /// Every registered reader has applied the changes up to here.
    applied: watch::Sender<Stamp>,
    wanted: Notify,
}

impl Acks {
    fn learn(&self, applied: Stamp) {
        self.applied.send_if_modified(|known| {
            let is_news = !known.reaches(applied);
            if is_news {
                *known = applied;
            }
            is_news
        });
    }
}

impl Engine {
    /// Returns once no process can serve what `receipt`, which has just arrived, invalidated.
    ///
    /// One lease on this process's own clock is enough whatever else happens: every lease from
    /// before the change has then run out. Acknowledgements only shorten the wait.
    pub(in crate::engine) async fn await_readers(self: &Arc<Self>, receipt: Receipt) {
        let received = Moment::now();
        let Receipt { head, acked, unsettled } = receipt;
        if acked < head.stamp.clock {
            let mut applied = self.acks.applied.subscribe();
            self.acks.learn(Stamp { clock: acked, ..head.stamp });
            self.acks.wanted.notify_one();
            tokio::select! {
                biased;
                _ = applied.wait_for(|applied| applied.reaches(head.stamp)) => {}
                () = (received + LEASE).reached() => {
                    let engine = self.clone();
                    self.background.spawn(async move { engine.ledger.evict(head).await });
                }
            }
        }
        // Readers of an earlier epoch are not registered in this one.
        (received + unsettled).reached().await;
        let namespace = self.settings.namespace.clone();
        metrics::histogram!("thrift_cache_write_wait_seconds", "namespace" => namespace)
            .record(received.elapsed());
    }

    pub(in crate::engine) async fn follow_acks(&self) {
        let Acks { applied, wanted } = &self.acks;
        loop {
            if applied.receiver_count() == 0 {
                wanted.notified().await;
            }
            let known = *applied.borrow();
            // A wait within an epoch that has ended would outlast the next writes.
            let new_epoch = async {
                while applied.borrow().epoch == known.epoch {
                    wanted.notified().await;
                }
            };
            tokio::select! {
                heard = self.ledger.next_ack(known) => match heard {
                    Ok(heard) => heard.into_iter().for_each(|heard| self.acks.learn(heard)),
                    Err(_) => sleep(LEASE / 4).await,
                },
                () = new_epoch => {}
            }
        }
    }
}
