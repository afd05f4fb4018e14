//! The servers behind one run's cache.

#[cfg(feature = "zookeeper")]
use harness::zookeeper::Ensemble;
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
    /// The ledger in ZooKeeper, and entries in one Redis.
    #[cfg(feature = "zookeeper")]
    ZooKeeper,
    /// The ledger in ZooKeeper, and only local tiers.
    #[cfg(feature = "zookeeper")]
    ZooKeeperAlone,
}

pub enum Store {
    Single(Box<Redis>),
    Sentinel(Sentinel),
    Cluster(Cluster),
    #[cfg(feature = "zookeeper")]
    ZooKeeper(Ensemble, Option<Box<Redis>>),
}

pub struct Route {
    pub redis: Option<String>,
    pub zookeeper: Option<String>,
    pub relays: Vec<Relay>,
}

impl Store {
    pub fn start(deployment: Deployment) -> Self {
        match deployment {
            Deployment::Single => Self::Single(Redis::start().into()),
            Deployment::Sentinel => Self::Sentinel(Sentinel::start(ms(2000))),
            Deployment::Cluster => Self::Cluster(Cluster::start(ms(2000))),
            #[cfg(feature = "zookeeper")]
            Deployment::ZooKeeper => {
                Self::ZooKeeper(Ensemble::start(), Some(Redis::start().into()))
            }
            #[cfg(feature = "zookeeper")]
            Deployment::ZooKeeperAlone => Self::ZooKeeper(Ensemble::start(), None),
        }
    }

    fn redis_url(&self) -> Option<String> {
        match self {
            Self::Single(redis) => Some(redis.url()),
            Self::Sentinel(sentinel) => Some(sentinel.url()),
            Self::Cluster(cluster) => Some(cluster.url()),
            #[cfg(feature = "zookeeper")]
            Self::ZooKeeper(_, redis) => redis.as_deref().map(Redis::url),
        }
    }

    /// How one more process reaches the store. Its way to the ledger is through relays of its
    /// own, except under Sentinel and Cluster, which name their servers themselves.
    pub fn route(&self) -> Route {
        let mut route = Route { redis: self.redis_url(), zookeeper: None, relays: Vec::new() };
        match self {
            Self::Single(redis) => {
                route.relays.push(Relay::to(redis.port));
                route.redis = Some(route.relays[0].redis_url());
            }
            Self::Sentinel(_) | Self::Cluster(_) => {}
            #[cfg(feature = "zookeeper")]
            Self::ZooKeeper(ensemble, _) => {
                route.relays.extend((0..3).map(|node| Relay::to(ensemble.port(node))));
                let hosts: Vec<_> =
                    route.relays.iter().map(|relay| format!("127.0.0.1:{}", relay.port)).collect();
                route.zookeeper = Some(format!("zookeeper://{}", hosts.join(",")));
            }
        }
        route
    }

    /// The Redis that has the ledger, or the only one.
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
            #[cfg(feature = "zookeeper")]
            Self::ZooKeeper(_, redis) => redis.as_mut().expect("a Redis"),
        }
    }

    /// Waits until it could stand the next fault.
    pub fn settle(&self) {
        match self {
            Self::Sentinel(sentinel) => sentinel.settle(),
            Self::Cluster(cluster) => cluster.settle(),
            Self::Single(_) => {}
            #[cfg(feature = "zookeeper")]
            Self::ZooKeeper(ensemble, _) => ensemble.await_serving(&[0, 1, 2]),
        }
    }
}

pub fn ledger_slot(cluster: &Cluster) -> u16 {
    cluster.slot(NAMESPACE.as_bytes())
}
