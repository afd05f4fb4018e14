//! A real Redis or Valkey on a free loopback port.

use std::{
    net::TcpStream,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use redis::{FromRedisValue, ToRedisArgs};
use tempfile::TempDir;

use crate::{
    ms,
    process::{Process, free_port, installed},
};

#[derive(Clone, Copy, Debug)]
pub enum Build {
    Redis7,
    Redis8,
    Valkey,
}

pub struct Redis {
    pub process: Process,
    pub port: u16,
    /// Holds its configuration, its log and its snapshot.
    pub dir: TempDir,
    command: Command,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(Build::Redis8, "", &[])
    }

    /// `config` is the rest of its configuration file, in which `{port}` stands for its port.
    pub fn start_with(build: Build, config: &str, args: &[&str]) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), free_port());
        let config = format!(
            "bind 127.0.0.1\nport {port}\nlogfile log\n{}\n",
            config.replace("{port}", &port.to_string())
        );
        std::fs::write(dir.path().join("conf"), config).unwrap();
        let mut command = Command::new(installed(match build {
            Build::Redis7 => "redis-7/bin/redis-server",
            Build::Redis8 => "redis-8/bin/redis-server",
            Build::Valkey => "valkey/bin/valkey-server",
        }));
        command.arg(dir.path().join("conf")).args(args).current_dir(&dir).stdin(Stdio::null());
        if !args.contains(&"--sentinel") {
            command.args(["--save", ""]);
        }
        let mut redis = Self { process: Process::spawn(&mut command), port, dir, command };
        redis.await_port();
        redis
    }

    /// Kills it if it runs, and starts it again from its snapshot if it has one.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.await_port();
    }

    fn await_port(&mut self) {
        let began = Instant::now();
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            let alive = self.process.0.try_wait().unwrap().is_none();
            let log = || std::fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
            assert!(
                alive && began.elapsed() < Duration::from_secs(30),
                "Redis did not start:\n{}",
                log()
            );
            std::thread::sleep(ms(5));
        }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs one command, given as its words.
    pub fn try_run<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> redis::RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        connection.set_read_timeout(Some(Duration::from_secs(20)))?;
        redis::Cmd::new().arg(words).query(&mut connection)
    }

    pub fn run<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> T {
        self.try_run(words).unwrap()
    }

    /// A number from `INFO`.
    pub fn info(&self, field: &str) -> u64 {
        self.run::<redis::InfoDict>("INFO").get(field).unwrap()
    }

    /// How often it has run a command since its statistics were reset.
    pub fn calls_of(&self, command: &str) -> u64 {
        let stats: String = self.run(("INFO", "commandstats"));
        let calls = stats.split(&format!("cmdstat_{command}:calls=")).nth(1);
        calls.map_or(0, |calls| calls.split(',').next().unwrap().parse().unwrap())
    }
}
