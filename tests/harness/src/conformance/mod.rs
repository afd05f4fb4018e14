//! One suite that every back end passes. Each case has a namespace of its own.

mod fetches;
mod invalidation;
mod rollouts;
mod writes;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::join_all};
use thrift_cache::{Cache, CacheBuilder, Freshness, Policy};
use tokio::sync::OnceCell;

use crate::fixture::{Origin, Stack};

/// What the caches of one namespace have in common.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// Entries and the ledger, so that each stands for a process.
    Everything,
    /// The ledger alone. Each fills its own local tier, so the cases in [`NEED_SHARED_ENTRIES`]
    /// do not apply.
    Ledger,
    /// Nothing, so the case gets clones of one cache.
    Nothing,
}

/// The cases that test the shared store itself, each with what it needs.
pub const NEED_SHARED_ENTRIES: [(&str, &str); 3] = [
    ("callers_in_every_process_share_one_fetch", "claims"),
    ("waiters_do_not_queue_behind_a_failing_fetch", "claims"),
    ("invalidating_a_method_frees_its_entries", "the index"),
];

/// The cases whose steps must fit into a hold, a TTL or a caller's patience. They run before the
/// others, which can keep the suite's one thread for seconds on a busy machine.
const HAVE_A_DEADLINE: [&str; 5] = [
    "a_ttl_is_kept_to_the_millisecond_in_both_tiers",
    "a_cancelled_write_leaves_nothing_stale_when_it_commits_late",
    "only_a_named_exception_releases_a_hold_at_once",
    "callers_in_every_process_share_one_fetch",
    "waiters_do_not_queue_behind_a_failing_fetch",
];

type Store = dyn Fn(CacheBuilder) -> CacheBuilder + Send + Sync;

/// One case's namespace.
pub struct World {
    namespace: String,
    store: Arc<Store>,
    sharing: Sharing,
    only: OnceCell<Cache>,
}

/// A server and a client of it, as two processes.
pub struct Pair {
    pub origin: Origin,
    pub server: Stack,
    pub client: Stack,
    pub server_cache: Cache,
    pub client_cache: Cache,
}

impl World {
    /// `store` chooses the back end.
    pub fn new(
        namespace: &str,
        sharing: Sharing,
        store: impl Fn(CacheBuilder) -> CacheBuilder + Send + Sync + 'static,
    ) -> Self {
        Self { namespace: namespace.into(), store: Arc::new(store), sharing, only: OnceCell::new() }
    }

    pub fn in_memory() -> Self {
        Self::new("test", Sharing::Nothing, CacheBuilder::in_memory)
    }

    pub fn on_redis(url: String) -> Self {
        Self::new("test", Sharing::Everything, move |cache| cache.redis(&url))
    }

    /// One more process, once it is ready to cache.
    pub async fn process(&self) -> Cache {
        self.process_with(|cache| cache).await
    }

    pub async fn process_with(&self, settings: impl FnOnce(CacheBuilder) -> CacheBuilder) -> Cache {
        // Cases count calls exactly, so a busy machine must not pass for an outage.
        let builder =
            (self.store)(Cache::builder(&self.namespace)).store_timeout(Duration::from_secs(5));
        let start = async {
            let cache = settings(builder).connect().await.unwrap();
            cache.ready().await;
            cache
        };
        match self.sharing {
            Sharing::Nothing => self.only.get_or_init(|| start).await.clone(),
            _ => start.await,
        }
    }

    pub async fn pair(&self, policy: &Policy) -> Pair {
        self.pair_with(policy, Origin::default(), Freshness::Strict).await
    }

    pub async fn pair_with(&self, policy: &Policy, origin: Origin, freshness: Freshness) -> Pair {
        let server_cache = self.process_with(|cache| cache.freshness(freshness)).await;
        let client_cache = self.process_with(|cache| cache.freshness(freshness)).await;
        let server = Stack::server(&server_cache, policy, &origin);
        Pair {
            client: server.client(&client_cache, policy),
            origin,
            server,
            server_cache,
            client_cache,
        }
    }
}

/// Runs every case, many at once, and panics with the names of those that fail.
pub async fn run(
    sharing: Sharing,
    store: impl Fn(CacheBuilder) -> CacheBuilder + Send + Sync + 'static,
) {
    let store: Arc<Store> = Arc::new(store);
    macro_rules! cases {
        ($($module:ident::{$($case:ident),* $(,)?}),* $(,)?) => {
            vec![$($({
                let name = stringify!($case);
                let world = World { namespace: name.into(), store: store.clone(), sharing, only: OnceCell::new() };
                (name, $module::$case(world).boxed_local())
            }),*),*]
        };
    }
    let mut cases = cases![
        invalidation::{
            a_miss_is_followed_by_hits_in_each_tier,
            each_kind_of_scope_invalidates_what_it_names_and_no_more,
            a_process_that_starts_after_an_invalidation_misses,
            a_write_invalidates_keys_and_tags_from_its_result,
            a_ttl_is_kept_to_the_millisecond_in_both_tiers,
            invalidating_a_method_frees_its_entries,
        },
        writes::{
            a_write_is_seen_by_every_later_read,
            an_eventual_write_is_seen_by_its_caller_and_soon_by_all,
            nothing_is_stored_while_a_write_runs_however_long,
            a_cancelled_write_leaves_nothing_stale_when_it_commits_late,
            only_a_named_exception_releases_a_hold_at_once,
            a_tag_from_a_result_is_not_admitted_during_a_write_to_it,
        },
        fetches::{
            a_paused_fetch_never_outlives_a_write,
            callers_in_every_process_share_one_fetch,
            a_cancelled_fetch_is_passed_on,
            waiters_do_not_queue_behind_a_failing_fetch,
            callers_share_the_next_fetch_while_nothing_is_admitted,
            errors_and_exceptions_are_not_stored,
        },
        rollouts::{
            a_method_is_not_cached_while_servers_differ,
            a_new_policy_never_meets_the_old_ones_entries,
            a_header_that_is_no_longer_ignored_leaves_no_entry,
            the_switch_turns_a_method_off_and_on,
        },
    ];
    if sharing == Sharing::Ledger {
        for (name, need) in NEED_SHARED_ENTRIES {
            let case = cases.iter().position(|(case, _)| *case == name).expect("a case's name");
            drop(cases.remove(case));
            println!("{name} does not apply: it needs {need}");
        }
    }
    let mut failed = Vec::new();
    let first: Vec<_> = cases.extract_if(.., |(name, _)| HAVE_A_DEADLINE.contains(name)).collect();
    for wave in [first, cases] {
        let outcomes = join_all(wave.into_iter().map(|(name, case)| async move {
            let case = AssertUnwindSafe(case).catch_unwind();
            let outcome = tokio::time::timeout(Duration::from_secs(120), case).await;
            (!matches!(outcome, Ok(Ok(())))).then_some(name)
        }));
        failed.extend(outcomes.await.into_iter().flatten());
    }
    assert!(failed.is_empty(), "these cases failed: {failed:#?}");
}
