//! The registered readers: one znode each, whose name is its acknowledgement.
//!
//! A reader registers and then reads the log; a writer appends and then lists the readers. So a
//! reader that a writer does not find has the change before it has a lease.
//!
//! The znodes are not ephemeral, because a session can end while its lease lasts.

use futures::future::join_all;
use zookeeper_client::{self as zk, MultiWriteResult, Stat};

use super::{Session, tree::Tree};
use crate::{
    clock::Moment,
    store::{LEASE, Stamp},
};

/// The clock that all of `readers` have applied. `head` must be from before they were listed.
pub(super) fn least_ack(readers: &[String], head: Stamp) -> u64 {
    let ack = |name: &String| {
        let mut fields = name.split('-').map(|field| u64::from_str_radix(field, 16).ok());
        let (epoch, clock) = (fields.next()??, fields.next()??);
        (epoch == head.epoch).then_some(clock)
    };
    readers.iter().map(|name| ack(name).unwrap_or(0)).min().unwrap_or(head.clock)
}

/// This process's znode.
#[derive(Default)]
pub(super) struct Registration {
    current: Option<(String, Stamp)>,
    /// Znodes that a request with no reply may have left.
    strays: Vec<String>,
}

impl Registration {
    /// Acknowledges `applied` in one write. A renewal keeps the name, and so wakes no writer.
    pub async fn renew(
        &mut self,
        session: &Session,
        tree: &Tree,
        reader: u64,
        applied: Stamp,
    ) -> Result<Stat, zk::Error> {
        let client = &session.client;
        if let Some((path, _)) = self.current.as_ref().filter(|(_, acked)| *acked == applied) {
            match session.call(client.set_data(path, &[], None)).await {
                Err(zk::Error::NoNode) => self.current = None,
                renewed => return renewed,
            }
        }
        loop {
            // No name comes back, so a late eviction cannot hit a later registration.
            let (Stamp { epoch, clock }, nonce) = (applied, fastrand::u64(..));
            let path = format!("{}/{epoch:x}-{clock:x}-{reader:x}-{nonce:x}", tree.readers);
            let mut rename = client.new_multi_writer();
            rename.add_create(&path, &[], &session.persistent())?;
            let old = self.current.take().map(|(old, _)| old);
            old.iter().try_for_each(|old| rename.add_delete(old, None))?;
            rename.add_set_data(&tree.pulse, &[], None)?;
            match session.call(rename.commit()).await.map(|mut results| results.pop()) {
                Ok(Some(MultiWriteResult::SetData { stat })) => {
                    self.current = Some((path, applied));
                    self.strays.drain(..).for_each(|stray| drop(client.delete(&stray, None)));
                    return Ok(stat);
                }
                Ok(_) => return Err(zk::Error::UnexpectedError("a write has no result".into())),
                Err(zk::MultiWriteError::OperationFailed { index: 1, .. }) if old.is_some() => {}
                Err(error) => {
                    // Eviction takes care of any earlier ones.
                    self.strays = old.into_iter().chain([path]).collect();
                    return Err(error.into());
                }
            }
        }
    }

    pub async fn leave(&mut self, session: &Session) {
        for path in self.strays.drain(..).chain(self.current.take().map(|(path, _)| path)) {
            let _ = session.call(session.client.delete(&path, None)).await;
        }
    }
}

/// Deletes the readers whose znodes stay as they are for a whole lease on this process's clock.
pub(super) async fn evict_silent(session: &Session, tree: &Tree) -> Result<(), zk::Error> {
    let path = |name| format!("{}/{name}", tree.readers);
    let mut paths: Vec<_> = session.children(&tree.readers).await?.into_iter().map(path).collect();
    paths.truncate(1024);
    let before = session.read(&paths).await?;
    (Moment::now() + LEASE).reached().await;
    let after = session.read(&paths).await?;
    let silent = paths.iter().zip(before).zip(after).filter_map(|((path, before), after)| {
        let version = before?.1.version;
        (after?.1.version == version).then(|| session.client.delete(path, Some(version)))
    });
    join_all(silent.map(|deletion| session.call(deletion))).await;
    Ok(())
}
