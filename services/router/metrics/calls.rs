//! What one function's requests add up to.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::{Method, StatusCode};
use parking_lot::Mutex;

use super::traffic::{InFlight, PathMeter, Verb};
use crate::{
    router::{function::Function, refusal::CALLER_LEFT, table::Route},
    telemetry::metrics::Histogram,
};

/// A peak shows for at least this long, so that a scrape finds a burst that has passed.
const PEAK_WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::router) struct Calls {
    /// By any route.
    pub(super) concurrency: AtomicU32,
    /// By the internal route.
    pub(super) internal: InFlight,
    /// `None` until the first call.
    record: Mutex<Option<Box<Record>>>,
}

#[derive(Clone, Default)]
pub(super) struct Record {
    /// A function has few series, so a scan finds one sooner than a hash would.
    pub series: Vec<Series>,
    pub waits: Histogram,
    pub peak: Peak,
}

#[derive(Clone)]
pub(super) struct Series {
    /// `None` for the internal route. Weak, so that the series ends with the path's last trigger.
    pub path: Option<Weak<PathMeter>>,
    pub method: Verb,
    pub code: u16,
    pub to_head: Histogram,
    pub to_end: Histogram,
}

impl Record {
    fn series(&mut self, path: Option<&Arc<PathMeter>>, method: Verb, code: u16) -> &mut Series {
        let wanted = (code, method, path.map(Arc::as_ptr));
        let found =
            self.series.iter().position(|it| (it.code, it.method, it.path.as_ref().map(Weak::as_ptr)) == wanted);
        let index = found.unwrap_or_else(|| {
            self.forget_removed_paths();
            self.series.reserve_exact(1);
            let (to_head, to_end) = Default::default();
            self.series.push(Series { path: path.map(Arc::downgrade), method, code, to_head, to_end });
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
pub(super) struct Peak([Option<(Instant, u32)>; 2]);

impl Peak {
    fn note(&mut self, now: Instant, value: u32) {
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

impl Calls {
    pub fn waited(&self, time: Duration) {
        self.record.lock().get_or_insert_default().waits.observe(time);
    }

    pub(super) fn read(&self) -> Option<Record> {
        let mut record = self.record.lock();
        let record = record.as_deref_mut()?;
        record.forget_removed_paths();
        Some(record.clone())
    }

    pub(super) fn take(&self) -> Option<Box<Record>> {
        self.record.lock().take()
    }
}

/// Counts one request when it is dropped, so that one whose caller left is counted too.
pub(in crate::router) struct Call {
    pub function: Arc<Function>,
    pub route: Option<Arc<Route>>,
    method: Verb,
    code: u16,
    /// The function's requests when this one came, itself included.
    concurrency: u32,
    began: Instant,
    /// `None` if the head came with the end.
    to_head: Option<Duration>,
}

impl Call {
    pub fn begin(function: Arc<Function>, route: Option<Arc<Route>>, method: &Method) -> Self {
        let method = Verb::of(method);
        let concurrency = function.calls.concurrency.fetch_add(1, Relaxed) + 1;
        let call =
            Self { function, route, method, code: CALLER_LEFT, concurrency, began: Instant::now(), to_head: None };
        call.in_flight().fetch_add(1, Relaxed);
        call
    }

    pub fn answered(&mut self, status: StatusCode) {
        self.code = status.as_u16();
    }

    pub fn body_follows(&mut self) {
        self.to_head = Some(self.began.elapsed());
    }

    fn in_flight(&self) -> &AtomicU32 {
        self.route.as_ref().map_or(&self.function.calls.internal, |route| &route.meter.in_flight).of(self.method)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let calls = &self.function.calls;
        let now = Instant::now();
        let to_end = now.duration_since(self.began);
        let mut record = calls.record.lock();
        let record = record.get_or_insert_default();
        record.peak.note(now, self.concurrency);
        let series = record.series(self.route.as_ref().map(|route| &route.meter), self.method, self.code);
        series.to_head.observe(self.to_head.unwrap_or(to_end));
        series.to_end.observe(to_end);
        self.in_flight().fetch_sub(1, Relaxed);
        calls.concurrency.fetch_sub(1, Relaxed);
    }
}

#[test]
fn a_peak_shows_for_one_to_two_windows() {
    let mut peak = Peak::default();
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    for (seconds, value) in [(0, 1), (59, 9), (61, 2), (62, 1)] {
        peak.note(at(seconds), value);
    }
    assert_eq!([62, 119, 120, 181].map(|seconds| peak.at(at(seconds))), [9, 9, 2, 0]);
}
