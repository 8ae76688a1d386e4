//! Sums up a function in one row, and decides whether it needs attention.

use serde::Serialize;

use super::json::millis;
use crate::{
    contract::{FunctionInfo, QueueInfo, TimerInfo, TrafficSummary, WaiterInfo},
    text::summary,
};

/// From this share of errors on, a function counts as failing.
const FAILING_SHARE: f64 = 0.05;
/// A function may have this many more pods than it has lately had requests at once. The alert allows the same.
const SPARE_PODS: u32 = 2;
/// The reasons for a wait that does not pass by itself.
const LASTING_WAITS: [&str; 4] = ["at_limit", "pod_limit", "start_failed", "term_expired"];

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Health {
    Failing,
    Warning,
    Healthy,
    Idle,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub namespace: String,
    pub name: String,
    pub health: Health,
    pub problems: Vec<String>,
    pub rate: f64,
    pub error_share: Option<f64>,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
    pub pods: u32,
    pub waiting: u32,
}

/// What other listings say about a function.
#[derive(Default)]
pub(super) struct Related<'a> {
    pub waiters: Vec<&'a WaiterInfo>,
    pub queue: Option<&'a QueueInfo>,
    pub timers: Vec<&'a TimerInfo>,
}

impl Summary {
    pub fn of(info: &FunctionInfo, related: &Related) -> Self {
        let traffic = info.traffic.clone().unwrap_or_default();
        let problems = problems(info, &traffic, related);
        let cannot_start = info.last_error.is_some() && info.pods == 0;
        let health = if cannot_start || traffic.error_share().is_some_and(|share| share >= FAILING_SHARE) {
            Health::Failing
        } else if !problems.is_empty() {
            Health::Warning
        } else if traffic.requests > 0 || info.busy_leases > 0 || info.waiters > 0 {
            Health::Healthy
        } else {
            Health::Idle
        };
        Self {
            namespace: info.meta.namespace().to_string(),
            name: info.meta.key().name.to_string(),
            health,
            problems,
            rate: traffic.rate(),
            error_share: traffic.error_share(),
            p50: traffic.times().map(|times| millis(times.total.p50)),
            p99: traffic.times().map(|times| millis(times.total.p99)),
            pods: info.pods + info.starting_pods,
            waiting: info.waiters,
        }
    }
}

fn problems(info: &FunctionInfo, traffic: &TrafficSummary, related: &Related) -> Vec<String> {
    let start_error = info.last_error.as_deref().map(summary);
    let mut problems = Vec::from_iter(start_error.clone());
    if let Some(cause) = traffic.last_error.as_deref().map(summary) {
        let cause = if Some(&cause) == start_error.as_ref() { String::new() } else { format!(": {cause}") };
        problems.push(format!("{} of {} requests failed in the last minute{cause}", traffic.errors, traffic.requests));
    }
    let lasting = related.waiters.iter().find(|waiter| LASTING_WAITS.contains(&waiter.reason.code.as_str()));
    problems.extend(lasting.map(|waiter| format!("Requests wait: {}", summary(&waiter.reason.text))));
    if info.policy.as_ref().is_some_and(|policy| has_unneeded_pods(info.pods, policy.provisioned_pods, traffic)) {
        let pods = info.pods;
        let peak = traffic.peak_concurrency;
        problems.push(format!("Pods grow without traffic: it has {pods}, and the most requests at once were {peak}"));
    }
    for alias in &info.aliases {
        let stuck = alias.pending.as_ref().filter(|reason| reason.code != "warming");
        problems.extend(stuck.map(|reason| format!("Alias {}: {}", alias.name, summary(&reason.text))));
    }
    let dead_letters = related.queue.map(|queue| queue.dead_letters).filter(|count| *count > 0);
    problems.extend(dead_letters.map(|count| format!("Dead letters: {count}")));
    for timer in &related.timers {
        problems.extend(timer.problem.as_ref().map(|cause| format!("Timer {} does not fire: {cause}", timer.key.name)));
    }
    problems
}

fn has_unneeded_pods(pods: u32, provisioned: u32, traffic: &TrafficSummary) -> bool {
    traffic.new_pods > 0 && pods > traffic.peak_concurrency.max(provisioned).saturating_add(SPARE_PODS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_pods_are_unneeded_unless_a_burst_or_provisioning_explains_them() {
        let traffic = |new_pods, peak_concurrency| TrafficSummary { new_pods, peak_concurrency, ..Default::default() };
        assert!(has_unneeded_pods(4, 0, &traffic(1, 1)));
        for (pods, provisioned, traffic) in
            [(3, 0, traffic(3, 1)), (9, 0, traffic(9, 20)), (9, 9, traffic(9, 0)), (9, 0, traffic(0, 0))]
        {
            assert!(!has_unneeded_pods(pods, provisioned, &traffic));
        }
    }
}
