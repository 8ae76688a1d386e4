//! Traces. Spans are made with `tracing`, and `tracing-opentelemetry` exports them over OTLP.
//!
//! A request is sampled before any span is built ([`Sampling`]). An unsampled request gets spans only if it waits,
//! fails or is slow, and those are exported only if [`keep`] is called for one of them, as it is for every cold start.

mod attributes;
mod buffer;
mod export;
mod exporters;
mod rate_limit;
mod settings;
mod spans;
#[cfg(test)]
mod tests;

use opentelemetry::{InstrumentationScope, trace::TracerProvider};
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use tracing::{Level, Subscriber};
use tracing_subscriber::{Layer, filter::filter_fn, registry::LookupSpan};

pub(crate) use self::{
    attributes::{function_attributes, grant_attributes, lease_client_span, lease_server_span, limit_attributes},
    buffer::{is_kept, keep, set_times},
    exporters::{Component, Sampling, Unsampled, flush, init, is_slow, set_slow_request},
    spans::{FailUnlessEnded, fail, link, set, set_parent, start_root, step, trace_parent},
};

/// The layer that turns Tapline's spans into OpenTelemetry's. It sees none until [`init`] has found a collector.
pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    // Every span that is built is recorded, and the buffer decides whether it is exported.
    let provider =
        SdkTracerProvider::builder().with_sampler(Sampler::AlwaysOn).with_span_processor(buffer::Buffer).build();
    let scope = InstrumentationScope::builder("tapline").with_version(env!("CARGO_PKG_VERSION")).build();
    // Log lines are left out of spans, because they have no limit on their number or size.
    let is_exported = filter_fn(|it| {
        it.is_span() && *it.level() <= Level::INFO && it.target().starts_with("tapline") && exporters::any().is_some()
    });
    tracing_opentelemetry::layer()
        .with_tracer(provider.tracer_with_scope(scope))
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_context_activation(false)
        .with_filter(is_exported.with_max_level_hint(Level::INFO))
}
