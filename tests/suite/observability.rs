//! Stats and metrics.

use std::collections::BTreeMap;

use harness::{conformance::World, eventually, fixture::*, redis::Redis};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use thrift_cache::Reason;

use crate::support::*;

#[tokio::test]
async fn metrics_mirror_the_stats_with_bounded_labels() {
    let recorder = DebuggingRecorder::new();
    let snapshots = recorder.snapshotter();
    recorder.install().unwrap();
    let logs = Logs::capture();
    let redis = Redis::start();
    let url = redis.url();
    let world = World::new("metered", harness::conformance::Sharing::Everything, move |cache| {
        cache.redis(&url)
    });
    let (cache, origin) = (world.process().await, Origin::default());
    let server = Stack::server(&cache, &policy(), &origin);
    for _ in 0..4 {
        server.version(1).await;
    }
    server.write(1, 2).await;
    server.version(1).await;
    for name in ["made_up", "invented"] {
        server.call(thrift_cache::Request::new(name, get(1).into_args())).await.unwrap();
    }
    let counts = cache.stats().server;
    assert_eq!((counts.local_hits, counts.writes, counts.stored), (3, 1, 2));
    assert_eq!(counts.misses, [(Reason::Absent, 1), (Reason::Invalidated, 1)].into());
    assert!(logs.count(&["metered", "the ledger is new", "Cache::ready"]) >= 1);

    let mut seen = BTreeMap::<String, u64>::new();
    let expected = [
        ("thrift_cache_hits_total metered Catalog get_item server local", 3),
        ("thrift_cache_misses_total metered Catalog get_item server invalidated", 1),
        ("thrift_cache_bypasses_total metered Catalog * server unlisted", 2),
        ("thrift_cache_writes_total metered Catalog put_item server", 1),
        ("thrift_cache_write_wait_seconds metered", 1),
    ];
    let present = ["local_bytes metered", "ledger_reach_seconds metered", "store_latency_seconds"];
    eventually("the metrics are exported", async || {
        for (key, _, _, value) in snapshots.snapshot().into_vec() {
            let labels = key.key().labels().map(|label| label.value());
            let name =
                std::iter::once(key.key().name()).chain(labels).collect::<Vec<_>>().join(" ");
            *seen.entry(name).or_default() += match value {
                DebugValue::Counter(count) => count,
                DebugValue::Gauge(level) => level.ceil() as u64,
                DebugValue::Histogram(samples) => samples.len() as u64,
            };
        }
        expected.iter().all(|(name, count)| seen.get(*name) == Some(count))
            && present.iter().all(|name| {
                seen.get(&format!("thrift_cache_{name}")).is_some_and(|value| *value > 0)
            })
    })
    .await;
    assert!(!seen.keys().any(|name| name.contains("made_up")));
}
