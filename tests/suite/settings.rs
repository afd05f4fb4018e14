//! A bad setting fails at start-up, with a message that names it.

use std::time::Duration;

use harness::{fixture::LONG, ms};
use thrift_cache::{Cache, Error, ErrorKind, Policy, ReadRule, WithoutFields, WriteRule};

fn assert_names(error: Error, words: &[&str]) {
    assert_eq!(error.kind(), ErrorKind::Setting);
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn a_bad_rule_names_its_method_and_its_fault() {
    let rule = || ReadRule::ttl(LONG);
    let reads = [
        (ReadRule::ttl(Duration::ZERO), "TTL"),
        (ReadRule::ttl(Duration::MAX), "TTL"),
        (rule().tag("item:{id}"), "field ids"),
        (rule().tag("item:{1"), "unmatched brace"),
        (rule().tag(""), "empty"),
        (rule().refresh_ahead(LONG), "refresh_ahead"),
        (rule().stale_if_error(Duration::MAX), "stale_if_error"),
        (rule().soft_timeout(ms(5)), "soft_timeout"),
        (rule().cache_exception(1, Duration::ZERO), "exception"),
        (rule().tag("item:{result.1}").cache_exception(1, LONG), "names an argument"),
        (rule().verify(f64::NAN), "verify"),
        (rule().vary(thrift_cache::ADDRESS), "vary"),
    ];
    for (rule, word) in reads {
        assert_names(
            Policy::builder("Shop").read("get", rule).build().unwrap_err(),
            &["Shop.get", word],
        );
    }
    let writes = [
        (WriteRule::new(), "invalidates nothing"),
        (WriteRule::new().method("serch"), "serch"),
        (WriteRule::new().key("get", [(1, "item.id")]), "item.id"),
    ];
    for (write, word) in writes {
        let policy = Policy::builder("Shop").read("get", rule()).write("put", write);
        assert_names(policy.build().unwrap_err(), &["Shop.put", word]);
    }
    let twice = Policy::builder("Shop").read("get", rule()).write("get", WriteRule::new().tag("a"));
    assert_names(twice.build().unwrap_err(), &["Shop.get", "twice"]);
    assert_names(WithoutFields::new(["request_id"]).unwrap_err(), &["request_id"]);
}

#[tokio::test]
async fn a_bad_cache_setting_is_named_and_no_password_is() {
    let redis = |url| Cache::builder("test").redis(url);
    let cases = [
        (Cache::builder("test"), "no store"),
        (Cache::builder("").in_memory(), "namespace"),
        (Cache::builder("test").in_memory().store_timeout(Duration::ZERO), "store_timeout"),
        (redis("127.0.0.1:6379"), "redis://"),
        (redis("http://:hunter2@127.0.0.1"), "redis://"),
        (redis("redis://:hunter2@127.0.0.1:port"), "Redis URL"),
        (redis("redis://:hunter2/x@127.0.0.1"), "percent-encoded"),
        (redis("redis://:hunter2@127.0.0.1/first"), "Redis URL"),
        (redis("redis://127.0.0.1?password=hunter2"), "options"),
        (redis("redis://127.0.0.1:1,127.0.0.1:2"), "redis+cluster://"),
        (redis("redis+sentinel://:hunter2@127.0.0.1:1"), "name the primary"),
    ];
    for (builder, word) in cases {
        assert!(!format!("{builder:?}").contains("hunter2"));
        assert_names(builder.connect().await.unwrap_err(), &[word]);
    }
}
