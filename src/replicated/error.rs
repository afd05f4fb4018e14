//! Why an object could not be read or written.

/// What went wrong. A write that fails has changed nothing, unless it is
/// [`OutcomeUnknown`](Self::OutcomeUnknown).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This process's copy may be out of date. It reloads by itself once ZooKeeper answers.
    #[error("this process has lost touch with ZooKeeper, so its copy may be out of date")]
    OutOfTouch,
    /// ZooKeeper could not be reached, or refused the request. Retrying is safe.
    #[error("{0}")]
    Unavailable(String),
    /// The connection failed during the write and stayed down. It is applied once or not at all.
    #[error("ZooKeeper went out of reach during the write, which may have been applied")]
    OutcomeUnknown,
    /// The change does not fit one ZooKeeper request.
    #[error("the change takes {bytes} bytes, and ZooKeeper's limit is {limit}")]
    TooLarge {
        /// The encoded size, with its paths.
        bytes: usize,
        /// The most that fits.
        limit: usize,
    },
    /// The codec failed, or what is stored is damaged or of another layout or format.
    #[error("{0}")]
    Encoding(String),
    /// A URL, a name, a TTL or the credentials are wrong.
    #[error("{0}")]
    Setting(String),
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        match error.kind() {
            crate::ErrorKind::Setting => Self::Setting(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}
