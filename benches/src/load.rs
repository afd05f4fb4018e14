//! Reads and writes together, and a large fleet.

use std::time::{Duration, Instant};

use futures::future::join_all;
use harness::{
    eventually,
    fixture::{get, put},
    ms,
    redis::Redis,
};
use thrift_cache::{CacheLayer, InvalidateLayer};
use tokio::task::LocalSet;
use tower::{Layer, Service, ServiceExt};

use crate::{
    measure::{median, quantile, runtime},
    readers,
    report::Report,
    work::*,
};

/// Zipf over 1M keys from 64 callers. The first four seconds age the entries and are not timed.
pub fn mixed(report: &mut Report) {
    let keys = &*zipf(1_000_000, 1 << 22).leak();
    for percent in [0, 1, 10] {
        let (redis, runtime, source) = (Redis::start(), runtime(), Source::new(SMALL));
        let [client, server] =
            [(); 2].map(|()| runtime.block_on(connect("mixed", |cache| cache.redis(redis.url()))));
        let stack = CacheLayer::new(&client, &policy())
            .layer(InvalidateLayer::new(&server, &policy()).layer(source.clone()));
        let run = |span: Duration| {
            let (tasks, end) = (LocalSet::new(), Instant::now() + span);
            let caller = |_| {
                let mut stack = stack.clone();
                tasks.spawn_local(async move {
                    let (mut local_hits, mut calls) = (Vec::new(), 0_u64);
                    while Instant::now() < end {
                        let id = keys[fastrand::usize(..keys.len())];
                        calls += 1;
                        if fastrand::u8(..100) < percent {
                            ask(&mut stack, put(catalog::item(id, "lamp", 1))).await;
                            continue;
                        }
                        let began = Instant::now();
                        let mut reply = std::pin::pin!(stack.call(get(id)));
                        match futures::poll!(&mut reply) {
                            std::task::Poll::Ready(_) => {
                                local_hits.push(began.elapsed().as_nanos() as f64)
                            }
                            std::task::Poll::Pending => drop(reply.await.unwrap()),
                        }
                    }
                    (local_hits, calls)
                })
            };
            let callers: Vec<_> = (0..64).map(caller).collect();
            let (hits, calls): (Vec<_>, Vec<_>) =
                tasks.block_on(&runtime, join_all(callers)).into_iter().map(Result::unwrap).unzip();
            (hits.concat(), calls.iter().sum::<u64>() as f64)
        };
        run(Duration::from_secs(4));
        let (before, fetched) = (client.stats().client, source.calls());
        let (hits, calls) = run(Duration::from_secs(4));
        let after = client.stats().client;
        let reads = calls - (after.writes - before.writes) as f64;
        report.figures(
            &format!("Zipf over 1M keys, {percent}% writes"),
            [
                ("calls a second", calls / 4.0),
                (
                    "% of reads kept from the service",
                    100.0 - 100.0 * (source.calls() - fetched) as f64 / reads,
                ),
                (
                    "% of local hits that needed no ledger call",
                    100.0 * hits.len() as f64 / (after.local_hits - before.local_hits) as f64,
                ),
                ("their median, ns", median(hits.clone())),
                ("their 99th percentile, ns", quantile(hits, 0.99)),
            ],
        );
    }
}

fn redis_cpu_seconds(redis: &Redis) -> f64 {
    let info: redis::InfoDict = redis.run(("INFO", "cpu"));
    ["used_cpu_user", "used_cpu_sys"].iter().map(|field| info.get::<f64>(field).unwrap()).sum()
}

pub fn fleet(report: &mut Report) {
    const WRITES: u32 = 5000;
    let (redis, runtime) = (Redis::start(), runtime());
    let cache = runtime.block_on(connect("fleet", |cache| cache.redis(redis.url())));
    let server = InvalidateLayer::new(&cache, &policy()).layer(Source::new(SMALL));
    let _readers = [(); 4].map(|()| readers::spawn(&redis.url(), "fleet", 50));
    runtime.block_on(eventually("the readers register", async || {
        cache.ledger_stats().await.unwrap().readers >= 200
    }));

    let mut failed = 0;
    let round = |_| {
        let (began, cpu) = (Instant::now(), redis_cpu_seconds(&redis));
        let write = async |serial: u32| {
            // Timed from when it was due, so that a backlog shows.
            let due = began + ms(1) * serial;
            tokio::time::sleep_until(due.into()).await;
            let item = catalog::item(fastrand::i64(1..1_000_000), "lamp", 1);
            let written = server.clone().oneshot(put(item)).await;
            written.map_or(f64::INFINITY, |_| due.elapsed().as_secs_f64() * 1e3)
        };
        let waits = runtime.block_on(join_all((0..WRITES).map(write)));
        let core = (redis_cpu_seconds(&redis) - cpu) / began.elapsed().as_secs_f64();
        assert!(runtime.block_on(cache.ledger_stats()).unwrap().readers >= 200);
        failed += waits.iter().filter(|wait| wait.is_infinite()).count();
        [100.0 * core, median(waits.clone()), quantile(waits, 0.99)]
    };
    let rounds: Vec<_> = (0..5).map(round).collect();
    let [core, wait, tail] = [0, 1, 2].map(|nth| median(rounds.iter().map(|round| round[nth])));
    report.figures(
        "200 readers and 1,000 Strict writes a second",
        [
            ("% of a Redis core", core),
            ("median write, ms", wait),
            ("99th percentile, ms", tail),
            ("failed writes of 25,000", failed as f64),
        ],
    );
}
