//! Child processes that hold leases, as busy clients do.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::Duration,
};

use futures::future::join_all;
use harness::{fixture::get, process::Process};
use thrift_cache::CacheLayer;
use tower::Layer;

use crate::{measure::runtime, work::*};

pub const ROLE: &str = "readers";

/// Starts a process with `count` readers, each a cache of its own.
pub fn spawn(url: &str, namespace: &str, count: usize) -> Process {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let mut child = Process::spawn(
        command.args([ROLE, url, namespace, &count.to_string()]).stdout(Stdio::piped()),
    );
    BufReader::new(child.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    child
}

/// The child's side. It ends by itself if its parent does not end it.
pub fn run(url: &str, namespace: &str, count: usize) {
    runtime().block_on(async {
        let caches =
            join_all((0..count).map(|_| connect(namespace, |cache| cache.redis(url)))).await;
        let client = |cache| CacheLayer::new(cache, &policy()).layer(Source::new(SMALL));
        let mut clients: Vec<_> = caches.iter().map(client).collect();
        println!("ready");
        for _ in 0..120 {
            join_all(clients.iter_mut().map(|client| ask(client, get(0)))).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    });
}
