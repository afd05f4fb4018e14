//! From a method's name to its rule.

const BUCKETS: usize = 128;

#[derive(Clone, Copy)]
pub(super) enum Route {
    Read(usize),
    Write(usize),
}

/// Every call starts here and waits for the answer, so the hash is two bytes and the length.
/// Only a policy's own names get in, so no caller can crowd a bucket.
pub(super) struct Routes([Vec<(Box<str>, Route)>; BUCKETS]);

#[inline(always)]
fn bucket(method: &str) -> usize {
    let byte = |at| method.as_bytes().get(at).map_or(0, |byte| usize::from(*byte));
    let length = method.len();
    (length * 9 + byte(length / 2) * 3 + byte(length.wrapping_sub(1))) % BUCKETS
}

impl Routes {
    pub fn new<'a>(routes: impl Iterator<Item = (&'a String, Route)>) -> Self {
        let mut buckets = [const { Vec::new() }; BUCKETS];
        routes.for_each(|(method, route)| buckets[bucket(method)].push((method[..].into(), route)));
        Self(buckets)
    }

    #[inline(always)]
    pub fn get(&self, method: &str) -> Option<Route> {
        self.0[bucket(method)].iter().find(|(name, _)| **name == *method).map(|(_, route)| *route)
    }
}
