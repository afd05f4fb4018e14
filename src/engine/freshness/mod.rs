//! This process's side of the ledger: what it may serve, and what its writes wait for.

mod acks;
mod backlog;
mod holds;
mod invalidate;
mod mirror;
mod reader;
mod roster;

pub(super) use self::{
    acks::Acks,
    backlog::{Backlog, Certainty},
    holds::Holds,
    mirror::Verdict,
    reader::Reader,
    roster::{Member, Roster},
};
