//! Settings, and the choice of back end.

use std::{fmt, sync::Arc, time::Duration};

use tokio::runtime::Handle;

#[cfg(feature = "zookeeper")]
use crate::store::zookeeper::{Address, NoEntries, ZooKeeperLedger};
use crate::{
    Cache, Error, Freshness, LocalTier,
    engine::{Background, Engine, Settings},
    store::{
        Entries, Ledger,
        memory::{MemoryEntries, MemoryLedger},
        redis::{Location, Redis},
    },
};

const MAX_NAMESPACE_BYTES: usize = 128;

/// The settings of a [`Cache`]. One store must be chosen; the rest has defaults.
#[must_use]
pub struct CacheBuilder {
    settings: Settings,
    store: Option<Store>,
    #[cfg(feature = "zookeeper")]
    zookeeper: Option<String>,
}

enum Store {
    Memory,
    Redis(Location),
}

impl CacheBuilder {
    pub(crate) fn new(namespace: String) -> Self {
        let settings = Settings {
            namespace,
            freshness: Freshness::default(),
            local: LocalTier::default(),
            store_timeout: Duration::from_millis(100),
            patience: Duration::from_secs(5),
        };
        Self {
            settings,
            store: None,
            #[cfg(feature = "zookeeper")]
            zookeeper: None,
        }
    }

    /// Keeps entries and the ledger in Redis 7.0 or later, or in Valkey.
    ///
    /// | Deployment | URL |
    /// |---|---|
    /// | One server | `redis://[user:password@]host[:port][/db]` or `unix:///path` |
    /// | Sentinel | `redis+sentinel://[user:password@]host:port,host:port/primary[/db]` |
    /// | Cluster | `redis+cluster://[user:password@]host:port,host:port` |
    ///
    /// `rediss` in place of `redis` selects TLS, which needs the `tls` feature. The options `ca`,
    /// `cert` and `key` name PEM files; `sentinel_username` and `sentinel_password` are for the
    /// sentinels themselves.
    pub fn redis(mut self, url: impl Into<String>) -> Self {
        self.store = Some(Store::Redis(Location::Url(url.into())));
        self
    }

    /// Uses the one Redis server of an existing pool, which namespaces and other code can share.
    /// The cache keeps the few connections that it takes, and the pool replaces them.
    pub fn redis_pool(mut self, pool: deadpool_redis::Pool) -> Self {
        self.store = Some(Store::Redis(Location::Pool(pool)));
        self
    }

    /// Keeps up to 256 MiB of entries, and the ledger, in this process. Only this [`Cache`] and
    /// its clones see them, so every write must go through this process.
    pub fn in_memory(mut self) -> Self {
        self.store = Some(Store::Memory);
        self
    }

    /// Keeps the ledger in ZooKeeper 3.6 or later, at
    /// `zookeeper://[user:password@]host[:port],host[:port][/chroot]`.
    ///
    /// With [`redis`](Self::redis) too, entries are in Redis. Without it each process fills its
    /// own local tier, and a service whose server is also a client of the namespace is cached
    /// only there.
    ///
    /// Credentials are for the `digest` scheme, and only that user may use the znodes created.
    #[cfg(feature = "zookeeper")]
    pub fn zookeeper(mut self, url: impl Into<String>) -> Self {
        self.zookeeper = Some(url.into());
        self
    }

    /// The default is [`Freshness::Strict`]. Give every process of a namespace the same.
    pub fn freshness(mut self, freshness: Freshness) -> Self {
        self.settings.freshness = freshness;
        self
    }

    /// Bounds the local tier. The default is 64 MiB, and 0 turns it off.
    pub fn local_bytes(self, bytes: usize) -> Self {
        self.local_tier(LocalTier::new(bytes))
    }

    /// Uses a local tier that other caches can share.
    pub fn local_tier(mut self, tier: LocalTier) -> Self {
        self.settings.local = tier;
        self
    }

    /// How long a read waits for the store. The default is 100 ms. Writes wait for this long or
    /// for 500 ms, whichever is longer.
    pub fn store_timeout(mut self, timeout: Duration) -> Self {
        self.settings.store_timeout = timeout;
        self
    }

    /// How long a read waits for another caller's fetch of its key before it starts its own.
    /// The default is 5 s.
    pub fn fetch_patience(mut self, patience: Duration) -> Self {
        self.settings.patience = patience;
        self
    }

    /// Starts the cache. A store that is down is no error: caching begins when it is up.
    ///
    /// # Errors
    /// [`ErrorKind::Setting`](crate::ErrorKind::Setting) for a bad setting, a wrong password, or
    /// a server that lacks something.
    pub async fn connect(self) -> Result<Cache, Error> {
        let settings = &self.settings;
        if !(1..=MAX_NAMESPACE_BYTES).contains(&settings.namespace.len()) {
            return Err(Error::setting(format!(
                "the namespace must be 1 to {MAX_NAMESPACE_BYTES} bytes long"
            )));
        }
        for (name, span) in
            [("store_timeout", settings.store_timeout), ("fetch_patience", settings.patience)]
        {
            if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&span) {
                return Err(Error::setting(format!("{name} must be from 1 ms to 1 hour")));
            }
        }
        let background = Background::start().await?;
        let (ledger, entries) = open(
            self.store,
            #[cfg(feature = "zookeeper")]
            self.zookeeper,
            settings,
            background.handle(),
        )
        .await?;
        Ok(Cache(Arc::new(Engine::start(self.settings, ledger, entries, background))))
    }
}

async fn open(
    store: Option<Store>,
    #[cfg(feature = "zookeeper")] zookeeper: Option<String>,
    settings: &Settings,
    background: &Handle,
) -> Result<(Box<dyn Ledger>, Box<dyn Entries>), Error> {
    let (namespace, timeout) = (&settings.namespace, settings.store_timeout);
    let redis = |location| Redis::open(location, namespace, timeout, background);
    #[cfg(feature = "zookeeper")]
    if let Some(url) = zookeeper {
        let address = Address::parse(&url)?;
        let entries: Box<dyn Entries> = match store {
            None => Box::new(NoEntries),
            Some(Store::Redis(location)) => Box::new(redis(location).await?.entries().await?),
            Some(Store::Memory) => {
                return Err(Error::setting(
                    "`in_memory` has a ledger of its own; for local entries, call `zookeeper` alone",
                ));
            }
        };
        let ledger = ZooKeeperLedger::open(address, namespace, timeout, background).await?;
        return Ok((Box::new(ledger), entries));
    }
    match store {
        None => Err(Error::setting("no store is chosen; call `redis` or `in_memory`")),
        Some(Store::Memory) => Ok((Box::new(MemoryLedger::new()), Box::new(MemoryEntries::new()))),
        Some(Store::Redis(location)) => {
            let redis = redis(location).await?;
            Ok((Box::new(redis.ledger().await?), Box::new(redis.entries().await?)))
        }
    }
}

impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("namespace", &self.settings.namespace)
            .finish_non_exhaustive()
    }
}
