//! `GET /metrics` and `/healthz`, and what both services' collectors share.

use std::{collections::VecDeque, convert::Infallible, fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Response, StatusCode, Uri, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::RwLock;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric, NoLabelSet, text},
    metrics::{MetricType, counter::ConstCounter},
    registry::Registry,
};
use tokio::{net::TcpListener, runtime::Handle, task::AbortHandle};

use super::logs;
use crate::{
    contract::Key,
    net::accept,
    supervisor::{self, Supervisor},
};

/// One more closes the oldest, so that silent callers can't keep a probe out.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn serve(listener: TcpListener, registry: Arc<RwLock<Registry>>) -> Infallible {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_header_size(MAX_HEAD_BYTES);
    let mut oldest_first = VecDeque::<AbortHandle>::new();
    loop {
        let (socket, _) = accept(&listener).await;
        let registry = registry.clone();
        let service = service_fn(move |request| answer(registry.clone(), request.uri().clone()));
        oldest_first.retain(|connection| !connection.is_finished());
        if oldest_first.len() >= MAX_CONNECTIONS
            && let Some(oldest) = oldest_first.pop_front()
        {
            oldest.abort();
        }
        oldest_first.push_back(tokio::spawn(http.serve_connection(TokioIo::new(socket), service)).abort_handle());
    }
}

async fn answer(registry: Arc<RwLock<Registry>>, uri: Uri) -> anyhow::Result<Response<Full<Bytes>>> {
    if uri.path() == "/healthz" {
        return Ok(health(&supervisor::PROCESS));
    } else if uri.path() != "/metrics" {
        return Ok(Response::builder()
            .status(StatusCode::NOT_FOUND)
            .body("only /metrics and /healthz are served here\n".into())?);
    }
    // With thousands of functions this takes long enough to hold up requests.
    let page = tokio::task::spawn_blocking(move || {
        let mut page = String::new();
        text::encode(&mut page, &registry.read()).map(|()| page)
    });
    Ok(Response::builder().header(CONTENT_TYPE, OPEN_METRICS).body(page.await??.into())?)
}

fn health(supervisor: &Supervisor) -> Response<Full<Bytes>> {
    let Some(cause) = supervisor.failure() else { return Response::default() };
    let mut response = Response::new(format!("{cause}\n").into());
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response
}

/// With what every service exports.
pub(crate) fn new_registry() -> Registry {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Tasks(Handle::current())));
    registry.register_collector(Box::new(DroppedLogLines));
    registry
}

#[derive(Debug)]
struct Tasks(Handle);

impl Collector for Tasks {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        Families(encoder).gauge("tapline_tasks", "Live asynchronous tasks", self.0.metrics().num_alive_tasks())
    }
}

#[derive(Debug)]
struct DroppedLogLines;

impl Collector for DroppedLogLines {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let help = "Log lines dropped because stderr was not read fast enough";
        let family = encoder.encode_descriptor("tapline_log_lines_dropped", help, None, MetricType::Counter)?;
        ConstCounter::new(logs::dropped_lines()).encode(family)
    }
}

pub(crate) fn function_labels(function: &Key) -> [(&'static str, &str); 2] {
    [("function_namespace", function.namespace.as_str()), ("function_name", function.name.as_str())]
}

/// Upper bounds in seconds, from a warm request to a pod's life.
const BOUNDS: [f64; 15] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0, 600.0, f64::INFINITY];

/// Plain numbers under their owner's lock, where the library's histogram has a lock and two allocations of its own.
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

/// Each method writes one family.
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
        assert_eq!(health(&supervisor).status(), StatusCode::OK);
        supervisor.fail("the leader made no progress".into());
        assert_eq!(health(&supervisor).status(), StatusCode::SERVICE_UNAVAILABLE);
    }
}
