//! A Volo server and client: a miss, hits, a write and a fresh read.
//!
//! It needs nothing installed. Set `REDIS_URL` to run it on Redis.

use std::time::{Duration, Instant};

use catalog::{CatalogClient, CatalogClientBuilder, CatalogServer, Shop, item};
use thrift_cache::{Cache, CacheLayer, Control, InvalidateLayer, Policy};
use volo_thrift::MaybeException;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let builder = Cache::builder("quickstart");
    let cache = match std::env::var("REDIS_URL") {
        Ok(url) => builder.redis(url).connect().await?,
        Err(_) => builder.in_memory().connect().await?,
    };
    let policy = Policy::from_idl(catalog::IDL, "Catalog")?;

    let shop = Shop::slow(Duration::from_millis(20));
    let (address, listener) = catalog::listen().await?;
    tokio::spawn(
        CatalogServer::new(shop).layer(InvalidateLayer::new(&cache, &policy)).run(listener),
    );
    let client = CatalogClientBuilder::new("catalog")
        .address(address)
        .layer_outer(CacheLayer::new(&cache, &policy))
        .build();

    // Calls work at once, but a namespace that is new to Redis stores nothing for three seconds.
    let ready = tokio::time::timeout(Duration::from_secs(10), cache.ready()).await;
    ready.map_err(|_| "Redis at REDIS_URL does not answer")?;

    write(&client, "lamp", 1).await?;
    for _ in 0..3 {
        read(&client).await?;
    }
    write(&client, "brass lamp", 2).await?;
    read(&client).await
}

async fn read(client: &CatalogClient) -> Result<(), Failure> {
    let began = Instant::now();
    let (reply, report) = Control::Normal.run(client.get_item(1)).await;
    let took = began.elapsed();
    let (MaybeException::Ok(item), Some(source)) = (reply?, report.source) else {
        return Err("the item is missing".into());
    };
    println!("read  {:<12} {took:>9.1?}  from {source:?}", item.name.as_str());
    Ok(())
}

async fn write(client: &CatalogClient, name: &str, version: i64) -> Result<(), Failure> {
    let began = Instant::now();
    client.put_item(item(1, name, version)).await?;
    println!("write {name:<12} {:>9.1?}", began.elapsed());
    Ok(())
}
