//! Child processes that end with their owner.

use std::{
    path::{Path, PathBuf},
    process::{Child, Command},
};

use rustix::process::{Pid, Signal, kill_process};

/// A file that `tests/install` has installed.
pub fn installed(path: &str) -> PathBuf {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/servers");
    let file =
        std::env::var_os("THRIFT_CACHE_SERVERS").map_or_else(default, PathBuf::from).join(path);
    assert!(file.exists(), "{} is missing; run tests/install", file.display());
    file
}

/// A loopback port that nothing listens on.
///
/// It is below the range that the kernel hands out, so that no connection takes it while its
/// server is down, and a lock keeps other tests from it for the life of this process.
pub fn free_port() -> u16 {
    let locks = std::env::temp_dir().join("thrift-cache-ports");
    std::fs::create_dir_all(&locks).unwrap();
    let reserve = |port: &u16| {
        let lock = std::fs::File::create(locks.join(port.to_string())).ok()?;
        lock.try_lock().ok()?;
        // It never listens: a child that another test is starting may hold a copy of it for a moment.
        let probe = tokio::net::TcpSocket::new_v4().ok()?;
        probe.set_reuseaddr(true).and(probe.bind(([127, 0, 0, 1], *port).into())).ok()?;
        std::mem::forget(lock);
        Some(())
    };
    (20_000..30_000).find(|port| reserve(port).is_some()).expect("a free port")
}

pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("{command:?} did not start: {error}")))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
