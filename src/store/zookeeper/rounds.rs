//! The task that owns the replica. Each round serves all the calls that are waiting: it writes
//! once, reads what the log has gained, and answers them from the replica.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::sync::{mpsc, watch};
use zookeeper_client::{self as zk, CreateMode, MultiWriteResult, SessionId, Stat};

use super::{
    Link, Session, checkpoint,
    command::Outcome,
    envelope,
    readers::{Registration, least_ack},
    replica::{Replica, written_ms},
    tree::{Fault, Header, Tree},
};
use crate::{
    Error,
    store::{
        Head, LEASE, Receipt, Stamp,
        memory::state::{State, millis},
    },
};

/// A round takes no more commands once its entry is this large.
const FULL_ENTRY_BYTES: usize = 32 << 10;

const TRIES: usize = 5;

/// What a call needs done before it is answered.
pub(super) enum Step {
    /// Nothing: an answer that is a little old will do.
    Glance,
    /// Some write, so that the answer is current.
    Read,
    Append {
        command: Vec<u8>,
        wakes: bool,
    },
    Sync {
        reader: u64,
        applied: Stamp,
    },
    Leave,
}

type Answer = Box<dyn FnOnce(Result<&Seen<'_>, &Error>) + Send>;

pub(super) struct Job {
    pub step: Step,
    pub answer: Answer,
}

/// The ledger at the end of a round.
pub(super) struct Seen<'a> {
    pub state: &'a State,
    /// Its time is that of the round's write, which may be later than the last entry's.
    pub head: Head,
    /// Of this call's command; for a call with none, of the round.
    pub outcome: Outcome,
    pub round: &'a Round,
}

pub(super) struct Round {
    pub readers: usize,
    /// Their names, if the round appended.
    listed: Vec<String>,
    born_ms: u64,
    outcomes: Vec<Outcome>,
}

impl Seen<'_> {
    pub fn receipt(&self) -> Receipt {
        let head = self.outcome.head;
        let unsettled_ms = (self.round.born_ms + millis(LEASE) + 1).saturating_sub(head.now_ms);
        Receipt {
            head,
            acked: least_ack(&self.round.listed, head.stamp),
            unsettled: Duration::from_millis(unsettled_ms),
        }
    }
}

pub(super) struct Rounds {
    link: Link,
    tree: Arc<Tree>,
    /// The latest place that any call was told of.
    told: watch::Sender<Stamp>,
    /// The floor at that place. A mirror relies on it never falling.
    floor: u64,
    now_ms: u64,
    replica: Option<(SessionId, Replica)>,
    registration: Registration,
    /// The root's version when it was last read.
    root_version: i32,
}

impl Rounds {
    pub fn new(link: Link, tree: Arc<Tree>, told: watch::Sender<Stamp>) -> Self {
        let registration = Registration::default();
        Self { link, tree, told, floor: 0, now_ms: 0, replica: None, registration, root_version: 0 }
    }

    pub async fn serve(mut self, mut queue: mpsc::UnboundedReceiver<Job>) {
        while let Some(first) = queue.recv().await {
            let (mut jobs, mut entry, mut next) = (Vec::new(), Vec::new(), Some(first));
            while let Some(job) = next {
                if let Step::Append { command, .. } = &job.step {
                    entry.extend_from_slice(command);
                }
                // A leave ends its round, so that it comes before any later sync.
                let is_full = entry.len() >= FULL_ENTRY_BYTES || matches!(job.step, Step::Leave);
                jobs.push(job);
                next = if is_full { None } else { queue.try_recv().ok() };
            }
            let steps: Vec<_> = jobs.iter().map(|job| &job.step).collect();
            let round = self.persevere(&steps, &entry).await;
            self.answer(jobs, round);
        }
    }

    fn answer(&mut self, jobs: Vec<Job>, round: Result<Round, Error>) {
        let overtaken = Error::store("the ledger in ZooKeeper is being replaced");
        let (round, state) = match (&round, &self.replica) {
            (Ok(round), Some((_, replica))) => (round, &replica.state),
            (round, _) => {
                let error = round.as_ref().err().unwrap_or(&overtaken);
                return jobs.into_iter().for_each(|job| (job.answer)(Err(error)));
            }
        };
        let head = Head { now_ms: self.now_ms.max(state.now_ms), ..state.head() };
        self.told.send_replace(head.stamp);
        self.floor = state.floor;
        let mut outcomes = round.outcomes.iter().copied();
        for Job { step, answer } in jobs {
            let outcome = matches!(step, Step::Append { .. }).then(|| outcomes.next()).flatten();
            let outcome = outcome.unwrap_or(Outcome { head, intact: false });
            answer(Ok(&Seen { state, head, outcome, round }));
        }
    }

    /// A try that fails may have appended already. A command does no harm a second time: it
    /// invalidates again, or adds a hold that expires.
    async fn persevere(&mut self, steps: &[&Step], entry: &[u8]) -> Result<Round, Error> {
        let session = self.link.session().map_err(|error| self.link.explain(&error))?;
        self.replica.take_if(|(of, _)| *of != session.client.session_id());
        let mut must_append = !entry.is_empty();
        for tried in 0..TRIES {
            let must_write = tried > 0 || self.replica.is_none();
            let fault =
                match self.round(&session, steps, must_append.then_some(entry), must_write).await {
                    // Only an entry moves the replicas' time, and so ends an expired hold. An empty
                    // one will do.
                    Ok(_) if !must_append && self.is_due() => {
                        must_append = true;
                        continue;
                    }
                    Ok(round) => return Ok(round),
                    Err(Fault::Lost) => {
                        let earlier = self.replica.take();
                        let earlier = earlier.as_ref().map(|(_, replica)| &replica.state);
                        self.tree.start_epoch(&session, self.root_version, earlier).await.err()
                    }
                    Err(fault) => Some(fault),
                };
            match fault {
                None | Some(Fault::Lost | Fault::Overtaken) => {}
                Some(Fault::ZooKeeper(error)) => return Err(self.link.explain(&error)),
                Some(Fault::NewerFormat) => {
                    return Err(Error::setting(
                        "the ledger in ZooKeeper is of a newer format; upgrade thrift-cache",
                    ));
                }
            }
        }
        Err(Error::store("the ledger in ZooKeeper keeps being lost"))
    }

    fn is_due(&self) -> bool {
        self.replica.as_ref().is_some_and(|(_, replica)| replica.state.is_due(self.now_ms))
    }

    async fn round(
        &mut self,
        session: &Session,
        steps: &[&Step],
        entry: Option<&[u8]>,
        must_write: bool,
    ) -> Result<Round, Fault> {
        let written = self.write(session, steps, entry, must_write).await;
        let tree = self.tree.clone();
        // The root is read after the readers, so a list from a later epoch never passes.
        let listed = OptionFuture::from(entry.map(|_| session.children(&tree.readers)));
        let nodes = session.read([&tree.root, &tree.log, &tree.readers]);
        let (listed, nodes) = futures::join!(listed, nodes);
        let nodes = nodes?;
        self.root_version = nodes[0].as_ref().map_or(0, |(_, root)| root.version);
        let header = Header::decode(nodes[0].as_ref().map_or(&[], |(header, _)| header))?;
        let [Some((_, root)), Some((_, log)), Some((_, readers))] = &nodes[..] else {
            return Err(Fault::Lost);
        };
        if !header.describes(log, readers) {
            return Err(Fault::Lost);
        }
        let (stat, own) = match written {
            // What the write missed may have been made since, with the epoch.
            Err(Fault::Lost) if !must_write => return Err(Fault::Overtaken),
            written => written?,
        };
        let outcomes = self.catch_up(session, header.epoch, root, log.version, own).await?;
        let (_, replica) = self.replica.as_mut().ok_or(Fault::Overtaken)?;

        // A zxid's upper half counts elections. An ensemble that was restored from a backup has
        // held one, and nothing else tells it from an ensemble that has lost nothing.
        let is_new_leader = stat.is_some_and(|stat| stat.mzxid >> 32 != root.mzxid >> 32);
        let told = *self.told.borrow();
        if is_new_leader || (told.epoch == header.epoch && replica.state.clock < told.clock) {
            return Err(Fault::Lost);
        }
        if told.epoch == header.epoch {
            replica.state.floor = replica.state.floor.max(self.floor);
        } else {
            self.now_ms = 0;
        }
        self.now_ms = self.now_ms.max(stat.as_ref().map_or(0, written_ms));
        if own.is_some() && outcomes.is_none() {
            return Err(Fault::Overtaken);
        }
        if own.is_some_and(|own| own > 0 && own % checkpoint::INTERVAL == 0) {
            compact(session.clone(), tree, replica);
        }
        Ok(Round {
            readers: usize::try_from(readers.num_children).unwrap_or(0),
            listed: listed.transpose()?.unwrap_or_default(),
            born_ms: written_ms(root),
            outcomes: outcomes.unwrap_or_default(),
        })
    }

    /// Returns what was written last, and the number of the entry if there is one.
    async fn write(
        &mut self,
        session: &Session,
        steps: &[&Step],
        entry: Option<&[u8]>,
        mut must_write: bool,
    ) -> Result<(Option<Stat>, Option<i32>), Fault> {
        let (tree, mut written, mut wakes) = (&*self.tree, None, false);
        // A reader syncs one at a time, so it has given up on all but the last.
        let last_sync = steps.iter().rposition(|step| matches!(step, Step::Sync { .. }));
        for (nth, step) in steps.iter().enumerate() {
            match step {
                Step::Glance => {}
                Step::Sync { .. } if Some(nth) != last_sync => {}
                Step::Read => must_write = true,
                Step::Append { wakes: this, .. } => wakes |= this,
                Step::Sync { reader, applied } => {
                    written = Some(self.registration.renew(session, tree, *reader, *applied).await?)
                }
                Step::Leave => self.registration.leave(session).await,
            }
        }
        if let Some(entry) = entry {
            let log = append(session, tree, entry, wakes).await?;
            return Ok((Some(log), Some(log.version.wrapping_sub(1))));
        }
        if must_write && written.is_none() {
            written = Some(session.call(session.client.set_data(&tree.pulse, &[], None)).await?);
        }
        Ok((written, None))
    }

    async fn catch_up(
        &mut self,
        session: &Session,
        epoch: u64,
        root: &Stat,
        end: i32,
        own: Option<i32>,
    ) -> Result<Option<Vec<Outcome>>, Fault> {
        if let Some((_, replica)) = &mut self.replica
            && replica.state.epoch == epoch
        {
            match replica.follow(session, &self.tree, end, own).await {
                // The entries that it lacks may have been trimmed.
                Err(Fault::Lost) => {}
                followed => return followed,
            }
        }
        let loaded = Replica::load(session, &self.tree, epoch, root).await?;
        // A checkpoint from after `end` would be ahead of what this round has checked.
        let is_ahead = loaded.next > end;
        let (_, replica) = self.replica.insert((session.client.session_id(), loaded));
        if is_ahead {
            return Err(Fault::Overtaken);
        }
        replica.follow(session, &self.tree, end, own).await
    }
}

/// Returns the log's new state.
async fn append(session: &Session, tree: &Tree, entry: &[u8], wakes: bool) -> Result<Stat, Fault> {
    let sequential = CreateMode::PersistentSequential.with_acls(session.acls);
    let mut append = session.client.new_multi_writer();
    append.add_create(&format!("{}/e", tree.log), &envelope::seal(entry), &sequential)?;
    if wakes {
        append.add_set_data(&tree.wake, &[], None)?;
    }
    append.add_set_data(&tree.log, &[], None)?;
    match session.call(append.commit()).await?.pop() {
        Some(MultiWriteResult::SetData { stat }) => Ok(stat),
        _ => Err(zk::Error::UnexpectedError("a write has no result".into()).into()),
    }
}

fn compact(session: Session, tree: Arc<Tree>, replica: &Replica) {
    let Some(encoded) = checkpoint::encode(&replica.state, replica.next) else {
        return tracing::warn!("the holds and policies exceed a znode, so the log is not trimmed");
    };
    tokio::spawn(async move {
        if let Err(error) = checkpoint::store(&session, &tree, &encoded).await {
            tracing::debug!(%error, "the log was not trimmed; the next checkpoint will do so");
        }
    });
}
