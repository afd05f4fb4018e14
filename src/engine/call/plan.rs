//! The synchronous start of every call. A local hit ends here, with no allocation.

use std::{cell::Cell, sync::Arc};

use bytes::BytesMut;
use smallvec::SmallVec;

use volo_thrift::EntryMessage;

use super::{
    binding::{Binding, Duty, ReadRoute, Route},
    context::{Context, Control, acknowledge_control},
    job::{Job, Task},
    lookup::Lookup,
    upstream::{CONTROL_HEADER, Hints, KEY_HEADER, Order, Payload},
    write::WriteJob,
};
use crate::{
    Reason,
    clock::Moment,
    engine::{Engine, freshness::Verdict, local::LocalKey},
    key::{ADDRESS, Call, EntryId, Header, KeyBytes, is_tracing, push_part},
    limits::MAX_REQUEST_BYTES,
    stats::{Passed, Tier},
    wire::{self, Protocol},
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

/// A thread's buffers. They are taken out while in use, in case an extractor calls the cache.
#[derive(Default)]
struct Scratch {
    encoded: BytesMut,
    args: Vec<u8>,
    variant: Vec<u8>,
    key: Vec<u8>,
}

impl Scratch {
    #[inline]
    fn with<T>(using: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static IDLE: Cell<Option<Box<Scratch>>> = const { Cell::new(None) });
        let mut scratch = IDLE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let result = using(&mut scratch);
        if scratch.encoded.capacity().max(scratch.variant.capacity()) <= 2 * MAX_REQUEST_BYTES {
            scratch.encoded.clear();
            scratch.args.clear();
            scratch.variant.clear();
            scratch.key.clear();
            let _ = IDLE.try_with(|idle| idle.set(Some(scratch)));
        }
        result
    }
}

/// What the caller's own layer said in headers.
#[derive(Default)]
struct Told {
    key: Option<EntryId>,
    order: Option<Order>,
}

/// What is known of a read before its key is.
struct Checked {
    told: Told,
    trusted: Option<EntryId>,
    verify: bool,
    /// A local hit may end the call.
    plain: bool,
    has_context: bool,
    /// What the local tier had for the arguments as they were encoded, if it was asked.
    as_encoded: Option<Local>,
}

/// What a look into the local tier came to.
#[derive(Clone, Copy, PartialEq)]
enum Local {
    Hit,
    /// An entry that cannot be returned as it is.
    Doubtful,
    Absent,
}

impl Binding {
    /// A local hit goes into `hit`: returning a large value through each level here would cost more
    /// than finding it. With no hit and no job, call the service as if the layer were not there.
    #[inline]
    pub fn plan<A: EntryMessage, V: Payload>(
        self: &Arc<Self>,
        call: &Inbound<'_, A>,
        hit: &mut Option<V>,
    ) -> Option<Job> {
        match self.routes.get(call.method) {
            Some(&Route::Read(route)) => {
                Scratch::with(|scratch| self.plan_read(route, call, scratch, hit))
                    .unwrap_or_else(|reason| self.bypass(&self.reads[route], reason))
            }
            Some(&Route::Write(route)) => Some(self.plan_write(route, call)),
            None => {
                self.unlisted.passed(Passed::Bypass, Reason::Unlisted);
                None
            }
        }
    }

    #[inline(never)]
    fn plan_write<A: EntryMessage>(self: &Arc<Self>, route: usize, call: &Inbound<'_, A>) -> Job {
        let args = self.is_last().then(|| wire::canonical(call.args, call.protocol).ok()).flatten();
        Job::new(Task::Write(WriteJob::new(self.clone(), route, call.protocol, args)))
    }

    #[inline]
    fn plan_read<A: EntryMessage, V: Payload>(
        self: &Arc<Self>,
        index: usize,
        call: &Inbound<'_, A>,
        scratch: &mut Scratch,
        hit: &mut Option<V>,
    ) -> Result<Option<Job>, Reason> {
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
        if rule.shadow && !self.is_last() && Context::current().trace.is_none() {
            return Err(Reason::Shadow);
        }
        if engine.backlog.is_overdue() {
            return Err(Reason::InvalidationPending);
        }

        let verify = told.order == Some(Order::Verify)
            || (rule.verify > 0.0 && fastrand::f64() < rule.verify);
        let uses_mirror = self.uses_mirror();
        if uses_mirror {
            engine.reader.touch();
        }
        let is_told = told.order.is_some() || told.key.is_some();
        let plain = uses_mirror && !verify && !rule.shadow && !is_told;
        let trusts = self.duty == Duty::Serve { trusts_keys: true }
            && call.protocol == Protocol::Binary
            && !rule.shadow;
        let trusted = told.key.filter(|_| trusts);
        if trusted.is_none() || read.has_argument_scopes() {
            wire::encode(call.args, &mut scratch.encoded)?;
        }
        self.write_variant(route, call, &mut scratch.variant);
        if read.key_start.len() + scratch.encoded.len() + scratch.variant.len() > MAX_REQUEST_BYTES
        {
            return Err(Reason::RequestTooLarge);
        }
        // Most arguments are canonical as they are. Every stored key is, so if these bytes find
        // an entry they were; if they find none, nothing is lost but a look.
        let mut as_encoded = None;
        if plain && rule.extractor.is_none() && call.protocol == Protocol::Binary {
            let (args, variant) = (&scratch.encoded[..], &scratch.variant[..]);
            let key = LocalKey { method: route.number, args, variant };
            match self.look_locally(route, key, has_context, hit) {
                Local::Hit => return Ok(None),
                other => as_encoded = Some(other),
            }
        }
        let checked = Checked { told, trusted, verify, plain, has_context, as_encoded };
        self.plan_by_key(index, call, scratch, &checked, hit)
    }

    /// Clones the entry into `hit` if nothing is to be done but to return it.
    #[inline(always)]
    fn look_locally<V: Payload>(
        &self,
        route: &ReadRoute,
        key: LocalKey<'_>,
        has_context: bool,
        hit: &mut Option<V>,
    ) -> Local {
        let Engine { settings, reader, .. } = &***self.engine;
        if !settings.local.is_on() {
            return Local::Absent;
        }
        // Read first, so that the wait for the clock hides the wait for the key's bytes.
        let now = Moment::now();
        let found = settings.local.with::<V, _>(
            key,
            #[inline(always)]
            |kept| {
                let Verdict::Fresh(clock, _) = reader.judge(now, kept.stamp(), kept.scopes())
                else {
                    return None;
                };
                let value = kept.value::<V>().filter(|_| now < kept.quiet_until.get())?;
                kept.confirmed_at(clock);
                route.counters.hit(Tier::Local);
                if has_context {
                    Context::tell_of_local_hit(&settings.namespace, kept);
                }
                *hit = Some(value.clone());
                Some(Local::Hit)
            },
        );
        found.map_or(Local::Absent, |served| served.unwrap_or(Local::Doubtful))
    }

    #[inline(never)]
    fn plan_by_key<A, V: Payload>(
        self: &Arc<Self>,
        index: usize,
        call: &Inbound<'_, A>,
        scratch: &mut Scratch,
        checked: &Checked,
        hit: &mut Option<V>,
    ) -> Result<Option<Job>, Reason> {
        let (route, Scratch { encoded, args, variant, key }) = (&self.reads[index], scratch);
        let read = &route.read;
        let needs_args = self.fills() && read.has_argument_scopes();
        if checked.trusted.is_none() || needs_args {
            wire::canonicalize(encoded, call.protocol, args)?;
        }
        match checked.trusted {
            Some(id) => key.extend_from_slice(&id.to_bytes()),
            None => read
                .push_identity(&Call::new(call.method, args, call.headers), key)
                .map_err(|_| Reason::Declined)?,
        }
        let identity = key.len();
        key.extend_from_slice(variant);
        let local = checked.as_encoded.filter(|_| args[..] == encoded[..]).or_else(|| {
            let key = route.local_key(key, identity);
            checked.plain.then(|| self.look_locally(route, key, checked.has_context, hit))
        });
        if local == Some(Local::Hit) {
            return Ok(None);
        }
        if let Some(reason) = self.member.bars(read.method_scope) {
            return Err(reason);
        }
        let needs_only_the_store = local == Some(Local::Absent) && !checked.has_context;
        let id =
            checked.trusted.or_else(|| needs_only_the_store.then(|| EntryId::of(key, identity)));
        Ok(Some(Job::new(Task::Read(Lookup {
            binding: self.clone(),
            route: index,
            key: KeyBytes { bytes: SmallVec::from_slice(key), identity },
            id: id.map_or_else(Default::default, Into::into),
            needs_only_the_store,
            client_key: checked.told.key,
            args: SmallVec::from_slice(if needs_args { args } else { &[] }),
            protocol: call.protocol,
            refresh: checked.told.order == Some(Order::Refresh),
            verify: checked.verify,
            context: if checked.has_context { Context::current() } else { Context::default() },
        }))))
    }

    /// Writes what tells calls with equal arguments apart.
    #[inline]
    fn write_variant<A>(&self, route: &ReadRoute, call: &Inbound<'_, A>, out: &mut Vec<u8>) {
        if !call.headers.is_empty() {
            route.read.push_headers(call.headers, out);
        }
        if call.protocol == Protocol::Compact {
            out.push(b'c');
        }
        if self.duty == Duty::Standalone {
            out.extend_from_slice(&self.schema_suffix);
            // No server has vouched that two addresses serve the same data.
            if !call.target.is_empty() && !self.ignores(ADDRESS) {
                out.push(b'a');
                push_part(out, call.target);
            }
        }
        if route.read.rule.shadow {
            out.push(b's');
        }
    }

    /// Whether the header could change the result of a cached method.
    pub fn minds(&self, method: &str, header: &Header<'_>) -> bool {
        let Some(&Route::Read(route)) = self.routes.get(method) else { return false };
        self.reads[route].read.varies_on(header) || !self.ignores(header.name)
    }

    fn ignores(&self, header: &str) -> bool {
        is_tracing(header)
            || self.policy.0.ignored_headers.iter().any(|name| name.eq_ignore_ascii_case(header))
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
            } else if !route.read.varies_on(header) && !self.ignores(header.name) {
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
    fn bypass(&self, route: &ReadRoute, reason: Reason) -> Option<Job> {
        route.counters.passed(Passed::Bypass, reason);
        let mut context = Context::current();
        // Under a `Router`, this may be the very call that another service's layer is filling.
        let is_anothers = self.serves() && reason == Reason::Routed;
        if let Some(trace) = context.trace.as_ref().filter(|_| !is_anothers) {
            trace.spoil(Reason::DependencyUnscoped);
        }
        if self.is_last() {
            acknowledge_control();
        }
        // The handler's own calls bypass the cache too, so that nothing in its answer is the cache's.
        if self.serves() && reason == Reason::Requested && context.order() != Some(Order::Bypass) {
            context = Context::ordering(Control::Bypass);
        }
        // The server cannot see that a call went out of its way, nor that its caller's own
        // write is still unrecorded.
        let unseen =
            matches!(reason, Reason::Requested | Reason::Routed | Reason::InvalidationPending);
        let order = unseen.then_some(Order::Bypass).or(context.order()).filter(|_| !self.serves());
        let must_tell = order.is_some() || context.controlled.is_some();
        must_tell.then(|| Job::new(Task::Bypass(Hints { key: None, order }, context)))
    }
}
