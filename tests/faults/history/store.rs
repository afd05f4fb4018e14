//! The servers behind one run's cache.

use harness::{
    ms,
    redis::Redis,
    relay::Relay,
    topologies::{Cluster, Sentinel},
};

use super::NAMESPACE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deployment {
    Single,
    Sentinel,
    Cluster,
}

pub enum Store {
    Single(Box<Redis>),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Store {
    pub fn start(deployment: Deployment) -> Self {
        match deployment {
            Deployment::Single => Self::Single(Redis::start().into()),
            Deployment::Sentinel => Self::Sentinel(Sentinel::start(ms(2000))),
            Deployment::Cluster => Self::Cluster(Cluster::start(ms(2000))),
        }
    }

    pub fn redis_url(&self) -> Option<String> {
        match self {
            Self::Single(redis) => Some(redis.url()),
            Self::Sentinel(sentinel) => Some(sentinel.url()),
            Self::Cluster(cluster) => Some(cluster.url()),
        }
    }

    pub fn zookeeper_url(&self) -> Option<String> {
        None
    }

    pub fn relay(&self) -> Option<Relay> {
        match self {
            Self::Single(redis) => Some(Relay::to(redis.port)),
            _ => None,
        }
    }

    /// The Redis that has the ledger's keys.
    pub fn primary(&mut self) -> &mut Redis {
        match self {
            Self::Single(redis) => redis,
            Self::Sentinel(sentinel) => {
                let primary = sentinel.primary();
                &mut sentinel.servers[primary]
            }
            Self::Cluster(cluster) => {
                let primary = cluster.owner(ledger_slot(cluster));
                &mut cluster.nodes[primary]
            }
        }
    }

    /// Waits until it could stand the next fault.
    pub fn settle(&self) {
        match self {
            Self::Sentinel(sentinel) => sentinel.settle(),
            Self::Cluster(cluster) => cluster.settle(),
            _ => {}
        }
    }
}

pub fn ledger_slot(cluster: &Cluster) -> u16 {
    cluster.slot(NAMESPACE.as_bytes())
}
