//! From a byte stream to frames.

use bytes::{Buf, Bytes, BytesMut};
use miniz_oxide::inflate::{TINFLStatus, decompress_to_vec_zlib_with_limit};
use pilota::FastStr;

use super::{
    Frame, Transport,
    headers::{self, THEADER_MAGIC, TTHEADER_MAGIC},
    scan::{BINARY_MARK, COMPACT_MARK, Head, Scan},
};

/// Why bytes are not a frame. The stream cannot be read any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    /// The frame, or a size that it declares, is over the limit.
    #[error("the frame is over the size limit")]
    TooLarge,
    /// The bytes are not a Thrift message.
    #[error("the frame is malformed: {0}")]
    Malformed(&'static str),
    /// The frame needs something that is not implemented.
    #[error("the frame has {0}, which is not supported")]
    Unsupported(&'static str),
}

/// Takes frames from one byte stream, and tells each one's transport and protocol by its start.
///
/// Its time is linear in the input, however that is split. It allocates nothing for a size that
/// is only declared. A frame's body and headers share the input's buffer, and its body is always
/// one well-formed struct.
#[derive(Debug)]
pub struct Decoder {
    max_bytes: usize,
    scan: Scan,
}

impl Default for Decoder {
    fn default() -> Self {
        Self::new(Self::DEFAULT_MAX_BYTES)
    }
}

impl Decoder {
    /// The limit of the default decoder: 16 MiB.
    pub const DEFAULT_MAX_BYTES: usize = 16 << 20;

    /// A decoder of frames of up to `max_bytes`, before and after decompression. The four bytes
    /// of a frame's length do not count.
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, scan: Scan::default() }
    }

    /// Removes the first frame from `input`, or returns `None` if it is not all there. Until it
    /// is, only append to `input`.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, FrameError> {
        // A length is never negative, so these bytes cannot start one.
        if let [BINARY_MARK | COMPACT_MARK, ..] = input[..] {
            let scanned = self.scan.resume(input, self.max_bytes)?;
            let take = |(head, length)| bare(head, input.split_to(length).freeze());
            return scanned.map(take).transpose();
        }
        let Some((length, rest)) = input.split_first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes(*length) as usize;
        if length > self.max_bytes {
            return Err(FrameError::TooLarge);
        }
        if length < 2 {
            return Err(ENDS_EARLY);
        }
        let Some(start) = rest.first_chunk() else { return Ok(None) };
        let transport = match (*start, u16::from_be_bytes(*start)) {
            ([BINARY_MARK | COMPACT_MARK, _], _) => Transport::Framed,
            (_, TTHEADER_MAGIC) => Transport::TTHeader,
            (_, THEADER_MAGIC) => Transport::THeader,
            _ => return Err(FrameError::Malformed("it is of no known transport and protocol")),
        };
        if rest.len() < length {
            return Ok(None);
        }
        input.advance(4);
        let bytes = input.split_to(length).freeze();
        match transport {
            Transport::Framed => self.message(bytes).map(|frame| Frame { transport, ..frame }),
            _ => self.with_headers(bytes, transport),
        }
        .map(Some)
    }

    fn with_headers(
        &self,
        mut bytes: Bytes,
        mut transport: Transport,
    ) -> Result<Frame, FrameError> {
        // The magic number and the sequence id, which the message repeats, are passed over.
        let [_, _, high, low, _, _, _, _, words @ ..] =
            *bytes.first_chunk::<10>().ok_or(ENDS_EARLY)?;
        let end = 10 + 4 * usize::from(u16::from_be_bytes(words));
        if end > bytes.len() {
            return Err(ENDS_EARLY);
        }
        let section = bytes.split_to(end).slice(10..);
        let section = headers::read(section, transport == Transport::TTHeader)?;
        if section.is_compressed {
            transport = Transport::THeaderZlib;
            bytes = self.inflate(&bytes)?;
        } else if let Some((length, rest)) = bytes.split_first_chunk()
            && transport == Transport::TTHeader
            && u32::from_be_bytes(*length) as usize == rest.len()
        {
            transport = Transport::TTHeaderFramed;
            bytes.advance(4);
        }
        let flags = u16::from_be_bytes([high, low]);
        Ok(Frame { transport, flags, headers: section.headers, ..self.message(bytes)? })
    }

    fn inflate(&self, bytes: &[u8]) -> Result<Bytes, FrameError> {
        match decompress_to_vec_zlib_with_limit(bytes, self.max_bytes) {
            Ok(plain) => Ok(plain.into()),
            Err(error) if error.status == TINFLStatus::HasMoreOutput => Err(FrameError::TooLarge),
            Err(_) => Err(FrameError::Malformed("its zlib data is damaged")),
        }
    }

    /// The message that fills `bytes`.
    fn message(&self, bytes: Bytes) -> Result<Frame, FrameError> {
        match Scan::default().resume(&bytes, self.max_bytes)? {
            Some((head, length)) if length == bytes.len() => bare(head, bytes),
            Some(_) => Err(FrameError::Malformed("bytes follow its message")),
            None => Err(ENDS_EARLY),
        }
    }
}

const ENDS_EARLY: FrameError = FrameError::Malformed("it ends before its message does");

fn bare(head: Head, mut message: Bytes) -> Result<Frame, FrameError> {
    let name = str::from_utf8(&message[head.name]).map(FastStr::new);
    message.advance(head.length);
    Ok(Frame {
        transport: Transport::Buffered,
        flags: 0,
        headers: Vec::new(),
        protocol: head.protocol,
        kind: head.kind,
        name: name.map_err(|_| FrameError::Malformed("its method's name is not UTF-8"))?,
        sequence_id: head.sequence_id,
        body: message,
    })
}
