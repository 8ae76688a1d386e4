//! What routers report of their requests, and what the `Admin` service makes of it. `traffic.proto` has the details.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{Key, LatencyHistogram, Percentiles, Phases, PodName, TraceId};

/// The time that one [`TrafficPoint`] covers.
pub(crate) const POINT_INTERVAL: Duration = Duration::from_secs(5);
/// How far back the points go.
pub(crate) const POINTS_KEPT_FOR: Duration = Duration::from_mins(10);
/// What stands for a trace's id in `--trace-url`.
pub(crate) const TRACE_ID_PLACEHOLDER: &str = "{trace_id}";

/// One function at one router, since its last report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FunctionTraffic {
    pub function: Key,
    pub counts: RequestCounts,
    pub ended: Vec<RequestInfo>,
    pub running: Vec<RequestInfo>,
    pub busy: Vec<BusyTime>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RequestCounts {
    pub requests: u64,
    pub errors: u64,
    pub peak_concurrency: u32,
    pub times: Phases<LatencyHistogram>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RequestInfo {
    pub id: String,
    pub start: SystemTime,
    pub method: String,
    /// `None` on the internal route.
    pub route: Option<Arc<str>>,
    /// `None` until it has ended.
    pub status: Option<u16>,
    pub error: Option<Arc<str>>,
    pub pod: Option<PodName>,
    pub has_pod_alone: bool,
    pub total: Duration,
    pub wait: Wait,
    pub trace_id: Option<TraceId>,
    pub is_trace_exported: bool,
}

/// A request's wait for its slot. It is all zero if there was none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Wait {
    pub queue_position: u32,
    pub time: Duration,
    /// The part of `time` during which its pod was starting, and the part before that.
    pub cold_start: Duration,
    pub cold_start_offset: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BusyTime {
    pub pod: PodName,
    pub from: SystemTime,
    pub to: SystemTime,
    /// Without the pauses between requests.
    pub busy: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TrafficSummary {
    pub window: Duration,
    pub requests: u64,
    pub errors: u64,
    pub times: Phases<Percentiles>,
    pub last_error: Option<Arc<str>>,
    pub peak_concurrency: u32,
    pub new_pods: u32,
    pub pod_time: PodTime,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodTime {
    pub busy: Duration,
    pub idle: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RecentTraffic {
    pub points: Vec<TrafficPoint>,
    /// Newest first.
    pub requests: Vec<RequestInfo>,
    pub busy: Vec<BusyTime>,
    pub busy_since: SystemTime,
    pub leader_since: SystemTime,
    pub trace_url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TrafficPoint {
    pub time: SystemTime,
    pub requests: u64,
    pub errors: u64,
    pub total: Percentiles,
}

impl RequestCounts {
    /// Adds those of another time or another router. The peak is the higher of the two.
    pub fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.errors = self.errors.saturating_add(other.errors);
        self.peak_concurrency = self.peak_concurrency.max(other.peak_concurrency);
        self.times.update(&other.times, LatencyHistogram::add);
    }
}

impl Wait {
    pub fn phases(&self, total: Duration) -> Phases<Duration> {
        let queue = self.time.saturating_sub(self.cold_start);
        Phases { total, queue, cold_start: self.cold_start, run: total.saturating_sub(self.time) }
    }
}

impl RequestInfo {
    pub fn end(&self) -> SystemTime {
        self.start + self.total
    }

    /// Whether this is its request id or its trace id.
    pub fn is_named(&self, id: &str) -> bool {
        self.id == id || self.trace_id.is_some_and(|trace| TraceId::from_hex(id) == Some(trace))
    }

    pub fn exported_trace(&self) -> Option<TraceId> {
        self.trace_id.filter(|_| self.is_trace_exported)
    }
}

impl TrafficSummary {
    /// Requests a second.
    pub fn rate(&self) -> f64 {
        self.requests as f64 / self.window.as_secs_f64().max(1.0)
    }

    pub fn error_share(&self) -> Option<f64> {
        (self.requests > 0).then(|| self.errors as f64 / self.requests as f64)
    }

    /// `None` if there was no request.
    pub fn times(&self) -> Option<&Phases<Percentiles>> {
        (self.requests > 0).then_some(&self.times)
    }
}

impl PodTime {
    pub fn add(&mut self, other: Self) {
        self.busy = self.busy.saturating_add(other.busy);
        self.idle = self.idle.saturating_add(other.idle);
    }
}

impl RecentTraffic {
    /// Whether the trace is that of a listed request, and was exported.
    pub fn is_exported(&self, trace: TraceId) -> bool {
        self.requests.iter().any(|request| request.exported_trace() == Some(trace))
    }

    pub fn link_to(&self, trace: TraceId) -> Option<String> {
        Some(self.trace_url.as_ref()?.replace(TRACE_ID_PLACEHOLDER, &trace.to_string()))
    }
}
