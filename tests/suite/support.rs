//! Raw calls, Volo peers and captured logs.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use catalog::*;
use futures::StreamExt;
use thrift_cache::{Cache, CacheLayer, InvalidateLayer, Policy, ReadRule, Request, WriteRule};
use tower::{BoxError, Layer, ServiceExt, service_fn, util::BoxCloneSyncService};
use volo_thrift::{MaybeException, codec::DefaultMakeCodec};

pub async fn memory() -> Cache {
    Cache::builder("test").in_memory().connect().await.unwrap()
}

/// A Thrift value in the binary protocol, behind its type.
#[derive(Clone)]
pub struct Raw(u8, Vec<u8>);

pub fn int(number: i64) -> Raw {
    Raw(10, number.to_be_bytes().into())
}

pub fn text(text: impl AsRef<[u8]>) -> Raw {
    let bytes = text.as_ref();
    Raw(11, [&(bytes.len() as u32).to_be_bytes(), bytes].concat())
}

pub fn list(elements: impl IntoIterator<Item = Raw>) -> Raw {
    let elements: Vec<_> = elements.into_iter().collect();
    let mut bytes = vec![elements.first().map_or(10, |first| first.0)];
    bytes.extend((elements.len() as u32).to_be_bytes());
    bytes.extend(elements.into_iter().flat_map(|element| element.1));
    Raw(15, bytes)
}

pub fn fields(fields: impl IntoIterator<Item = (i16, Raw)>) -> Raw {
    let field =
        |(id, Raw(kind, bytes)): (i16, Raw)| [&[kind][..], &id.to_be_bytes(), &bytes].concat();
    Raw(12, fields.into_iter().flat_map(field).chain([0]).collect())
}

impl From<Raw> for Bytes {
    fn from(raw: Raw) -> Self {
        raw.1.into()
    }
}

/// A call whose arguments are numbered from 1.
pub fn raw_call(method: &'static str, args: impl IntoIterator<Item = Raw>) -> Request<Bytes> {
    Request::new(method, fields((1..).zip(args)).into())
}

pub fn returning(value: Raw) -> Bytes {
    fields([(0, value)]).into()
}

pub type RawService = BoxCloneSyncService<Request<Bytes>, Bytes, BoxError>;

/// A server of raw calls.
#[derive(Clone)]
pub struct RawServer {
    pub service: RawService,
    calls: Arc<AtomicU64>,
}

impl RawServer {
    /// `handler` also gets the call's serial number.
    pub fn new<F>(
        cache: &Cache,
        policy: &Policy,
        handler: impl Fn(Request<Bytes>, u64) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Bytes, BoxError>> + Send + 'static,
    {
        let calls = Arc::new(AtomicU64::new(0));
        let counter = calls.clone();
        let inner = service_fn(move |call| handler(call, counter.fetch_add(1, SeqCst) + 1));
        Self { service: RawService::new(InvalidateLayer::new(cache, policy).layer(inner)), calls }
    }

    /// Answers each call that reaches it with a new number, so a repeated number is a hit.
    pub fn counting(cache: &Cache, policy: &Policy) -> Self {
        Self::new(cache, policy, async |_, serial| Ok(returning(int(serial as i64))))
    }

    /// The same server, behind a reading client.
    pub fn through_client(&self, cache: &Cache, policy: &Policy) -> Self {
        let service = RawService::new(CacheLayer::new(cache, policy).layer(self.service.clone()));
        Self { service, calls: self.calls.clone() }
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(SeqCst)
    }

    pub async fn try_call(&self, call: Request<Bytes>) -> Result<Bytes, BoxError> {
        self.service.clone().oneshot(call).await
    }

    /// The number that the call returns.
    pub async fn number(&self, call: Request<Bytes>) -> i64 {
        i64::from_be_bytes(self.try_call(call).await.unwrap()[3..11].try_into().unwrap())
    }
}

pub fn stocked_shop() -> Shop {
    let shop = Shop::default();
    shop.stock(item(1, "lamp", 1));
    shop
}

pub async fn serve(shop: &Shop, layer: InvalidateLayer) -> SocketAddr {
    let (address, listener) = listen().await.unwrap();
    tokio::spawn(CatalogServer::new(shop.clone()).layer(layer).run(listener));
    address
}

pub async fn serve_uncached(shop: &Shop) -> SocketAddr {
    let (address, listener) = listen().await.unwrap();
    tokio::spawn(CatalogServer::new(shop.clone()).run(listener));
    address
}

/// The start of a client's builder, with timeouts that a busy machine meets.
#[macro_export]
macro_rules! client_builder {
    ($builder:ty) => {
        <$builder>::new("catalog")
            .rpc_timeout(Some(harness::ms(30_000)))
            .connect_timeout(Some(harness::ms(30_000)))
    };
}

pub fn client(address: SocketAddr, layer: CacheLayer) -> CatalogClient {
    client_builder!(CatalogClientBuilder).address(address).layer_outer(layer).build()
}

/// A client on the framed transport, which has no headers.
pub fn framed_client(address: SocketAddr, layer: CacheLayer) -> CatalogClient {
    client_builder!(CatalogClientBuilder)
        .address(address)
        .make_codec(DefaultMakeCodec::framed())
        .layer_outer(layer)
        .build()
}

pub fn plain_client(address: SocketAddr) -> CatalogClient {
    client_builder!(CatalogClientBuilder).address(address).build()
}

pub fn found<E: std::fmt::Debug>(
    reply: Result<MaybeException<Item, CatalogGetItemException>, E>,
) -> Item {
    match reply.unwrap() {
        MaybeException::Ok(item) => item,
        MaybeException::Exception(exception) => panic!("{exception:?}"),
    }
}

/// Runs `calls` in a task that has these transient headers.
pub async fn with_headers<F: Future>(
    headers: &[(&'static str, &'static str)],
    calls: F,
) -> F::Output {
    let mut info = metainfo::MetaInfo::new();
    headers
        .iter()
        .for_each(|(name, value)| metainfo::Forward::set_transient(&mut info, *name, *value));
    metainfo::METAINFO.scope(info.into(), calls).await
}

/// The library's log, from every test, since the first call of [`Logs::capture`].
pub struct Logs(Mutex<String>);

impl Logs {
    pub fn capture() -> &'static Self {
        use tracing_subscriber::{filter::Targets, prelude::*};
        static LOGS: LazyLock<Logs> = LazyLock::new(|| {
            let layer = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(|| &*LOGS);
            let filter = Targets::new().with_target("thrift_cache", tracing::Level::INFO);
            tracing_subscriber::registry().with(layer.with_filter(filter)).init();
            Logs(Mutex::default())
        });
        &LOGS
    }

    /// How many lines hold all of `words`.
    pub fn count(&self, words: &[&str]) -> usize {
        self.0
            .lock()
            .unwrap()
            .lines()
            .filter(|line| words.iter().all(|word| line.contains(word)))
            .count()
    }
}

impl io::Write for &Logs {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().push_str(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn one_method(rule: ReadRule) -> Policy {
    Policy::builder("S")
        .read("read", rule)
        .write("write", WriteRule::new().tag("id:{1}"))
        .build()
        .unwrap()
}

pub async fn fill(server: &RawServer, ids: std::ops::Range<i64>) {
    futures::stream::iter(ids)
        .for_each_concurrent(64, async |id| {
            drop(server.try_call(raw_call("read", [int(id)])).await.unwrap())
        })
        .await;
}
