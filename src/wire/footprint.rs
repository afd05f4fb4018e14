//! How much memory a value takes once it is decoded.

use super::{Binary, Kind, Reader, WireError};
use crate::limits::MAX_DEPTH;

/// A string's own size in pilota's generated types; its text stays in the encoded buffer.
const STRING: usize = size_of::<pilota::FastStr>();
const LIST: usize = 24;
const TABLE: usize = 64;
const ALLOCATION: usize = 16;

/// An estimate of the memory, beside `encoded` itself, that pilota's types need for this
/// binary struct. It cannot see unset fields that follow a struct's last set field.
pub(crate) fn footprint(encoded: &[u8]) -> Result<usize, WireError> {
    of(&mut Binary(encoded), Kind::Struct, 0).map(|size| size.inline + size.heap)
}

#[derive(Default)]
struct Size {
    inline: usize,
    heap: usize,
}

fn of(input: &mut Binary<'_>, kind: Kind, depth: usize) -> Result<Size, WireError> {
    let mut size = Size::default();
    match kind {
        Kind::Binary => size.inline = input.binary().map(|_| STRING)?,
        Kind::Struct | Kind::Map | Kind::Set | Kind::List if depth >= MAX_DEPTH => {
            return Err(WireError::TooDeep);
        }
        Kind::Struct => {
            let mut previous_id = 0;
            while let Some((kind, id)) = input.field(previous_id)? {
                let field = of(input, kind, depth + 1)?;
                // A short gap in the ids is likely unset fields, which take room all the same.
                let unset = (i32::from(id) - i32::from(previous_id) - 1).clamp(0, 8) as usize;
                size.inline += field.inline.max(16) + unset * STRING;
                size.heap += field.heap;
                previous_id = id;
            }
        }
        Kind::List | Kind::Set | Kind::Map => {
            let members = match kind {
                Kind::Map => {
                    input.map()?.map(|(key, value, count)| ([Some(key), Some(value)], count))
                }
                _ => Some(input.sequence().map(|(element, count)| ([Some(element), None], count))?),
            };
            let (kinds, count) = members.unwrap_or_default();
            let mut slots = 0;
            for kind in (0..count).flat_map(|_| kinds.into_iter().flatten()) {
                let member = of(input, kind, depth + 1)?;
                slots += member.inline;
                size.heap += member.heap;
            }
            // A hash table may be less than half full.
            (size.inline, slots) =
                if kind == Kind::List { (LIST, slots) } else { (TABLE, slots * 5 / 2) };
            size.heap += slots + ALLOCATION;
        }
        _ => input.scalar(kind, |bytes| size.inline = bytes.len())?,
    }
    Ok(size)
}
