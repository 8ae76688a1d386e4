//! Decides which idle pods of a pooled function go, and which pods are started ahead of any call.

use std::time::{Duration, Instant};

use super::{PooledScaler, starts::load_back_off};
use crate::{
    contract::{KeepAliveMode, PodName},
    executor::ledger::{RetireReason, StartReason, context::Context, pod::Pod, state::FunctionState},
};

/// The least time between a failure and the next start that no request waits for.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A pod that is lost this soon after the last start delays the next, as a failure to load does.
const EARLY_LOSS: Duration = Duration::from_secs(30);

impl PooledScaler {
    /// Lets the keep-alive policy learn, and returns how many pods it wants, if it is on, and when that changes.
    pub(super) fn predict(&mut self, state: &mut FunctionState, cx: &Context) -> Option<(usize, Option<Instant>)> {
        if self.limits.once_only || state.is_deleted {
            return None;
        }
        // Adopted pods say nothing about calls, so after a fail-over the fixed time holds until the first one.
        let used = state.pods.values().filter(|pod| pod.is_serving() && pod.was_granted && state.has_been_called);
        let idle_since = used.map(|pod| state.idle_since(cx, pod)).collect();
        let lead = self.start_policy.start_time.unwrap_or_default().saturating_mul(2);
        self.keep_alive.observe(
            cx.now,
            idle_since,
            state.config.limits.idle_timeout,
            state.policies.cold_start_cost,
            lead,
        );
        self.keep_alive.is_suspended |= std::mem::take(&mut state.was_evicted);
        (state.policies.keep_alive == KeepAliveMode::Learned).then(|| self.keep_alive.wanted_pods(cx.now))
    }

    /// Drains the idle pods that are not to be kept, and returns when the next one will have passed the idle timeout.
    pub(super) fn drain_idle_pods(
        &self,
        state: &mut FunctionState,
        cx: &mut Context,
        predicted: Option<usize>,
    ) -> Option<Instant> {
        let kept = self.kept_pods(state, predicted);
        let mut pods = state.serving_pods();
        if pods <= kept {
            return None;
        }
        // A router keeps a lease for the idle timeout, so the policy cannot wait for its release.
        let is_idle = |pod: &Pod| pod.is_serving() && (pod.leases.is_empty() || predicted.is_some());
        let idle = state.pods.iter().filter(|(_, pod)| is_idle(pod));
        let mut idle: Vec<(Instant, PodName)> =
            idle.filter_map(|(name, pod)| Some((state.idle_since(cx, pod)?, name.clone()))).collect();
        idle.sort_unstable();
        for (since, name) in idle.into_iter().take(pods - kept) {
            let is_predicted =
                |pod: &Pod| pod.was_granted || matches!(pod.origin.reason, StartReason::Predicted { .. });
            let timeout = since + state.config.limits.idle_timeout;
            let reason = if predicted.is_some()
                && pods <= self.keep_alive.known_pods()
                && state.pods.get(&name).is_some_and(is_predicted)
            {
                let (idle, gaps) = self.keep_alive.idle_time_and_gaps(cx.now, pods);
                RetireReason::NoCallExpected { idle, gaps }
            } else if timeout <= cx.now {
                RetireReason::Idle
            } else {
                return Some(timeout);
            };
            state.drain(cx, &name, reason);
            pods -= 1;
        }
        None
    }

    /// Returns when it must run again.
    pub(super) fn drain_underused_pods(
        &mut self,
        state: &mut FunctionState,
        cx: &mut Context,
        predicted: Option<usize>,
    ) -> Option<Instant> {
        let kept = if cx.is_term_expired { usize::MAX } else { self.kept_pods(state, predicted) };
        let slots_per_pod = self.slots_per_pod();
        self.underuse.drain_surplus(state, cx, kept, slots_per_pod)
    }

    /// How many pods stay however long they are idle.
    fn kept_pods(&self, state: &FunctionState, predicted: Option<usize>) -> usize {
        // Pods are also kept while warming. With a short timeout they could otherwise go as fast as they are started.
        let kept = self.pods_to_warm.max(self.limits.retain_pods as usize).max(state.provisioned_pods());
        kept.max(predicted.unwrap_or(0))
    }

    /// How many pods should serve or start even if nobody waits.
    pub(super) fn pods_ahead(&self, state: &FunctionState, predicted: Option<usize>) -> usize {
        predicted.filter(|_| !self.keep_alive.is_suspended).unwrap_or(0).max(state.provisioned_pods())
    }

    /// Starts pods until `wanted` serve or start. If it must wait, it returns until when.
    pub(super) fn start_ahead(
        &mut self,
        state: &mut FunctionState,
        cx: &mut Context,
        wanted: usize,
    ) -> Option<Instant> {
        // A function that crashes as soon as it has loaded would otherwise be restarted as fast as pods can be had.
        let is_recent = self.last_start_ended.is_some_and(|at| cx.now - at < EARLY_LOSS);
        let was_lost = std::mem::take(&mut state.has_lost_pod);
        self.early_losses = if is_recent { self.early_losses + usize::from(was_lost) } else { 0 };
        let pods = self.starts.len() + state.serving_pods();
        if pods >= wanted || cx.is_term_expired || cx.expects_recovery {
            return None;
        }
        let failure = self.starts.last_failure();
        let pause = load_back_off(self.early_losses).max(failure.map(|_| RETRY_INTERVAL));
        let not_before =
            self.last_start_ended.zip(pause).map(|(at, pause)| at + pause).max(failure.map(|it| it.retry_at));
        if let Some(at) = not_before.filter(|at| cx.now < *at) {
            return Some(at);
        }
        for pod in (pods + 1..=wanted).take(self.allowed_starts(state)) {
            let reason = if pod <= state.provisioned_pods() {
                StartReason::Provisioned(state.provisioned_pods())
            } else {
                let (idle, gaps) = self.keep_alive.idle_time_and_gaps(cx.now, pod);
                StartReason::Predicted { idle, gaps }
            };
            self.start_pod(state, cx, reason);
        }
        // Nothing tells this function when a limit that it shares with others has room again.
        (self.pod_count(state) >= state.max_pods).then_some(cx.now + RETRY_INTERVAL)
    }
}
