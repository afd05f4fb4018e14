//! Clients of a server that runs no layer.

use catalog::*;
use harness::{eventually, fixture::*};
use thrift_cache::{CacheLayer, Policy, ReadRule};

use crate::{client_builder, support::*};

#[tokio::test]
async fn older_and_newer_builds_share_invalidation_and_no_results() {
    let (cache, shop) = (memory().await, Shop::default());
    let labelled = |version| Item { labels: Some(vec!["new".into()]), ..item(1, "lamp", version) };
    shop.stock(labelled(1));
    let address = serve_uncached(&shop).await;
    let layer = |schema| {
        CacheLayer::new(&cache, &policy_with(item_rule()).schema(schema).build().unwrap())
            .standalone()
    };
    let newer =
        || client_builder!(CatalogClientBuilder).address(address).layer_outer(layer("2")).build();
    let older = client_builder!(older::CatalogClientBuilder)
        .address(address)
        .layer_outer(layer("1"))
        .build();

    assert_eq!(older.get_item(1).await.unwrap().version, 1);
    assert_eq!(found(newer().get_item(1).await), labelled(1));
    assert_eq!(found(newer().get_item(1).await), labelled(1));
    assert_eq!(older.get_item(1).await.unwrap().version, 1);
    assert_eq!(shop.reads(), 2);

    newer().put_item(labelled(2)).await.unwrap();
    assert_eq!(older.get_item(1).await.unwrap().version, 2);
    assert_eq!(found(newer().get_item(1).await), labelled(2));
    older.put_item(older::Item { id: 1, name: "lamp".into(), version: 3 }).await.unwrap();
    assert_eq!(found(newer().get_item(1).await).version, 3);
}

#[tokio::test]
async fn an_older_reading_client_leaves_the_servers_entry_whole() {
    let (cache, shop) = (memory().await, Shop::default());
    let labelled = Item { labels: Some(vec!["new".into()]), ..item(1, "lamp", 1) };
    shop.stock(labelled.clone());
    let address = serve(&shop, thrift_cache::InvalidateLayer::new(&cache, &policy())).await;
    let older = client_builder!(older::CatalogClientBuilder)
        .address(address)
        .layer_outer(CacheLayer::new(&cache, &policy()))
        .build();
    for _ in 0..3 {
        assert_eq!(older.get_item(1).await.unwrap().version, 1);
    }
    assert_eq!(
        found(client(address, CacheLayer::new(&cache, &policy())).get_item(1).await),
        labelled
    );
    assert_eq!(shop.reads(), 1);
}

#[tokio::test]
async fn clients_of_different_addresses_share_no_results() {
    let cache = memory().await;
    for version in [1, 2] {
        let shop = Shop::default();
        shop.stock(item(1, "lamp", version));
        let layer = CacheLayer::new(&cache, &policy()).standalone();
        let client = client_builder!(CatalogClientBuilder)
            .address(serve_uncached(&shop).await)
            .layer_outer(layer)
            .build();
        assert_eq!(
            [found(client.get_item(1).await).version, found(client.get_item(1).await).version],
            [version; 2]
        );
        assert_eq!(shop.reads(), 1);
    }
}

#[tokio::test]
async fn a_reading_client_warns_once_if_its_misses_are_never_filled() {
    let logs = Logs::capture();
    let (cache, origin) = (memory().await, Origin::default());
    let policy =
        |service| Policy::builder(service).read("get_item", ReadRule::ttl(LONG)).build().unwrap();
    let lonely = Stack::from(&origin).client(&cache, &policy("Unserved"));
    let served =
        Stack::server(&cache, &policy("Served"), &origin).client(&cache, &policy("Served"));
    let mut id = 1;
    let warnings =
        |service| logs.count(&["never filled", "InvalidateLayer", "standalone", service]);
    eventually("the client warns", async || {
        id += 1;
        origin.shop.stock(item(id, "lamp", 1));
        lonely.version(id).await;
        served.version(id).await;
        warnings("\"Unserved\"") > 0
    })
    .await;
    assert_eq!((warnings("\"Unserved\""), warnings("\"Served\"")), (1, 0));
}
