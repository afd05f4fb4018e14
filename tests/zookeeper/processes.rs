//! Real processes add to one set. Each is this binary, running this test in the role of a writer.

use std::{
    collections::BTreeSet,
    env,
    process::{Command, Stdio},
};

use harness::{process::Process, zookeeper::Ensemble};
use thrift_cache::replicated::{Group, Json, Layout, Replicated};

const ROLE: &str = "THRIFT_CACHE_TEST_WRITER";

async fn members(url: &str) -> Replicated<BTreeSet<u32>> {
    Group::connect(url, "crowd").await.unwrap().open("members", Layout::set(Json)).await.unwrap()
}

#[tokio::test]
async fn eight_processes_add_200_members_each() {
    if let Ok(role) = env::var(ROLE) {
        let (index, url) = role.split_once(' ').unwrap();
        let (first, set) = (index.parse::<u32>().unwrap() * 200, members(url).await);
        for member in first..first + 200 {
            set.modify(|set| assert!(set.insert(member), "it was added twice")).await.unwrap();
        }
        return;
    }
    let ensemble = Ensemble::start();
    let writer = |index| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "--nocapture", "processes::eight_processes_add_200_members_each"]);
        Process::spawn(
            command.env(ROLE, format!("{index} {}", ensemble.url())).stdout(Stdio::null()),
        )
    };
    for mut process in (0..8).map(writer).collect::<Vec<_>>() {
        assert!(process.0.wait().unwrap().success());
    }
    assert_eq!(*members(&ensemble.url()).await.get().unwrap().unwrap(), (0..1600).collect());
}
