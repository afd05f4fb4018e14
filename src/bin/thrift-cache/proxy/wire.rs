//! The buffers of a connection that carries frames both ways.

use std::io;

use bytes::BytesMut;
use thrift_cache::frame::{Decoder, Frame, FrameError};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const READ_BYTES: usize = 16 << 10;

/// With this much unsent, a connection takes on no more.
const BACKLOG_BYTES: usize = 256 << 10;

pub struct Wire {
    pub stream: TcpStream,
    decoder: Decoder,
    input: BytesMut,
    pub output: BytesMut,
}

pub enum Progress {
    Moved,
    /// The peer will send no more.
    Ended,
}

impl Wire {
    pub fn new(stream: TcpStream, max_frame_bytes: usize) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let decoder = Decoder::new(max_frame_bytes);
        Ok(Self { stream, decoder, input: BytesMut::new(), output: BytesMut::new() })
    }

    pub fn received(&mut self) -> Result<Option<Frame>, FrameError> {
        self.decoder.decode(&mut self.input)
    }

    pub fn is_backlogged(&self) -> bool {
        self.output.len() >= BACKLOG_BYTES
    }

    /// Sends some of the output, or receives something if it `reads`. Cancelling it loses nothing.
    pub async fn transfer(&mut self, reads: bool) -> io::Result<Progress> {
        for buffer in [&mut self.input, &mut self.output] {
            // One large frame must not cost an idle connection its size for ever.
            if buffer.is_empty() && buffer.try_reclaim(4 * BACKLOG_BYTES) {
                *buffer = BytesMut::new();
            }
        }
        if self.input.capacity() - self.input.len() < READ_BYTES / 8 {
            self.input.reserve(READ_BYTES);
        }
        let (mut reader, mut writer) = self.stream.split();
        tokio::select! {
            biased;
            written = writer.write_buf(&mut self.output), if !self.output.is_empty() => {
                written.map(|_| Progress::Moved)
            }
            read = reader.read_buf(&mut self.input), if reads => {
                read.map(|count| if count == 0 { Progress::Ended } else { Progress::Moved })
            }
            else => std::future::pending().await,
        }
    }
}
