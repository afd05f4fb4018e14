//! Volo's headers, which live in a task-local that sibling calls share.

use std::cell::RefCell;

use metainfo::{Backward, Forward, METAINFO, MetaInfo};

use crate::{
    engine::{CONTROL_HEADER, acknowledge_control},
    key::{Header, Headers, Reach},
};

/// Gives `using` the headers that a client is about to send, or that a server has received.
#[inline]
pub(super) fn with_ambient_headers<T>(received: bool, using: impl FnOnce(&[Header<'_>]) -> T) -> T {
    if METAINFO.try_with(|_| ()).is_err() {
        return using(&[]);
    }
    METAINFO.with(|info| {
        let info = info.borrow();
        let transient = if received { info.get_all_upstreams() } else { info.get_all_transients() };
        let mut headers = Headers::new();
        for (reach, map) in
            [(Reach::Persistent, info.get_all_persistents()), (Reach::Transient, transient)]
        {
            for (name, value) in map.into_iter().flatten() {
                headers.push(Header { reach, name, value: value.as_bytes() });
            }
        }
        using(&headers)
    })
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
