//! The conformance suite on each kind of single server.

use harness::{
    conformance::{self, Sharing},
    redis::{Build, Redis},
};
use thrift_cache::CacheBuilder;

async fn conforms(build: Build, config: &str) {
    let redis = Redis::start_with(build, config, &[]);
    let url = redis.url();
    conformance::run(Sharing::Everything, move |cache| cache.redis(&url)).await;
}

#[tokio::test]
async fn memory_conforms() {
    conformance::run(Sharing::Nothing, CacheBuilder::in_memory).await;
}

#[tokio::test]
async fn redis_7_conforms() {
    conforms(Build::Redis7, "").await;
}

#[tokio::test]
async fn redis_8_conforms_with_io_threads() {
    conforms(Build::Redis8, "io-threads 2").await;
}

#[tokio::test]
async fn valkey_conforms() {
    conforms(Build::Valkey, "").await;
}
