//! Counts what happens to each function. `metrics` exports the counts.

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

/// A counter with one label.
pub(super) struct LabelledCounter {
    label: &'static str,
    series: Family<[(&'static str, &'static str); 1], Counter>,
}

impl LabelledCounter {
    /// Every series exists from the start, so that its first count shows as an increase.
    pub fn new(label: &'static str, values: &[&'static str]) -> Self {
        let counter = Self { label, series: Family::default() };
        values.iter().for_each(|value| drop(counter.of(value)));
        counter
    }

    pub fn register(&self, registry: &mut Registry, name: &str, help: &str) {
        registry.register(name, help, self.series.clone());
    }

    pub fn of(&self, value: &'static str) -> Counter {
        self.series.get_or_create(&[(self.label, value)]).clone()
    }
}
