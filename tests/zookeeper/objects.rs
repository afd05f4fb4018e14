//! Replicated objects while ZooKeeper is healthy. Each group handle stands for a process.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use catalog::{Item, item};
use futures::{StreamExt, future::join_all};
use harness::{eventually, ms, zookeeper::Ensemble};
use thrift_cache::replicated::*;
use zookeeper_client::Client;

pub async fn sees<T: PartialEq + Send + Sync + 'static>(object: &Replicated<T>, value: Option<T>) {
    let has_it = async || object.get().is_ok_and(|now| now.as_deref() == value.as_ref());
    eventually("the value arrives", has_it).await;
}

async fn two(url: &str, name: &str) -> [Group; 2] {
    [Group::connect(url, name).await.unwrap(), Group::connect(url, name).await.unwrap()]
}

#[derive(Clone, Default)]
struct Counting(Arc<AtomicU64>);

impl Codec<u64> for Counting {
    fn encode(&self, value: &u64) -> Result<Vec<u8>, CodecError> {
        Json.encode(value)
    }

    fn decode(&self, bytes: &[u8]) -> Result<u64, CodecError> {
        self.0.fetch_add(1, SeqCst);
        Json.decode(bytes)
    }
}

#[tokio::test]
async fn objects_are_kept_in_step() {
    let ensemble = Ensemble::start();
    let (url, raw) = (ensemble.url(), Client::connect(&ensemble.hosts()).await.unwrap());
    let cases = async {
        a_value_is_set_updated_and_deleted(&url, &raw).await;
        changes_come_in_order_and_are_decoded_once(&url).await;
        a_burst_during_one_decode_costs_one_more(&url).await;
        one_field_of_a_large_map_changes_alone(&url, &raw).await;
        concurrent_updates_of_a_list_and_a_map_are_all_kept(&url).await;
        a_prefix_is_listed_and_followed(&url).await;
        an_object_stays_listed_while_it_is_replaced(&url).await;
        a_name_that_failed_to_open_is_followed_once_it_comes_back(&url).await;
        a_value_expires(&url).await;
        bad_values_get_clear_errors(&url).await;
        a_value_that_would_not_decode_is_refused(&url).await;
        writes_outlast_damage_to_the_tree(&url, &raw).await;
        the_sweep_frees_only_what_nobody_will_read(&url, &raw).await;
        credentials_guard_a_chroot(&ensemble).await;
    };
    tokio::time::timeout(Duration::from_secs(180), cases).await.unwrap();
}

async fn a_value_is_set_updated_and_deleted(url: &str, raw: &Client) {
    let [a, b] = two(url, "value").await;
    let name = "../ {lamp}: *ü\u{0}🦀";
    let here = a.open::<Item>(name, Layout::value(Thrift)).await.unwrap();
    assert_eq!(here.get(), Ok(None));
    here.set(&item(1, "lamp", 1)).await.unwrap();
    assert_eq!(here.get().unwrap().unwrap().version, 1);
    let late = b.open::<Item>(name, Layout::value(Thrift)).await.unwrap();
    assert_eq!(late.get(), here.get());
    assert_eq!(b.list("").await.unwrap(), [name]);
    late.update(|old| Some(item(1, "lamp", old?.version + 1))).await.unwrap();
    sees(&here, Some(item(1, "lamp", 2))).await;
    here.delete().await.unwrap();
    assert_eq!(here.get(), Ok(None));
    sees(&late, None).await;
    raw.sync("/").await.unwrap();
    assert_eq!(raw.count_descendants_number("/thrift-cache/groups/value/objects").await, Ok(0));
}

async fn changes_come_in_order_and_are_decoded_once(url: &str) {
    let ([a, b], decodes) = (two(url, "order").await, Counting::default());
    let writer = a.open::<u64>("n", Layout::value(Json)).await.unwrap();
    let reader = b.open("n", Layout::value(decodes.clone())).await.unwrap();
    let twin = b.open("n", Layout::value(decodes.clone())).await.unwrap();
    let mut changes = reader.changes();
    assert_eq!(changes.next().await, Some(Ok(None)));
    writer.set(&0).await.unwrap();
    assert_eq!(changes.next().await, Some(Ok(Some(Arc::new(0)))));
    assert!((0..1000).all(|_| twin.get() == reader.get()));
    assert_eq!(decodes.0.load(SeqCst), 1);

    let began = std::time::Instant::now();
    let write = async {
        for n in 1..=300 {
            writer.modify(|n| *n += 1).await.unwrap();
            assert_eq!(*writer.get().unwrap().unwrap(), n, "a writer reads its own write");
        }
    };
    let read = async {
        let mut last = 0;
        while last < 300 {
            let next = *changes.next().await.unwrap().unwrap().unwrap();
            assert!(std::mem::replace(&mut last, next) < next);
        }
    };
    tokio::join!(write, read);
    // One pass in 20 ms, and one for each heartbeat.
    let passes = began.elapsed().as_millis() as u64 / 19 + 3;
    assert!(decodes.0.load(SeqCst) <= passes.min(301));
}

/// Counts a decode, and then waits for as long as the gate is shut.
struct Gated(Counting, Arc<AtomicBool>);

impl Codec<u64> for Gated {
    fn encode(&self, value: &u64) -> Result<Vec<u8>, CodecError> {
        self.0.encode(value)
    }

    fn decode(&self, bytes: &[u8]) -> Result<u64, CodecError> {
        let value = self.0.decode(bytes);
        while self.1.load(SeqCst) {
            std::thread::sleep(ms(5));
        }
        value
    }
}

async fn a_burst_during_one_decode_costs_one_more(url: &str) {
    let ([a, b], decodes) = (two(url, "burst").await, Counting::default());
    let shut = Arc::new(AtomicBool::new(true));
    let writer = a.open::<u64>("n", Layout::value(Json)).await.unwrap();
    let reader = b.open("n", Layout::value(Gated(decodes.clone(), shut.clone()))).await.unwrap();
    writer.set(&0).await.unwrap();
    eventually("decoding starts", async || decodes.0.load(SeqCst) == 1).await;
    for _ in 0..100 {
        writer.modify(|n| *n += 1).await.unwrap();
    }
    shut.store(false, SeqCst);
    sees(&reader, Some(100)).await;
    assert_eq!(decodes.0.load(SeqCst), 2);
}

async fn one_field_of_a_large_map_changes_alone(url: &str, raw: &Client) {
    let ([a, b], decodes) = (two(url, "map").await, Counting::default());
    let writer = a.open("m", Layout::<BTreeMap<u64, Arc<u64>>>::map(Json, Json)).await.unwrap();
    let mut map: BTreeMap<_, _> = (0..1000).map(|n| (n, Arc::new(n))).collect();
    writer.set(&map).await.unwrap();
    let reader = b.open("m", Layout::map(Json, decodes.clone())).await.unwrap();
    let edit =
        |map: &mut BTreeMap<u64, Arc<u64>>| drop((map.insert(7, Arc::new(0)), map.remove(&8)));
    writer.modify(edit).await.unwrap();
    edit(&mut map);
    sees(&reader, Some(map)).await;
    assert_eq!(decodes.0.load(SeqCst), 1001);

    let objects = "/thrift-cache/groups/map/objects";
    raw.sync(objects).await.unwrap();
    let folder = raw.list_children(objects).await.unwrap().into_iter().max().unwrap();
    let parts = raw.list_children(&format!("{objects}/{folder}")).await.unwrap();
    let stats =
        join_all(parts.iter().map(|id| raw.check_stat(&format!("{objects}/{folder}/{id}"))));
    let rewritten = stats.await.into_iter().map(|stat| stat.unwrap().unwrap().version);
    assert_eq!((parts.len(), rewritten.sum::<i32>()), (999, 1));
}

async fn concurrent_updates_of_a_list_and_a_map_are_all_kept(url: &str) {
    let open = async || {
        let group = Group::connect(url, "race").await.unwrap();
        let list = group.open("list", Layout::<Vec<u64>>::list(Json)).await.unwrap();
        (list, group.open("map", Layout::<BTreeMap<u64, Arc<u64>>>::map(Json, Json)).await.unwrap())
    };
    join_all((0..4).map(async |process| {
        let (list, map) = open().await;
        for n in process * 25..(process + 1) * 25 {
            list.modify(|list| list.push(n)).await.unwrap();
            map.modify(|map| *Arc::make_mut(map.entry(n % 5).or_default()) += 1).await.unwrap();
        }
    }))
    .await;
    let (list, map) = open().await;
    let mut list = list.get().unwrap().unwrap().to_vec();
    list.sort_unstable();
    assert_eq!(list, (0..100).collect::<Vec<_>>());
    assert_eq!(*map.get().unwrap().unwrap(), (0..5).map(|key| (key, Arc::new(20))).collect());
}

async fn a_prefix_is_listed_and_followed(url: &str) {
    let [a, b] = two(url, "prefix").await;
    let open = async |name| a.open::<u64>(name, Layout::value(Json)).await.unwrap();
    let (first, second, other) = (open("flags/a").await, open("flags/b").await, open("x").await);
    first.set(&1).await.unwrap();
    other.set(&9).await.unwrap();
    let mut flags = b.follow::<u64>("flags/", Layout::value(Json));
    let mut next =
        async || flags.next().await.map(|(name, n)| (name, n.unwrap().map(|n| *n))).unwrap();
    assert_eq!(next().await, ("flags/a".into(), Some(1)));
    second.set(&2).await.unwrap();
    assert_eq!(next().await, ("flags/b".into(), Some(2)));
    assert_eq!(b.list("flags/").await.unwrap(), ["flags/a", "flags/b"]);
    first.delete().await.unwrap();
    assert_eq!(next().await, ("flags/a".into(), None));
    first.set(&3).await.unwrap();
    assert_eq!(next().await, ("flags/a".into(), Some(3)));
}

async fn an_object_stays_listed_while_it_is_replaced(url: &str) {
    let [a, b] = two(url, "listed").await;
    let writer = a.open::<u64>("n", Layout::value(Json)).await.unwrap();
    writer.set(&0).await.unwrap();
    let write = async {
        for n in 1..100 {
            writer.set(&n).await.unwrap();
        }
    };
    let list = async {
        loop {
            assert_eq!(b.list("").await.unwrap(), ["n"]);
        }
    };
    tokio::select! { () = write => {}, () = list => {} }
}

async fn a_name_that_failed_to_open_is_followed_once_it_comes_back(url: &str) {
    let [a, b] = two(url, "clash").await;
    let writer = a.open::<u64>("n", Layout::value(Json)).await.unwrap();
    let marker = a.open::<u64>("marker", Layout::value(Json)).await.unwrap();
    writer.set(&1).await.unwrap();
    let clashing = b.open("n", Layout::value(Text)).await.unwrap();
    let mut all = b.follow::<u64>("", Layout::value(Json));
    let mut next = async || all.next().await.unwrap();
    assert!(matches!(next().await, (_, Err(Error::Setting(_)))));
    drop(clashing);
    writer.delete().await.unwrap();
    // The follower has seen the deletion by the time that it yields a later write.
    marker.set(&0).await.unwrap();
    assert_eq!(next().await.0, "marker");
    writer.set(&2).await.unwrap();
    assert_eq!(next().await, ("n".into(), Ok(Some(Arc::new(2)))));
}

async fn a_value_expires(url: &str) {
    let [a, b] = two(url, "ttl").await;
    let writer = a.open::<u64>("n", Layout::value(Json)).await.unwrap();
    writer.set_with_ttl(&1, ms(3000)).await.unwrap();
    writer.modify(|n| *n += 1).await.unwrap();
    let mut changes = b.open::<u64>("n", Layout::value(Json)).await.unwrap().changes();
    assert_eq!(changes.next().await, Some(Ok(Some(Arc::new(2)))));
    assert_eq!(changes.next().await, Some(Ok(None)));
    eventually("it is not listed", async || b.list("").await.unwrap().is_empty()).await;
    assert_eq!(writer.get(), Ok(None));
    writer.modify(|n| *n += 1).await.unwrap();
    assert_eq!(writer.get(), Ok(Some(Arc::new(1))));
    assert!(matches!(writer.set_with_ttl(&1, Duration::ZERO).await, Err(Error::Setting(_))));
}

async fn bad_values_get_clear_errors(url: &str) {
    let [a, b] = two(url, "bad").await;
    let text = a.open("t", Layout::value(Text)).await.unwrap();
    text.set(&"x".repeat(999_000)).await.unwrap();
    assert!(matches!(text.set(&"y".repeat(1 << 20)).await, Err(Error::TooLarge { .. })));
    assert_eq!(text.get().unwrap().unwrap().len(), 999_000);
    assert!(matches!(a.open("t", Layout::set(Text)).await, Err(Error::Setting(_))));
    assert!(matches!(a.open("", Layout::set(Text)).await, Err(Error::Setting(_))));

    let misread = b.open::<Item>("t", Layout::value(Thrift)).await.unwrap();
    assert!(matches!(misread.get(), Err(Error::Encoding(_))));
    assert!(matches!(misread.update(|_| None).await, Err(Error::Encoding(_))));
    misread.set(&item(1, "lamp", 1)).await.unwrap();
    assert_eq!(misread.get().unwrap().unwrap().version, 1);
}

async fn a_value_that_would_not_decode_is_refused(url: &str) {
    let [a, b] = two(url, "nan").await;
    let prices = a.open("p", Layout::<BTreeMap<u64, Arc<f64>>>::map(Json, Json)).await.unwrap();
    prices.modify(|prices| drop(prices.insert(1, Arc::new(2.5)))).await.unwrap();
    let refused = prices.modify(|prices| drop(prices.insert(2, Arc::new(f64::NAN)))).await;
    assert!(matches!(refused, Err(Error::Encoding(_))));
    assert_eq!(*prices.get().unwrap().unwrap(), [(1, Arc::new(2.5))].into());

    a.open("s", Layout::value(Json)).await.unwrap().set(&"hunter2".to_owned()).await.unwrap();
    let error =
        b.open::<u32>("s", Layout::value(Json)).await.unwrap().get().unwrap_err().to_string();
    assert!(error.contains("another type") && !error.contains("hunter2"), "{error}");
}

async fn writes_outlast_damage_to_the_tree(url: &str, raw: &Client) {
    let group = Group::connect(url, "damage").await.unwrap();
    let members = group.open("m", Layout::set(Text)).await.unwrap();
    let paths = async |parent: &str| {
        let parent = format!("/thrift-cache/groups/damage/{parent}");
        raw.sync(&parent).await.unwrap();
        let names = raw.list_children(&parent).await.unwrap();
        names.iter().map(|name| format!("{parent}/{name}")).collect::<Vec<_>>()
    };
    let is_rewritten = async |member: &str| {
        members.set(&[member.to_owned()].into()).await.unwrap();
        members.get().unwrap().unwrap().contains(member)
    };
    members.set(&Default::default()).await.unwrap();

    // A restore leaves a writer's znode at another version than it knows.
    raw.set_data(&paths("writers").await[0], &[], None).await.unwrap();
    assert!(is_rewritten("restored").await);

    members.set(&Default::default()).await.unwrap();
    raw.delete(&paths("objects").await.into_iter().max().unwrap(), None).await.unwrap();
    eventually("the loss is reported", async || matches!(members.get(), Err(Error::Encoding(_))))
        .await;
    assert!(is_rewritten("no folder").await);

    members.delete().await.unwrap();
    let [lost] = &paths("objects").await[..] else {
        panic!("the lost folder alone should be left")
    };
    assert_eq!(raw.get_data(lost).await.unwrap().0, b"ended", "a rival's repair must meet it");
    raw.delete(lost, None).await.unwrap();
    raw.delete("/thrift-cache/groups/damage/objects", None).await.unwrap();
    assert!(is_rewritten("no parent").await);
}

async fn the_sweep_frees_only_what_nobody_will_read(url: &str, raw: &Client) {
    let objects = "/thrift-cache/groups/sweep/objects";
    let group = Group::connect(url, "sweep").await.unwrap();
    let stored = async |name| {
        let object = group.open::<u64>(name, Layout::value(Json)).await.unwrap();
        object.set(&1).await.unwrap();
        object
    };
    stored("live").await;
    stored("expired").await.set_with_ttl(&1, ms(1)).await.unwrap();
    stored("headless").await;
    raw.delete(&format!("{objects}/headless"), None).await.unwrap();
    stored("unreadable").await;
    raw.set_data(&format!("{objects}/unreadable"), &[9; 40], None).await.unwrap();
    let mended = stored("mended").await;
    raw.set_data(&format!("{objects}/mended"), b"damage", None).await.unwrap();
    eventually("the damage is reported", async || mended.get().is_err()).await;
    mended.set(&2).await.unwrap();

    let sweeper = Group::connect(url, "sweep").await.unwrap();
    eventually("a head and one folder are left of each that lasts", async || {
        let names = raw.list_children(objects).await.unwrap();
        let mut owners: Vec<_> = names.iter().filter_map(|name| name.split('.').next()).collect();
        owners.sort_unstable();
        owners == ["live", "live", "mended", "mended", "unreadable", "unreadable"]
    })
    .await;
    for (name, value) in [("live", 1), ("mended", 2)] {
        let object = sweeper.open::<u64>(name, Layout::value(Json)).await.unwrap();
        assert_eq!(object.get(), Ok(Some(Arc::new(value))));
    }
}

async fn credentials_guard_a_chroot(ensemble: &Ensemble) {
    let url = |login: &str| format!("zookeeper://{login}{}/private/app", ensemble.hosts());
    let [a, b] = two(&url("app:right@"), "guarded").await;
    a.open::<u64>("n", Layout::value(Json)).await.unwrap().set(&1).await.unwrap();
    assert_eq!(b.list("").await.unwrap(), ["n"]);
    assert!(
        Group::connect(&ensemble.url(), "guarded")
            .await
            .unwrap()
            .list("")
            .await
            .unwrap()
            .is_empty()
    );
    for login in ["app:hunter2@", ""] {
        let error = Group::connect(&url(login), "guarded").await.unwrap_err();
        assert!(matches!(&error, Error::Setting(why) if !why.contains("hunter2")), "{error}");
    }
}
