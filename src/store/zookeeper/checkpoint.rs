//! A state in one znode, which lets the log's older entries go.

use zookeeper_client as zk;

use super::{
    Session,
    envelope::{self, MAX_REQUEST_BYTES},
    fields::{Packer, Unpacker},
    tree::Tree,
};
use crate::{key::ScopeId, store::memory::state::State};

/// Whoever appends an entry whose number is a multiple of this writes a checkpoint. As many
/// entries stay behind it, for replicas that are a little late.
pub(super) const INTERVAL: i32 = 512;

const CHANGE_BYTES: usize = 20;

/// `next` is the first entry that `state` lacks. The oldest changes give way to the size limit,
/// and the floor rises over them. It is `None` if the holds and the roster alone are too large.
pub(super) fn encode(state: &State, next: i32) -> Option<Vec<u8>> {
    let mut out = Packer::default();
    out.id(state.epoch).number(next as u64).number(state.now_ms).number(state.clock);
    out.number(state.retention_ms).number(state.roster);
    out.list(state.switches.values(), Packer::switch);
    out.list(state.policies.values(), |out, (listing, until)| {
        out.listing(listing).number(until.unwrap_or(0))
    });
    out.list(&state.holds, |out, (id, (until, scopes))| {
        out.number(*id).number(*until).scopes(scopes)
    });
    let room = MAX_REQUEST_BYTES.checked_sub(out.0.len())? / CHANGE_BYTES;
    let mut changes = state.history.iter();
    let (floor, floor_ms) = match changes.len().checked_sub(room + 1).and_then(|n| changes.nth(n)) {
        Some((clock, (_, at_ms))) => (state.floor.max(*clock), *at_ms),
        None => (state.floor, state.floor_ms),
    };
    out.number(floor).number(floor_ms);
    out.list(changes, |out, (clock, (scope, at_ms))| out.number(*clock).id(scope.0).number(*at_ms));
    Some(envelope::seal(&out.0))
}

/// The checkpoint that starts an epoch. It keeps the earlier one's switches.
pub(super) fn first(epoch: u64, next: i32, earlier: Option<&State>) -> Vec<u8> {
    let mut state = State::new(epoch);
    state.switches.extend(earlier.into_iter().flat_map(|earlier| earlier.switches.clone()));
    encode(&state, next).or_else(|| encode(&State::new(epoch), next)).unwrap_or_default()
}

fn position(from: &mut Unpacker<'_>) -> Option<(u64, i32)> {
    Some((from.id()?, from.number()?.try_into().ok()?))
}

pub(super) fn decode(body: &[u8]) -> Option<(State, i32)> {
    let from = &mut Unpacker(body);
    let (epoch, next) = position(from)?;
    let mut state = State::new(epoch);
    (state.now_ms, state.clock) = (from.number()?, from.number()?);
    (state.retention_ms, state.roster) = (from.number()?, from.number()?);
    for switch in from.list(Unpacker::switch)? {
        state.switches.insert(switch.method, switch);
    }
    for (listing, until) in from.list(|from| Some((from.listing()?, from.number()?)))? {
        state.policies.insert(listing.id, (listing, Some(until).filter(|until| *until != 0)));
    }
    for _ in 0..from.number()? {
        state.add_hold(from.number()?, from.number()?, from.scopes()?);
    }
    (state.floor, state.floor_ms) = (from.number()?, from.number()?);
    for _ in 0..from.number()? {
        state.remember(from.number()?, ScopeId(from.id()?), from.number()?);
    }
    Some((state, next))
}

/// Stores a checkpoint if it is later than the stored one of its epoch, and trims the log.
pub(super) async fn store(session: &Session, tree: &Tree, new: &[u8]) -> Result<(), zk::Error> {
    let position = |sealed| position(&mut Unpacker(envelope::open(sealed).ok()?));
    let Some((epoch, next)) = position(new) else { return Ok(()) };
    let client = &session.client;
    let version = match session.read([&tree.checkpoint]).await?.pop().flatten() {
        Some((old, stat)) => match position(&old) {
            Some((old_epoch, old_next)) if old_epoch != epoch || old_next >= next => return Ok(()),
            _ => stat.version,
        },
        None => session.make(&tree.checkpoint).await.map(|()| 0)?,
    };
    session.call(client.set_data(&tree.checkpoint, new, Some(version))).await?;
    let number = |name: &str| name.strip_prefix('e')?.parse::<i32>().ok();
    let is_old = |name: &str| number(name).is_some_and(|number| number < next - INTERVAL);
    session.delete_children(&tree.log, is_old).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_fits_a_znode_and_calls_nothing_fresh_that_its_state_does_not() {
        let mut state = State::new(7);
        let scopes: Vec<_> = (0..60_000).map(ScopeId).collect();
        state.record(&scopes);
        state.hold(&[ScopeId(1)]);
        let sealed = encode(&state, 9).unwrap();
        assert!(sealed.len() < MAX_REQUEST_BYTES + 100);

        let body = envelope::open(&sealed).unwrap();
        let (copy, next) = decode(body).unwrap();
        assert_eq!((copy.head().stamp, next), (state.head().stamp, 9));
        assert!(copy.history.len() > 49_000 && copy.standing(&[ScopeId(1)]).held);
        for scope in scopes.chunks(1) {
            assert_eq!(copy.standing(scope).changed, state.standing(scope).changed.max(copy.floor));
        }
        assert!((0..200).all(|length| decode(&body[..length]).is_none()));
    }
}
