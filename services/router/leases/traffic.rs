//! Gathers what all functions' requests have done since the last report to the executor.

use parking_lot::Mutex;

use super::functions::Functions;
use crate::contract::{FunctionTraffic, RequestCounts};

/// How many ended requests one report lists, and how many running ones. Functions share this equally.
const MAX_LISTED_REQUESTS: usize = 2000;
/// This leaves each function room for its slowest request and an error.
const MIN_LISTED_PER_FUNCTION: usize = 2;

#[derive(Default)]
pub(super) struct TrafficReports {
    /// How many functions the last report had.
    functions: Mutex<usize>,
}

/// How many requests each of so many functions may list.
fn share(functions: usize) -> usize {
    (MAX_LISTED_REQUESTS / functions.max(1)).max(MIN_LISTED_PER_FUNCTION)
}

impl TrafficReports {
    pub fn take(&self, functions: &Functions) -> Vec<FunctionTraffic> {
        // Functions are told their share, so that requests do not build records that would be dropped here.
        let expected = share(*self.functions.lock());
        let mut reports = Vec::from_iter(functions.called().iter().filter_map(|it| it.take_traffic(expected)));
        *self.functions.lock() = reports.len();
        let share = share(reports.len());
        for report in &mut reports {
            report.ended.truncate(share);
            report.running.truncate(share);
        }
        reports
    }

    /// Keeps only the errors of the time without an executor, which would count all of it as the last second.
    pub fn take_after_gap(&self, functions: &Functions) -> Vec<FunctionTraffic> {
        let mut reports = self.take(functions);
        for report in &mut reports {
            report.counts = RequestCounts::default();
            report.ended.retain(|request| request.error.is_some());
        }
        reports
    }
}
