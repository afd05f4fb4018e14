//! Named objects, kept decoded in every process.
