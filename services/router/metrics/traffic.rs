//! What is counted by path, or for the whole router, and so outlives a function.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{Method, StatusCode};
use parking_lot::Mutex;

use crate::{
    router::{function::Function, refusal::Refusal, request::PROBES},
    telemetry::metrics::Histogram,
};

const METHODS: [&str; 9] = ["GET", "POST", "PUT", "DELETE", "HEAD", "PATCH", "OPTIONS", "CONNECT", "TRACE"];

/// A method as a label or in a span. A caller can invent methods without end, so the unknown ones are one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::router) struct Verb(u8);

impl Verb {
    pub fn of(method: &Method) -> Self {
        Self(METHODS.iter().position(|known| *known == method.as_str()).unwrap_or(METHODS.len()) as u8)
    }

    pub fn known(self) -> Option<&'static str> {
        METHODS.get(usize::from(self.0)).copied()
    }

    pub fn name(self) -> &'static str {
        self.known().unwrap_or("OTHER")
    }
}

#[derive(Default)]
pub(super) struct InFlight([AtomicU32; METHODS.len() + 1]);

impl InFlight {
    pub fn of(&self, method: Verb) -> &AtomicU32 {
        &self.0[usize::from(method.0)]
    }

    pub fn above_zero(&self) -> impl Iterator<Item = (Verb, u32)> {
        (0..).map(Verb).zip(self.0.iter().map(|count| count.load(Relaxed))).filter(|(_, count)| *count > 0)
    }
}

/// Shared by the triggers that have one template, and by each version of them: a canary's series go on as its weights change.
pub(in crate::router) struct PathMeter {
    pub(super) template: Arc<str>,
    pub(super) in_flight: InFlight,
}

/// Durations by method and status.
pub(super) type Answers = BTreeMap<(Verb, u16), Histogram>;

#[derive(Default)]
pub(in crate::router) struct Traffic {
    pub(super) paths: Mutex<HashMap<Arc<str>, PathEntry>>,
    /// The answers that involve no function.
    pub(super) own: Mutex<BTreeMap<&'static str, Answers>>,
    /// By component and reason.
    pub(super) failures: Mutex<BTreeMap<(&'static str, &'static str), u64>>,
}

pub(super) struct PathEntry {
    pub meter: Weak<PathMeter>,
    /// What deleted functions answered here. A path's counters must not fall when one of its functions goes.
    pub inherited: Answers,
}

impl Traffic {
    pub fn meter(&self, template: &Arc<str>) -> Arc<PathMeter> {
        let mut paths = self.paths.lock();
        if let Some(meter) = paths.get(template).and_then(|path| path.meter.upgrade()) {
            return meter;
        }
        if paths.len() == paths.capacity() {
            paths.retain(|_, path| path.meter.strong_count() > 0);
        }
        let meter = Arc::new(PathMeter { template: template.clone(), in_flight: InFlight::default() });
        paths.insert(template.clone(), PathEntry { meter: Arc::downgrade(&meter), inherited: Answers::new() });
        meter
    }

    pub fn function_removed(&self, function: &Function) {
        let mut paths = self.paths.lock();
        for series in function.calls.take().into_iter().flat_map(|record| record.series) {
            if let Some(path) = series.path.and_then(|path| paths.get_mut(&path.upgrade()?.template)) {
                path.inherited.entry((series.method, series.code)).or_default().add(&series.to_end);
            }
        }
    }

    pub fn answered_alone(&self, path: &str, method: &Method, status: StatusCode) {
        let path = PROBES.into_iter().find(|own| *own == path).unwrap_or("unmatched");
        self.count_own(path, method, status);
    }

    pub fn passed_on(&self, method: &Method, status: StatusCode) {
        self.count_own("fallback", method, status);
    }

    fn count_own(&self, path: &'static str, method: &Method, status: StatusCode) {
        let mut own = self.own.lock();
        own.entry(path).or_default().entry((Verb::of(method), status.as_u16())).or_default().observe(Duration::ZERO);
    }

    pub fn refused(&self, refusal: &Refusal) {
        let (_, component, reason) = refusal.classify();
        *self.failures.lock().entry((component, reason)).or_default() += 1;
    }
}
