//! The history checker: real processes read and write versioned items while faults are injected.
//!
//! A writer publishes each version once its write has returned. A reader notes the published
//! version before each read, and must get that one or a later one.

mod child;
mod client;
mod database;
mod faults;
mod fleet;
mod run;
mod services;
mod store;

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use harness::ms;

use self::{
    faults::{Fault, OF_LINKS, OF_PROCESSES},
    fleet::Tally,
    run::Run,
    store::Deployment,
};

const NAMESPACE: &str = "history";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn short_run(deployment: Deployment, faults: &[Fault]) {
    let _shared = crate::rig::PROCESSORS.blocking_read();
    let mut run = Run::start(deployment, setting("SEED", 1), ms(1));
    run.suffer(faults, |done, _| done == faults.len() as u64);
    run.finish();
}

#[test]
fn one_redis_fails() {
    short_run(Deployment::Single, &Deployment::Single.own_faults());
}

#[test]
fn processes_fail() {
    short_run(Deployment::Single, &OF_PROCESSES);
}

#[test]
fn links_fail() {
    short_run(Deployment::Single, &OF_LINKS);
}

#[test]
fn sentinel_fails_over() {
    short_run(Deployment::Sentinel, &Deployment::Sentinel.own_faults());
}

#[test]
fn cluster_fails_over_and_reshards() {
    short_run(Deployment::Cluster, &Deployment::Cluster.own_faults());
}

#[cfg(feature = "zookeeper")]
#[test]
fn zookeeper_loses_its_leader() {
    short_run(Deployment::ZooKeeper, &[Fault::LeaderKilled, Fault::OldSnapshot]);
}

#[cfg(feature = "zookeeper")]
#[test]
fn zookeeper_alone_has_its_leader_frozen() {
    short_run(Deployment::ZooKeeperAlone, &[Fault::LeaderFrozen, OF_LINKS[0]]);
}

#[test]
#[ignore = "takes minutes; tests/soak runs it"]
fn soak() {
    static OPERATIONS: AtomicU64 = AtomicU64::new(0);
    let (operations, faults) = (setting("OPERATIONS", 10_000_000), setting("FAULTS", 200));
    let seed = setting("SEED", fastrand::u64(..1_000_000));
    // Each deployment's share of the faults.
    let shares = [
        (Deployment::Single, 40),
        (Deployment::Sentinel, 22),
        (Deployment::Cluster, 22),
        #[cfg(feature = "zookeeper")]
        (Deployment::ZooKeeper, 8),
        #[cfg(feature = "zookeeper")]
        (Deployment::ZooKeeperAlone, 8),
    ];
    let whole: u64 = shares.iter().map(|(_, share)| share).sum();
    let runs = shares.map(|(deployment, share)| {
        std::thread::spawn(move || {
            let mut run = Run::start(deployment, seed, ms(4));
            let counted = Cell::new(0);
            run.suffer(&deployment.all_faults(), |done, own| {
                OPERATIONS.fetch_add(own - counted.replace(own), Relaxed);
                done * whole >= faults * share && OPERATIONS.load(Relaxed) >= operations
            });
            run.finish()
        })
    });
    let mut total = Tally::default();
    for outcome in runs.map(|run| run.join()) {
        total.add(outcome.expect("a deployment failed").counts);
    }
    println!("\nAll deployments, seed {seed}");
    run::print_counts(&total);
    assert!(total.operations() >= operations);
    assert!(total.get("faults") >= faults);
}
