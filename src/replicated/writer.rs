//! Commits a transaction once, and finds out whether it did when the reply is lost.
//!
//! Each transaction also advances a znode that only its writer uses, from a version that it
//! names. After a lost reply the writer tries to advance that version itself. One of the two
//! wins: either the transaction was applied, or it never can be.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;
use zookeeper_client::{self as zk, MultiWriteError};

use super::{Error, follower::Shared};
use crate::{clock::Moment, store::zookeeper::envelope::MAX_REQUEST_BYTES};

/// How long a writer tries to learn what became of a transaction.
const INQUIRY: Duration = Duration::from_secs(30);

/// What an operation takes in a request beyond its path and its data, at most.
const OVERHEAD: usize = 48;

const APPLIED: &[u8] = b"applied";

pub(super) enum Operation {
    Create(String, Vec<u8>),
    Set(String, Vec<u8>, Option<i32>),
    Delete(String, Option<i32>),
}

/// The znodes that no write is using, with their versions. A write that is cancelled does not
/// return its own.
#[derive(Default)]
pub(super) struct Writers(Mutex<Vec<(String, i32)>>);

impl Writers {
    /// False if it was not applied and never will be, so that the caller can start again.
    pub async fn commit(&self, shared: &Shared, operations: &[Operation]) -> Result<bool, Error> {
        let size = |operation: &Operation| match operation {
            Operation::Create(path, data) | Operation::Set(path, data, _) => {
                path.len() + data.len()
            }
            Operation::Delete(path, _) => path.len(),
        };
        let bytes = operations.iter().map(|operation| size(operation) + OVERHEAD).sum();
        if bytes > MAX_REQUEST_BYTES {
            return Err(Error::TooLarge { bytes, limit: MAX_REQUEST_BYTES });
        }
        let failed = |error: zk::Error| Error::from(shared.link.explain(&error));
        let session = shared.link.session().map_err(failed)?;
        let idle = self.0.lock().pop();
        let (own, version) = match idle {
            Some(idle) => idle,
            None => {
                let own = format!("{}/{:x}", shared.paths.writers, fastrand::u128(..));
                session.make(&own).await.map_err(failed)?;
                (own, 0)
            }
        };
        let (mut all, options) = (session.client.new_multi_writer(), session.persistent());
        all.add_set_data(&own, APPLIED, Some(version)).map_err(failed)?;
        for operation in operations {
            match operation {
                Operation::Create(path, data) => all.add_create(path, data, &options),
                Operation::Set(path, data, version) => all.add_set_data(path, data, *version),
                Operation::Delete(path, version) => all.add_delete(path, *version),
            }
            .map_err(failed)?;
        }
        let (result, version) = match session.call(all.commit()).await {
            Ok(_) => (Ok(true), version + 1),
            // The znode was swept while it lay idle, or a restore has put it back.
            Err(MultiWriteError::OperationFailed {
                index: 0,
                source: zk::Error::NoNode | zk::Error::BadVersion,
            }) => {
                return Ok(false);
            }
            Err(MultiWriteError::OperationFailed { source, .. }) => match source {
                zk::Error::BadVersion | zk::Error::NodeExists => (Ok(false), version),
                zk::Error::NoNode => {
                    // An operator may have removed the whole tree.
                    let _ = session.make(&shared.paths.objects).await;
                    (Ok(false), version)
                }
                other => (Err(failed(other)), version),
            },
            Err(MultiWriteError::RequestFailed { .. }) => {
                (Ok(inquire(shared, &own, version).await?), version + 1)
            }
        };
        if version < 1 << 30 {
            self.0.lock().push((own, version));
        }
        result
    }
}

/// Whether the transaction that named `version` was applied.
async fn inquire(shared: &Shared, own: &str, version: i32) -> Result<bool, Error> {
    let began = Moment::now();
    loop {
        match fence(shared, own, version).await {
            Ok(applied) => return Ok(applied),
            Err(error) if error == zk::Error::NoNode || began.elapsed() > INQUIRY => {
                return Err(Error::OutcomeUnknown);
            }
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn fence(shared: &Shared, own: &str, version: i32) -> Result<bool, zk::Error> {
    let session = shared.link.session()?;
    match session.call(session.client.set_data(own, b"fenced", Some(version))).await {
        // An earlier fence may have won, with its own reply lost.
        Err(zk::Error::BadVersion) => {
            Ok(session.call(session.client.get_data(own)).await?.0 == APPLIED)
        }
        fenced => fenced.map(|_| false),
    }
}
