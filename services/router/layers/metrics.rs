//! Counts and times each invocation, up to the last byte of its response.

use std::{sync::Arc, time::Instant};

use http_body_util::BodyExt;

use super::{
    requests::Invocation,
    service::{Handler, MapWith, Middleware},
};
use crate::{
    contract::Wait,
    router::{
        error::{CALLER_LEFT, InvocationError},
        leases::Function,
        message::{Body, Response},
        stats::{MethodLabel, Outcome, RequestKey, RouterStats, RunningRequest},
    },
    telemetry::traces::Component,
};

#[derive(Clone)]
pub(crate) struct Metrics {
    pub stats: Arc<RouterStats>,
}

impl<S: Handler<Invocation, InvocationError>> Middleware<Invocation, S> for Metrics {
    type Inner = Invocation;
    type Future = MapWith<S::Future, (Arc<RouterStats>, InFlightRequest)>;

    fn call(&self, mut invocation: Invocation, inner: &mut S) -> Self::Future {
        let request = InFlightRequest::begin(&invocation);
        invocation.trace.stats_key = Some(request.key);
        MapWith::new(inner.call(invocation), (self.stats.clone(), request), |(stats, mut request), result| {
            request.outcome.code = result.as_ref().map_or_else(InvocationError::status, Response::status).as_u16();
            let response = result.inspect_err(|error| {
                stats.record_failure(error);
                request.fail(error);
            })?;
            Ok(if response.body().is_streaming() { response.map(|body| request.end_with(body)) } else { response })
        })
    }
}

/// Records its request when it is dropped, so that a request whose caller hangs up is counted too.
pub(crate) struct InFlightRequest {
    function: Arc<Function>,
    key: RequestKey,
    began: Instant,
    outcome: Outcome,
}

impl InFlightRequest {
    fn begin(invocation: &Invocation) -> Self {
        let function = invocation.function.clone();
        let sampling = invocation.trace.sampling;
        let began = Instant::now();
        let key = function.stats.begin(RunningRequest {
            id: invocation.forwarding.request_id.clone(),
            trace_id: sampling.trace_id(),
            is_trace_exported: sampling.is_sampled && Component::Router.reaches_collector(),
            path: invocation.route.as_ref().map(|route| route.stats.clone()),
            method: MethodLabel::of(invocation.request.method()),
            concurrency: 0,
            began,
            grant: None,
            has_pod_alone: false,
            wait: Wait::default(),
        });
        Self { function, key, began, outcome: Outcome { code: CALLER_LEFT, time_to_head: None, error: None } }
    }

    fn fail(&mut self, error: &InvocationError) {
        self.outcome.error = Some(error.clone());
    }

    /// Moves into the body, so that the request is recorded when the body is dropped.
    fn end_with(mut self, body: Body) -> Body {
        self.outcome.time_to_head = Some(self.began.elapsed());
        Body::streaming(body.map_err(move |error| {
            self.fail(&error);
            error
        }))
    }
}

impl Drop for InFlightRequest {
    fn drop(&mut self) {
        self.function.stats.end(self.key, &self.outcome);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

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
