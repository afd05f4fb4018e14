//! One call's way through the engine.

mod binding;
mod context;
mod fill;
mod flight;
mod job;
mod lookup;
mod plan;
mod read;
mod routes;
mod scratch;
mod screen;
mod trace;
mod unfilled;
mod upstream;
mod verify;
mod write;

pub use self::context::{Control, Report, Source, in_current_call};
pub(crate) use self::{
    binding::{Binding, Duty},
    context::acknowledge_control,
    job::{Failure, Job},
    plan::Inbound,
    upstream::{CONTROL_HEADER, Detached, Hints, Payload, Upstream},
};
