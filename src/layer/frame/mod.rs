//! Raw Thrift messages, for services with no generated code.
