//! Scales a pooled (poolmgr) function: grants free slots, starts pods for the other waiters, and retires idle pods.

mod idle_pods;
mod idle_poll;
mod outdated;
mod starts;
mod underused;

use std::{collections::BTreeMap, time::Instant};

use self::{idle_poll::IdlePoll, outdated::OutdatedStart, starts::Starts, underused::Underuse};
use super::{
    command::{Command, RetireReason, Start, StartId, StartReason},
    context::Context,
    pod::{Origin, Phase, Pod, holder_name},
    queue::Queue,
    state::FunctionState,
};
use crate::{
    contract::{Answer, PodName, PoolLimits, RouterId},
    executor::{
        backend::{Endpoint, StartError},
        policy::{Forecast, KeepAlive, Load, StartPolicy},
    },
};

/// The most holders that the reason for a start names.
const MAX_NAMED_HOLDERS: usize = 8;

pub(super) struct PooledScaler {
    pub limits: PoolLimits,
    pub starts: Starts,
    /// How many pods an operator asked for. It returns to 0 when they all serve, or a start fails.
    pub pods_to_warm: usize,
    pub start_policy: StartPolicy,
    pub keep_alive: KeepAlive,
    pub underuse: Underuse,
    last_start_ended: Option<Instant>,
    early_losses: usize,
    poll: Option<IdlePoll>,
    outdated: OutdatedStart,
}

impl PooledScaler {
    pub fn new(limits: PoolLimits, queue: &Queue) -> Self {
        Self {
            limits,
            starts: Starts::default(),
            pods_to_warm: 0,
            start_policy: StartPolicy::default(),
            keep_alive: KeepAlive::default(),
            underuse: Underuse::default(),
            last_start_ended: None,
            early_losses: 0,
            poll: None,
            outdated: OutdatedStart::new(queue),
        }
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
        state.update_serving_pods(|_| true);
        self.grant_free_slots(state, cx);
        self.outdated.grant_to_earlier_waiters(state, cx);
        let (predicted, next_prediction) = self.predict(state, cx).unzip();
        let next_idle_timeout = if cx.is_term_expired { None } else { self.drain_idle_pods(state, cx, predicted) };
        let next_underuse_check = self.drain_underused_pods(state, cx, predicted);
        if state.update_serving_pods(|_| true) {
            self.grant_free_slots(state, cx);
        }
        state.retire_drained_pods(cx);
        let pods_ahead = self.pods_ahead(state, predicted);
        self.cancel_surplus_starts(state, cx, pods_ahead);
        self.start_for_warming(state, cx);
        let next_start_ahead = self.start_ahead(state, cx, pods_ahead);
        let next_start = self.start_for_waiters(state, cx);
        // A request that is held back will get a pod if it needs one, so it must not time out as if at the cap.
        let coming_slots = if self.is_holding_back(state) { usize::MAX } else { self.starting_slots() };
        let round_for = |router: &RouterId| self.poll.as_ref()?.round_for(router);
        state.send_sticky_messages(cx);
        state.routers.send(cx, state.config.meta.key(), state.queue.len(), coming_slots, round_for);
        let deadlines =
            [next_idle_timeout, next_underuse_check, next_prediction.flatten(), next_start_ahead, next_start];
        deadlines.into_iter().flatten().chain(state.sticky.deadline()).min()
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
            self.keep_alive.is_suspended &= !origin.reason.is_for_a_waiter();
            self.start_policy.pod_started(cx.now - origin.since);
            self.last_start_ended = Some(cx.now);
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
        if let Some(origin) = self.starts.remove(start) {
            self.pods_to_warm = 0;
            self.keep_alive.is_suspended = true;
            self.last_start_ended = Some(cx.now);
            // Such a start may not evict at a full quota, so its failure says nothing about that of a real call.
            if !matches!((origin.reason, &error), (StartReason::Predicted { .. }, StartError::NoPod(_))) {
                self.starts.record_failure(cx, start, error);
            }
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
        self.early_losses = 0;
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
        state.grant_to_sticky_waiters(cx, self.slots_per_pod());
        self.grant_to_queue(state, cx);
        // Those that stood behind the queue get a chance of their pods before their waits end.
        state.grant_to_sticky_waiters(cx, self.slots_per_pod());
        state.end_due_sticky_waits(cx.now);
        self.grant_to_queue(state, cx);
    }

    fn grant_to_queue(&self, state: &mut FunctionState, cx: &mut Context) {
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

    /// Cancels the starts that nobody waits for and that have no pod yet, newest first.
    fn cancel_surplus_starts(&mut self, state: &FunctionState, cx: &mut Context, pods_ahead: usize) {
        if self.starts.has_any_without_pod() {
            let for_waiters = state.queue.len().div_ceil(self.slots_per_pod());
            let for_warming = self.pods_to_warm.saturating_sub(state.active_pods());
            let for_warming = for_warming.max(pods_ahead.saturating_sub(state.serving_pods()));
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

    /// Starts pods for the waiters that no starting pod will serve. If it must first wait for a back-off, a poll or the
    /// start policy, it returns when that ends.
    fn start_for_waiters(&mut self, state: &mut FunctionState, cx: &mut Context) -> Option<Instant> {
        let poll = self.poll.take().filter(|poll| !poll.was_interrupted(cx.now));
        if state.queue.is_empty() {
            self.start_policy.queue_emptied();
        }
        if state.queue.len() <= self.starting_slots() || self.allowed_starts(state) == 0 {
            return None;
        }
        if let Some(failure) = self.starts.last_failure().filter(|failure| cx.now < failure.retry_at) {
            if state.serving_pods() == 0 && self.starts.len() == 0 {
                state.refuse_waiters(cx, &failure.error.clone().into());
            }
            return (!state.queue.is_empty()).then_some(failure.retry_at);
        }
        let has_policy = self.has_start_policy(state);
        if state.serving_pods() == 0 {
            let forecast = has_policy.then(|| self.start_policy.estimate(self.load(state)));
            self.start_enough_for(state, cx, state.queue.len(), forecast);
            return None;
        }
        let next_decision = has_policy.then(|| self.start_policy.next_decision(cx.now, self.load(state)));
        if poll.is_none() && next_decision.is_some_and(|at| cx.now < at) {
            return next_decision;
        }
        // Every slot is leased, but a router may be keeping one idle. Ask before paying for a cold start.
        let mut poll = poll.unwrap_or_else(|| IdlePoll::open(state, cx));
        let end = poll.end(state);
        if cx.now < end {
            self.poll = Some(poll);
            return Some(end);
        }
        let forecast = has_policy.then(|| self.start_policy.decide(cx.now, self.load(state)));
        self.start_enough_for(state, cx, state.queue.up_to(poll.last_position).count(), forecast);
        // Waiters that arrived during the poll need a poll of their own.
        self.start_for_waiters(state, cx)
    }

    fn has_start_policy(&self, state: &FunctionState) -> bool {
        state.policies.waits_for_slots && !self.limits.once_only
    }

    /// Whether requests wait without a pod of their own although the function could have more.
    pub fn is_holding_back(&self, state: &FunctionState) -> bool {
        let may_start = self.pod_count(state) < state.max_pods && self.starts.last_failure().is_none();
        self.has_start_policy(state) && self.needs_pod(state) && may_start
    }

    pub fn load(&self, state: &FunctionState) -> Load {
        Load {
            waiters: state.queue.len() + state.routers.unqueued_requests(),
            serving_slots: state.serving_pods().saturating_mul(self.slots_per_pod()),
            starting_slots: self.starting_slots(),
            slots_per_pod: self.slots_per_pod(),
        }
    }

    fn starting_slots(&self) -> usize {
        self.starts.len().saturating_mul(self.slots_per_pod())
    }

    fn allowed_starts(&self, state: &FunctionState) -> usize {
        let within_limits = state.max_pods.saturating_sub(self.pod_count(state));
        self.free_concurrency(state).min(within_limits).min(self.starts.allowed_in_parallel())
    }

    fn start_enough_for(
        &mut self,
        state: &FunctionState,
        cx: &mut Context,
        waiters: usize,
        forecast: Option<Forecast>,
    ) {
        let slots =
            waiters.saturating_sub(self.starting_slots()).min(forecast.map_or(usize::MAX, |it| it.slots_to_start));
        for _ in 0..slots.div_ceil(self.slots_per_pod()).min(self.allowed_starts(state)) {
            let reason = match (self.start_reason(state), forecast) {
                (StartReason::AllBusy(holders), Some(forecast)) => {
                    StartReason::QueueTooSlow(holders, Box::new(forecast))
                }
                (reason, _) => reason,
            };
            self.start_pod(state, cx, reason);
        }
    }

    fn start_pod(&mut self, state: &FunctionState, cx: &mut Context, reason: StartReason) {
        // The start is attributed to the first waiter that the earlier starts do not cover.
        let waiter = state.queue.iter().nth(self.starting_slots()).filter(|_| reason.is_for_a_waiter());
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
