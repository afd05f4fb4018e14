//! The work that every contender does.

use std::{
    hint::black_box,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use bytes::{Bytes, BytesMut};
use catalog::*;
use futures::{StreamExt, future::Ready, stream};
use harness::fixture::{Call, LONG, Reply, get};
use pilota::thrift::{Message, binary::TBinaryProtocol};
use thrift_cache::{
    Cache, CacheBuilder, CacheLayer, InvalidateLayer, InvalidateService, Policy, ReadRule,
    WriteRule,
};
use tower::{BoxError, Layer, Service, ServiceExt, util::Oneshot};

pub const OURS: &str = "thrift-cache";

#[derive(Clone, Copy)]
pub struct Size {
    pub name: &'static str,
    /// The encoded item's size, roughly.
    pub bytes: usize,
    /// How many keys a run over Redis spreads over.
    pub keys: i64,
}

pub const SMALL: Size = Size { name: "100 B", bytes: 100, keys: 100_000 };
pub const SIZES: [Size; 3] = [
    SMALL,
    Size { name: "4 KB", bytes: 4 << 10, keys: 10_000 },
    Size { name: "64 KB", bytes: 64 << 10, keys: 1000 },
];

/// Text of made-up words, which repeat about as often as those of a catalog do.
fn phrase(rng: &mut fastrand::Rng, length: usize) -> String {
    let mut text = String::new();
    while text.len() < length {
        let mut word = fastrand::Rng::with_seed((rng.f64() * 8.5).exp() as u64);
        text.extend((0..word.usize(3..10)).map(|_| word.lowercase()).collect::<Vec<_>>());
        text.push(' ');
    }
    text.truncate(length);
    text
}

impl Size {
    /// An item with a name, and as many labels of 20 to 52 bytes as fill its size.
    pub fn item(self, id: i64) -> Item {
        let mut rng = fastrand::Rng::with_seed(id as u64);
        let name = phrase(&mut rng, 70).into();
        let labels = (0..(self.bytes - 100) / 40).map(|_| {
            let length = rng.usize(20..=52);
            phrase(&mut rng, length).into()
        });
        Item {
            id,
            name,
            version: 1,
            labels: Some(labels.collect::<Vec<_>>()).filter(|labels| !labels.is_empty()),
        }
    }
}

pub fn encode(message: &impl Message) -> Bytes {
    let mut bytes = BytesMut::new();
    message.encode(&mut TBinaryProtocol::new(&mut bytes, false)).unwrap();
    bytes.freeze()
}

/// Draws keys below `count`, the key `k` with a weight of `1 / (k + 1)`.
pub fn zipf(count: usize, draws: usize) -> Vec<i64> {
    let totals = (1..=count).scan(0.0, |total, rank| {
        *total += 1.0 / rank as f64;
        Some(*total)
    });
    let (totals, mut rng): (Vec<f64>, _) = (totals.collect(), fastrand::Rng::with_seed(7));
    let draw = |_| {
        let point = rng.f64() * totals[count - 1];
        totals.partition_point(|total| *total < point) as i64
    };
    (0..draws).map(draw).collect()
}

/// The service behind every cache. It counts its calls, so that a run can show that it had none.
#[derive(Clone)]
pub struct Source {
    size: Size,
    calls: Arc<AtomicU64>,
}

impl Source {
    pub fn new(size: Size) -> Self {
        Self { size, calls: Arc::default() }
    }

    pub fn fetch(&self, id: i64) -> Item {
        self.calls.fetch_add(1, Relaxed);
        self.size.item(id)
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    pub fn untouched_by<T>(&self, timed: impl FnOnce() -> T) -> T {
        let before = self.calls();
        let result = timed();
        assert_eq!(self.calls(), before, "a timed hit reached the service");
        result
    }
}

impl Service<Call> for Source {
    type Response = Reply;
    type Error = BoxError;
    type Future = Ready<Result<Reply, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> Self::Future {
        futures::future::ok(match call.into_args() {
            CatalogRequestSend::GetItem(args) => {
                Reply::GetItem(CatalogGetItemResultRecv::Ok(self.fetch(args.id)))
            }
            CatalogRequestSend::Search(_) => {
                Reply::Search(CatalogSearchResultRecv::Ok(vec![self.fetch(0)]))
            }
            _ => Reply::PutItem(CatalogPutItemResultRecv::Ok(())),
        })
    }
}

pub fn policy_with(get_item: ReadRule) -> Policy {
    Policy::builder("Catalog")
        .read("get_item", get_item)
        .read("search", ReadRule::ttl(LONG).vary("tenant"))
        .write("put_item", WriteRule::new().tag("item:{1.1}"))
        .build()
        .unwrap()
}

pub fn policy() -> Policy {
    policy_with(harness::fixture::item_rule())
}

/// A cache on default settings, but for `settings`, once it can store.
pub async fn connect(
    namespace: &str,
    settings: impl FnOnce(CacheBuilder) -> CacheBuilder,
) -> Cache {
    let cache = settings(Cache::builder(namespace)).connect().await.unwrap();
    cache.ready().await;
    cache
}

/// A server behind one handle, as it would be behind a connection.
#[derive(Clone)]
pub struct Far<S>(Arc<InvalidateService<S>>);

impl<S: Clone> Service<Call> for Far<S>
where
    InvalidateService<S>: Service<Call>,
{
    type Response = <InvalidateService<S> as Service<Call>>::Response;
    type Error = <InvalidateService<S> as Service<Call>>::Error;
    type Future = Oneshot<InvalidateService<S>, Call>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> Self::Future {
        InvalidateService::clone(&self.0).oneshot(call)
    }
}

pub type Client<S = Source> = thrift_cache::CacheService<Far<S>>;

/// A reading client over a server with a cache of its own, with keys `0..keys` stored.
pub async fn stocked<S>(
    client: &Cache,
    server: &Cache,
    policy: &Policy,
    source: S,
    keys: i64,
) -> Client<S>
where
    S: Clone,
    Client<S>: Service<Call, Error = BoxError>,
{
    let stack = CacheLayer::new(client, policy)
        .layer(Far(Arc::new(InvalidateLayer::new(server, policy).layer(source))));
    server.ready().await;
    for _ in 0..2 {
        stream::iter(0..keys)
            .for_each_concurrent(32, async |id| drop(stack.clone().oneshot(get(id)).await.unwrap()))
            .await;
    }
    stack
}

/// Calls a Tower service as its contract says.
#[inline]
pub async fn ask<S: Service<R, Error: std::fmt::Debug>, R>(service: &mut S, request: R) {
    black_box(service.ready().await.unwrap().call(request).await.unwrap());
}

/// A contender that gets items from a Tower service.
pub fn getting<S: Service<Call, Error: std::fmt::Debug> + Clone>(
    service: &S,
) -> impl AsyncFnMut(i64) + Clone + use<S> {
    let mut service = service.clone();
    async move |id| drop(black_box(service.ready().await.unwrap().call(get(id)).await.unwrap()))
}
