//! `CacheLayer` in a Tower stack, in front of a server that knows nothing of the cache.

use std::{sync::Arc, time::Duration};

use catalog::{
    CatalogClientBuilder, CatalogGetItemArgsSend, CatalogRequestSend, CatalogServer, Shop, item,
};
use thrift_cache::{Cache, CacheLayer, Policy, Request, VoloService};
use tower::{BoxError, ServiceBuilder, ServiceExt};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let shop = Shop::default();
    shop.stock(item(1, "lamp", 1));
    let (address, listener) = catalog::listen().await?;
    tokio::spawn(CatalogServer::new(shop.clone()).run(listener));

    let cache = Cache::builder("catalog").in_memory().connect().await?;
    let policy = Policy::from_idl(catalog::IDL, "Catalog")?;
    let client = CatalogClientBuilder::new("catalog").address(address).build();
    let stack = ServiceBuilder::new()
        .timeout(Duration::from_secs(5))
        // No server stores or invalidates, so this layer does.
        .layer(CacheLayer::new(&cache, &policy).standalone())
        // Hits then share one result, and never clone it.
        .map_response(Arc::new)
        // Only misses and writes count against this limit.
        .concurrency_limit(8)
        .service(VoloService::new("Catalog", client.0));

    for _ in 0..3 {
        let args = CatalogRequestSend::GetItem(CatalogGetItemArgsSend { id: 1 });
        println!("{:?}", stack.clone().oneshot(Request::new("get_item", args)).await?);
    }
    println!("the server saw {} of 3 calls", shop.reads());
    Ok(())
}
