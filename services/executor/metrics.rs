//! The executor's metrics. They are read from the functions at each scrape, so a deleted one's series go with it.

use std::fmt;

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use super::Executor;
use crate::telemetry::metrics::{counters, function_labels};

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub lease_streams: u64,
    cold_starts: u64,
    cold_start_errors: u64,
}

impl Tally {
    pub fn count_start(&mut self, succeeded: bool) {
        *(if succeeded { &mut self.cold_starts } else { &mut self.cold_start_errors }) += 1;
    }
}

pub(super) struct Metrics(pub Executor);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("executor metrics")
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let tallies: Vec<_> = self.0.0.state.lock().functions.iter().map(|(key, it)| (key.clone(), it.tally)).collect();
        let mut counter = |name, help, value: fn(&Tally) -> u64| {
            let series = tallies.iter().map(|(key, tally)| (function_labels(key), value(tally)));
            counters(&mut encoder, name, help, series)
        };
        counter("fission_function_cold_starts", "Pods that loaded the function.", |it| it.cold_starts)?;
        counter("fission_function_cold_start_errors", "Starts that failed.", |it| it.cold_start_errors)?;
        counter("tapline_lease_streams", "Lease streams opened.", |it| it.lease_streams)
    }
}
