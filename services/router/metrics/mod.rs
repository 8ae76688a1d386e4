//! The router's metrics. They are kept with each function, so a deleted one's series go with it.

mod calls;
mod traffic;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use self::{
    calls::Record,
    traffic::{Answers, InFlight},
};
pub(super) use self::{
    calls::{Call, Calls},
    traffic::{PathMeter, Traffic, Verb},
};
use super::{Router, function::Function, table::internal_path};
use crate::telemetry::metrics::{Families, Histogram, function_labels};

/// Fission leaves WebSockets out of its HTTP metrics.
const SWITCHING_PROTOCOLS: u16 = 101;

pub(super) struct Metrics(pub Arc<Router>);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("router metrics")
    }
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Families(encoder);
        let Reading { functions, paths } = Reading::of(&self.0);
        encode_calls(&mut page, &functions)?;
        encode_slots(&mut page, &functions)?;
        encode_paths(&mut page, &paths)?;
        let failures = self.0.traffic.failures.lock().clone().into_iter();
        let failures =
            failures.map(|((component, reason), count)| ([("component", component), ("reason", reason)], count));
        page.counters("fission_invocation_failures", "Requests that the router answered for a function.", failures)?;
        let table = self.0.table.read();
        let routes = [("public", table.trigger_keys().count()), ("internal", table.functions.len())];
        drop(table);
        let routes = routes.map(|(listener, count)| ([("listener", listener)], count as f64));
        page.gauges("fission_router_routes", "Triggers (public) and functions (internal) in the route table.", routes)?;
        let is_linked = self.0.is_connected.load(Relaxed);
        page.gauge("tapline_router_connected", "1 while the router has a session with the executor.", is_linked.into())
    }
}

/// A copy, so that no lock is held while the page is written.
struct Reading {
    /// Those that have been called.
    functions: Vec<(Arc<Function>, Record)>,
    paths: BTreeMap<Arc<str>, PathReading>,
}

#[derive(Default)]
struct PathReading {
    answers: Answers,
    in_flight: BTreeMap<Verb, u32>,
}

impl Reading {
    fn of(router: &Router) -> Self {
        let mut paths = BTreeMap::<Arc<str>, PathReading>::new();
        let mut add_in_flight = |path: &dyn Fn() -> Arc<str>, in_flight: &InFlight| {
            for (method, count) in in_flight.above_zero() {
                *paths.entry(path()).or_default().in_flight.entry(method).or_default() += count;
            }
        };
        let mut functions = Vec::new();
        let mut answers = Vec::new();
        {
            // Held throughout, so that a function that is being removed is counted exactly once.
            let mut meters = router.traffic.paths.lock();
            meters.retain(|template, path| {
                let Some(meter) = path.meter.upgrade() else { return false };
                add_in_flight(&|| template.clone(), &meter.in_flight);
                answers.extend(path.inherited.iter().map(|(key, times)| (template.clone(), *key, *times)));
                true
            });
            let listed: Vec<_> = router.table.read().called().cloned().collect();
            for function in listed {
                add_in_flight(&|| internal_path(&function.key).into(), &function.calls.internal);
                let is_called = function.calls.concurrency.load(Relaxed) > 0;
                let record = function.calls.read().or_else(|| is_called.then(Record::default));
                functions.extend(record.map(|record| (function, record)));
            }
        }
        for (path, own) in router.traffic.own.lock().iter() {
            answers.extend(own.iter().map(|(key, times)| ((*path).into(), *key, *times)));
        }
        let current = functions.iter().flat_map(|(function, record)| {
            record.series.iter().filter(|series| series.code != SWITCHING_PROTOCOLS).filter_map(|series| {
                let path = match &series.path {
                    Some(path) => path.upgrade()?.template.clone(),
                    None => internal_path(&function.key).into(),
                };
                Some((path, (series.method, series.code), series.to_end))
            })
        });
        for (path, (method, code), times) in answers.into_iter().chain(current) {
            let path = paths.entry(path).or_default();
            path.answers.entry((method, code)).or_default().add(&times);
            path.in_flight.entry(method).or_default();
        }
        Self { functions, paths }
    }
}

fn encode_calls(page: &mut Families<'_>, functions: &[(Arc<Function>, Record)]) -> fmt::Result {
    let mut rows = Vec::new();
    for (function, record) in functions {
        rows.extend(record.series.iter().filter_map(|series| {
            let path = series.path.as_ref().map_or(Some("".into()), |path| Some(path.upgrade()?.template.clone()))?;
            Some((&function.key, path, series.code.to_string(), series))
        }));
    }
    let from_code = |lowest: u16| {
        rows.iter().filter(move |(.., series)| series.code >= lowest).map(|(function, path, code, series)| {
            let [namespace, name] = function_labels(function);
            ([namespace, name, ("path", &**path), ("method", series.method.name()), ("code", code)], &series.to_head)
        })
    };
    let counts = |lowest| from_code(lowest).map(|(labels, times)| (labels, times.count()));
    page.counters("fission_function_calls", "Requests for a function.", counts(0))?;
    page.counters("fission_function_errors", "Those answered with 400 or above.", counts(400))?;
    page.histograms("fission_function_overhead_seconds", "Time to the response's head.", from_code(0))
}

fn encode_slots(page: &mut Families<'_>, functions: &[(Arc<Function>, Record)]) -> fmt::Result {
    let rows = || functions.iter().map(|(function, record)| (function_labels(&function.key), function, record));
    let waits = rows().map(|(labels, _, record)| (labels, &record.waits));
    page.histograms("tapline_wait_seconds", "Waits of requests that found no kept lease idle.", waits)?;
    let now = Instant::now();
    let peaks = rows().map(|(labels, function, record)| {
        (labels, record.peak.at(now).max(function.calls.concurrency.load(Relaxed)).into())
    });
    page.gauges("tapline_peak_concurrency", "The most requests at once in the last minute or two.", peaks)?;
    let ages = rows().map(|(labels, function, _)| (labels, function.longest_request().as_secs_f64()));
    page.gauges("tapline_oldest_busy_slot_seconds", "Age of the oldest request that functionTimeout covers.", ages)
}

fn encode_paths(page: &mut Families<'_>, paths: &BTreeMap<Arc<str>, PathReading>) -> fmt::Result {
    let mut counts = Vec::new();
    let mut in_flight = Vec::new();
    let mut durations = BTreeMap::<_, Histogram>::new();
    for (path, reading) in paths {
        let labels = |method: &Verb| [("path", &**path), ("method", method.name())];
        for ((method, code), times) in &reading.answers {
            counts.push(((labels(method), [("code", *code)]), times.count()));
            durations.entry(labels(method)).or_default().add(times);
        }
        in_flight.extend(reading.in_flight.iter().map(|(method, count)| (labels(method), f64::from(*count))));
    }
    page.counters("http_requests", "Requests, by the route's template.", counts)?;
    page.gauges("http_requests_in_flight", "Requests whose response has not ended.", in_flight)?;
    let durations = durations.iter().map(|(labels, times)| (*labels, times));
    page.histograms("http_requests_duration_seconds", "Time to the response's end.", durations)
}
