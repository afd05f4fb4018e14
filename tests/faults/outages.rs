//! Reads while Redis is out of reach.

use std::time::{Duration, Instant};

use futures::future::join_all;
use harness::{
    fixture::{Origin, Stack, policy},
    ms,
    process::free_port,
    redis::Redis,
};
use thrift_cache::{Cache, Reason};
use tokio::time::sleep;

use crate::rig::{PAST_A_LEASE, Rig};

#[tokio::test]
async fn a_silent_redis_costs_one_timeout_and_then_nothing() {
    // So long that the number of timeouts can be told from the time on any machine.
    const TIMEOUT: Duration = Duration::from_secs(3);
    let rig = Rig::start();
    let server = rig.server_with(|cache| cache.store_timeout(TIMEOUT)).await;
    server.stack.warm(&rig.origin, 1).await;
    server.link.silence();
    sleep(PAST_A_LEASE).await;

    let timeouts = |since: Instant| since.elapsed().div_duration_f64(TIMEOUT) as u32;
    let began = Instant::now();
    assert_eq!(server.stack.version(1).await, 1);
    assert_eq!(timeouts(began), 1);
    let began = Instant::now();
    for version in 2..22 {
        rig.origin.shop.stock(catalog::item(1, "lamp", version));
        assert_eq!(server.stack.version(1).await, version);
    }
    assert_eq!(timeouts(began), 0);
    assert_eq!(server.cache.stats().server.misses[&Reason::StoreUnavailable], 21);

    server.link.heal();
    rig.world.process().await.invalidate(thrift_cache::Scope::tag("item:1")).await.unwrap();
    assert_eq!(server.stack.warm(&rig.origin, 1).await, 21);
}

#[tokio::test]
async fn a_program_starts_while_redis_is_down_or_frozen() {
    let starts = async |stop: fn(&mut Redis), resume: fn(&mut Redis)| {
        let (mut redis, origin) = (Redis::start(), Origin::default());
        stop(&mut redis);
        let cache = Cache::builder("test").redis(redis.url()).connect().await.unwrap();
        let server = Stack::server(&cache, &policy(), &origin);
        assert_eq!([server.version(1).await, server.version(1).await], [1, 1]);
        assert_eq!(origin.reads(), 2);
        resume(&mut redis);
        assert_eq!(server.warm(&origin, 1).await, 1);
    };
    tokio::join!(
        starts(|redis| redis.process.kill(), Redis::restart),
        starts(|redis| redis.process.freeze(), |redis| redis.process.thaw()),
    );
}

#[tokio::test]
async fn a_program_starts_while_no_sentinel_or_cluster_node_is_up() {
    let port = free_port();
    for url in [
        format!("redis+sentinel://127.0.0.1:{port}/main"),
        format!("redis+cluster://127.0.0.1:{port}"),
    ] {
        let cache = Cache::builder("test").redis(url).connect().await.unwrap();
        let server = Stack::server(&cache, &policy(), &Origin::default());
        assert_eq!(server.version(1).await, 1);
        assert!(server.try_write(1, 2).await.is_err());
    }
}

#[tokio::test]
async fn callers_share_fetches_during_an_outage() {
    let rig = Rig { origin: Origin::slow(ms(500)), ..Rig::start() };
    let server = rig.server().await;
    server.link.cut();
    let versions = join_all((0..100).map(|_| server.stack.version(1))).await;
    assert_eq!(versions, [1; 100]);
    assert!(rig.origin.reads() <= 2, "{} fetches", rig.origin.reads());
}
