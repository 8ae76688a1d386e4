//! What OpenTelemetry has and `tracing`'s own API lacks: remote parents, links, statuses and attributes set later.
//!
//! Each function does nothing for a span that is not being recorded.

use std::{fmt::Display, time::SystemTime};

use opentelemetry::{
    Context, KeyValue,
    trace::{self as otel, SpanContext, Status, TraceContextExt, TraceFlags, TraceState},
};
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{
    buffer::{is_kept, set_times},
    exporters::{Component, Sampling},
};
use crate::contract::{TraceId, TraceParent};

const MAX_MESSAGE_BYTES: usize = 2048;

/// Makes a new span the first of a component's spans in a trace.
pub(crate) fn start_root(span: &Span, component: Component, sampling: Sampling, began: SystemTime) {
    let parent =
        Context::new().with_remote_span_context(span_context(sampling.parent)).with_value((component, sampling));
    if span.set_parent(parent).is_ok() {
        set_times(span, began, None);
    }
}

/// Gives a new span a parent that it may outlive. `tracing` would keep the parent open for as long as the child is.
pub(crate) fn set_parent(span: &Span, parent: &Span) {
    if span.set_parent(parent.context()).is_ok() {
        // This starts the span now, while its parent is still open.
        span.context();
    }
}

/// The `traceparent` that names this span. It says "sampled" only if the span will be exported.
pub(crate) fn trace_parent(span: &Span) -> Option<TraceParent> {
    let cx = span.context();
    let ids = cx.span().span_context().clone();
    let parent =
        TraceParent { trace_id: TraceId(ids.trace_id().to_bytes()), span_id: ids.span_id().to_bytes(), flags: 0 };
    ids.is_valid().then(|| parent.with_sampled(is_kept(span)))
}

/// Sets attributes. Unlike a span's fields, they do not appear in the log.
pub(crate) fn set<List: IntoIterator<Item = KeyValue>>(span: &Span, attributes: impl FnOnce() -> List) {
    let cx = span.context();
    if cx.span().is_recording() {
        cx.span().set_attributes(attributes());
    }
}

pub(crate) fn link(span: &Span, to: TraceParent) {
    span.add_link(span_context(to));
}

pub(crate) fn fail(span: &Span, cause: impl ToString) {
    if !span.is_disabled() {
        let mut message = cause.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        span.set_status(Status::error(message));
    }
}

/// Marks a span as failed when it is dropped, unless it is ended first. A timeout cancels work by dropping it.
pub(crate) struct FailUnlessEnded<'a> {
    span: &'a Span,
    cause: Option<&'static str>,
}

impl<'a> FailUnlessEnded<'a> {
    pub fn new(span: &'a Span, cause: &'static str) -> Self {
        Self { span, cause: Some(cause) }
    }

    pub fn end(mut self, error: Option<impl ToString>) {
        self.cause = None;
        if let Some(error) = error {
            fail(self.span, error);
        }
    }
}

impl Drop for FailUnlessEnded<'_> {
    fn drop(&mut self) {
        if let Some(cause) = self.cause {
            fail(self.span, cause);
        }
    }
}

/// Runs one step of a pod's start in `span`. Unlike `#[instrument]`, it also marks the span if the step is cancelled.
pub(crate) async fn step<T, E: Display>(span: Span, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let outcome = FailUnlessEnded::new(&span, "it was given up");
    let result = work.instrument(span.clone()).await;
    outcome.end(result.as_ref().err());
    result
}

fn span_context(parent: TraceParent) -> SpanContext {
    let trace_id = otel::TraceId::from_bytes(parent.trace_id.0);
    let span_id = otel::SpanId::from_bytes(parent.span_id);
    SpanContext::new(trace_id, span_id, TraceFlags::new(parent.flags), true, TraceState::NONE)
}
