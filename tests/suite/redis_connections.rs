//! How the cache uses its connections to Redis, and how it lets go of them.

use std::time::Duration;

use catalog::item;
use harness::{
    conformance::{Pair, Sharing, World},
    eventually,
    fixture::*,
    ms,
    redis::Redis,
    relay::Relay,
};
use thrift_cache::{Cache, ReadRule, Reason, Scope, deadpool_redis};

use crate::support::*;

#[tokio::test]
async fn calls_work_after_a_script_flush_and_after_connections_drop() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    let Pair { origin, client, server_cache, .. } =
        World::on_redis(relay.redis_url()).pair(&policy()).await;
    for version in 2..8 {
        let disturb = || {
            if version % 2 == 0 {
                redis.run::<()>(("SCRIPT", "FLUSH"))
            } else {
                relay.drop_connections()
            }
        };
        disturb();
        client.write(1, version).await;
        disturb();
        let others = (100..150).map(|id| client.try_version(id));
        let (read, _) = tokio::join!(client.version(1), futures::future::try_join_all(others));
        assert_eq!((read, client.warm(&origin, 1).await), (version, version));
    }
    assert!(!server_cache.stats().server.unstored.contains_key(&Reason::StoreUnavailable));
}

#[tokio::test]
async fn wake_ups_that_go_silent_cost_no_stale_read() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    relay.mute(b"XREAD\r\n");
    let origin = Origin::default();
    let server = Stack::server(&World::on_redis(redis.url()).process().await, &policy(), &origin);
    let cache = World::on_redis(relay.redis_url()).process().await;
    let client = server.client(&cache, &policy());
    for version in 2..12 {
        client.warm(&origin, 1).await;
        client.version(1).await;
        server.write(1, version).await;
        assert_eq!(client.version(1).await, version);
    }
    assert!(cache.stats().client.local_hits >= 10);
}

#[tokio::test]
async fn a_reply_that_an_invalidation_overtook_is_never_served_from_the_local_tier() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    let origin = Origin::default();
    let server = Stack::server(&World::on_redis(redis.url()).process().await, &policy(), &origin);
    let client = server.client(&World::on_redis(relay.redis_url()).process().await, &policy());
    server.warm(&origin, 1).await;

    relay.delay_replies(ms(400));
    let hits = redis.info("keyspace_hits");
    let overtaken = tokio::spawn(client.version(1));
    eventually("Redis has answered", async || redis.info("keyspace_hits") > hits).await;
    server.write(1, 2).await;
    relay.heal();
    overtaken.await.unwrap();
    assert_eq!([client.version(1).await, client.warm(&origin, 1).await], [2, 2]);
}

#[tokio::test]
async fn concurrent_lookups_share_commands_on_a_held_connection() {
    let redis = Redis::start();
    let cache = World::on_redis(redis.url()).process_with(|cache| cache.local_bytes(0)).await;
    let server = RawServer::counting(&cache, &one_method(ReadRule::ttl(LONG)));
    fill(&server, 0..640).await;
    redis.run::<()>(("CONFIG", "RESETSTAT"));
    fill(&server, 0..640).await;
    assert!((1..160).contains(&redis.calls_of("mget")) && redis.calls_of("unwatch") == 0);
    assert_eq!(server.calls(), 640);
}

#[tokio::test]
async fn concurrent_writes_share_script_calls_and_each_is_seen() {
    let redis = Redis::start();
    let world = World::on_redis(redis.url());
    let policy = one_method(ReadRule::ttl(LONG).tag("id:{1}"));
    let (cache, relay) = (world.process().await, Relay::to(redis.port));
    let reader = RawServer::counting(&cache, &policy);
    let writer = RawServer::counting(&World::on_redis(relay.redis_url()).process().await, &policy);
    fill(&reader, 0..1000).await;

    relay.delay_replies(ms(20));
    redis.run::<()>(("CONFIG", "RESETSTAT"));
    let writes = (0..1000).step_by(2).map(|id| writer.try_call(raw_call("write", [int(id)])));
    futures::future::try_join_all(writes).await.unwrap();
    let scripts = redis.calls_of("evalsha");
    assert!(scripts < 500, "500 holds and 500 releases took {scripts} calls");
    assert_eq!(cache.ledger_stats().await.unwrap().holds, 0);
    for id in 0..1000 {
        let is_refetched = reader.number(raw_call("read", [int(id)])).await > 1000;
        assert_eq!(is_refetched, id % 2 == 0, "{id}");
    }
}

#[tokio::test]
async fn reads_do_not_queue_behind_a_redis_that_is_slow_but_answers() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    let cache = World::on_redis(relay.redis_url())
        .process_with(|cache| cache.store_timeout(ms(1000)))
        .await;
    let origin = Origin::default();
    let client = Stack::from(&origin).client(&cache, &policy());
    relay.delay_replies(ms(600));
    futures::future::try_join_all((0..5000).map(|id| client.try_version(id))).await.unwrap();
    // Sending them all would take a dozen seconds.
    assert!(cache.stats().client.misses[&Reason::StoreUnavailable] > 4000);
}

#[tokio::test]
async fn namespaces_share_a_users_pool_and_leave_it_usable() {
    let redis = Redis::start();
    let pool = deadpool_redis::Config::from_url(redis.url())
        .builder()
        .unwrap()
        .max_size(1)
        .build()
        .unwrap();
    let caches = ["a", "b"].map(async |namespace| {
        let pool = pool.clone();
        World::new(namespace, Sharing::Everything, move |cache| cache.redis_pool(pool.clone()))
            .process()
            .await
    });
    for cache in futures::future::join_all(caches).await {
        let origin = Origin::default();
        let client = Stack::server(&cache, &policy(), &origin).client(&cache, &policy());
        client.warm(&origin, 1).await;
        client.write(1, 2).await;
        assert_eq!((client.warm(&origin, 1).await, origin.reads()), (2, 2));
    }
    redis::cmd("PING").exec_async(&mut pool.get().await.unwrap()).await.unwrap();
}

#[tokio::test]
async fn dropping_the_last_handle_ends_its_tasks_and_connections() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    let observer = World::on_redis(redis.url()).process().await;
    observer.shutdown().await.unwrap();
    let Pair { origin, client, server, client_cache, server_cache } =
        World::on_redis(relay.redis_url()).pair(&policy()).await;
    client.warm(&origin, 1).await;
    client.write(1, 2).await;
    drop((client_cache, server_cache));
    assert_eq!(client.warm(&origin, 1).await, 2, "a layer keeps its cache alive");

    drop((client, server));
    eventually("every connection is closed", async || relay.open_connections() == 0).await;
    assert_eq!(observer.ledger_stats().await.unwrap().readers, 0);
    eventually("every task has ended", async || {
        tokio::runtime::Handle::current().metrics().num_alive_tasks() <= 2
    })
    .await;
}

#[tokio::test]
async fn an_idle_reader_deregisters_and_comes_back() {
    let redis = Redis::start();
    let Pair { origin, client, server_cache, .. } =
        World::on_redis(redis.url()).pair(&policy()).await;
    let readers = async || server_cache.ledger_stats().await.unwrap().readers;
    client.warm(&origin, 1).await;
    client.version(1).await;
    eventually("the readers leave", async || readers().await == 0).await;
    origin.shop.stock(item(1, "lamp", 2));
    server_cache.invalidate(Scope::tag("item:1")).await.unwrap();
    assert_eq!(client.version(1).await, 2);
    eventually("they are back", async || readers().await == 2).await;
}

#[test]
fn a_cache_outlives_the_runtime_that_connected_it() {
    let redis = Redis::start();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (idle, origin) = (runtime(), Origin::default());
    let builder = Cache::builder("test")
        .redis(redis.url())
        .local_bytes(0)
        .store_timeout(Duration::from_secs(5));
    let cache = idle.block_on(builder.connect()).unwrap();
    let server = Stack::server(&cache, &policy(), &origin);
    for version in 2..5 {
        runtime().block_on(async {
            server.write(1, version).await;
            assert_eq!(server.warm(&origin, 1).await, version);
        });
    }
}
