//! Serves `/metrics` and `/healthz`, and has the helpers that the router's and the executor's collectors share.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use axum::{Router, extract::State, response::IntoResponse, routing::any};
use http::{StatusCode, header::CONTENT_TYPE};
use parking_lot::RwLock;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric, LabelSetEncoder, NoLabelSet, text},
    metrics::{MetricType, counter::ConstCounter},
    registry::Registry,
};
use tokio::{net::TcpListener, runtime::Handle};

use super::logs;
use crate::{
    contract::Key,
    net::{self, ServerLimits},
    supervisor::{self, Supervisor},
};

const LIMITS: ServerLimits = ServerLimits {
    max_connections: 64,
    max_head_bytes: 32 << 10,
    head_timeout: Some(Duration::from_secs(30)),
    keep_alive: true,
};
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn serve(listener: TcpListener, registry: Arc<RwLock<Registry>>) -> Infallible {
    let app = Router::new()
        .route("/metrics", any(metrics))
        .route("/healthz", any(async || health(&supervisor::PROCESS)))
        .fallback((StatusCode::NOT_FOUND, "only /metrics and /healthz are served here\n"));
    net::serve(listener, app.with_state(registry), LIMITS).await
}

async fn metrics(State(registry): State<Arc<RwLock<Registry>>>) -> Result<impl IntoResponse, StatusCode> {
    // With thousands of functions, encoding takes long enough to hold up requests on the same thread.
    let encoding = tokio::task::spawn_blocking(move || {
        let mut page = String::new();
        text::encode(&mut page, &registry.read()).ok().map(|()| page)
    });
    let page = encoding.await.ok().flatten().ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], page))
}

fn health(supervisor: &Supervisor) -> Result<(), (StatusCode, String)> {
    supervisor.failure().map_or(Ok(()), |cause| Err((StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"))))
}

/// Makes a registry that already has the metrics which every service exports.
pub(crate) fn new_registry() -> Registry {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(ProcessMetrics(Handle::current())));
    registry
}

#[derive(Debug)]
struct ProcessMetrics(Handle);

impl Collector for ProcessMetrics {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut families = Families(encoder);
        families.gauge("tapline_tasks", "Live asynchronous tasks", self.0.metrics().num_alive_tasks())?;
        let help = "Log lines dropped because stderr was not read fast enough";
        families.counter("tapline_log_lines_dropped", help, logs::dropped_lines())
    }
}

/// The labels of a function's series. Only a version has `function_version`.
#[derive(Clone, Copy)]
pub(crate) struct FunctionLabels<'a>(pub &'a Key);

impl EncodeLabelSet for FunctionLabels<'_> {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        let (name, version) = self.0.name.split();
        EncodeLabelSet::encode(&[("function_namespace", self.0.namespace.as_str()), ("function_name", name)], encoder)?;
        version.map_or(Ok(()), |version| EncodeLabelSet::encode(&[("function_version", version)], encoder))
    }
}

/// The buckets' upper bounds in seconds. They range from the time of a warm request to the lifetime of a pod.
const BOUNDS: [f64; 15] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0, 600.0, f64::INFINITY];

/// A histogram that its owner's lock protects. The library's own would add a lock and two allocations for each series.
#[derive(Clone, Copy, Default)]
pub(crate) struct Histogram {
    buckets: [u64; BOUNDS.len()],
    sum: f64,
}

impl Histogram {
    pub fn observe(&mut self, time: Duration) {
        let seconds = time.as_secs_f64();
        self.buckets[BOUNDS.iter().take_while(|bound| **bound < seconds).count()] += 1;
        self.sum += seconds;
    }

    pub fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, other)| *own += other);
        self.sum += other.sum;
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

/// Encodes a collector's metrics. Each method writes one metric family.
pub(crate) struct Families<'a>(pub DescriptorEncoder<'a>);

impl Families<'_> {
    pub fn counters<L: EncodeLabelSet>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        series
            .into_iter()
            .try_for_each(|(labels, value)| ConstCounter::new(value).encode(family.encode_family(&labels)?))
    }

    pub fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        ConstCounter::new(value).encode(self.0.encode_descriptor(name, help, None, MetricType::Counter)?)
    }

    pub fn gauges<L: EncodeLabelSet>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        series.into_iter().try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: usize) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    /// An empty histogram is left out.
    pub fn histograms<'a, L: EncodeLabelSet>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, &'a Histogram)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (labels, times) in series.into_iter().filter(|(_, times)| times.count() > 0) {
            let buckets: [_; BOUNDS.len()] = std::array::from_fn(|index| (BOUNDS[index], times.buckets[index]));
            family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(times.sum, times.count(), &buckets, None)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_has_failed_is_not_healthy() {
        let supervisor = Supervisor::new();
        assert_eq!(health(&supervisor).into_response().status(), StatusCode::OK);
        supervisor.fail("the leader made no progress".into());
        assert_eq!(health(&supervisor).into_response().status(), StatusCode::SERVICE_UNAVAILABLE);
    }
}
