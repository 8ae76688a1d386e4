//! Sends a response's trailers to an HTTP/1.1 caller. hyper would send only those that both sides had asked for.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::router::{
    caller::Caller,
    error::InvocationError,
    message::{Body, headers},
};

/// A body that queues its trailers on the caller's socket instead of giving them to hyper.
pub(super) struct WithTrailers {
    body: Body,
    caller: Arc<Caller>,
    are_queued: bool,
}

impl WithTrailers {
    pub fn new(body: Body, caller: Arc<Caller>) -> Self {
        Self { body, caller, are_queued: false }
    }
}

impl http_body::Body for WithTrailers {
    type Data = Bytes;
    type Error = InvocationError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if !self.are_queued {
            let mut frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
            let Some(trailers) = frame.as_mut().and_then(|frame| frame.as_mut().ok()?.trailers_mut()) else {
                return Poll::Ready(frame);
            };
            headers::sanitize_trailers(trailers);
            self.caller.queue_last_chunk(trailers);
            self.body = Body::EMPTY;
            self.are_queued = true;
        }
        // The socket wakes this task once it has written them.
        if self.caller.has_queued.load(Relaxed) {
            return Poll::Pending;
        }
        self.caller.skips_last_chunk.store(true, Relaxed);
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        !self.are_queued && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
