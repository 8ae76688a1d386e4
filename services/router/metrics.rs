//! Turns the router's counters into Prometheus metrics at each scrape.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use super::{
    error::Limit,
    leases::{Function, Functions},
    routes::{Routes, internal_path},
    stats::{Durations, InFlight, MethodLabel, RouterStats, Totals},
};
use crate::{
    contract::tls::PublicAcceptor,
    telemetry::metrics::{Families, FunctionLabels, Histogram},
};

/// Fission leaves WebSockets out of its HTTP metrics.
const SWITCHING_PROTOCOLS: u16 = 101;

pub(super) struct Metrics {
    pub routes: Arc<Routes>,
    pub functions: Arc<Functions>,
    pub stats: Arc<RouterStats>,
    pub tls: Option<Arc<PublicAcceptor>>,
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("router metrics")
    }
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Families(encoder);
        let Snapshot { functions, paths } = self.snapshot();
        encode_calls(&mut page, &functions)?;
        encode_slots(&mut page, &functions)?;
        encode_paths(&mut page, &paths)?;
        let failures = self.stats.failures.lock().clone().into_iter();
        let failures =
            failures.map(|((component, reason), count)| ([("component", component), ("reason", reason)], count));
        page.counters("fission_invocation_failures", "Requests that the router answered for a function.", failures)?;
        self.encode_callers(&mut page)?;
        let table = self.routes.table.read();
        let routes = [("public", table.trigger_keys().count()), ("internal", table.functions.len())];
        drop(table);
        let routes = routes.map(|(listener, count)| ([("listener", listener)], count as f64));
        page.gauges("fission_router_routes", "Triggers (public) and functions (internal) in the route table.", routes)?;
        let is_connected = self.functions.is_connected().into();
        page.gauge("tapline_router_connected", "1 while the router has a session with the executor.", is_connected)
    }
}

/// A copy of the counters, so that no lock is held while the page is written.
#[derive(Default)]
struct Snapshot {
    /// The functions that have been called.
    functions: Vec<(Arc<Function>, Totals)>,
    paths: BTreeMap<Arc<str>, PathSnapshot>,
}

#[derive(Default)]
struct PathSnapshot {
    durations: Durations,
    in_flight: BTreeMap<MethodLabel, u32>,
}

impl Snapshot {
    fn add_in_flight(&mut self, path: &Arc<str>, in_flight: &InFlight) {
        for (method, count) in in_flight.above_zero() {
            *self.paths.entry(path.clone()).or_default().in_flight.entry(method).or_default() += count;
        }
    }

    fn add_durations(&mut self, path: &Arc<str>, (method, code): (MethodLabel, u16), times: &Histogram) {
        let path = self.paths.entry(path.clone()).or_default();
        path.durations.entry((method, code)).or_default().add(times);
        path.in_flight.entry(method).or_default();
    }

    fn add_function(&mut self, function: Arc<Function>) {
        let internal = internal_path(&function.key).into();
        self.add_in_flight(&internal, &function.stats.internal_in_flight);
        let is_in_use = function.stats.concurrency.load(Relaxed) > 0;
        let Some(totals) = function.stats.totals().or_else(|| is_in_use.then(Totals::default)) else { return };
        for series in totals.series.iter().filter(|series| series.code != SWITCHING_PROTOCOLS) {
            let path = match &series.path {
                Some(path) => path.upgrade().map(|path| path.template.clone()),
                None => Some(internal.clone()),
            };
            if let Some(path) = path {
                self.add_durations(&path, (series.method, series.code), &series.time_to_end);
            }
        }
        self.functions.push((function, totals));
    }
}

impl Metrics {
    fn encode_callers(&self, page: &mut Families<'_>) -> fmt::Result {
        let limited = Limit::ALL.map(|limit| ([("limit", limit.name())], self.stats.limited(limit)));
        page.counters("tapline_limited_requests", "Requests past a limit of their caller or namespace.", limited)?;
        let evicted = self.stats.evicted_connections.load(Relaxed);
        page.counter("tapline_evicted_connections", "Idle connections that were closed to make room.", evicted)?;
        let failed = self.stats.failed_handshakes.load(Relaxed);
        page.counter("tapline_tls_handshake_failures", "Failed TLS handshakes on the public port.", failed)?;
        let is_stale = self.tls.as_ref().is_some_and(|tls| tls.is_stale()).into();
        page.gauge("tapline_tls_certificate_stale", "1 while the public port's new certificate is unusable.", is_stale)
    }

    fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for (path, durations) in self.stats.without_function.lock().iter() {
            for (labels, times) in durations {
                snapshot.add_durations(&Arc::from(*path), *labels, times);
            }
        }
        // The lock is held to the end, so that a function that is being deleted is counted exactly once.
        let mut paths = self.stats.paths.lock();
        paths.retain(|template, path| {
            let Some(stats) = path.stats.upgrade() else { return false };
            snapshot.add_in_flight(template, &stats.in_flight);
            for (labels, times) in &path.of_deleted_functions {
                snapshot.add_durations(template, *labels, times);
            }
            true
        });
        for function in self.functions.called() {
            snapshot.add_function(function);
        }
        snapshot
    }
}

fn encode_calls(page: &mut Families<'_>, functions: &[(Arc<Function>, Totals)]) -> fmt::Result {
    let mut rows = Vec::new();
    for (function, totals) in functions {
        rows.extend(totals.series.iter().filter_map(|series| {
            let path = series.path.as_ref().map_or(Some("".into()), |path| Some(path.upgrade()?.template.clone()))?;
            Some((&function.key, path, series.code.to_string(), series))
        }));
    }
    let from_code = |lowest: u16| {
        rows.iter().filter(move |(.., series)| series.code >= lowest).map(|(function, path, code, series)| {
            let request = [("path", &**path), ("method", series.method.name()), ("code", code.as_str())];
            ((FunctionLabels(function), request), &series.time_to_head)
        })
    };
    let counts = |lowest| from_code(lowest).map(|(labels, times)| (labels, times.count()));
    page.counters("fission_function_calls", "Requests for a function.", counts(0))?;
    page.counters("fission_function_errors", "Those answered with 400 or above.", counts(400))?;
    page.histograms("fission_function_overhead_seconds", "Time to the response's head.", from_code(0))
}

fn encode_slots(page: &mut Families<'_>, functions: &[(Arc<Function>, Totals)]) -> fmt::Result {
    let rows = || functions.iter().map(|(function, totals)| (FunctionLabels(&function.key), function, totals));
    let waits = rows().map(|(labels, _, totals)| (labels, &totals.waits));
    page.histograms("tapline_wait_seconds", "Waits of requests that found no kept lease idle.", waits)?;
    let passed_over = rows().filter_map(|(labels, function, _)| Some((labels, function.passed_over()?)));
    page.counters("tapline_sticky_passed_over", "Requests that went to another pod than their key's.", passed_over)?;
    let now = Instant::now();
    let peaks = rows().map(|(labels, function, totals)| {
        (labels, totals.peak_concurrency.at(now).max(function.stats.concurrency.load(Relaxed)).into())
    });
    page.gauges("tapline_peak_concurrency", "The most requests at once in the last minute or two.", peaks)?;
    let ages = rows().map(|(labels, function, _)| (labels, function.longest_request().as_secs_f64()));
    page.gauges("tapline_oldest_busy_slot_seconds", "Age of the oldest request that functionTimeout covers.", ages)
}

fn encode_paths(page: &mut Families<'_>, paths: &BTreeMap<Arc<str>, PathSnapshot>) -> fmt::Result {
    let mut counts = Vec::new();
    let mut in_flight = Vec::new();
    let mut durations = BTreeMap::<_, Histogram>::new();
    for (path, snapshot) in paths {
        let labels = |method: &MethodLabel| [("path", &**path), ("method", method.name())];
        for ((method, code), times) in &snapshot.durations {
            counts.push(((labels(method), [("code", *code)]), times.count()));
            durations.entry(labels(method)).or_default().add(times);
        }
        in_flight.extend(snapshot.in_flight.iter().map(|(method, count)| (labels(method), f64::from(*count))));
    }
    page.counters("http_requests", "Requests, by the route's template.", counts)?;
    page.gauges("http_requests_in_flight", "Requests whose response has not ended.", in_flight)?;
    let durations = durations.iter().map(|(labels, times)| (*labels, times));
    page.histograms("http_requests_duration_seconds", "Time to the response's end.", durations)
}
