//! The cache's own thread. Leases and holds are kept there, out of a busy application's way.

use std::{
    ops::Deref,
    sync::{Arc, mpsc},
    thread::{self, ThreadId},
};

use futures::future::BoxFuture;
use tokio::{
    runtime::{self, Handle},
    sync::oneshot,
};

use super::Engine;
use crate::Error;

/// A thread with a runtime and no engine yet. Dropping this ends it.
pub(crate) struct Background {
    handle: Handle,
    thread: ThreadId,
    last_task: oneshot::Sender<BoxFuture<'static, ()>>,
}

impl Background {
    pub async fn start() -> Result<Self, Error> {
        let failed = |error: std::io::Error| {
            Error::setting(format!("the cache's thread did not start: {error}"))
        };
        let (started, handle) = oneshot::channel();
        let (last_task, ending) = oneshot::channel::<BoxFuture<'static, ()>>();
        let main = move || match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                if let Ok(task) = runtime.block_on(ending) {
                    runtime.block_on(task);
                }
            }
            Err(error) => drop(started.send(Err(error))),
        };
        let thread =
            thread::Builder::new().name("thrift-cache".into()).spawn(main).map_err(failed)?;
        let handle = handle.await.map_err(std::io::Error::other).flatten().map_err(failed)?;
        Ok(Self { handle, thread: thread.thread().id(), last_task })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    pub(super) fn run(self, engine: Arc<Engine>) -> Running {
        macro_rules! spawn {
            ($($task:ident),*) => {$({
                let engine = engine.clone();
                self.handle.spawn(async move { engine.$task().await });
            })*};
        }
        spawn!(
            keep_lease,
            follow_acks,
            keep_holds,
            replay_backlog,
            follow_roster,
            sweep,
            prune,
            export_metrics
        );
        Running { engine, background: Some(self) }
    }
}

/// An engine whose tasks run. They hold the engine but never this, so they end with it.
pub(crate) struct Running {
    pub engine: Arc<Engine>,
    background: Option<Background>,
}

impl Deref for Running {
    type Target = Arc<Engine>;

    #[inline]
    fn deref(&self) -> &Arc<Engine> {
        &self.engine
    }
}

impl Drop for Running {
    /// Deregisters, so that writers do not wait for this process. That is worth blocking for,
    /// since the process may be about to exit: it takes one round trip.
    fn drop(&mut self) {
        let Some(background) = self.background.take() else { return };
        let (engine, (left, has_left)) = (self.engine.clone(), mpsc::channel());
        let goodbye = async move {
            engine.counters.export(&engine.settings.namespace);
            engine.stop_reading().await;
            let _ = engine.flush_backlog().await;
            let _ = left.send(());
            engine.backlog.emptied().await;
        };
        if background.last_task.send(Box::pin(goodbye)).is_ok()
            && thread::current().id() != background.thread
        {
            let _ = has_left.recv_timeout(self.engine.settings.store_timeout);
        }
    }
}
