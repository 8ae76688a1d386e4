//! The counters that outlive a function: those of a path, and those of the whole router.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{Method, StatusCode};
use parking_lot::Mutex;

use crate::{
    router::error::{InvocationError, Limit},
    telemetry::metrics::Histogram,
};

const METHODS: [&str; 9] = ["GET", "POST", "PUT", "DELETE", "HEAD", "PATCH", "OPTIONS", "CONNECT", "TRACE"];

/// A method as metrics and spans show it. Callers can invent methods without end, so all unknown ones share one label.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MethodLabel(u8);

impl MethodLabel {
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

/// Requests in flight, by method.
#[derive(Default)]
pub(crate) struct InFlight([AtomicU32; METHODS.len() + 1]);

impl InFlight {
    pub fn of(&self, method: MethodLabel) -> &AtomicU32 {
        &self.0[usize::from(method.0)]
    }

    pub fn above_zero(&self) -> impl Iterator<Item = (MethodLabel, u32)> {
        (0..).map(MethodLabel).zip(self.0.iter().map(|count| count.load(Relaxed))).filter(|(_, count)| *count > 0)
    }
}

/// Shared by all triggers with one path template, so that a path's series go on when a trigger is edited.
pub(crate) struct PathStats {
    pub template: Arc<str>,
    pub in_flight: InFlight,
}

/// Requests' durations, by method and status.
pub(crate) type Durations = BTreeMap<(MethodLabel, u16), Histogram>;

#[derive(Default)]
pub(crate) struct RouterStats {
    /// By path template.
    pub paths: Mutex<HashMap<Arc<str>, PathEntry>>,
    /// The requests that involve no function, by their `path` label.
    pub without_function: Mutex<BTreeMap<&'static str, Durations>>,
    /// By component and reason.
    pub failures: Mutex<BTreeMap<(&'static str, &'static str), u64>>,
    pub evicted_connections: AtomicU64,
    pub failed_handshakes: AtomicU64,
    limited: [AtomicU64; Limit::ALL.len()],
}

pub(crate) struct PathEntry {
    pub stats: Weak<PathStats>,
    pub of_deleted_functions: Durations,
}

impl RouterStats {
    pub fn path(&self, template: &str) -> Arc<PathStats> {
        let mut paths = self.paths.lock();
        if let Some(stats) = paths.get(template).and_then(|path| path.stats.upgrade()) {
            return stats;
        }
        // Unused entries are dropped just before the map would grow.
        if paths.len() == paths.capacity() {
            paths.retain(|_, path| path.stats.strong_count() > 0);
        }
        let stats = Arc::new(PathStats { template: template.into(), in_flight: InFlight::default() });
        let entry = PathEntry { stats: Arc::downgrade(&stats), of_deleted_functions: Durations::new() };
        paths.insert(stats.template.clone(), entry);
        stats
    }

    pub fn record_without_function(&self, path: &'static str, method: MethodLabel, status: StatusCode) {
        let mut paths = self.without_function.lock();
        paths.entry(path).or_default().entry((method, status.as_u16())).or_default().observe(Duration::ZERO);
    }

    pub fn record_limited(&self, limit: Limit) {
        self.limited[limit as usize].fetch_add(1, Relaxed);
    }

    pub fn limited(&self, limit: Limit) -> u64 {
        self.limited[limit as usize].load(Relaxed)
    }

    pub fn record_failure(&self, error: &InvocationError) {
        *self.failures.lock().entry((error.component(), error.reason())).or_default() += 1;
    }
}
