//! One encoding for equal values: the binary protocol, with fields, maps and sets in order.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Binary, Compact, Kind, Protocol, Reader, WireError};
use crate::limits::MAX_DEPTH;

/// Appends the canonical form of the struct that fills `bytes`.
#[inline]
pub(crate) fn canonicalize(
    bytes: &[u8],
    protocol: Protocol,
    out: &mut Vec<u8>,
) -> Result<(), WireError> {
    match protocol {
        Protocol::Binary => whole(Binary(bytes), out),
        Protocol::Compact => whole(Compact::new(bytes), out),
    }
}

fn whole<'a>(mut input: impl Reader<'a>, out: &mut Vec<u8>) -> Result<(), WireError> {
    fields(&mut input, out, 1)?;
    if input.rest().is_empty() { Ok(()) } else { Err(WireError::Malformed) }
}

#[inline(always)]
fn value<'a>(
    input: &mut impl Reader<'a>,
    kind: Kind,
    out: &mut Vec<u8>,
    depth: usize,
) -> Result<(), WireError> {
    match kind {
        Kind::Binary => {
            let bytes = input.binary()?;
            out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
            out.extend_from_slice(bytes);
            Ok(())
        }
        Kind::Struct | Kind::Map | Kind::Set | Kind::List if depth >= MAX_DEPTH => {
            Err(WireError::TooDeep)
        }
        Kind::Struct => fields(input, out, depth + 1),
        Kind::List => list(input, out, depth + 1),
        Kind::Set => {
            let (element, size) = input.sequence()?;
            out.push(element as u8);
            unordered(input, (element, None, size), out, depth + 1)
        }
        Kind::Map => match input.map()? {
            Some((key, value, size)) => {
                out.extend_from_slice(&[key as u8, value as u8]);
                unordered(input, (key, Some(value), size), out, depth + 1)
            }
            None => {
                out.extend_from_slice(&[0; 6]);
                Ok(())
            }
        },
        _ => input.scalar(kind, |bytes| out.extend_from_slice(bytes)),
    }
}

fn fields<'a>(
    input: &mut impl Reader<'a>,
    out: &mut Vec<u8>,
    depth: usize,
) -> Result<(), WireError> {
    let start = out.len();
    let (mut previous_id, mut ordered) = (0, true);
    while let Some((kind, id)) = input.field(previous_id)? {
        ordered &= id >= previous_id;
        previous_id = id;
        let [high, low] = id.to_be_bytes();
        out.extend_from_slice(&[kind as u8, high, low]);
        value(input, kind, out, depth)?;
    }
    if !ordered {
        order_fields(out, start)?;
    }
    out.push(0);
    Ok(())
}

#[cold]
fn order_fields(out: &mut Vec<u8>, start: usize) -> Result<(), WireError> {
    let mut spans = SmallVec::<[(i16, Range<usize>); 16]>::new();
    let mut written = Binary(&out[start..]);
    let mut from = start;
    while !written.0.is_empty() {
        let (kind, id) = written.field(0)?.ok_or(WireError::Malformed)?;
        written.skip(kind, 0)?;
        let to = out.len() - written.0.len();
        spans.push((id, from..to));
        from = to;
    }
    spans.sort_by_key(|(id, _)| *id);
    rearrange(out, start, spans.into_iter().map(|(_, span)| span));
    Ok(())
}

fn list<'a>(input: &mut impl Reader<'a>, out: &mut Vec<u8>, depth: usize) -> Result<(), WireError> {
    let (element, size) = input.sequence()?;
    out.push(element as u8);
    out.extend_from_slice(&size.to_be_bytes());
    (0..size).try_for_each(|_| value(input, element, out, depth))
}

/// Writes a set or a map, ordered by the canonical bytes of its keys. The sort is stable: where
/// a map repeats a key the last value wins, so that order is part of its meaning.
fn unordered<'a>(
    input: &mut impl Reader<'a>,
    (key, mapped, size): (Kind, Option<Kind>, u32),
    out: &mut Vec<u8>,
    depth: usize,
) -> Result<(), WireError> {
    out.extend_from_slice(&size.to_be_bytes());
    let start = out.len();
    let mut members = SmallVec::<[Member; 16]>::new();
    for _ in 0..size {
        let from = out.len();
        value(input, key, out, depth)?;
        let key = from..out.len();
        if let Some(kind) = mapped {
            value(input, kind, out, depth)?;
        }
        members.push(Member { lead: 0, key, end: out.len() });
    }
    if members.is_sorted_by_key(|member| &out[member.key.clone()]) {
        return Ok(());
    }
    // Padding, so that sixteen bytes can be read from the start of any key.
    out.extend_from_slice(&[0; 16]);
    for Member { lead, key, .. } in &mut members {
        let bytes = out[key.start..].first_chunk().map_or(0, |bytes| u128::from_be_bytes(*bytes));
        *lead = bytes & !u128::MAX.unbounded_shr(8 * key.len().min(16) as u32);
    }
    out.truncate(out.len() - 16);
    members.sort_by(|one, other| {
        one.lead.cmp(&other.lead).then_with(|| out[one.key.clone()].cmp(&out[other.key.clone()]))
    });
    rearrange(out, start, members.into_iter().map(|member| member.key.start..member.end));
    Ok(())
}

struct Member {
    /// The key's first bytes, and then zeros. They decide most comparisons.
    lead: u128,
    key: Range<usize>,
    end: usize,
}

/// Replaces `out[start..]` with `spans`, which cover it, in their new order.
fn rearrange(out: &mut Vec<u8>, start: usize, spans: impl Iterator<Item = Range<usize>>) {
    let end = out.len();
    spans.for_each(|span| out.extend_from_within(span));
    out.drain(start..end);
}
