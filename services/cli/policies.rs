//! The flags that choose when pods start and stop.

use std::time::Duration;

use clap::{Args, ValueEnum};

use super::flags::duration;
use crate::executor::policy::PolicyDefaults;

#[derive(Args)]
pub(super) struct Policies {
    /// Whether a request waits for a busy slot when that is quicker than a cold start, or always gets a pod
    #[arg(long, env = "TAPLINE_START_POLICY", value_name = "POLICY", default_value = "wait")]
    start_policy: StartPolicy,
    /// Whether idle pods are kept for the default idle timeout, or as learned from each function's calls
    #[arg(long, env = "TAPLINE_KEEP_ALIVE", value_name = "POLICY", default_value = "fixed")]
    keep_alive: KeepAlive,
    /// For the learned keep-alive: how long a pod may stand idle to save one cold start
    #[arg(long, env = "TAPLINE_COLD_START_COST", value_name = "DURATION", default_value = "1h", value_parser = duration)]
    cold_start_cost: Duration,
    /// The most pods that provisioned concurrency gives one function
    #[arg(long, env = "TAPLINE_MAX_PROVISIONED_PODS", value_name = "NUMBER", default_value = "20")]
    max_provisioned_pods: u32,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum StartPolicy {
    Wait,
    Eager,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum KeepAlive {
    Fixed,
    Learned,
}

impl Policies {
    pub fn get(&self) -> PolicyDefaults {
        PolicyDefaults {
            waits_for_slots: self.start_policy == StartPolicy::Wait,
            learns_keep_alive: self.keep_alive == KeepAlive::Learned,
            cold_start_cost: self.cold_start_cost,
            max_provisioned_pods: self.max_provisioned_pods,
        }
    }
}
