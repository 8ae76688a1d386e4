//! The pods, leases and waiters of one function, and the operations on them that both kinds of function share.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    command::{Command, RetireReason, StartReason},
    context::Context,
    demand::RouterDemands,
    pod::{Lease, Phase, Pod},
    queue::{Queue, Waiter},
    sticky_queue::StickyQueue,
};
use crate::contract::{
    Error, FunctionConfig, FunctionKind, Grant, Key, LeaseEvent, LeaseId, LeaseState, MAX_WAITERS, PodName, ToRouter,
};
use crate::executor::policy::Policies;

pub(super) struct FunctionState {
    pub config: Arc<FunctionConfig>,
    pub policies: Policies,
    /// The target of its provisioned concurrency.
    pub provisioned: usize,
    /// Whether this executor has granted a lease on it, or heard of a request.
    pub has_been_called: bool,
    /// Set when a pod is evicted, until the scaler has taken note.
    pub was_evicted: bool,
    /// The same, when a pod fails.
    pub has_lost_pod: bool,
    /// A deleted function stays in the ledger until its pods have drained.
    pub is_deleted: bool,
    /// It has adopted pods whose leases are not all known yet, so nothing is granted, started or retired.
    pub is_recovering: bool,
    /// The most pods that it may start up to, whatever its `concurrency`. See `pod_limits` and `expired_term`.
    pub max_pods: usize,
    pub pods: BTreeMap<PodName, Pod>,
    pub leases: BTreeMap<LeaseId, Lease>,
    pub queue: Queue,
    pub sticky: StickyQueue,
    pub routers: RouterDemands,
    /// The reason to give for the next start, if the function has no pod by then.
    pub next_start_reason: StartReason,
    pub requests: u64,
    pub cold_starts: u64,
    pub recalls: u64,
    pub pod_limit_refusals: u64,
}

impl FunctionState {
    pub fn new(config: Arc<FunctionConfig>) -> Self {
        Self {
            config,
            policies: Policies::default(),
            provisioned: 0,
            has_been_called: false,
            was_evicted: false,
            has_lost_pod: false,
            is_deleted: false,
            is_recovering: false,
            max_pods: usize::MAX,
            pods: BTreeMap::new(),
            leases: BTreeMap::new(),
            queue: Queue::default(),
            sticky: StickyQueue::default(),
            routers: RouterDemands::default(),
            next_start_reason: StartReason::FirstCall,
            requests: 0,
            cold_starts: 0,
            recalls: 0,
            pod_limit_refusals: 0,
        }
    }

    pub fn key(&self) -> &Key {
        self.config.meta.key()
    }

    /// Whether `config` is still the function's current revision.
    pub fn is_at(&self, config: &FunctionConfig) -> bool {
        !self.is_deleted && self.config.revision == config.revision
    }

    /// How many pods it has even if nobody calls it.
    pub fn provisioned_pods(&self) -> usize {
        let concurrency = self.config.limits.kind.pool_limits().concurrency.get() as usize;
        if self.is_deleted { 0 } else { self.provisioned.min(concurrency) }
    }

    pub fn serving_pods(&self) -> usize {
        self.pods.values().filter(|pod| pod.is_serving()).count()
    }

    /// The pods that are not draining: those that serve, and once-only pods that are running their request.
    pub fn active_pods(&self) -> usize {
        self.pods.values().filter(|pod| !pod.is_draining()).count()
    }

    /// When the pod's last request ended, or `None` if one may be running.
    pub fn idle_since(&self, cx: &Context, pod: &Pod) -> Option<Instant> {
        pod.leases.iter().try_fold(pod.last_used, |latest, id| match self.leases.get(id)?.state(cx, id) {
            (LeaseState::Idle, since) => Some(latest.max(since)),
            _ => None,
        })
    }

    pub fn enqueue(&mut self, cx: &mut Context, waiter: Waiter) -> Result<(), Error> {
        if self.is_deleted {
            return Err(Error::no_function(self.key()));
        } else if !waiter.function.same_spec(&self.config.meta) {
            return Err(Error::Stale(Box::new(self.config.meta.clone())));
        } else if cx.is_term_expired && waiter.id.router.is_none() {
            return Err(Error::Standby(None));
        } else if self.queue.len() + self.sticky.len() >= MAX_WAITERS {
            return Err(Error::QueueFull);
        }
        cx.function_of_lease.insert(waiter.id.clone(), self.key().clone());
        self.add_waiter(waiter);
        Ok(())
    }

    pub fn refuse_waiters(&mut self, cx: &mut Context, error: &Error) {
        self.end_sticky_waits(|_| true);
        while let Some(waiter) = self.queue.pop() {
            self.routers.remove_waiter(&waiter.id);
            cx.function_of_lease.remove(&waiter.id);
            cx.commands.push(Command::Lease(waiter.id, LeaseEvent::Ended(Err(error.clone()))));
        }
    }

    /// Gives a slot on the pod to a waiter that has been taken from the queue.
    pub fn grant(&mut self, cx: &mut Context, Waiter { id, function, peer, trace, since, .. }: Waiter, name: PodName) {
        let Some(pod) = self.pods.get_mut(&name) else { return };
        let config = pod.old_revision().map_or(&self.config, |old| &old.config);
        let grant = Grant {
            lease_id: id.to_string(),
            address: pod.endpoint.address,
            fetcher: pod.endpoint.fetcher.clone(),
            pod: name.clone(),
            revision: config.revision.clone(),
            function: config.meta.clone(),
            once: matches!(config.limits.kind, FunctionKind::Pooled(limits) if limits.once_only),
            shared: matches!(config.limits.kind, FunctionKind::Replicated { .. }),
            cold_start: !pod.was_granted,
            start: pod.start_awaited_since(since),
        };
        pod.was_granted = true;
        self.has_been_called = true;
        if grant.once && pod.is_serving() {
            pod.phase = Phase::Spent;
            self.next_start_reason = StartReason::OnceOnly;
        }
        self.routers.remove_waiter(&id);
        // A router reports its own count, since it sends many requests on one lease.
        self.requests += u64::from(id.router.is_none());
        self.insert_lease(cx, id.clone(), Lease { peer, trace, ..Lease::new(name, function, cx.now) });
        cx.commands.push(Command::Lease(id, LeaseEvent::Granted(Arc::new(grant))));
    }

    /// Does nothing if the lease's pod is unknown.
    pub fn insert_lease(&mut self, cx: &mut Context, id: LeaseId, lease: Lease) {
        let Some(pod) = self.pods.get_mut(&lease.pod) else { return };
        pod.leases.insert(id.clone());
        if pod.is_serving() {
            self.routers.add_lease(&id);
        }
        cx.function_of_lease.insert(id.clone(), self.key().clone());
        self.leases.insert(id, lease);
    }

    /// Ends a lease whose last request ended `idle` ago, or removes a waiter.
    pub fn release(&mut self, cx: &mut Context, id: &LeaseId, idle: Duration) {
        if self.queue.remove(id).or_else(|| self.sticky.remove(id)).is_some() {
            self.routers.remove_waiter(id);
        } else if let Some(lease) = self.leases.remove(id) {
            self.routers.remove_lease(id);
            if let Some(pod) = self.pods.get_mut(&lease.pod) {
                pod.leases.remove(id);
                pod.last_used = cx.now.checked_sub(idle).map_or(pod.last_used, |at| at.max(pod.last_used));
            }
        } else {
            return;
        }
        cx.function_of_lease.remove(id);
        cx.commands.push(Command::Lease(id.clone(), LeaseEvent::Ended(Ok(()))));
    }

    /// Asks the holder to release the lease as soon as its request, if any, has ended.
    pub fn recall(&mut self, cx: &mut Context, id: &LeaseId) {
        self.routers.remove_lease(id);
        match &id.router {
            // The pod cannot be deleted now. Its router keeps the lease, or a new leader would take the slot for free.
            Some(_) if cx.is_term_expired && self.leases.get(id).is_some_and(|lease| lease.has_timed_out) => {}
            Some(router) if self.leases.get(id).is_none_or(|lease| !lease.has_stream) => {
                cx.send_control(router, ToRouter::Recalled { function: self.key().clone(), number: id.number });
            }
            _ => cx.commands.push(Command::Lease(id.clone(), LeaseEvent::Recalled)),
        }
    }

    /// Stops granting the pod and recalls its leases. A pod that is already draining keeps its first reason.
    pub fn drain(&mut self, cx: &mut Context, name: &PodName, reason: RetireReason) {
        let Some(pod) = self.pods.get_mut(name).filter(|pod| !matches!(pod.phase, Phase::Draining(_))) else { return };
        self.next_start_reason = reason.next_start_reason();
        self.has_lost_pod |= reason.is_failure();
        self.was_evicted |= self.next_start_reason == StartReason::Evicted;
        pod.phase = Phase::Draining(reason);
        self.recalls += pod.leases.len() as u64;
        for id in pod.leases.clone() {
            self.recall(cx, &id);
        }
    }

    pub fn drain_matching(&mut self, cx: &mut Context, reason: &RetireReason, matches: impl Fn(&Pod) -> bool) {
        let names: Vec<_> = self.pods.iter().filter(|(_, pod)| matches(pod)).map(|(name, _)| name.clone()).collect();
        for name in names {
            self.drain(cx, &name, reason.clone());
        }
    }

    /// Retires every pod that no longer serves and has no lease left.
    pub fn retire_drained_pods(&mut self, cx: &mut Context) {
        for (name, pod) in self.pods.extract_if(.., |_, pod| !pod.is_serving() && pod.leases.is_empty()) {
            let reason = match pod.phase {
                Phase::Draining(reason) => reason,
                Phase::Outdated(_) => RetireReason::Changed,
                Phase::Serving | Phase::Spent => RetireReason::OnceOnly,
            };
            let function = self.config.meta.key().clone();
            cx.commands.push(Command::Retire { function, pod: name, grace: pod.grace, reason });
        }
    }
}
