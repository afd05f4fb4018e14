//! This process's copy of the ledger, and how it follows the log.

use zookeeper_client::Stat;

use super::{
    Session, checkpoint,
    command::{Command, Outcome},
    envelope,
    tree::{Fault, Tree},
};
use crate::{key::ScopeId, store::memory::state::State};

/// The most entries in one request.
const STEP: i32 = 128;

pub(super) struct Replica {
    pub state: State,
    /// The first entry that is not applied yet.
    pub next: i32,
}

/// The leader's wall clock at a znode's last write. An epoch has one leader, so all of its times
/// come from one machine.
pub(super) fn written_ms(stat: &Stat) -> u64 {
    stat.mtime.clamp(0, (1 << 47) - 1) as u64
}

impl Replica {
    /// Loads the checkpoint of `epoch`, which began when `root` was written.
    pub async fn load(
        session: &Session,
        tree: &Tree,
        epoch: u64,
        root: &Stat,
    ) -> Result<Self, Fault> {
        let (sealed, stat) = session.call(session.client.get_data(&tree.checkpoint)).await?;
        let (mut state, next) = checkpoint::decode(envelope::open(&sealed)?).ok_or(Fault::Lost)?;
        if state.epoch != epoch {
            return Err(Fault::Lost);
        }
        // The first checkpoint could not know its own time.
        if stat.mzxid == root.mzxid {
            state.advance(written_ms(root));
            state.floor_ms = state.now_ms;
            state.hold(&[ScopeId::NAMESPACE]);
        }
        Ok(Self { state, next })
    }

    /// Applies the entries before `end`, and returns the outcomes of entry `own` if it is one.
    pub async fn follow(
        &mut self,
        session: &Session,
        tree: &Tree,
        end: i32,
        own: Option<i32>,
    ) -> Result<Option<Vec<Outcome>>, Fault> {
        let mut own_outcomes = None;
        while self.next < end {
            let step = self.next..end.min(self.next.saturating_add(STEP));
            for entry in session.read(step.map(|number| tree.entry(number))).await? {
                let (sealed, stat) = entry.ok_or(Fault::Lost)?;
                let commands = Command::decode_all(envelope::open(&sealed)?).ok_or(Fault::Lost)?;
                self.state.advance(written_ms(&stat));
                let outcomes: Vec<_> =
                    commands.iter().map(|command| command.apply(&mut self.state)).collect();
                if own == Some(self.next) {
                    own_outcomes = Some(outcomes);
                }
                self.next += 1;
            }
        }
        Ok(own_outcomes)
    }
}
