//! Options that several commands share.

use std::path::PathBuf;

use clap::Args;
use thrift_cache::{Cache, CacheBuilder};
use tower::BoxError;

#[derive(Args)]
pub struct Idl {
    /// The IDL file with the cache.* annotations
    #[arg(long = "idl", value_name = "FILE")]
    pub path: PathBuf,
    /// A further folder to search for included files
    #[arg(short = 'I', long = "include", value_name = "DIR")]
    pub include_dirs: Vec<PathBuf>,
}

/// Not `Debug`, since the URLs may hold passwords.
#[derive(Args)]
pub struct Store {
    /// The name that all processes of one cache share
    #[arg(long, value_name = "NS")]
    pub namespace: String,
    /// The Redis that they share
    #[arg(long, value_name = "URL", env = "THRIFT_CACHE_REDIS", hide_env_values = true)]
    pub redis: Option<String>,
    /// The ZooKeeper that keeps their ledger. Without --redis, entries stay in each process
    #[arg(long, value_name = "URL", env = "THRIFT_CACHE_ZOOKEEPER", hide_env_values = true)]
    zookeeper: Option<String>,
}

impl Store {
    /// A builder with the shared store, if one is given.
    pub fn shared(&self) -> Option<CacheBuilder> {
        let builder = Cache::builder(&self.namespace);
        match (&self.redis, &self.zookeeper) {
            (None, None) => None,
            (Some(redis), None) => Some(builder.redis(redis)),
            (None, Some(zookeeper)) => Some(builder.zookeeper(zookeeper)),
            (Some(redis), Some(zookeeper)) => Some(builder.redis(redis).zookeeper(zookeeper)),
        }
    }

    pub fn missing(what: &str) -> BoxError {
        format!("{what} needs a shared store; give --redis or --zookeeper").into()
    }
}
