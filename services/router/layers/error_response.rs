//! Turns a failed invocation into a response in Fission's format, and puts the request's id on every response.

use std::convert::Infallible;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{
    requests::Invocation,
    service::{Handler, MapWith, Middleware},
};
use crate::{
    contract::TraceId,
    router::{
        error::InvocationError,
        message::{Local, REQUEST_ID, RequestId, Response, json, mark_refused, plain},
    },
};

const COMPONENT: HeaderName = HeaderName::from_static("x-fission-component");

#[derive(Clone, Copy)]
pub(crate) struct ErrorStyle {
    /// True for Fission v1.27's JSON, and false for v1.22's text.
    pub is_structured: bool,
    pub causes: Causes,
}

/// Whether a caller is shown an error's cause. It can hold a traceback or a quota's name, which is not for everyone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Causes {
    Hidden,
    /// Only to a caller that sends `X-Fission-Debug: true`.
    OnRequest,
    Shown,
}

impl ErrorStyle {
    pub(super) fn for_request(self, headers: &HeaderMap) -> Self {
        let asks =
            || headers.get("x-fission-debug").is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"true"));
        if self.causes == Causes::OnRequest && asks() { Self { causes: Causes::Shown, ..self } } else { self }
    }

    pub(super) fn response(self, error: &InvocationError, request_id: &RequestId, trace_id: TraceId) -> Response {
        let cause = (self.causes == Causes::Shown).then(|| error.to_string());
        let mut response = if self.is_structured {
            let mut body = serde_json::json!({
                "component": error.component(),
                "reason": error.reason(),
                "requestId": request_id.as_str(),
                "traceId": trace_id.to_string(),
            });
            if let Some(cause) = cause {
                body["message"] = cause.into();
            }
            json(error.status(), &body)
        } else {
            plain(error.status(), cause.unwrap_or_else(|| "error sending request to function".into()))
        };
        // It has already been counted for its function or for the fallback.
        response.extensions_mut().remove::<Local>();
        response.headers_mut().insert(COMPONENT, HeaderValue::from_static(error.component()));
        mark_refused(&mut response, error);
        response
    }
}

#[derive(Clone)]
pub(crate) struct ErrorResponse {
    pub style: ErrorStyle,
}

impl<S: Handler<Invocation, InvocationError>> Middleware<Invocation, S> for ErrorResponse {
    type Inner = Invocation;
    type Future = MapWith<S::Future, (ErrorStyle, RequestId, TraceId), Result<Response, Infallible>>;

    fn call(&self, invocation: Invocation, inner: &mut S) -> Self::Future {
        let style = self.style.for_request(invocation.request.headers());
        let state = (style, invocation.forwarding.request_id.clone(), invocation.trace.sampling.trace_id());
        MapWith::new(inner.call(invocation), state, |(style, request_id, trace_id), result| {
            let mut response = result.unwrap_or_else(|error| style.response(&error, &request_id, trace_id));
            response.headers_mut().insert(REQUEST_ID, request_id.into_header());
            Ok(response)
        })
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tower::{ServiceExt, service_fn};

    use super::{super::service::Layered, *};
    use crate::router::testing::{function, invocation, request};

    #[tokio::test]
    async fn a_cause_is_shown_only_if_the_style_allows_it() {
        let failing = service_fn(async |_| Err(InvocationError::LoadFailed("a traceback".into())));
        for (causes, debug, is_shown) in [
            (Causes::Hidden, "true", false),
            (Causes::OnRequest, "false", false),
            (Causes::OnRequest, "true", true),
            (Causes::Shown, "false", true),
        ] {
            let service = Layered(ErrorResponse { style: ErrorStyle { is_structured: true, causes } }, failing);
            let invocation = invocation(&function(), request("GET /", &[("x-fission-debug", debug)]));
            let (head, body) = service.oneshot(invocation).await.unwrap().into_parts();
            let body: serde_json::Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
            assert_eq!((head.status.as_u16(), &body["reason"]), (500, &"specialization_failed".into()));
            assert_eq!(body["requestId"], head.headers[REQUEST_ID].to_str().unwrap());
            assert_eq!(body["message"] == "a traceback", is_shown);
        }
    }
}
