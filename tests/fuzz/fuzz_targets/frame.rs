#![no_main]

use bytes::BytesMut;
use thrift_cache::frame::{Decoder, Frame, HeaderName};

/// The frames in `bytes`, which arrive `step` at a time, up to the first error.
fn frames(bytes: &[u8], step: usize, limit: usize) -> Vec<Frame> {
    let (mut decoder, mut input, mut frames) = (Decoder::new(limit), BytesMut::new(), Vec::new());
    for piece in bytes.chunks(step) {
        input.extend_from_slice(piece);
        loop {
            match decoder.decode(&mut input) {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(_) => return frames,
            }
        }
    }
    frames
}

/// All that a frame says. TTHeader writes each kind of header apart, so only their order within
/// a kind counts.
fn meaning(frame: &Frame) -> impl PartialEq {
    let mut headers = frame.headers().to_vec();
    headers.sort_by_key(|(name, _)| {
        (matches!(name, HeaderName::Text(_)), matches!(name, HeaderName::Number(_)))
    });
    let envelope = (frame.transport(), frame.protocol(), frame.kind(), frame.sequence_id());
    (envelope, frame.service(), frame.method(), frame.body(), headers)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = frames(bytes, usize::MAX, 1 << 16);
    assert_eq!(frames(bytes, 1 + bytes.len() % 7, 1 << 16), whole);
    for frame in whole {
        let mut encoded = BytesMut::new();
        if frame.encode(&mut encoded).is_ok() {
            let again = frames(&encoded, usize::MAX, 1 << 20);
            assert!(matches!(&again[..], [again] if meaning(again) == meaning(&frame)));
        }
    }
});
