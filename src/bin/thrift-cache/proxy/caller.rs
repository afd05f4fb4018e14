//! One caller's connection.

use std::{io, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream::FuturesOrdered};
use thrift_cache::{
    Policy,
    frame::{Frame, FrameError, MessageKind},
};
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::watch};
use tower::Service;
use volo_thrift::ApplicationException;

use super::{
    Settings,
    link::awaits_reply,
    wire::{Progress, Wire},
};

/// How many of a connection's pipelined calls run at once.
const MAX_RUNNING: usize = 128;

/// No further call starts while the running ones are this large.
const MAX_RUNNING_BYTES: usize = 4 << 20;

/// Closing a socket with unread input resets it, which can destroy the last replies.
const LINGER: Duration = Duration::from_millis(250);

/// One of the layers around a link. It is always ready.
pub trait FrameService:
    Service<Frame, Response = Option<Frame>, Error = ApplicationException, Future: Send>
    + Send
    + 'static
{
}

impl<S> FrameService for S where
    S: Service<Frame, Response = Option<Frame>, Error = ApplicationException, Future: Send>
        + Send
        + 'static
{
}

/// Calls overlap only where that cannot change the order in which they take effect. Reads may
/// be answered in any order, and passing calls reach the upstream in theirs. A write waits for
/// the ledger first, so any later call could overtake it.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Read,
    Passing,
    Write,
}

impl Class {
    fn of(call: &Frame, policy: &Policy) -> Self {
        match call.method() {
            method if policy.caches(method) => Self::Read,
            method if policy.invalidates_on(method) => Self::Write,
            _ => Self::Passing,
        }
    }
}

pub async fn serve(
    stream: TcpStream,
    service: impl FrameService,
    settings: Arc<Settings>,
    draining: watch::Receiver<bool>,
) {
    let Ok(mut wire) = Wire::new(stream, settings.max_frame_bytes) else { return };
    match answer_calls(&mut wire, service, &settings.policy, draining).await {
        Ok(()) => {
            let _ = wire.stream.shutdown().await;
            let mut nowhere = tokio::io::sink();
            let _ =
                tokio::time::timeout(LINGER, tokio::io::copy(&mut wire.stream, &mut nowhere)).await;
        }
        Err(error) => tracing::debug!(%error, "a caller's connection failed"),
    }
}

/// Answers, in order, every call that arrives before the end, a bad frame or the drain.
async fn answer_calls(
    wire: &mut Wire,
    mut service: impl FrameService,
    policy: &Policy,
    mut draining: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut drain = pin!(draining.wait_for(|draining| *draining).map(drop));
    let (mut running, mut class) = (FuturesOrdered::new(), Class::Passing);
    let (mut waiting, mut is_open, mut is_readable) = (None, true, true);
    let mut running_bytes = 0;
    let failure = loop {
        loop {
            if waiting.is_none() && is_readable {
                waiting = next_call(wire).unwrap_or_else(|error| {
                    let caller = wire.stream.peer_addr().map(tracing::field::display).ok();
                    tracing::warn!(caller, %error, "closing a connection");
                    metrics::counter!("thrift_cache_proxy_bad_frames_total").increment(1);
                    (is_open, is_readable) = (false, false);
                    None
                });
            }
            let may_start = |call: &mut Frame| {
                let overlaps = class != Class::Write && class == Class::of(call, policy);
                let has_room = running.len() < MAX_RUNNING && running_bytes < MAX_RUNNING_BYTES;
                !wire.is_backlogged() && (running.is_empty() || overlaps && has_room)
            };
            let Some(call) = waiting.take_if(may_start) else { break };
            class = Class::of(&call, policy);
            let blank = awaits_reply(&call, policy).then(|| call.reply(Bytes::new()));
            let bytes = call.body().len();
            running_bytes += bytes;
            running
                .push_back(service.call(call).map(move |outcome| (reply(outcome, blank), bytes)));
        }
        if !is_open && running.is_empty() && wire.output.is_empty() {
            return Ok(());
        }
        // Replies that are ready come first, so that they leave in one write.
        tokio::select! {
            biased;
            Some((reply, bytes)) = running.next(), if !running.is_empty() => {
                running_bytes -= bytes;
                if let Some(Err(error)) = reply.map(|reply| reply.encode(&mut wire.output)) {
                    break io::Error::other(error);
                }
            }
            () = &mut drain, if is_open => is_open = false,
            progress = wire.transfer(is_open && waiting.is_none()) => match progress {
                Ok(Progress::Moved) => {}
                Ok(Progress::Ended) => is_open = false,
                Err(error) => break error,
            },
        }
    };
    // A write that has begun still has its invalidation to finish.
    while running.next().await.is_some() {}
    Err(failure)
}

fn next_call(wire: &mut Wire) -> Result<Option<Frame>, FrameError> {
    match wire.received()? {
        Some(frame) if matches!(frame.kind(), MessageKind::Reply | MessageKind::Exception) => {
            Err(FrameError::Malformed("it is not a call"))
        }
        call => Ok(call),
    }
}

/// `blank` is an empty reply to the call, if its caller awaits one.
fn reply(
    outcome: Result<Option<Frame>, ApplicationException>,
    blank: Option<Frame>,
) -> Option<Frame> {
    outcome.unwrap_or_else(|error| {
        blank.map(|blank| blank.exception(error.kind().as_i32(), error.message()))
    })
}
