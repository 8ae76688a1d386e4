//! Gives each attempt a client span, and makes that span the parent of the function's own.

use futures_util::future::Either;
use opentelemetry::KeyValue;
use tracing::{Instrument, Span, info_span};

use super::{
    requests::Leased,
    service::{Handler, Middleware, OrBoxed},
    trace::{method_attribute, span_name, truncate_path},
};
use crate::{
    contract::TraceId,
    router::{
        leases::Slot,
        stats::MethodLabel,
        upstream::{AttemptError, PodRequest},
    },
    telemetry::traces,
};

#[derive(Clone)]
pub(crate) struct ClientSpan;

impl<S: Handler<(Slot, PodRequest), AttemptError>> Middleware<Leased, S> for ClientSpan {
    type Inner = (Slot, PodRequest);
    type Future = OrBoxed<S::Future>;

    fn call(&self, Leased { slot, mut request, trace }: Leased, inner: &mut S) -> Self::Future {
        let Some(request_span) = trace.built_span() else { return Either::Left(inner.call((slot, request))) };
        describe_lease(request_span, trace.sampling.trace_id(), &slot);
        let span = client_span(request_span, &slot, &request);
        // The function must not be given a parent that will never be exported.
        if let Some(parent) = traces::trace_parent(&span).filter(|parent| parent.is_sampled()) {
            request.trace_parent = parent;
        }
        let response = inner.call((slot, request)).instrument(span.clone());
        Either::Right(Box::pin(async move {
            let outcome = traces::FailUnlessEnded::new(&span, "no answer came");
            let response = response.await?;
            let status = response.status().as_u16();
            traces::set(&span, || [KeyValue::new("http.response.status_code", i64::from(status))]);
            outcome.end((status >= 400).then_some(""));
            Ok(response)
        }))
    }
}

/// Adds the lease to the request's span, with a link to the span that acquired it if that is in another request.
fn describe_lease(request_span: &Span, own_trace: TraceId, slot: &Slot) {
    let grant = slot.grant();
    let is_reused = slot.is_lease_reused();
    traces::set(request_span, || {
        traces::function_attributes(&grant.function).chain(traces::grant_attributes(grant)).chain([
            KeyValue::new("tapline.lease.kept", is_reused),
            KeyValue::new("faas.coldstart", grant.cold_start && !is_reused),
        ])
    });
    if let Some(acquire) = slot.lease_trace().filter(|acquire| is_reused || acquire.trace_id != own_trace) {
        traces::link(request_span, acquire);
    }
}

fn client_span(request_span: &Span, slot: &Slot, request: &PodRequest) -> Span {
    let grant = slot.grant();
    let method = MethodLabel::of(request.method());
    let span = info_span!(parent: request_span, "proxy", otel.name = span_name(method), otel.kind = "client");
    traces::set(&span, || {
        [
            method_attribute(method),
            // The query is left out, since it may hold secrets.
            KeyValue::new("url.full", format!("http://{}{}", grant.address, truncate_path(request.path()))),
            KeyValue::new("server.address", grant.address.ip().to_string()),
            KeyValue::new("server.port", i64::from(grant.address.port())),
            KeyValue::new("faas.invoked_name", grant.function.name().to_string()),
            KeyValue::new("tapline.pod", grant.pod.to_string()),
        ]
    });
    span
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, LazyLock};

    use tower::{ServiceExt, service_fn};

    use super::{super::service::Layered, *};
    use crate::router::testing::{ANY_ADDRESS, Logs, attempt, function, response, slot};

    #[tokio::test]
    async fn an_attempt_has_a_span_only_if_its_requests_span_has_been_built() {
        let logs = Logs::capture();
        let inner = service_fn(async |_| {
            tracing::info!("sending");
            Ok(response(200))
        });
        for is_built in [false, true] {
            let function = function();
            let mut attempt = attempt(&function);
            attempt.trace.span = Some(Arc::new(LazyLock::new(Box::new(|| info_span!("request")))));
            if is_built {
                attempt.trace.force_span();
            }
            let leased =
                Leased { slot: slot(&function, ANY_ADDRESS).await, request: attempt.request, trace: attempt.trace };
            assert!(Layered(ClientSpan, inner).oneshot(leased).await.is_ok());
            assert_eq!(logs.lines().last().unwrap().contains("request:proxy{"), is_built, "{:?}", logs.lines());
        }
    }
}
