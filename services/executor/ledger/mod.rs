//! Records who holds which slot on which pod, and decides when pods start and stop.
//!
//! The ledger is a state machine with no I/O and no clock. Each method is one event. The caller passes in the time,
//! carries out [`Ledger::take_commands`] afterwards, and calls [`Ledger::tick`] at [`Ledger::next_deadline`].
//!
//! A cold start takes two events. [`Ledger::acquire`] queues a waiter, and `pooled` finds no free slot for it and
//! emits [`Command::Start`]. [`Ledger::pod_started`] adds the pod, and `pooled` grants its slot to the oldest waiter.
//! A fail-over is described in `recovery`, and an outage of the API server in `expired_term`.

mod blocked;
mod command;
mod context;
mod demand;
mod eviction;
mod expired_term;
mod function;
mod listings;
mod lost_routers;
mod obstacle;
mod pod;
mod pod_limits;
mod pooled;
mod queue;
mod recovery;
mod replicated;
mod sessions;
mod state;
mod stats;
mod sticky;
mod sticky_queue;
mod stored_routers;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

pub(crate) use self::{
    command::{Command, RetireReason, Start, StartId, StartReason},
    listings::{Clock, QueuePlace},
    pod_limits::{PodLimit, PodLimits},
    recovery::AdoptedPod,
    stats::FunctionStats,
};
use self::{
    context::Context,
    function::{Function, Scaler},
    obstacle::{Blocked, Obstacle},
    pod::SHORT_GRACE,
    pod_limits::PodCounts,
    queue::Waiter,
    recovery::Recovery,
    stored_routers::UnstoredRouters,
};
use super::{
    backend::{Endpoint, StartError},
    policy::Policies,
};
use crate::contract::{Acquire, Error, FunctionConfig, Key, LeaseId, PodName};

/// What the ledger needs to know about a function, beyond what routers do.
#[derive(Clone, Default)]
pub(crate) struct FunctionSettings {
    pub environment: Option<Key>,
    pub policies: Policies,
    /// The current target of its provisioned concurrency.
    pub provisioned: usize,
}

pub(crate) struct Ledger {
    functions: BTreeMap<Key, Function>,
    /// When each function must next be evaluated, even if no event comes for it.
    deadlines: BTreeSet<(Instant, Key)>,
    last_heartbeat_check: Instant,
    /// `Some` after a fail-over, until the routers have reconnected.
    recovery: Option<Recovery>,
    unstored_routers: UnstoredRouters,
    pod_counts: PodCounts,
    cx: Context,
}

impl Ledger {
    pub fn new(now: Instant) -> Self {
        Self {
            functions: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            last_heartbeat_check: now,
            recovery: None,
            unstored_routers: UnstoredRouters::default(),
            pod_counts: PodCounts::default(),
            cx: Context::new(now),
        }
    }

    /// Must be called before any function is set.
    pub fn set_pod_limits(&mut self, limits: PodLimits) {
        self.pod_counts.limits = limits;
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.cx.commands)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(at, _)| *at).into_iter().chain(self.next_heartbeat_check()).min()
    }

    pub fn tick(&mut self, now: Instant) {
        self.check_heartbeats(now);
        self.end_recovery_if_due(now);
        let due: Vec<_> = self.deadlines.iter().take_while(|(at, _)| *at <= now).cloned().collect();
        for (_, key) in due {
            self.update(now, &key, |_, _| ());
        }
    }

    pub fn set_function(&mut self, now: Instant, config: Arc<FunctionConfig>, settings: FunctionSettings) {
        let key = config.meta.key().clone();
        let function = self.functions.entry(key.clone()).or_insert_with(|| Function::new(config.clone()));
        self.pod_counts.set(&key, &function.groups, 0);
        function.groups = self.pod_counts.groups_of(&key, settings.environment.as_ref());
        function.state.policies = settings.policies;
        function.state.provisioned = settings.provisioned;
        self.update(now, &key, |function, cx| function.set_config(cx, config));
    }

    /// Changes the target of a function's provisioned concurrency, as when a window opens or closes.
    pub fn set_provisioned(&mut self, now: Instant, key: &Key, pods: usize) {
        self.update(now, key, |function, _| function.state.provisioned = pods);
    }

    pub fn remove_function(&mut self, now: Instant, key: &Key) {
        self.update(now, key, Function::delete);
    }

    /// Queues a request for a slot. The grant, or a later refusal, comes as a [`Command::Lease`].
    pub fn acquire(&mut self, now: Instant, acquire: Acquire, peer: Option<SocketAddr>) -> Result<LeaseId, Error> {
        let key = acquire.function.key().clone();
        let id = match &acquire.router_lease {
            Some((session, _)) if !self.cx.is_open(session) => return Err(Error::StaleSession),
            Some((session, number)) => LeaseId::of(&session.router, *number),
            None => LeaseId { router: None, number: self.cx.next_serial() },
        };
        if self.cx.function_of_lease.contains_key(&id) {
            return Err(Error::Invalid(format!("ticket {} is already in use", id.number)));
        }
        let trace = acquire.trace.map(|parent| parent.trace_id);
        let waiter =
            Waiter { id: id.clone(), function: acquire.function, peer, since: now, trace, sticky: acquire.sticky };
        let queued = self.update(now, &key, |function, cx| function.state.enqueue(cx, waiter));
        queued.unwrap_or_else(|| Err(Error::no_function(&key))).map(|()| id)
    }

    /// Frees a slot whose last request ended `idle` ago, or withdraws a waiter. Releasing twice does nothing.
    pub fn release(&mut self, now: Instant, id: &LeaseId, idle: Duration) {
        if let Some(key) = self.cx.function_of_lease.get(id).cloned() {
            self.update(now, &key, |function, cx| function.release(cx, id, idle));
        }
    }

    /// Handles a lease's stream that ended without a release.
    pub fn stream_ended(&mut self, now: Instant, id: &LeaseId) {
        let lease = self.cx.function_of_lease.get(id).and_then(|key| self.functions.get(key)?.state.leases.get(id));
        match (&id.router, lease) {
            // The lease has moved to the router's control stream, so its own stream was expected to end.
            (Some(_), Some(lease)) if !lease.has_stream => {}
            // A request may still be running on the slot. Make the router reconnect and list what it holds.
            (Some(router), Some(_)) => self.end_session(now, router),
            _ => self.release(now, id, Duration::ZERO),
        }
    }

    /// The start has claimed a pod or is creating one, so from now on it is finished even if nobody waits for it.
    pub fn start_took_pod(&mut self, key: &Key, start: StartId) {
        if let Some(Function { scaler: Scaler::Pooled(scaler), .. }) = self.functions.get_mut(key) {
            scaler.starts.mark_has_pod(start);
        }
    }

    /// Adds the pod that a start produced. If the start was cancelled meanwhile, the pod is retired instead.
    pub fn pod_started(&mut self, now: Instant, key: &Key, start: StartId, pod: PodName, endpoint: Endpoint) {
        let is_added = self.update(now, key, |function, cx| match &mut function.scaler {
            Scaler::Pooled(scaler) => scaler.add_pod(&mut function.state, cx, start, pod.clone(), endpoint),
            Scaler::Replicated(_) => false,
        });
        if is_added != Some(true) {
            let reason = RetireReason::Changed;
            self.cx.commands.push(Command::Retire { function: key.clone(), pod, grace: SHORT_GRACE, reason });
        }
    }

    pub fn start_failed(&mut self, now: Instant, key: &Key, start: StartId, error: StartError) {
        self.update(now, key, |function, cx| {
            if let Scaler::Pooled(scaler) = &mut function.scaler {
                scaler.start_failed(cx, start, error);
            }
        });
    }

    /// Adds a replica of `config`. Returns false if it is already serving, or the function has changed since.
    pub fn replica_ready(&mut self, now: Instant, config: &FunctionConfig, pod: PodName, endpoint: Endpoint) -> bool {
        let is_added = self.update(now, config.meta.key(), |Function { state, scaler, .. }, cx| match scaler {
            Scaler::Replicated(scaler) if state.is_at(config) => scaler.add_replica(state, cx, pod, endpoint),
            _ => false,
        });
        is_added == Some(true)
    }

    pub fn replicas_failed(&mut self, now: Instant, config: &FunctionConfig, error: StartError) {
        self.update(now, config.meta.key(), |Function { state, scaler, .. }, cx| match scaler {
            Scaler::Replicated(scaler) if state.is_at(config) => scaler.replicas_failed(state, cx, error),
            _ => {}
        });
    }

    /// Stops granting the pod, recalls its leases, and retires it when they have ended.
    pub fn drain(&mut self, now: Instant, key: &Key, pod: &PodName, reason: RetireReason) {
        self.update(now, key, |function, cx| function.state.drain(cx, pod, reason));
    }

    /// Gives the pod a grace period long enough for a request, because its holder releases slots that are still in use.
    pub fn extend_grace_period(&mut self, key: &Key, pod: &PodName) {
        if let Some(pod) = self.functions.get_mut(key).and_then(|function| function.state.pods.get_mut(pod)) {
            pod.extend_grace_period();
        }
    }

    /// Starts pods until the function has `pods` of them, or a start fails. Returns the number that it aims for, which
    /// is at most the function's `concurrency`. A replicated function is only woken, so there the number is one.
    pub fn warm(&mut self, now: Instant, key: &Key, pods: usize) -> Result<usize, Error> {
        self.update(now, key, |function, cx| function.warm(cx, pods)).flatten().ok_or_else(|| Error::no_function(key))
    }

    pub fn is_warming(&self, key: &Key) -> bool {
        self.functions.get(key).is_some_and(Function::is_warming)
    }

    /// Why the function was last denied a pod, if that cause still holds.
    pub fn last_refusal(&self, key: &Key) -> Option<Error> {
        self.functions.get(key)?.last_refusal.clone()
    }

    /// Changes one function, and then lets its scaler react. Every grant, start and idle timeout is decided here.
    /// Returns `None` if there is no such function.
    fn update<T>(
        &mut self,
        now: Instant,
        key: &Key,
        change: impl FnOnce(&mut Function, &mut Context) -> T,
    ) -> Option<T> {
        let function = self.functions.get_mut(key)?;
        self.cx.now = now;
        let result = change(function, &mut self.cx);
        let (max_pods, obstacle) = match self.pod_counts.allowance(key, &function.groups) {
            _ if self.cx.is_term_expired => (0, Some(Obstacle::TermExpired)),
            Some((pods, group)) => (pods, Some(Obstacle::Full(group))),
            None => (usize::MAX, None),
        };
        function.state.max_pods = max_pods;
        let deadline = function.evaluate(&mut self.cx);
        let obstacle = obstacle.filter(|_| function.pod_count() >= max_pods);
        let evict_from = function.handle_obstacle(&mut self.cx, obstacle);
        self.pod_counts.set(key, &function.groups, function.pod_count());

        let is_gone = function.state.is_deleted && function.state.pods.is_empty();
        let deadline = deadline.into_iter().chain(function.blocked.as_ref().and_then(Blocked::deadline)).min();
        let deadline = deadline.filter(|_| !is_gone);
        let previous = std::mem::replace(&mut function.deadline, deadline);
        if previous != deadline {
            if let Some(at) = previous {
                self.deadlines.remove(&(at, key.clone()));
            }
            self.deadlines.extend(deadline.map(|at| (at, key.clone())));
        }
        if is_gone {
            self.functions.remove(key);
        }
        if let Some(group) = evict_from {
            self.evict_from(now, &group, key);
        }
        Some(result)
    }
}
