//! What happens to a request that has no function: it goes to Fission's router during a migration, or gets a 404.

use std::{convert::Infallible, sync::Arc};

use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, Either, ErrInto},
};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use tracing::{debug, warn};

use super::{
    cors,
    error_response::ErrorStyle,
    requests::{IfDeleted, Invocation},
    service::{Handler, Middleware, OrBoxed},
};
use crate::{
    contract::TraceParent,
    router::{
        admission::Admission,
        caller::Caller,
        error::InvocationError,
        message::{Body, Request, RequestId, Response, not_found, plain},
        routes::Miss,
        stats::{MethodLabel, RouterStats},
        upstream::{AttemptError, Fallback},
    },
};

/// Tells Fission's CLI and dispatcher that a 404 is the router's, and not the function's.
const ROUTE_MISS: HeaderName = HeaderName::from_static("x-fission-route-miss");

/// Answers a request that matched no route.
pub(super) fn unrouted(
    request: Request,
    miss: Miss,
    fallback: Option<Arc<FallbackRoute>>,
) -> BoxFuture<'static, Result<Response, Infallible>> {
    Box::pin(async move {
        Ok(match (fallback, miss) {
            (Some(fallback), _) => fallback.send(request).await,
            _ if is_health_check(&request) => plain(StatusCode::OK, ""),
            _ if request.uri().path() == "/" => cors::wrong_method(&request),
            (None, Miss::WrongMethod) => plain(StatusCode::METHOD_NOT_ALLOWED, ""),
            (None, Miss::NoRoute) => not_found(),
            (None, Miss::NoVersion) => {
                let mut response = not_found();
                response.headers_mut().insert(ROUTE_MISS, HeaderValue::from_static("1"));
                response
            }
        })
    })
}

/// Load balancers check `GET /`, which Fission answers with 200 unless a trigger has it.
fn is_health_check(request: &Request) -> bool {
    request.method() == Method::GET && request.uri().path() == "/"
}

/// The way to Fission's router for one caller.
pub(crate) struct FallbackRoute {
    client: Fallback,
    caller: Arc<Caller>,
    errors: ErrorStyle,
    admission: Arc<Admission>,
    stats: Arc<RouterStats>,
}

impl FallbackRoute {
    pub fn new(
        client: &Fallback,
        caller: &Arc<Caller>,
        errors: ErrorStyle,
        admission: &Arc<Admission>,
        stats: &Arc<RouterStats>,
    ) -> Arc<Self> {
        Arc::new(Self {
            client: client.clone(),
            caller: caller.clone(),
            errors,
            admission: admission.clone(),
            stats: stats.clone(),
        })
    }

    async fn send(self: Arc<Self>, request: Request) -> Response {
        let method = MethodLabel::of(request.method());
        let request_id = RequestId::of(request.headers());
        let errors = self.errors.for_request(request.headers());
        let is_health_check = is_health_check(&request);
        let sent = match self.admission.admit_to_fallback(&self.caller, &request) {
            Ok(permit) => self.client.send(request, &self.caller, permit).await,
            Err(error) => Err(error),
        };
        let response = sent.unwrap_or_else(|error| {
            // Trouble with the fallback must not make a load balancer take this router out.
            if is_health_check {
                debug!("answering a health check alone: {error}");
                return Response::new(Body::EMPTY);
            }
            // Refusals come in floods.
            if error.status() != StatusCode::TOO_MANY_REQUESTS {
                warn!(request = request_id.as_str(), "a request was not passed on: {error}");
            }
            self.stats.record_failure(&error);
            errors.response(&error, &request_id, TraceParent::random().trace_id)
        });
        self.stats.record_without_function("fallback", method, response.status());
        response
    }

    /// Copies the head of a request, so that the request can still go to the fallback as it came.
    pub(super) fn if_deleted(self: Arc<Self>, request: &Request) -> IfDeleted {
        let mut head = http::Request::new(());
        *head.method_mut() = request.method().clone();
        *head.uri_mut() = request.uri().clone();
        *head.headers_mut() = request.headers().clone();
        *head.extensions_mut() = request.extensions().clone();
        Box::new(move |body| self.send(head.map(|()| body)).boxed())
    }
}

/// Sends a request to the fallback if its function is deleted while it waits. That happens when a namespace is handed
/// back to Fission, whose router then serves the function.
#[derive(Clone)]
pub(crate) struct FallBackIfDeleted;

impl<S: Handler<Invocation, AttemptError>> Middleware<Invocation, S> for FallBackIfDeleted {
    type Inner = Invocation;
    type Future = OrBoxed<ErrInto<S::Future, InvocationError>>;

    fn call(&self, mut invocation: Invocation, inner: &mut S) -> Self::Future {
        let Some(if_deleted) = invocation.if_deleted.take() else {
            return Either::Left(inner.call(invocation).err_into());
        };
        let response = inner.call(invocation);
        Either::Right(Box::pin(async {
            match response.await {
                Err(AttemptError::FunctionDeleted(request)) => Ok(if_deleted(request.into_body()).await),
                result => Ok(result?),
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http_body_util::BodyExt;
    use tower::{ServiceExt, service_fn};

    use super::{super::service::Layered, *};
    use crate::router::{
        layers::retry::first_attempt,
        testing::{function, invocation, request, response},
    };

    #[tokio::test]
    async fn the_body_of_a_deleted_functions_request_goes_to_the_fallback_if_there_is_one() {
        let inner = service_fn(async |it| Err(AttemptError::FunctionDeleted(first_attempt(it).request)));
        let invocation = || invocation(&function(), request("POST /", &[]).map(|_| Bytes::from("an order").into()));
        let alone = Layered(FallBackIfDeleted, inner).oneshot(invocation()).await;
        assert_eq!(alone.err(), Some(InvocationError::NotFound));

        let if_deleted: IfDeleted = Box::new(|body| {
            Box::pin(async {
                assert_eq!(body.collect().await.unwrap().to_bytes(), "an order");
                response(202)
            })
        });
        let passed_on =
            Layered(FallBackIfDeleted, inner).oneshot(Invocation { if_deleted: Some(if_deleted), ..invocation() });
        assert_eq!(passed_on.await.unwrap().status(), 202);
    }
}
