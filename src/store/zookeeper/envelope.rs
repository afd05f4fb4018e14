//! What every znode with content holds: a format version, a body and a checksum of both.

const FORMAT: u8 = 1;

/// The most bytes in one request, which leaves room under ZooKeeper's default limit of 1 MiB.
/// A server closes the connection over a larger one, and gives no reason.
pub(crate) const MAX_REQUEST_BYTES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unreadable {
    Damaged,
    NewerFormat,
}

pub(crate) fn seal(body: &[u8]) -> Vec<u8> {
    let mut sealed = [&[FORMAT], body].concat();
    sealed.extend(crc32fast::hash(&sealed).to_be_bytes());
    sealed
}

pub(crate) fn open(sealed: &[u8]) -> Result<&[u8], Unreadable> {
    let (content, checksum) = sealed.split_last_chunk().ok_or(Unreadable::Damaged)?;
    match content.split_first() {
        _ if crc32fast::hash(content).to_be_bytes() != *checksum => Err(Unreadable::Damaged),
        Some((&FORMAT, body)) => Ok(body),
        Some((format, _)) if *format > FORMAT => Err(Unreadable::NewerFormat),
        _ => Err(Unreadable::Damaged),
    }
}
