//! Exports the executor's metrics. They are read from the functions at each scrape, so that the series of a deleted
//! function disappear with it.

use std::{collections::BTreeMap, fmt, sync::Arc, time::SystemTime};

use parking_lot::MutexGuard;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use super::{counters::Totals, driver::Driver, ledger::FunctionStats};
use crate::{
    contract::{Key, PodTime},
    telemetry::metrics::{Families, FunctionLabels, Histogram},
};

/// How many functions a scrape reads before it lets others have the lock.
const BATCH: usize = 128;

pub(super) struct Metrics(pub Arc<Driver>);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("executor metrics")
    }
}

struct Row {
    function: Key,
    stats: FunctionStats,
    totals: Totals,
    pod_time: PodTime,
}

impl Metrics {
    fn read(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        let mut after = None;
        loop {
            rows.reserve(BATCH);
            let state = self.0.state.lock();
            let mut last = None;
            for (function, stats) in state.ledger.stats(after.as_ref()).take(BATCH) {
                last = Some(function);
                let Some(entry) = state.functions.get(function) else { continue };
                // An unused function gets no series. One that only has adopted pods has no counters yet.
                if entry.counters.is_some() || stats.starting_pods + stats.serving_pods + stats.draining_pods > 0 {
                    let totals = entry.counters.as_ref().map(|counters| counters.totals.clone()).unwrap_or_default();
                    let pod_time = self.0.traffic.lock().pod_time(SystemTime::now(), function);
                    rows.push(Row { function: function.clone(), stats, totals, pod_time });
                }
            }
            let Some(last) = last.cloned() else { return rows };
            after = Some(last);
            MutexGuard::unlock_fair(state);
        }
    }
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Families(encoder);
        let rows = self.read();
        let rows = || rows.iter().map(|row| (FunctionLabels(&row.function), row));

        let mut counter = |name, help, value: fn(&Row) -> u64| {
            page.counters(name, help, rows().map(|(labels, row)| (labels, value(row))))
        };
        counter("fission_function_cold_starts", "Pods that loaded the function.", |it| it.totals.start_times.count())?;
        counter("fission_function_cold_start_errors", "Starts that failed.", |it| it.totals.start_errors)?;
        counter("tapline_lease_streams", "Lease streams opened.", |it| it.totals.lease_streams)?;
        counter("tapline_lease_recalls", "Leases asked back because their pod is going.", |it| it.stats.recalls)?;
        counter("tapline_pod_limit_refusals", "Acquires refused at a limit on pods.", |it| {
            it.stats.pod_limit_refusals
        })?;
        counter("tapline_pod_seconds", "How long its pods have had it loaded.", |it| {
            (it.pod_time.busy + it.pod_time.idle).as_secs()
        })?;
        counter("tapline_pod_busy_seconds", "How long its pods have had a request.", |it| it.pod_time.busy.as_secs())?;
        counter("tapline_slot_uses", "Requests that were given a slot.", |it| it.stats.requests)?;

        let mut by_reason = |name, help, counts: fn(&Row) -> &BTreeMap<&'static str, u64>| {
            let series = rows().flat_map(|(labels, row)| {
                counts(row).iter().map(move |(reason, count)| ((labels, [("reason", *reason)]), *count))
            });
            page.counters(name, help, series)
        };
        by_reason("tapline_pod_starts", "Pods started, by reason.", |it| &it.totals.starts_by_reason)?;
        by_reason("tapline_pod_retirements", "Pods retired, by reason.", |it| &it.totals.retirements_by_reason)?;

        let mut histogram = |name, help, times: fn(&Row) -> &Histogram| {
            page.histograms(name, help, rows().map(|(labels, row)| (labels, times(row))))
        };
        histogram("tapline_cold_start_seconds", "Time to find and load a pod.", |it| &it.totals.start_times)?;
        histogram("fission_function_running_seconds", "Time from a pod's start to its retirement.", |it| {
            &it.totals.lifetimes
        })?;

        let mut by_state = |name, help, states: [&'static str; 3], counts: fn(&FunctionStats) -> [usize; 3]| {
            let series = rows().flat_map(|(labels, row)| {
                let counts = states.into_iter().zip(counts(&row.stats));
                counts.map(move |(state, count)| ((labels, [("state", state)]), count as f64))
            });
            page.gauges(name, help, series)
        };
        by_state("tapline_pods", "Pods, by state.", ["starting", "serving", "draining"], |it| {
            [it.starting_pods, it.serving_pods, it.draining_pods]
        })?;
        by_state("tapline_leases", "Slots that are taken, by state.", ["busy", "idle", "parked"], |it| {
            [it.busy_leases, it.idle_leases, it.parked_leases]
        })?;

        let mut gauge = |name, help, value: fn(&FunctionStats) -> f64| {
            page.gauges(name, help, rows().map(|(labels, row)| (labels, value(&row.stats))))
        };
        gauge("tapline_waiters", "Requests that wait for a slot.", |it| it.waiters as f64)?;
        gauge("tapline_function_timeout_seconds", "The functionTimeout.", |it| it.function_timeout.as_secs_f64())?;
        gauge("tapline_oldest_direct_lease_seconds", "Age of the oldest lease whose holder is no router.", |it| {
            it.oldest_direct_lease.map_or(0.0, |since| since.elapsed().as_secs_f64())
        })
    }
}
