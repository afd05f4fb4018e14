//! Keeps one session open, and replaces it when its connection fails.
//!
//! A session is never resumed. Watches do not replay what they missed, and the ensemble may have
//! been restored meanwhile, so whoever meets a new session starts again from what is stored.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::{
    runtime::Handle,
    sync::watch,
    time::{sleep, timeout},
};
use zookeeper_client::{
    self as zk, Acls, Client, CreateMode, CreateOptions, MultiReadResult, Stat,
};

use super::Address;
use crate::Error;

const SESSION_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a program's start waits for an ensemble that does not answer.
const FIRST_TRY: Duration = Duration::from_secs(5);

const REDIAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct Link {
    hosts: Arc<str>,
    current: watch::Receiver<Result<Session, zk::Error>>,
}

#[derive(Clone)]
pub(crate) struct Session {
    pub client: Client,
    /// For every znode that it creates.
    pub acls: Acls<'static>,
    limit: Duration,
    ended: watch::Sender<bool>,
}

impl Link {
    /// Returns after the first try. A request that takes longer than `limit` ends its session.
    pub async fn open(address: Address, limit: Duration, background: &Handle) -> Self {
        let (sessions, mut current) = watch::channel(Err(zk::Error::Timeout));
        let hosts = address.hosts.as_str().into();
        background.spawn(keep_connected(address, limit, sessions));
        let _ = timeout(FIRST_TRY, current.changed()).await;
        Self { hosts, current }
    }

    /// Fails at once while there is no connection.
    pub fn session(&self) -> Result<Session, zk::Error> {
        let session = self.current.borrow().clone()?;
        if session.has_ended() { Err(zk::Error::ConnectionLoss) } else { Ok(session) }
    }

    pub fn explain(&self, error: &zk::Error) -> Error {
        let at = format!("ZooKeeper at {}", self.hosts);
        match error {
            zk::Error::NoAuth | zk::Error::AuthFailed | zk::Error::InvalidAcl => {
                Error::setting(format!("{at} denies access; check the user and the password"))
            }
            zk::Error::Unimplemented => Error::setting(format!("{at} is older than 3.6")),
            zk::Error::NoHosts => Error::store(format!("{at} has no server that serves")),
            zk::Error::Timeout => Error::store(format!("{at} did not answer in time")),
            other => Error::store(format!("{at} failed: {other}")),
        }
    }
}

async fn keep_connected(
    address: Address,
    limit: Duration,
    sessions: watch::Sender<Result<Session, zk::Error>>,
) {
    let mut connector = Client::connector().with_session_timeout(SESSION_TIMEOUT);
    let mut acls = Acls::anyone_all();
    if let Some(credentials) = &address.credentials {
        (connector, acls) = (connector.with_auth("digest", credentials), Acls::creator_all());
    }
    let (hosts, mut was_down) = (address.hosts.as_str(), false);
    loop {
        let error = match connector.clone().with_fail_eagerly().connect(hosts).await {
            Ok(client) => {
                if std::mem::take(&mut was_down) {
                    tracing::info!(hosts, "ZooKeeper is reachable again");
                }
                let mut state = client.state_watcher();
                let session = Session { client, acls, limit, ended: watch::Sender::new(false) };
                drop(sessions.send_replace(Ok(session.clone())));
                if state.state() == zk::SessionState::SyncConnected {
                    tokio::select! { _ = state.changed() => {}, () = session.ended() => {} }
                }
                session.end();
                zk::Error::ConnectionLoss
            }
            Err(error) => error,
        };
        if !std::mem::replace(&mut was_down, true) {
            tracing::warn!(hosts, %error, "ZooKeeper is unreachable; trying again");
        }
        drop(sessions.send_replace(Err(error)));
        sleep(REDIAL.mul_f64(0.5 + fastrand::f64())).await;
    }
}

impl Session {
    pub fn persistent(&self) -> CreateOptions<'static> {
        CreateMode::Persistent.with_acls(self.acls)
    }

    pub fn end(&self) {
        self.ended.send_replace(true);
    }

    pub fn has_ended(&self) -> bool {
        *self.ended.borrow()
    }

    pub async fn ended(&self) {
        let _ = self.ended.subscribe().wait_for(|ended| *ended).await;
    }

    /// Awaits the reply to a request, which the client sent when it was made.
    pub async fn call<T, E: From<zk::Error>>(
        &self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        tokio::select! {
            biased;
            () = self.ended() => Err(zk::Error::ConnectionLoss.into()),
            reply = request => reply,
            () = sleep(self.limit) => {
                self.end();
                Err(zk::Error::Timeout.into())
            }
        }
    }

    /// Reads znodes as they are at one moment. A missing one is `None`.
    pub async fn read(
        &self,
        paths: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<Option<(Vec<u8>, Stat)>>, zk::Error> {
        let mut reader = self.client.new_multi_reader();
        let mut count = 0;
        for path in paths {
            reader.add_get_data(path.as_ref())?;
            count += 1;
        }
        let results = self.call(reader.commit()).await?;
        let unexpected = || zk::Error::UnexpectedError("a reply does not fit its request".into());
        if results.len() != count {
            return Err(unexpected());
        }
        let node = |result| match result {
            MultiReadResult::Data { data, stat } => Ok(Some((data, stat))),
            MultiReadResult::Error { err: zk::Error::NoNode } => Ok(None),
            MultiReadResult::Error { err } => Err(err),
            _ => Err(unexpected()),
        };
        results.into_iter().map(node).collect()
    }

    /// A missing znode has none.
    pub async fn children(&self, path: &str) -> Result<Vec<String>, zk::Error> {
        match self.call(self.client.list_children(path)).await {
            Err(zk::Error::NoNode) => Ok(Vec::new()),
            listed => listed,
        }
    }

    /// Reads the named children that still exist, in as many requests as that takes.
    pub async fn read_children<'a>(
        &self,
        parent: &str,
        names: &'a [String],
    ) -> Result<Vec<(&'a str, (Vec<u8>, Stat))>, zk::Error> {
        let mut found = Vec::new();
        for names in names.chunks(256) {
            let paths: Vec<_> = names.iter().map(|name| format!("{parent}/{name}")).collect();
            let nodes = names.iter().zip(self.read(&paths).await?);
            found.extend(nodes.filter_map(|(name, node)| Some((name.as_str(), node?))));
        }
        Ok(found)
    }

    /// Creates a znode and its parents, unless they exist.
    pub async fn make(&self, path: &str) -> Result<(), zk::Error> {
        self.call(self.client.mkdir(path, &self.persistent())).await
    }

    /// Deletes the chosen children that still exist.
    pub async fn delete_children(
        &self,
        parent: &str,
        chosen: impl Fn(&str) -> bool,
    ) -> Result<(), zk::Error> {
        let mut names = self.children(parent).await?;
        names.retain(|name| chosen(name));
        for names in names.chunks(256) {
            let paths: Vec<_> = names.iter().map(|name| format!("{parent}/{name}")).collect();
            let mut all = self.client.new_multi_writer();
            paths.iter().try_for_each(|path| all.add_delete(path, None))?;
            // One that is gone already fails the whole transaction.
            if self.call(all.commit()).await.is_err() {
                let each = paths.iter().map(|path| self.call(self.client.delete(path, None)));
                let failed = join_all(each).await.into_iter().filter_map(Result::err);
                failed.into_iter().find(|error| *error != zk::Error::NoNode).map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }
}
