//! What a function's pods have printed. `logs.proto` has the details.

use std::time::SystemTime;

use super::{Key, PodName, TraceId};

/// The most lines of the past that one query gets.
pub(crate) const MAX_LOG_LINES: usize = 10_000;
/// A longer line comes in pieces of this size.
pub(crate) const MAX_LOG_LINE_BYTES: u64 = 8 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogQuery {
    /// Unless it is the key of a version, it includes the function's versions.
    pub function: Key,
    pub request: Option<String>,
    pub since: Option<SystemTime>,
    pub tail: usize,
    pub follow: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogBatch {
    pub lines: Vec<LogLine>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogLine {
    pub time: SystemTime,
    pub pod: PodName,
    pub version: Option<String>,
    pub is_stderr: bool,
    pub text: String,
    pub request_id: Option<String>,
    pub trace_id: Option<TraceId>,
}

impl LogLine {
    /// A line whose request is not known yet.
    pub fn new(time: SystemTime, function: &Key, pod: PodName, text: String) -> Self {
        let version = function.qualifier().map(str::to_owned);
        Self { time, pod, version, is_stderr: false, text, request_id: None, trace_id: None }
    }
}
