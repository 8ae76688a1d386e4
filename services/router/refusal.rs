//! What the router answers when the function does not.

use std::sync::Arc;

use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use serde_json::json;

use super::body::{Body, plain};
use crate::contract::TraceId;

const COMPONENT: HeaderName = HeaderName::from_static("x-fission-component");
/// nginx's code for a caller that left. Only metrics ever show it.
pub(super) const CALLER_LEFT: u16 = 499;

/// How a refusal is put to the caller.
#[derive(Clone, Copy)]
pub(crate) struct ErrorStyle {
    /// JSON, or else Fission v1.22's text.
    pub is_structured: bool,
    pub causes: Causes,
}

/// A cause can hold a traceback or a quota's name, which is not for every caller to see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Causes {
    Hidden,
    OnRequest,
    Shown,
}

impl ErrorStyle {
    pub(super) fn for_request(self, headers: &HeaderMap) -> Self {
        let asks =
            || headers.get("x-fission-debug").is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"true"));
        if self.causes == Causes::OnRequest && asks() { Self { causes: Causes::Shown, ..self } } else { self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("there is no such function")]
    NotFound,
    #[error("too many requests already wait for this function")]
    QueueFull,
    #[error("waiting requests take all the memory that --max-buffered-mib allows them")]
    BuffersFull,
    #[error("every slot stayed busy for the whole queue timeout")]
    QueueTimeout,
    #[error("{0}")]
    LoadFailed(Arc<str>),
    #[error("{0}")]
    NoPod(Arc<str>),
    #[error("the executor cannot be reached")]
    NoExecutor,
    #[error("no pod of the function takes connections")]
    ConnectionRefused,
    #[error("cannot open a connection: {0}")]
    CannotDial(Arc<str>),
    #[error("the pod broke the connection: {0}")]
    Broken(Arc<str>),
    #[error("the function's timeout passed")]
    TimedOut,
    #[error("the function sent nothing for its stream's idle timeout")]
    StreamIdle,
    #[error("the stream reached its maximum duration")]
    StreamTooLong,
    #[error("no answer from the fallback {0}")]
    FallbackFailed(Arc<str>),
    #[error("the fallback leads back to Tapline; it must be Fission's own router")]
    FallbackLoop,
    #[error("the caller broke off its request")]
    CallerLeft,
}

impl Refusal {
    /// The status, with Fission v1.27's component and reason.
    pub(super) fn classify(&self) -> (u16, &'static str, &'static str) {
        match self {
            Self::NotFound => (404, "router", "function_not_found"),
            Self::QueueFull | Self::BuffersFull | Self::QueueTimeout => (429, "executor", "capacity_exceeded"),
            Self::CallerLeft => (CALLER_LEFT, "router", "client_disconnect"),
            Self::LoadFailed(_) => (500, "executor", "specialization_failed"),
            Self::ConnectionRefused => (502, "function", "connection_refused"),
            Self::CannotDial(_) => (502, "router", "dial_error"),
            Self::Broken(_) => (502, "function", "function_error"),
            Self::NoPod(_) => (503, "executor", "capacity_exceeded"),
            Self::NoExecutor => (503, "executor", "executor_unavailable"),
            Self::TimedOut => (504, "timeout", "function_timeout"),
            Self::StreamIdle => (504, "timeout", "stream_idle"),
            Self::StreamTooLong => (504, "timeout", "stream_max_duration"),
            Self::FallbackFailed(_) => (502, "router", "fallback_failed"),
            Self::FallbackLoop => (508, "router", "fallback_loop"),
        }
    }

    pub(super) fn reason(&self) -> &'static str {
        self.classify().2
    }

    pub(super) fn response(&self, request_id: &HeaderValue, trace: TraceId, style: ErrorStyle) -> Response<Body> {
        let (status, component, reason) = self.classify();
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        let cause = (style.causes == Causes::Shown).then(|| self.to_string());
        let mut response = if style.is_structured {
            let mut body = json!({"component": component, "reason": reason, "requestId": request_id.to_str().ok()});
            body["traceId"] = trace.to_string().into();
            if let Some(cause) = cause {
                body["message"] = cause.into();
            }
            let mut response = plain(status, body.to_string());
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            response
        } else {
            plain(status, cause.unwrap_or_else(|| "error sending request to function".into()))
        };
        let headers = response.headers_mut();
        headers.insert(COMPONENT, HeaderValue::from_static(component));
        if status == StatusCode::TOO_MANY_REQUESTS {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
