//! Callers of one key share a fetch, and never get more than they may from it.

use catalog::Shop;
use futures::future::{join_all, try_join_all};
use thrift_cache::{Freshness, Reason};
use tokio::{task::JoinHandle, time::sleep};

use super::{Pair, World};
use crate::{fixture::*, ms};

/// Lets other tasks get as far as they can. One long sleep could pass while the runtime is busy.
async fn settle() {
    for _ in 0..30 {
        sleep(ms(10)).await;
    }
}

/// Starts `count` reads of item 1, and lets them get as far as they can.
async fn crowd(stack: &Stack, count: usize) -> Vec<JoinHandle<i64>> {
    let reads = (0..count).map(|_| tokio::spawn(stack.version(1))).collect();
    settle().await;
    reads
}

pub async fn a_paused_fetch_never_outlives_a_write(world: World) {
    let policy = policy();
    let Pair { origin, server, client, .. } = world.pair(&policy).await;
    let elsewhere = Stack::server(&world.process().await, &policy, &origin);
    let mut pause = origin.pause(Point::AfterHandler);
    let slow = tokio::spawn(client.version(1));
    pause.reached().await;
    elsewhere.write(1, 2).await;

    let mut later = Vec::new();
    for stack in [&client, &server, &elsewhere] {
        later.extend(crowd(stack, 5).await);
    }
    pause.resume();
    assert_eq!(slow.await.unwrap(), 1);
    assert_eq!(try_join_all(later).await.unwrap(), [2; 15]);
    for stack in [&client, &server, &elsewhere] {
        assert_eq!(stack.warm(&origin, 1).await, 2);
    }
}

pub async fn callers_in_every_process_share_one_fetch(world: World) {
    let policy = policy();
    // Longer than a claim lasts unless it is extended.
    let origin = Origin::slow(ms(1500));
    let mut clients = Vec::new();
    for _ in 0..3 {
        clients.push(world.pair_with(&policy, origin.clone(), Freshness::Strict).await.client);
    }
    let reads = clients.iter().flat_map(|client| (0..30).map(|_| client.version(1)));
    assert_eq!(join_all(reads).await, [1; 90]);
    assert_eq!(origin.reads(), 1);
}

pub async fn a_cancelled_fetch_is_passed_on(world: World) {
    let Pair { origin, client, .. } = world.pair(&policy()).await;
    let mut pause = origin.pause(Point::BeforeHandler);
    let leader = tokio::spawn(client.version(1));
    pause.reached().await;
    let waiters = crowd(&client, 100).await;
    leader.abort();
    assert_eq!(try_join_all(waiters).await.unwrap(), [1; 100]);
    assert_eq!(origin.reads(), 1);
}

pub async fn waiters_do_not_queue_behind_a_failing_fetch(world: World) {
    let policy = policy();
    let Pair { origin, client, .. } = world.pair(&policy).await;
    let elsewhere = Stack::server(&world.process().await, &policy, &origin);
    let mut first = origin.pause(Point::BeforeHandler);
    let leader = tokio::spawn(client.try_version(1));
    first.reached().await;
    let mut waiters = crowd(&client, 10).await;
    waiters.extend(crowd(&elsewhere, 1).await);

    // Two waiters, at least, must be in the handler at once.
    let mut pauses = [origin.pause(Point::BeforeHandler), origin.pause(Point::BeforeHandler)];
    drop(first);
    assert!(leader.await.unwrap().is_err());
    let both = join_all(pauses.iter_mut().map(Pause::reached));
    tokio::time::timeout(ms(3000), both).await.expect("the waiters queued up");
    pauses.into_iter().for_each(Pause::resume);
    assert_eq!(try_join_all(waiters).await.unwrap(), [1; 11]);
}

pub async fn callers_share_the_next_fetch_while_nothing_is_admitted(world: World) {
    // On a busy machine the pauses below outlast the default patience, and waiters give up.
    let patient = async || world.process_with(|cache| cache.fetch_patience(LONG)).await;
    let (origin, policy) = (Origin::default(), policy());
    let server = Stack::server(&patient().await, &policy, &origin);
    let client = server.client(&patient().await, &policy);
    let mut writing = origin.pause(Point::BeforeHandler);
    let write = tokio::spawn(client.write(1, 2));
    writing.reached().await;

    let mut fetching = origin.pause(Point::AfterHandler);
    let first = tokio::spawn(client.version(1));
    fetching.reached().await;
    let waiters = crowd(&client, 50).await;
    let mut next = origin.pause(Point::AfterHandler);
    fetching.resume();
    next.reached().await;
    settle().await;
    next.resume();
    assert_eq!(first.await.unwrap(), 1);
    assert_eq!(try_join_all(waiters).await.unwrap(), [1; 50]);
    assert_eq!(origin.reads(), 2);
    writing.resume();
    write.await.unwrap();
}

pub async fn errors_and_exceptions_are_not_stored(world: World) {
    let Pair { origin, client, server_cache, .. } = world.pair(&policy()).await;
    for _ in 0..2 {
        assert_eq!(client.try_version(404).await.unwrap(), None);
        assert!(client.try_version(Shop::CLOSED).await.is_err());
    }
    assert_eq!(origin.reads(), 4);
    assert_eq!(
        server_cache.stats().server.unstored,
        [(Reason::Failed, 2), (Reason::Exception, 2)].into()
    );
}
