//! The proxy beside a plain TCP relay.

use std::{net::SocketAddr, process::Command, thread};

use bytes::BytesMut;
use catalog::*;
use harness::{
    ms,
    process::{Process, free_port},
};
use thrift_cache::frame::{Frame, Protocol, Transport};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes},
    net::{TcpListener, TcpStream},
};

use crate::{
    measure::{Race, calls_per_second, median_micros, runtime},
    report::Report,
    work::*,
};

async fn dial(address: SocketAddr) -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true).map(|()| stream)
}

/// Runs a server on a thread of its own, for the rest of the run.
fn serve<F: Future>(server: impl FnOnce(TcpListener) -> F + Send + 'static) -> SocketAddr {
    let runtime = runtime();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || drop(runtime.block_on(server(listener))));
    address
}

/// A caller that opens its own connection, and waits for each reply.
struct Caller(SocketAddr, Option<(TcpStream, Vec<u8>)>, BytesMut);

impl Clone for Caller {
    fn clone(&self) -> Self {
        Self(self.0, None, self.2.clone())
    }
}

impl Caller {
    fn new(address: SocketAddr, method: &str) -> Self {
        let mut bytes = BytesMut::new();
        Frame::call(
            Transport::Framed,
            Protocol::Binary,
            method,
            encode(&CatalogGetItemArgsSend { id: 1 }),
        )
        .encode(&mut bytes)
        .unwrap();
        Self(address, None, bytes)
    }

    async fn call(&mut self) {
        if self.1.is_none() {
            self.1 = Some((dial(self.0).await.unwrap(), Vec::with_capacity(1 << 17)));
        }
        let (stream, reply) = self.1.as_mut().unwrap();
        stream.write_all(&self.2).await.unwrap();
        reply.clear();
        while reply
            .first_chunk()
            .is_none_or(|length| reply.len() < 4 + u32::from_be_bytes(*length) as usize)
        {
            assert_ne!(stream.read_buf(reply).await.unwrap(), 0);
        }
        assert_eq!(reply[7], 2, "the answer is a reply");
    }
}

pub fn run(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let idl = folder.path().join("catalog.thrift");
    // Its `get_listing` returns the same item as `get_item`, and is left uncached.
    std::fs::write(
        &idl,
        IDL.replace(
            r#"get_listing(1: i64 id) (cache.ttl = "10m", cache.tags = "item:{id}")"#,
            "get_listing(1: i64 id)",
        ),
    )
    .unwrap();
    for size in [SIZES[0], SIZES[2]] {
        let (shop, runtime) = (Shop::default(), runtime());
        shop.stock(size.item(1));
        let handler = shop.clone();
        let upstream = serve(|listener| {
            CatalogServer::new(handler).run(volo::net::incoming::DefaultIncoming::from(listener))
        });
        let relay = serve(move |listener| async move {
            while let Ok((mut caller, _)) = listener.accept().await {
                caller.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    copy_bidirectional_with_sizes(
                        &mut caller,
                        &mut dial(upstream).await?,
                        1 << 17,
                        1 << 17,
                    )
                    .await
                });
            }
        });
        let proxy = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut command =
            Command::new(std::env::current_exe().unwrap().with_file_name("thrift-cache"));
        command
            .args([
                "proxy",
                "--side",
                "both",
                "--service",
                "Catalog",
                "--namespace",
                "proxy",
                "--idl",
            ])
            .arg(&idl);
        let _proxy = Process::spawn(command.args([
            "--listen",
            &proxy.to_string(),
            "--upstream",
            &upstream.to_string(),
        ]));
        while runtime.block_on(dial(proxy)).is_err() {
            thread::sleep(ms(10));
        }
        runtime.block_on(Caller::new(proxy, "get_item").call());

        let callers = [
            ("a hit", Caller::new(proxy, "get_item")),
            ("passing through", Caller::new(proxy, "get_listing")),
            ("a TCP relay", Caller::new(relay, "get_listing")),
        ];
        let (mut alone, mut together) = (Race::default(), Race::default());
        for (name, caller) in &callers {
            let (runtime, shop) = (&runtime, &shop);
            let checked = move |timed: &mut dyn FnMut() -> f64| {
                let before = shop.reads();
                let figure = timed();
                assert_eq!(shop.reads() == before, *name == "a hit");
                figure
            };
            let mut lone = caller.clone();
            alone.enter(name, move || {
                checked(&mut || runtime.block_on(median_micros(1000, async || lone.call().await)))
            });
            together.enter(name, move || {
                let mut caller = caller.clone();
                let call = async move |_| caller.call().await;
                checked(&mut || calls_per_second(runtime, 32, 1, call.clone()))
            });
        }
        report.medians(&format!("The proxy, {}, a lone caller, µs", size.name), &alone.run());
        report.medians(
            &format!("The proxy, {}, 32 connections, calls a second", size.name),
            &together.run(),
        );
    }
}
