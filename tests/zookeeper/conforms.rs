//! The conformance suite, with each place for entries.

use harness::{
    conformance::{self, Sharing},
    redis::Redis,
    zookeeper::Ensemble,
};

#[tokio::test]
async fn the_ledger_conforms_with_entries_in_redis_and_with_local_ones() {
    let (ensemble, redis) = (Ensemble::start(), Redis::start());
    let (ledger, entries) = (format!("{}/shared", ensemble.url()), redis.url());
    conformance::run(Sharing::Everything, move |cache| cache.zookeeper(&ledger).redis(&entries))
        .await;
    let ledger = format!("{}/local", ensemble.url());
    conformance::run(Sharing::Ledger, move |cache| cache.zookeeper(&ledger)).await;
}
