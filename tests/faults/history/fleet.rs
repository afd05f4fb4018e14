//! The client and server processes of one run, and what they have reported.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use harness::{
    process::{Process, free_port},
    relay::Relay,
    topologies::wait_until,
};
use tempfile::TempDir;

use super::{
    child::{Counts, Order, Report, SPEC_VARIABLE, Spec},
    store::{Route, Store},
};

pub const SERVERS: usize = 2;
pub const MEMBERS: usize = SERVERS + 3;

/// Further findings are only counted.
const FINDINGS_KEPT: usize = 10;

#[derive(Clone, Default)]
pub struct Tally {
    pub counts: Counts,
    pub findings: Vec<String>,
}

impl Tally {
    pub fn get(&self, name: &str) -> u64 {
        self.counts.get(name).copied().unwrap_or(0)
    }

    pub fn operations(&self) -> u64 {
        self.get("reads") + self.get("writes")
    }

    pub fn add(&mut self, counts: Counts) {
        for (name, count) in counts {
            *self.counts.entry(name).or_default() += count;
        }
    }

    pub fn since(&self, earlier: &Self) -> Counts {
        self.counts.iter().map(|(name, count)| (name.clone(), count - earlier.get(name))).collect()
    }
}

pub struct Member {
    pub process: Process,
    pub relays: Vec<Relay>,
    pub spec: Spec,
    tally: Arc<Mutex<Tally>>,
}

impl Member {
    pub fn order(&mut self, order: Order) {
        let line = serde_json::to_string(&order).unwrap();
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.0.try_wait().unwrap().is_some()
    }

    pub fn await_exit(&mut self) {
        wait_until("a process exits", || self.has_exited());
    }

    pub fn restart(&mut self) {
        self.process.kill();
        self.spec.seed = fastrand::Rng::with_seed(self.spec.seed).u64(..);
        self.process = launch(&self.spec, &self.tally);
    }
}

fn launch(spec: &Spec, tally: &Arc<Mutex<Tally>>) -> Process {
    let mut process = Process::spawn(
        Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "history::child::process", "--ignored", "--nocapture"])
            .env(SPEC_VARIABLE, serde_json::to_string(spec).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped()),
    );
    let lines = BufReader::new(process.0.stdout.take().unwrap()).lines().map_while(Result::ok);
    let (shared, (started, has_started)) = (tally.clone(), mpsc::channel());
    std::thread::spawn(move || {
        // The other lines are the test runner's.
        for report in lines.filter_map(|line| serde_json::from_str(&line).ok()) {
            let mut tally = shared.lock().unwrap();
            match report {
                Report::Started => drop(started.send(())),
                Report::Counts(counts) => tally.add(counts),
                Report::Finding(kind, what) => {
                    if tally.findings.len() < FINDINGS_KEPT {
                        tally.findings.push(format!("{kind}: {what}"));
                    }
                    tally.add([(kind, 1)].into());
                }
            }
        }
    });
    let started = has_started.recv_timeout(Duration::from_secs(60));
    assert!(started.is_ok(), "a process did not start: {:?}", tally.lock().unwrap().findings);
    process
}

/// The servers come first. The last client has no local tier, if the store keeps entries.
pub struct Fleet {
    pub members: Vec<Member>,
    tally: Arc<Mutex<Tally>>,
    _database: TempDir,
}

impl Fleet {
    pub fn start(store: &Store, burst: Duration, random: &mut fastrand::Rng) -> Self {
        let (database, tally) = (TempDir::new().unwrap(), Arc::default());
        let ports: Vec<_> = (0..SERVERS).map(|_| [(); 3].map(|()| free_port())).collect();
        let member = |index| {
            let Route { redis, zookeeper, relays } = store.route();
            let spec = Spec {
                dir: database.path().into(),
                ports: ports.clone(),
                server: (index < SERVERS).then_some(index),
                has_local_tier: index + 1 < MEMBERS || redis.is_none(),
                redis,
                zookeeper,
                release: 0,
                seed: random.u64(..),
                burst,
            };
            Member { process: launch(&spec, &tally), relays, spec, tally: Arc::clone(&tally) }
        };
        Self { members: (0..MEMBERS).map(member).collect(), tally, _database: database }
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().unwrap().clone()
    }
}
