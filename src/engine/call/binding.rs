//! A policy as one layer applies it.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use super::{
    flight::Flights,
    routes::{Route, Routes},
    unfilled::Unfilled,
};
use crate::{
    Freshness, Policy, Side,
    engine::{Running, freshness::Member, local::LocalKey},
    key::{ScopeId, push_part},
    policy::{Read, Terms, Write},
    stats::Counters,
};

/// How many distinct header names a layer warns about.
const WARNINGS: usize = 64;

/// What a layer does beside looking results up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    /// Nothing: the server stores and invalidates.
    Read,
    /// A client that stores and invalidates.
    Standalone,
    /// A server. It may take the client's word for the key.
    Serve { trusts_keys: bool },
}

impl Duty {
    pub fn serves(self) -> bool {
        matches!(self, Self::Serve { .. })
    }
}

pub(crate) struct Binding {
    pub(super) engine: Arc<Running>,
    pub(super) policy: Policy,
    pub(super) duty: Duty,
    pub(super) member: Arc<Member>,
    pub(super) reads: Vec<ReadRoute>,
    pub(super) writes: Vec<WriteRoute>,
    pub(super) routes: Routes,
    pub(super) unlisted: Arc<Counters>,
    /// Ends the keys of results that a typed client re-encoded.
    pub(super) schema_suffix: Vec<u8>,
    pub(super) flights: Flights,
    warned_of: Mutex<HashSet<String>>,
}

pub(super) struct ReadRoute {
    pub read: Arc<Read>,
    pub number: u64,
    /// Neither its rule nor the duty changes its keys, or asks for work on a hit.
    pub is_ordinary: bool,
    pub counters: Arc<Counters>,
    pub unfilled: Unfilled,
}

impl ReadRoute {
    pub fn local_key<'a>(&self, key: &'a [u8], identity: usize) -> LocalKey<'a> {
        let (identity, variant) = key.split_at(identity);
        // The arguments follow the service, the method and their own length.
        let args = identity.get(self.read.key_start.len() + 4..).unwrap_or_default();
        LocalKey { method: self.number, args, variant }
    }
}

pub(super) struct WriteRoute {
    pub method: String,
    pub write: Arc<Write>,
    /// Held when the write declares nothing beforehand. No entry has it.
    pub own_scope: ScopeId,
    pub counters: Arc<Counters>,
}

impl Binding {
    pub fn new(engine: &Arc<Running>, policy: &Policy, duty: Duty) -> Arc<Self> {
        let rules = &policy.0;
        let side = if duty.serves() { Side::Server } else { Side::Client };
        let counters = |method: &str| engine.counters.counters(&rules.service, method, side);
        let reads = rules.reads.iter().map(|(method, read)| ReadRoute {
            read: read.clone(),
            number: engine.method_numbers.of(&read.key_start),
            is_ordinary: read.rule.extractor.is_none()
                && !read.rule.shadow
                && read.rule.verify == 0.0
                && duty != Duty::Standalone,
            counters: counters(method),
            unfilled: Unfilled::default(),
        });
        let writes = rules.writes.iter().map(|(method, write)| WriteRoute {
            method: method.clone(),
            write: write.clone(),
            own_scope: ScopeId::method(&rules.service, method),
            counters: counters(method),
        });
        let read_routes = rules.reads.keys().zip((0..).map(Route::Read));
        let routes = read_routes.chain(rules.writes.keys().zip((0..).map(Route::Write)));

        let mut schema_suffix = Vec::new();
        if duty == Duty::Standalone {
            let schema = rules.schema.clone().unwrap_or_else(|| {
                tracing::warn!(
                    service = rules.service,
                    "the policy has no schema, so this process shares no results with others; \
                     load it from the IDL or call `PolicyBuilder::schema`"
                );
                format!("private {:x}", engine.id)
            });
            schema_suffix.push(b'v');
            push_part(&mut schema_suffix, schema.as_bytes());
        }
        if side == Side::Client && !rules.reads.is_empty() {
            engine.reader.touch();
        }
        let terms = Terms::of(rules, engine.settings.freshness == Freshness::Eventual);
        Arc::new(Self {
            engine: engine.clone(),
            policy: policy.clone(),
            duty,
            member: engine.roster.join(terms, duty, engine.entries.is_shared()),
            reads: reads.collect(),
            writes: writes.collect(),
            routes: Routes::new(routes),
            unlisted: counters("*"),
            schema_suffix,
            flights: Flights::default(),
            warned_of: Mutex::default(),
        })
    }

    /// The same cache and policy with another duty.
    pub fn with_duty(&self, duty: Duty) -> Arc<Self> {
        Self::new(&self.engine, &self.policy, duty)
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn duty(&self) -> Duty {
        self.duty
    }

    pub fn serves(&self) -> bool {
        self.duty.serves()
    }

    /// Whether this is the last layer before the handler, and so the one that invalidates.
    pub(super) fn is_last(&self) -> bool {
        self.duty != Duty::Read
    }

    /// With no shared entries, nobody else can store a result for this process.
    pub(super) fn fills(&self) -> bool {
        self.is_last() || !self.engine.entries.is_shared()
    }

    /// A server asks the ledger about every hit while writes do not wait for readers. Its caller
    /// may have just written through another server, and is promised its own write.
    #[inline]
    pub(super) fn uses_mirror(&self) -> bool {
        !(self.serves() && self.engine.is_eventual())
    }

    /// True the first time for each `subject`, up to a bound.
    pub(super) fn should_warn(&self, subject: &str) -> bool {
        let mut warned = self.warned_of.lock();
        warned.len() < WARNINGS && !warned.contains(subject) && warned.insert(subject.to_owned())
    }
}
