//! A set of blocked users that every process keeps in memory. Run it twice:
//!
//! ```text
//! cargo run --features zookeeper --example replicated -- zookeeper://127.0.0.1          # follows
//! cargo run --features zookeeper --example replicated -- zookeeper://127.0.0.1 mallory  # adds
//! ```

use futures::StreamExt;
use thrift_cache::replicated::{Group, Layout, Text};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let url = arguments.next().ok_or("usage: replicated ZOOKEEPER_URL [USER...]")?;
    let users: Vec<String> = arguments.collect();

    let group = Group::connect(&url, "example").await?;
    let blocked = group.open("blocked", Layout::set(Text)).await?;
    if !users.is_empty() {
        blocked.modify(|blocked| blocked.extend(users.iter().cloned())).await?;
        println!("blocked: {:?}", blocked.get()?.unwrap_or_default());
        return Ok(());
    }
    let mut changes = blocked.changes();
    while let Some(current) = changes.next().await {
        match current {
            Ok(users) => println!("blocked: {:?}", users.unwrap_or_default()),
            Err(error) => println!("unknown: {error}"),
        }
    }
    Ok(())
}
