//! One caller's way to the upstream. It connects when a call needs it, and sends no call twice.

use std::{
    collections::VecDeque,
    io,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::Map};
use thrift_cache::{
    Policy,
    frame::{Frame, MessageKind},
};
use tokio::{
    net::TcpStream,
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};
use volo_thrift::{ApplicationException, ApplicationExceptionKind};

use super::{
    Settings,
    wire::{Progress, Wire},
};

type Outcome = Result<Option<Frame>, ApplicationException>;
type Delivery = Result<Outcome, oneshot::error::RecvError>;

struct Job {
    call: Frame,
    caller: oneshot::Sender<Outcome>,
}

/// Its queue is bounded by how many calls a connection runs at once.
#[derive(Clone)]
pub struct Link(mpsc::UnboundedSender<Job>);

impl Link {
    /// The link, and the future that works it until its last clone is dropped.
    pub fn new(settings: Arc<Settings>) -> (Self, impl Future<Output = ()>) {
        let (sender, jobs) = mpsc::unbounded_channel();
        (Self(sender), Driver { settings, jobs, sent: VecDeque::new(), last_id: 0 }.run())
    }
}

impl tower::Service<Frame> for Link {
    type Response = Option<Frame>;
    type Error = ApplicationException;
    type Future = Map<oneshot::Receiver<Outcome>, fn(Delivery) -> Outcome>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Frame) -> Self::Future {
        let (caller, outcome) = oneshot::channel();
        let _ = self.0.send(Job { call, caller });
        outcome.map(|delivery| delivery.unwrap_or_else(|_| Err(failure("the proxy is stopping"))))
    }
}

fn failure(why: &str) -> ApplicationException {
    ApplicationException::new(
        ApplicationExceptionKind::INTERNAL_ERROR,
        format!("thrift-cache: {why}"),
    )
}

/// Some clients send the calls of a oneway method as ordinary calls.
pub fn awaits_reply(call: &Frame, policy: &Policy) -> bool {
    let is_ours = call.service().is_none_or(|service| service == policy.service());
    call.kind() == MessageKind::Call && !(is_ours && policy.is_oneway(call.method()))
}

struct Sent {
    /// Our own sequence id. Callers repeat theirs, and a reply taken for another call's would
    /// be stored under the wrong key.
    id: i32,
    callers_id: i32,
    deadline: Instant,
    caller: oneshot::Sender<Outcome>,
}

struct Driver {
    settings: Arc<Settings>,
    jobs: mpsc::UnboundedReceiver<Job>,
    sent: VecDeque<Sent>,
    last_id: i32,
}

impl Driver {
    async fn run(mut self) {
        while let Some(first) = self.jobs.recv().await {
            match self.connect().await {
                Ok(wire) => {
                    if let Err(error) = self.exchange(wire, first).await {
                        let callers = self.sent.drain(..).map(|sent| sent.caller).collect();
                        self.fail(
                            callers,
                            "the upstream failed, and the call may have run",
                            &error,
                        );
                    }
                }
                Err(error) => {
                    let queued = std::iter::from_fn(|| self.jobs.try_recv().ok());
                    let callers = [first].into_iter().chain(queued).map(|job| job.caller).collect();
                    self.fail(
                        callers,
                        "the upstream is unreachable, and the call did not run",
                        &error,
                    );
                }
            }
        }
    }

    fn fail(&self, callers: Vec<oneshot::Sender<Outcome>>, what: &str, error: &io::Error) {
        if !callers.is_empty() {
            tracing::warn!(upstream = self.settings.upstream, calls = callers.len(), %error, "{what}");
            metrics::counter!("thrift_cache_proxy_upstream_failures_total")
                .increment(callers.len() as u64);
        }
        for caller in callers {
            let _ = caller.send(Err(failure(&format!("{what}: {error}"))));
        }
    }

    async fn connect(&self) -> io::Result<Wire> {
        let Settings { upstream, upstream_timeout, max_frame_bytes, .. } = &*self.settings;
        let stream = timeout(*upstream_timeout, TcpStream::connect(upstream)).await??;
        Wire::new(stream, *max_frame_bytes)
    }

    /// Uses one connection until it fails, or until no more calls can come.
    async fn exchange(&mut self, mut wire: Wire, first: Job) -> io::Result<()> {
        let patience = self.settings.upstream_timeout;
        let (mut alarm, mut has_callers) = (pin!(sleep(patience)), true);
        // Oneway calls have no deadline of their own, so a stall in sending them is timed too.
        let mut moved_at = Instant::now();
        self.send(&mut wire, first);
        while has_callers || !wire.output.is_empty() {
            let takes_jobs = has_callers && !wire.is_backlogged();
            // The socket comes before the queue, so that an idle connection which the upstream
            // has closed is dropped before a call is lost on it.
            tokio::select! {
                biased;
                progress = wire.transfer(true) => {
                    if let Progress::Ended = progress? {
                        return Err(io::Error::other("it closed the connection"));
                    }
                    moved_at = Instant::now();
                    while let Some(reply) = wire.received().map_err(io::Error::other)? {
                        self.deliver(reply);
                    }
                }
                job = self.jobs.recv(), if takes_jobs => {
                    has_callers = job.is_some();
                    job.into_iter().for_each(|job| self.send(&mut wire, job));
                    while !wire.is_backlogged() && let Ok(job) = self.jobs.try_recv() {
                        self.send(&mut wire, job);
                    }
                    moved_at = Instant::now();
                }
                () = &mut alarm => {
                    let stall = (!wire.output.is_empty()).then(|| moved_at + patience);
                    let due = self.sent.front().map(|oldest| oldest.deadline).or(stall);
                    let now = Instant::now();
                    if due.is_some_and(|due| due <= now) {
                        return Err(io::Error::other("it did not answer within --upstream-timeout"));
                    }
                    alarm.as_mut().reset(due.unwrap_or(now + patience));
                }
            }
        }
        Ok(())
    }

    fn send(&mut self, wire: &mut Wire, Job { call, caller }: Job) {
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        let (id, callers_id) = (self.last_id, call.sequence_id());
        let call = call.with_sequence_id(id);
        match call.encode(&mut wire.output) {
            Ok(()) if awaits_reply(&call, &self.settings.policy) => {
                let deadline = Instant::now() + self.settings.upstream_timeout;
                self.sent.push_back(Sent { id, callers_id, deadline, caller });
            }
            Ok(()) => drop(caller.send(Ok(None))),
            Err(error) => drop(caller.send(Err(failure(&error.to_string())))),
        }
    }

    /// Some servers answer a oneway call, and nobody awaits that.
    fn deliver(&mut self, reply: Frame) {
        let at = self.sent.iter().position(|sent| sent.id == reply.sequence_id());
        if let Some(sent) = at.and_then(|at| self.sent.remove(at)) {
            let _ = sent.caller.send(Ok(Some(reply.with_sequence_id(sent.callers_id))));
        }
    }
}
