//! What the `Admin` service says about the policies that start and stop a function's pods.

use std::time::Duration;

/// What the executor has learned about a poolmgr function, and how it uses that.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PolicyInfo {
    /// Whether a request waits for a busy slot when that is quicker than a cold start.
    pub waits_for_slots: bool,
    /// The recent average, once a request has ended.
    pub run_time: Option<Duration>,
    /// The recent average, once this executor has started a pod for the function.
    pub start_time: Option<Duration>,
    /// The pods that provisioned concurrency asks for now.
    pub provisioned_pods: u32,
    /// How long idle pods are kept.
    pub keep_alive: KeepAliveMode,
    /// The fixed time.
    pub idle_timeout: Duration,
    /// When the learned policy has, or would have, the function's first pod ready.
    pub warm_ranges: Vec<WarmRange>,
    /// What the gaps of 15 s or more between calls have cost, or would have, with the learned policy.
    pub learned_cost: KeepAliveCost,
    /// The same with the fixed time.
    pub fixed_cost: KeepAliveCost,
}

/// How long idle pods are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeepAliveMode {
    /// For the default idle timeout.
    Fixed,
    /// As learned from the gaps between calls.
    Learned,
    /// For the `idletimeout` in the function's spec, whether or not the learned policy is on.
    Specified,
}

/// A time during which a pod is ready, counted from the end of its last request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WarmRange {
    /// Inclusive.
    pub from: Duration,
    /// Exclusive.
    pub to: Duration,
}

/// What a way of keeping pods costs, since this executor began to lead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeepAliveCost {
    /// Calls that had to wait for a pod to start.
    pub cold_starts: u64,
    /// Summed over pods.
    pub idle_time: Duration,
}
