//! Scales a pooled (poolmgr) function: grants free slots, starts pods for the other waiters, and retires idle pods.

mod idle_poll;
mod outdated;
mod starts;

use std::{collections::BTreeMap, time::Instant};

use self::{idle_poll::IdlePoll, outdated::OutdatedStart, starts::Starts};
use super::{
    command::{Command, RetireReason, Start, StartId, StartReason},
    context::Context,
    pod::{Origin, Phase, Pod, holder_name},
    queue::Queue,
    state::FunctionState,
};
use crate::{
    contract::{Answer, PodName, PoolLimits, RouterId},
    executor::backend::{Endpoint, StartError},
};

/// The most holders that the reason for a start names.
const MAX_NAMED_HOLDERS: usize = 8;

pub(super) struct PooledScaler {
    pub limits: PoolLimits,
    pub starts: Starts,
    /// How many pods an operator asked for. It returns to 0 when they all serve, or a start fails.
    pub pods_to_warm: usize,
    poll: Option<IdlePoll>,
    outdated: OutdatedStart,
}

impl PooledScaler {
    pub fn new(limits: PoolLimits, queue: &Queue) -> Self {
        Self { limits, starts: Starts::default(), pods_to_warm: 0, poll: None, outdated: OutdatedStart::new(queue) }
    }

    pub fn slots_per_pod(&self) -> usize {
        self.limits.requests_per_pod.get() as usize
    }

    /// How many more pods `concurrency` allows. Starting pods count against it, and draining pods do not.
    pub fn free_concurrency(&self, state: &FunctionState) -> usize {
        (self.limits.concurrency.get() as usize).saturating_sub(self.pod_count(state))
    }

    pub fn pod_count(&self, state: &FunctionState) -> usize {
        self.starts.len() + state.active_pods()
    }

    /// Whether it would start another pod, if only `concurrency` limited it.
    pub fn needs_pod(&self, state: &FunctionState) -> bool {
        state.queue.len() > self.starting_slots() && self.free_concurrency(state) > 0
    }

    /// Runs after every event. Returns when it must run again at the latest.
    pub fn evaluate(&mut self, state: &mut FunctionState, cx: &mut Context) -> Option<Instant> {
        // Waiters are served first, so that a pod which one of them could use is never retired as idle.
        self.grant_free_slots(state, cx);
        self.outdated.grant_to_earlier_waiters(state, cx);
        let next_idle_timeout = if cx.is_term_expired { None } else { self.drain_idle_pods(state, cx) };
        state.retire_drained_pods(cx);
        self.cancel_surplus_starts(state, cx);
        self.start_for_warming(state, cx);
        let next_start = self.start_for_waiters(state, cx);
        let round_for = |router: &RouterId| self.poll.as_ref()?.round_for(router);
        state.routers.send(cx, state.config.meta.key(), state.queue.len(), self.starting_slots(), round_for);
        next_idle_timeout.into_iter().chain(next_start).min()
    }

    /// Adds the pod of a finished start. Returns false if that start had been cancelled.
    pub fn add_pod(
        &mut self,
        state: &mut FunctionState,
        cx: &mut Context,
        start: StartId,
        name: PodName,
        endpoint: Endpoint,
    ) -> bool {
        let pod = if let Some(origin) = self.starts.remove(start) {
            self.starts.record_success();
            Pod::new(origin, endpoint, state.config.limits.function_timeout, cx.now)
        } else if let Some((origin, revision)) = self.outdated.remove(start) {
            let mut pod = Pod::new(origin, endpoint, revision.config.limits.function_timeout, cx.now);
            pod.phase = Phase::Outdated(revision);
            pod
        } else {
            return false;
        };
        let is_current = pod.is_serving();
        self.outdated.discard(state, cx, &RetireReason::Changed);
        state.cold_starts += 1;
        state.pods.insert(name, pod);
        if is_current && state.active_pods() >= self.pods_to_warm {
            self.pods_to_warm = 0;
        }
        true
    }

    pub fn start_failed(&mut self, cx: &Context, start: StartId, error: StartError) {
        if self.starts.remove(start).is_some() {
            self.pods_to_warm = 0;
            self.starts.record_failure(cx, start, error);
        } else {
            self.outdated.remove(start);
        }
    }

    pub fn poll_answered(&mut self, cx: &mut Context, router: &RouterId, answer: &Answer) {
        if let Some(poll) = &mut self.poll {
            poll.record_answer(cx, router, answer);
        }
    }

    pub fn warm(&mut self, state: &FunctionState, pods: usize) -> usize {
        let pods = pods.min(self.limits.concurrency.get() as usize);
        if pods > state.active_pods() {
            self.pods_to_warm = self.pods_to_warm.max(pods);
        }
        pods
    }

    /// Ends the starts and pods of the current revision, which another pooled revision is about to replace.
    pub fn replace_revision(&mut self, state: &mut FunctionState, cx: &mut Context) {
        self.outdated.keep_one_of(&mut self.starts, state, self.limits);
        self.starts.cancel_all(cx);
        self.pods_to_warm = 0;
        self.poll = None;
        state.drain_matching(cx, &RetireReason::Changed, |pod| !pod.is_draining());
    }

    /// Cancels every start, including one that was kept for an old revision.
    pub fn cancel_all(&mut self, state: &mut FunctionState, cx: &mut Context, reason: &RetireReason) {
        self.outdated.discard(state, cx, reason);
        self.starts.cancel_all(cx);
    }

    /// Cancels every start, and leaves the pods as they are.
    pub fn cancel_starts(&mut self, cx: &mut Context) {
        self.outdated.cancel(cx);
        self.starts.cancel_all(cx);
    }

    fn grant_free_slots(&self, state: &mut FunctionState, cx: &mut Context) {
        while !state.queue.is_empty()
            && let Some(pod) = self.best_free_pod(state)
            && let Some(waiter) = state.queue.pop()
        {
            state.grant(cx, waiter, pod);
        }
    }

    /// Prefers the fullest pod, and then the most recently used, so that surplus pods become idle and are retired.
    fn best_free_pod(&self, state: &FunctionState) -> Option<PodName> {
        let free = state.pods.iter().filter(|(_, pod)| pod.is_serving() && pod.leases.len() < self.slots_per_pod());
        free.max_by_key(|(_, pod)| (pod.leases.len(), pod.last_used)).map(|(name, _)| name.clone())
    }

    /// Drains the pods that have passed the idle timeout, and returns when the next one will.
    fn drain_idle_pods(&self, state: &mut FunctionState, cx: &mut Context) -> Option<Instant> {
        let timeout = state.config.limits.idle_timeout;
        let idle = state.pods.iter().filter(|(_, pod)| pod.is_serving() && pod.leases.is_empty());
        let mut idle: Vec<_> = idle.map(|(name, pod)| (pod.last_used + timeout, name.clone())).collect();
        idle.sort_unstable();
        // Pods are also kept while warming. With a short timeout they could otherwise go as fast as they are started.
        let kept = self.pods_to_warm.max(self.limits.retain_pods as usize);
        idle.truncate(state.serving_pods().saturating_sub(kept));
        for (at, name) in idle {
            if cx.now < at {
                return Some(at);
            }
            state.drain(cx, &name, RetireReason::Idle);
        }
        None
    }

    /// Cancels the starts that nobody waits for and that have no pod yet, newest first.
    fn cancel_surplus_starts(&mut self, state: &FunctionState, cx: &mut Context) {
        if self.starts.has_any_without_pod() {
            let for_waiters = state.queue.len().div_ceil(self.slots_per_pod());
            let for_warming = self.pods_to_warm.saturating_sub(state.active_pods());
            // Without this, a function whose callers always give up before a pod is ready would never get one.
            let for_next_caller = usize::from(state.serving_pods() == 0);
            self.starts.cancel_podless_above(cx, for_waiters.max(for_warming).max(for_next_caller));
        }
    }

    fn start_for_warming(&mut self, state: &FunctionState, cx: &mut Context) {
        if self.pods_to_warm > 0 {
            let missing = self.pods_to_warm.saturating_sub(self.pod_count(state));
            for _ in 0..missing.min(self.allowed_starts(state)) {
                self.start_pod(state, cx, StartReason::Warmed);
            }
        }
    }

    /// Starts pods for the waiters that no starting pod will serve. If it must first wait for a back-off or a poll, it
    /// returns when that ends.
    fn start_for_waiters(&mut self, state: &mut FunctionState, cx: &mut Context) -> Option<Instant> {
        let poll = self.poll.take().filter(|poll| !poll.was_interrupted(cx.now));
        if state.queue.len() <= self.starting_slots() || self.allowed_starts(state) == 0 {
            return None;
        }
        if let Some(failure) = self.starts.last_failure().filter(|failure| cx.now < failure.retry_at) {
            if state.serving_pods() == 0 && self.starts.len() == 0 {
                state.refuse_waiters(cx, &failure.error.clone().into());
            }
            return (!state.queue.is_empty()).then_some(failure.retry_at);
        }
        if state.serving_pods() == 0 {
            self.start_enough_for(state, cx, state.queue.len());
            return None;
        }
        // Every slot is leased, but a router may be keeping one idle. Ask before paying for a cold start.
        let mut poll = poll.unwrap_or_else(|| IdlePoll::open(state, cx));
        let end = poll.end(state);
        if cx.now < end {
            self.poll = Some(poll);
            return Some(end);
        }
        self.start_enough_for(state, cx, state.queue.up_to(poll.last_position).count());
        // Waiters that arrived during the poll need a poll of their own.
        self.start_for_waiters(state, cx)
    }

    fn starting_slots(&self) -> usize {
        self.starts.len().saturating_mul(self.slots_per_pod())
    }

    fn allowed_starts(&self, state: &FunctionState) -> usize {
        let within_limits = state.max_pods.saturating_sub(self.pod_count(state));
        self.free_concurrency(state).min(within_limits).min(self.starts.allowed_in_parallel())
    }

    fn start_enough_for(&mut self, state: &FunctionState, cx: &mut Context, waiters: usize) {
        let needed = waiters.saturating_sub(self.starting_slots()).div_ceil(self.slots_per_pod());
        for _ in 0..needed.min(self.allowed_starts(state)) {
            self.start_pod(state, cx, self.start_reason(state));
        }
    }

    fn start_pod(&mut self, state: &FunctionState, cx: &mut Context, reason: StartReason) {
        // The start is attributed to the first waiter that the earlier starts do not cover.
        let waiter = state.queue.iter().nth(self.starting_slots()).filter(|_| reason != StartReason::Warmed);
        let cause = waiter.map(|waiter| waiter.id.clone());
        let trace = waiter.and_then(|waiter| waiter.trace);
        let id = cx.next_serial();
        self.starts.insert(id, Origin { reason: reason.clone(), since: cx.now, trace });
        cx.commands.push(Command::Start(Start { id, config: state.config.clone(), reason, cause, trace }));
    }

    fn start_reason(&self, state: &FunctionState) -> StartReason {
        if self.limits.once_only || (state.serving_pods() == 0 && self.starts.len() == 0) {
            return state.next_start_reason.clone();
        }
        let mut holders = BTreeMap::new();
        for id in state.pods.values().filter(|pod| pod.is_serving()).flat_map(|pod| &pod.leases) {
            if let Some(lease) = state.leases.get(id) {
                *holders.entry(holder_name(id, lease.peer)).or_default() += 1;
            }
        }
        StartReason::AllBusy(holders.into_iter().take(MAX_NAMED_HOLDERS).collect())
    }
}
