//! Which server holds a key, and whether the ledger's server can be trusted.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use redis::InfoDict;
use tokio::sync::Notify;

use super::{
    Location,
    address::{Address, Deployment},
    discovery::Discovery,
    node::{Node, Timing, Via},
};
use crate::{Error, clock::Moment};

/// How long the topology's word on the ledger's primary holds.
///
/// A deposed primary may go on answering. Every process stops believing it within this time,
/// and a new epoch waits that out before it admits a result or lets a write through.
pub(super) const TRUST: Duration = Duration::from_secs(1);

/// How long the news of a failover may take to reach every sentinel or cluster node.
const NEWS: Duration = Duration::from_millis(500);

pub(super) const SLOTS: u16 = 16_384;

/// The Cluster slot of a key with no braces, or of a hash tag's content.
pub(super) fn slot(key: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(key) % SLOTS
}

pub(super) struct Routes {
    /// Each primary behind the last slot of a range that it serves, in slot order.
    pub ranges: Vec<(u16, Arc<Node>)>,
    /// The ledger's primary and when trust in it ends, or why there is none.
    pub ledger: Result<(Arc<Node>, Option<Moment>), Error>,
}

impl Routes {
    /// The server of the keys that hash like `tag`.
    #[inline]
    pub fn node(&self, tag: &[u8]) -> Result<&Arc<Node>, Error> {
        let at = match self.ranges.len() {
            0 | 1 => 0,
            _ => {
                let slot = slot(tag);
                self.ranges.partition_point(|(last, _)| *last < slot)
            }
        };
        let range = self.ranges.get(at).ok_or_else(|| Error::store("no Redis primary is known"))?;
        Ok(&range.1)
    }
}

pub(super) struct Topology {
    pub routes: ArcSwap<Routes>,
    /// Told of each change of `routes`.
    pub renewed: Notify,
    pub deployment: Deployment,
    pub timing: Timing,
}

impl Topology {
    pub async fn open(
        location: Location,
        ledger_slot: u16,
        timing: Timing,
    ) -> Result<Arc<Self>, Error> {
        let node = match location {
            Location::Pool(pool) => Node::of_users_pool(pool, timing.clone()),
            Location::Url(url) => {
                let address = Address::parse(&url)?;
                if address.deployment != Deployment::Single {
                    return Discovery::start(address, ledger_slot, timing).await;
                }
                let host = &address.hosts[0];
                Node::new(&format!("Redis at {host}"), address.server_pool(host)?, timing.clone())
            }
        };
        let node = Arc::new(node);
        let routes = Routes { ranges: vec![(SLOTS, node.clone())], ledger: Ok((node, None)) };
        Ok(Self::new(routes, Deployment::Single, timing))
    }

    pub fn new(routes: Routes, deployment: Deployment, timing: Timing) -> Arc<Self> {
        let routes = ArcSwap::from_pointee(routes);
        Arc::new(Self { routes, renewed: Notify::new(), deployment, timing })
    }

    pub fn is_cluster(&self) -> bool {
        self.deployment == Deployment::Cluster
    }

    /// How long an old primary may still be believed once a new one has started an epoch.
    pub fn handover(&self) -> Duration {
        if self.deployment == Deployment::Single { Duration::ZERO } else { TRUST + NEWS }
    }

    pub fn node(&self, tag: &[u8]) -> Result<Arc<Node>, Error> {
        self.routes.load().node(tag).cloned()
    }

    /// The ledger's server, if it is trusted now.
    pub fn ledger(&self) -> Result<Arc<Node>, Error> {
        let (node, until) = self.routes.load().ledger.clone()?;
        if until.is_some_and(|until| until <= Moment::now()) {
            return Err(Error::store(format!(
                "{} is not confirmed as the primary",
                node.dialer.name
            )));
        }
        Ok(node)
    }

    /// The ledger's server, once it is trusted. A renewal that is merely late is waited for, up
    /// to one timeout after the trust ran out; from then on calls fail at once.
    pub async fn await_ledger(&self, via: Via) -> Result<Arc<Node>, Error> {
        loop {
            let renewed = self.renewed.notified();
            let error = match self.ledger() {
                Ok(node) => return Ok(node),
                Err(error) => error,
            };
            let Ok((_, Some(until))) = self.routes.load().ledger else { return Err(error) };
            let left = (until + self.timing.limit(via)).since(Moment::now());
            if left.is_zero() || tokio::time::timeout(left, renewed).await.is_err() {
                return Err(error);
            }
        }
    }

    /// Checks, after a reply, that no other primary has been named. The trust may have run out
    /// meanwhile: the call, and any lease or hold that it brings, counts from before it was sent.
    pub fn confirm(&self, sender: &Arc<Node>) -> Result<(), Error> {
        match &self.routes.load().ledger {
            Ok((node, _)) if Arc::ptr_eq(node, sender) => Ok(()),
            _ => Err(Error::store(format!("{} is no longer the primary", sender.dialer.name))),
        }
    }

    /// Checks that the server is one that the cache can work with.
    pub async fn vet(&self) -> Result<(), Error> {
        let node = self.await_ledger(Via::Control).await?;
        let info: InfoDict = node.query(Via::Control, redis::cmd("INFO")).await?;
        let field = |name| info.get::<String>(name).unwrap_or_default();
        let version = field("redis_version");
        let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        let fault = if major.is_some_and(|major| major < 7) {
            format!("is version {version}; the cache needs Redis 7.0 or later")
        } else if [field("redis_mode"), field("server_mode")].contains(&"sentinel".to_owned()) {
            "is a sentinel; use a redis+sentinel:// URL".to_owned()
        } else if field("cluster_enabled") == "1" && !self.is_cluster() {
            "is a cluster node; use a redis+cluster:// URL".to_owned()
        } else if field("role") == "slave" && self.deployment == Deployment::Single {
            "is a replica; the cache needs the primary".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::setting(format!("{} {fault}", node.dialer.name)))
    }
}
