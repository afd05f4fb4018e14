//! Asks the sentinels or the cluster who the primaries are, several times a second.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::join_all;
use redis::{Value, cmd};

use super::{
    address::{Address, Deployment},
    node::{Node, Timing, Via},
    tolerate_outage,
    topology::{Routes, SLOTS, TRUST, Topology},
};
use crate::{Error, clock::Moment};

const PERIOD: Duration = Duration::from_millis(200);

/// One silent witness must not use up the trust that the others would renew.
const PATIENCE: Duration = Duration::from_millis(300);

/// How many cluster nodes are asked each time.
const WITNESSES: usize = 3;

/// The address of the primary of each range of slots, behind the range's last slot.
type Layout = Vec<(u16, String)>;

pub(super) struct Discovery {
    address: Address,
    ledger_slot: u16,
    timing: Timing,
    /// Whom to ask, by address: the sentinels, or every known cluster node.
    witnesses: HashMap<String, Arc<Node>>,
    /// The cluster nodes that answered last time, which are asked again.
    regulars: Vec<String>,
    primaries: HashMap<String, Arc<Node>>,
}

impl Discovery {
    pub async fn start(
        address: Address,
        ledger_slot: u16,
        timing: Timing,
    ) -> Result<Arc<Topology>, Error> {
        let routes =
            Routes { ranges: Vec::new(), ledger: Err(Error::store("no Redis primary is known")) };
        let topology = Topology::new(routes, address.deployment.clone(), timing.clone());
        let mut discovery = Self {
            regulars: address.hosts.iter().take(WITNESSES).cloned().collect(),
            address,
            ledger_slot,
            timing,
            witnesses: HashMap::new(),
            primaries: HashMap::new(),
        };
        discovery.meet(discovery.address.hosts.clone())?;
        // A cluster's first answer names the other witnesses. The last tries wait for slow
        // connections, so that a wrong password is not taken for an outage.
        let long = topology.timing.control;
        for patience in [PATIENCE, long, long] {
            if topology.ledger().is_err() {
                tolerate_outage(discovery.refresh(&topology, patience).await)?;
            }
        }
        topology.timing.background.spawn(discovery.follow(Arc::downgrade(&topology)));
        Ok(topology)
    }

    async fn follow(mut self, topology: Weak<Topology>) {
        let mut asked = Moment::now();
        loop {
            (asked + PERIOD).reached().await;
            let Some(topology) = topology.upgrade() else { return };
            asked = Moment::now();
            // With no trust left to use up, a slow answer is better than none.
            let patience = if topology.ledger().is_ok() { PATIENCE } else { TRUST - PERIOD };
            if let Err(error) = self.refresh(&topology, patience).await {
                tracing::debug!(%error, "the Redis topology is unknown");
            }
        }
    }

    /// Makes `hosts` and the URL's own hosts the witnesses.
    fn meet(&mut self, hosts: Vec<String>) -> Result<(), Error> {
        self.witnesses.retain(|host, _| hosts.contains(host) || self.address.hosts.contains(host));
        for host in hosts {
            if !self.witnesses.contains_key(&host) {
                let node = match self.address.deployment {
                    Deployment::Sentinel { .. } => {
                        let pool = self.address.sentinel_pool(&host)?;
                        Arc::new(Node::new(&format!("Redis at {host}"), pool, self.timing.clone()))
                    }
                    _ => self.server(&host)?,
                };
                self.witnesses.insert(host, node);
            }
        }
        Ok(())
    }

    fn server(&self, host: &str) -> Result<Arc<Node>, Error> {
        Ok(match self.primaries.get(host).or(self.witnesses.get(host)) {
            Some(node) => node.clone(),
            None => {
                let pool = self.address.server_pool(host)?;
                Arc::new(Node::new(&format!("Redis at {host}"), pool, self.timing.clone()))
            }
        })
    }

    async fn refresh(&mut self, topology: &Topology, patience: Duration) -> Result<(), Error> {
        let asked = Moment::now();
        let (layout, agreed) = match self.address.deployment.clone() {
            Deployment::Sentinel { primary } => {
                (self.ask_sentinels(&primary, patience).await?, true)
            }
            _ => self.ask_cluster(patience).await?,
        };
        let mut primaries = HashMap::new();
        let mut ranges = Vec::new();
        for (last, host) in &layout {
            if !primaries.contains_key(host) {
                primaries.insert(host.clone(), self.server(host)?);
            }
            ranges.push((*last, primaries[host].clone()));
        }
        let ledger = match owner(&layout, self.ledger_slot).filter(|_| agreed) {
            Some(host) => Ok((primaries[host].clone(), Some(asked + TRUST))),
            None => topology.routes.load().ledger.clone(),
        };
        self.primaries = primaries;
        topology.routes.store(Arc::new(Routes { ranges, ledger }));
        topology.renewed.notify_waiters();
        Ok(())
    }

    /// If the sentinels disagree, believes the one with the newest configuration.
    async fn ask_sentinels(&self, name: &str, patience: Duration) -> Result<Layout, Error> {
        let answers = self.witnesses.values().map(|sentinel| {
            patiently(sentinel, patience, async move {
                Ok((sentinel, named_primary(sentinel, name).await?))
            })
        });
        let mut answers = any_of(join_all(answers).await)?;
        if answers.windows(2).all(|pair| pair[0].1 == pair[1].1) {
            return Ok(vec![(SLOTS, answers.swap_remove(0).1)]);
        }
        let ranked =
            answers.iter().map(|(sentinel, _)| patiently(sentinel, patience, rank(sentinel, name)));
        let newest = any_of(join_all(ranked).await)?.into_iter().max();
        Ok(newest.map(|(_, host)| (SLOTS, host)).into_iter().collect())
    }

    /// A deposed primary still names itself, so the ledger's is confirmed only when several
    /// nodes answer and all of them agree.
    async fn ask_cluster(&mut self, patience: Duration) -> Result<(Layout, bool), Error> {
        let mut others: Vec<_> =
            self.witnesses.keys().filter(|host| !self.regulars.contains(host)).cloned().collect();
        fastrand::shuffle(&mut others);
        let asked = self.regulars.drain(..).chain(others).take(WITNESSES);
        let answers = asked.filter_map(|host| Some((self.witnesses.get(&host)?, host))).map(
            |(node, host)| {
                patiently(node, patience, async move {
                    let reply = node
                        .pipeline(Via::Control, vec![cmd("CLUSTER").arg("SLOTS").take()])
                        .await?;
                    if matches!(&reply[..], [Value::ServerError(error)] if error.code() == "ERR") {
                        return Err(Error::setting(format!(
                            "{} is not a cluster node",
                            node.dialer.name
                        )));
                    }
                    let (ranges,) = node.parse(Value::Array(reply))?;
                    let (layout, members) =
                        read_slots(ranges, &host).ok_or_else(|| node.garbled())?;
                    Ok((host, layout, members))
                })
            },
        );
        let mut answers = any_of(join_all(answers).await)?;
        let owners: Vec<_> =
            answers.iter().map(|(_, layout, _)| owner(layout, self.ledger_slot)).collect();
        let alone = answers.iter().all(|(_, _, members)| members.len() == 1);
        let agreed =
            (owners.len() > 1 || alone) && owners.windows(2).all(|pair| pair[0] == pair[1]);
        // After a disagreement everyone is drawn again, so that one confused node cannot stay.
        if agreed {
            self.regulars = answers.iter().map(|(host, ..)| host.clone()).collect();
        }
        let (_, layout, members) = answers.swap_remove(0);
        self.meet(members)?;
        Ok((layout, agreed))
    }
}

async fn named_primary(sentinel: &Node, name: &str) -> Result<String, Error> {
    let ask = cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).take();
    let unfit = |why| Err(Error::setting(format!("{} {why}", sentinel.dialer.name)));
    match sentinel.pipeline(Via::Control, vec![ask]).await?.pop().unwrap_or_default() {
        Value::Nil => unfit(format!("knows no primary named {name:?}")),
        Value::ServerError(error) if error.to_string().contains("unknown command") => {
            unfit("is not a sentinel".into())
        }
        reply => sentinel.parse(reply).map(|(host, port): (String, u16)| join(&host, port)),
    }
}

/// The primary that a sentinel names, behind how new its word is.
async fn rank(sentinel: &Node, name: &str) -> Result<((Option<u64>, bool), String), Error> {
    // The epoch is read first, so that it is never newer than the address.
    let ask = cmd("SENTINEL").arg("MASTER").arg(name).take();
    let state: HashMap<String, String> = sentinel.query(Via::Control, ask).await?;
    let primary = named_primary(sentinel, name).await?;
    let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok());
    // A sentinel that is leading a failover names the new primary before its state does.
    let port = state.get("port").and_then(|port| port.parse().ok());
    let stated = state.get("ip").zip(port).map(|(host, port)| join(host, port));
    Ok(((epoch, stated.as_ref() != Some(&primary)), primary))
}

async fn patiently<T>(
    node: &Node,
    patience: Duration,
    asking: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(patience, asking)
        .await
        .unwrap_or_else(|_| Err(node.dialer.silent(patience)))
}

/// The answers, if there is at least one.
fn any_of<T>(results: Vec<Result<T, Error>>) -> Result<Vec<T>, Error> {
    let mut failure = Error::store("no Redis node is known");
    let answers: Vec<_> = results
        .into_iter()
        .filter_map(|result| result.map_err(|error| failure = error).ok())
        .collect();
    if answers.is_empty() { Err(failure) } else { Ok(answers) }
}

fn owner(layout: &Layout, slot: u16) -> Option<&String> {
    layout.iter().find(|(last, _)| *last >= slot).map(|(_, host)| host)
}

fn join(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Reads `CLUSTER SLOTS` as `asked` answered it: the primaries, and every node.
fn read_slots(ranges: Vec<Vec<Value>>, asked: &str) -> Option<(Layout, Vec<String>)> {
    let (mut layout, mut members) = (Layout::new(), Vec::new());
    for range in &ranges {
        let [_, last, nodes @ ..] = &range[..] else { return None };
        for (position, node) in nodes.iter().enumerate() {
            let [host, port, ..] = node.as_sequence()? else { return None };
            let port = redis::from_redis_value_ref(port).ok()?;
            // A node that gives no host means the one that it was reached on.
            let host = match redis::from_redis_value_ref::<Option<String>>(host).ok()? {
                Some(host) if !host.is_empty() => join(&host, port),
                _ => format!("{}:{port}", asked.rsplit_once(':').map_or(asked, |(host, _)| host)),
            };
            if position == 0 {
                layout.push((redis::from_redis_value_ref(last).ok()?, host.clone()));
            }
            members.push(host);
        }
    }
    layout.sort();
    members.sort();
    members.dedup();
    Some((layout, members))
}
