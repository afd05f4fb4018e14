//! Hits in Redis, with the local tier off.

use futures::{StreamExt, stream};
use harness::{
    fixture::get,
    redis::{Build, Redis},
};
use redis::AsyncCommands;
use thrift_cache::CacheBuilder;
use tokio::runtime::Runtime;
use tower::Service;

use crate::{
    measure::*,
    peers::{self, bare_get},
    report::Report,
    work::*,
};

pub const CALLERS: u64 = 256;
const BARE: &str = "bare GET";

pub fn ours(
    runtime: &Runtime,
    store: impl Fn(CacheBuilder) -> CacheBuilder,
    source: &Source,
    keys: i64,
) -> Client {
    let [client, server] =
        [(); 2].map(|()| runtime.block_on(connect("remote", |cache| store(cache).local_bytes(0))));
    runtime.block_on(stocked(&client, &server, &policy(), source.clone(), keys))
}

fn fill(runtime: &Runtime, keys: i64, call: &(impl AsyncFnMut(i64) + Clone)) {
    runtime
        .block_on(stream::iter(0..keys).for_each_concurrent(32, async |id| call.clone()(id).await));
}

fn bare(
    runtime: &Runtime,
    redis: &Redis,
    source: &'static Source,
    keys: i64,
) -> impl AsyncFnMut(i64) + Clone + use<> {
    let mut connection = runtime.block_on(peers::connection(&redis.url()));
    let call = async move |id| bare_get(&mut connection, source, id).await;
    fill(runtime, keys, &call);
    call
}

pub fn throughput(report: &mut Report) {
    let mut worst = f64::MAX;
    for size @ Size { keys, .. } in SIZES {
        let (redis, runtime, source) =
            (Redis::start(), runtime(), &*Box::leak(Box::new(Source::new(size))));
        let (url, runtime) = (redis.url(), &runtime);
        let mut race = Race::default();
        macro_rules! enter {
            ($($name:expr => $call:expr),*) => {$({
                let call = $call;
                fill(runtime, keys, &call);
                race.enter($name, move || calls_per_second(runtime, CALLERS, keys, call.clone()));
            })*};
        }
        enter!(OURS => getting(&ours(runtime, |cache| cache.redis(&url), source, keys)), BARE => bare(runtime, &redis, source, keys));
        let is_headline = size.bytes == SMALL.bytes;
        if is_headline {
            let pool = deadpool_redis::Config::from_url(&url).create_pool(None).unwrap();
            enter!(
                "hitbox" => peers::hitbox_redis(&url, source),
                "tower-http-cache" => runtime.block_on(peers::tower_http_cache_redis(&url, source)),
                "cached" => runtime.block_on(peers::cached(&url, false, source)),
                "a pool checkout and GET" => async move |id| bare_get(&mut pool.get().await.unwrap(), source, id).await
            );
            let mut connection = runtime.block_on(peers::connection(&url));
            let batch = async move |_| {
                let names: Vec<_> =
                    (0..64).map(|_| peers::bare_key(fastrand::i64(0..keys))).collect();
                connection
                    .mget::<_, Vec<Vec<u8>>>(names)
                    .await
                    .unwrap()
                    .into_iter()
                    .for_each(peers::decode);
            };
            race.enter("hand-batched MGET", move || {
                64.0 * calls_per_second(runtime, CALLERS / 64, keys, batch.clone())
            });
        }
        let results = source.untouched_by(|| race.run());
        report.medians(&format!("Redis hits a second, {}, 256 callers", size.name), &results);
        if is_headline {
            report.chart("Redis hits a second, 100 B, 256 callers (more is better)", &results);
            report.ratio(
                "redis_vs_peers",
                results.ratio(OURS, "hitbox").min(results.ratio(OURS, "tower-http-cache")),
            );
        }
        worst = worst.min(results.ratio(OURS, BARE));
    }
    report.ratio("redis_vs_get", worst);
}

pub fn latency(report: &mut Report) {
    for size in SIZES {
        let (redis, runtime, source) =
            (Redis::start(), runtime(), &*Box::leak(Box::new(Source::new(size))));
        let mut ours = getting(&ours(&runtime, |cache| cache.redis(redis.url()), source, 1000));
        let mut bare = bare(&runtime, &redis, source, 1000);
        let mut race = Race::default();
        race.enter(OURS, || {
            runtime.block_on(median_micros(1000, async || ours(fastrand::i64(0..1000)).await))
        })
        .enter(BARE, || {
            runtime.block_on(median_micros(1000, async || bare(fastrand::i64(0..1000)).await))
        });
        let results = source.untouched_by(|| race.run_rounds(3 * ROUNDS));
        report.medians(&format!("Redis hit, {}, a lone caller, µs", size.name), &results);
        if size.bytes == SMALL.bytes {
            report.ratio("redis_latency", results.ratio(OURS, BARE));
        }
    }
}

pub fn threads(report: &mut Report) {
    const KEYS: i64 = 20_000;
    let source = &*Box::leak(Box::new(Source::new(SMALL)));
    let (single, both) = (runtime(), two_thread_runtime());
    let servers = ["", "io-threads 2"].map(|config| Redis::start_with(Build::Redis8, config, &[]));
    let [plain, threaded] = servers
        .each_ref()
        .map(|redis| ours(&single, |cache| cache.redis(redis.url()), source, KEYS));
    let _ = bare(&single, &servers[0], source, KEYS);

    let mut race = Race::default();
    race.enter("io-threads off", || calls_per_second(&single, CALLERS, KEYS, getting(&plain)))
        .enter("io-threads 2", || calls_per_second(&single, CALLERS, KEYS, getting(&threaded)));
    report.medians(
        "Redis hits a second, 100 B, by Redis's threads",
        &source.untouched_by(|| race.run()),
    );

    let (mut client, connection) =
        (plain.clone(), both.block_on(peers::connection(&servers[0].url())));
    let ours =
        move |id| futures::FutureExt::map(client.call(get(id)), |reply| drop(reply.unwrap()));
    let bare = move |id| {
        let mut connection = connection.clone();
        async move { bare_get(&mut connection, source, id).await }
    };
    let mut race = Race::default();
    race.enter(OURS, || spawned_calls_per_second(&both, CALLERS, KEYS, ours.clone()))
        .enter(BARE, || spawned_calls_per_second(&both, CALLERS, KEYS, bare.clone()));
    report.medians(
        "Redis hits a second, 100 B, multi-thread runtime",
        &source.untouched_by(|| race.run()),
    );
}
