//! The Redis back end: one server, Sentinel or Cluster.

mod address;
mod batch;
mod discovery;
mod entries;
mod lane;
mod ledger;
mod node;
mod script;
mod topology;

use std::{sync::Arc, time::Duration};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::runtime::Handle;

use self::topology::Topology;
pub(crate) use self::{entries::RedisEntries, ledger::RedisLedger};
use crate::{Error, ErrorKind};

/// Where Redis is.
pub(crate) enum Location {
    Url(String),
    Pool(deadpool_redis::Pool),
}

/// The connections of one namespace.
pub(crate) struct Redis {
    topology: Arc<Topology>,
    /// The namespace, escaped so that it cannot open a hash tag or act as a pattern.
    name: String,
}

impl Redis {
    /// Fails only on a setting that waiting will not mend. A Redis that is down is no error.
    pub async fn open(
        location: Location,
        namespace: &str,
        timeout: Duration,
        background: &Handle,
    ) -> Result<Self, Error> {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
        let name = utf8_percent_encode(namespace, ESCAPED).to_string();
        let timing = node::Timing::new(timeout, background.clone());
        let topology = Topology::open(location, topology::slot(name.as_bytes()), timing).await?;
        tolerate_outage(topology.vet().await)?;
        Ok(Self { topology, name })
    }

    pub async fn entries(&self) -> Result<RedisEntries, Error> {
        let entries = RedisEntries::new(self.topology.clone(), &self.name);
        tolerate_outage(entries.vet().await)?;
        Ok(entries)
    }

    pub async fn ledger(&self) -> Result<RedisLedger, Error> {
        let ledger = RedisLedger::new(self.topology.clone(), &self.name);
        tolerate_outage(ledger.vet().await)?;
        Ok(ledger)
    }
}

/// The lanes have logged an outage already, and go on trying.
fn tolerate_outage(result: Result<(), Error>) -> Result<(), Error> {
    result.or_else(|error| if error.kind() == ErrorKind::Setting { Err(error) } else { Ok(()) })
}
