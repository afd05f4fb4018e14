//! What a miss and a write add, in round trips to Redis.

use catalog::*;
use harness::{eventually, redis::Redis};
use thrift_cache::{CacheLayer, InvalidateLayer};

use crate::{
    link::slow_link,
    measure::{Race, median_micros, runtime},
    peers, readers,
    report::Report,
    work::*,
};

const CALLS: usize = 50;

pub fn run(report: &mut Report) {
    let (redis, runtime, shop) = (Redis::start(), runtime(), Shop::default());
    let _inside = runtime.enter();
    let url = slow_link(redis.port);
    let [client, server] =
        [(); 2].map(|()| runtime.block_on(connect("trips", |cache| cache.redis(&url))));
    (0..1000).for_each(|id| shop.stock(SMALL.item(id)));
    let [(cached_at, cached), (plain_at, plain)] =
        [(); 2].map(|()| runtime.block_on(listen()).unwrap());
    runtime.spawn(
        CatalogServer::new(shop.clone())
            .layer(InvalidateLayer::new(&server, &policy()))
            .run(cached),
    );
    runtime.spawn(CatalogServer::new(shop.clone()).run(plain));
    let builder = |address| CatalogClientBuilder::new("catalog").address(address);
    let cached = builder(cached_at).layer_outer(CacheLayer::new(&client, &policy())).build();
    let plain = builder(plain_at).build();
    let ping = || {
        let mut connection = runtime.block_on(peers::connection(&url));
        runtime.block_on(median_micros(CALLS, async || {
            redis::cmd("PING").exec_async(&mut connection).await.unwrap()
        }))
    };

    let mut fresh_ids = 0..;
    let mut race = Race::default();
    race.enter("a miss", || {
        runtime.block_on(median_micros(CALLS, async || {
            drop(cached.get_item(fresh_ids.next().unwrap()).await.unwrap())
        }))
    })
    .enter("no cache", || {
        runtime.block_on(median_micros(CALLS, async || drop(plain.get_item(0).await.unwrap())))
    })
    .enter("a round trip", ping);
    let misses = race.run();
    assert_eq!((server.stats().server.stored, client.stats().client.hits()), (8 * CALLS as u64, 0));
    report.medians("A Volo read, 1 ms added to the Redis link, µs", &misses);
    report.ratio(
        "miss_round_trips",
        misses.ratio("a miss", "a round trip") - misses.ratio("no cache", "a round trip"),
    );

    let _readers = [(); 4].map(|()| readers::spawn(&url, "trips", 1));
    runtime.block_on(eventually("the readers register", async || {
        server.ledger_stats().await.unwrap().readers >= 4
    }));
    let write = |client: &CatalogClient| {
        runtime.block_on(median_micros(CALLS, async || {
            drop(client.put_item(SMALL.item(fastrand::i64(1..1000))).await.unwrap())
        }))
    };
    let mut race = Race::default();
    race.enter("Strict", || write(&cached))
        .enter("no cache", || write(&plain))
        .enter("a round trip", ping);
    let writes = race.run();
    report.medians("A Volo write, four reader processes, the same link, µs", &writes);
    report.ratio(
        "write_round_trips",
        writes.ratio("Strict", "a round trip") - writes.ratio("no cache", "a round trip"),
    );
}
