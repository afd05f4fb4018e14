//! A view of one encoded value.

use std::{fmt, io::Write, iter};

use super::{Binary, Kind, Reader};

/// A Thrift value, read in place. Key extractors and result predicates look at calls through it.
///
/// Its `Debug` output leaves the content out.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    kind: Kind,
    /// Exactly this value, in the binary protocol.
    bytes: &'a [u8],
}

impl<'a> Value<'a> {
    /// Views a struct that [`canonicalize`](super::canonicalize) wrote.
    pub(crate) fn of_struct(bytes: &'a [u8]) -> Self {
        Self { kind: Kind::Struct, bytes }
    }

    fn next(input: &mut Binary<'a>, kind: Kind) -> Option<Self> {
        let before = input.0;
        input.skip(kind, 0).ok()?;
        Some(Self { kind, bytes: &before[..before.len() - input.0.len()] })
    }

    /// The field with this id, if this is a struct and the field is set.
    pub fn field(self, id: i16) -> Option<Self> {
        // Decoders keep the last of a repeated field.
        self.fields().filter(|(found, _)| *found == id).last().map(|(_, value)| value)
    }

    /// The elements of a list or a set, or the keys of a map. Other values have none.
    pub fn elements(self) -> impl Iterator<Item = Value<'a>> {
        self.members().map(|(key, _)| key)
    }

    /// The value of an integer of any width, or of an enum.
    pub fn as_i64(self) -> Option<i64> {
        match self.kind {
            Kind::I8 => Some(i8::from_be_bytes(self.array()?).into()),
            Kind::I16 => Some(i16::from_be_bytes(self.array()?).into()),
            Kind::I32 => Some(i32::from_be_bytes(self.array()?).into()),
            Kind::I64 => Some(i64::from_be_bytes(self.array()?)),
            _ => None,
        }
    }

    /// The value of a `double`.
    pub fn as_f64(self) -> Option<f64> {
        self.array().filter(|_| self.kind == Kind::Double).map(f64::from_be_bytes)
    }

    /// The value of a `bool`.
    pub fn as_bool(self) -> Option<bool> {
        (self.kind == Kind::Bool).then(|| self.bytes != [0])
    }

    /// The content of a `binary` or a `string`.
    pub fn as_bytes(self) -> Option<&'a [u8]> {
        self.bytes.get(4..).filter(|_| self.kind == Kind::Binary)
    }

    /// The content of a `string`.
    pub fn as_str(self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    fn array<const N: usize>(self) -> Option<[u8; N]> {
        self.bytes.try_into().ok()
    }

    pub(crate) fn kind(self) -> Kind {
        self.kind
    }

    pub(crate) fn encoded(self) -> &'a [u8] {
        self.bytes
    }

    pub(crate) fn fields(self) -> impl Iterator<Item = (i16, Value<'a>)> {
        let mut input = Binary(if self.kind == Kind::Struct { self.bytes } else { &[] });
        iter::from_fn(move || {
            let (kind, id) = input.field(0).ok()??;
            Some((id, Self::next(&mut input, kind)?))
        })
    }

    /// Each element, with its value if this is a map.
    pub(crate) fn members(self) -> impl Iterator<Item = (Value<'a>, Option<Value<'a>>)> {
        let mut input = Binary(self.bytes);
        let kinds = match self.kind {
            Kind::List | Kind::Set => input.sequence().ok().map(|(element, _)| (element, None)),
            Kind::Map => input.map().ok().flatten().map(|(key, value, _)| (key, Some(value))),
            _ => None,
        };
        iter::from_fn(move || {
            let (key, value) = kinds?;
            Some((
                Self::next(&mut input, key)?,
                value.and_then(|kind| Self::next(&mut input, kind)),
            ))
        })
    }

    /// Appends this value as the field `id` of a struct.
    pub(crate) fn write_field(self, id: i16, out: &mut Vec<u8>) {
        out.push(self.kind as u8);
        out.extend_from_slice(&id.to_be_bytes());
        out.extend_from_slice(self.bytes);
    }

    /// Appends this value as it reads in a tag.
    pub(crate) fn write_text(self, out: &mut Vec<u8>) {
        // Writing to a `Vec` cannot fail.
        let _ = if let Some(bytes) = self.as_bytes() {
            out.write_all(bytes)
        } else if let Some(number) = self.as_i64() {
            write!(out, "{number}")
        } else if let Some(number) = self.as_f64() {
            write!(out, "{number}")
        } else if let Some(flag) = self.as_bool() {
            write!(out, "{flag}")
        } else {
            out.write_all(hex::encode(self.bytes).as_bytes())
        };
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Value").field("kind", &self.kind).finish_non_exhaustive()
    }
}
