//! A client process: it reads and writes without end, and checks every read.

use std::sync::Arc;

use catalog::item;
use harness::ms;
use thrift_cache::Error;
use tokio::time::sleep;
use volo_thrift::ClientError;

use super::{
    child::{Child, Report},
    database::{ITEMS, now},
    services::{Clients, Method, Tier},
};

pub fn start(child: &Arc<Child>) {
    let (stock, window) = (Clients::of(Tier::Stock, child), Clients::of(Tier::Window, child));
    // Each task prefers one server, so that a frozen server does not stop them all.
    for (tier, clients, method, server) in [
        (Tier::Stock, &stock, Method::GetItem, 0),
        (Tier::Stock, &stock, Method::GetItem, 1),
        (Tier::Stock, &stock, Method::GetListing, fastrand::usize(..2)),
        (Tier::Window, &window, Method::GetItem, fastrand::usize(..2)),
    ] {
        tokio::spawn(keep_reading(child.clone(), tier, clients.clone(), method, server));
    }
    for server in 0..2 {
        tokio::spawn(keep_writing(child.clone(), stock.clone(), server));
    }
}

async fn keep_reading(
    child: Arc<Child>,
    tier: Tier,
    clients: Clients,
    method: Method,
    server: usize,
) {
    let (database, mut id) = (&child.database, 0);
    loop {
        let (pause_at, mut reads) = (now() + child.spec.burst, 0);
        while let began = now()
            && (reads == 0 || began < pause_at)
        {
            // A result is often asked for again at once, when a bad one would still be there.
            if fastrand::bool() {
                id = fastrand::i64(0..ITEMS);
            }
            let promised = database.promised.get(id);
            let version = clients.read(method, server, id).await;
            if let Some(version) = version.filter(|version| *version < promised) {
                let what = format!(
                    "{tier:?} {method:?}({id}) began at {began:.3?}, after the write of version \
                     {promised}, and returned {version}"
                );
                Report::Finding("stale reads".into(), what).send();
            }
            reads += 1;
        }
        child.count("reads", reads);
        if !child.spec.has_local_tier {
            child.count("reads with no local tier", reads);
        }
        sleep(ms(fastrand::u64(15..60))).await;
    }
}

async fn keep_writing(child: Arc<Child>, clients: Clients, server: usize) {
    let database = &child.database;
    loop {
        sleep(ms(fastrand::u64(..1000))).await;
        // Low ids are written most, so some entries race with writes and others grow old.
        let id = fastrand::i64(0..ITEMS).min(fastrand::i64(0..ITEMS));
        let version = database.committed.get(id) + 1;
        let written = item(id, &now().as_millis().to_string(), version);
        let outcome = match clients.0[server].put_item(written).await {
            Ok(_) => {
                database.promised.raise(id, version);
                "writes"
            }
            Err(ClientError::Application(error)) => match error.kind().as_i32() {
                Error::WRITE_REFUSED => "writes refused",
                Error::INVALIDATION_PENDING => "writes pending",
                _ => panic!("a write failed: {error}"),
            },
            Err(_) => "writes lost with a server",
        };
        child.count(outcome, 1);
    }
}
