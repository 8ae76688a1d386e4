//! Evicts another function's idle pod when a quota or a limit on pods is reached, and a function has no pod at all.

use std::time::Instant;

use super::{
    Ledger,
    command::{RetireReason, StartId},
    function::{Function, Scaler},
    pod_limits::Group,
};
use crate::contract::{Key, PodName};

impl Ledger {
    /// Only the oldest start of a function without pods may evict, so that a burst costs other functions one pod.
    pub fn may_evict(&self, key: &Key, start: StartId) -> bool {
        let Some(Function { state, scaler: Scaler::Pooled(scaler), .. }) = self.functions.get(key) else {
            return false;
        };
        state.serving_pods() == 0 && scaler.starts.in_progress.keys().next() == Some(&start)
    }

    /// Drains the candidate that has been idle longest, unless an idle one is already draining. Pods that `retainPods`
    /// keeps are chosen last. Returns whether any candidate is now on its way out.
    pub fn evict_one(&mut self, now: Instant, for_function: &Key, candidates: &[(Key, PodName)]) -> bool {
        let mut is_one_draining = false;
        let mut idle = Vec::new();
        for (key, name) in candidates {
            // A pod that is unknown here was retired after the caller listed it.
            let Some(Function { state, .. }) = self.functions.get(key) else { return true };
            let Some(pod) = state.pods.get(name) else { return true };
            match state.idle_since(&self.cx, pod).filter(|_| !state.is_recovering) {
                Some(_) if !pod.is_serving() => return true,
                Some(since) => {
                    let is_retained =
                        state.serving_pods() <= state.config.limits.kind.pool_limits().retain_pods as usize;
                    idle.push((is_retained, since, key, name));
                }
                None => is_one_draining |= !pod.is_serving(),
            }
        }
        let Some((_, _, key, name)) = idle.into_iter().min() else { return is_one_draining };
        self.drain(now, key, name, RetireReason::Evicted(for_function.clone()));
        true
    }

    /// Drains the group's pod that has been idle longest, and lets the function have its place. Pods that `retainPods`
    /// keeps are chosen last.
    pub(super) fn evict_from(&mut self, now: Instant, group: &Group, for_function: &Key) {
        let members = self.pod_counts.members(group);
        let functions = members.filter_map(|key| self.functions.get(key)).filter(|function| function.may_lose_a_pod());
        let idle = functions.flat_map(|Function { state, .. }| {
            let is_retained = state.serving_pods() <= state.config.limits.kind.pool_limits().retain_pods as usize;
            let serving = state.pods.iter().filter(|(_, pod)| pod.is_serving());
            let cx = &self.cx;
            serving.filter_map(move |(name, pod)| Some((is_retained, state.idle_since(cx, pod)?, state.key(), name)))
        });
        let idle: Vec<_> = idle.collect();
        if self.pod_counts.total(group) >= group.limit() + idle.len() {
            // Evicting them all would still leave no room.
            return;
        }
        let oldest: Option<(Key, PodName)> =
            idle.into_iter().min().map(|(_, _, key, name)| (key.clone(), name.clone()));
        if let Some((key, name)) = oldest {
            self.drain(now, &key, &name, RetireReason::EvictedAtLimit(for_function.clone()));
            self.update(now, for_function, |_, _| ());
        }
    }
}

impl Function {
    /// A replica is never evicted, since its Deployment would only replace it.
    fn may_lose_a_pod(&self) -> bool {
        self.slots_per_pod().is_some() && !self.state.is_recovering && self.state.queue.is_empty()
    }
}
