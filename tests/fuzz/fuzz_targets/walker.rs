#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| thrift_cache::fuzz::walker(bytes));
