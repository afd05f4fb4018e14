//! What an adapter gives the engine: the way to the service.

use futures::future::BoxFuture;
use volo_thrift::EntryMessage;

use crate::key::EntryId;

/// The transient header in which a client sends its key on a miss.
pub(crate) const KEY_HEADER: &str = "thrift-cache-key";

/// The transient header that carries an [`Order`], and the backward header that confirms it.
pub(crate) const CONTROL_HEADER: &str = "thrift-cache-control";

/// A method's result struct: a generated type, or `Bytes` in the caller's protocol.
pub(crate) trait Payload: EntryMessage + Clone + Send + Sync + 'static {}

impl<T: EntryMessage + Clone + Send + Sync + 'static> Payload for T {}

/// What a client asks of the server for one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Order {
    Bypass,
    Refresh,
    Verify,
}

/// Headers to add to the call, for the server's layer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hints {
    pub(super) key: Option<EntryId>,
    pub(super) order: Option<Order>,
}

impl Hints {
    /// Transient headers, by their names without a prefix.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let key = self.key.map(|key| (KEY_HEADER, key.to_header()));
        key.into_iter()
            .chain(self.order.map(|order| (CONTROL_HEADER, <&str>::from(order).to_owned())))
    }
}

/// The rest of the stack, with one call's request. It is called once at most.
pub(crate) trait Upstream: Send + Sized {
    type Value: Payload;
    /// Everything that is not a result struct. It is never stored, shared or taken for a commit.
    type Error: Send;

    fn call(self, hints: Hints) -> impl Future<Output = Result<Self::Value, Self::Error>> + Send;

    /// The same call, with its headers, in a form that can outlive the caller.
    fn detach(&self) -> Option<Detached<Self::Value>>;
}

/// A call that runs in the background. Nobody is left to hear why it failed.
pub(crate) struct Detached<V>(Box<dyn FnOnce(Hints) -> BoxFuture<'static, Option<V>> + Send>);

impl<V> Detached<V> {
    pub fn new<F>(call: impl FnOnce(Hints) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Option<V>> + Send + 'static,
    {
        Self(Box::new(|hints| Box::pin(call(hints))))
    }
}

impl<V: Payload> Upstream for Detached<V> {
    type Value = V;
    type Error = ();

    async fn call(self, hints: Hints) -> Result<V, ()> {
        (self.0)(hints).await.ok_or(())
    }

    fn detach(&self) -> Option<Self> {
        None
    }
}
