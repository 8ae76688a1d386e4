//! The policies that choose when a pooled function gets another pod, and how long it keeps an idle one.
//!
//! Like the ledger, they do no I/O and read no clock. They only advise it, so no policy can break a limit.

mod gaps;
mod keep_alive;
mod start;

use std::time::Duration;

pub(crate) use self::{
    keep_alive::KeepAlive,
    start::{Forecast, Load, StartPolicy},
};
use crate::contract::KeepAliveMode;

/// The policies of one function. The default is Fission's: a pod for each waiter, kept for a fixed time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Policies {
    /// Whether a request waits for a busy slot when that is quicker than a cold start.
    pub waits_for_slots: bool,
    pub keep_alive: KeepAliveMode,
    /// The idle time of one pod that is as bad as one cold start.
    pub cold_start_cost: Duration,
}

/// The executor's flags, for functions that choose nothing themselves.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PolicyDefaults {
    pub waits_for_slots: bool,
    pub learns_keep_alive: bool,
    pub cold_start_cost: Duration,
    /// It applies to every function.
    pub max_provisioned_pods: u32,
}

impl Default for Policies {
    fn default() -> Self {
        Self { waits_for_slots: false, keep_alive: KeepAliveMode::Fixed, cold_start_cost: Duration::from_secs(3600) }
    }
}

/// Rounds a time to two or three digits, for a reason's text.
pub(crate) fn rounded(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{:.1?}", time.max(Duration::from_micros(1))),
        1..60 => format!("{time:.1?}"),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}
