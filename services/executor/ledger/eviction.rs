//! Evicts another function's idle pod when a quota or a limit on pods is reached, and a function has no pod at all.

use std::time::Instant;

use super::{
    Ledger,
    command::{Eviction, RetireReason, StartId, StartReason},
    context::Context,
    function::{Function, Scaler},
    pod::Pod,
    pod_limits::Group,
};
use crate::contract::{Key, PodName};

/// Orders idle pods, with the one to give up first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct EvictionRank {
    is_retained: bool,
    /// The chance that it is needed within five minutes.
    percent: u8,
    idle_since: Instant,
}

impl EvictionRank {
    fn eviction_for(self, function: &Key) -> Eviction {
        Eviction { for_function: function.clone(), percent: self.percent }
    }
}

impl Ledger {
    /// Only the oldest start of a function without pods may evict, so that a burst costs other functions one pod. A
    /// call that is only predicted costs them none.
    pub fn may_evict(&self, key: &Key, start: StartId) -> bool {
        let Some(Function { state, scaler: Scaler::Pooled(scaler), .. }) = self.functions.get(key) else {
            return false;
        };
        let Some((oldest, origin)) = scaler.starts.in_progress.first_key_value() else { return false };
        let is_needed = !state.queue.is_empty() || !matches!(origin.reason, StartReason::Predicted { .. });
        state.serving_pods() == 0 && *oldest == start && is_needed
    }

    /// Drains the idle candidate that is least likely to be called next, unless an idle one is already draining.
    /// Returns whether any candidate is now on its way out.
    pub fn evict_one(&mut self, now: Instant, for_function: &Key, candidates: &[(Key, PodName)]) -> bool {
        self.cx.now = now;
        let mut is_one_draining = false;
        let mut idle = Vec::new();
        for (key, name) in candidates {
            // A pod that is unknown here was retired after the caller listed it.
            let Some(function @ Function { state, .. }) = self.functions.get(key) else { return true };
            let Some(pod) = state.pods.get(name) else { return true };
            if !pod.is_serving() && !state.is_recovering && state.idle_since(&self.cx, pod).is_some() {
                return true;
            }
            is_one_draining |= !pod.is_serving();
            idle.extend(function.eviction_rank(&self.cx, pod).map(|rank| (rank, key, name)));
        }
        let Some((rank, key, name)) = idle.into_iter().min() else { return is_one_draining };
        self.drain(now, key, name, RetireReason::Evicted(rank.eviction_for(for_function)));
        true
    }

    /// Drains the group's idle pod that is least likely to be called next, and lets the function have its place.
    pub(super) fn evict_from(&mut self, now: Instant, group: &Group, for_function: &Key) {
        let cx = &self.cx;
        let members = self.pod_counts.members(group);
        let idle = members.filter_map(|key| self.functions.get(key)).flat_map(|function| {
            let pods = function.state.pods.iter().filter(|_| function.state.queue.is_empty());
            pods.filter_map(move |(name, pod)| Some((function.eviction_rank(cx, pod)?, function.state.key(), name)))
        });
        let idle: Vec<_> = idle.collect();
        if self.pod_counts.total(group) >= group.limit() + idle.len() {
            // Evicting them all would still leave no room.
            return;
        }
        if let Some((rank, key, name)) =
            idle.into_iter().min().map(|(rank, key, name)| (rank, key.clone(), name.clone()))
        {
            self.drain(now, &key, &name, RetireReason::EvictedAtLimit(rank.eviction_for(for_function)));
            self.update(now, for_function, |_, _| ());
        }
    }
}

impl Function {
    /// `None` for a pod that is in use, or that would only be replaced: a replica, or a provisioned pod.
    fn eviction_rank(&self, cx: &Context, pod: &Pod) -> Option<EvictionRank> {
        let Scaler::Pooled(scaler) = &self.scaler else { return None };
        let pods = self.state.serving_pods();
        if self.state.is_recovering || !pod.is_serving() || pods <= self.state.provisioned_pods() {
            return None;
        }
        let idle_since = self.state.idle_since(cx, pod)?;
        let chance = scaler.keep_alive.chance_of_call(cx.now, pods, cx.now.saturating_duration_since(idle_since));
        let is_retained = pods <= scaler.limits.retain_pods as usize;
        Some(EvictionRank { is_retained, percent: (chance * 100.0).round() as u8, idle_since })
    }
}
