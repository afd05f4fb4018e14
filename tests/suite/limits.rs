//! A call beyond a limit passes through, and a write beyond one still invalidates.

use bytes::Bytes;
use harness::fixture::*;
use thrift_cache::{Control, Policy, ReadRule, Reason, Request, WriteRule, limits::*};

use crate::support::*;

fn nested(depth: usize) -> Raw {
    (0..depth).fold(int(1), |inner, _| list([inner]))
}

fn tagged() -> Policy {
    Policy::builder("S")
        .read("read", ReadRule::ttl(LONG).tag("id:{1}"))
        .read("echo", ReadRule::ttl(LONG).tag("id:{result}"))
        .write("write", WriteRule::new().tag("id:{1}"))
        .build()
        .unwrap()
}

#[tokio::test]
async fn a_request_beyond_a_limit_passes_through() {
    let cases = [
        (raw_call("read", [int(1), text(vec![0; MAX_REQUEST_BYTES])]), Reason::RequestTooLarge),
        (raw_call("read", [int(1), nested(MAX_DEPTH)]), Reason::TooDeep),
        (raw_call("read", [int(1), nested(5000)]), Reason::TooDeep),
        (
            Request::new("read", Bytes::from_static(&[15, 0, 1, 10, 0x7f, 0xff, 0xff, 0xff])),
            Reason::Malformed,
        ),
    ];
    for (call, reason) in cases {
        let cache = memory().await;
        let server = RawServer::counting(&cache, &tagged());
        assert_eq!([server.number(call.clone()).await, server.number(call).await], [1, 2]);
        assert_eq!(cache.stats().server.bypasses, [(reason, 2)].into());
    }
}

#[tokio::test]
async fn a_call_at_the_limits_is_cached() {
    let server = RawServer::counting(&memory().await, &tagged());
    let ids = list((0..MAX_TAGS as i64).map(int));
    let call =
        raw_call("read", [ids, nested(MAX_DEPTH - 1), text(vec![0; MAX_REQUEST_BYTES - 10_000])]);
    assert_eq!([server.number(call.clone()).await, server.number(call).await], [1, 1]);
}

#[tokio::test]
async fn a_result_beyond_a_limit_is_returned_and_not_stored() {
    let cases = [
        (text(vec![7; MAX_RESULT_BYTES]), Reason::ResultTooLarge),
        (nested(MAX_DEPTH), Reason::TooDeep),
        (list((0..10_000).map(int)), Reason::TooManyTags),
    ];
    for (value, reason) in cases {
        let (cache, result) = (memory().await, returning(value));
        let reply = result.clone();
        let server =
            RawServer::new(&cache, &tagged(), move |_, _| std::future::ready(Ok(reply.clone())));
        for _ in 0..2 {
            assert!(server.try_call(raw_call("echo", [])).await.unwrap() == result);
        }
        assert_eq!(cache.stats().server.unstored, [(reason, 2)].into());
    }
}

#[tokio::test]
async fn a_write_beyond_a_limit_still_invalidates() {
    let server = RawServer::counting(&memory().await, &tagged());
    let writes = [
        raw_call("write", [int(1), text(vec![0; MAX_REQUEST_BYTES * 2])]),
        raw_call("write", [int(1), nested(MAX_DEPTH)]),
        raw_call("write", [list((0..10_000).map(int))]),
        Request::new("write", Bytes::from_static(b"\xff")),
    ];
    for write in writes {
        let before = server.number(raw_call("read", [int(1)])).await;
        assert_eq!(server.number(raw_call("read", [int(1)])).await, before);
        server.number(write).await;
        assert_eq!(server.number(raw_call("read", [int(1)])).await, before + 2);
    }
}

#[tokio::test]
async fn a_long_value_is_not_repeated_in_each_of_many_tags() {
    let tag = "{1}:{2}";
    let policy = Policy::builder("S")
        .read("read", ReadRule::ttl(LONG).tag(tag))
        .write("write", WriteRule::new().tag(tag));
    let cache = memory().await;
    let server = RawServer::counting(&cache, &policy.build().unwrap());
    let wide =
        |method, bytes| raw_call(method, [text(vec![b'x'; bytes]), list((0..1000).map(int))]);
    server.number(wide("read", 200_000)).await;
    assert_eq!(cache.stats().server.unstored, [(Reason::TooManyTags, 1)].into());
    assert_eq!(
        [server.number(wide("read", 10)).await, server.number(wide("read", 10)).await],
        [2, 2]
    );
    server.number(wide("write", 32 << 20)).await;
    assert_eq!(server.number(wide("read", 10)).await, 4);
}

#[tokio::test]
async fn a_small_result_that_grows_past_the_limit_is_gone() {
    for by_write in [true, false] {
        let (cache, origin) = (memory().await, Origin::default());
        let client = Stack::server(&cache, &policy(), &origin).client(&cache, &policy());
        client.warm(&origin, 1).await;
        let huge = catalog::item(1, &"x".repeat(MAX_RESULT_BYTES), 2);
        if by_write {
            client.call(put(huge)).await.unwrap();
        } else {
            origin.shop.stock(huge);
            assert_eq!(Control::Refresh.run(client.version(1)).await.0, 2);
        }
        assert_eq!([client.version(1).await, client.version(1).await], [2, 2]);
    }
}
