//! What a client and a server process have in common: their orders, their cache and their reports.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use harness::ms;
use serde::{Deserialize, Serialize};
use thrift_cache::{Cache, Side};

use super::{client, database::Database, services};

pub const SPEC_VARIABLE: &str = "THRIFT_CACHE_CHILD";

#[derive(Clone, Serialize, Deserialize)]
pub struct Spec {
    pub dir: PathBuf,
    pub redis: Option<String>,
    pub zookeeper: Option<String>,
    /// Each server's port for each tier.
    pub ports: Vec<[u16; 3]>,
    /// Which of those servers this is. A client is none.
    pub server: Option<usize>,
    pub has_local_tier: bool,
    /// Which version of the policy it runs.
    pub release: u64,
    pub seed: u64,
    /// How long a reading task goes on between pauses.
    pub burst: Duration,
}

/// A line from the parent.
#[derive(Serialize, Deserialize)]
pub enum Order {
    BlockRuntime(Duration),
    DieAfterCommit,
    ShutDown,
}

pub type Counts = BTreeMap<String, u64>;

/// A line to the parent.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Started,
    /// Since the last report.
    Counts(Counts),
    /// A broken promise: its counter, and what happened.
    Finding(String, String),
}

impl Report {
    pub fn send(&self) {
        println!("\n{}", serde_json::to_string(self).unwrap());
    }
}

pub struct Child {
    pub spec: Spec,
    pub cache: Cache,
    pub database: Database,
    pub doomed: AtomicBool,
    counts: Mutex<Counts>,
}

impl Child {
    pub fn count(&self, name: &str, amount: u64) {
        *self.counts.lock().unwrap().entry(name.into()).or_default() += amount;
    }

    fn totals(&self) -> Counts {
        let mut totals = self.counts.lock().unwrap().clone();
        let mut add = |name: &str, amount| *totals.entry(name.into()).or_default() += amount;
        for method in self.cache.stats().methods {
            let counts = &method.counts;
            add("refreshes", counts.refreshes);
            if self.spec.server.is_none() && method.side == Side::Client {
                add("local hits", counts.local_hits);
                add("store hits", counts.store_hits);
                add(&format!("hits of {}.{}", method.service, method.method), counts.hits());
            }
            // With no shared entries, only a server caches inherited scopes, and only one hop deep.
            let nested = if self.spec.redis.is_some() {
                (Side::Client, "Window")
            } else {
                (Side::Server, "Shelf")
            };
            if (method.side, method.service.as_str()) == nested {
                add("hits with inherited scopes", counts.hits());
            }
        }
        totals
    }

    async fn keep_reporting(self: Arc<Self>) {
        let mut reported = Counts::new();
        loop {
            tokio::time::sleep(ms(100)).await;
            let totals = self.totals();
            let news = totals
                .iter()
                .map(|(name, total)| (name.clone(), total - reported.get(name).unwrap_or(&0)));
            Report::Counts(news.filter(|(_, count)| *count > 0).collect()).send();
            reported = totals;
        }
    }
}

pub async fn connect(spec: &Spec) -> Cache {
    let mut builder = Cache::builder(super::NAMESPACE);
    if let Some(url) = &spec.redis {
        builder = builder.redis(url);
    }
    #[cfg(feature = "zookeeper")]
    if let Some(url) = &spec.zookeeper {
        builder = builder.zookeeper(url);
    }
    if !spec.has_local_tier {
        builder = builder.local_bytes(0);
    }
    builder.connect().await.unwrap()
}

#[tokio::test]
#[ignore = "the checker runs this as its clients and servers"]
async fn process() {
    let spec = std::env::var(SPEC_VARIABLE).expect("only the checker runs this");
    let spec: Spec = serde_json::from_str(&spec).unwrap();
    std::panic::set_hook(Box::new(|panic| {
        Report::Finding("panics".into(), panic.to_string()).send();
        std::process::exit(1);
    }));
    fastrand::seed(spec.seed);
    let (orders, mut ordered) = tokio::sync::mpsc::unbounded_channel();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            let _ = orders.send(serde_json::from_str::<Order>(&line).unwrap());
        }
        // The parent is gone.
        std::process::exit(1);
    });
    let child = Arc::new(Child {
        cache: connect(&spec).await,
        database: Database::open(&spec.dir),
        doomed: AtomicBool::new(false),
        counts: Mutex::default(),
        spec,
    });
    match child.spec.server {
        Some(index) => services::serve(&child, index).await,
        None => client::start(&child),
    }
    tokio::spawn(child.clone().keep_reporting());
    Report::Started.send();
    while let Some(order) = ordered.recv().await {
        match order {
            Order::BlockRuntime(span) => std::thread::sleep(span),
            Order::DieAfterCommit => child.doomed.store(true, SeqCst),
            Order::ShutDown => {
                let _ = child.cache.shutdown().await;
                std::process::exit(0);
            }
        }
    }
}
