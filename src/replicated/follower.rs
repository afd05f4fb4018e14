//! The task that keeps a group's copies current.
//!
//! One recursive watch says which znodes changed. ZooKeeper sends a change's events before any
//! reply that shows it, so after a write of its own this task knows of everything committed
//! earlier. Once it has read all that, the copies are vouched for.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::sleep,
};
use zookeeper_client::{self as zk, AddWatchMode, EventType, PersistentWatcher, WatchedEvent};

use super::{
    Error,
    object::{Followed, Reading},
    stored::{self, Head, Paths},
    sweep::sweep,
};
use crate::{
    clock::{LedgerTime, Moment, SharedMoment},
    store::zookeeper::{Link, Session},
};

/// How long the copies count as current after a heartbeat was sent.
const TRUST: Duration = Duration::from_secs(3);

const HEARTBEAT: Duration = Duration::from_secs(1);

/// The least pause between two passes, in which a burst of changes becomes one.
const COALESCE: Duration = Duration::from_millis(20);

const SWEEP: Duration = Duration::from_secs(600);

/// The most parts in one request.
const STEP: usize = 128;

/// Asks for an object to be brought up to date, or with no name for a heartbeat, whose time on
/// the leader's clock is the reply.
pub(super) type Refresh = (Option<String>, oneshot::Sender<Result<u64, Error>>);

pub(super) struct Shared {
    pub link: Link,
    pub paths: Paths,
    pub current_until: SharedMoment,
    /// Changes when touch is lost or regained.
    pub in_touch: watch::Sender<bool>,
    /// The open objects, by escaped name.
    pub objects: Mutex<HashMap<String, Weak<dyn Followed>>>,
    /// The escaped names of the stored objects.
    pub names: watch::Sender<BTreeSet<String>>,
}

pub(super) async fn follow(shared: Arc<Shared>, mut requests: mpsc::UnboundedReceiver<Refresh>) {
    loop {
        let mut asked = Vec::new();
        let Err(error) = async {
            let session = shared.link.session()?;
            let watch =
                session.client.watch(&shared.paths.objects, AddWatchMode::PersistentRecursive);
            let watcher = session.call(watch).await?;
            let (shared, dirty, loaded, time) =
                (&*shared, HashMap::new(), HashMap::new(), LedgerTime(0));
            let mut follower =
                Follower { shared, session, watcher, dirty, loaded, time, now_ms: 0 };
            follower.run(&mut requests, &mut asked).await
        }
        .await;
        // Before any writer hears back, so that none reads a copy that lacks its write.
        shared.current_until.set(Moment(0));
        shared.in_touch.send_if_modified(std::mem::take);
        let error = Error::from(shared.link.explain(&error));
        let mut retry = std::pin::pin!(sleep(Duration::from_millis(100)));
        loop {
            asked.drain(..).for_each(|(_, reply)| drop(reply.send(Err(error.clone()))));
            tokio::select! {
                biased;
                () = &mut retry => break,
                Some(request) = requests.recv() => asked.push(request),
            }
        }
    }
}

/// What the task knows within one session.
struct Follower<'a> {
    shared: &'a Shared,
    session: Session,
    watcher: PersistentWatcher,
    /// The objects that changed since they were read, with their changed parts.
    dirty: HashMap<String, HashSet<u64>>,
    /// The objects that were read whole in this session.
    loaded: HashMap<String, Weak<dyn Followed>>,
    time: LedgerTime,
    now_ms: u64,
}

impl Follower<'_> {
    async fn run(
        &mut self,
        requests: &mut mpsc::UnboundedReceiver<Refresh>,
        asked: &mut Vec<Refresh>,
    ) -> Result<std::convert::Infallible, zk::Error> {
        let Shared { paths, names, .. } = self.shared;
        let mut beat = self.heartbeat().await?;
        let listed = self.session.children(&paths.objects).await?;
        names.send_replace(listed.into_iter().filter(|name| !name.contains('.')).collect());
        let (mut next_pass, mut next_sweep) = (Moment(0), Moment(0));
        loop {
            let must_beat =
                beat.elapsed() >= HEARTBEAT || asked.iter().any(|(name, _)| name.is_none());
            if must_beat {
                beat = self.heartbeat().await?;
            }
            if must_beat || next_pass <= Moment::now() {
                let began = Moment::now();
                self.pass(beat).await?;
                next_pass = Moment::now() + COALESCE.max(began.elapsed()).min(HEARTBEAT);
            }
            while let Some((name, _)) = asked.last() {
                let settled = match name {
                    Some(name) => self.refresh(name).await?,
                    None => true,
                };
                if !settled {
                    // A writer is about to read, and this copy may lack its write.
                    self.shared.current_until.set(Moment(0));
                }
                drop(asked.pop().map(|(_, reply)| reply.send(Ok(self.now_ms))));
            }
            if next_sweep <= Moment::now() {
                next_sweep = Moment::now() + SWEEP;
                let (session, paths, now_ms) = (self.session.clone(), paths.clone(), self.now_ms);
                tokio::spawn(async move { sweep(&session, &paths, now_ms).await });
            }
            let is_idle = self.dirty.is_empty();
            tokio::select! {
                biased;
                () = self.session.ended() => return Err(zk::Error::ConnectionLoss),
                Some(request) = requests.recv() => asked.push(request),
                () = (beat + HEARTBEAT).reached() => {}
                () = next_pass.reached(), if !is_idle => {}
                event = self.watcher.changed(), if is_idle => self.note(event)?,
            }
            asked.extend(std::iter::from_fn(|| requests.try_recv().ok()));
        }
    }

    /// Returns when it was sent.
    async fn heartbeat(&mut self) -> Result<Moment, zk::Error> {
        let (session, paths) = (&self.session, &self.shared.paths);
        loop {
            let sent = Moment::now();
            match session.call(session.client.set_data(&paths.pulse, &[], None)).await {
                Err(zk::Error::NoNode) => {
                    for path in [&paths.objects, &paths.writers, &paths.pulse] {
                        session.make(path).await?;
                    }
                }
                written => {
                    self.now_ms = written?.mtime as u64;
                    self.time = LedgerTime::observed(sent, self.now_ms);
                    return Ok(sent);
                }
            }
        }
    }

    fn note(&mut self, event: WatchedEvent) -> Result<(), zk::Error> {
        if event.event_type == EventType::Session {
            self.session.end();
            return Err(zk::Error::ConnectionLoss);
        }
        let path = event.path.strip_prefix(&self.shared.paths.objects).unwrap_or_default();
        let Some(path) = path.strip_prefix('/') else { return Ok(()) };
        let (name, rest) = path.split_once('.').unwrap_or((path, ""));
        let part = rest.split_once('/').and_then(|(_, id)| stored::parse_id(id));
        self.dirty.entry(name.into()).or_default().extend(part);
        self.shared.names.send_if_modified(|names| match event.event_type {
            EventType::NodeCreated if rest.is_empty() => names.insert(name.into()),
            EventType::NodeDeleted if rest.is_empty() => names.remove(name),
            _ => false,
        });
        Ok(())
    }

    fn drain(&mut self) -> Result<(), zk::Error> {
        while let Some(event) = self.watcher.changed().now_or_never() {
            self.note(event)?;
        }
        Ok(())
    }

    /// Brings every open object up to date, and then vouches for them as of `beat`.
    async fn pass(&mut self, beat: Moment) -> Result<(), zk::Error> {
        self.drain()?;
        let open: Vec<_> = {
            let mut objects = self.shared.objects.lock();
            objects.retain(|_, object| object.strong_count() > 0);
            self.dirty.retain(|name, _| objects.contains_key(name));
            self.loaded.retain(|name, _| objects.contains_key(name));
            objects.keys().cloned().collect()
        };
        let mut settled = true;
        for name in open {
            settled &= self.refresh(&name).await?;
        }
        if settled && self.shared.current_until.raise(beat + TRUST) <= Moment::now() {
            self.shared.in_touch.send_replace(true);
        }
        Ok(())
    }

    /// False if the object changed faster than it could be read.
    async fn refresh(&mut self, name: &str) -> Result<bool, zk::Error> {
        self.drain()?;
        let object = self.shared.objects.lock().get(name).and_then(Weak::upgrade);
        let Some(object) = object else { return Ok(true) };
        let weak = Arc::downgrade(&object);
        let is_loaded = self.loaded.get(name).is_some_and(|loaded| loaded.ptr_eq(&weak));
        if is_loaded && !self.dirty.contains_key(name) {
            return Ok(true);
        }
        self.loaded.remove(name);
        match self.read(name, object.life().filter(|_| is_loaded)).await {
            Ok(None) => return Ok(false),
            Ok(Some(reading)) => object.publish(Ok(reading), self.time),
            Err(error @ zk::Error::NoAuth) => {
                object.publish(Err(self.shared.link.explain(&error).into()), self.time);
                return Ok(true);
            }
            Err(error) => return Err(error),
        }
        self.loaded.insert(name.into(), weak);
        Ok(true)
    }

    /// Reads until one request, which has the head, also has every part that changed before it.
    /// So a reading never shows half of a write.
    async fn read(
        &mut self,
        name: &str,
        mut life: Option<u64>,
    ) -> Result<Option<Reading>, zk::Error> {
        let path = format!("{}/{name}", self.shared.paths.objects);
        let mut reading = Reading {
            head: None,
            folder_version: None,
            parts: HashMap::new(),
            is_whole: life.is_none(),
        };
        let mut wanted = HashSet::new();
        for _ in 0..32 {
            wanted.extend(self.dirty.remove(name).unwrap_or_default());
            let folder = stored::folder(&path, life.unwrap_or(0));
            let ids: Vec<_> = wanted.iter().copied().collect();
            let mut last: &[u64] = &[];
            for step in ids.chunks(STEP).chain(ids.is_empty().then_some(last)) {
                let parts = step.iter().map(|id| stored::part(&folder, *id));
                let mut nodes =
                    self.session.read(parts.chain([folder.clone(), path.clone()])).await?;
                reading.head = nodes.pop().flatten();
                reading.folder_version = nodes.pop().flatten().map(|(_, stat)| stat.version);
                let contents = nodes.into_iter().map(|node| node.map(|(sealed, _)| sealed));
                reading.parts.extend(step.iter().copied().zip(contents));
                last = step;
            }
            wanted = last.iter().copied().collect();
            self.drain()?;
            let head = reading.head.as_ref().and_then(|(head, stat)| Head::decode(head, stat).ok());
            let Some(head) = head else { return Ok(Some(reading)) };
            if life.replace(head.life) != Some(head.life) {
                let listed = self.session.children(&stored::folder(&path, head.life)).await?;
                wanted = listed.iter().filter_map(|id| stored::parse_id(id)).collect();
                (reading.parts, reading.is_whole) = (HashMap::new(), true);
            } else if self.dirty.get(name).is_none_or(|changed| changed.is_subset(&wanted)) {
                return Ok(Some(reading));
            }
        }
        Ok(None)
    }
}
