//! Gives an invocation its span, and logs how it ended.
//!
//! The span ends with the head of the response, so that no span lasts as long as a stream.

use std::{
    sync::{Arc, LazyLock},
    time::{Instant, SystemTime},
};

use opentelemetry::KeyValue;
use tracing::{Instrument, Span, debug, info_span, instrument::Instrumented, warn};

use super::{
    requests::{ArrivedAt, Invocation, RequestTrace},
    service::{Handler, MapWith, Middleware},
};
use crate::{
    router::{
        error::{CALLER_LEFT, InvocationError},
        leases::Function,
        message::{RequestId, Response},
        stats::MethodLabel,
    },
    telemetry::traces::{self, Component, Unsampled},
};

const MAX_PATH_BYTES: usize = 256;

#[derive(Clone)]
pub(crate) struct Trace {
    /// Whether debug logs are on. Every request then has a span, for its log lines to name.
    pub is_debugging: bool,
}

impl<S: Handler<Invocation, InvocationError>> Middleware<Invocation, S> for Trace {
    type Inner = Invocation;
    type Future = MapWith<Instrumented<S::Future>, Ending>;

    fn call(&self, mut invocation: Invocation, inner: &mut S) -> Self::Future {
        if Component::Router.is_exported() || self.is_debugging {
            invocation.trace.span = Some(Arc::new(LazyLock::new(span_builder(&invocation))));
        }
        let trace = invocation.trace.clone();
        let span = if trace.sampling.is_sampled || self.is_debugging { trace.force_span() } else { None };
        let span = span.cloned().unwrap_or_else(Span::none);
        let request_id = invocation.forwarding.request_id.clone();
        let began = Component::Router.is_exported().then(Instant::now);
        let ending = Ending { function: invocation.function.clone(), request_id, trace, began, status: CALLER_LEFT };
        MapWith::new(inner.call(invocation).instrument(span), ending, |ending, result| {
            ending.record(&result);
            result
        })
    }
}

/// Captures what the request's span needs, without building it.
fn span_builder(invocation: &Invocation) -> Box<dyn FnOnce() -> Span + Send> {
    let began = invocation.request.extensions().get().map_or_else(SystemTime::now, |ArrivedAt(time)| *time);
    let sampling = invocation.trace.sampling;
    let function = invocation.function.clone();
    let route = invocation.route.clone();
    let method = MethodLabel::of(invocation.request.method());
    let uri = invocation.request.uri().clone();
    let has_tls = invocation.forwarding.caller.as_ref().is_some_and(|caller| caller.has_tls);
    let delivery = invocation.mode.delivery().map(|delivery| (delivery.attempt, delivery.is_timer));
    Box::new(move || {
        let route = route.as_ref().map_or("/fission-function/{function}", |route| route.trigger.path.template());
        let name = format!("{} {route}", span_name(method));
        let trace_id = sampling.trace_id();
        let span = info_span!(parent: None, "request", otel.name = name, otel.kind = "server", %trace_id);
        traces::start_root(&span, Component::Router, sampling, began);
        traces::set(&span, || {
            traces::function_attributes(&function.meta()).chain([
                method_attribute(method),
                KeyValue::new("http.route", route.to_owned()),
                KeyValue::new("url.scheme", if has_tls { "https" } else { "http" }),
                KeyValue::new("url.path", truncate_path(uri.path()).to_owned()),
                KeyValue::new("faas.trigger", if matches!(delivery, Some((_, true))) { "timer" } else { "http" }),
            ])
        });
        if let Some((attempt, _)) = delivery {
            let number = KeyValue::new("tapline.invocation.attempt", i64::from(attempt.number));
            traces::set(&span, || [KeyValue::new("faas.invocation_id", attempt.id.to_string()), number]);
        }
        span
    })
}

/// Records the status in the span when it is dropped, so that a request whose caller hangs up has one too.
pub(crate) struct Ending {
    function: Arc<Function>,
    request_id: RequestId,
    trace: RequestTrace,
    /// `None` without a collector.
    began: Option<Instant>,
    status: u16,
}

impl Ending {
    fn record(mut self, result: &Result<Response, InvocationError>) {
        self.status = result.as_ref().map_or_else(InvocationError::status, Response::status).as_u16();
        match result {
            Ok(_) if self.status >= 500 => self.fail_span("", self.status.to_string()),
            Ok(_) | Err(InvocationError::CallerLeft) => {}
            Err(error) => self.fail_span(error, error.reason().to_owned()),
        }

        let _entered = self.trace.built_span().map(Span::enter);
        let function = &self.function.key;
        let request = || self.request_id.as_str();
        let trace_id = self.trace.sampling.trace_id();
        match result {
            Err(error) if error.status() == 502 || *error == InvocationError::TimedOut => {
                warn!(%function, request = request(), %trace_id, "a request failed: {error}");
            }
            // The others come in floods, and the executor logs a failed start once.
            Err(error) => debug!(%function, request = request(), %trace_id, "a request was refused: {error}"),
            Ok(_) => {}
        }
        debug!(%function, request = request(), %trace_id, status = self.status, "answered a request");
    }

    /// Has the request exported although it was not sampled, up to a limit for each second.
    fn export(&self, why: Unsampled) {
        if !self.trace.built_span().is_some_and(traces::is_kept)
            && Component::Router.may_export(why)
            && let Some(span) = self.trace.force_span()
        {
            traces::keep(span);
            // A warm request has had no span so far, and so nothing names its pod yet.
            let grant = self.function.stats.with_request(self.trace.stats_key, |request| request.grant.clone());
            let of_grant = grant.flatten().into_iter().flat_map(|grant| traces::grant_attributes(&grant));
            traces::set(span, || of_grant.chain(why.attribute()));
        }
    }

    fn fail_span(&self, cause: impl ToString, error_type: String) {
        self.export(Unsampled::Failed);
        if let Some(span) = self.trace.built_span() {
            traces::fail(span, cause);
            traces::set(span, || [KeyValue::new("error.type", error_type)]);
        }
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        if self.began.is_some_and(|began| traces::is_slow(began.elapsed())) {
            self.export(Unsampled::Slow);
        }
        if let Some(span) = self.trace.built_span() {
            traces::set(span, || [KeyValue::new("http.response.status_code", i64::from(self.status))]);
            let is_exported = traces::is_kept(span) && Component::Router.reaches_collector();
            self.function.stats.with_request(self.trace.stats_key, |request| request.is_trace_exported = is_exported);
        }
    }
}

/// OpenTelemetry's conventions name an HTTP span after its method, or `HTTP` for an unknown one.
pub(super) fn span_name(method: MethodLabel) -> &'static str {
    method.known().unwrap_or("HTTP")
}

pub(super) fn method_attribute(method: MethodLabel) -> KeyValue {
    KeyValue::new("http.request.method", method.known().unwrap_or("_OTHER"))
}

pub(super) fn truncate_path(path: &str) -> &str {
    &path[..path.floor_char_boundary(MAX_PATH_BYTES)]
}

#[cfg(test)]
mod tests {
    use tower::{ServiceExt, service_fn};

    use super::{super::service::Layered, *};
    use crate::router::testing::{Logs, function, invocation, request, response};

    const TRACEPARENT: &str = "00-11111111111111111111111111111111-2222222222222222-00";

    #[tokio::test]
    async fn at_debug_level_a_line_from_an_inner_layer_names_the_requests_span() {
        let logs = Logs::capture();
        let inner = service_fn(async |_| {
            warn!("from inside");
            Err(InvocationError::TimedOut)
        });
        let invocation = invocation(&function(), request("GET /", &[("traceparent", TRACEPARENT)]));
        assert!(Layered(Trace { is_debugging: true }, inner).oneshot(invocation).await.is_err());
        let lines = logs.lines();
        assert!(lines[0].contains("from inside") && lines[1].contains("a request failed"), "{lines:?}");
        assert!(lines.iter().all(|line| line.contains("request{") && line.contains(&TRACEPARENT[3..35])), "{lines:?}");
    }

    #[tokio::test]
    async fn without_a_collector_or_debug_logs_no_span_is_prepared() {
        let inner = service_fn(async |it: Invocation| Ok(response(if it.trace.span.is_none() { 200 } else { 500 })));
        let response = Layered(Trace { is_debugging: false }, inner)
            .oneshot(invocation(&function(), request("GET /", &[])))
            .await
            .unwrap();
        assert_eq!(response.status(), 200);
    }
}
