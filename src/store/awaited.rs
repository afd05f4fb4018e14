//! The answer to a call that waits in a back end's queue.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use tokio::sync::oneshot;

use crate::Error;

pub(crate) type Answer<T> = oneshot::Sender<Result<T, Error>>;

pub(crate) struct Awaited<T>(oneshot::Receiver<Result<T, Error>>);

impl<T> Awaited<T> {
    /// Dropping the [`Answer`] says that the queue is full.
    #[inline]
    pub fn new() -> (Answer<T>, Self) {
        let (answer, awaited) = oneshot::channel();
        (answer, Self(awaited))
    }

    pub fn ready(result: Result<T, Error>) -> Self {
        let (answer, awaited) = Self::new();
        let _ = answer.send(result);
        awaited
    }
}

impl<T> Future for Awaited<T> {
    type Output = Result<T, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let full = |_| Err(Error::store("too many calls are waiting for the store"));
        Pin::new(&mut self.0).poll(cx).map(|answer| answer.unwrap_or_else(full))
    }
}
