//! A key extractor, written once and used by the client and the server.

use std::time::Duration;

use catalog::{CatalogClientBuilder, CatalogServer, Query, Shop};
use thrift_cache::{Cache, CacheLayer, Call, InvalidateLayer, Key, Policy, ReadRule, WithHeaders};

/// Searches ignore case and the request id. One with filters is too rare to be worth caching.
fn search_key(call: &Call<'_>) -> Option<Key> {
    let query = call.args().field(1)?;
    if query.field(2).is_some() {
        return None;
    }
    Some(Key::from_parts([query.field(1)?.as_str()?.to_lowercase()]))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let key = WithHeaders::new(["tenant"]).and(search_key);
    let policy = Policy::builder("Catalog")
        .read("search", ReadRule::ttl(Duration::from_secs(30)).key(key))
        .build()?;
    let cache = Cache::builder("catalog").in_memory().connect().await?;

    let shop = Shop::default();
    let (address, listener) = catalog::listen().await?;
    tokio::spawn(
        CatalogServer::new(shop.clone()).layer(InvalidateLayer::new(&cache, &policy)).run(listener),
    );
    let client = CatalogClientBuilder::new("catalog")
        .address(address)
        .layer_outer(CacheLayer::new(&cache, &policy))
        .build();

    for (text, request_id) in [("lamp", "a1"), ("LAMP", "b2"), ("desk", "c3")] {
        client
            .search(Query { text: text.into(), filters: None, request_id: Some(request_id.into()) })
            .await?;
        println!("after {text:?}, the handler has run {} time(s)", shop.reads());
    }
    Ok(())
}
