//! A layer's role, in its type: only a layer that can refuse a write constrains the error type.

use crate::{Error, engine::Failure};

/// The role of a [`CacheLayer`](crate::CacheLayer) that only reads.
#[derive(Clone, Copy, Debug)]
pub enum Reading {}

/// The role of a [standalone](crate::CacheLayer::standalone) `CacheLayer`.
#[derive(Clone, Copy, Debug)]
pub enum Standalone {}

/// The role of an [`InvalidateLayer`](crate::InvalidateLayer).
#[derive(Clone, Copy, Debug)]
pub enum Serving {}

/// A role that a layer can have in a stack whose error type is `E`.
///
/// [`Reading`] fits any. The others need `E: From<Error>`, which holds for Volo's errors and for
/// Tower's `BoxError`.
pub trait Role<E>: sealed::Sealed + Clone + Send + Sync + 'static {
    #[doc(hidden)]
    fn convert(error: Error) -> E;
}

impl<E> Role<E> for Reading {
    fn convert(_: Error) -> E {
        unreachable!("a layer that only reads has no failures of its own")
    }
}

impl<E: From<Error>> Role<E> for Standalone {
    fn convert(error: Error) -> E {
        error.into()
    }
}

impl<E: From<Error>> Role<E> for Serving {
    fn convert(error: Error) -> E {
        error.into()
    }
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::Reading {}
    impl Sealed for super::Standalone {}
    impl Sealed for super::Serving {}
}

/// An inner service's reply that is not a result struct, and so goes to the caller untouched.
pub(super) type Untouched<T, E> = Result<T, E>;

/// The caller's reply, from the engine's.
pub(super) fn reply<R: Role<E>, V, T, E>(
    outcome: Result<V, Failure<Untouched<T, E>>>,
    wrap: impl FnOnce(V) -> T,
) -> Result<T, E> {
    match outcome {
        Ok(value) => Ok(wrap(value)),
        Err(Failure::Service(untouched)) => untouched,
        Err(Failure::Cache(error)) => Err(R::convert(error)),
    }
}
