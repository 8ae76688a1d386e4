//! A request and its body, which streams from the caller to the pod.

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

use super::headers;
use crate::router::budget::{Budget, Reservation};

/// How much of a body an HTTP/2 caller may send before we read it. HTTP/2 allows no less at a connection's start.
pub(crate) const HTTP2_STREAM_WINDOW: u32 = 65_535;
/// An unwanted body up to this size is read and discarded, so that its connection can be kept. Go does the same.
const MAX_DISCARDED_BYTES: u64 = 256 << 10;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);
/// More than the caller's kernel and ours together buffer of an upload, with Linux's default limits.
const MAX_READ_AHEAD_BYTES: usize = 8 << 20;
/// Reading ahead stops at a pause this long, since the kernel of a caller that has hung up sends without pausing.
const READ_AHEAD_PAUSE: Duration = Duration::from_millis(100);

pub(crate) type Request = http::Request<RequestBody>;

#[derive(Default)]
pub(crate) struct RequestBody {
    /// What is already in memory. It comes before `incoming`.
    buffered: Option<Box<Buffered>>,
    /// What the caller has yet to send. `None` once it has ended or failed.
    incoming: Option<Incoming>,
    is_http1: bool,
    /// The caller waits for `100 Continue`, which hyper sends when the body is first polled.
    awaits_continue: bool,
}

struct Buffered {
    frames: VecDeque<Frame<Bytes>>,
    reservation: Option<Reservation>,
}

impl From<Bytes> for RequestBody {
    fn from(bytes: Bytes) -> Self {
        let mut body = Self::default();
        if !bytes.is_empty() {
            body.buffered = Some(Box::new(Buffered { frames: [Frame::data(bytes)].into(), reservation: None }));
        }
        body
    }
}

impl RequestBody {
    pub fn new(head: &Parts, body: Incoming) -> Self {
        let incoming = (!body.is_end_stream()).then_some(body);
        let awaits_continue = incoming.is_some() && head.headers.contains_key(EXPECT);
        Self { buffered: None, incoming, is_http1: head.version < Version::HTTP_2, awaits_continue }
    }

    /// Whether some of the body has yet to be read from the caller.
    pub fn is_incoming(&self) -> bool {
        self.incoming.is_some()
    }

    /// Whether the connection can take another request even if nobody reads this body.
    pub fn is_discardable(&self) -> bool {
        !self.awaits_continue && self.size_hint().exact().is_some_and(|length| length <= MAX_DISCARDED_BYTES)
    }

    /// Reads what the caller has already sent, and buffers it for the pod. It may be cancelled at any time.
    pub async fn read_ahead(&mut self, budget: &Arc<Budget>) -> hyper::Result<()> {
        while let Ok(Some(frame)) = timeout(READ_AHEAD_PAUSE, poll_fn(|cx| self.poll_incoming(cx))).await {
            let frame = frame?;
            let buffered =
                self.buffered.get_or_insert_with(|| Box::new(Buffered { frames: VecDeque::new(), reservation: None }));
            let reservation = buffered.reservation.get_or_insert_with(|| Reservation::empty(budget));
            let bytes = reservation.bytes() + size_of_val(&frame) + frame.data_ref().map_or(0, Bytes::len);
            buffered.frames.push_back(frame);
            if bytes > MAX_READ_AHEAD_BYTES || !reservation.grow_to(bytes) {
                break;
            }
        }
        Ok(())
    }

    fn poll_incoming(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(incoming) = &mut self.incoming else { return Poll::Ready(None) };
        self.awaits_continue = false;
        let mut frame = ready!(Pin::new(&mut *incoming).poll_frame(cx));
        if let Some(trailers) = frame.as_mut().and_then(|frame| frame.as_mut().ok()?.trailers_mut()) {
            headers::sanitize_trailers(trailers);
        }
        if incoming.is_end_stream() || !matches!(&frame, Some(Ok(frame)) if frame.is_data()) {
            self.incoming = None;
        }
        Poll::Ready(frame)
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(frame) = self.buffered.as_mut().and_then(|buffered| buffered.frames.pop_front()) {
            self.buffered.take_if(|buffered| buffered.frames.is_empty());
            return Poll::Ready(Some(Ok(frame)));
        }
        self.poll_incoming(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_none() && self.buffered.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let incoming = self.incoming.as_ref().map_or(Some(0), |incoming| incoming.size_hint().exact());
        // With trailers the length is left unknown, since only a chunked body can carry them.
        let frames = self.buffered.iter().flat_map(|buffered| &buffered.frames);
        let buffered: Option<u64> = frames.map(|frame| Some(frame.data_ref()?.len() as u64)).sum();
        incoming
            .zip(buffered)
            .map_or_else(SizeHint::default, |(incoming, buffered)| SizeHint::with_exact(incoming + buffered))
    }
}

impl Drop for RequestBody {
    /// Reads what is left. Otherwise hyper closes the connection, and the reset can destroy the response on its way.
    fn drop(&mut self) {
        if let Some(mut rest) = self.incoming.take().filter(|_| self.is_http1 && !self.awaits_continue)
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(timeout(DISCARD_TIMEOUT, async move { while let Some(Ok(_)) = rest.frame().await {} }));
        }
    }
}
