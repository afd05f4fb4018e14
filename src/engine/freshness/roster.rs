//! Which policies are live in the namespace, and so which methods may be cached.
//!
//! Every process that fills or writes announces its policy. On each change of the roster it
//! first invalidates the methods whose rules differ between any two known policies, and only
//! then fills or writes again. Every stamp and every receipt carries the roster's version, so
//! no call can act on an outdated view.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::{
    Error, Reason,
    clock::{Moment, SharedMoment},
    engine::{Duty, Engine},
    key::ScopeId,
    policy::Terms,
    store::{ANNOUNCEMENT, Announcement, HOLD, Head, LEASE, Listing, Switch},
};

const HEARTBEAT: Duration = Duration::from_millis(750);

/// One layer's place on the roster, which it keeps for as long as it exists.
pub(crate) struct Member {
    terms: Terms,
    /// Absent for a layer that only reads.
    listing: Option<Listing>,
    /// A server's listing while its process also has a client, whose results its own may be built
    /// from. Present only where entries are not shared.
    nesting_listing: Option<Listing>,
    duty: Duty,
    /// Absent until a round has announced this member.
    view: ArcSwapOption<View>,
}

/// One version of the roster, with what it requires already done.
#[derive(Default)]
struct View {
    /// The epoch and the version.
    of: (u64, u64),
    contested: BTreeSet<ScopeId>,
    /// A live policy is of a format that this build cannot read.
    all_contested: bool,
    off: BTreeSet<ScopeId>,
    /// Methods that only their server can cache, since only it learns all their scopes.
    nested: BTreeSet<ScopeId>,
    methods: BTreeSet<(String, String)>,
}

impl View {
    fn bars(&self, method: ScopeId) -> Option<Reason> {
        if self.off.contains(&method) {
            return Some(Reason::SwitchedOff);
        }
        (self.all_contested || self.contested.contains(&method)).then_some(Reason::PolicyDiffers)
    }
}

fn listing(terms: &Terms) -> Listing {
    let terms = serde_json::to_vec(terms).unwrap_or_default();
    Listing { id: ScopeId::tag(&terms).0, terms }
}

fn version(head: Head) -> (u64, u64) {
    (head.stamp.epoch, head.roster)
}

impl Member {
    /// Why the method is not cached, as far as this process has heard.
    pub fn bars(&self, method: ScopeId) -> Option<Reason> {
        self.barred_by(self.view.load().as_ref()?, method)
    }

    fn barred_by(&self, view: &View, method: ScopeId) -> Option<Reason> {
        let is_blind = self.duty == Duty::Read && view.nested.contains(&method);
        view.bars(method).or(is_blind.then_some(Reason::DependencyUnscoped))
    }

    /// Whether a fetch stamped at `head` may be stored; `None` if the view is of another version.
    pub fn permits(&self, method: ScopeId, head: Head) -> Option<Result<(), Reason>> {
        let view = self.view.load();
        let view = view.as_ref().filter(|view| view.of == version(head))?;
        Some(self.barred_by(view, method).map_or(Ok(()), Err))
    }

    fn has_seen(&self, head: Head) -> bool {
        self.view
            .load()
            .as_ref()
            .is_some_and(|view| view.of.0 == head.stamp.epoch && view.of.1 >= head.roster)
    }
}

#[derive(Default)]
pub(crate) struct Roster {
    members: Mutex<Vec<Weak<Member>>>,
    view: ArcSwap<View>,
    eventual_writers: AtomicBool,
    /// When the last announcement that the ledger took was sent.
    announced: SharedMoment,
    /// Callers that wait for the next round to end.
    waiting: Mutex<Vec<oneshot::Sender<Result<(), Error>>>>,
    work: Notify,
}

impl Roster {
    pub fn join(&self, terms: Terms, duty: Duty, entries_are_shared: bool) -> Arc<Member> {
        let may_nest = duty.serves() && !entries_are_shared;
        let member = Arc::new(Member {
            listing: (duty != Duty::Read || !entries_are_shared).then(|| listing(&terms)),
            nesting_listing: may_nest.then(|| listing(&terms.nesting())),
            terms,
            duty,
            view: ArcSwapOption::empty(),
        });
        let mut members = self.members.lock();
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(&member));
        self.work.notify_one();
        member
    }

    /// Starts a round if `head` shows a change.
    pub fn notice(&self, head: Head) {
        if self.view.load().of != version(head) {
            self.work.notify_one();
        }
    }

    /// This process's policies count as live at least until then.
    pub fn live_until(&self) -> Moment {
        self.announced.get() + ANNOUNCEMENT
    }

    pub fn has_eventual_writers(&self) -> bool {
        self.eventual_writers.load(SeqCst)
    }

    pub fn is_on(&self, method: ScopeId) -> bool {
        !self.view.load().off.contains(&method)
    }

    /// Every cached method of every known policy, behind its service.
    pub fn methods(&self) -> Vec<(String, String)> {
        self.view.load().methods.iter().cloned().collect()
    }

    /// The methods that this process stores results of.
    pub fn filled_methods(&self) -> BTreeSet<ScopeId> {
        let members = self.members();
        let terms =
            members.iter().filter(|member| member.listing.is_some()).map(|member| &member.terms);
        terms.flat_map(Terms::method_scopes).collect()
    }

    fn members(&self) -> Vec<Arc<Member>> {
        self.members.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

/// What one round leaves for the next.
#[derive(Default)]
struct Memory {
    /// Outlives the ledger, so that losing Redis does not turn a method back on.
    switches: HashMap<ScopeId, Switch>,
    forget: Vec<u64>,
    /// A head and when it arrived.
    seen: Option<(Head, Moment)>,
}

impl Engine {
    /// Returns once `member` has done what the roster at `head` requires.
    pub(in crate::engine) async fn settle(&self, member: &Member, head: Head) -> Result<(), Error> {
        if member.has_seen(head) { Ok(()) } else { self.refresh_roster().await }
    }

    pub async fn refresh_roster(&self) -> Result<(), Error> {
        let (done, round) = oneshot::channel();
        self.roster.waiting.lock().push(done);
        self.roster.work.notify_one();
        round.await.unwrap_or_else(|_| Err(Error::store("the cache has stopped")))
    }

    pub(in crate::engine) async fn follow_roster(self: &Arc<Self>) {
        let mut memory = Memory::default();
        loop {
            let asked = tokio::time::timeout(HEARTBEAT, self.roster.work.notified()).await.is_ok();
            // Waiters are taken before members, so that each waiter's member is in its round.
            let waiting = std::mem::take(&mut *self.roster.waiting.lock());
            let members = self.roster.members();
            if asked || !waiting.is_empty() || members.iter().any(|member| member.listing.is_some())
            {
                let result = self.round(&members, &mut memory).await;
                waiting.into_iter().for_each(|done| drop(done.send(result.clone())));
            }
        }
    }

    async fn round(
        self: &Arc<Self>,
        members: &[Arc<Member>],
        memory: &mut Memory,
    ) -> Result<(), Error> {
        let has_client =
            members.iter().any(|member| !member.duty.serves() && !member.terms.reads.is_empty());
        let announced = || {
            members.iter().filter_map(|member| {
                let nesting = member.nesting_listing.as_ref().filter(|_| has_client);
                Some((nesting.or(member.listing.as_ref())?, member))
            })
        };
        let policies: BTreeMap<_, _> =
            announced().map(|(listing, _)| (listing.id, listing.clone())).collect();
        let earlier = self.roster.view.load_full();
        let announcement = Announcement {
            policies: policies.into_values().collect(),
            retention_ms: announced()
                .map(|(_, member)| member.terms.retention_ms)
                .max()
                .unwrap_or(0),
            switches: memory.switches.values().copied().collect(),
            forget: std::mem::take(&mut memory.forget),
            known: members.iter().all(|member| member.view.load().is_some()).then_some(earlier.of),
        };
        let sent = Moment::now();
        let (head, roster) = self.ledger.announce(&announcement).await?;
        self.roster.announced.set(sent);
        if let Some((seen, _)) = memory.seen.take_if(|(_, arrived)| arrived.elapsed() > LEASE * 25)
        {
            let _ = self.ledger.evict(seen).await;
        }
        memory.seen.get_or_insert((head, Moment::now()));
        let Some(roster) = roster else { return Ok(()) };
        memory.switches.extend(roster.switches.iter().map(|switch| (switch.method, *switch)));

        let read = |listings: &[Listing]| -> Vec<(u64, Option<Terms>)> {
            listings
                .iter()
                .map(|listing| (listing.id, serde_json::from_slice(&listing.terms).ok()))
                .collect()
        };
        let (live, retired) = (read(&roster.live), read(&roster.retired));
        let live_terms: Vec<_> = live.iter().filter_map(|(_, terms)| terms.as_ref()).collect();
        let all_terms: Vec<_> =
            live.iter().chain(&retired).filter_map(|(_, terms)| terms.as_ref()).collect();
        // A retired server may only be cut off from the ledger, and still be answering.
        let nesting = all_terms.iter().filter(|terms| terms.nests);
        let nested: BTreeSet<_> = nesting.flat_map(|terms| terms.method_scopes()).collect();
        if announced().next().is_some() {
            let mut suspect: Vec<_> = Terms::contested(&all_terms).into_iter().collect();
            suspect.extend(nested.iter().filter(|method| {
                earlier.of.0 != head.stamp.epoch || !earlier.nested.contains(method)
            }));
            suspect.extend(
                (all_terms.len() < live.len() + retired.len()).then_some(ScopeId::NAMESPACE),
            );
            if let Some(receipt) = self.record(&suspect).await? {
                self.await_readers(receipt).await;
            }
            let replaced = |old: &Terms| {
                announced()
                    .any(|(_, own)| own.terms.service == old.service && own.duty != Duty::Read)
            };
            let done_with = retired.iter().filter(|(_, terms)| terms.as_ref().is_none_or(replaced));
            memory.forget = done_with.map(|(id, _)| *id).collect();
        }

        let methods = all_terms.iter().flat_map(|terms| {
            terms.reads.keys().map(|method| (terms.service.clone(), method.clone()))
        });
        let view = Arc::new(View {
            of: version(head),
            contested: Terms::contested(&live_terms),
            all_contested: live_terms.len() < live.len(),
            off: roster
                .switches
                .iter()
                .filter(|switch| !switch.on)
                .map(|switch| switch.method)
                .collect(),
            nested,
            methods: methods.collect(),
        });
        self.report_changes(&earlier, &view).await;
        self.roster.eventual_writers.store(live_terms.iter().any(|terms| terms.eventual), SeqCst);
        self.roster.view.store(view.clone());
        members.iter().for_each(|member| member.view.store(Some(view.clone())));
        Ok(())
    }

    async fn report_changes(&self, earlier: &View, view: &View) {
        let namespace = &self.settings.namespace;
        if earlier.of.0 != view.of.0
            && self.ledger.probe(&[ScopeId::NAMESPACE]).await.is_ok_and(|standing| standing.held)
        {
            tracing::info!(
                namespace,
                "the ledger is new, so nothing is cached for about {HOLD:?}; `Cache::ready` waits for that"
            );
        }
        for (service, method) in &view.methods {
            let scope = ScopeId::method(service, method);
            match (earlier.bars(scope), view.bars(scope)) {
                (None, Some(reason)) => {
                    tracing::info!(namespace, service, method, %reason, "the method is not cached")
                }
                (Some(_), None) => {
                    tracing::info!(namespace, service, method, "the method is cached again")
                }
                _ => {}
            }
        }
    }
}
