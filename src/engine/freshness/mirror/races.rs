//! A call that judges while the mirror is being written, under many schedules.

use std::sync::Arc;

use shuttle::thread;

use super::*;
use crate::store::Head;

const TAG: ScopeId = ScopeId(2);
const SAME_BUCKET: ScopeId = ScopeId(4);
const START: Moment = Moment(1_000_000_000);

fn synced(epoch: u64, from: u64, changes: &[(ScopeId, u64)], head: u64) -> Synced {
    let to = changes.last().map_or(head, |(_, clock)| *clock);
    Synced {
        head: Head { stamp: Stamp { epoch, clock: head }, ..Head::default() },
        floor: 0,
        page: Page { from: Stamp { epoch, clock: from }, to, changes: changes.to_vec() },
        pace: Duration::ZERO,
    }
}

/// Judges an entry that `TAG`'s change has invalidated, while `during` is applied.
fn never_fresh(before: fn() -> Synced, during: fn(&Mirror), now: Moment) {
    let scenario = move || {
        let mirror = Arc::new(Mirror::new());
        mirror.synced(START, &before());
        let writing = mirror.clone();
        let writer = thread::spawn(move || during(&writing));
        for _ in 0..2 {
            let verdict = mirror.judge(now, Stamp { epoch: 1, clock: 1 }, &[TAG]);
            assert!(!matches!(verdict, Verdict::Fresh(..)));
        }
        writer.join().unwrap();
    };
    shuttle::Runner::new(
        shuttle::scheduler::PctScheduler::new_from_seed(1, 4, 5000),
        Default::default(),
    )
    .run(scenario);
}

#[test]
fn a_renewed_lease_is_never_seen_without_its_changes() {
    let renew = |mirror: &Mirror| mirror.synced(START + LEASE, &synced(1, 1, &[(TAG, 2)], 2));
    never_fresh(|| synced(1, 0, &[], 1), renew, START + LEASE);
}

#[test]
fn a_page_that_stops_short_grants_no_lease() {
    let partial =
        |mirror: &Mirror| mirror.synced(START + LEASE, &synced(1, 1, &[(ScopeId(1), 2)], 3));
    never_fresh(|| synced(1, 0, &[], 1), partial, START + LEASE);
}

#[test]
fn clearing_for_a_new_epoch_revives_nothing() {
    let replace = |mirror: &Mirror| mirror.synced(START, &synced(2, 0, &[], 1));
    never_fresh(|| synced(1, 0, &[(TAG, 2)], 2), replace, START);
}

#[test]
fn another_scope_in_the_bucket_hides_no_change() {
    let overwrite = |mirror: &Mirror| mirror.apply(&synced(1, 2, &[(SAME_BUCKET, 3)], 3).page);
    never_fresh(|| synced(1, 0, &[(TAG, 2)], 2), overwrite, START);
}

#[test]
fn an_entry_is_never_confirmed_past_a_change_that_is_being_applied() {
    let scenario = || {
        let mirror = Arc::new(Mirror::new());
        mirror.synced(START, &synced(1, 0, &[], 1));
        let writing = mirror.clone();
        let writer = thread::spawn(move || writing.apply(&synced(1, 1, &[(TAG, 2)], 2).page));
        if let Verdict::Fresh(clock, _) = mirror.judge(START, Stamp { epoch: 1, clock: 0 }, &[TAG])
        {
            assert_eq!(clock, 1);
        }
        writer.join().unwrap();
    };
    shuttle::Runner::new(
        shuttle::scheduler::PctScheduler::new_from_seed(1, 4, 5000),
        Default::default(),
    )
    .run(scenario);
}
