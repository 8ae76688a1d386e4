//! Holds back a request's spans until all of them have ended, and then exports all or none.
//!
//! Whether an unsampled request is worth exporting is known only later, when it starts a pod or fails. OpenTelemetry's
//! samplers must decide when a span begins, so this span processor decides instead.

use std::{
    collections::HashMap,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use opentelemetry::{
    Context,
    trace::{Span as _, SpanId, TraceContextExt},
};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{Span, SpanData, SpanProcessor},
};
use parking_lot::Mutex;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::exporters::{self, Component, Exporter, Sampling};

static OPEN_SPANS: LazyLock<Mutex<HashMap<SpanId, OpenSpan>>> = LazyLock::new(Mutex::default);

struct OpenSpan {
    tree: Arc<SpanTree>,
    /// These replace the times at which the span was built and dropped.
    start_time: Option<SystemTime>,
    end_time: Option<SystemTime>,
    /// Its parent was made up, only to give it the trace id that had already been chosen.
    begins_trace: bool,
}

/// One component's spans for one request. It is dropped when the last of them has ended.
struct SpanTree {
    exporter: &'static Exporter,
    is_kept: AtomicBool,
    ended: Mutex<Vec<SpanData>>,
}

impl Drop for SpanTree {
    fn drop(&mut self) {
        if *self.is_kept.get_mut() {
            add_function_attributes(self.ended.get_mut());
            self.ended.get_mut().drain(..).for_each(|span| self.exporter.processor.on_end(span));
        }
    }
}

/// Gives every span the function that one of them names, so that a search by function finds each step.
fn add_function_attributes(spans: &mut [SpanData]) {
    let of_function = |span: &SpanData| {
        Vec::from_iter(span.attributes.iter().filter(|it| it.key.as_str().starts_with("tapline.function.")).cloned())
    };
    let Some(attributes) = spans.iter().map(of_function).find(|found| !found.is_empty()) else { return };
    for span in spans.iter_mut().filter(|span| of_function(span).is_empty()) {
        span.attributes.extend_from_slice(&attributes);
    }
}

#[derive(Debug)]
pub(super) struct Buffer;

impl SpanProcessor for Buffer {
    fn on_start(&self, span: &mut Span, cx: &Context) {
        let parent = cx.span();
        let parent = parent.span_context();
        let mut open = OPEN_SPANS.lock();
        let (tree, begins_trace) = match open.get(&parent.span_id()).filter(|_| !parent.is_remote()) {
            Some(parent) => (parent.tree.clone(), false),
            None => {
                // `start_root` puts this in the context. Any other span without a parent is sampled by itself.
                let root = cx.get::<(Component, Sampling)>();
                let Some(exporter) = root.map_or_else(exporters::any, |(component, _)| component.exporter()) else {
                    return;
                };
                let sampling = root.map_or_else(|| Sampling::decide(None), |(_, sampling)| *sampling);
                let tree = SpanTree { exporter, is_kept: sampling.is_sampled.into(), ended: Mutex::default() };
                (Arc::new(tree), !sampling.has_caller)
            }
        };
        open.insert(span.span_context().span_id(), OpenSpan { tree, start_time: None, end_time: None, begins_trace });
    }

    fn on_end(&self, mut span: SpanData) {
        let Some(open) = OPEN_SPANS.lock().remove(&span.span_context.span_id()) else { return };
        span.end_time = open.end_time.unwrap_or(span.end_time);
        span.start_time = open.start_time.unwrap_or(span.start_time).min(span.end_time);
        if open.begins_trace {
            span.parent_span_id = SpanId::INVALID;
            span.parent_span_is_remote = false;
        }
        // The SDK keeps every value that an attribute was given, and only the last is wanted. `trace_id` is for the log.
        for attribute in std::mem::take(&mut span.attributes).into_iter().rev() {
            if attribute.key.as_str() != "trace_id" && span.attributes.iter().all(|later| later.key != attribute.key) {
                span.attributes.push(attribute);
            }
        }
        open.tree.ended.lock().push(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    /// The exporters are shut down by `flush`.
    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

/// `None` if the span is not being recorded.
fn with_open<T>(span: &tracing::Span, read: impl FnOnce(&mut OpenSpan) -> T) -> Option<T> {
    let id = span.context().span().span_context().span_id();
    OPEN_SPANS.lock().get_mut(&id).map(read)
}

/// Whether this span and the others of its request will be exported.
pub(crate) fn is_kept(span: &tracing::Span) -> bool {
    with_open(span, |open| open.tree.is_kept.load(Relaxed)).unwrap_or(false)
}

/// Has this span and the others of its request exported, sampled or not. Returns true if that changes anything.
pub(crate) fn keep(span: &tracing::Span) -> bool {
    with_open(span, |open| !open.tree.is_kept.swap(true, Relaxed)).unwrap_or(false)
}

/// For a span that is built after its work has begun, or even ended.
pub(crate) fn set_times(span: &tracing::Span, start: SystemTime, end: Option<SystemTime>) {
    with_open(span, |open| {
        open.start_time = Some(start);
        open.end_time = end;
    });
}
