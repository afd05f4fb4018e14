//! Which calls share an entry.

use std::collections::HashSet;

use catalog::Query;
use harness::fixture::*;
use thrift_cache::{
    Call, Key, Policy, ReadRule, Reason, Scope, WithHeaders, WithoutFields, WriteRule,
};

use crate::support::*;

fn reading(service: &str, rule: ReadRule) -> Policy {
    Policy::builder(service).read("a", rule.clone()).read("ab", rule).build().unwrap()
}

#[tokio::test]
async fn calls_that_differ_anywhere_never_share_an_entry() {
    let cache = memory().await;
    let rule = || ReadRule::ttl(LONG).vary("tenant").vary("region");
    let [first, second] =
        ["Sa", "S"].map(|service| RawServer::counting(&cache, &reading(service, rule())));
    let one = || raw_call("a", [int(1)]);
    let calls = [
        one(),
        raw_call("ab", [int(1)]),
        raw_call("a", [int(2)]),
        raw_call("a", [int(1), int(1)]),
        raw_call("a", [text("ab"), text("c")]),
        raw_call("a", [text("a"), text("bc")]),
        raw_call("a", [list([int(1), int(2)])]),
        raw_call("a", [list([int(2), int(1)])]),
        one().with_header("tenant", ""),
        one().with_header("tenant", "x"),
        one().with_header("region", "x"),
        one().with_persistent_header("tenant", "x"),
        one().with_header("tenant", "x").with_header("region", "y"),
        one().with_header("tenant", "xy").with_header("region", ""),
    ];
    for server in [first, second] {
        let mut seen = HashSet::new();
        for call in &calls {
            let number = server.number(call.clone()).await;
            assert!(seen.insert(number));
            assert_eq!(server.number(call.clone()).await, number);
        }
        assert_eq!(server.calls(), calls.len() as u64);
    }
}

#[tokio::test]
async fn equal_requests_match_whatever_their_map_order() {
    let (cache, origin) = (memory().await, Origin::default());
    let client = Stack::server(&cache, &policy(), &origin).client(&cache, &policy());
    for _ in 0..200 {
        let filters =
            (0..20).map(|n| (format!("name {n}").into(), format!("value {n}").into())).collect();
        client.found(search(Query { filters: Some(filters), ..query("lamp") })).await;
    }
    assert_eq!(origin.reads(), 1);
}

#[tokio::test]
async fn ready_made_extractors_leave_out_fields_and_add_headers() {
    let key = WithHeaders::new(["tenant"]).and(WithoutFields::new(["1.3"]).unwrap());
    let policy =
        Policy::builder("Catalog").read("search", ReadRule::ttl(LONG).key(key)).build().unwrap();
    let (cache, origin) = (memory().await, Origin::default());
    let client = Stack::server(&cache, &policy, &origin).client(&cache, &policy);
    let call = |text, request_id: &'static str, tenant: &'static str| {
        search(Query { request_id: Some(request_id.into()), ..query(text) })
            .with_header("tenant", tenant)
    };
    let expected_reads = [
        (call("lamp", "1", "a"), 1),
        (call("lamp", "2", "a"), 1),
        (call("lamp", "3", "b"), 2),
        (call("desk", "1", "a"), 3),
    ];
    for (call, reads) in expected_reads {
        client.found(call).await;
        assert_eq!(origin.reads(), reads);
    }
    assert_eq!(cache.stats().server.key_mismatches, 0);

    cache
        .invalidate(Scope::key(&policy, "search", call("lamp", "4", "").args()).unwrap())
        .await
        .unwrap();
    for (text, tenant) in [("lamp", "a"), ("lamp", "b"), ("desk", "a")] {
        client.found(call(text, "5", tenant)).await;
    }
    assert_eq!(origin.reads(), 5, "a key is invalidated for every tenant");
}

#[tokio::test]
async fn a_closure_makes_keys_and_may_decline() {
    let rule = ReadRule::ttl(LONG).key(|call: &Call<'_>| {
        let text = call.args().field(1)?.as_str().filter(|text| *text != "private")?;
        Some(Key::from_parts([text.to_lowercase()]))
    });
    let cache = memory().await;
    let server = RawServer::counting(&cache, &reading("S", rule));
    let mut numbers = Vec::new();
    for word in ["Lamp", "LAMP", "private", "private"] {
        numbers.push(server.number(raw_call("a", [text(word)])).await);
    }
    assert_eq!(numbers, [1, 1, 2, 3]);
    assert_eq!(cache.stats().server.bypasses, [(Reason::Declined, 2)].into());
}

#[tokio::test]
async fn a_key_that_a_closure_takes_from_a_header_is_still_invalidated() {
    let by_user =
        |call: &Call<'_>| Some(Key::from_parts([call.header("user").unwrap_or_default()]));
    let policy = Policy::builder("S")
        .read("a", ReadRule::ttl(LONG).key(by_user))
        .write("w", WriteRule::new().key("a", [(1, "1")]))
        .ignore_header("user")
        .build()
        .unwrap();
    let server = RawServer::counting(&memory().await, &policy);
    let read = async || server.number(raw_call("a", [int(1)]).with_header("user", "ann")).await;
    assert_eq!([read().await, read().await], [1, 1]);
    server.number(raw_call("w", [int(1)])).await;
    assert_eq!(read().await, 3);
}

#[tokio::test]
async fn a_key_is_invalidated_though_a_newer_client_sends_another_argument() {
    let idl = r#"service S {
        i64 a(1: i64 id) (cache.ttl = "10m"),
        i64 b(1: i64 id) (cache.ttl = "10m"),
        i64 w(1: i64 id) (cache.invalidate_keys = "a(id)"),
    }"#;
    let in_code = Policy::builder("S")
        .read("a", ReadRule::ttl(LONG))
        .write("w", WriteRule::new().key("a", [(1, "1")]));
    let newer = |method, id| raw_call(method, [int(id), text("en")]);
    for policy in [in_code.build().unwrap(), Policy::from_idl(idl, "S").unwrap()] {
        let server = RawServer::counting(&memory().await, &policy);
        let read =
            async || [server.number(newer("a", 7)).await, server.number(newer("a", 8)).await];
        assert_eq!([read().await, read().await], [[1, 2]; 2]);
        server.number(raw_call("w", [int(7)])).await;
        assert_eq!(read().await, [4, 2]);
    }

    let (cache, policy) = (memory().await, Policy::from_idl(idl, "S").unwrap());
    let server = RawServer::counting(&cache, &policy);
    assert_eq!([server.number(newer("b", 7)).await, server.number(newer("b", 7)).await], [1, 1]);
    cache
        .invalidate(Scope::key(&policy, "b", raw_call("b", [int(7)]).args()).unwrap())
        .await
        .unwrap();
    assert_eq!(server.number(newer("b", 7)).await, 2);
}

#[tokio::test]
async fn an_unknown_header_bypasses_with_one_warning_and_writes_still_invalidate() {
    let logs = Logs::capture();
    let (cache, origin) = (memory().await, Origin::default());
    let policy = policy_with(item_rule()).ignore_header("X-Debug").build().unwrap();
    let server = Stack::server(&cache, &policy, &origin);
    server.warm(&origin, 1).await;
    for _ in 0..3 {
        server.call(get(1).with_header("x-session-token", "hunter2")).await.unwrap();
    }
    assert_eq!(origin.reads(), 4);
    assert_eq!(cache.stats().server.bypasses, [(Reason::Header, 3)].into());
    assert_eq!(logs.count(&["x-session-token", "ignore_header"]), 1);
    assert_eq!(logs.count(&["hunter2"]), 0);

    for harmless in ["x-debug", "traceparent", "X_B3_TRACEID"] {
        server.call(get(1).with_header(harmless, "1")).await.unwrap();
    }
    assert_eq!(origin.reads(), 4);

    server
        .call(put(catalog::item(1, "lamp", 2)).with_header("x-session-token", "hunter2"))
        .await
        .unwrap();
    assert_eq!(server.version(1).await, 2);
}

#[tokio::test]
async fn calls_with_different_headers_share_no_fetch() {
    let (cache, origin) = (memory().await, Origin::slow(harness::ms(100)));
    let client = Stack::server(&cache, &policy(), &origin).client(&cache, &policy());
    let headers =
        [("tenant", "a"), ("tenant", "b"), ("authorization", "a"), ("authorization", "a")];
    let calls =
        headers.map(|(name, value)| client.found(search(query("lamp")).with_header(name, value)));
    futures::future::join_all(calls).await;
    assert_eq!(origin.reads(), 4);
}

#[tokio::test]
async fn templates_reach_nested_fields_lists_and_defaults() {
    let rule = ReadRule::ttl(LONG).tag("{{id}}:{1.2}/{2|none}");
    let cache = memory().await;
    let server = RawServer::counting(&cache, &reading("S", rule));
    let call = || raw_call("a", [list([7, 8].map(|id| fields([(2, int(id))])))]);
    let mut expected = server.number(call()).await;
    for (tag, invalidates) in
        [("{id}:7/none", true), ("{id}:9/none", false), ("{id}:8/", false), ("{id}:8/none", true)]
    {
        cache.invalidate(Scope::tag(tag)).await.unwrap();
        expected += i64::from(invalidates);
        assert_eq!(server.number(call()).await, expected, "{tag}");
    }
}
