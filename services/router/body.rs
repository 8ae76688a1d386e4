//! A response's body, which streams. It holds the slot until the pod has sent its last byte.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use http_body::{Body as _, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    caller::Caller, clock::Clock, function::Slot, headers, http1::Connection, metrics::Call, refusal::Refusal,
};
use crate::contract::Fault;

/// The rest of a response. Dropping it cuts the connection, which the function sees, and then frees the slot.
pub(super) struct Download {
    pub connection: Box<Connection>,
    pub slot: Slot,
}

impl Download {
    fn complete(self) {
        self.slot.pod().keep(self.connection);
    }

    /// Most responses come whole with their head, and need neither a lock nor a watchdog.
    pub fn into_body(mut self, clock: Clock) -> Body {
        let first = self.connection.take_frame().map_err(broken).transpose();
        // The length of a body that has ended would be announced, and then its trailers could not follow.
        if !self.connection.has_ended() || matches!(&first, Some(Ok(frame)) if frame.is_trailers()) {
            return Body::streaming(first, self, clock);
        }
        self.complete();
        Body { first, ..Body::default() }
    }
}

/// A response's body.
#[derive(Default)]
pub(super) struct Body {
    first: Option<Result<Frame<Bytes>, Refusal>>,
    rest: Option<Stream>,
    /// From the fallback, in place of the other two.
    relayed: Option<Box<Incoming>>,
    trailers: Trailers,
}

/// How trailers reach the caller. Over HTTP/1.1, hyper would pass only those that both sides have asked for.
#[derive(Default)]
enum Trailers {
    #[default]
    ThroughHyper,
    ToBeQueued(Arc<Caller>),
    Queued(Arc<Caller>),
}

struct Stream {
    flow: Arc<Mutex<Flow>>,
    /// A caller that stops reading also stops the polling of this body, so the time limit needs a task.
    _watchdog: AbortOnDropHandle<()>,
}

struct Flow {
    /// `None` once it is complete, or cut.
    download: Option<Download>,
    /// Set while it is the pod that is being waited for, not the caller.
    reader: Option<Waker>,
    /// When the last piece was passed on.
    heard: Instant,
    call: Option<Call>,
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut flow = self.flow.lock();
        let ended = (flow.download.take(), flow.call.take());
        drop(flow);
        drop(ended);
    }
}

impl Flow {
    /// Cuts the response if its time is up, and otherwise says when to look again.
    fn check(&mut self, clock: &mut Clock) -> Option<Instant> {
        let why = match clock.check(&self.download.as_ref()?.slot, self.heard) {
            Ok(next) => return Some(next),
            Err(why) => why,
        };
        let download = self.download.take()?;
        let reader = self.reader.take()?;
        // A stream's own limits end it as a caller that leaves does, and say nothing against the pod.
        if why == Refusal::TimedOut {
            download.slot.report(Fault::TimedOut);
        }
        reader.wake();
        None
    }
}

async fn watch(mut clock: Clock, flow: Arc<Mutex<Flow>>) {
    loop {
        let Some(next) = flow.lock().check(&mut clock) else { return };
        tokio::time::sleep_until(next).await;
    }
}

impl Body {
    pub fn count_at_end(&mut self, mut call: Call) {
        if let Some(stream) = &self.rest {
            call.body_follows();
            stream.flow.lock().call = Some(call);
        }
    }

    /// Only for an HTTP/1.1 caller.
    pub fn send_trailers_to(&mut self, caller: &Arc<Caller>) {
        if self.rest.is_some() || self.relayed.is_some() {
            self.trailers = Trailers::ToBeQueued(caller.clone());
        }
    }

    pub fn relayed(body: Incoming) -> Self {
        Self { relayed: Some(Box::new(body)), ..Self::default() }
    }

    /// Waits for the first piece, and leaves it in place.
    pub async fn peek(&mut self) -> Option<&Bytes> {
        self.first = poll_fn(|context| Pin::new(&mut *self).poll_frame(context)).await;
        self.first.as_ref()?.as_ref().ok()?.data_ref()
    }

    fn streaming(first: Option<Result<Frame<Bytes>, Refusal>>, download: Download, clock: Clock) -> Self {
        let flow =
            Arc::new(Mutex::new(Flow { download: Some(download), reader: None, heard: Instant::now(), call: None }));
        let watchdog = AbortOnDropHandle::new(tokio::spawn(watch(clock, flow.clone())));
        Self { first, rest: Some(Stream { flow, _watchdog: watchdog }), ..Self::default() }
    }
}

pub(super) fn broken(error: impl ToString) -> Refusal {
    Refusal::Broken(error.to_string().into())
}

impl Body {
    fn poll_source(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        if let Some(frame) = self.first.take() {
            return Poll::Ready(Some(frame));
        } else if let Some(body) = &mut self.relayed {
            return Pin::new(&mut **body).poll_frame(context).map_err(broken);
        }
        let Some(stream) = &self.rest else { return Poll::Ready(None) };
        let mut flow = stream.flow.lock();
        let Some(download) = &mut flow.download else { return Poll::Ready(Some(Err(Refusal::TimedOut))) };
        let Poll::Ready(frame) = download.connection.poll_frame(context) else {
            flow.reader = Some(context.waker().clone());
            return Poll::Pending;
        };
        (flow.reader, flow.heard) = (None, Instant::now());
        if let Some(download) = flow.download.take_if(|download| download.connection.has_ended()) {
            drop(flow);
            download.complete();
            self.rest = None;
        }
        Poll::Ready(frame.map_err(broken).transpose())
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        if let Trailers::Queued(caller) = &self.trailers {
            if caller.has_queued() {
                return Poll::Pending;
            }
            caller.skip_last_chunk();
            *self = Self::default();
        }
        let mut frame = ready!(self.poll_source(context));
        if let Trailers::ToBeQueued(caller) = &self.trailers
            && let Some(trailers) = frame.as_mut().and_then(|frame| frame.as_mut().ok()?.trailers_mut())
        {
            headers::prepare_trailers(trailers);
            caller.queue_last_chunk(trailers);
            self.trailers = Trailers::Queued(caller.clone());
            return Poll::Pending;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.rest.is_none() && self.relayed.as_ref().is_none_or(|body| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        if let Some(body) = &self.relayed {
            return body.size_hint();
        }
        let first = self.first.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()).map_or(0, Bytes::len);
        if self.rest.is_none() { SizeHint::with_exact(first as u64) } else { SizeHint::default() }
    }
}

/// An answer of the router's own.
pub(super) fn plain(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Body::default());
    let text = text.into();
    *response.status_mut() = status;
    if !text.is_empty() {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        response.body_mut().first = Some(Ok(Frame::data(text)));
    }
    response
}
