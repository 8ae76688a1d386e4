//! The body of a pod's response. It holds the slot until the pod has sent its last byte.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either};
use http::{header::CONTENT_TYPE, response::Parts};
use http_body::{Body as _, Frame};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{exchange::Exchange, sniff, time_limit::TimeLimit};
use crate::{
    contract::Fault,
    router::{
        error::InvocationError,
        message::{Body, Response},
    },
};

type NextFrame = Option<Result<Frame<Bytes>, InvocationError>>;

/// Joins a response's head to its body. If the body is still arriving, the result is a future, which waits for the
/// body's first bytes only if the content type must be guessed.
pub(super) fn response(
    mut head: Parts,
    mut exchange: Exchange,
    limit: TimeLimit,
) -> Either<Response, BoxFuture<'static, Response>> {
    let needs_content_type = sniff::is_needed(&head.headers);
    let first = exchange.connection.take_frame().map_err(InvocationError::broken).transpose();
    // Most responses arrive whole with their head, and need neither a lock nor a timer.
    if exchange.connection.has_ended() && first.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_data)) {
        exchange.complete();
        let bytes = first.and_then(|frame| frame.ok()?.into_data().ok()).unwrap_or_default();
        if needs_content_type && !bytes.is_empty() {
            head.headers.insert(CONTENT_TYPE, sniff::content_type(&bytes));
        }
        return Either::Left(Response::from_parts(head, Body::Complete(bytes)));
    }
    let mut body = StreamingBody::new(first, exchange, limit);
    Either::Right(Box::pin(async move {
        if needs_content_type && let Some(start) = body.peek().await {
            head.headers.insert(CONTENT_TYPE, sniff::content_type(start));
        }
        Response::from_parts(head, Body::streaming(body))
    }))
}

struct StreamingBody {
    /// A frame that has been read from the pod, and not passed on yet.
    first: NextFrame,
    /// `None` once the pod has sent everything.
    shared: Option<Arc<Mutex<Shared>>>,
    /// A caller that stops reading also stops the polling of this body, so the time limit needs a task of its own.
    _timer: AbortOnDropHandle<()>,
}

/// What the body shares with its timer task.
struct Shared {
    /// `None` once the response is complete, or has been cut off.
    exchange: Option<Exchange>,
    /// Set while the body waits for the pod, as opposed to the caller.
    reader: Option<Waker>,
    last_frame: Instant,
}

impl StreamingBody {
    fn new(first: NextFrame, exchange: Exchange, mut limit: TimeLimit) -> Self {
        let shared =
            Arc::new(Mutex::new(Shared { exchange: Some(exchange), reader: None, last_frame: Instant::now() }));
        let timed = shared.clone();
        let timer = tokio::spawn(async move {
            loop {
                let Some(next_check) = timed.lock().enforce(&mut limit) else { return };
                sleep_until(next_check).await;
            }
        });
        Self { first, shared: Some(shared), _timer: AbortOnDropHandle::new(timer) }
    }

    /// Waits for the first frame, and leaves it in place.
    async fn peek(&mut self) -> Option<&Bytes> {
        self.first = poll_fn(|cx| Pin::new(&mut *self).poll_frame(cx)).await;
        self.first.as_ref()?.as_ref().ok()?.data_ref()
    }
}

impl Shared {
    /// Cuts the response off if its time is up. Otherwise returns when to check again.
    fn enforce(&mut self, limit: &mut TimeLimit) -> Option<Instant> {
        let error = match limit.check(&self.exchange.as_ref()?.slot, self.last_frame) {
            Ok(next_check) => return Some(next_check),
            Err(error) => error,
        };
        let exchange = self.exchange.take()?;
        // If nobody waits for the pod, it is the caller that was slow.
        let reader = self.reader.take()?;
        // Only `functionTimeout` counts against the pod. A stream may reach its own limits with a healthy one, and a
        // function may have been waiting for the caller's upload.
        if error == InvocationError::TimedOut && !exchange.is_upload_slow() {
            exchange.slot.report(Fault::TimedOut);
        }
        reader.wake();
        None
    }
}

impl http_body::Body for StreamingBody {
    type Data = Bytes;
    type Error = InvocationError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        if let Some(frame) = self.first.take() {
            return Poll::Ready(Some(frame));
        }
        let Some(shared) = &self.shared else { return Poll::Ready(None) };
        let mut shared = shared.lock();
        let Some(exchange) = &mut shared.exchange else { return Poll::Ready(Some(Err(InvocationError::TimedOut))) };
        let Poll::Ready(frame) = exchange.connection.poll_frame(cx) else {
            shared.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        shared.reader = None;
        shared.last_frame = Instant::now();
        if let Some(exchange) = shared.exchange.take_if(|exchange| exchange.connection.has_ended()) {
            drop(shared);
            exchange.complete();
            self.shared = None;
        }
        Poll::Ready(frame.map_err(InvocationError::broken).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.shared.is_none()
    }
}

impl Drop for StreamingBody {
    /// Frees the slot now, without waiting for the timer task to be aborted.
    fn drop(&mut self) {
        drop(self.shared.take().and_then(|shared| shared.lock().exchange.take()));
    }
}
