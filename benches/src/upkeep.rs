//! Invalidating a large method, and what entries cost in Redis.

use std::{
    cell::RefCell,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use harness::{fixture::get, ms, redis::Redis};
use thrift_cache::{InvalidateLayer, Scope};
use tower::Layer;

use crate::{
    measure::{Race, median, median_micros, runtime},
    report::Report,
    work::*,
};

const MILLION: u64 = 1_000_000;

/// Stores `count` copies of `value` under entry names, far quicker than calls could. The set's
/// members are digests as ours are, or whole names as a plain index needs.
fn populate(redis: &Redis, set: &str, value: &[u8], count: u64, whole_names: bool) {
    const SCRIPT: &str = "
        for i = tonumber(ARGV[2]), tonumber(ARGV[3]) do
          local digest = string.sub(redis.sha1hex(i), 1, 32)
          local name = 'tc:upkeep:' .. digest
          local function word(at) return tonumber(string.sub(digest, at, at + 7), 16) end
          redis.call('SET', name, ARGV[1], 'PX', 600000)
          redis.call('SADD', KEYS[1], ARGV[4] == '1' and name or struct.pack('>I4I4I4I4', word(1), word(9), word(17), word(25)))
        end
        redis.call('PEXPIRE', KEYS[1], 600000)";
    for first in (1..=count).step_by(10_000) {
        redis.run::<()>((
            "EVAL",
            SCRIPT,
            1,
            set,
            value,
            first,
            count.min(first + 9999),
            whole_names,
        ));
    }
}

/// The longest that another client's `PING` takes during `work`, in milliseconds.
fn longest_stall(redis: &Redis, work: impl FnOnce()) -> f64 {
    let (done, url) = (AtomicBool::new(false), redis.url());
    thread::scope(|scope| {
        let pinger = scope.spawn(|| {
            let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
            let mut longest = Duration::ZERO;
            while !done.load(Relaxed) {
                let began = Instant::now();
                redis::cmd("PING").exec(&mut connection).unwrap();
                longest = longest.max(began.elapsed());
                thread::sleep(Duration::from_micros(200));
            }
            longest.as_secs_f64() * 1e3
        });
        work();
        done.store(true, Relaxed);
        pinger.join().unwrap()
    })
}

pub fn invalidation(report: &mut Report) {
    let (redis, runtime) = (Redis::start(), runtime());
    let cache = runtime.block_on(connect("upkeep", |cache| cache.redis(redis.url())));
    let mut server = InvalidateLayer::new(&cache, &policy()).layer(Source::new(SMALL));
    runtime.block_on(async {
        cache.ready().await;
        ask(&mut server, get(0)).await;
    });
    let find = |pattern| redis.run::<Vec<String>>(("KEYS", pattern)).remove(0);
    let (index, entry) = (
        find("tc:upkeep:index:*"),
        redis.run::<Vec<u8>>(("GET", find("tc:upkeep:????????????????????????????????"))),
    );

    let times = RefCell::new([Vec::new(), Vec::new()]);
    let invalidate = |count: u64| {
        populate(&redis, &index, &entry, count, false);
        // It keeps the reader registered, so that each invalidation waits for one.
        runtime.block_on(ask(&mut server.clone(), get(0)));
        thread::sleep(ms(300));
        longest_stall(&redis, || {
            // These all come before the sweep starts, so each meets the whole method.
            let once =
                async || cache.invalidate(Scope::method("Catalog", "get_item")).await.unwrap();
            times.borrow_mut()[usize::from(count == MILLION)]
                .push(runtime.block_on(median_micros(51, once)));
            while redis.run::<u64>("DBSIZE") > 20 {
                thread::sleep(ms(100));
            }
        })
    };
    let mut race = Race::default();
    race.enter(OURS, || {
        invalidate(100);
        invalidate(MILLION)
    })
    .enter("SMEMBERS and DEL", || {
        populate(&redis, "plain", &entry, MILLION, true);
        longest_stall(&redis, || {
            redis.run(("DEL", "plain", redis.run::<Vec<Vec<u8>>>(("SMEMBERS", "plain"))))
        })
    });
    let stalls = race.run_rounds(3);
    let [small, large] = times.take();
    let growth = median(large.iter().zip(&small).map(|(large, small)| large / small));
    report.figures(
        "Invalidating a method, µs",
        [("100 entries", median(small)), ("1M entries", median(large))],
    );
    report.ratio("invalidate_growth", growth);
    report.medians("Longest stall while 1M entries are freed, ms", &stalls);
    report.ratio("sweep_stall", stalls.ratio("SMEMBERS and DEL", OURS));
}

pub fn memory(report: &mut Report) {
    let bytes_each = |fill: &dyn Fn(&Redis)| {
        let redis = Redis::start();
        let before = redis.info("used_memory");
        fill(&redis);
        // Lets Redis finish growing its tables, and drop the connections' buffers.
        thread::sleep(ms(1500));
        (redis.info("used_memory") - before) as f64 / SMALL.keys as f64
    };
    let ours = bytes_each(&|redis| {
        runtime().block_on(async {
            let cache = connect("upkeep", |cache| cache.redis(redis.url())).await;
            stocked(&cache, &cache, &policy(), Source::new(SMALL), SMALL.keys).await;
            assert_eq!(cache.stats().server.stored, SMALL.keys as u64);
        });
    });
    let plain = bytes_each(&|redis| {
        populate(redis, "plain", &encode(&SMALL.item(0)), SMALL.keys as u64, true)
    });
    report.figures(
        "Redis bytes for a 100 B entry with a tag",
        [(OURS, ours), ("a plain SET and index member", plain)],
    );
    report.ratio("redis_memory", ours / plain);
}

/// Why large entries are compressed with LZ4.
pub fn codecs(report: &mut Report) {
    for size in &SIZES[1..] {
        let bytes = encode(&size.item(0));
        let (lz4, zstd) =
            (lz4_flex::block::compress(&bytes), zstd::bulk::compress(&bytes, 1).unwrap());
        let mut decompressor = zstd::bulk::Decompressor::new().unwrap();
        let runtime = runtime();
        let mut race = Race::default();
        race.enter("LZ4, µs", || {
            runtime.block_on(median_micros(200, async || {
                drop(lz4_flex::block::decompress(&lz4, bytes.len()))
            }))
        })
        .enter("zstd 1, µs", || {
            runtime.block_on(median_micros(200, async || {
                drop(decompressor.decompress(&zstd, bytes.len()))
            }))
        })
        .enter("LZ4, % of the size", || 100.0 * lz4.len() as f64 / bytes.len() as f64)
        .enter("zstd 1, % of the size", || 100.0 * zstd.len() as f64 / bytes.len() as f64);
        report.medians(&format!("Decompressing {}", size.name), &race.run());
    }
}
