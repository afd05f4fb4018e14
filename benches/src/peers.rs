//! The other caches, each with the quickest settings and codec that it offers for owned results.

use std::{convert::Infallible, hint::black_box, sync::Arc};

use bytes::Bytes;
use cached::{AsyncRedisCache, ConcurrentCachedAsync};
use harness::fixture::LONG;
use hitbox::policy::PolicyConfig;
use hitbox_backend::{CacheBackend, format::BincodeFormat};
use hitbox_fn::CacheableResponse;
use http_body_util::{BodyExt, Full};
use pilota::thrift::{Message, binary::TBinaryProtocol};
use redis::{AsyncCommands, AsyncConnectionConfig, aio::MultiplexedConnection};
use serde::{Deserialize, Serialize};
use tower::{Layer, Service, ServiceExt};
use tower_http_cache::backend::{memory::InMemoryBackend, redis::RedisBackend};

use crate::work::{Source, encode};

/// The catalog's item, for serde.
#[derive(Clone, Serialize, Deserialize, CacheableResponse)]
pub struct PlainItem {
    id: i64,
    name: String,
    version: i64,
    labels: Vec<String>,
}

fn plain(source: &Source, id: i64) -> PlainItem {
    let item = source.fetch(id);
    let labels = item.labels.into_iter().flatten().map(String::from).collect();
    PlainItem { id, name: item.name.into(), version: item.version, labels }
}

fn postcard(source: &Source, id: i64) -> Vec<u8> {
    postcard::to_stdvec(&plain(source, id)).unwrap()
}

pub async fn connection(url: &str) -> MultiplexedConnection {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    client(url).get_multiplexed_async_connection_with_config(&config).await.unwrap()
}

fn client(url: &str) -> redis::Client {
    let info = redis::IntoConnectionInfo::into_connection_info(url).unwrap();
    redis::Client::open(
        info.set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true)),
    )
    .unwrap()
}

/// The macro cannot take a reference.
struct Origin(&'static Source);

#[hitbox_fn::cached(prefix = "hitbox", skip(origin))]
async fn hitbox_item(origin: Origin, id: i64) -> PlainItem {
    plain(origin.0, id)
}

fn hitbox<B: CacheBackend + Send + Sync + 'static>(
    backend: B,
    source: &'static Source,
) -> impl AsyncFnMut(i64) + Clone + use<B> {
    let cache = Arc::new(
        hitbox_fn::Cache::builder()
            .backend(backend)
            .policy(PolicyConfig::builder().ttl(LONG).build())
            .build(),
    );
    async move |id| drop(black_box(hitbox_item(Origin(source), id).cache(&*cache).await))
}

/// Its local tier alone, which is quicker than with Redis behind it.
pub fn hitbox_local(source: &'static Source) -> impl AsyncFnMut(i64) + Clone + use<> {
    hitbox(
        hitbox_moka::MokaBackend::builder()
            .max_entries(100_000)
            .value_format(BincodeFormat)
            .build(),
        source,
    )
}

pub fn hitbox_redis(url: &str, source: &'static Source) -> impl AsyncFnMut(i64) + Clone + use<> {
    hitbox(
        hitbox_redis::RedisBackend::builder()
            .connection(hitbox_redis::ConnectionMode::single(url))
            .build()
            .unwrap(),
        source,
    )
}

fn tower_http_cache<B: tower_http_cache::backend::CacheBackend>(
    backend: B,
    source: &'static Source,
) -> impl AsyncFnMut(i64) + Clone + use<B> {
    let handler = tower::service_fn(move |request: http::Request<()>| {
        let body = postcard(source, request.uri().path()[1..].parse().unwrap());
        std::future::ready(Ok::<_, Infallible>(http::Response::new(Full::new(Bytes::from(body)))))
    });
    let mut service =
        tower_http_cache::CacheLayer::builder(backend).ttl(LONG).build().layer(handler);
    async move |id| {
        let ready = ServiceExt::<http::Request<()>>::ready(&mut service).await.unwrap();
        let response =
            ready.call(http::Request::get(format!("/{id}")).body(()).unwrap()).await.unwrap();
        let body = response.into_body().collect().await.unwrap().to_bytes();
        black_box(postcard::from_bytes::<PlainItem>(&body).unwrap());
    }
}

/// Its local tier alone, which is quicker than with Redis behind it.
pub fn tower_http_cache_local(source: &'static Source) -> impl AsyncFnMut(i64) + Clone + use<> {
    tower_http_cache(InMemoryBackend::new(100_000), source)
}

pub async fn tower_http_cache_redis(
    url: &str,
    source: &'static Source,
) -> impl AsyncFnMut(i64) + Clone + use<> {
    tower_http_cache(RedisBackend::new(client(url).get_connection_manager().await.unwrap()), source)
}

/// The store behind `cached`'s macro, with or without its client-side cache.
pub async fn cached(
    url: &str,
    local: bool,
    source: &'static Source,
) -> impl AsyncFnMut(i64) + Clone + use<> {
    let builder =
        AsyncRedisCache::<i64, PlainItem>::builder("cached").ttl(LONG).client_side_caching(local);
    let cache = Arc::new(
        builder.connection_string(&format!("{url}?protocol=resp3")).build().await.unwrap(),
    );
    async move |id| match cache.async_cache_get(&id).await.unwrap() {
        Some(item) => drop(black_box(item)),
        None => drop(cache.async_cache_set(id, plain(source, id)).await.unwrap()),
    }
}

/// redis-rs's client-side cache.
pub async fn cache_aio(url: &str, source: &'static Source) -> impl AsyncFnMut(i64) + Clone + use<> {
    let config = AsyncConnectionConfig::new().set_cache_config(redis::caching::CacheConfig::new());
    let client = client(&format!("{url}?protocol=resp3"));
    let mut connection =
        client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
    async move |id| match connection.get::<_, Option<Vec<u8>>>(format!("aio:{id}")).await.unwrap() {
        Some(bytes) => drop(black_box(postcard::from_bytes::<PlainItem>(&bytes).unwrap())),
        None => connection.set(format!("aio:{id}"), postcard(source, id)).await.unwrap(),
    }
}

pub fn bare_key(id: i64) -> String {
    format!("bare:{id}")
}

pub fn decode(bytes: Vec<u8>) {
    black_box(
        catalog::Item::decode(&mut TBinaryProtocol::new(&mut Bytes::from(bytes), true)).unwrap(),
    );
}

/// A `GET` and a Thrift decode, and nothing else.
pub async fn bare_get(connection: &mut impl AsyncCommands, source: &Source, id: i64) {
    match connection.get::<_, Option<Vec<u8>>>(bare_key(id)).await.unwrap() {
        Some(bytes) => decode(bytes),
        None => connection
            .set_ex(bare_key(id), &encode(&source.fetch(id))[..], LONG.as_secs())
            .await
            .unwrap(),
    }
}
