//! Tower and Volo middleware that caches Thrift RPC results and never serves a stale one.

mod builder;
mod cache;
mod clock;
mod engine;
mod error;
mod key;
mod layer;
pub mod limits;
mod policy;
mod stats;
mod store;
mod wire;

pub use deadpool_redis;

pub use crate::{
    builder::CacheBuilder,
    cache::Cache,
    engine::{
        Control, EntryReport, Freshness, LocalTier, MethodUsage, Report, Source, Validity,
        in_current_call,
    },
    error::{Error, ErrorKind},
    key::{ADDRESS, CALLEE_TAGS, Call, Key, KeyExtractor, WithHeaders, WithoutFields},
    layer::{
        CacheLayer, CacheService, InvalidateLayer, InvalidateService, Reading, Request,
        ResponseFuture, Role, Serving, Standalone, VoloService,
    },
    policy::{Policy, PolicyBuilder, ReadRule, Scope, Storage, WriteRule},
    stats::{Counts, MethodStats, Reason, Side, Stats},
    store::LedgerStats,
    wire::Value,
};
