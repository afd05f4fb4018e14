//! Volo's headers, which live in a task-local that sibling calls share.

use std::cell::RefCell;

use metainfo::{Backward, Forward, METAINFO, MetaInfo};

use crate::{
    engine::{CONTROL_HEADER, acknowledge_control},
    key::{Header, Headers, Reach},
};

/// Gives `using` a call's own headers, and those of the task: the ones that a client is about to
/// send, or that a server has received.
#[inline]
pub(super) fn with_headers<'a, T>(
    received: bool,
    own: impl Iterator<Item = Header<'a>>,
    using: impl FnOnce(&[Header<'_>]) -> T,
) -> T {
    let in_task = METAINFO.try_with(|info| task_headers(&info.borrow(), received).next().is_some());
    let in_task = in_task.unwrap_or(false);
    if in_task || own.size_hint().1 != Some(0) {
        return with_some_headers(received, in_task, own, using);
    }
    using(&[])
}

#[inline(never)]
fn with_some_headers<'a, T>(
    received: bool,
    in_task: bool,
    own: impl Iterator<Item = Header<'a>>,
    using: impl FnOnce(&[Header<'_>]) -> T,
) -> T {
    if !in_task {
        return using(&own.collect::<Headers<'_>>());
    }
    METAINFO.with(|info| {
        let info = info.borrow();
        // The `map` shortens each header's lifetime to the borrow's.
        let own = own.map(|header| Header { ..header });
        using(&own.chain(task_headers(&info, received)).collect::<Headers<'_>>())
    })
}

#[inline]
fn task_headers(info: &MetaInfo, received: bool) -> impl Iterator<Item = Header<'_>> {
    let transient = if received { info.get_all_upstreams() } else { info.get_all_transients() };
    let persistent =
        info.get_all_persistents().into_iter().flatten().map(|pair| (Reach::Persistent, pair));
    let all =
        persistent.chain(transient.into_iter().flatten().map(|pair| (Reach::Transient, pair)));
    all.map(|(reach, (name, value))| Header { reach, name, value: value.as_bytes() })
}

/// A copy of the task's headers for one call, so that what is added to it reaches no other.
pub(super) struct Ambient(pub MetaInfo);

impl Ambient {
    pub fn derive() -> Self {
        let derived = METAINFO.try_with(|info| {
            let (kept, derived) = info.take().derive();
            info.replace(kept);
            derived
        });
        Self(derived.unwrap_or_default())
    }

    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        METAINFO.scope(RefCell::new(self.0), future)
    }

    /// Makes a client's call, and hands its reply's headers back to the task.
    pub async fn call<F: Future>(self, call: F) -> F::Output {
        let call = async { (call.await, METAINFO.with(RefCell::take)) };
        let (output, mut info) = self.scope(call).await;
        if info.del_backward_downstream(CONTROL_HEADER).is_some() {
            acknowledge_control();
        }
        let _ = METAINFO.try_with(|task| {
            for (name, value) in info.get_all_backward_downstreams().into_iter().flatten() {
                task.borrow_mut().set_backward_downstream(name.clone(), value.clone());
            }
        });
        output
    }
}
