//! The ledger in Redis: the calls to `ledger.lua`, and their replies.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, Value, aio::MultiplexedConnection};

use super::{
    batch::Work,
    node::{Node, Via},
    script::Script,
    topology::Topology,
};
use crate::{
    Error,
    key::ScopeId,
    store::{
        ANNOUNCEMENT, Announcement, HOLD, Head, LEASE, Ledger, LedgerStats, Listing, MAX_CHANGES,
        PAGE, Page, Pending, Receipt, Roster, Stamp, Standing, Switch, Synced,
    },
};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    let [lease, hold, announcement] = [LEASE, HOLD, ANNOUNCEMENT].map(|span| span.as_millis());
    let namespace: String = ScopeId::NAMESPACE.to_bytes().map(|byte| format!("\\{byte}")).concat();
    Script::new(format!(
        "#!lua flags=allow-oom\n\
         local LEASE, HOLD, ANNOUNCEMENT, MAX_CHANGES, PAGE, NAMESPACE = \
         {lease}, {hold}, {announcement}, {MAX_CHANGES}, {PAGE}, '{namespace}'\n{}",
        include_str!("ledger.lua"),
    ))
});

/// The script's keys, in its order.
const PARTS: [&str; 10] =
    ["state", "changed", "holds", "held", "acked", "seen", "live", "roster", "wakes", "acks"];

/// What each reader adds to the time between syncs. It caps all readers' syncs together at
/// 5,000 a second.
const PACE_PER_READER: Duration = Duration::from_micros(200);

/// A larger argument gets a script call of its own, so that no batch keeps Redis busy for long.
const MAX_SHARED_BYTES: usize = 256;

const LISTEN: Duration = Duration::from_secs(1);

pub(crate) struct RedisLedger {
    topology: Arc<Topology>,
    /// All of a call that comes before its operation.
    start: Cmd,
    probe: Shared,
    hold: Shared,
    extend: Shared,
    release: Shared,
    record: Shared,
    wakes: Stream,
    acks: Stream,
}

/// An operation whose waiting calls leave as one script call. Redis reads only 16 KB from a
/// connection in each turn, which among many readers would let few separate calls through.
struct Shared {
    start: Arc<Cmd>,
    via: Via,
}

/// A stream that keeps its last entries, and the connection that blocks on it.
struct Stream {
    key: String,
    idle: Mutex<Option<(Arc<Node>, MultiplexedConnection)>>,
}

impl RedisLedger {
    pub(super) fn new(topology: Arc<Topology>, name: &str) -> Self {
        let key = |part: &str| format!("tc:{{{name}}}:{part}");
        let stream = |part| Stream { key: key(part), idle: Mutex::default() };
        let (nonce, handover) = (fastrand::u64(..), topology.handover().as_millis() as u64);
        let start =
            SCRIPT.command(PARTS.len()).arg(&PARTS.map(key)).arg(nonce).arg(handover).take();
        let shared = |operation: &str, via| Shared {
            start: Arc::new(start.clone().arg(operation).take()),
            via,
        };
        Self {
            probe: shared("probe", Via::Caller),
            hold: shared("hold", Via::Control),
            extend: shared("extend", Via::Control),
            release: shared("release", Via::Control),
            record: shared("record", Via::Control),
            wakes: stream("wakes"),
            acks: stream("acks"),
            topology,
            start,
        }
    }

    /// Checks that the server runs the script, and lets this user run all of it.
    pub(super) fn vet(&self) -> Pending<'_, ()> {
        self.run("vet", &[], |_| Some(()))
    }

    fn command(&self, operation: &str) -> Cmd {
        self.start.clone().arg(operation).take()
    }

    /// Sends `work` to the trusted primary, and believes the reply unless another has been named.
    async fn ask<R: FromRedisValue, T>(
        &self,
        via: Via,
        work: impl Fn() -> Work,
        read: impl FnOnce(R) -> Option<T>,
    ) -> Result<T, Error> {
        let node = self.topology.await_ledger(via).await?;
        let reply = SCRIPT.run(&node, via, || node.send(via, work())).await?;
        self.topology.confirm(&node)?;
        read(node.parse(reply)?).ok_or_else(|| node.garbled())
    }

    /// Runs an operation that answers with one packed string.
    fn run<'a, T: Send + 'a>(
        &'a self,
        operation: &str,
        arguments: &[&[u8]],
        read: impl FnOnce(&mut Packed<'_>) -> Option<T> + Send + 'a,
    ) -> Pending<'a, T> {
        let command = self.command(operation).arg(arguments).take();
        let work = move || Work::Commands(vec![command.clone()]);
        Box::pin(self.ask(Via::Control, work, |(reply,): (Vec<u8>,)| read(&mut Packed(&reply))))
    }

    /// Adds one argument to a shared operation, which answers it with one packed string.
    fn share<'a, T: Send + 'a>(
        &'a self,
        Shared { start, via }: &'a Shared,
        argument: Vec<u8>,
        read: impl FnOnce(&mut Packed<'_>) -> Option<T> + Send + 'a,
    ) -> Pending<'a, T> {
        let start = match argument.len() <= MAX_SHARED_BYTES {
            true => start.clone(),
            false => Arc::new(Cmd::clone(start)),
        };
        let work = move || Work::Argument(start.clone(), argument.clone());
        Box::pin(self.ask(*via, work, |reply: Vec<u8>| read(&mut Packed(&reply))))
    }

    /// Waits for the stream to pass `after`, and reads the entries since then.
    async fn listen<T>(
        &self,
        stream: &Stream,
        after: Stamp,
        read: impl Fn(&mut Packed<'_>) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let node = self.topology.ledger()?;
        // The connection is put back only after its reply, so a cancelled wait closes it.
        let idle = stream.idle.lock().take().filter(|(held, _)| Arc::ptr_eq(held, &node));
        let mut connection = match idle {
            Some((_, connection)) => connection,
            None => node.dialer.dial(Via::Control).await?,
        };
        let mut command = redis::cmd("XREAD");
        command.arg("BLOCK").arg(LISTEN.as_millis() as u64).arg("STREAMS").arg(&stream.key);
        command.arg(format!("{}-1", after.clock));
        let limit = LISTEN + self.topology.timing.control;
        let reply =
            tokio::time::timeout(limit, command.query_async::<Value>(&mut connection)).await;
        let reply = reply
            .map_err(|_| node.dialer.silent(limit))?
            .map_err(|error| node.dialer.fault(&error))?;
        self.topology.confirm(&node)?;
        *stream.idle.lock() = Some((node.clone(), connection));
        let entries = entries(&reply).iter().map(|entry| read(&mut Packed(last_string(entry)?)));
        entries.collect::<Option<_>>().ok_or_else(|| node.garbled())
    }
}

/// The entries of the one stream in an `XREAD` reply, which is a list in RESP2 and a map in RESP3.
fn entries(reply: &Value) -> &[Value] {
    let entries = match reply {
        Value::Array(streams) => streams.first().and_then(|stream| stream.as_sequence()?.last()),
        Value::Map(streams) => streams.first().map(|(_, entries)| entries),
        _ => None,
    };
    entries.and_then(Value::as_sequence).unwrap_or_default()
}

/// The value of an entry's one field.
fn last_string(entry: &Value) -> Option<&[u8]> {
    match entry {
        Value::BulkString(bytes) => Some(bytes),
        other => last_string(other.as_sequence()?.last()?),
    }
}

/// Joins wake-ups into one page, as far as each goes on from the one before.
fn join_pages(pages: Vec<Page>) -> Option<Page> {
    pages.into_iter().reduce(|mut page, next| {
        if next.from == (Stamp { clock: page.to, ..page.from }) {
            page.changes.extend(next.changes);
            page.to = next.to;
        }
        page
    })
}

fn pack_scopes(scopes: &[ScopeId]) -> Vec<u8> {
    ScopeId::pack(scopes).collect()
}

fn pack_in_epoch(epoch: u64, number: u64) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(14);
    bytes.put_u64(epoch);
    bytes.put_uint(number, 6);
    bytes
}

/// A reply that the script packed.
struct Packed<'a>(&'a [u8]);

impl Packed<'_> {
    fn number(&mut self) -> Option<u64> {
        self.0.try_get_uint(6).ok()
    }

    fn flag(&mut self) -> Option<bool> {
        Some(self.0.try_get_u8().ok()? == 1)
    }

    fn stamp(&mut self) -> Option<Stamp> {
        Some(Stamp { epoch: self.0.try_get_u64().ok()?, clock: self.number()? })
    }

    fn head(&mut self) -> Option<Head> {
        Some(Head { stamp: self.stamp()?, now_ms: self.number()?, roster: self.number()? })
    }

    fn receipt(&mut self) -> Option<Receipt> {
        Some(Receipt {
            head: self.head()?,
            acked: self.number()?,
            unsettled: Duration::from_millis(self.number()?),
        })
    }

    fn changes(&mut self) -> Vec<(ScopeId, u64)> {
        std::iter::from_fn(|| Some((ScopeId(self.0.try_get_u64().ok()?), self.number()?))).collect()
    }
}

fn read_roster(live: &[Vec<u8>], fields: HashMap<Vec<u8>, Vec<u8>>) -> Option<Roster> {
    let mut roster = Roster::default();
    for (field, value) in fields {
        match field.split_first() {
            Some((b'p', id)) => {
                let list = if live.iter().any(|live| live == id) {
                    &mut roster.live
                } else {
                    &mut roster.retired
                };
                list.push(Listing { id: u64::from_be_bytes(id.try_into().ok()?), terms: value });
            }
            Some((b's', method)) => {
                let mut value = Packed(&value);
                let method = ScopeId::unpack(method).next()?;
                roster.switches.push(Switch {
                    method,
                    on: value.flag()?,
                    version: value.number()?,
                });
            }
            _ => {}
        }
    }
    Some(roster)
}

impl Ledger for RedisLedger {
    fn probe<'a>(&'a self, scopes: &'a [ScopeId]) -> Pending<'a, Standing> {
        self.share(&self.probe, pack_scopes(scopes), |reply| {
            Some(Standing { head: reply.head()?, changed: reply.number()?, held: reply.flag()? })
        })
    }

    fn record<'a>(&'a self, scopes: &'a [ScopeId]) -> Pending<'a, Receipt> {
        self.share(&self.record, pack_scopes(scopes), |reply| reply.receipt())
    }

    fn hold<'a>(&'a self, scopes: &'a [ScopeId]) -> Pending<'a, Receipt> {
        self.share(&self.hold, pack_scopes(scopes), |reply| reply.receipt())
    }

    fn extend(&self, hold: Stamp) -> Pending<'_, bool> {
        self.share(&self.extend, pack_in_epoch(hold.epoch, hold.clock), |reply| reply.flag())
    }

    fn release<'a>(
        &'a self,
        hold: Stamp,
        scopes: &'a [ScopeId],
        wake: bool,
    ) -> Pending<'a, (Receipt, bool)> {
        let mut argument = pack_in_epoch(hold.epoch, hold.clock);
        argument.put_u8(wake.into());
        argument.extend(ScopeId::pack(scopes));
        self.share(&self.release, argument, |reply| Some((reply.receipt()?, reply.flag()?)))
    }

    fn sync(&self, reader: u64, applied: Stamp) -> Pending<'_, Synced> {
        let applied = pack_in_epoch(applied.epoch, applied.clock);
        self.run("sync", &[&reader.to_be_bytes(), &applied], |reply| {
            let (head, floor, from, to) =
                (reply.head()?, reply.number()?, reply.number()?, reply.number()?);
            let pace = PACE_PER_READER.saturating_mul(reply.0.try_get_u32().ok()?);
            let page =
                Page { from: Stamp { clock: from, ..head.stamp }, to, changes: reply.changes() };
            Some(Synced { head, floor, page, pace })
        })
    }

    fn leave(&self, reader: u64) -> Pending<'_, ()> {
        self.run("leave", &[&reader.to_be_bytes()], |_| Some(()))
    }

    fn evict(&self, seen: Head) -> Pending<'_, ()> {
        self.run("evict", &[&pack_in_epoch(seen.stamp.epoch, seen.now_ms)], |_| Some(()))
    }

    fn next_change(&self, applied: Stamp) -> Pending<'_, Option<Page>> {
        let pages = self.listen(&self.wakes, applied, |news| {
            Some(Page { from: news.stamp()?, to: news.number()?, changes: news.changes() })
        });
        Box::pin(async { pages.await.map(join_pages) })
    }

    fn next_ack(&self, acked: Stamp) -> Pending<'_, Option<Stamp>> {
        let acks = self.listen(&self.acks, acked, |news| news.stamp());
        Box::pin(async { Ok(acks.await?.pop()) })
    }

    fn announce<'a>(
        &'a self,
        announcement: &'a Announcement,
    ) -> Pending<'a, (Head, Option<Roster>)> {
        let Announcement { policies, retention_ms, switches, forget, known } = announcement;
        let mut packed_switches = Vec::new();
        for switch in switches {
            packed_switches.put_u64(switch.method.0);
            packed_switches.put_u8(switch.on.into());
            packed_switches.put_uint(switch.version, 6);
        }
        let mut command = self.command("announce");
        command
            .arg(known.map(|(epoch, version)| pack_in_epoch(epoch, version)).unwrap_or_default());
        command.arg(retention_ms).arg(packed_switches);
        command.arg(forget.iter().flat_map(|id| id.to_be_bytes()).collect::<Vec<_>>());
        for listing in policies {
            command.arg(&listing.id.to_be_bytes()).arg(&listing.terms);
        }
        let work = move || Work::Commands(vec![command.clone()]);
        Box::pin(self.ask(Via::Control, work, |mut replies: Vec<Value>| {
            let (head, live, fields): (Vec<u8>, Vec<Vec<u8>>, HashMap<_, _>) =
                redis::from_redis_value(replies.pop()?).ok()?;
            let roster = if fields.is_empty() { None } else { Some(read_roster(&live, fields)?) };
            Some((Packed(&head).head()?, roster))
        }))
    }

    fn switch(&self, method: ScopeId, on: bool) -> Pending<'_, Receipt> {
        self.run("switch", &[&method.to_bytes(), if on { b"1" } else { b"0" }], |reply| {
            reply.receipt()
        })
    }

    fn stats(&self) -> Pending<'_, LedgerStats> {
        self.run("stats", &[], |reply| {
            Some(LedgerStats {
                readers: reply.number()?,
                holds: reply.number()?,
                scopes: reply.number()?,
                reach_ms: reply.number()?,
            })
        })
    }
}
