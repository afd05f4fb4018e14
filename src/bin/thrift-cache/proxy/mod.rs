//! `thrift-cache proxy`: the layers, between a listener and one upstream address.

mod admin;
mod caller;
mod link;
mod wire;

use std::{io, sync::Arc, time::Duration};

use clap::ValueEnum;
use thrift_cache::{
    Cache, CacheLayer, Freshness, InvalidateLayer, Policy, PolicyBuilder, frame::Decoder,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tower::{BoxError, Layer};

use self::{caller::FrameService, link::Link};
use crate::options::{Idl, Store};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Side {
    /// Beside a caller: answers from the cache, and leaves the rest to the server's side
    Client,
    /// Beside a server: stores its results and invalidates on its writes
    Server,
    /// The whole job in one process, in memory unless a store is given
    Both,
}

#[derive(Clone, Copy, ValueEnum)]
enum Promise {
    /// A write returns once nobody can read what it replaced, and is refused if the store is down
    Strict,
    /// A write always runs, and others may briefly read the old value
    Eventual,
}

#[derive(clap::Args)]
pub struct Proxy {
    /// Which part of the job this process does
    #[arg(long)]
    side: Side,
    #[command(flatten)]
    idl: Idl,
    /// The service in the IDL
    #[arg(long, value_name = "NAME")]
    service: String,
    #[command(flatten)]
    store: Store,
    /// The host:port that callers connect to
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: String,
    /// The host:port of the Thrift server
    #[arg(long, value_name = "ADDR", value_parser = address)]
    upstream: String,
    /// What gives way when a write meets the cache. Give every process the same
    #[arg(long, default_value = "strict")]
    freshness: Promise,
    /// The host:port at which to serve /metrics and /health
    #[arg(long, value_name = "ADDR", value_parser = address)]
    admin: Option<String>,
    /// How long the upstream may take to accept a connection, and to answer a call
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = timeout)]
    upstream_timeout: Duration,
    /// How long calls in progress may take after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = timeout)]
    drain_timeout: Duration,
    /// The largest frame, from either side
    #[arg(long, value_name = "BYTES", default_value_t = Decoder::DEFAULT_MAX_BYTES)]
    max_frame_bytes: usize,
    /// The memory for entries in this process's local tier
    #[arg(long, value_name = "BYTES", default_value_t = 64 << 20)]
    local_bytes: usize,
}

fn address(text: &str) -> Result<String, &'static str> {
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@']);
    let parts = text.rsplit_once(':');
    let is_valid = parts.is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok());
    is_valid.then(|| text.to_owned()).ok_or("write it as host:port")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_millis(1)..=Duration::from_secs(86_400);
    let parsed = humantime::parse_duration(text).ok().filter(|span| sensible.contains(span));
    parsed.ok_or("give a time from 1ms to 24h, such as 30s")
}

/// What every connection needs to know.
struct Settings {
    policy: Policy,
    upstream: String,
    upstream_timeout: Duration,
    max_frame_bytes: usize,
}

async fn bind(address: &str) -> Result<TcpListener, String> {
    TcpListener::bind(address).await.map_err(|error| format!("cannot listen on {address}: {error}"))
}

/// Outlasts a shortage of file descriptors.
async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => tracing::warn!(%error, "a connection could not be accepted"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Catches the signals from now on, and resolves at the first.
#[cfg(unix)]
fn termination() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut term, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = term.recv() => {}, _ = interrupt.recv() => {} }
    })
}

#[cfg(windows)]
fn termination() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}

impl Proxy {
    pub async fn run(self) -> Result<(), BoxError> {
        let Idl { path, include_dirs } = &self.idl;
        let policy = PolicyBuilder::from_idl_file(path, &self.service, include_dirs)?.build()?;
        let builder = match (self.store.shared(), self.side) {
            (Some(builder), _) => builder,
            (None, Side::Both) => Cache::builder(&self.store.namespace).in_memory(),
            (None, Side::Client) => return Err(Store::missing("--side client")),
            (None, Side::Server) => return Err(Store::missing("--side server")),
        };
        if self.listen == self.upstream {
            return Err("--upstream is the proxy's own address".into());
        }
        // A metric goes to the recorder that is there when it is first made.
        let metrics = self.admin.as_ref().map(|_| admin::record_metrics()).transpose()?;
        let freshness = match self.freshness {
            Promise::Strict => Freshness::Strict,
            Promise::Eventual => Freshness::Eventual,
        };
        let cache = builder.freshness(freshness).local_bytes(self.local_bytes).connect().await?;

        let stop = termination()?;
        let draining = watch::Sender::new(false);
        if let Some((address, metrics)) = self.admin.as_ref().zip(metrics) {
            tokio::spawn(admin::serve(bind(address).await?, metrics, draining.subscribe()));
        }
        let listener = bind(&self.listen).await?;
        tracing::info!(listen = %listener.local_addr()?, upstream = self.upstream, "serving");
        let settings = Arc::new(Settings {
            policy: policy.clone(),
            upstream: self.upstream,
            upstream_timeout: self.upstream_timeout,
            max_frame_bytes: self.max_frame_bytes,
        });
        let server = Server { listener, settings, draining };
        let connections = match self.side {
            Side::Client => server.serve(CacheLayer::new(&cache, &policy), stop).await,
            // The server's layer also answers from the cache, so it alone does the whole job.
            Side::Server | Side::Both => {
                server.serve(InvalidateLayer::new(&cache, &policy), stop).await
            }
        };
        let drained = tokio::time::timeout(self.drain_timeout, connections.join_all()).await;
        cache.shutdown().await?;
        drained.map(drop).map_err(|_| "calls were still in progress after --drain-timeout".into())
    }
}

struct Server {
    listener: TcpListener,
    settings: Arc<Settings>,
    draining: watch::Sender<bool>,
}

impl Server {
    /// Accepts callers until `stop`, and returns the connections that are left to drain.
    async fn serve(
        self,
        layer: impl Layer<Link, Service: FrameService>,
        stop: impl Future<Output = ()>,
    ) -> JoinSet<()> {
        let (mut connections, mut stop) = (JoinSet::new(), std::pin::pin!(stop));
        loop {
            tokio::select! {
                stream = accept(&self.listener) => {
                    // Callers never share a link: a server may tie a login to its connection.
                    let (link, driver) = Link::new(self.settings.clone());
                    let (settings, draining) = (self.settings.clone(), self.draining.subscribe());
                    let caller = caller::serve(stream, layer.layer(link), settings, draining);
                    connections.spawn(async move {
                        tokio::join!(caller, driver);
                    });
                }
                Some(_) = connections.join_next() => {}
                () = &mut stop => break,
            }
        }
        tracing::info!(connections = connections.len(), "draining");
        self.draining.send_replace(true);
        connections
    }
}
