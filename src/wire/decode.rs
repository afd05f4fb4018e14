//! Decodes a stored result into its generated type.

use bytes::{Buf, Bytes};
use faststr::BytesRef;
use pilota::{
    FastStr,
    thrift::{
        ProtocolExceptionKind, TFieldIdentifier, TInputProtocol, TLengthProtocol, TListIdentifier,
        TMapIdentifier, TMessageIdentifier, TMessageType, TSetIdentifier, TStructIdentifier, TType,
        ThriftException, binary::TBinaryProtocol, new_protocol_exception,
    },
};
use volo_thrift::EntryMessage;

/// The longest string that a `FastStr` holds in itself.
const INLINE: usize = 30;

/// Decodes the result of `method`, or takes raw `Bytes` as they are.
pub(crate) fn decode<V: EntryMessage>(method: FastStr, mut result: Bytes) -> Option<V> {
    let reply = TMessageIdentifier::new(method, TMessageType::Reply, 0);
    let mut input = Input { binary: TBinaryProtocol::new(&mut result, true), strings: None };
    // A checksum rules out damage, but pilota also panics on a value of another IDL's type.
    let decode = std::panic::AssertUnwindSafe(|| V::decode(&mut input, &reply).ok());
    std::panic::catch_unwind(decode).ok().flatten()
}

/// pilota's binary protocol, but for strings. pilota allocates for each long one and does not
/// check its UTF-8; here they are checked, and all share one handle to the buffer.
struct Input<'a> {
    binary: TBinaryProtocol<&'a mut Bytes>,
    /// The buffer from the end of the last long string on.
    strings: Option<BytesRef>,
}

macro_rules! delegate {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)*) => {$(
        #[inline]
        fn $name(&mut self, $($argument: $kind),*) -> $output {
            self.binary.$name($($argument),*)
        }
    )*};
}

type Read<T> = Result<T, ThriftException>;

impl TInputProtocol for Input<'_> {
    type Buf = Bytes;

    #[inline]
    fn read_faststr(&mut self) -> Read<FastStr> {
        let invalid = || new_protocol_exception(ProtocolExceptionKind::InvalidData, "not a string");
        let length = self.binary.read_i32()? as u32 as usize;
        let rest = self.binary.buf();
        let bytes = rest.get(..length).ok_or_else(invalid)?;
        let text = if length <= INLINE {
            str::from_utf8(bytes).ok().map(FastStr::new)
        } else {
            let strings = self.strings.get_or_insert_with(|| rest.clone().into());
            strings.advance(strings.len() - rest.len());
            FastStr::from_bytes_ref(strings.split_to(length)).ok()
        };
        rest.advance(length);
        text.ok_or_else(invalid)
    }

    delegate! {
        buf() -> &mut Bytes;
        get_bytes(start: Option<*const u8>, length: usize) -> Read<Bytes>;
        read_message_begin() -> Read<TMessageIdentifier>;
        read_message_end() -> Read<()>;
        read_struct_begin() -> Read<Option<TStructIdentifier>>;
        read_struct_end() -> Read<()>;
        read_field_begin() -> Read<TFieldIdentifier>;
        read_field_end() -> Read<()>;
        read_list_begin() -> Read<TListIdentifier>;
        read_list_end() -> Read<()>;
        read_set_begin() -> Read<TSetIdentifier>;
        read_set_end() -> Read<()>;
        read_map_begin() -> Read<TMapIdentifier>;
        read_map_end() -> Read<()>;
        read_bool() -> Read<bool>;
        read_byte() -> Read<u8>;
        read_i8() -> Read<i8>;
        read_i16() -> Read<i16>;
        read_i32() -> Read<i32>;
        read_i64() -> Read<i64>;
        read_double() -> Read<f64>;
        read_uuid() -> Read<[u8; 16]>;
        read_string() -> Read<String>;
        read_bytes() -> Read<Bytes>;
        read_bytes_vec() -> Read<Vec<u8>>;
    }
}

impl TLengthProtocol for Input<'_> {
    delegate! {
        message_begin_len(message: &TMessageIdentifier) -> usize;
        message_end_len() -> usize;
        struct_begin_len(name: &TStructIdentifier) -> usize;
        struct_end_len() -> usize;
        field_begin_len(kind: TType, id: Option<i16>) -> usize;
        field_end_len() -> usize;
        field_stop_len() -> usize;
        list_begin_len(list: TListIdentifier) -> usize;
        list_end_len() -> usize;
        set_begin_len(set: TSetIdentifier) -> usize;
        set_end_len() -> usize;
        map_begin_len(map: TMapIdentifier) -> usize;
        map_end_len() -> usize;
        bool_len(value: bool) -> usize;
        byte_len(value: u8) -> usize;
        i8_len(value: i8) -> usize;
        i16_len(value: i16) -> usize;
        i32_len(value: i32) -> usize;
        i64_len(value: i64) -> usize;
        double_len(value: f64) -> usize;
        uuid_len(value: [u8; 16]) -> usize;
        string_len(value: &str) -> usize;
        faststr_len(value: &FastStr) -> usize;
        bytes_len(value: &[u8]) -> usize;
        bytes_vec_len(value: &[u8]) -> usize;
    }
}
