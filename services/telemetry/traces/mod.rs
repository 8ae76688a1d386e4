//! Traces, exported over OTLP.
//!
//! Whether a request is worth exporting is often known only at its end: it started a pod, or was refused. The SDK's
//! tracer must decide at the beginning, so spans are gathered here and handed straight to its batch processor.

mod budget;
mod context;
mod export;
mod settings;
mod span;
mod steps;

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use opentelemetry::KeyValue;
use opentelemetry_sdk::trace::{BatchSpanProcessor, SpanProcessor};

use self::{
    budget::Budget,
    settings::{Sampler, Settings},
};
pub(crate) use self::{
    context::{Context, TRACEPARENT},
    span::Span,
    steps::{begin_step, step, within},
};
use crate::contract::FunctionMeta;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

static TRACING: OnceLock<Tracing> = OnceLock::new();

struct Tracing {
    sampler: Sampler,
    outlets: Vec<Outlet>,
}

struct Outlet {
    service: Service,
    processor: BatchSpanProcessor,
    failures: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Router,
    Executor,
}

impl Service {
    pub fn exports(self) -> bool {
        self.outlet().is_some()
    }

    /// Whether one more unsampled failure may be exported now.
    pub fn affords_failure(self) -> bool {
        self.outlet().is_some_and(|outlet| outlet.failures.spend(Instant::now()))
    }

    fn outlet(self) -> Option<&'static Outlet> {
        TRACING.get()?.outlets.iter().find(|outlet| outlet.service == self)
    }
}

/// Reads the `OTEL_*` variables. It must be called outside tokio.
pub(crate) fn init(services: &[Service]) -> anyhow::Result<()> {
    let Settings { sampler, collector, warnings } = Settings::read(|name| std::env::var(name).ok());
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    let mut outlets = Vec::new();
    if let Some(collector) = collector {
        for &service in services {
            let runtime = export::runtime()?;
            match export::processor(runtime, &collector, service, services.len() > 1) {
                Ok(processor) => outlets.push(Outlet { service, processor, failures: Budget::default() }),
                Err(error) => tracing::warn!("no trace is exported: {error:#}"),
            }
        }
        if !outlets.is_empty() {
            tracing::info!(to = %collector.url, protocol = ?collector.protocol, "exporting traces");
        }
    }
    TRACING.get_or_init(|| Tracing { sampler, outlets });
    Ok(())
}

/// Sends what is still queued, and blocks for no longer than [`FLUSH_TIMEOUT`].
pub(crate) fn flush() {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    for outlet in TRACING.get().iter().flat_map(|tracing| &tracing.outlets) {
        if let Err(error) = outlet.processor.shutdown_with_timeout(deadline.saturating_duration_since(Instant::now())) {
            tracing::warn!("the last spans were not exported: {error}");
        }
    }
}

pub(crate) fn function_attributes(function: &FunctionMeta) -> [KeyValue; 5] {
    [
        KeyValue::new("tapline.function.namespace", function.namespace().to_string()),
        KeyValue::new("tapline.function.name", function.name().to_string()),
        KeyValue::new("tapline.function.uid", function.uid().to_string()),
        KeyValue::new("tapline.function.resource_version", function.resource_version().to_string()),
        KeyValue::new("tapline.function.generation", function.generation().get()),
    ]
}

/// The name of both ends of an acquire.
pub(crate) const LEASE_RPC: &str = "tapline.v1.Executor/Lease";

pub(crate) fn lease_rpc_attributes() -> [KeyValue; 2] {
    [KeyValue::new("rpc.system.name", "grpc"), KeyValue::new("rpc.method", LEASE_RPC)]
}
