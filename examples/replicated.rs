//! Replicated objects.

fn main() {}
