//! The library's one error type.

use volo_thrift::{ApplicationException, ClientError, ServerError};

/// What went wrong. The message names the cause, and never holds a password or a cached value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("thrift-cache: {message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, a policy or an IDL is wrong, or the store lacks something that the cache needs.
    Setting,
    /// The store could not be reached, or refused the request.
    Store,
    /// The write did not run, because its invalidation could not be recorded. Retrying is safe.
    WriteRefused,
    /// The write was applied, but its invalidation is still being retried. Do not repeat it.
    InvalidationPending,
}

impl Error {
    /// The Thrift application exception type of [`ErrorKind::WriteRefused`].
    pub const WRITE_REFUSED: i32 = 7001;
    /// The Thrift application exception type of [`ErrorKind::InvalidationPending`].
    pub const INVALIDATION_PENDING: i32 = 7002;

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn setting(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Setting, message)
    }

    pub(crate) fn store(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Store, message)
    }

    /// This error as the cause of another.
    pub(crate) fn causing(self, kind: ErrorKind, effect: &str) -> Self {
        Self::new(kind, format!("{effect}: {}", self.message))
    }

    /// Which kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<Error> for ApplicationException {
    fn from(error: Error) -> Self {
        let code = match error.kind {
            ErrorKind::WriteRefused => Error::WRITE_REFUSED.into(),
            ErrorKind::InvalidationPending => Error::INVALIDATION_PENDING.into(),
            _ => volo_thrift::ApplicationExceptionKind::INTERNAL_ERROR,
        };
        Self::new(code, error.to_string())
    }
}

impl From<Error> for ClientError {
    fn from(error: Error) -> Self {
        Self::Application(error.into())
    }
}

impl From<Error> for ServerError {
    fn from(error: Error) -> Self {
        Self::Application(error.into())
    }
}
