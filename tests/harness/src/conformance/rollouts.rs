//! Policies and switches change while the fleet runs.

use catalog::item;
use thrift_cache::{Policy, ReadRule, Reason, WriteRule};

use super::{Pair, World};
use crate::{eventually, fixture::*};

/// Tags items otherwise than the usual policy does, and treats searches alike.
fn last_weeks_policy() -> Policy {
    Policy::builder("Catalog")
        .read("get_item", ReadRule::ttl(LONG).tag("product:{1}"))
        .read("search", ReadRule::ttl(LONG).vary("tenant"))
        .write("put_item", WriteRule::new().tag("product:{1.1}"))
        .write("count", WriteRule::new().method("search"))
        .build()
        .unwrap()
}

pub async fn a_method_is_not_cached_while_servers_differ(world: World) {
    let policy = |tag: &str| {
        Policy::builder("Catalog")
            .read("get_item", ReadRule::ttl(LONG).tag(format!("{tag}:{{1}}")))
            .read("search", ReadRule::ttl(LONG))
            .write("put_item", WriteRule::new().tag(format!("{tag}:{{1.1}}")))
            .build()
            .unwrap()
    };
    let Pair { origin, server: new, client, .. } = world.pair(&policy("item")).await;
    client.warm(&origin, 1).await;
    assert_eq!(client.found(search(query("lamp"))).await, [1]);

    let old = Stack::server(&world.process().await, &policy("product"), &origin);
    for version in 2..12 {
        [&old, &new][version as usize % 2].write(1, version).await;
        for stack in [&client, &old, &new, &client] {
            assert_eq!(stack.version(1).await, version);
        }
    }
    assert_eq!(
        client.found(search(query("lamp"))).await,
        [1],
        "a method with no dispute stays cached"
    );

    drop(old);
    assert_eq!(client.warm(&origin, 1).await, 11);
}

pub async fn a_new_policy_never_meets_the_old_ones_entries(world: World) {
    let (origin, cache) = (Origin::default(), world.process().await);
    let old = Stack::server(&cache, &last_weeks_policy(), &origin);
    old.warm(&origin, 1).await;
    old.found(search(query("lamp"))).await;
    drop(old);
    // The old policy's announcement runs out before the new one starts.
    tokio::time::sleep(crate::ms(4500)).await;

    let Pair { client, .. } = world.pair_with(&policy(), origin.clone(), Default::default()).await;
    client.write(1, 2).await;
    assert_eq!(client.version(1).await, 2);
    assert_eq!(client.warm(&origin, 1).await, 2);
}

pub async fn a_header_that_is_no_longer_ignored_leaves_no_entry(world: World) {
    let (origin, cache) = (Origin::default(), world.process().await);
    let careless = policy_with(item_rule()).ignore_header("tenant").build().unwrap();
    let old = Stack::server(&cache, &careless, &origin);
    old.warm(&origin, 1).await;
    // What the entry holds was one tenant's answer.
    origin.shop.stock(item(1, "lamp", 2));
    assert_eq!(old.version(1).await, 1);

    let new = Stack::server(&world.process().await, &policy(), &origin);
    eventually("the entry is dropped", async || new.version(1).await == 2).await;
}

pub async fn the_switch_turns_a_method_off_and_on(world: World) {
    let Pair { origin, client, client_cache, .. } = world.pair(&policy()).await;
    let operator = world.process().await;
    client.warm(&origin, 1).await;
    client.found(search(query("lamp"))).await;

    operator.switch("Catalog", "get_item", false).await.unwrap();
    for version in 2..6 {
        origin.shop.stock(item(1, "lamp", version));
        assert_eq!(client.version(1).await, version);
    }
    eventually("the client stops looking", async || {
        client.version(1).await;
        client_cache.stats().client.bypasses.contains_key(&Reason::SwitchedOff)
    })
    .await;
    assert_eq!(client.found(search(query("lamp"))).await, [1]);
    client.write(1, 6).await;
    assert_eq!(client.found(search(query("lamp"))).await, [6], "writes still invalidate");

    operator.switch("Catalog", "get_item", true).await.unwrap();
    assert_eq!(client.warm(&origin, 1).await, 6);
}
