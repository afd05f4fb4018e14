//! A server on Redis. Run the `client` example beside it.
//!
//! `REDIS_URL` defaults to `redis://127.0.0.1`, and `ADDRESS` to `127.0.0.1:9090`.

use std::{env, net::SocketAddr, time::Duration};

use catalog::{CatalogServer, Shop, item};
use thrift_cache::{Cache, InvalidateLayer, Policy};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    tracing_subscriber::fmt().init();
    let url = env::var("REDIS_URL").unwrap_or("redis://127.0.0.1".into());
    let address: SocketAddr = env::var("ADDRESS").unwrap_or("127.0.0.1:9090".into()).parse()?;

    let cache = Cache::builder("catalog-example").redis(url).connect().await?;
    let policy = Policy::from_idl(catalog::IDL, "Catalog")?;
    let shop = Shop::slow(Duration::from_millis(20));
    shop.stock(item(1, "lamp", 1));
    // This shop's data ends with the process, so an earlier run's entries must too.
    cache.invalidate(thrift_cache::Scope::service("Catalog")).await?;

    let server = CatalogServer::new(shop).layer(InvalidateLayer::new(&cache, &policy));
    server.run(volo::net::Address::from(address)).await?;
    Ok(cache.shutdown().await?)
}
