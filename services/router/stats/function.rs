//! The counters of one function.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, AtomicUsize},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::router::{InFlight, MethodLabel, PathStats, RouterStats};
use crate::telemetry::metrics::Histogram;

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
    /// `None` until the first request has ended or waited.
    totals: Mutex<Option<Box<Totals>>>,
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

/// What is recorded of one request.
pub(crate) struct Observation {
    /// `None` for the internal route.
    pub path: Option<Arc<PathStats>>,
    pub method: MethodLabel,
    pub code: u16,
    /// The function's requests in flight when this one arrived, itself included.
    pub concurrency: u32,
    pub began: Instant,
    /// `None` if the whole response came with its head.
    pub time_to_head: Option<Duration>,
}

impl FunctionStats {
    pub fn record(&self, request: &Observation) {
        let now = Instant::now();
        let time_to_end = now.duration_since(request.began);
        let mut totals = self.totals.lock();
        let totals = totals.get_or_insert_default();
        totals.peak_concurrency.observe(now, request.concurrency);
        let series = totals.series(request.path.as_ref(), request.method, request.code);
        series.time_to_head.observe(request.time_to_head.unwrap_or(time_to_end));
        series.time_to_end.observe(time_to_end);
    }

    pub fn record_wait(&self, time: Duration) {
        self.totals.lock().get_or_insert_default().waits.observe(time);
    }

    pub fn totals(&self) -> Option<Totals> {
        let mut totals = self.totals.lock();
        let totals = totals.as_deref_mut()?;
        totals.forget_removed_paths();
        Some(totals.clone())
    }

    /// Hands a deleted function's counts to the paths that led to it, since a path's counters must never fall.
    pub fn move_to_paths(&self, router: &RouterStats) {
        let mut paths = router.paths.lock();
        for series in self.totals.lock().take().into_iter().flat_map(|totals| totals.series) {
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
