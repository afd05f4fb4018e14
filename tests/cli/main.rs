//! The `thrift-cache` command, and Apache Thrift's Python clients and servers.

mod apache;
mod commands;
mod connections;
mod python;
mod support;
