//! The process's sampler, and its exporter for each component.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use opentelemetry::KeyValue;
use opentelemetry_sdk::trace::{BatchSpanProcessor, SpanProcessor};
use tracing::{info, warn};

use super::{
    export,
    rate_limit::RateLimit,
    settings::{Sampler, Settings},
};
use crate::contract::{TraceId, TraceParent};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

static SAMPLER: OnceLock<Sampler> = OnceLock::new();
static SLOW_REQUEST: OnceLock<Duration> = OnceLock::new();
pub(super) static EXPORTERS: OnceLock<Vec<Exporter>> = OnceLock::new();

pub(super) struct Exporter {
    pub component: Component,
    pub processor: BatchSpanProcessor,
    pub failures: RateLimit,
    pub slow_requests: RateLimit,
}

/// Why a request is exported although it was not sampled.
#[derive(Clone, Copy)]
pub(crate) enum Unsampled {
    Failed,
    Slow,
}

impl Unsampled {
    pub fn attribute(self) -> [KeyValue; 1] {
        [KeyValue::new("tapline.export.reason", if matches!(self, Self::Failed) { "failed" } else { "slow" })]
    }
}

pub(crate) fn set_slow_request(time: Duration) {
    SLOW_REQUEST.get_or_init(|| time);
}

pub(crate) fn is_slow(time: Duration) -> bool {
    SLOW_REQUEST.get().is_some_and(|slow| time >= *slow)
}

/// Each is a service of its own in traces, even when `tapline run` has both in one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Component {
    Router,
    Executor,
}

impl Component {
    pub fn is_exported(self) -> bool {
        self.exporter().is_some()
    }

    /// Whether there is a collector, and it took the last batch of spans.
    pub fn reaches_collector(self) -> bool {
        self.is_exported() && !export::is_failing()
    }

    /// Whether one more such request may be exported in this second.
    pub fn may_export(self, why: Unsampled) -> bool {
        self.exporter().is_some_and(|exporter| match why {
            Unsampled::Failed => exporter.failures.allows(Instant::now()),
            Unsampled::Slow => exporter.slow_requests.allows(Instant::now()),
        })
    }

    pub(super) fn exporter(self) -> Option<&'static Exporter> {
        EXPORTERS.get()?.iter().find(|exporter| exporter.component == self)
    }
}

pub(super) fn any() -> Option<&'static Exporter> {
    EXPORTERS.get()?.first()
}

/// Where a request joins its trace, and whether it is sampled. Deciding this builds no span.
#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    /// The caller's `traceparent`, or a made-up one for a new trace.
    pub parent: TraceParent,
    pub has_caller: bool,
    pub is_sampled: bool,
}

impl Sampling {
    pub fn decide(caller: Option<TraceParent>) -> Self {
        let sampler = SAMPLER.get().unwrap_or(&Sampler::DEFAULT);
        let parent = caller.unwrap_or_else(TraceParent::random);
        let is_sampled = sampler.samples(parent.trace_id.0, caller.map(TraceParent::is_sampled));
        Self { parent: caller.unwrap_or(parent.with_sampled(is_sampled)), has_caller: caller.is_some(), is_sampled }
    }

    pub fn trace_id(self) -> TraceId {
        self.parent.trace_id
    }
}

/// Reads the `OTEL_*` variables. It must be called outside tokio, and before any span is made.
pub(crate) fn init(components: &[Component]) {
    let Settings { sampler, collector, warnings } = Settings::read(|name| std::env::var(name).ok());
    for warning in warnings {
        warn!("{warning}");
    }
    SAMPLER.get_or_init(|| sampler);
    let Some(collector) = collector else { return };
    let exporters = components.iter().map(|&component| {
        let role = if component == Component::Router { "router" } else { "executor" };
        let processor = export::processor(&collector, role, components.len() > 1)?;
        anyhow::Ok(Exporter {
            component,
            processor,
            failures: RateLimit::default(),
            slow_requests: RateLimit::default(),
        })
    });
    match exporters.collect() {
        Ok(exporters) => {
            EXPORTERS.get_or_init(|| exporters);
            info!(to = %collector.url, protocol = ?collector.protocol, "exporting traces");
        }
        Err(error) => warn!("no trace is exported: {error:#}"),
    }
}

/// Sends what is still queued, and blocks for no longer than [`FLUSH_TIMEOUT`].
pub(crate) fn flush() {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    for exporter in EXPORTERS.get().into_iter().flatten() {
        if let Err(error) = exporter.processor.shutdown_with_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            warn!("the last spans were not exported: {error}");
        }
    }
}
