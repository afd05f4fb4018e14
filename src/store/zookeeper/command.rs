//! The commands in the log. One entry holds several, end to end.

use std::time::Duration;

use bytes::{Buf, BufMut};

use crate::{
    key::ScopeId,
    store::{ANNOUNCEMENT, Announcement, Head, Listing, Stamp, Switch, memory::state::State},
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
        let mut out = Writer::default();
        match self {
            Self::Record(scopes) => out.byte(1).scopes(scopes),
            Self::Hold(scopes) => out.byte(2).scopes(scopes),
            Self::Extend(hold) => out.byte(3).id(hold.epoch).number(hold.clock),
            Self::Release(hold, scopes) => {
                out.byte(4).id(hold.epoch).number(hold.clock).scopes(scopes)
            }
            Self::Announce(Announcement { policies, retention_ms, switches, forget, known }) => {
                let (epoch, roster) = known.unwrap_or_default();
                out.byte(5).list(policies, Writer::listing).number(*retention_ms);
                out.list(switches, Writer::switch).list(forget, |out, id| out.id(*id));
                out.id(epoch).number(roster)
            }
            Self::Switch(method, on) => out.byte(6).id(method.0).byte(u8::from(*on)),
        };
        out.0
    }

    pub fn decode_all(entry: &[u8]) -> Option<Vec<Self>> {
        let (mut from, mut commands) = (Reader(entry), Vec::new());
        while let Some(kind) = from.byte() {
            commands.push(match kind {
                1 => Self::Record(from.scopes()?),
                2 => Self::Hold(from.scopes()?),
                3 => Self::Extend(from.stamp()?),
                4 => Self::Release(from.stamp()?, from.scopes()?),
                5 => Self::Announce(Announcement {
                    policies: from.list(Reader::listing)?,
                    retention_ms: from.number()?,
                    switches: from.list(Reader::switch)?,
                    forget: from.list(Reader::id)?,
                    known: Some((from.id()?, from.number()?)).filter(|(epoch, _)| *epoch != 0),
                }),
                6 => Self::Switch(ScopeId(from.id()?), from.byte()? == 1),
                _ => return None,
            });
        }
        Some(commands)
    }
}

/// Big-endian fields. An id has eight bytes; a clock, a time or a count has six, so no sum of
/// two that were read can overflow.
#[derive(Default)]
pub(super) struct Writer(pub Vec<u8>);

impl Writer {
    pub fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.put_u8(byte);
        self
    }

    pub fn id(&mut self, id: u64) -> &mut Self {
        self.0.put_u64(id);
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.0.put_uint(number, 6);
        self
    }

    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        put: impl Fn(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let items = items.into_iter();
        let out = self.number(items.len() as u64);
        items.fold(out, put)
    }

    pub fn scopes(&mut self, scopes: &[ScopeId]) -> &mut Self {
        self.list(scopes, |out, scope| out.id(scope.0))
    }

    pub fn listing(&mut self, listing: &Listing) -> &mut Self {
        self.id(listing.id).number(listing.terms.len() as u64).0.put_slice(&listing.terms);
        self
    }

    pub fn switch(&mut self, switch: &Switch) -> &mut Self {
        self.id(switch.method.0).byte(u8::from(switch.on)).number(switch.version)
    }
}

pub(super) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    pub fn id(&mut self) -> Option<u64> {
        self.0.try_get_u64().ok()
    }

    pub fn number(&mut self) -> Option<u64> {
        self.0.try_get_uint(6).ok()
    }

    pub fn list<T>(&mut self, get: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| get(self)).collect()
    }

    fn stamp(&mut self) -> Option<Stamp> {
        Some(Stamp { epoch: self.id()?, clock: self.number()? })
    }

    pub fn scopes(&mut self) -> Option<Vec<ScopeId>> {
        self.list(|from| from.id().map(ScopeId))
    }

    pub fn listing(&mut self) -> Option<Listing> {
        let (id, length) = (self.id()?, usize::try_from(self.number()?).ok()?);
        Some(Listing { id, terms: self.0.split_off(..length)?.to_vec() })
    }

    pub fn switch(&mut self) -> Option<Switch> {
        Some(Switch { method: ScopeId(self.id()?), on: self.byte()? == 1, version: self.number()? })
    }
}
