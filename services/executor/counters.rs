//! Counts what happens to each function, and what the reconciler repairs. `metrics` exports the counts.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use super::ledger::{RetireReason, StartReason};
use crate::{contract::PodName, telemetry::metrics::Histogram};

#[derive(Default)]
pub(super) struct FunctionCounters {
    pub totals: Totals,
    started_at: BTreeMap<PodName, Instant>,
}

#[derive(Clone, Default)]
pub(super) struct Totals {
    pub lease_streams: u64,
    pub start_errors: u64,
    pub starts_by_reason: BTreeMap<&'static str, u64>,
    pub retirements_by_reason: BTreeMap<&'static str, u64>,
    pub start_times: Histogram,
    pub lifetimes: Histogram,
}

impl FunctionCounters {
    pub fn pod_started(&mut self, pod: &PodName, reason: &StartReason, took: Duration) {
        *self.totals.starts_by_reason.entry(reason.code()).or_default() += 1;
        self.totals.start_times.observe(took);
        self.started_at.insert(pod.clone(), Instant::now());
    }

    pub fn pod_retired(&mut self, pod: &PodName, reason: &RetireReason) {
        let (code, _) = reason.describe();
        *self.totals.retirements_by_reason.entry(code).or_default() += 1;
        if let Some(started_at) = self.started_at.remove(pod) {
            self.totals.lifetimes.observe(started_at.elapsed());
        }
    }
}

#[derive(Default)]
pub(super) struct RepairCounters(Family<[(&'static str, &'static str); 1], Counter>);

impl RepairCounters {
    pub fn register(&self, registry: &mut Registry) {
        // Both series exist from the start, so that the first repair shows as an increase.
        for kind in ["missing", "untracked"] {
            self.of(kind);
        }
        let help = "Differences between the ledger and the real pods";
        registry.register("tapline_reconciler_repairs", help, self.0.clone());
    }

    pub fn of(&self, kind: &'static str) -> Counter {
        self.0.get_or_create(&[("kind", kind)]).clone()
    }
}
