//! One deployment's run: a fault, recovery, the next fault, and at the end the verdict.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use fastrand::Rng;
use harness::ms;

use super::{
    database::now,
    faults::Fault,
    fleet::{Fleet, Tally},
    store::{Deployment, Store},
};

const BROKEN_PROMISES: [&str; 3] = ["stale reads", "failed reads", "panics"];

/// Every one of these must be hit again after every fault.
const METHODS: [&str; 3] =
    ["hits of Stock.get_item", "hits of Stock.get_listing", "hits with inherited scopes"];

pub struct Run {
    name: String,
    fleet: Fleet,
    store: Store,
    random: Rng,
    /// What happened from each kind of fault until caching had resumed, and in between.
    phases: BTreeMap<Option<Fault>, Tally>,
}

impl Run {
    pub fn start(deployment: Deployment, seed: u64, burst: Duration) -> Self {
        let (store, mut random) = (Store::start(deployment), Rng::with_seed(seed));
        let fleet = Fleet::start(&store, burst, &mut random);
        let name = format!("{deployment:?}, seed {seed}");
        let mut run = Self { name, fleet, store, random, phases: BTreeMap::new() };
        run.await_caching();
        run
    }

    /// Goes through `kinds` again and again, each time in a new order, until `enough` says so of
    /// the faults and the operations so far.
    pub fn suffer(&mut self, kinds: &[Fault], enough: impl Fn(u64, u64) -> bool) {
        let (mut left, mut faults) = (Vec::new(), 0);
        while !enough(faults, self.fleet.tally().operations()) {
            faults += 1;
            if left.is_empty() {
                left = kinds.to_vec();
                self.random.shuffle(&mut left);
            }
            let fault = left.pop().unwrap();
            println!("{:.3?} {}: {fault:?}", now(), self.name);
            self.phase(Some(fault), |run| {
                fault.inject(&mut run.store, &mut run.fleet, &mut run.random);
                run.await_caching();
            });
            self.store.settle();
            self.phase(None, |run| {
                // The next fault meets a warm cache, however slow the machine is.
                std::thread::sleep(ms(500));
                run.watch("a healthy share of the reads were hits", |tally| {
                    tally.get("local hits") * 2 >= tally.get("reads")
                        && tally.get("store hits") * 3 >= tally.get("reads with no local tier")
                });
            });
        }
    }

    fn phase(&mut self, fault: Option<Fault>, during: impl FnOnce(&mut Self)) {
        let (before, began) = (self.fleet.tally(), Instant::now());
        during(self);
        let phase = self.phases.entry(fault).or_default();
        phase.add(self.fleet.tally().since(&before));
        phase.add([("times".into(), 1), ("ms".into(), began.elapsed().as_millis() as u64)].into());
    }

    /// Waits until writes succeed and every method is hit.
    fn await_caching(&mut self) {
        // Hits under a lease from before the fault, and their reports, are no sign of recovery.
        std::thread::sleep(ms(400));
        let before = self.fleet.tally();
        self.watch("caching resumes", |tally| {
            METHODS.iter().chain(&["writes"]).all(|name| tally.get(name) > before.get(name))
        });
    }

    /// Waits until `holds`, and fails as soon as a promise is broken.
    fn watch(&mut self, what: &str, holds: impl Fn(&Tally) -> bool) {
        let began = Instant::now();
        loop {
            let (tally, name) = (self.fleet.tally(), &self.name);
            let broken = BROKEN_PROMISES.map(|kind| (kind, tally.get(kind)));
            assert!(tally.findings.is_empty(), "{name}: {broken:?}\n{:#?}", tally.findings);
            let crashed = self.fleet.members.iter_mut().any(|member| member.has_exited());
            assert!(!crashed, "{name}: a process crashed");
            if holds(&tally) {
                return;
            }
            let late = began.elapsed() > Duration::from_secs(90);
            assert!(!late, "{name}: it never happened that {what}: {:#?}", tally.counts);
            std::thread::sleep(ms(50));
        }
    }

    /// Waits for the last reports, and prints the counts.
    pub fn finish(mut self) -> Tally {
        self.await_caching();
        let mut tally = self.fleet.tally();
        let faults = self.phases.iter().filter(|(fault, _)| fault.is_some());
        tally.add([("faults".into(), faults.map(|(_, phase)| phase.get("times")).sum())].into());

        let _together = std::io::stdout().lock();
        println!("\n{}", self.name);
        let columns = ["times", "ms", "reads", "database reads", "writes", "writes refused"];
        println!("{:24}{}", "", columns.map(|name| format!("{name:>16}")).concat());
        for (fault, phase) in &self.phases {
            let name = fault.map_or("between faults".into(), |fault| format!("{fault:?}"));
            println!("{name:24}{}", columns.map(|name| format!("{:16}", phase.get(name))).concat());
        }
        print_counts(&tally);

        assert!(tally.get("refreshes") > 0, "nothing was refreshed in the background");
        tally
    }
}

pub fn print_counts(tally: &Tally) {
    let others = tally.counts.keys().map(String::as_str);
    for name in others.filter(|name| !BROKEN_PROMISES.contains(name)).chain(BROKEN_PROMISES) {
        println!("{name:>28} {}", tally.get(name));
    }
}
