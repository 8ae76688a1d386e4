//! The router's metrics. They are kept with each function, so a deleted one's series go with it.

use std::{fmt, sync::Arc};

use http::Method;
use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use super::{Router, refusal::CALLER_LEFT};
use crate::telemetry::metrics::{counters, function_labels};

const METHODS: [&str; 9] = ["GET", "POST", "PUT", "DELETE", "HEAD", "PATCH", "OPTIONS", "CONNECT", "TRACE"];

/// A function has few series, so a scan finds one sooner than a hash would.
#[derive(Default)]
pub(super) struct Calls(Mutex<Vec<Series>>);

#[derive(Clone)]
struct Series {
    path: Box<str>,
    method: &'static str,
    code: u16,
    count: u64,
}

/// Counts one request when it is dropped, so that one whose caller left is counted too.
pub(super) struct Call<'a> {
    calls: &'a Calls,
    path: &'a str,
    method: &'static str,
    pub code: u16,
}

impl Calls {
    pub fn begin<'a>(&'a self, path: &'a str, method: &Method) -> Call<'a> {
        // A caller can invent methods without end.
        let method = METHODS.into_iter().find(|known| *known == method.as_str()).unwrap_or("OTHER");
        Call { calls: self, path, method, code: CALLER_LEFT }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let Self { path, method, code, .. } = *self;
        let mut all = self.calls.0.lock();
        match all.iter_mut().find(|series| (series.code, series.method, &*series.path) == (code, method, path)) {
            Some(series) => series.count += 1,
            None => all.push(Series { path: path.into(), method, code, count: 1 }),
        }
    }
}

pub(super) struct Metrics(pub Arc<Router>);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("router metrics")
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let functions: Vec<_> = self.0.table.read().functions.values().cloned().collect();
        let mut rows = Vec::new();
        for function in &functions {
            rows.extend(function.calls.0.lock().iter().map(|it| (&function.key, it.code.to_string(), it.clone())));
        }
        let from_code = |lowest: u16| {
            rows.iter().filter(move |(_, _, series)| series.code >= lowest).map(|(function, code, series)| {
                let [namespace, name] = function_labels(function);
                ([namespace, name, ("path", &*series.path), ("method", series.method), ("code", code)], series.count)
            })
        };
        counters(&mut encoder, "fission_function_calls", "Requests for a function.", from_code(0))?;
        counters(&mut encoder, "fission_function_errors", "Those answered with 400 or above.", from_code(400))
    }
}
