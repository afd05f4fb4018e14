//! The buffers in which a call's key is built.

use std::cell::Cell;

use bytes::BytesMut;

use crate::limits::MAX_REQUEST_BYTES;

/// A thread's buffers. They are taken out while in use, in case an extractor calls the cache.
#[derive(Default)]
pub(super) struct Scratch {
    pub encoded: BytesMut,
    pub args: Vec<u8>,
    pub variant: Vec<u8>,
    pub key: Vec<u8>,
}

impl Scratch {
    #[inline(always)]
    pub fn with<T>(using: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static IDLE: Cell<Option<Box<Scratch>>> = const { Cell::new(None) });
        let mut scratch = IDLE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let result = using(&mut scratch);
        if scratch.encoded.capacity().max(scratch.variant.capacity()) <= 2 * MAX_REQUEST_BYTES {
            scratch.encoded.clear();
            scratch.args.clear();
            scratch.variant.clear();
            scratch.key.clear();
            let _ = IDLE.try_with(|idle| idle.set(Some(scratch)));
        }
        result
    }
}
