//! Runs the command, and speaks frames over sockets.

use std::{
    io::{ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    time::{Duration, Instant},
};

use bytes::BytesMut;
use harness::{
    ms,
    process::{Process, free_port},
};
use thrift_cache::frame::{Decoder, Frame, Protocol, Transport};

pub const IDL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/catalog/catalog.thrift");

/// It catches a hang, and measures nothing.
const PATIENCE: Duration = Duration::from_secs(60);

/// The command with these words, in which `IDL` stands for the catalog's.
pub fn command(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_thrift-cache"));
    command.args(words.split_whitespace().map(|word| if word == "IDL" { IDL } else { word }));
    command.env_remove("THRIFT_CACHE_REDIS").env_remove("THRIFT_CACHE_ZOOKEEPER");
    command
}

#[track_caller]
pub fn succeeds(words: &str) -> String {
    let output = command(words).output().unwrap();
    assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn fails(words: &str, cause: &str) -> String {
    let output = command(words).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && message.contains(cause), "{words}: {message}");
    message
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(ms(10));
    }
}

pub fn await_port(process: &mut Process, port: u16) {
    until("a process listened", || {
        assert_eq!(process.0.try_wait().unwrap(), None, "it ended before it listened");
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
}

pub struct Proxy {
    pub process: Process,
    pub port: u16,
}

impl Proxy {
    pub fn start(side: &str, upstream: u16, options: &str) -> Self {
        let port = free_port();
        let mut process = Process::spawn(&mut command(&format!(
            "proxy --side {side} --idl IDL --service Catalog --namespace shop --log error \
             --listen 127.0.0.1:{port} --upstream 127.0.0.1:{upstream} {options}"
        )));
        await_port(&mut process, port);
        Self { process, port }
    }

    pub fn connect(&self) -> Socket {
        Socket::new(TcpStream::connect(("127.0.0.1", self.port)).unwrap())
    }
}

pub fn http_get(port: u16, path: &str) -> String {
    let (mut stream, mut response) =
        (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nhost: proxy\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// A server that the test plays by hand.
pub struct Upstream {
    listener: TcpListener,
    pub port: u16,
}

impl Upstream {
    pub fn on(port: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { listener, port }
    }

    pub fn accept(&self) -> Socket {
        let mut accepted = None;
        until("the proxy connected", || {
            accepted = self.listener.accept().ok();
            accepted.is_some()
        });
        Socket::new(accepted.unwrap().0)
    }
}

pub struct Socket {
    pub stream: TcpStream,
    decoder: Decoder,
    input: BytesMut,
}

impl Socket {
    fn new(stream: TcpStream) -> Self {
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { stream, decoder: Decoder::default(), input: BytesMut::new() }
    }

    /// Sends them all in one write.
    pub fn send(&mut self, frames: &[Frame]) {
        let mut bytes = BytesMut::new();
        frames.iter().for_each(|frame| frame.encode(&mut bytes).unwrap());
        self.stream.write_all(&bytes).unwrap();
    }

    /// The next frame, or `None` if the peer closes.
    pub fn try_receive(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = self.decoder.decode(&mut self.input).unwrap() {
                return Some(frame);
            }
            let mut chunk = [0; 8192];
            match self.stream.read(&mut chunk) {
                Ok(0) => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return None,
                read => self.input.extend_from_slice(&chunk[..read.unwrap()]),
            }
        }
    }

    pub fn receive(&mut self) -> Frame {
        self.try_receive().expect("a frame")
    }

    /// Takes a call of `method`, and returns `value` to it.
    #[track_caller]
    pub fn answer(&mut self, method: &str, value: i64) {
        let call = self.receive();
        assert_eq!(call.method(), method);
        self.send(&[call.reply(number(0, value))]);
    }
}

/// A binary struct with one `i64` field.
pub fn number(field: u8, value: i64) -> Vec<u8> {
    [&[10, 0, field][..], &value.to_be_bytes(), &[0]].concat()
}

pub fn call(method: &str, id: i64) -> Frame {
    Frame::call(Transport::Framed, Protocol::Binary, method, number(1, id))
}

pub fn put(id: i64) -> Frame {
    let item = [&[12, 0, 1][..], &number(1, id), &[0]].concat();
    Frame::call(Transport::Framed, Protocol::Binary, "put_item", item)
}
