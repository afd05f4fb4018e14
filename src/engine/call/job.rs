//! The asynchronous rest of a call.

use std::pin::Pin;

use tracing::{Instrument, debug_span};

use super::{
    context::{Context, Source},
    lookup::{Lookup, Stored},
    upstream::{Hints, Upstream},
    write::WriteJob,
};
use crate::{Error, stats::Tier};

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
                    let slot = lookup.ask_store().await;
                    match lookup.accept_at_once(lookup.open(slot)) {
                        Ok(value) => {
                            lookup.counters().hit(Tier::Store);
                            return Ok(value);
                        }
                        Err(stored) => self.rest(Some(stored), upstream),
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
        stored: Option<Stored>,
        upstream: U,
    ) -> Pin<Box<impl Future<Output = Outcome<U>>>> {
        Box::pin(async move {
            match &*self.0 {
                Task::Read(lookup) => {
                    let span = debug_span!("thrift_cache.read", method = %lookup.read().method);
                    lookup.run(stored, upstream).instrument(span).await.map_err(Failure::Service)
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
