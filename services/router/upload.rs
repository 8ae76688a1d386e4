//! A request's body, which streams from the caller to the pod.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Version, header::EXPECT, request::Parts};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{runtime::Handle, time::timeout};

use super::{
    budget::{Budget, Reservation},
    headers,
};

/// A body up to this size never costs the caller its connection, even if nobody wants it. Go's limit is the same.
const MAX_DISCARDED_BYTES: u64 = 256 << 10;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);
/// More than the two kernels hold of an upload, with Linux's default limits.
const MAX_READ_AHEAD_BYTES: usize = 8 << 20;
/// The kernel of a caller that has hung up sends what it holds without a pause.
const READ_AHEAD_PAUSE: Duration = Duration::from_millis(100);

pub(super) enum Upload {
    Caller(CallerBody),
    /// Read beforehand, to check its signature.
    Held(Bytes),
}

pub(super) struct CallerBody {
    /// `None` once it has ended or failed.
    rest: Option<Incoming>,
    ahead: Option<Box<ReadAhead>>,
    is_http1: bool,
    /// The caller waits for `100 Continue`, which hyper sends when the body is first polled.
    awaits_continue: bool,
}

struct ReadAhead {
    frames: VecDeque<Frame<Bytes>>,
    reservation: Reservation,
}

impl CallerBody {
    pub fn new(head: &Parts, body: Incoming) -> Self {
        let rest = (!body.is_end_stream()).then_some(body);
        let awaits_continue = rest.is_some() && head.headers.contains_key(EXPECT);
        Self { rest, ahead: None, is_http1: head.version < Version::HTTP_2, awaits_continue }
    }

    /// Whether the connection can take another request even if nobody reads this body.
    pub fn is_discardable(&self) -> bool {
        !self.awaits_continue && self.size_hint().exact().is_some_and(|length| length <= MAX_DISCARDED_BYTES)
    }

    /// Reads what the caller has already sent, and keeps it for the pod. It may be cancelled at any time.
    pub async fn read_ahead(&mut self, budget: &Arc<Budget>) -> hyper::Result<()> {
        while let Ok(Some(frame)) = timeout(READ_AHEAD_PAUSE, poll_fn(|context| self.poll_rest(context))).await {
            let frame = frame?;
            let ahead = self.ahead.get_or_insert_with(|| {
                Box::new(ReadAhead { frames: VecDeque::new(), reservation: Reservation::empty(budget) })
            });
            let bytes = ahead.reservation.bytes() + size_of_val(&frame) + frame.data_ref().map_or(0, Bytes::len);
            ahead.frames.push_back(frame);
            if bytes > MAX_READ_AHEAD_BYTES || !ahead.reservation.grow_to(bytes) {
                break;
            }
        }
        Ok(())
    }

    fn poll_rest(&mut self, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        self.awaits_continue = false;
        let mut frame = ready!(Pin::new(&mut *rest).poll_frame(context));
        if let Some(trailers) = frame.as_mut().and_then(|frame| frame.as_mut().ok()?.trailers_mut()) {
            headers::prepare_trailers(trailers);
        }
        if rest.is_end_stream() || !matches!(&frame, Some(Ok(frame)) if frame.is_data()) {
            self.rest = None;
        }
        Poll::Ready(frame)
    }
}

impl Body for CallerBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(frame) = self.ahead.as_mut().and_then(|ahead| ahead.frames.pop_front()) {
            self.ahead.take_if(|ahead| ahead.frames.is_empty());
            return Poll::Ready(Some(Ok(frame)));
        }
        self.poll_rest(context)
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none() && self.ahead.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.ahead.is_some() {
            return SizeHint::default();
        }
        self.rest.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

impl Drop for CallerBody {
    /// Reads off what is left. Otherwise hyper closes the connection, and the reset can even destroy the response.
    fn drop(&mut self) {
        if let Some(mut rest) = self.rest.take().filter(|_| self.is_http1 && !self.awaits_continue)
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(timeout(DISCARD_TIMEOUT, async move { while let Some(Ok(_)) = rest.frame().await {} }));
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match &mut *self {
            Self::Caller(body) => Pin::new(body).poll_frame(context),
            Self::Held(body) => Poll::Ready((!body.is_empty()).then(|| Ok(Frame::data(std::mem::take(body))))),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Caller(body) => body.is_end_stream(),
            Self::Held(body) => body.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Caller(body) => body.size_hint(),
            Self::Held(body) => SizeHint::with_exact(body.len() as u64),
        }
    }
}
