//! Scales a replicated (newdeploy or container) function.
//!
//! The back end and its autoscaler add and remove the replicas, and a replica takes any number of requests. So each
//! router holds one shared lease on each replica, and the ledger only decides whether the function is awake (it has at
//! least one replica) or asleep (it has its `MinScale`).

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    command::{Command, RetireReason, StartReason},
    context::{Context, leases_of},
    pod::{Origin, Phase, Pod},
    state::FunctionState,
};
use crate::{
    contract::{LeaseId, PodName},
    executor::backend::{Endpoint, StartError},
};

/// How long a replica is not granted after a router reported a fault. Only the back end can say that it is gone.
const EJECTION_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct ReplicatedScaler {
    pub min_scale: u32,
    /// What the back end was last told, if anything.
    is_awake: Option<bool>,
    last_used: Option<Instant>,
    /// An operator asked for a replica, and none is ready yet.
    pub is_warming: bool,
    /// Its replicas may be the previous executor's, and run requests of which this one knows nothing.
    pub may_inherit_replicas: bool,
    /// Until then a request that no lease covers may run on any replica, even one that was retired and has come back.
    unknown_requests_until: Option<Instant>,
    /// Since when someone has been waiting with no replica ready.
    waiting_since: Option<Instant>,
    ejected_until: BTreeMap<PodName, Instant>,
    pub last_error: Option<StartError>,
}

impl ReplicatedScaler {
    pub fn new(min_scale: u32) -> Self {
        Self { min_scale, ..Self::default() }
    }

    /// Runs after every event. Returns when it must run again at the latest.
    pub fn evaluate(&mut self, state: &mut FunctionState, cx: &mut Context) -> Option<Instant> {
        self.ejected_until.retain(|_, until| cx.now < *until);
        // These are left if the function was pooled until now.
        state.end_sticky_waits(|_| true);
        state.update_serving_pods(|name| !self.ejected_until.contains_key(name));
        self.grant_replicas(state, cx);
        let wait_deadline = self.time_out_waiters(state, cx);
        let idle_deadline = self.wake_or_sleep(state, cx);
        state.update_serving_pods(|name| !self.ejected_until.contains_key(name));
        state.retire_drained_pods(cx);
        state.send_sticky_messages(cx);
        // Shared leases are never wanted back. Until there is a replica, every waiter has a slot coming.
        let starting_slots = if state.serving_pods() == 0 { usize::MAX } else { 0 };
        state.routers.send(cx, state.config.meta.key(), 0, starting_slots, |_| None);
        self.ejected_until.values().copied().chain(wait_deadline).chain(idle_deadline).min()
    }

    /// Returns false if the replica is already serving.
    pub fn add_replica(&mut self, state: &mut FunctionState, cx: &Context, name: PodName, endpoint: Endpoint) -> bool {
        self.last_error = None;
        self.is_warming = false;
        if let Some(pod) = state.pods.get_mut(&name) {
            // It was unready for a while, and some of the leases that were recalled then have not ended yet.
            pod.endpoint = endpoint;
            return std::mem::replace(&mut pod.phase, Phase::Serving) != Phase::Serving;
        }
        let origin = Origin { reason: StartReason::Scaled, since: cx.now, trace: None };
        let mut pod = Pod::new(origin, endpoint, state.config.limits.function_timeout, cx.now);
        if self.may_inherit_replicas || self.unknown_requests_until.is_some_and(|until| cx.now < until) {
            pod.extend_grace_period();
        }
        // A new replica is a cold start only if someone had to wait for it.
        pod.was_granted = self.waiting_since.is_none();
        state.cold_starts += u64::from(self.waiting_since.is_some());
        state.pods.insert(name, pod);
        true
    }

    /// Gives the requests of a lost router the time to finish, whenever their replicas are retired.
    pub fn router_lost(&mut self, state: &FunctionState, now: Instant) {
        let timeouts = state.pods.values().map(|pod| pod.function_timeout);
        let until = now + timeouts.fold(state.config.limits.function_timeout, Duration::max);
        self.unknown_requests_until = self.unknown_requests_until.max(Some(until));
    }

    pub fn replicas_failed(&mut self, state: &mut FunctionState, cx: &mut Context, error: StartError) {
        self.refuse_waiters(state, cx, &error);
        self.last_error = Some(error);
    }

    /// Recalls a lease whose replica failed a request, and stops granting that replica for a moment.
    pub fn eject(&mut self, state: &mut FunctionState, cx: &mut Context, id: &LeaseId, replica: PodName) {
        self.ejected_until.insert(replica, cx.now + EJECTION_TIME);
        state.recall(cx, id);
    }

    /// The replicas that it has, or has asked the back end for.
    pub fn pod_count(&self, state: &FunctionState) -> usize {
        state.active_pods().max(self.min_scale as usize).max(usize::from(self.is_awake == Some(true)))
    }

    pub fn warm(&mut self, state: &FunctionState) -> usize {
        self.is_warming |= state.active_pods() == 0;
        1
    }

    /// Gives each waiter its key's replica or the one with the fewest leases, among those on which its router has none yet.
    fn grant_replicas(&self, state: &mut FunctionState, cx: &mut Context) {
        if state.serving_pods() == 0 {
            return;
        }
        let waiters = state.queue.iter().map(|waiter| (waiter.id.clone(), state.sticky.pod_of(waiter).cloned()));
        for (id, own) in waiters.collect::<Vec<_>>() {
            let is_held = |pod: &Pod| id.router.iter().any(|it| pod.leases.range(leases_of(it)).next().is_some());
            let serving = state.pods.iter().filter(|(_, pod)| pod.is_serving());
            let usable = serving.filter(|(name, pod)| !self.ejected_until.contains_key(name) && !is_held(pod));
            let best = usable.min_by_key(|(name, pod)| (Some(*name) != own.as_ref(), pod.leases.len(), pod.last_used));
            if let Some(name) = best.map(|(name, _)| name.clone())
                && let Some(waiter) = state.queue.remove(&id)
            {
                state.grant(cx, waiter, name);
            }
        }
    }

    fn needs_first_replica(&self, state: &FunctionState) -> bool {
        state.serving_pods() == 0 && (!state.queue.is_empty() || self.is_warming)
    }

    fn refuse_waiters(&mut self, state: &mut FunctionState, cx: &mut Context, error: &StartError) {
        if state.serving_pods() == 0 {
            self.is_warming = false;
            state.refuse_waiters(cx, &error.clone().into());
        }
    }

    /// Refuses the waiters if no replica is ready within the specialization timeout. Returns when that will be.
    fn time_out_waiters(&mut self, state: &mut FunctionState, cx: &mut Context) -> Option<Instant> {
        let waiting_since = self.waiting_since.take();
        // Waiting counts as use, so that the function does not go to sleep as soon as its callers give up.
        if waiting_since.is_some() || self.needs_first_replica(state) {
            self.last_used = Some(cx.now);
        }
        if !self.needs_first_replica(state) {
            return None;
        }
        let since = waiting_since.unwrap_or(cx.now);
        let limit = state.config.limits.specialization_timeout;
        if cx.now < since + limit {
            self.waiting_since = Some(since);
            return Some(since + limit);
        }
        let error = StartError::NoPod(format!("no replica was ready within {}", humantime::format_duration(limit)));
        self.refuse_waiters(state, cx, &error);
        self.last_error.get_or_insert(error);
        None
    }

    /// Wakes a function that is in use, and puts it to sleep after its idle timeout. Returns when that will be.
    fn wake_or_sleep(&mut self, state: &mut FunctionState, cx: &mut Context) -> Option<Instant> {
        let last_used =
            state.pods.values().map(|pod| pod.last_used).fold(self.last_used.unwrap_or(cx.now), Instant::max);
        self.last_used = Some(last_used);
        let is_awake = !state.leases.is_empty() || !state.queue.is_empty() || self.needs_first_replica(state);
        let idle_deadline = last_used + state.config.limits.idle_timeout;
        let is_held_back = cx.is_term_expired || (is_awake && state.max_pods == 0 && self.pod_count(state) == 0);
        if state.is_deleted || is_held_back || self.is_awake == Some(is_awake) {
            return None;
        } else if !is_awake && cx.now < idle_deadline {
            return Some(idle_deadline);
        }
        self.is_awake = Some(is_awake);
        if !is_awake && self.min_scale == 0 {
            // The replicas are about to be removed, and must not be granted meanwhile.
            self.may_inherit_replicas &= state.pods.is_empty();
            state.drain_matching(cx, &RetireReason::Idle, |_| true);
        }
        cx.commands.push(Command::Scale { function: state.key().clone(), is_awake });
        None
    }
}
