//! Encoded Thrift values, read without generated code.

mod canonical;
mod decode;
mod footprint;
mod path;
mod reader;
#[cfg(test)]
mod tests;
mod value;

use bytes::BytesMut;
use pilota::thrift::binary::TBinaryProtocol;
use volo_thrift::EntryMessage;

pub use self::value::Value;
pub(crate) use self::{
    canonical::canonicalize,
    decode::decode,
    footprint::footprint,
    path::Path,
    reader::{Binary, Compact, Kind, Reader, WireError},
};

/// How a message's values are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Binary,
    Compact,
}

/// What a method's result struct holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Value,
    /// No field: the success of a void method.
    Empty,
    /// The declared exception with this field id.
    Exception(i16),
}

impl Outcome {
    pub fn of(result: &[u8], protocol: Protocol) -> Result<Self, WireError> {
        let first = match protocol {
            Protocol::Binary => Binary(result).field(0)?,
            Protocol::Compact => Compact::new(result).field(0)?,
        };
        Ok(match first {
            None => Self::Empty,
            Some((_, 0)) => Self::Value,
            Some((_, id)) => Self::Exception(id),
        })
    }
}

/// Checks that `bytes` start with a struct within the depth limit.
pub(crate) fn validate(bytes: &[u8], protocol: Protocol) -> Result<(), WireError> {
    match protocol {
        Protocol::Binary => Binary(bytes).skip(Kind::Struct, 0),
        Protocol::Compact => Compact::new(bytes).skip(Kind::Struct, 0),
    }
}

/// A message in canonical form.
pub(crate) fn canonical(
    message: &impl EntryMessage,
    protocol: Protocol,
) -> Result<Vec<u8>, WireError> {
    let (mut encoded, mut canonical) = (BytesMut::new(), Vec::new());
    encode(message, &mut encoded)?;
    canonicalize(&encoded, protocol, &mut canonical)?;
    Ok(canonical)
}

/// Appends a typed message in the binary protocol, or raw `Bytes` as they are.
#[inline]
pub(crate) fn encode(message: &impl EntryMessage, out: &mut BytesMut) -> Result<(), WireError> {
    message.encode(&mut TBinaryProtocol::new(out, false)).map_err(|_| WireError::Malformed)
}
