//! Replicated objects while connections, sessions and servers fail.

use std::sync::Arc;

use harness::{eventually, ms, relay::Relay, zookeeper::Ensemble};
use thrift_cache::replicated::*;
use zookeeper_client::{Acls, Client, CreateMode};

use crate::objects::sees;

async fn counter(url: &str, group: &str) -> Replicated<u64> {
    Group::connect(url, group).await.unwrap().open("n", Layout::value(Json)).await.unwrap()
}

/// One counter at 1 in two processes, of which the second connects through the relay.
async fn near_and_far(
    ensemble: &Ensemble,
    group: &str,
) -> (Replicated<u64>, Replicated<u64>, Relay) {
    let (near, relay) = (counter(&ensemble.url(), group).await, Relay::to(ensemble.port(0)));
    let far = counter(&format!("127.0.0.1:{}", relay.port), group).await;
    far.set(&1).await.unwrap();
    (near, far, relay)
}

async fn loses_touch(object: &Replicated<u64>) {
    eventually("it loses touch", async || object.get() == Err(Error::OutOfTouch)).await;
}

async fn first_value(object: &Replicated<u64>) -> u64 {
    let mut seen = Err(Error::OutOfTouch);
    eventually("it is in touch", async || {
        seen = object.get();
        seen.is_ok()
    })
    .await;
    *seen.unwrap().unwrap()
}

#[tokio::test]
async fn objects_survive_outages() {
    let mut ensemble = Ensemble::start();
    tokio::join!(
        a_change_during_a_disconnect_is_read_before_anything_is_served(&ensemble),
        an_expired_session_is_replaced(&ensemble),
        an_update_is_applied_once_whatever_is_lost(&ensemble),
    );
    the_leader_dies_and_then_the_quorum(&mut ensemble).await;
}

async fn a_change_during_a_disconnect_is_read_before_anything_is_served(ensemble: &Ensemble) {
    let (near, far, relay) = near_and_far(ensemble, "disconnect").await;
    relay.cut();
    loses_touch(&far).await;
    assert!(matches!(far.set(&9).await, Err(Error::Unavailable(_))));
    near.set(&2).await.unwrap();
    relay.heal();
    assert_eq!(first_value(&far).await, 2);
}

async fn an_expired_session_is_replaced(ensemble: &Ensemble) {
    let (near, far, relay) = near_and_far(ensemble, "expiry").await;
    // A session with the same timeout on the same path shows when the servers have given up.
    let witness = Client::connector().with_session_timeout(ms(10_000));
    let witness = witness.connect(&format!("127.0.0.1:{}", relay.port)).await.unwrap();
    witness
        .create("/witness", &[], &CreateMode::Ephemeral.with_acls(Acls::anyone_all()))
        .await
        .unwrap();
    relay.silence();
    loses_touch(&far).await;
    near.set(&2).await.unwrap();
    let raw = Client::connect(&ensemble.hosts()).await.unwrap();
    eventually("the sessions expire", async || raw.check_stat("/witness").await == Ok(None)).await;
    assert_eq!(far.get(), Err(Error::OutOfTouch));
    relay.drop_connections();
    relay.heal();
    assert_eq!(first_value(&far).await, 2);
    near.set(&3).await.unwrap();
    sees(&far, Some(3)).await;
}

async fn an_update_is_applied_once_whatever_is_lost(ensemble: &Ensemble) {
    let (near, far, relay) = near_and_far(ensemble, "once").await;
    for (expected, loses_reply) in [(2, true), (3, false), (4, true)] {
        first_value(&far).await;
        let (mut runs, is_sent) = (0, tokio::sync::Notify::new());
        let update = far.modify(|n| {
            match (runs, loses_reply) {
                (0, true) => relay.delay_replies(ms(60_000)),
                (0, false) => relay.mute(b"applied"),
                _ => {}
            }
            (*n, runs) = (*n + 1, runs + 1);
            is_sent.notify_one();
        });
        let fault = async {
            is_sent.notified().await;
            if loses_reply {
                sees(&near, Some(expected)).await
            } else {
                tokio::time::sleep(ms(300)).await
            }
            relay.drop_connections();
            relay.heal();
        };
        tokio::join!(update, fault).0.unwrap();
        assert_eq!(first_value(&far).await, expected);
        assert_eq!(runs, if loses_reply { 1 } else { 2 });
    }
}

async fn the_leader_dies_and_then_the_quorum(ensemble: &mut Ensemble) {
    let url = ensemble.url();
    let (writer, reader) = (counter(&url, "leader").await, counter(&url, "leader").await);
    let counting = writer.clone();
    let counting = tokio::spawn(async move {
        for _ in 0..200 {
            while let Err(error) = counting.modify(|n| *n += 1).await {
                assert!(matches!(error, Error::Unavailable(_)), "{error}");
                tokio::time::sleep(ms(10)).await;
            }
        }
    });
    eventually("counting starts", async || writer.get().is_ok_and(|n| n.is_some())).await;
    let leader = ensemble.leader();
    ensemble.kill(leader);
    tokio::time::timeout(ms(120_000), counting).await.unwrap().unwrap();
    assert_eq!(first_value(&writer).await, 200);
    sees(&reader, Some(200)).await;

    ensemble.kill((leader + 1) % 3);
    loses_touch(&reader).await;
    let newcomer = counter(&url, "leader").await;
    assert_eq!(newcomer.get(), Err(Error::OutOfTouch));
    ensemble.restart(leader);
    ensemble.await_serving(&[leader]);
    assert_eq!(first_value(&newcomer).await, 200);
    first_value(&reader).await;
    assert_eq!(reader.get(), Ok(Some(Arc::new(200))));
}
