//! Evicts another function's idle pod when a quota is full and a function has no pod at all.

use std::time::Instant;

use super::{
    Ledger,
    command::{RetireReason, StartId},
    function::{Function, Scaler},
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
}
