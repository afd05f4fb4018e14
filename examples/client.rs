//! A client of the `server` example. Run several: each sees the others' writes at once.
//!
//! `REDIS_URL` defaults to `redis://127.0.0.1`, and `ADDRESS` to `127.0.0.1:9090`.

use std::{
    env,
    net::SocketAddr,
    time::{Duration, Instant},
};

use catalog::{CatalogClientBuilder, Item};
use thrift_cache::{Cache, CacheLayer, Policy};
use volo_thrift::MaybeException;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().init();
    let url = env::var("REDIS_URL").unwrap_or("redis://127.0.0.1".into());
    let address: SocketAddr = env::var("ADDRESS").unwrap_or("127.0.0.1:9090".into()).parse()?;

    let cache = Cache::builder("catalog-example").redis(url).connect().await?;
    let policy = Policy::from_idl(catalog::IDL, "Catalog")?;
    let client = CatalogClientBuilder::new("catalog")
        .address(address)
        .layer_outer(CacheLayer::new(&cache, &policy))
        .build();

    for turn in 1..=20 {
        let began = Instant::now();
        let MaybeException::Ok(item) = client.get_item(1).await? else {
            return Err("the item is missing".into());
        };
        println!("version {} in {:.1?}", item.version, began.elapsed());
        if turn % 8 == 0 {
            client.put_item(Item { version: item.version + 1, ..item }).await?;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let counts = cache.stats().client;
    println!("{} hits; misses: {:?}", counts.hits(), counts.misses);
    Ok(())
}
