//! A catalog in memory, which counts its reads.

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use volo::net::incoming::DefaultIncoming;
use volo_thrift::{BizError, MaybeException, ServerError};

use crate::{
    Catalog, CatalogGetItemException, CatalogPutItemException, Item, Listing, NotFound, Query,
    Rejected,
};

/// An item at `version`.
pub fn item(id: i64, name: &str, version: i64) -> Item {
    Item { id, name: name.to_owned().into(), version, labels: None }
}

/// A listener on a free loopback port, for a Volo server to run on.
pub async fn listen() -> io::Result<(SocketAddr, DefaultIncoming)> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    Ok((listener.local_addr()?, listener.into()))
}

/// Clones share their items.
#[derive(Clone, Default)]
pub struct Shop {
    items: Arc<Mutex<BTreeMap<i64, Item>>>,
    reads: Arc<AtomicU64>,
    delay: Duration,
}

impl Shop {
    /// Reading this id fails with a business error.
    pub const CLOSED: i64 = -1;

    /// A shop whose reads take `delay`, as a database's would.
    pub fn slow(delay: Duration) -> Self {
        Self { delay, ..Self::default() }
    }

    /// Changes an item behind the cache's back.
    pub fn stock(&self, item: Item) {
        self.items.lock().unwrap().insert(item.id, item);
    }

    /// How many reads have reached the handler.
    pub fn reads(&self) -> u64 {
        self.reads.load(SeqCst)
    }

    async fn read<T>(&self, look: impl FnOnce(&BTreeMap<i64, Item>) -> T) -> T {
        self.reads.fetch_add(1, SeqCst);
        let found = look(&self.items.lock().unwrap());
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        found
    }
}

impl Catalog for Shop {
    async fn get_item(
        &self,
        id: i64,
    ) -> Result<MaybeException<Item, CatalogGetItemException>, ServerError> {
        match self.read(|items| items.get(&id).cloned()).await {
            Some(item) => Ok(MaybeException::Ok(item)),
            None if id == Self::CLOSED => Err(BizError::new(503, "closed".into()).into()),
            None => {
                Ok(MaybeException::Exception(CatalogGetItemException::Missing(NotFound { id })))
            }
        }
    }

    async fn get_listing(&self, id: i64) -> Result<Listing, ServerError> {
        Ok(Listing {
            item: Arc::new(self.read(|items| items.get(&id).cloned()).await.unwrap_or_default()),
        })
    }

    async fn search(&self, query: Query) -> Result<Vec<Item>, ServerError> {
        let matches = |item: &&Item| item.name.to_lowercase().contains(&query.text.to_lowercase());
        Ok(self.read(|items| items.values().filter(matches).cloned().collect()).await)
    }

    async fn put_item(
        &self,
        item: Item,
    ) -> Result<MaybeException<(), CatalogPutItemException>, ServerError> {
        if item.name.is_empty() {
            let rejected = Rejected { reason: "an item needs a name".into() };
            return Ok(MaybeException::Exception(CatalogPutItemException::Rejected(rejected)));
        }
        self.stock(item);
        Ok(MaybeException::Ok(()))
    }

    async fn count(&self) -> Result<i64, ServerError> {
        Ok(self.read(|items| items.len() as i64).await)
    }

    async fn touch(&self, _: i64) -> Result<(), ServerError> {
        self.read(|_| ()).await;
        Ok(())
    }
}
