//! The asynchronous rest of a call.

use std::pin::Pin;

use tracing::{Instrument, debug_span};

use super::{
    context::{Context, Source},
    lookup::{Found, Lookup},
    upstream::{Hints, Upstream},
    write::WriteJob,
};
use crate::{Error, Reason};

pub(crate) struct Job(Box<Task>);

pub(super) enum Task {
    Read(Lookup),
    Write(WriteJob),
    /// A bypass that the server or the caller must hear of.
    Bypass(Hints, Context),
}

pub(crate) enum Failure<E> {
    Service(E),
    /// Only a write, and only in a layer that invalidates, fails in this way.
    Cache(Error),
}

type Outcome<U> = Result<<U as Upstream>::Value, Failure<<U as Upstream>::Error>>;

impl Job {
    #[inline]
    pub(super) fn new(task: Task) -> Self {
        Self(Box::new(task))
    }

    /// This future holds only what a hit in the store needs, since it is moved and allocated for
    /// each one. An `async fn` would keep its arguments twice.
    #[expect(clippy::manual_async_fn)]
    pub fn run<U: Upstream>(self, upstream: U) -> impl Future<Output = Outcome<U>> {
        async move {
            let rest = match &*self.0 {
                Task::Read(lookup) if lookup.needs_only_the_store => {
                    match lookup.find_stored().await {
                        Ok(found) if found.is_current => {
                            lookup.count_hit(found.source);
                            return Ok(found.value);
                        }
                        found => self.rest(Some(found), upstream),
                    }
                }
                _ => self.rest(None, upstream),
            };
            rest.await
        }
    }

    #[inline(never)]
    fn rest<U: Upstream>(
        &self,
        found: Option<Result<Found<U::Value>, Reason>>,
        upstream: U,
    ) -> Pin<Box<impl Future<Output = Outcome<U>>>> {
        Box::pin(async move {
            match &*self.0 {
                Task::Read(lookup) => {
                    let span = debug_span!("thrift_cache.read", method = %lookup.read().method);
                    lookup.run(found, upstream).instrument(span).await.map_err(Failure::Service)
                }
                Task::Write(write) => {
                    let span = debug_span!("thrift_cache.write", method = write.method());
                    write.run(upstream).instrument(span).await
                }
                Task::Bypass(hints, context) => {
                    let value = context
                        .clone()
                        .scope(upstream.call(*hints))
                        .await
                        .map_err(Failure::Service)?;
                    context.report(Source::Service, false);
                    Ok(value)
                }
            }
        })
    }
}
