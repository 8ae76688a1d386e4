//! The counters of one function.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    requests::{Outcome, RequestKey, Requests, RunningRequest},
    router::{InFlight, MethodLabel, PathStats, RouterStats},
};
use crate::{
    contract::{FunctionTraffic, Key},
    telemetry::metrics::Histogram,
};

/// A peak is reported for at least this long, so that a scrape still finds a burst that has passed.
const PEAK_WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct FunctionStats {
    /// Requests in flight, by any route.
    pub concurrency: AtomicU32,
    /// Requests that count against its share of the router: also WebSockets, and those whose caller has left.
    pub admitted: Arc<AtomicUsize>,
    /// Requests in flight by the internal route. Those by a trigger are in its [`PathStats`].
    pub internal_in_flight: InFlight,
    /// `None` until the first request.
    records: Mutex<Option<Box<Records>>>,
}

#[derive(Default)]
struct Records {
    totals: Totals,
    requests: Requests,
}

#[derive(Clone, Default)]
pub(crate) struct Totals {
    /// A function has few series, so a scan is quicker than a hash lookup.
    pub series: Vec<Series>,
    pub waits: Histogram,
    pub peak_concurrency: Peak,
}

#[derive(Clone)]
pub(crate) struct Series {
    /// `None` for the internal route. It is weak, so that the series ends with the path's last trigger.
    pub path: Option<Weak<PathStats>>,
    pub method: MethodLabel,
    pub code: u16,
    pub time_to_head: Histogram,
    pub time_to_end: Histogram,
}

impl FunctionStats {
    /// Every call must be followed by one of [`Self::end`].
    pub fn begin(&self, mut request: RunningRequest) -> RequestKey {
        request.concurrency = self.concurrency.fetch_add(1, Relaxed) + 1;
        self.in_flight(&request).fetch_add(1, Relaxed);
        self.records.lock().get_or_insert_default().requests.running.insert(request)
    }

    /// Reads or changes what is known of a request. `None` stands for one that is not recorded.
    pub fn with_request<T>(&self, key: Option<RequestKey>, read: impl FnOnce(&mut RunningRequest) -> T) -> Option<T> {
        let key = key?;
        self.records.lock().as_mut()?.requests.running.get_mut(key).map(read)
    }

    pub fn end(&self, key: RequestKey, outcome: &Outcome) {
        let now = Instant::now();
        let mut records = self.records.lock();
        let Records { totals, requests } = &mut **records.get_or_insert_default();
        let Some(request) = requests.running.try_remove(key) else { return };
        let time_to_end = now.duration_since(request.began);
        totals.peak_concurrency.observe(now, request.concurrency);
        let series = totals.series(request.path.as_ref(), request.method, outcome.code);
        series.time_to_head.observe(outcome.time_to_head.unwrap_or(time_to_end));
        series.time_to_end.observe(time_to_end);
        requests.record(now, &request, outcome);
        drop(records);
        self.in_flight(&request).fetch_sub(1, Relaxed);
        self.concurrency.fetch_sub(1, Relaxed);
    }

    fn in_flight<'a>(&'a self, RunningRequest { path, method, .. }: &'a RunningRequest) -> &'a AtomicU32 {
        path.as_ref().map_or(&self.internal_in_flight, |path| &path.in_flight).of(*method)
    }

    pub fn record_wait(&self, time: Duration) {
        self.records.lock().get_or_insert_default().totals.waits.observe(time);
    }

    pub fn totals(&self) -> Option<Totals> {
        let mut records = self.records.lock();
        let totals = &mut records.as_mut()?.totals;
        totals.forget_removed_paths();
        Some(totals.clone())
    }

    /// What has happened since the last call, without the busy pods.
    pub fn take_traffic(&self, function: &Key, next_listed: usize) -> Option<FunctionTraffic> {
        Some(self.records.lock().as_mut()?.requests.take_report(function, next_listed))
    }

    /// Hands a deleted function's counts to the paths that led to it, since a path's counters must never fall.
    pub fn move_to_paths(&self, router: &RouterStats) {
        let mut paths = router.paths.lock();
        let totals = self.records.lock().as_mut().map(|records| std::mem::take(&mut records.totals));
        for series in totals.into_iter().flat_map(|totals| totals.series) {
            if let Some(path) = series.path.and_then(|path| paths.get_mut(&path.upgrade()?.template)) {
                path.of_deleted_functions.entry((series.method, series.code)).or_default().add(&series.time_to_end);
            }
        }
    }
}

impl Totals {
    fn series(&mut self, path: Option<&Arc<PathStats>>, method: MethodLabel, code: u16) -> &mut Series {
        let wanted = (code, method, path.map(Arc::as_ptr));
        let found =
            self.series.iter().position(|it| (it.code, it.method, it.path.as_ref().map(Weak::as_ptr)) == wanted);
        let index = found.unwrap_or_else(|| {
            self.forget_removed_paths();
            self.series.reserve_exact(1);
            let path = path.map(Arc::downgrade);
            let empty = Histogram::default();
            self.series.push(Series { path, method, code, time_to_head: empty, time_to_end: empty });
            self.series.len() - 1
        });
        &mut self.series[index]
    }

    fn forget_removed_paths(&mut self) {
        self.series.retain(|series| series.path.as_ref().is_none_or(|path| path.strong_count() > 0));
    }
}

/// The highest value in each of the last two windows, with the window's start.
#[derive(Clone, Default)]
pub(crate) struct Peak([Option<(Instant, u32)>; 2]);

impl Peak {
    fn observe(&mut self, now: Instant, value: u32) {
        match &mut self.0[0] {
            Some((start, highest)) if now.duration_since(*start) < PEAK_WINDOW => *highest = value.max(*highest),
            _ => self.0 = [Some((now, value)), self.0[0]],
        }
    }

    pub fn at(&self, now: Instant) -> u32 {
        let recent = self.0.iter().flatten().filter(|(start, _)| now.duration_since(*start) < 2 * PEAK_WINDOW);
        recent.map(|(_, highest)| *highest).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_shows_for_one_to_two_windows() {
        let mut peak = Peak::default();
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        for (seconds, value) in [(0, 1), (59, 9), (61, 2), (62, 1)] {
            peak.observe(at(seconds), value);
        }
        assert_eq!([62, 119, 120, 181].map(|seconds| peak.at(at(seconds))), [9, 9, 2, 0]);
    }
}
