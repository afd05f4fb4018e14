//! How values become bytes.

use bytes::{Bytes, BytesMut};
use pilota::thrift::{Message, binary::TBinaryProtocol};
use serde::{Serialize, de::DeserializeOwned};

use crate::wire::{self, Protocol};

/// Why a codec failed.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// Encodes and decodes a `T`.
///
/// A writer decodes what it is about to store, and refuses it if that fails. All other decoding
/// runs on the group's thread. A set's members, and a map's keys, must stay distinct when decoded.
pub trait Codec<T>: Send + Sync + 'static {
    /// The bytes to store.
    fn encode(&self, value: &T) -> Result<Vec<u8>, CodecError>;

    /// The value that `encode` was given, in this process or another.
    fn decode(&self, bytes: &[u8]) -> Result<T, CodecError>;
}

/// A generated Thrift struct, in the binary protocol.
#[derive(Clone, Copy, Debug)]
pub struct Thrift;

impl<T: Message> Codec<T> for Thrift {
    fn encode(&self, value: &T) -> Result<Vec<u8>, CodecError> {
        let mut bytes = BytesMut::new();
        value.encode(&mut TBinaryProtocol::new(&mut bytes, false))?;
        wire::validate(&bytes, Protocol::Binary).map_err(|_| NOT_A_STRUCT)?;
        Ok(bytes.into())
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, CodecError> {
        // The generated decoder panics on bytes that end early.
        wire::validate(bytes, Protocol::Binary).map_err(|_| NOT_A_STRUCT)?;
        Ok(T::decode(&mut TBinaryProtocol::new(&mut Bytes::copy_from_slice(bytes), false))?)
    }
}

const NOT_A_STRUCT: &str = "it is not a Thrift struct within the depth limit";

/// Any serde type, as JSON.
#[derive(Clone, Copy, Debug)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn encode(&self, value: &T) -> Result<Vec<u8>, CodecError> {
        Ok(serde_json::to_vec(value)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, CodecError> {
        // The parser's own message quotes the value.
        serde_json::from_slice(bytes).map_err(|error| {
            let what =
                if error.is_data() { "the JSON is of another type" } else { "it is not JSON" };
            format!("{what}, at line {} column {}", error.line(), error.column()).into()
        })
    }
}

/// A `String`, as UTF-8.
#[derive(Clone, Copy, Debug)]
pub struct Text;

impl Codec<String> for Text {
    fn encode(&self, value: &String) -> Result<Vec<u8>, CodecError> {
        Ok(value.as_bytes().to_vec())
    }

    fn decode(&self, bytes: &[u8]) -> Result<String, CodecError> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }
}
