//! The synchronous start of every call. A local hit ends here, with no allocation.

use std::{any::TypeId, cell::Cell, sync::Arc};

use bytes::BytesMut;
use smallvec::SmallVec;
use tracing::Instrument;
use volo_thrift::EntryMessage;

use super::{
    binding::{Binding, Duty, ReadRoute, Route},
    context::{Context, Source, acknowledge_control},
    lookup::Lookup,
    upstream::{CONTROL_HEADER, Hints, KEY_HEADER, Order, Payload, Upstream},
    write::WriteJob,
};
use crate::{
    Error, Reason,
    clock::Moment,
    engine::{freshness::Verdict, local::LocalKey},
    key::{ADDRESS, Call, EntryId, Header, KeyBytes, is_tracing, push_part},
    limits::MAX_REQUEST_BYTES,
    stats::Passed,
    wire::{self, Protocol, Value},
};

/// A call, as an adapter describes it.
pub(crate) struct Inbound<'a, A> {
    pub method: &'a str,
    /// The arguments struct: a generated type, or `Bytes` in `protocol`.
    pub args: &'a A,
    /// Binary for a generated type, whatever the transport speaks.
    pub protocol: Protocol,
    pub headers: &'a [Header<'a>],
    /// The address that a client sends all its calls to, if it has one.
    pub target: &'a [u8],
    /// The adapter's own reason not to cache the call. A write invalidates regardless.
    pub veto: Option<Reason>,
}

pub(crate) enum Plan<V> {
    Hit(V),
    /// Call the service as if the layer were not there.
    Pass,
    Run(Job),
}

/// The asynchronous rest of a call.
pub(crate) struct Job(Box<Task>);

enum Task {
    Read(Lookup),
    Write(WriteJob),
    /// A bypass that the server or the caller must hear of.
    Bypass(Hints, Context),
}

impl<V> From<Task> for Plan<V> {
    fn from(task: Task) -> Self {
        Self::Run(Job(Box::new(task)))
    }
}

pub(crate) enum Failure<E> {
    Service(E),
    /// Only a write, and only in a layer that invalidates, fails in this way.
    Cache(Error),
}

impl Job {
    pub async fn run<U: Upstream>(self, upstream: U) -> Result<U::Value, Failure<U::Error>> {
        match *self.0 {
            Task::Read(lookup) => {
                let span =
                    tracing::debug_span!("thrift_cache.read", method = %lookup.read().method);
                lookup.run(upstream).instrument(span).await.map_err(Failure::Service)
            }
            Task::Write(write) => {
                Box::pin(write.run(upstream).instrument(tracing::debug_span!("thrift_cache.write")))
                    .await
            }
            Task::Bypass(hints, context) => {
                let value = Box::pin(upstream.call(hints)).await.map_err(Failure::Service)?;
                context.report(Source::Service, false);
                Ok(value)
            }
        }
    }
}

/// A thread's buffers. They are taken out while in use, in case an extractor calls the cache.
#[derive(Default)]
struct Scratch {
    encoded: BytesMut,
    args: Vec<u8>,
    key: Vec<u8>,
}

impl Scratch {
    #[inline]
    fn with<T>(using: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static IDLE: Cell<Option<Box<Scratch>>> = const { Cell::new(None) });
        let mut scratch = IDLE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let result = using(&mut scratch);
        if scratch.encoded.capacity().max(scratch.key.capacity()) <= 2 * MAX_REQUEST_BYTES {
            scratch.encoded.clear();
            scratch.args.clear();
            scratch.key.clear();
            let _ = IDLE.try_with(|idle| idle.set(Some(scratch)));
        }
        result
    }

    #[inline]
    fn read_args<A: EntryMessage>(
        &mut self,
        call: &Inbound<'_, A>,
        limit: usize,
    ) -> Result<(), Reason> {
        wire::encode(call.args, &mut self.encoded)?;
        if self.encoded.len() > limit {
            return Err(Reason::RequestTooLarge);
        }
        Ok(wire::canonicalize(&self.encoded, call.protocol, &mut self.args)?)
    }
}

/// What the caller's own layer said in headers.
#[derive(Default)]
struct Told {
    key: Option<EntryId>,
    order: Option<Order>,
}

impl Binding {
    #[inline]
    pub fn plan<A: EntryMessage, V: Payload>(self: &Arc<Self>, call: &Inbound<'_, A>) -> Plan<V> {
        match self.routes.get(call.method) {
            Some(&Route::Read(route)) => {
                Scratch::with(|scratch| self.plan_read(route, call, scratch))
                    .unwrap_or_else(|reason| self.bypass(&self.reads[route], reason))
            }
            Some(&Route::Write(route)) => Task::Write(self.plan_write(route, call)).into(),
            None => {
                self.unlisted.passed(Passed::Bypass, Reason::Unlisted);
                Plan::Pass
            }
        }
    }

    #[inline(never)]
    fn plan_write<A: EntryMessage>(
        self: &Arc<Self>,
        route: usize,
        call: &Inbound<'_, A>,
    ) -> WriteJob {
        Scratch::with(|scratch| {
            let readable = self.is_last() && scratch.read_args(call, usize::MAX).is_ok();
            WriteJob::new(
                self.clone(),
                route,
                call.protocol,
                readable.then(|| Value::of_struct(&scratch.args)),
            )
        })
    }

    #[inline]
    fn plan_read<A: EntryMessage, V: Payload>(
        self: &Arc<Self>,
        index: usize,
        call: &Inbound<'_, A>,
        scratch: &mut Scratch,
    ) -> Result<Plan<V>, Reason> {
        let (engine, route) = (&self.engine, &self.reads[index]);
        let (read, rule) = (&route.read, &route.read.rule);
        if let Some(reason) = call.veto {
            return Err(reason);
        }
        let mut told = if call.headers.is_empty() {
            Told::default()
        } else {
            self.screen(route, call.headers)?
        };
        let has_context = Context::is_set();
        if has_context {
            told.order = told.order.or(Context::current().order());
        }
        if told.order == Some(Order::Bypass) {
            return Err(Reason::Requested);
        }
        if rule.shadow && !self.is_last() {
            return Err(Reason::Shadow);
        }
        if engine.backlog.is_overdue() {
            return Err(Reason::InvalidationPending);
        }

        let trusts = self.duty == Duty::Serve { trusts_keys: true }
            && call.protocol == Protocol::Binary
            && !rule.shadow;
        let trusted = told.key.filter(|_| trusts);
        let needs_args = self.fills() && !read.tags.0.is_empty();
        if trusted.is_none() || needs_args {
            scratch.read_args(call, MAX_REQUEST_BYTES)?;
        }
        let Scratch { args, key, .. } = scratch;
        let identity = match trusted {
            Some(id) => {
                key.extend_from_slice(&id.to_bytes());
                0
            }
            None => self.write_key(route, call, args, key)?,
        };

        let verify = told.order == Some(Order::Verify)
            || (rule.verify > 0.0 && fastrand::f64() < rule.verify);
        let uses_mirror = self.uses_mirror();
        if uses_mirror {
            engine.reader.touch();
        }
        let is_told = told.order.is_some() || told.key.is_some();
        let plain = uses_mirror && !has_context && !verify && !rule.shadow && !is_told;
        if plain
            && let Some(kept) = engine.settings.local.get(LocalKey {
                cache: engine.id,
                kind: TypeId::of::<V>(),
                bytes: key,
            })
            && let now = Moment::now()
            && now < kept.quiet_until.get()
            && let Verdict::Fresh(clock, _) = engine.reader.judge(now, kept.stamp(), kept.scopes())
            && let Some(value) = kept.value.downcast_ref::<V>()
        {
            kept.confirmed_at(clock);
            route.counters.local_hit();
            return Ok(Plan::Hit(value.clone()));
        }

        if let Some(reason) = self.member.bars(read.method_scope) {
            return Err(reason);
        }
        Ok(Task::Read(Lookup {
            binding: self.clone(),
            route: index,
            key: KeyBytes { bytes: SmallVec::from_slice(key), identity },
            id: trusted.map_or_else(Default::default, Into::into),
            client_key: told.key,
            args: SmallVec::from_slice(if needs_args { args } else { &[] }),
            protocol: call.protocol,
            refresh: told.order == Some(Order::Refresh),
            verify,
            context: if has_context { Context::current() } else { Context::default() },
        })
        .into())
    }

    /// Writes the call's key, and returns where its identity ends.
    #[inline]
    fn write_key<A>(
        &self,
        route: &ReadRoute,
        call: &Inbound<'_, A>,
        args: &[u8],
        key: &mut Vec<u8>,
    ) -> Result<usize, Reason> {
        let read = &route.read;
        read.push_identity(&Call::new(call.method, args, call.headers), key)
            .map_err(|_| Reason::Declined)?;
        let identity = key.len();
        if !call.headers.is_empty() {
            read.push_headers(call.headers, key);
        }
        if call.protocol == Protocol::Compact {
            key.push(b'c');
        }
        if self.duty == Duty::Standalone {
            key.extend_from_slice(&self.schema_suffix);
            // No server has vouched that two addresses serve the same data.
            if !call.target.is_empty() && !self.ignores(ADDRESS) {
                key.push(b'a');
                push_part(key, call.target);
            }
        }
        if read.rule.shadow {
            key.push(b's');
        }
        if key.len() > MAX_REQUEST_BYTES { Err(Reason::RequestTooLarge) } else { Ok(identity) }
    }

    fn ignores(&self, header: &str) -> bool {
        self.policy.0.ignored_headers.iter().any(|name| name.eq_ignore_ascii_case(header))
    }

    /// Picks out our own headers, and refuses a call with one that might change its result.
    fn screen(&self, route: &ReadRoute, headers: &[Header<'_>]) -> Result<Told, Reason> {
        let mut told = Told::default();
        for header in headers {
            if header.is(KEY_HEADER) {
                told.key = EntryId::from_header(header.value).filter(|_| self.serves());
            } else if header.is(CONTROL_HEADER) {
                // An order of a later version may be anything, and a bypass is always safe.
                told.order = Some(
                    str::from_utf8(header.value)
                        .ok()
                        .and_then(|order| order.parse().ok())
                        .unwrap_or(Order::Bypass),
                );
            } else if !route.read.varies_on(header)
                && !is_tracing(header.name)
                && !self.ignores(header.name)
            {
                let name: String = header.name.chars().take(100).collect();
                if self.should_warn(&name) {
                    tracing::warn!(
                        service = self.policy.service(),
                        method = %route.read.method,
                        header = ?name,
                        "calls with this header bypass the cache; vary on it if it changes the \
                         result, or name it in `PolicyBuilder::ignore_header`"
                    );
                }
                return Err(if header.name.starts_with(':') {
                    Reason::Routed
                } else {
                    Reason::Header
                });
            }
        }
        Ok(told)
    }

    #[cold]
    fn bypass<V>(&self, route: &ReadRoute, reason: Reason) -> Plan<V> {
        route.counters.passed(Passed::Bypass, reason);
        let context = Context::current();
        if let Some(trace) = &context.trace {
            trace.spoil(Reason::DependencyUnscoped);
        }
        if self.is_last() {
            acknowledge_control();
        }
        // The server cannot see that a call went out of its way, nor that its caller's own
        // write is still unrecorded.
        let unseen =
            matches!(reason, Reason::Requested | Reason::Routed | Reason::InvalidationPending);
        let order = unseen.then_some(Order::Bypass).or(context.order()).filter(|_| !self.serves());
        match order.is_some() || context.controlled.is_some() {
            true => Task::Bypass(Hints { key: None, order }, context).into(),
            false => Plan::Pass,
        }
    }
}
