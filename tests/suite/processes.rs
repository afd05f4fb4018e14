//! A Volo server and its clients in separate processes, on one Redis.

use std::{
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{Command, Stdio},
};

use catalog::item;
use harness::{conformance::World, fixture::policy, process::Process, redis::Redis};
use thrift_cache::{CacheLayer, InvalidateLayer};

use crate::support::*;

const SERVE_ON: &str = "SUITE_SERVER_REDIS";

/// Runs again as its own server, with the Redis URL in [`SERVE_ON`].
#[tokio::test]
async fn a_client_hits_what_a_server_process_stored_and_sees_its_writes() {
    if let Ok(url) = std::env::var(SERVE_ON) {
        let cache = World::on_redis(url).process().await;
        println!(
            "\nserving {}",
            serve(&stocked_shop(), InvalidateLayer::new(&cache, &policy())).await
        );
        return tokio::time::sleep(harness::ms(120_000)).await;
    }
    let redis = Redis::start();
    let this_test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args([&this_test, "--exact", "--nocapture"])
        .env(SERVE_ON, redis.url())
        .stdout(Stdio::piped());
    let mut server = Process::spawn(&mut command);
    let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines();
    let address: SocketAddr =
        lines.find_map(|line| line.unwrap().strip_prefix("serving ")?.parse().ok()).unwrap();

    let cache = World::on_redis(redis.url()).process().await;
    let (reader, writer) =
        (client(address, CacheLayer::new(&cache, &policy())), plain_client(address));
    for version in 1..=50 {
        writer.put_item(item(1, "lamp", version)).await.unwrap();
        for _ in 0..3 {
            assert_eq!(found(reader.get_item(1).await).version, version);
        }
    }
    let counts = cache.stats().client;
    assert_eq!((counts.total_misses(), counts.store_hits, counts.local_hits), (50, 50, 50));
    server.kill();
    assert_eq!(found(reader.get_item(1).await).version, 50, "a hit never reaches the server");
}
