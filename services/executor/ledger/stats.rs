//! Counts each function's pods, leases and waiters, for metrics and listings.

use std::{
    ops::Bound,
    time::{Duration, Instant},
};

use super::{
    Ledger,
    context::{Context, saturating_u32},
    function::{Function, Scaler},
};
use crate::contract::{Key, LeaseState, PodName};

#[derive(Default)]
pub(crate) struct FunctionStats {
    pub starting_pods: usize,
    pub serving_pods: usize,
    pub draining_pods: usize,
    pub busy_leases: usize,
    pub idle_leases: usize,
    pub parked_leases: usize,
    /// Requests that wait, in the executor or in a router.
    pub waiters: usize,
    pub requests: u64,
    pub recalls: u64,
    pub pod_limit_refusals: u64,
    pub function_timeout: Duration,
    /// When the oldest lease of a direct client, one that is not a router, was granted.
    pub oldest_direct_lease: Option<Instant>,
}

impl Ledger {
    /// The functions that follow `after`, in order.
    pub fn stats(&self, after: Option<&Key>) -> impl Iterator<Item = (&Key, FunctionStats)> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.functions.range::<Key, _>(range).map(|(key, function)| (key, function.stats(&self.cx)))
    }

    /// How many of the pods that provisioned concurrency asks for are ready, and how many that is.
    pub fn provisioned_pods(&self, key: &Key) -> Option<(u32, u32)> {
        let state = &self.functions.get(key)?.state;
        let target = state.provisioned_pods();
        Some((saturating_u32(state.serving_pods().min(target)), saturating_u32(target)))
    }

    /// Every pod with its function, and whether the back end must list it. It lists no draining pod and no replica.
    pub fn pod_names(&self) -> impl Iterator<Item = (&Key, &PodName, bool)> {
        self.functions.iter().flat_map(|(key, Function { state, scaler, .. })| {
            let is_pooled = matches!(scaler, Scaler::Pooled(_));
            state.pods.iter().map(move |(name, pod)| (key, name, is_pooled && !pod.is_draining()))
        })
    }
}

impl Function {
    pub fn stats(&self, cx: &Context) -> FunctionStats {
        let state = &self.state;
        let direct_leases = state.leases.iter().take_while(|(id, _)| id.router.is_none());
        let mut stats = FunctionStats {
            starting_pods: if let Scaler::Pooled(scaler) = &self.scaler { scaler.starts.len() } else { 0 },
            serving_pods: state.active_pods(),
            draining_pods: state.pods.len() - state.active_pods(),
            waiters: if self.queue_holds_requests() {
                // A router's waiters for their keys' pods are among its unqueued requests.
                let for_pods = state.sticky.iter().filter(|waiter| waiter.id.router.is_none()).count();
                state.queue.len() + state.routers.unqueued_requests() + for_pods
            } else {
                0
            },
            requests: state.requests,
            recalls: state.recalls,
            pod_limit_refusals: state.pod_limit_refusals,
            function_timeout: state.config.limits.function_timeout,
            oldest_direct_lease: direct_leases.map(|(_, lease)| lease.since).min(),
            ..FunctionStats::default()
        };
        for (id, lease) in &state.leases {
            match lease.state(cx, id).0 {
                LeaseState::Busy => stats.busy_leases += 1,
                LeaseState::Idle => stats.idle_leases += 1,
                LeaseState::Parked => stats.parked_leases += 1,
            }
        }
        stats
    }
}
