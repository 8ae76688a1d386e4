//! One request and its response on one connection to a pod. The slot is taken for as long as the exchange exists.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_util::future::Either;
use http::response::Parts;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, timeout_at},
};

use super::{
    connections::PodConnections,
    http1::{Connection, Failure, Request},
    time_limit::TimeLimit,
};
use crate::{
    contract::Fault,
    router::{admission::Permit, caller::Caller, error::InvocationError, leases::Slot},
};

/// Dropping it closes the connection, which the function sees, and then frees the slot.
pub(super) struct Exchange {
    pub connection: Box<Connection>,
    pub pod: Arc<PodConnections>,
    pub slot: Slot,
    pub permit: Permit,
}

/// The head of the response or how the pod failed to send one, with the exchange, which still holds the slot.
type Outcome = (Result<Parts, Failure>, Exchange);

impl Exchange {
    /// Writes the request, and waits for the head of the response. Interim responses are passed on to `interim_to`.
    pub fn send(
        mut self,
        request: Box<Request>,
        limit: TimeLimit,
        interim_to: Option<&Caller>,
    ) -> impl Future<Output = Result<Outcome, InvocationError>> {
        if let TimeLimit::Fixed(deadline) = limit {
            self.connection.begin(request, deadline);
            return Either::Left(self.head(interim_to));
        }
        // If a stream does not begin in time, the caller gets an error. The pod then has `functionTimeout` more to
        // answer before it is reported.
        let now = Instant::now();
        let grace = self.slot.config().limits.function_timeout;
        let (expiry, error) = limit.expiry(now).unwrap_or((now + grace, InvocationError::TimedOut));
        self.connection.begin(request, expiry + grace);
        Either::Right(Box::pin(async move { timeout_at(expiry, self.head(interim_to)).await.unwrap_or(Err(error)) }))
    }

    fn head(self, interim_to: Option<&Caller>) -> impl Future<Output = Result<Outcome, InvocationError>> {
        let mut running = FinishOnDrop(Some(self));
        poll_fn(move |cx| running.poll_head(cx, interim_to).map(Ok))
    }

    /// The response has been read to its end. Keeps the connection for the next request, and frees the slot.
    pub fn complete(self) {
        self.pod.put_back(self.connection);
    }

    /// Ends an exchange that failed before the head of its response, and records what that says about the pod.
    pub fn fail(self, failure: Failure) -> InvocationError {
        match failure {
            Failure::TimedOut => return self.time_out(),
            Failure::CallerLeft => {
                tokio::spawn(self.await_reaction(Instant::now()));
                return InvocationError::CallerLeft;
            }
            // On a reused connection, the likely cause is the end of an earlier response that came late.
            Failure::Malformed(_) if self.connection.is_reused => self.pod.record_stray_bytes(),
            Failure::Malformed(_) => {}
            Failure::Unsent | Failure::Unanswered(_) | Failure::Truncated(_) => self.pod.record_broken_request(),
        }
        InvocationError::broken(failure)
    }

    /// Whether the upload was still keeping the function waiting within the last half of a `functionTimeout`.
    pub fn is_upload_slow(&self) -> bool {
        let half = self.slot.config().limits.function_timeout / 2;
        self.connection.last_wait_for_upload().is_some_and(|wait| wait.elapsed() < half)
    }

    /// The time that went into waiting for the caller does not count against the pod. Otherwise any caller could retire
    /// a healthy pod by sending its body, or the last byte of it, late.
    fn time_out(self) -> InvocationError {
        let Some(last_wait) = self.connection.last_wait_for_upload() else {
            self.slot.report(Fault::TimedOut);
            return InvocationError::TimedOut;
        };
        let error = if self.is_upload_slow() { InvocationError::SlowUpload } else { InvocationError::TimedOut };
        tokio::spawn(self.await_reaction(last_wait));
        error
    }

    /// Nobody waits for the response any more, but the function may be running. This closes its input if the upload is
    /// unfinished, and holds the slot until the function reacts. It has `functionTimeout` for that, counted from
    /// `since`.
    async fn await_reaction(self, since: Instant) {
        let Self { connection, slot, permit: _permit, .. } = self;
        let deadline = since + slot.config().limits.function_timeout;
        let is_written = connection.is_request_written();
        let (mut socket, read_ahead) = connection.into_socket();
        if read_ahead.is_empty()
            && (is_written || socket.shutdown().await.is_ok())
            && timeout_at(deadline, socket.read(&mut [0])).await.is_err()
        {
            slot.report(Fault::TimedOut);
        }
    }
}

/// Goes on waiting for the response in a new task if it is dropped. A caller that hangs up does not stop the function,
/// so the slot must stay taken until the function has answered. That answer is discarded.
struct FinishOnDrop(Option<Exchange>);

impl FinishOnDrop {
    fn poll_head(&mut self, cx: &mut Context<'_>, interim_to: Option<&Caller>) -> Poll<Outcome> {
        let Some(exchange) = &mut self.0 else { return Poll::Pending };
        let pass_on = |interim: &Parts| interim_to.iter().for_each(|caller| caller.queue_interim(interim));
        let head = ready!(exchange.connection.poll_head(cx, pass_on));
        self.0.take().map_or(Poll::Pending, |exchange| Poll::Ready((head, exchange)))
    }
}

impl Drop for FinishOnDrop {
    fn drop(&mut self) {
        let Some(mut exchange) = self.0.take() else { return };
        tokio::spawn(async move {
            if let Err(failure) = poll_fn(|cx| exchange.connection.poll_head(cx, |_| {})).await {
                exchange.fail(failure);
            }
        });
    }
}
