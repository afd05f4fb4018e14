//! The commands in the log. One entry holds several, end to end.

use std::time::Duration;

use super::fields::{Packer, Unpacker};
use crate::{
    key::ScopeId,
    store::{ANNOUNCEMENT, Announcement, Head, Stamp, memory::state::State},
};

/// A logged announcement lasts this much longer than it must, so that it also serves every
/// process that announces the same policy meanwhile.
const SPARE: Duration = Duration::from_millis(400);

pub(super) enum Command {
    Record(Vec<ScopeId>),
    Hold(Vec<ScopeId>),
    Extend(Stamp),
    Release(Stamp, Vec<ScopeId>),
    Announce(Announcement),
    Switch(ScopeId, bool),
}

/// The ledger just after a command.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub head: Head,
    /// Whether the hold that it named was still there.
    pub intact: bool,
}

impl Command {
    pub fn apply(&self, state: &mut State) -> Outcome {
        let mut intact = true;
        match self {
            Self::Record(scopes) => state.record(scopes),
            Self::Hold(scopes) => state.hold(scopes),
            Self::Extend(hold) => intact = state.extend(*hold),
            Self::Release(hold, scopes) => intact = state.release(*hold, scopes),
            Self::Announce(announcement) => state.announce(announcement, ANNOUNCEMENT + SPARE),
            Self::Switch(method, on) => state.switch(*method, *on),
        }
        Outcome { head: state.head(), intact }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Packer::default();
        match self {
            Self::Record(scopes) => out.byte(1).scopes(scopes),
            Self::Hold(scopes) => out.byte(2).scopes(scopes),
            Self::Extend(hold) => out.byte(3).id(hold.epoch).number(hold.clock),
            Self::Release(hold, scopes) => {
                out.byte(4).id(hold.epoch).number(hold.clock).scopes(scopes)
            }
            Self::Announce(Announcement { policies, retention_ms, switches, forget, known }) => {
                let (epoch, roster) = known.unwrap_or_default();
                out.byte(5).list(policies, Packer::listing).number(*retention_ms);
                out.list(switches, Packer::switch).list(forget, |out, id| out.id(*id));
                out.id(epoch).number(roster)
            }
            Self::Switch(method, on) => out.byte(6).id(method.0).byte(u8::from(*on)),
        };
        out.0
    }

    pub fn decode_all(entry: &[u8]) -> Option<Vec<Self>> {
        let (mut from, mut commands) = (Unpacker(entry), Vec::new());
        while let Some(kind) = from.byte() {
            commands.push(match kind {
                1 => Self::Record(from.scopes()?),
                2 => Self::Hold(from.scopes()?),
                3 => Self::Extend(from.stamp()?),
                4 => Self::Release(from.stamp()?, from.scopes()?),
                5 => Self::Announce(Announcement {
                    policies: from.list(Unpacker::listing)?,
                    retention_ms: from.number()?,
                    switches: from.list(Unpacker::switch)?,
                    forget: from.list(Unpacker::id)?,
                    known: Some((from.id()?, from.number()?)).filter(|(epoch, _)| *epoch != 0),
                }),
                6 => Self::Switch(ScopeId(from.id()?), from.byte()? == 1),
                _ => return None,
            });
        }
        Some(commands)
    }
}
