//! Counts and times each invocation, up to the last byte of its response.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Instant,
};

use http_body_util::BodyExt;

use super::{
    requests::Invocation,
    service::{Handler, MapWith, Middleware},
};
use crate::router::{
    error::{CALLER_LEFT, InvocationError},
    leases::Function,
    message::{Body, Response},
    stats::{MethodLabel, Observation, RouterStats},
};

#[derive(Clone)]
pub(crate) struct Metrics {
    pub stats: Arc<RouterStats>,
}

impl<S: Handler<Invocation, InvocationError>> Middleware<Invocation, S> for Metrics {
    type Inner = Invocation;
    type Future = MapWith<S::Future, (Arc<RouterStats>, InFlightRequest)>;

    fn call(&self, invocation: Invocation, inner: &mut S) -> Self::Future {
        let state = (self.stats.clone(), InFlightRequest::begin(&invocation));
        MapWith::new(inner.call(invocation), state, |(stats, mut request), result| {
            let status = result.as_ref().map_or_else(InvocationError::status, Response::status);
            request.observation.code = status.as_u16();
            let response = result.inspect_err(|error| stats.record_failure(error))?;
            Ok(if response.body().is_streaming() { response.map(|body| request.end_with(body)) } else { response })
        })
    }
}

/// Records its request when it is dropped, so that a request whose caller hangs up is counted too.
pub(crate) struct InFlightRequest {
    function: Arc<Function>,
    observation: Observation,
}

impl InFlightRequest {
    fn begin(invocation: &Invocation) -> Self {
        let function = invocation.function.clone();
        let observation = Observation {
            path: invocation.route.as_ref().map(|route| route.stats.clone()),
            method: MethodLabel::of(invocation.request.method()),
            code: CALLER_LEFT,
            concurrency: function.stats.concurrency.fetch_add(1, Relaxed) + 1,
            began: Instant::now(),
            time_to_head: None,
        };
        let request = Self { function, observation };
        request.path_gauge().fetch_add(1, Relaxed);
        request
    }

    /// Moves into the body, so that the request is recorded when the body is dropped.
    fn end_with(mut self, body: Body) -> Body {
        self.observation.time_to_head = Some(self.observation.began.elapsed());
        Body::streaming(body.map_err(move |error| {
            let _request = &self;
            error
        }))
    }

    fn path_gauge(&self) -> &AtomicU32 {
        let Observation { path, method, .. } = &self.observation;
        path.as_ref().map_or(&self.function.stats.internal_in_flight, |path| &path.in_flight).of(*method)
    }
}

impl Drop for InFlightRequest {
    fn drop(&mut self) {
        self.function.stats.record(&self.observation);
        self.path_gauge().fetch_sub(1, Relaxed);
        self.function.stats.concurrency.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tower::{Service, ServiceExt, service_fn};

    use super::{super::service::Layered, *};
    use crate::router::testing::{function, invocation, request};

    fn codes(function: &Function) -> Vec<u16> {
        function.stats.totals().iter().flat_map(|totals| &totals.series).map(|series| series.code).collect()
    }

    #[tokio::test]
    async fn a_request_is_counted_when_its_body_ends_when_it_fails_and_when_its_caller_leaves() {
        let function = function();
        let stats = Arc::<RouterStats>::default();
        let invocation = || invocation(&function, request("GET /", &[]));

        let streaming = service_fn(async |_| Ok(Response::new(Body::streaming(Body::EMPTY))));
        let response = Layered(Metrics { stats: stats.clone() }, streaming).oneshot(invocation()).await.unwrap();
        assert_eq!((codes(&function), function.stats.concurrency.load(Relaxed)), (vec![], 1));
        drop(response);

        let failing = service_fn(async |_| Err(InvocationError::TimedOut));
        assert!(Layered(Metrics { stats: stats.clone() }, failing).oneshot(invocation()).await.is_err());
        assert_eq!(stats.failures.lock()[&("timeout", "function_timeout")], 1);

        drop(Layered(Metrics { stats: stats.clone() }, service_fn(|_| std::future::pending())).call(invocation()));
        assert_eq!((codes(&function), function.stats.concurrency.load(Relaxed)), (vec![200, 504, 499], 0));
    }
}
