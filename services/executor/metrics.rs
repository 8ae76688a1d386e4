//! The executor's metrics. They are read from the functions at each scrape, so a deleted one's series go with it.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant},
};

use parking_lot::MutexGuard;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use super::{
    Executor,
    driver::State,
    ledger::{Census, RetireReason, StartReason},
};
use crate::{
    contract::{Key, PodName},
    telemetry::metrics::{Families, Histogram, function_labels},
};

/// How many functions a scrape reads before it lets others have the lock.
const BATCH: usize = 128;

/// What has happened to a function. One that was never asked for has none.
#[derive(Default)]
pub(super) struct Tally {
    counts: Counts,
    started_at: BTreeMap<PodName, Instant>,
}

#[derive(Clone, Default)]
struct Counts {
    lease_streams: u64,
    start_errors: u64,
    starts: BTreeMap<&'static str, u64>,
    retirements: BTreeMap<&'static str, u64>,
    start_times: Histogram,
    lifetimes: Histogram,
}

impl State {
    fn tally(&mut self, function: &Key) -> Option<&mut Tally> {
        Some(self.functions.get_mut(function)?.tally.get_or_insert_default())
    }

    pub fn count_lease_stream(&mut self, function: &Key) {
        let Some(tally) = self.tally(function) else { return };
        tally.counts.lease_streams += 1;
    }

    pub fn count_start(&mut self, function: &Key, pod: &PodName, reason: &StartReason, took: Duration) {
        let Some(tally) = self.tally(function) else { return };
        *tally.counts.starts.entry(reason.code()).or_default() += 1;
        tally.counts.start_times.observe(took);
        tally.started_at.insert(pod.clone(), Instant::now());
    }

    pub fn count_failed_start(&mut self, function: &Key) {
        let Some(tally) = self.tally(function) else { return };
        tally.counts.start_errors += 1;
    }

    pub fn count_retirement(&mut self, function: &Key, pod: &PodName, reason: &RetireReason) {
        let Some(tally) = self.tally(function) else { return };
        *tally.counts.retirements.entry(reason.code()).or_default() += 1;
        if let Some(started_at) = tally.started_at.remove(pod) {
            tally.counts.lifetimes.observe(started_at.elapsed());
        }
    }
}

pub(super) struct Metrics(pub Executor);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("executor metrics")
    }
}

struct Row {
    function: Key,
    now: Census,
    past: Counts,
}

impl Metrics {
    fn read(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        let mut after = None;
        loop {
            rows.reserve(BATCH);
            let state = self.0.0.state.lock();
            let mut last = None;
            for (function, now) in state.ledger.census(Instant::now(), after.as_ref()).take(BATCH) {
                last = Some(function);
                let Some(listed) = state.functions.get(function) else { continue };
                // Adopted pods come with no tally.
                if listed.tally.is_some() || now.starting_pods + now.serving_pods + now.draining_pods > 0 {
                    let past = listed.tally.as_ref().map(|tally| tally.counts.clone()).unwrap_or_default();
                    rows.push(Row { function: function.clone(), now, past });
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
        let rows = || rows.iter().map(|row| (function_labels(&row.function), row));

        let mut counter = |name, help, value: fn(&Row) -> u64| {
            page.counters(name, help, rows().map(|(labels, row)| (labels, value(row))))
        };
        counter("fission_function_cold_starts", "Pods that loaded the function.", |it| it.past.start_times.count())?;
        counter("fission_function_cold_start_errors", "Starts that failed.", |it| it.past.start_errors)?;
        counter("tapline_lease_streams", "Lease streams opened.", |it| it.past.lease_streams)?;
        counter("tapline_lease_recalls", "Leases asked back because their pod is going.", |it| it.now.recalls)?;
        counter("tapline_slot_uses", "Requests that were given a slot.", |it| it.now.requests)?;

        let mut by_reason = |name, help, counts: fn(&Row) -> &BTreeMap<&'static str, u64>| {
            let series = rows().flat_map(|(labels, row)| {
                counts(row).iter().map(move |(reason, count)| ((labels, [("reason", *reason)]), *count))
            });
            page.counters(name, help, series)
        };
        by_reason("tapline_pod_starts", "Pods started, by reason.", |it| &it.past.starts)?;
        by_reason("tapline_pod_retirements", "Pods retired, by reason.", |it| &it.past.retirements)?;

        let mut histogram = |name, help, times: fn(&Row) -> &Histogram| {
            page.histograms(name, help, rows().map(|(labels, row)| (labels, times(row))))
        };
        histogram("tapline_cold_start_seconds", "Time to find and load a pod.", |it| &it.past.start_times)?;
        histogram("fission_function_running_seconds", "Time from a pod's start to its retirement.", |it| {
            &it.past.lifetimes
        })?;

        let mut by_state = |name, help, states: [&'static str; 3], counts: fn(&Census) -> [usize; 3]| {
            let series = rows().flat_map(|(labels, row)| {
                let counts = states.into_iter().zip(counts(&row.now));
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

        let mut gauge = |name, help, value: fn(&Census) -> f64| {
            page.gauges(name, help, rows().map(|(labels, row)| (labels, value(&row.now))))
        };
        gauge("tapline_waiters", "Requests that wait for a slot.", |it| it.waiters as f64)?;
        gauge("tapline_function_timeout_seconds", "The functionTimeout.", |it| it.function_timeout.as_secs_f64())?;
        gauge("tapline_oldest_direct_lease_seconds", "Age of the oldest lease whose holder is no router.", |it| {
            it.oldest_direct_lease.as_secs_f64()
        })
    }
}
