//! What a task tells the calls that it makes, and what it learns from them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{trace::Trace, upstream::Order};
use crate::engine::local::Kept;

tokio::task_local! {
    static CONTEXT: Context;
}

#[derive(Clone, Default)]
pub(super) struct Context {
    /// Set while a handler computes a result that may be stored.
    pub trace: Option<Arc<Trace>>,
    pub controlled: Option<Arc<Controlled>>,
}

impl Context {
    #[inline]
    pub fn is_set() -> bool {
        CONTEXT.try_with(|_| ()).is_ok()
    }

    pub fn current() -> Self {
        CONTEXT.try_with(Self::clone).unwrap_or_default()
    }

    pub fn ordering(control: Control) -> Self {
        let report = Mutex::new(Report {
            source: None,
            expired: false,
            honoured: control == Control::Normal,
        });
        Self { controlled: Some(Arc::new(Controlled { control, report })), ..Self::current() }
    }

    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CONTEXT.scope(self, future)
    }

    pub fn order(&self) -> Option<Order> {
        match self.controlled.as_ref()?.control {
            Control::Normal => None,
            Control::Bypass => Some(Order::Bypass),
            Control::Refresh => Some(Order::Refresh),
        }
    }

    /// Does for a hit that needs no job what `Lookup::run` does for any other read.
    #[inline(never)]
    pub fn tell_of_local_hit(namespace: &str, kept: &Kept) {
        let _ = CONTEXT.try_with(|context| {
            context.report(Source::Local, false);
            if let Some(trace) = &context.trace {
                trace.open(namespace);
                trace.close(&kept.provenance());
            }
        });
    }

    pub fn report(&self, source: Source, expired: bool) {
        if let Some(controlled) = &self.controlled {
            let mut report = controlled.report.lock();
            (report.source, report.expired) = (Some(source), expired);
        }
    }
}

pub(super) struct Controlled {
    control: Control,
    report: Mutex<Report>,
}

/// Tells the task's [`Control`], if it has one, that the layer that fills has obeyed it.
pub(crate) fn acknowledge_control() {
    if let Some(controlled) = Context::current().controlled {
        controlled.report.lock().honoured = true;
    }
}

/// How the cache treats the calls that one future makes.
///
/// ```
/// # async fn example(client: catalog::CatalogClient) {
/// use thrift_cache::Control;
///
/// let (item, report) = Control::Refresh.run(client.get_item(7)).await;
/// println!("from {:?}; the server obeyed: {}", report.source, report.honoured);
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Control {
    /// As usual. Use it to learn where a result came from.
    Normal,
    /// Ask the service, and store nothing. Writes still invalidate.
    Bypass,
    /// Ask the service, and store its result in place of the entry.
    Refresh,
}

impl Control {
    /// Runs `calls` under this control, and reports on the last cached method that it called.
    ///
    /// A Tower service decides in `call`, so that must happen inside the future, as it does
    /// with `oneshot`.
    pub async fn run<F: Future>(self, calls: F) -> (F::Output, Report) {
        let context = Context::ordering(self);
        let controlled = context.controlled.clone();
        let output = context.scope(calls).await;
        (output, controlled.map(|controlled| *controlled.report.lock()).unwrap_or_default())
    }
}

/// What became of a call under a [`Control`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Where the result came from, or `None` if no cached method returned one.
    pub source: Option<Source>,
    /// Whether it was past its TTL, as its rule allows.
    pub expired: bool,
    /// Whether the control is known to have been obeyed all the way. It is false where the
    /// transport has no headers: the server may then have answered from its own cache.
    pub honoured: bool,
}

/// Where a result came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The local tier.
    Local,
    /// Redis, or the in-memory store.
    Store,
    /// The service, through this call or one that it shared.
    Service,
}

/// Makes `future` part of the current call, wherever it runs.
///
/// A handler's result inherits the scopes of the cached methods that it calls. A spawned task is
/// outside the handler unless it is wrapped: `tokio::spawn(in_current_call(async { .. }))`.
pub fn in_current_call<F: Future>(future: F) -> impl Future<Output = F::Output> {
    Context::current().scope(future)
}
