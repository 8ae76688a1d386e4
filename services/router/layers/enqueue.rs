//! Has the executor store an asynchronous call, and answers 202 in place of the function.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::Either;
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE, HOST, LOCATION, RETRY_AFTER},
    request::Parts,
    uri::PathAndQuery,
};
use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use opentelemetry::KeyValue;
use tokio::time::timeout;
use tower::ServiceExt;
use tracing::debug;

use super::{
    requests::{Invocation, Mode, RequestTrace, TRACESTATE},
    service::{Handler, Middleware, OrBoxed},
};
use crate::{
    contract::{
        AsyncRequest, Enqueue, Error, Headers, InvocationId, MAX_ASYNC_BODY_BYTES, MAX_ASYNC_HEADER_BYTES, TRACEPARENT,
    },
    router::{
        budget::{Budget, UNCOUNTED_BYTES},
        caller::Port,
        error::InvocationError,
        leases::Functions,
        message::{Local, REQUEST_ID, RequestBody, Response, headers, json_line, plain},
        stats::{MethodLabel, RouterStats},
        upstream::Forwarding,
    },
    telemetry::traces,
};

pub(crate) const INVOCATION_ID: HeaderName = HeaderName::from_static("x-fission-invocation-id");
pub(super) const LOCATION_PREFIX: &str = "/tapline/invocations/";
const DEDUP_KEY: HeaderName = HeaderName::from_static("x-fission-dedup-key");

/// Passes an asynchronous call to the service that this makes, and any other to the inner one.
#[derive(Clone)]
pub(crate) struct IfAsync<Make>(pub Make);

impl<S, Make, Accept> Middleware<Invocation, S> for IfAsync<Make>
where
    S: Handler<Invocation, InvocationError>,
    Make: Fn() -> Accept,
    Accept: Handler<Invocation, InvocationError>,
{
    type Inner = Invocation;
    type Future = OrBoxed<S::Future>;

    fn call(&self, invocation: Invocation, inner: &mut S) -> Self::Future {
        match invocation.mode {
            Mode::Enqueue => Either::Right(Box::pin(self.0().oneshot(invocation))),
            Mode::Wait | Mode::Deliver(_) => Either::Left(inner.call(invocation)),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Enqueuer {
    pub functions: Arc<Functions>,
    pub budget: Arc<Budget>,
    pub stats: Arc<RouterStats>,
    pub body_timeout: Duration,
}

/// Why a call was not stored. Those that Fission has too have its words.
#[derive(Debug, thiserror::Error)]
pub(super) enum NotStored {
    #[error("request body exceeds the async invocation limit")]
    BodyTooLarge,
    #[error("request headers exceed the async invocation limit")]
    HeadersTooLarge,
    #[error("the request's body did not arrive in time")]
    BodyTooSlow,
    #[error("async invocation is not enabled on this cluster")]
    NoStore,
    #[error("async invocation store unavailable")]
    Unavailable,
    #[error("async invocation queue is full")]
    Full,
}

impl From<Error> for NotStored {
    fn from(error: Error) -> Self {
        debug!("the queue refused a request: {error}");
        match error {
            Error::NoStore => Self::NoStore,
            Error::LimitReached(_) => Self::Full,
            _ => Self::Unavailable,
        }
    }
}

impl NotStored {
    pub fn response(&self) -> Response {
        let status = match self {
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::HeadersTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::BodyTooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::NoStore => StatusCode::NOT_IMPLEMENTED,
            Self::Unavailable | Self::Full => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut response = plain(status, format!("{self}\n"));
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

impl Enqueuer {
    pub async fn accept(self, invocation: Invocation) -> Result<Response, InvocationError> {
        let method = MethodLabel::of(invocation.request.method());
        let announced = invocation.request.body().size_hint().exact().and_then(|bytes| usize::try_from(bytes).ok());
        let bytes = announced.unwrap_or(usize::MAX).min(MAX_ASYNC_BODY_BYTES);
        let reserve = || {
            invocation
                .function
                .budget
                .reserve(bytes)
                .zip(self.budget.reserve(bytes))
                .ok_or(InvocationError::BuffersFull)
        };
        let _reservations = (bytes > UNCOUNTED_BYTES).then(reserve).transpose()?;

        let mut response = self.store(invocation).await.map_or_else(|refusal| refusal.response(), accepted);
        // The function's own series count its attempts, so this is counted apart from those.
        response.extensions_mut().remove::<Local>();
        self.stats.record_without_function("async", method, response.status());
        Ok(response)
    }

    async fn store(&self, invocation: Invocation) -> Result<InvocationId, NotStored> {
        let Invocation { function, request, forwarding, route, trace, permit: _permit, .. } = invocation;
        let (mut head, body) = request.into_parts();
        let dedup_key = head.headers.get(DEDUP_KEY).map(|key| key.as_bytes().to_vec());
        let mut request = AsyncRequest {
            headers: stored_headers(&mut head, &forwarding, &trace),
            url: head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/")),
            method: head.method,
            target: forwarding.target,
            parameters: forwarding.parameters,
            body: Bytes::new(),
            trigger: route.map(|route| route.trigger.key.clone()),
            is_public: forwarding.caller.is_some_and(|caller| caller.port == Port::Public),
        };
        if request.header_bytes() > MAX_ASYNC_HEADER_BYTES {
            return Err(NotStored::HeadersTooLarge);
        }
        request.body = timeout(self.body_timeout, read_body(body)).await.map_err(|_| NotStored::BodyTooSlow)??;
        // The id is chosen here, so that sending the call to a second executor cannot store it twice.
        let enqueue = &Enqueue { id: InvocationId::generate(), function: function.key.clone(), request, dedup_key };
        let id = self.functions.call_executor(|client| async move { client.enqueue(enqueue).await }).await?;
        if let Some(span) = trace.built_span() {
            traces::set(span, || [KeyValue::new("faas.invocation_id", id.to_string())]);
        }
        Ok(id)
    }
}

async fn read_body(body: RequestBody) -> Result<Bytes, NotStored> {
    if body.size_hint().lower() > MAX_ASYNC_BODY_BYTES as u64 {
        return Err(NotStored::BodyTooLarge);
    }
    match Limited::new(body, MAX_ASYNC_BODY_BYTES).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(NotStored::BodyTooLarge),
        Err(_) => Err(NotStored::Unavailable),
    }
}

/// The caller's headers that are kept, and those that tell the function where the call came from.
fn stored_headers(head: &mut Parts, forwarding: &Forwarding, trace: &RequestTrace) -> Headers {
    let host = headers::host(&head.uri, &head.headers).map(|host| headers::value(host.to_vec()));
    headers::sanitize_request(&mut head.headers);
    if let Some(caller) = &forwarding.caller {
        let chain = headers::take_forwarded_for(&mut head.headers, &caller.address).into_owned();
        head.headers.insert(headers::FORWARDED_FOR, chain);
        caller.set_forwarded_proto(&mut head.headers);
    }
    // The function must not be given a parent that will never be exported.
    let span = trace.built_span().and_then(traces::trace_parent).filter(|span| span.is_sampled());
    let mut stored = kept_headers(&head.headers);
    stored.extend(host.map(|host| (HOST, host)));
    stored.push((TRACEPARENT, span.unwrap_or(trace.sampling.parent).header()));
    stored.push((REQUEST_ID, forwarding.request_id.clone().into_header()));
    stored
}

fn kept_headers(given: &HeaderMap) -> Headers {
    let kept = given.keys().filter(|name| is_kept(name));
    kept.map(|name| (name.clone(), headers::joined(given.get_all(name), ","))).collect()
}

/// Fission's list, and what webhooks and CloudEvents need. Credentials such as cookies do not reach the database.
fn is_kept(name: &HeaderName) -> bool {
    let text = name.as_str();
    // CGI-style runtimes read any punctuation as `-`.
    if text.strip_prefix("x-fission").is_some_and(|rest| !rest.starts_with(char::is_alphanumeric)) {
        return false;
    }
    matches!(*name, ACCEPT | CONTENT_ENCODING | CONTENT_TYPE)
        || *name == TRACESTATE
        || ["x-", "ce-", "webhook-"].into_iter().any(|prefix| text.starts_with(prefix))
        || text.ends_with("-signature")
}

fn accepted(id: InvocationId) -> Response {
    let mut response = json_line(StatusCode::ACCEPTED, &serde_json::json!({"invocationId": id.to_string()}));
    response.headers_mut().insert(INVOCATION_ID, headers::text(&id.to_string()));
    response.headers_mut().insert(LOCATION, headers::text(&format!("{LOCATION_PREFIX}{}", id.hex())));
    response
}
