//! Hits in the local tier.

use std::{hint::black_box, sync::Arc, time::Instant};

use catalog::*;
use harness::{
    fixture::{LONG, Reply},
    redis::Redis,
};
use thrift_cache::{CacheLayer, InvalidateLayer};
use tower::ServiceExt;
use volo_thrift::{ClientError, context::ClientContext};

use crate::{
    measure::{Race, nanos_per_call, runtime, spin},
    peers,
    report::Report,
    work::*,
};

const KEYS: i64 = 10_000;

pub fn against_maps(report: &mut Report) {
    let (redis, runtime, source) = (Redis::start(), runtime(), Source::new(SMALL));
    let [client, server] =
        [(); 2].map(|()| runtime.block_on(connect("maps", |cache| cache.redis(redis.url()))));
    let ours = runtime.block_on(stocked(
        &client,
        &server,
        &policy(),
        source.clone().map_response(Arc::new),
        KEYS,
    ));
    let moka = moka::future::Cache::builder().max_capacity(100_000).time_to_live(LONG).build();
    let map = papaya::HashMap::new();
    for id in 0..KEYS {
        runtime.block_on(moka.insert(id, Arc::new(SMALL.item(id))));
        map.pin().insert(id, (Instant::now() + LONG, Arc::new(SMALL.item(id))));
    }

    let mut worst = 0.0_f64;
    for (name, keys) in
        [("one hot key", vec![7; 1024]), ("10k Zipf keys", zipf(KEYS as usize, 1 << 16))]
    {
        for threads in [1, 2] {
            let (keys, moka, map) = (&keys, &moka, &map);
            let in_map = async |id| {
                black_box(
                    map.pin()
                        .get(&id)
                        .filter(|(expires, _)| Instant::now() < *expires)
                        .unwrap()
                        .1
                        .clone(),
                );
            };
            let mut race = Race::default();
            race.enter(OURS, || nanos_per_call(threads, keys, getting(&ours)))
                .enter("moka", || {
                    nanos_per_call(threads, keys, async |id| {
                        drop(black_box(moka.get(&id).await.unwrap()))
                    })
                })
                .enter("papaya and a clock read", || nanos_per_call(threads, keys, in_map));
            let results = source.untouched_by(|| race.run());
            report.medians(
                &format!("Local hit, 100 B `Arc`, {name}, {threads} thread(s), ns"),
                &results,
            );
            worst = worst.max(results.ratio(OURS, "moka"));
        }
    }
    report.ratio("local_vs_moka", worst);
}

pub fn against_peers(report: &mut Report) {
    const KEYS: i64 = 100;
    let mut worst = f64::MAX;
    for size in SIZES {
        let (redis, runtime, source) =
            (Redis::start(), runtime(), &*Box::leak(Box::new(Source::new(size))));
        let [client, server] =
            [(); 2].map(|()| runtime.block_on(connect("peers", |cache| cache.redis(redis.url()))));
        let ours = runtime.block_on(stocked(&client, &server, &policy(), source.clone(), KEYS));
        let mut race = Race::default();
        macro_rules! enter {
            ($($name:expr => $call:expr),*) => {$({
                let (runtime, mut call) = (&runtime, $call);
                race.enter($name, move || runtime.block_on(spin(&mut (0..KEYS).cycle(), &mut call)));
            })*};
        }
        enter!(
            OURS => getting(&ours),
            "hitbox" => peers::hitbox_local(source),
            "tower-http-cache" => peers::tower_http_cache_local(source),
            "cached" => runtime.block_on(peers::cached(&redis.url(), true, source)),
            "redis-rs cache-aio" => runtime.block_on(peers::cache_aio(&redis.url(), source))
        );
        race.run_rounds(3);
        let results = source.untouched_by(|| race.run());
        report.medians(&format!("Local hit, {} owned, ns", size.name), &results);
        if size.bytes == SMALL.bytes {
            report.chart("Local hit, 100 B, nanoseconds (less is better)", &results);
        }
        worst =
            results.0[1..].iter().map(|(peer, _)| results.ratio(peer, OURS)).fold(worst, f64::min);
    }
    report.ratio("local_vs_peers", worst);
}

/// An outer layer that answers at once.
#[derive(Clone)]
struct AtOnce(Reply);

impl motore::Service<ClientContext, CatalogRequestSend> for AtOnce {
    type Response = Option<Reply>;
    type Error = ClientError;

    async fn call(
        &self,
        _: &mut ClientContext,
        _: CatalogRequestSend,
    ) -> Result<Option<Reply>, ClientError> {
        Ok(Some(self.0.clone()))
    }
}

pub fn through_volo(report: &mut Report) {
    let (redis, runtime, shop) = (Redis::start(), runtime(), Shop::default());
    let _inside = runtime.enter();
    let [client, server] =
        [(); 2].map(|()| runtime.block_on(connect("volo", |cache| cache.redis(redis.url()))));
    (0..100).for_each(|id| shop.stock(SMALL.item(id)));
    let (address, listener) = runtime.block_on(listen()).unwrap();
    runtime.spawn(
        CatalogServer::new(shop.clone())
            .layer(InvalidateLayer::new(&server, &policy()))
            .run(listener),
    );
    let builder = || CatalogClientBuilder::new("catalog").address(address);
    let ours = builder().layer_outer(CacheLayer::new(&client, &policy())).build();
    let answer = AtOnce(Reply::GetItem(CatalogGetItemResultRecv::Ok(SMALL.item(0))));
    let floor = builder().layer_outer(motore::layer::layer_fn(move |_| answer.clone())).build();

    let time = |client: &CatalogClient| {
        runtime.block_on(spin(&mut (0..100).cycle(), &mut async |id| {
            drop(black_box(client.get_item(id).await.unwrap()))
        }))
    };
    let mut race = Race::default();
    race.enter(OURS, || time(&ours)).enter("a layer that answers at once", || time(&floor));
    race.run_rounds(3);
    let reads = shop.reads();
    let results = race.run();
    assert_eq!(shop.reads(), reads, "a timed hit reached the service");
    report.medians("Local hit through a Volo client, 100 B, ns", &results);
    report.ratio("volo_vs_floor", results.ratio(OURS, "a layer that answers at once"));
}
