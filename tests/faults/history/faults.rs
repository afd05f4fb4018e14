//! Each fault, from its start until the store and the processes are back.

use std::thread::sleep;

use fastrand::Rng;
use harness::{ms, redis::Redis, relay::Relay, topologies::wait_until};

use super::{
    NAMESPACE,
    child::Order,
    fleet::{Fleet, MEMBERS, SERVERS},
    store::{Deployment, Store, ledger_slot},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    RedisKilled,
    RedisFrozen,
    RedisFlushed,
    OldSnapshot,
    LedgerKeyLost,
    RedisFull,
    EvictingLru,
    EvictingRandom,
    PlannedFailover,
    PrimaryKilled,
    Resharding,
    #[cfg(feature = "zookeeper")]
    LeaderKilled,
    #[cfg(feature = "zookeeper")]
    LeaderFrozen,
    Frozen(Role),
    Killed(Role),
    CutOff(Role),
    RuntimeBlocked(Role),
    KilledAfterCommit,
    ConnectionsDropped,
    RepliesDelayed,
    PolicyRollout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Client,
    Server,
}

use Fault::*;
use Role::*;

/// What any Redis primary can suffer without being replaced.
const OF_MEMORY: [Fault; 5] = [RedisFlushed, LedgerKeyLost, RedisFull, EvictingLru, EvictingRandom];

pub const OF_PROCESSES: [Fault; 8] = [
    Frozen(Client),
    Frozen(Server),
    Killed(Client),
    Killed(Server),
    RuntimeBlocked(Client),
    RuntimeBlocked(Server),
    KilledAfterCommit,
    PolicyRollout,
];

pub const OF_LINKS: [Fault; 4] =
    [CutOff(Client), CutOff(Server), ConnectionsDropped, RepliesDelayed];

impl Deployment {
    /// The faults that only this kind of store has.
    pub fn own_faults(self) -> Vec<Fault> {
        match self {
            Self::Single => [&[RedisKilled, RedisFrozen, OldSnapshot], &OF_MEMORY[..]].concat(),
            Self::Sentinel => vec![PlannedFailover, PrimaryKilled],
            Self::Cluster => vec![PlannedFailover, PrimaryKilled, Resharding],
            #[cfg(feature = "zookeeper")]
            Self::ZooKeeper => vec![LeaderKilled, LeaderFrozen, OldSnapshot, RedisKilled],
            #[cfg(feature = "zookeeper")]
            Self::ZooKeeperAlone => vec![LeaderKilled, LeaderFrozen],
        }
    }

    pub fn all_faults(self) -> Vec<Fault> {
        let shared = match self {
            Self::Sentinel | Self::Cluster => {
                [&[RedisFrozen, ConnectionsDropped], &OF_MEMORY[..]].concat()
            }
            _ => OF_LINKS.to_vec(),
        };
        [self.own_faults(), shared, OF_PROCESSES.to_vec()].concat()
    }
}

impl Fault {
    pub fn inject(self, store: &mut Store, fleet: &mut Fleet, random: &mut Rng) {
        // Always longer than a lease, and at times longer than a hold.
        let span = ms(if random.u8(..4) == 0 { 3500 } else { random.u64(400..1200) });
        let index = match self {
            Frozen(Client) | Killed(Client) | CutOff(Client) | RuntimeBlocked(Client) => {
                random.usize(SERVERS..MEMBERS)
            }
            _ => random.usize(..SERVERS),
        };
        let victim = &mut fleet.members[index];
        match (self, store) {
            (RedisKilled, store) => {
                let redis = store.primary();
                redis.process.kill();
                sleep(span);
                let _ = std::fs::remove_file(redis.dir.path().join("dump.rdb"));
                redis.restart();
            }
            (RedisFrozen, store) => {
                let redis = store.primary();
                redis.process.freeze();
                sleep(span);
                redis.process.thaw();
            }
            (RedisFlushed, store) => store.primary().run("FLUSHALL"),
            (OldSnapshot, store) => {
                let redis = store.primary();
                redis.run::<()>("SAVE");
                sleep(ms(1000));
                redis.restart();
            }
            (LedgerKeyLost, store) => {
                let parts = ["state", "changed", "holds", "held", "acked", "seen", "live"];
                let part = random.choice(parts).unwrap();
                store.primary().run(("DEL", format!("tc:{{{NAMESPACE}}}:{part}")))
            }
            (RedisFull, store) => squeeze(store.primary(), "noeviction"),
            (EvictingLru, store) => squeeze(store.primary(), "allkeys-lru"),
            (EvictingRandom, store) => squeeze(store.primary(), "allkeys-random"),

            (PlannedFailover, Store::Sentinel(sentinel)) => sentinel.fail_over(),
            (PlannedFailover, Store::Cluster(cluster)) => cluster.fail_over(ledger_slot(cluster)),
            (PrimaryKilled, Store::Sentinel(sentinel)) => sentinel.kill_primary(),
            (PrimaryKilled, Store::Cluster(cluster)) => cluster.kill_primary(ledger_slot(cluster)),
            (Resharding, Store::Cluster(cluster)) => {
                for primary in cluster.primaries() {
                    if let Some(key) = primary.run::<Option<Vec<u8>>>("RANDOMKEY") {
                        cluster.move_slot(cluster.slot(&key));
                    }
                }
                cluster.move_slot(ledger_slot(cluster));
            }
            #[cfg(feature = "zookeeper")]
            (LeaderKilled, Store::ZooKeeper(ensemble, _)) => {
                let leader = ensemble.leader();
                ensemble.kill(leader);
                ensemble.leader();
                ensemble.restart(leader);
            }
            #[cfg(feature = "zookeeper")]
            (LeaderFrozen, Store::ZooKeeper(ensemble, _)) => {
                let leader = ensemble.leader();
                ensemble.freeze(leader);
                // The longer freezes outlast the followers' patience, and the leader is replaced.
                sleep(span * 2);
                ensemble.thaw(leader);
            }
            #[cfg(feature = "zookeeper")]
            (LeaderKilled | LeaderFrozen, _) => panic!("this store has no leader"),
            (PlannedFailover | PrimaryKilled | Resharding, _) => {
                panic!("this store cannot have {self:?}")
            }

            (Frozen(_), _) => {
                victim.process.freeze();
                sleep(span);
                victim.process.thaw();
            }
            (Killed(_), _) => {
                victim.process.kill();
                sleep(span / 2);
                victim.restart();
            }
            (RuntimeBlocked(_), _) => {
                victim.order(Order::BlockRuntime(span));
                sleep(span);
            }
            (KilledAfterCommit, _) => {
                victim.order(Order::DieAfterCommit);
                victim.await_exit();
                victim.restart();
            }
            (CutOff(Client), _) => {
                // A write is exposed only in the first lease of a silence, so there are several.
                for _ in 0..3 {
                    fleet.members[SERVERS..]
                        .iter()
                        .flat_map(|client| &client.relays)
                        .for_each(Relay::silence);
                    sleep(span / 2);
                    relays(fleet).for_each(Relay::heal);
                    sleep(ms(300));
                }
            }
            (CutOff(Server), _) => {
                victim.relays.iter().for_each(Relay::silence);
                sleep(span);
                victim.relays.iter().for_each(Relay::heal);
            }
            (ConnectionsDropped, store) => {
                for _ in 0..5 {
                    if fleet.members[0].spec.redis.is_some() {
                        store.primary().run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
                    }
                    sleep(span / 10);
                    relays(fleet).for_each(Relay::drop_connections);
                }
            }
            (RepliesDelayed, _) => {
                relays(fleet).for_each(|relay| relay.delay_replies(ms(random.u64(..250))));
                sleep(span * 2);
                relays(fleet).for_each(Relay::heal);
            }
            (PolicyRollout, _) => {
                for member in &mut fleet.members {
                    member.order(Order::ShutDown);
                    member.await_exit();
                    member.spec.release += 1;
                    member.restart();
                    sleep(ms(if member.spec.server == Some(0) { 1500 } else { 0 }));
                }
            }
        }
    }
}

fn relays(fleet: &Fleet) -> impl Iterator<Item = &Relay> {
    fleet.members.iter().flat_map(|member| &member.relays)
}

/// Lowers the memory limit until Redis has refused writes or evicted keys, and then lifts it.
fn squeeze(redis: &Redis, policy: &str) {
    let limit = |bytes: u64| {
        redis.run::<()>(("CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", bytes));
    };
    if policy == "noeviction" {
        limit(1);
        assert!(redis.try_run::<()>(("SET", format!("{{{NAMESPACE}}}"), 0)).is_err());
    } else {
        let (evicted, mut bytes) = (redis.info("evicted_keys"), redis.info("used_memory"));
        wait_until("Redis evicts", || {
            bytes -= bytes / 50;
            limit(bytes);
            redis.info("evicted_keys") > evicted
        });
    }
    sleep(ms(1000));
    limit(0);
}
