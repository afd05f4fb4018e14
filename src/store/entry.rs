//! The stored form of a result. `docs/formats.md` gives the layout.

use bytes::{Buf, BufMut, Bytes};

use super::Stamp;
use crate::{
    key::{ScopeId, Scopes},
    limits::{MAX_RESULT_BYTES, MAX_TAGS},
};

const VERSION: u8 = 1;
const LZ4: u8 = 1;
const CHECKSUM_BYTES: usize = 4;

/// Where the epoch and the clock start. The Redis sweep reads them in place.
pub(crate) const STAMP_OFFSET: usize = 2;

/// Results of this size and more are compressed, if that saves at least a quarter. Below it,
/// decompressing costs a hit more than a fast network does.
const COMPRESS_FROM: usize = 128 << 10;

/// The inherited scopes of an entry come beside its own key's.
const MAX_SCOPES: usize = MAX_TAGS + 1;

pub(crate) struct Entry {
    pub stamp: Stamp,
    pub guard: [u8; 16],
    /// On the ledger's clock.
    pub stored_ms: u64,
    pub ttl_ms: u64,
    /// The scopes beyond those that the key itself implies.
    pub scopes: Scopes,
    /// The method's result struct.
    pub result: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    Damaged,
    UnknownFormat,
}

impl Entry {
    pub fn encode(&self) -> Vec<u8> {
        let compressed = (self.result.len() >= COMPRESS_FROM)
            .then(|| lz4_flex::block::compress_prepend_size(&self.result))
            .filter(|compressed| compressed.len() <= self.result.len() / 4 * 3);
        let body = compressed.as_deref().unwrap_or(&self.result);
        let mut out = Vec::with_capacity(64 + 8 * self.scopes.len() + body.len());
        out.put_u8(VERSION);
        out.put_u8(if compressed.is_some() { LZ4 } else { 0 });
        out.put_u64(self.stamp.epoch);
        out.put_uint(self.stamp.clock, 6);
        out.put_slice(&self.guard);
        out.put_uint(self.stored_ms, 6);
        out.put_uint(self.ttl_ms, 5);
        out.put_u16(self.scopes.len() as u16);
        out.extend(ScopeId::pack(&self.scopes));
        out.put_slice(body);
        out.put_u32(crc32fast::hash(&out));
        out
    }

    pub fn decode(mut bytes: Vec<u8>) -> Result<Self, Unreadable> {
        if bytes.first().is_some_and(|version| *version != VERSION) {
            return Err(Unreadable::UnknownFormat);
        }
        let (checked, checksum) =
            bytes.split_last_chunk::<CHECKSUM_BYTES>().ok_or(Unreadable::Damaged)?;
        if crc32fast::hash(checked) != u32::from_be_bytes(*checksum) {
            return Err(Unreadable::Damaged);
        }
        let (flags, mut entry, body) = Self::header(checked).ok_or(Unreadable::Damaged)?;
        entry.result = match flags {
            0 => {
                let body = checked.len() - body.len()..checked.len();
                bytes.truncate(body.end);
                let mut result = Bytes::from(bytes);
                result.advance(body.start);
                result
            }
            LZ4 => decompress(body).ok_or(Unreadable::Damaged)?.into(),
            _ => return Err(Unreadable::UnknownFormat),
        };
        Ok(entry)
    }

    pub fn stamp_of(bytes: &[u8]) -> Option<Stamp> {
        Self::header(bytes).map(|(_, entry, _)| entry.stamp)
    }

    /// The flags, the entry without its result, and the bytes that follow.
    fn header(mut bytes: &[u8]) -> Option<(u8, Self, &[u8])> {
        let [_, flags] = bytes.try_get_u16().ok()?.to_be_bytes();
        let entry = Self {
            stamp: Stamp { epoch: bytes.try_get_u64().ok()?, clock: bytes.try_get_uint(6).ok()? },
            guard: bytes.try_get_u128().ok()?.to_be_bytes(),
            stored_ms: bytes.try_get_uint(6).ok()?,
            ttl_ms: bytes.try_get_uint(5).ok()?,
            scopes: {
                let count = usize::from(bytes.try_get_u16().ok()?);
                ScopeId::unpack(bytes.split_off(..count * 8).filter(|_| count <= MAX_SCOPES)?)
                    .collect()
            },
            result: Bytes::new(),
        };
        Some((flags, entry, bytes))
    }
}

fn decompress(body: &[u8]) -> Option<Vec<u8>> {
    let (size, block) = lz4_flex::block::uncompressed_size(body).ok()?;
    let result =
        (size <= MAX_RESULT_BYTES).then(|| lz4_flex::block::decompress(block, size))?.ok()?;
    (result.len() == size).then_some(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(result: Vec<u8>) -> Entry {
        let (stamp, scopes) = (Stamp { epoch: 7, clock: 9 }, Scopes::from_slice(&[ScopeId(3)]));
        Entry { stamp, guard: [5; 16], stored_ms: 11, ttl_ms: 13, scopes, result: result.into() }
    }

    #[test]
    fn damage_behind_a_valid_checksum_is_no_panic() {
        let mut rng = fastrand::Rng::with_seed(3);
        for size in [0, 100, COMPRESS_FROM].repeat(100) {
            let mut bytes = entry(vec![1; size]).encode();
            bytes.truncate(bytes.len() - CHECKSUM_BYTES);
            crate::fuzz::entry(&bytes);
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            crate::fuzz::entry(&bytes);
        }
    }

    #[test]
    fn a_result_that_would_expand_past_the_limit_is_refused() {
        assert!(Entry::decode(entry(vec![0; MAX_RESULT_BYTES]).encode()).is_ok());
        let bomb = entry(vec![0; MAX_RESULT_BYTES + 1]).encode();
        assert!(bomb.len() < MAX_RESULT_BYTES / 100);
        assert_eq!(Entry::decode(bomb).err(), Some(Unreadable::Damaged));
    }
}
