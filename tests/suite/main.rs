//! The library through its public API, in memory and on one Redis.

mod backends;
