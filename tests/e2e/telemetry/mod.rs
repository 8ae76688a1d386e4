//! Logs, metrics and traces.

mod logs;
mod metrics;
mod monitoring;
mod traces;
mod waits;
