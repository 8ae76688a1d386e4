//! A response and its body, and the responses that the router makes itself.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use http_body::{Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;

use crate::router::error::InvocationError;

pub(crate) type Response = http::Response<Body>;

pub(crate) enum Body {
    /// Most responses arrive in one read with their head, and this needs no allocation.
    Complete(Bytes),
    Streaming(UnsyncBoxBody<Bytes, InvocationError>),
}

impl Body {
    pub const EMPTY: Self = Self::Complete(Bytes::new());

    pub fn streaming(body: impl http_body::Body<Data = Bytes, Error = InvocationError> + Send + 'static) -> Self {
        Self::Streaming(UnsyncBoxBody::new(body))
    }

    pub fn is_streaming(&self) -> bool {
        matches!(self, Self::Streaming(_))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = InvocationError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, InvocationError>>> {
        match self.get_mut() {
            Self::Complete(bytes) => Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes))))),
            Self::Streaming(body) => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Complete(bytes) => bytes.is_empty(),
            Self::Streaming(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Complete(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streaming(body) => body.size_hint(),
        }
    }
}

/// An extension that marks a response which the router made without invoking a function or the fallback.
#[derive(Clone)]
pub(crate) struct Local;

/// An extension that marks the router's own 429, as opposed to a function's.
#[derive(Clone)]
pub(crate) struct Refused;

/// Adds `Retry-After` and [`Refused`] if the error is one that a caller should retry later.
pub(crate) fn mark_refused(response: &mut Response, error: &InvocationError) {
    if let Some(seconds) = error.retry_after() {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
        response.extensions_mut().insert(Refused);
    }
}

/// A [`Local`] response in plain text.
pub(crate) fn plain(status: StatusCode, text: impl Into<Bytes>) -> Response {
    let text = text.into();
    let has_body = !text.is_empty();
    let mut response = Response::new(Body::Complete(text));
    *response.status_mut() = status;
    response.extensions_mut().insert(Local);
    if has_body {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    }
    response
}

/// A [`Local`] response in JSON.
pub(crate) fn json(status: StatusCode, body: &impl ToString) -> Response {
    let mut response = plain(status, body.to_string());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// The same with a newline at its end, which Fission's routes for asynchronous calls have.
pub(crate) fn json_line(status: StatusCode, body: &serde_json::Value) -> Response {
    json(status, &format_args!("{body}\n"))
}

pub(crate) fn not_found() -> Response {
    plain(StatusCode::NOT_FOUND, "404 page not found\n")
}
