//! Three services, each built on the one before. Every server process runs all three.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use catalog::*;
use harness::{fixture::LONG, ms};
use thrift_cache::{CacheLayer, InvalidateLayer, Policy, ReadRule, WriteRule};
use tokio::{net::TcpListener, time::sleep};
use volo::net::incoming::DefaultIncoming;
use volo_thrift::{ClientError, MaybeException, ServerError};

use super::{
    child::{Child, Report, Spec},
    database::now,
};

/// A read that takes this long has failed. No fault lasts nearly as long for a service.
const PATIENCE: Duration = Duration::from_secs(30);

/// A commit this soon after its call began is well within the write's hold.
const TIMELY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub enum Tier {
    /// Reads and writes the database.
    Stock,
    /// Calls `Stock`, and declares no scope of its own.
    Shelf,
    /// Calls `Shelf` likewise.
    Window,
}

impl Tier {
    /// No release's writes name the tags of another's entries.
    fn policy(self, spec: &Spec) -> Policy {
        let tag = |path| format!("item-{}:{{{path}}}", spec.release);
        let policy = Policy::builder(format!("{self:?}"));
        let refreshed = ReadRule::ttl(ms(600))
            .refresh_ahead(ms(200))
            .stale_while_revalidate(LONG)
            .tag(tag("result.1.1"));
        let policy = match self {
            Self::Stock => policy
                .read("get_item", ReadRule::ttl(LONG).tag(tag("1")))
                .read("get_listing", refreshed)
                .write("put_item", WriteRule::new().tag(tag("1.1"))),

            _ => policy.read("get_item", ReadRule::ttl(LONG)),
        };
        policy.build().unwrap()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Method {
    GetItem,
    GetListing,
}

/// A caching client of one tier on each server.
#[derive(Clone)]
pub struct Clients(pub Vec<CatalogClient>);

impl Clients {
    pub fn of(tier: Tier, child: &Child) -> Self {
        let layer = CacheLayer::new(&child.cache, &tier.policy(&child.spec));
        let client = |ports: &[u16; 3]| {
            CatalogClientBuilder::new("catalog")
                .address(SocketAddr::from(([127, 0, 0, 1], ports[tier as usize])))
                .rpc_timeout(Some(PATIENCE))
                .layer_outer(layer.clone())
                .build()
        };
        Self(child.spec.ports.iter().map(client).collect())
    }

    /// Reads an item's version. Only a broken connection, which is a dead server's doing, is
    /// tried again; any other failure is a finding.
    pub async fn read(&self, method: Method, mut server: usize, id: i64) -> Option<i64> {
        let mut deadline = None;
        let failure = loop {
            let client = &self.0[server % self.0.len()];
            let reply = match method {
                Method::GetItem => client.get_item(id).await.map(|reply| match reply {
                    MaybeException::Ok(item) => (item.id, item.version),
                    MaybeException::Exception(thrown) => panic!("no handler throws {thrown:?}"),
                }),
                Method::GetListing => {
                    client.get_listing(id).await.map(|reply| (reply.item.id, reply.item.version))
                }
            };
            match reply {
                Ok((returned, version)) if returned == id => return Some(version),
                Ok((returned, _)) => break format!("it returned item {returned}"),
                Err(ClientError::Transport(_))
                    if now() < *deadline.get_or_insert(now() + PATIENCE) => {}
                Err(error) => break error.to_string(),
            }
            server += 1;
            sleep(ms(5)).await;
        };
        Report::Finding("failed reads".into(), format!("{method:?}({id}): {failure}")).send();
        None
    }
}

struct Handler {
    child: Arc<Child>,
    below: Option<Clients>,
}

/// Now and then long enough for a whole write to pass.
async fn dawdle() {
    sleep(ms(fastrand::u64(..if fastrand::u8(..8) == 0 { 80 } else { 3 }))).await;
}

impl Handler {
    async fn item(&self, id: i64) -> Result<Item, ServerError> {
        let version = match &self.below {
            Some(below) => below.read(Method::GetItem, fastrand::usize(..2), id).await,
            None => {
                self.child.count("database reads", 1);
                Some(self.child.database.committed.get(id))
            }
        };
        dawdle().await;
        Ok(item(id, "lamp", version.ok_or_else(|| refusal("the service below failed"))?))
    }
}

fn refusal(why: &'static str) -> ServerError {
    volo_thrift::BizError::new(500, why.into()).into()
}

impl Catalog for Handler {
    async fn get_item(
        &self,
        id: i64,
    ) -> Result<MaybeException<Item, CatalogGetItemException>, ServerError> {
        self.item(id).await.map(MaybeException::Ok)
    }

    async fn get_listing(&self, id: i64) -> Result<Listing, ServerError> {
        Ok(Listing { item: Arc::new(self.item(id).await?) })
    }

    /// The item's name is the time at which its writer called, in milliseconds.
    async fn put_item(
        &self,
        item: Item,
    ) -> Result<MaybeException<(), CatalogPutItemException>, ServerError> {
        let (database, doomed) = (&self.child.database, self.child.doomed.load(SeqCst));
        // A doomed write gives readers time to fetch the value that it replaces.
        if doomed {
            sleep(ms(400)).await;
        }
        dawdle().await;
        database.committed.raise(item.id, item.version);
        if doomed {
            // Its caller never hears of it, yet nothing stale may be left behind.
            if now() < ms(item.name.parse().unwrap()) + TIMELY {
                database.promised.raise(item.id, item.version);
            }
            std::process::exit(0);
        }
        Ok(MaybeException::Ok(()))
    }

    async fn search(&self, _: Query) -> Result<Vec<Item>, ServerError> {
        Err(refusal("not served"))
    }

    async fn count(&self) -> Result<i64, ServerError> {
        Err(refusal("not served"))
    }

    async fn touch(&self, _: i64) -> Result<(), ServerError> {
        Err(refusal("not served"))
    }
}

pub async fn serve(child: &Arc<Child>, index: usize) {
    let mut below = None;
    for tier in [Tier::Stock, Tier::Shelf, Tier::Window] {
        let port = child.spec.ports[index][tier as usize];
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let below = below.replace(tier).map(|below| Clients::of(below, child));
        // With no shared entries, clients cache only a service whose own cache has no client.
        let cache = match below.is_none() && child.spec.redis.is_none() {
            true => super::child::connect(&child.spec).await,
            false => child.cache.clone(),
        };
        let server = CatalogServer::new(Handler { child: child.clone(), below })
            .layer(InvalidateLayer::new(&cache, &tier.policy(&child.spec)));
        tokio::spawn(async move { server.run(DefaultIncoming::from(listener)).await.unwrap() });
    }
}
