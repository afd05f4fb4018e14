//! Entries last until their TTL or until a scope of theirs is invalidated.

use catalog::item;
use thrift_cache::{Policy, ReadRule, Reason, Scope, WriteRule};
use tokio::time::sleep;

use super::{Pair, Sharing, World};
use crate::{eventually, fixture::*, ms};

pub async fn a_miss_is_followed_by_hits_in_each_tier(world: World) {
    let policy = policy();
    let Pair { origin, server, server_cache, .. } = world.pair(&policy).await;
    let client_cache = world.process().await;
    let client = server.client(&client_cache, &policy);
    for _ in 0..5 {
        assert_eq!(client.version(1).await, 1);
    }
    assert_eq!(origin.reads(), 1);
    let counts = client_cache.stats().client;
    assert_eq!(counts.misses, [(Reason::Absent, 1)].into());
    assert_eq!(counts.hits(), 4);
    assert!(counts.local_hits >= 3, "{counts:?}");
    assert_eq!(server_cache.stats().server.stored, 1);
}

pub async fn each_kind_of_scope_invalidates_what_it_names_and_no_more(world: World) {
    let policy = policy();
    let Pair { origin, client, server_cache, .. } = world.pair(&policy).await;
    let key = Scope::key(&policy, "get_item", get(2).args()).unwrap();
    // Whether each of item 1, item 2 and the search is invalidated.
    let cases = [
        (Scope::tag("item:1"), [true, false, false]),
        (key, [false, true, false]),
        (Scope::method("Catalog", "search"), [false, false, true]),
        (Scope::method("Other", "search"), [false, false, false]),
        (Scope::service("Other"), [false, false, false]),
        (Scope::service("Catalog"), [true, true, true]),
        (Scope::namespace(), [true, true, true]),
    ];
    let read = async || {
        [
            client.version(1).await,
            client.version(2).await,
            client.found(search(query("lamp"))).await[0],
        ]
    };
    for (version, (scope, invalidated)) in (1..).zip(cases) {
        let stock = |version| [1, 2].map(|id| origin.shop.stock(item(id, "lamp", version)));
        stock(version);
        server_cache.invalidate(Scope::namespace()).await.unwrap();
        assert_eq!([read().await, read().await], [[version; 3]; 2]);
        stock(-version);
        server_cache.invalidate(scope.clone()).await.unwrap();
        assert_eq!(
            read().await,
            invalidated.map(|fresh| if fresh { -version } else { version }),
            "{scope:?}"
        );
    }
}

pub async fn a_process_that_starts_after_an_invalidation_misses(world: World) {
    let policy = policy();
    let Pair { origin, server, client, server_cache, .. } = world.pair(&policy).await;
    client.warm(&origin, 1).await;
    origin.shop.stock(item(1, "lamp", 2));
    server_cache.invalidate(Scope::tag("item:1")).await.unwrap();
    assert_eq!(server.client(&world.process().await, &policy).version(1).await, 2);
}

pub async fn a_write_invalidates_keys_and_tags_from_its_result(world: World) {
    let policy = Policy::builder("Catalog")
        .read("get_item", ReadRule::ttl(LONG).vary("tenant"))
        .read("search", ReadRule::ttl(LONG).tag("listed:{result.1}"))
        .write("put_item", WriteRule::new().key("get_item", [(1, "1.1")]))
        .write("count", WriteRule::new().tag("listed:{result}"))
        .build()
        .unwrap();
    let Pair { origin, client, .. } = world.pair(&policy).await;
    origin.shop.stock(item(2, "desk", 1));
    let tenants = async || {
        let before = origin.reads();
        for (id, tenant) in [(1, "a"), (1, "b"), (2, "a")] {
            client.call(get(id).with_header("tenant", tenant)).await.unwrap();
        }
        origin.reads() - before
    };
    assert_eq!([tenants().await, tenants().await], [3, 0]);
    client.write(1, 2).await;
    assert_eq!(tenants().await, 2, "the key is invalidated for every tenant, and no other key is");

    let searches = async || {
        [client.found(search(query("lamp"))).await, client.found(search(query("desk"))).await]
    };
    assert_eq!(searches().await, [[2], [1]]);
    origin.shop.stock(item(1, "lamp", 3));
    origin.shop.stock(item(2, "desk", 3));
    let count = catalog::CatalogRequestSend::Count(catalog::CatalogCountArgsSend {});
    client.call(thrift_cache::Request::new("count", count)).await.unwrap();
    assert_eq!(searches().await, [[2], [3]], "a count of 2 names the results that list item 2");
}

pub async fn a_ttl_is_kept_to_the_millisecond_in_both_tiers(world: World) {
    let policy = policy_with(ReadRule::ttl(ms(750))).build().unwrap();
    let Pair { origin, server, .. } = world.pair(&policy).await;
    let late_reader = server.client(&world.process().await, &policy);
    server.warm(&origin, 1).await;
    let stored_by = tokio::time::Instant::now();
    sleep(ms(300)).await;
    late_reader.version(1).await;
    let reads = origin.reads();
    origin.shop.stock(item(1, "lamp", 2));
    // Only a machine so slow that the entry had expired already stores a later one.
    let renewed = stored_by.elapsed() > ms(600) && reads > 1;
    // With no shared entry to say what time is left, a client's TTL runs from its own fetch.
    let renewed = renewed || world.sharing == Sharing::Ledger;
    tokio::time::sleep_until(
        if renewed { tokio::time::Instant::now() } else { stored_by } + ms(755),
    )
    .await;
    assert_eq!(late_reader.version(1).await, 2, "a local copy inherits the time that is left");
    assert_eq!(server.version(1).await, 2);
}

pub async fn invalidating_a_method_frees_its_entries(world: World) {
    let Pair { origin, client, server_cache, .. } = world.pair(&policy()).await;
    let entries = async || {
        let usage = server_cache.usage().await.unwrap();
        usage.into_iter().map(|method| (method.method, method.entries)).collect::<Vec<_>>()
    };
    client.warm(&origin, 1).await;
    futures::future::join_all((0..300).map(|text| client.found(search(query(&text.to_string())))))
        .await;
    assert_eq!(entries().await, [("get_item".into(), 1), ("search".into(), 300)]);

    server_cache.invalidate(Scope::method("Catalog", "search")).await.unwrap();
    client.found(search(query("7"))).await;
    let swept = [("get_item".into(), 1), ("search".into(), 1)];
    eventually("the sweep leaves only the refilled entry", async || entries().await == swept).await;
}
