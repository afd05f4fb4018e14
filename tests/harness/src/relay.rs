//! A TCP relay between a process and its server, which can drop, delay or swallow traffic.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

#[derive(Clone, Copy, Debug, Default)]
struct Link {
    /// Nothing passes, and nothing closes.
    silent: bool,
    /// New connections are closed at once.
    refusing: bool,
    reply_delay: Duration,
    /// Counts the times that all connections were dropped.
    drops: u64,
    /// Connections that have sent this go silent for good.
    muted: Option<&'static [u8]>,
}

/// Runs on a thread of its own, so that it works while a test's runtime is blocked.
pub struct Relay {
    pub port: u16,
    link: watch::Sender<Link>,
    open: Arc<AtomicU64>,
}

impl Relay {
    /// Relays to a loopback port.
    pub fn to(target: u16) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (link, state) = watch::channel(Link::default());
        let relay =
            Self { port: listener.local_addr().unwrap().port(), link, open: Arc::default() };
        let open = relay.open.clone();
        std::thread::spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(accept(listener, target, state, open));
        });
        relay
    }

    pub fn redis_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn silence(&self) {
        self.link.send_modify(|link| link.silent = true);
    }

    /// Silences each connection as soon as its client sends `bytes`.
    pub fn mute(&self, bytes: &'static [u8]) {
        self.link.send_modify(|link| link.muted = Some(bytes));
    }

    pub fn delay_replies(&self, delay: Duration) {
        self.link.send_modify(|link| link.reply_delay = delay);
    }

    pub fn drop_connections(&self) {
        self.link.send_modify(|link| link.drops += 1);
    }

    /// Drops every connection, and takes no new one.
    pub fn cut(&self) {
        self.link.send_modify(|link| (link.refusing, link.drops) = (true, link.drops + 1));
    }

    pub fn heal(&self) {
        self.link.send_modify(|link| *link = Link { drops: link.drops, ..Link::default() });
    }

    pub fn open_connections(&self) -> u64 {
        self.open.load(SeqCst)
    }
}

async fn accept(
    listener: std::net::TcpListener,
    target: u16,
    mut state: watch::Receiver<Link>,
    open: Arc<AtomicU64>,
) {
    let listener = TcpListener::from_std(listener).unwrap();
    loop {
        let client = tokio::select! {
            Ok((client, _)) = listener.accept() => client,
            _ = state.wait_for(|_| false) => return,
        };
        let (state, open) = (state.clone(), open.clone());
        tokio::spawn(async move {
            open.fetch_add(1, SeqCst);
            join(client, target, state).await;
            open.fetch_sub(1, SeqCst);
        });
    }
}

async fn join(client: TcpStream, target: u16, state: watch::Receiver<Link>) -> Option<()> {
    let Link { refusing: false, drops, .. } = *state.borrow() else { return None };
    let server = TcpStream::connect(("127.0.0.1", target)).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let mut dropped = state.clone();
    tokio::select! {
        _ = pump(from_client, to_server, state.clone(), false) => None,
        _ = pump(from_server, to_client, state, true) => None,
        _ = dropped.wait_for(|link| link.drops != drops) => None,
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut state: watch::Receiver<Link>,
    replies: bool,
) {
    let (queue, mut queued) = mpsc::unbounded_channel::<(Instant, Vec<u8>)>();
    let link = state.clone();
    let read = async move {
        let (mut buffer, mut muted) = (vec![0; 1 << 16], false);
        while let Ok(count @ 1..) = from.read(&mut buffer).await {
            let (link, bytes) = (*link.borrow(), &buffer[..count]);
            muted |= !replies
                && link
                    .muted
                    .is_some_and(|sign| bytes.windows(sign.len()).any(|part| part == sign));
            if !muted {
                let delay = if replies { link.reply_delay } else { Duration::ZERO };
                let _ = queue.send((Instant::now() + delay, bytes.to_vec()));
            }
        }
    };
    let write = async move {
        while let Some((due, bytes)) = queued.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            state.wait_for(|link| !link.silent).await.ok()?;
            to.write_all(&bytes).await.ok()?;
        }
        Some(())
    };
    tokio::join!(read, write);
}
