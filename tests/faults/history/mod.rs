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
    let mut run = Run::start(deployment, setting("SEED", 1), ms(1), 1000);
    run.suffer(faults, faults.len());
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

#[test]
#[ignore = "takes minutes; tests/soak runs it"]
fn soak() {
    let (operations, faults) = (setting("OPERATIONS", 10_000_000), setting("FAULTS", 200));
    let seed = setting("SEED", fastrand::u64(..1_000_000));
    // Each deployment's share of the faults, in percent.
    let shares = [(Deployment::Single, 40), (Deployment::Sentinel, 30), (Deployment::Cluster, 30)];
    let runs = shares.map(|(deployment, share)| {
        std::thread::spawn(move || {
            let mut run = Run::start(deployment, seed, ms(4), operations.div_ceil(faults));
            run.suffer(&deployment.all_faults(), (faults * share).div_ceil(100) as usize);
            run.finish()
        })
    });
    let mut total = Tally::default();
    for outcome in runs.map(|run| run.join()) {
        total.add(outcome.expect("a deployment failed").counts);
    }
    println!("\nAll deployments, seed {seed}");
    run::print_counts(&total);
    assert!(total.get("reads") + total.get("writes") >= operations);
    assert!(total.get("faults") >= faults);
}
