//! A skewed load of reads and writes on a slow service, without the cache and with it.

use std::time::{Duration, Instant};

use catalog::{CatalogClient, CatalogClientBuilder, CatalogServer, Shop, item};
use thrift_cache::{Cache, CacheLayer, InvalidateLayer, Policy};
use volo_thrift::ClientError;

const ITEMS: i64 = 1000;
const CALLERS: u64 = 32;
const CALLS_EACH: usize = 500;
const WRITE_SHARE: f64 = 0.02;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let shop = Shop::slow(Duration::from_millis(5));
    (1..=ITEMS).for_each(|id| shop.stock(item(id, "lamp", 0)));
    let client = |address| CatalogClientBuilder::new("catalog").address(address);

    let (address, listener) = catalog::listen().await?;
    tokio::spawn(CatalogServer::new(shop.clone()).run(listener));
    run("without", &client(address).build(), &shop).await?;

    let cache = Cache::builder("load").in_memory().connect().await?;
    let policy = Policy::from_idl(catalog::IDL, "Catalog")?;
    let (address, listener) = catalog::listen().await?;
    tokio::spawn(
        CatalogServer::new(shop.clone()).layer(InvalidateLayer::new(&cache, &policy)).run(listener),
    );
    run("with", &client(address).layer_outer(CacheLayer::new(&cache, &policy)).build(), &shop)
        .await?;
    Ok(())
}

async fn run(name: &str, client: &CatalogClient, shop: &Shop) -> Result<(), ClientError> {
    let before = shop.reads();
    let mut reads =
        futures::future::try_join_all((0..CALLERS).map(|seed| call(client, seed))).await?.concat();
    reads.sort();
    let saved = reads.len() as u64 - (shop.reads() - before);
    let hit_rate = 100.0 * saved as f64 / reads.len() as f64;
    let [p50, p90, p99] = [50, 90, 99].map(|percent| reads[reads.len() * percent / 100]);
    println!(
        "{name:>7} the cache: hit rate {hit_rate:4.1}%, p50 {p50:.1?}, p90 {p90:.1?}, p99 {p99:.1?}, \
         {saved} of {} calls saved",
        reads.len(),
    );
    Ok(())
}

/// One caller's share of the load. Returns how long each read took.
async fn call(client: &CatalogClient, seed: u64) -> Result<Vec<Duration>, ClientError> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut reads = Vec::new();
    for _ in 0..CALLS_EACH {
        // Item 1 is asked for about twice as often as item 2, and so on.
        let id = (ITEMS as f64).powf(rng.f64()) as i64;
        if rng.f64() < WRITE_SHARE {
            client.put_item(item(id, "lamp", rng.i64(1..))).await?;
        } else {
            let began = Instant::now();
            client.get_item(id).await?;
            reads.push(began.elapsed());
        }
    }
    Ok(reads)
}
