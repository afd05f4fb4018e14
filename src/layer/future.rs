//! The future of a Tower call.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::future::{BoxFuture, Ready, ready};
use pin_project::pin_project;
use tower::{Service, util::Oneshot};

/// The response of a [`CacheService`](crate::CacheService). Neither a local hit nor a call that
/// passes through allocates.
#[pin_project]
#[must_use = "futures do nothing unless they are polled"]
pub struct ResponseFuture<S: Service<Req>, Req>(#[pin] State<S, Req>);

#[pin_project(project = Projected)]
enum State<S: Service<Req>, Req> {
    Hit(#[pin] Ready<S::Response>),
    Passing(#[pin] Oneshot<S, Req>),
    Running(BoxFuture<'static, Result<S::Response, S::Error>>),
}

impl<S: Service<Req>, Req> ResponseFuture<S, Req> {
    #[inline]
    pub(super) fn hit(response: S::Response) -> Self {
        Self(State::Hit(ready(response)))
    }

    pub(super) fn passing(inner: S, request: Req) -> Self {
        Self(State::Passing(Oneshot::new(inner, request)))
    }

    #[inline(never)]
    pub(super) fn running(
        job: impl Future<Output = Result<S::Response, S::Error>> + Send + 'static,
    ) -> Self {
        Self(State::Running(Box::pin(job)))
    }
}

impl<S: Service<Req>, Req> Future for ResponseFuture<S, Req> {
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().0.project() {
            Projected::Hit(response) => response.poll(cx).map(Ok),
            Projected::Passing(call) => call.poll(cx),
            Projected::Running(job) => job.as_mut().poll(cx),
        }
    }
}

impl<S: Service<Req>, Req> fmt::Debug for ResponseFuture<S, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
