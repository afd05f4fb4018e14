//! Decides whether a read may use the cache, and on what terms.

use super::{
    binding::{Binding, Duty, ReadRoute},
    context::{Context, Control, acknowledge_control},
    job::{Job, Task},
    plan::Inbound,
    routes::Route,
    upstream::{CONTROL_HEADER, Hints, KEY_HEADER, Order},
};
use crate::{
    Reason,
    key::{EntryId, Header, is_tracing},
    stats::Passed,
    wire::Protocol,
};

/// What is special about a read. For most, nothing is.
#[derive(Default)]
pub(super) struct Screened {
    /// The key under which the client has just missed.
    pub client_key: Option<EntryId>,
    /// That key stands in for the arguments.
    pub is_trusted: bool,
    pub order: Option<Order>,
    pub verify: bool,
    pub has_context: bool,
    /// Even a fresh local copy does not end the call.
    pub needs_a_job: bool,
}

impl Binding {
    /// Whether [`screen`](Self::screen) would find nothing special, and the arguments are the
    /// whole key. Most calls are spared both by this.
    #[inline(always)]
    pub(super) fn is_ordinary<A>(&self, route: &ReadRoute, call: &Inbound<'_, A>) -> bool {
        route.is_ordinary
            && call.veto.is_none()
            && call.headers.is_empty()
            && call.protocol == Protocol::Binary
            && !self.engine.backlog.is_overdue()
            && self.uses_mirror()
            && !Context::is_set()
    }

    pub(super) fn screen<A>(
        &self,
        route: &ReadRoute,
        call: &Inbound<'_, A>,
    ) -> Result<Screened, Reason> {
        let rule = &route.read.rule;
        if let Some(reason) = call.veto {
            return Err(reason);
        }
        let mut screened = self.screen_headers(route, call.headers)?;
        screened.has_context = Context::is_set();
        if screened.has_context {
            screened.order = screened.order.or(Context::current().order());
        }
        let Screened { order, client_key, .. } = screened;
        if order == Some(Order::Bypass) {
            return Err(Reason::Requested);
        }
        if rule.shadow && !self.is_last() && Context::current().trace.is_none() {
            return Err(Reason::Shadow);
        }
        if self.engine.backlog.is_overdue() {
            return Err(Reason::InvalidationPending);
        }
        screened.verify =
            order == Some(Order::Verify) || (rule.verify > 0.0 && fastrand::f64() < rule.verify);
        let is_told = order.is_some() || client_key.is_some();
        screened.needs_a_job = is_told || screened.verify || rule.shadow || !self.uses_mirror();
        screened.is_trusted = client_key.is_some()
            && self.duty == Duty::Serve { trusts_keys: true }
            && call.protocol == Protocol::Binary
            && !rule.shadow;
        Ok(screened)
    }

    /// Whether the header could change the result of a cached method.
    pub fn minds(&self, method: &str, header: &Header<'_>) -> bool {
        let Some(Route::Read(route)) = self.routes.get(method) else { return false };
        self.reads[route].read.varies_on(header) || !self.ignores(header.name)
    }

    pub(super) fn ignores(&self, header: &str) -> bool {
        is_tracing(header)
            || self.policy.0.ignored_headers.iter().any(|name| name.eq_ignore_ascii_case(header))
    }

    /// Picks out our own headers, and refuses a call with one that might change its result.
    fn screen_headers(
        &self,
        route: &ReadRoute,
        headers: &[Header<'_>],
    ) -> Result<Screened, Reason> {
        let mut screened = Screened::default();
        for header in headers {
            if header.is(KEY_HEADER) {
                screened.client_key = EntryId::from_header(header.value).filter(|_| self.serves());
            } else if header.is(CONTROL_HEADER) {
                // An order of a later version may be anything, and a bypass is always safe.
                screened.order = Some(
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
        Ok(screened)
    }

    #[cold]
    pub(super) fn bypass(&self, route: &ReadRoute, reason: Reason) -> Option<Job> {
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
