//! Answers the `Location` of a 202 with the call's state and result, to whoever could have made the call.

use std::{convert::Infallible, sync::Arc};

use futures_util::future::Either;
use http::{HeaderValue, Method, StatusCode, header::CACHE_CONTROL};

use super::{
    authenticate, cors,
    enqueue::{LOCATION_PREFIX, NotStored},
    login::Login,
    match_route::Routing,
    service::{Handler, Middleware, OrBoxed},
};
use crate::{
    contract::{Error, InvocationId, StoredCall},
    router::{
        admission::Admission,
        caller::Port,
        message::{Request, Response, json_line, mark_refused, not_found, plain},
    },
};

#[derive(Clone)]
pub(crate) struct ServeInvocationState {
    pub routing: Arc<Routing>,
    pub login: Option<Arc<Login>>,
    pub admission: Arc<Admission>,
}

impl<S: Handler<Request>> Middleware<Request, S> for ServeInvocationState {
    type Inner = Request;
    type Future = OrBoxed<S::Future>;

    fn call(&self, request: Request, inner: &mut S) -> Self::Future {
        match request.uri().path().strip_prefix(LOCATION_PREFIX).and_then(|id| id.parse().ok()) {
            Some(id) => Either::Right(Box::pin(self.clone().answer(id, request))),
            None => Either::Left(inner.call(request)),
        }
    }
}

impl ServeInvocationState {
    async fn answer(self, id: InvocationId, mut request: Request) -> Result<Response, Infallible> {
        // A browser sends no token with a preflight.
        let is_preflight = cors::preflight_method(&request).is_some();
        if !is_preflight {
            if !matches!(*request.method(), Method::GET | Method::HEAD) {
                return Ok(cors::wrong_method(&request));
            }
            if let Some(rejection) = authenticate::rejection(self.login.as_deref(), &mut request) {
                return Ok(rejection);
            }
        }
        let _permit = match self.admission.admit_without_function(&self.routing.caller, &request) {
            Ok(permit) => permit,
            Err(error) => {
                let mut response = plain(error.status(), "");
                mark_refused(&mut response, &error);
                return Ok(response);
            }
        };
        let found = self.find(id).await;
        let trigger = found.as_ref().ok().and_then(|stored| stored.call.request.trigger.as_ref());
        let route = trigger.and_then(|trigger| self.routing.routes.table.read().trigger(trigger).cloned());
        let policy = route.as_ref().and_then(|route| route.trigger.cors.as_deref());
        if is_preflight {
            return Ok(
                policy.map_or_else(cors::forbidden, |policy| cors::preflight_response(policy, request.headers()))
            );
        }
        let mut response = match found {
            Ok(stored) => json_line(StatusCode::OK, &stored.state_json()),
            Err(Error::NotFound(_)) => not_found(),
            Err(error) => NotStored::from(error).response(),
        };
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Some(policy) = policy {
            cors::add_headers(&mut response, cors::allow_reading(policy, request.headers()));
        }
        Ok(response)
    }

    /// A call that needed a signature, or that Tapline made itself, is not shown on the public port.
    async fn find(&self, id: InvocationId) -> Result<StoredCall, Error> {
        let stored = self.routing.functions.call_executor(|client| async move { client.invocation(id).await }).await?;
        let may_read = stored.call.request.is_public || self.routing.caller.port == Port::Internal;
        if may_read { Ok(stored) } else { Err(Error::NotFound(String::new())) }
    }
}
