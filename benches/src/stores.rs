//! Cluster, the ZooKeeper ledger and replicated objects.

use std::{hint::black_box, time::Instant};

use arc_swap::ArcSwap;
use harness::{
    fixture::put,
    redis::Redis,
    topologies::{Cluster, NO_FAILOVER},
    zookeeper::Ensemble,
};
use thrift_cache::{
    CacheBuilder,
    replicated::{Group, Layout, Thrift},
};

use crate::{
    measure::*,
    remote::{CALLERS, ours},
    report::Report,
    work::*,
};

const KEYS: i64 = 2000;

/// A name, and what chooses the store.
type Store<'a> = (&'static str, &'a dyn Fn(CacheBuilder) -> CacheBuilder);

fn compare(report: &mut Report, stores: &[Store<'_>]) {
    let (runtime, source) = (&runtime(), Source::new(SMALL));
    let [mut local, mut stored, mut misses, mut writes] = <[Race<'_>; 4]>::default();
    for &(name, store) in stores {
        let remote = ours(runtime, store, &source, KEYS);
        stored.enter(name, move || calls_per_second(runtime, CALLERS, KEYS, getting(&remote)));

        let [client, server] = [(); 2].map(|()| runtime.block_on(connect("local", store)));
        let stack = runtime.block_on(stocked(&client, &server, &policy(), source.clone(), 100));
        let (mut hit, mut miss, mut writer) = (getting(&stack), getting(&stack), stack);
        let mut unseen = 1000..;
        local.enter(name, move || runtime.block_on(spin(&mut (0..100).cycle(), &mut hit)));
        misses.enter(name, move || {
            runtime.block_on(median_micros(50, async || miss(unseen.next().unwrap()).await))
        });
        writes.enter(name, move || {
            runtime
                .block_on(median_micros(50, async || ask(&mut writer, put(SMALL.item(-1))).await))
        });
    }
    report.medians("Local hit by store, 100 B owned, ns", &source.untouched_by(|| local.run()));
    report.medians("Redis hits a second by store, 100 B", &source.untouched_by(|| stored.run()));
    report.medians("A miss by store, µs", &misses.run());
    report.medians("A Strict write by store, µs", &writes.run());
}

pub fn cluster(report: &mut Report) {
    let (single, cluster) = (Redis::start(), Cluster::start(NO_FAILOVER));
    compare(
        report,
        &[
            ("one Redis", &|cache| cache.redis(single.url())),
            ("Cluster", &|cache| cache.redis(cluster.url())),
        ],
    );
}

pub fn zookeeper(report: &mut Report) {
    let ([single, entries], ensemble) = ([(); 2].map(|()| Redis::start()), Ensemble::start());
    let on_zookeeper = |cache: CacheBuilder| cache.zookeeper(ensemble.url()).redis(entries.url());
    compare(
        report,
        &[("one Redis", &|cache| cache.redis(single.url())), ("ZooKeeper ledger", &on_zookeeper)],
    );

    let runtime = runtime();
    let group = runtime.block_on(Group::connect(&ensemble.url(), "bench")).unwrap();
    let object = runtime.block_on(group.open("item", Layout::value(Thrift))).unwrap();
    runtime.block_on(object.set(&SIZES[1].item(0))).unwrap();
    let floor = ArcSwap::from_pointee(SIZES[1].item(0));
    for threads in [1, 2] {
        let mut race = Race::default();
        race.enter("`get`", || {
            nanos_per_call(threads, &[0], async |_| drop(black_box(object.get().unwrap().unwrap())))
        })
        .enter("an `ArcSwap` load and a clock read", || {
            nanos_per_call(threads, &[0], async |_| drop(black_box((floor.load(), Instant::now()))))
        });
        report.medians(&format!("`Replicated`, {threads} thread(s), ns"), &race.run());
    }
    let set = runtime.block_on(median_micros(200, async || {
        object.set(&SIZES[1].item(fastrand::i64(..))).await.unwrap()
    }));
    report.figures("`Replicated`, 4 KB, µs", [("`set`", set)]);
}
