//! The catalog service: generated Thrift code, and a small handler for it.

mod shop;

include!(concat!(env!("OUT_DIR"), "/generated.rs"));

pub use generated::{catalog::*, older};
pub use shop::{Shop, item, listen};

/// The service's IDL, with its cache annotations.
pub const IDL: &str = include_str!("../catalog.thrift");
