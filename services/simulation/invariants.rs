//! Checks the invariants against what pods and callers see. The ledger is read only at the end, to find leaks.
//!
//! Each failure message begins with the name of its invariant, as `docs/` lists them.

use std::time::{Duration, Instant};

use super::{
    executor::{Executor, index_of},
    plan::{FUNCTIONS, LONGEST_START, QUEUE_TIMEOUT, USUAL_DELAY_MILLIS},
    pods::Pod,
    router::{Lease, Request, Stage},
    sticky,
    world::{World, millis},
};
use crate::{
    contract::{FunctionConfig, FunctionKind, LeaseEvent, LeaseId, LeaseNumber, PodName, RouterId},
    router::InvocationError,
    testing::key,
};

/// How long a router may go on reusing a lease that another router is waiting for.
const MAX_TURN: Duration = Duration::from_millis(25);
/// Routers answer at different moments, so requests this close count as simultaneous.
const SIMULTANEOUS_WITHIN: Duration = Duration::from_millis(8 * USUAL_DELAY_MILLIS);

impl World {
    pub fn observe_lease_event(&mut self, executor: usize, id: &LeaseId, event: &LeaseEvent) {
        match event {
            LeaseEvent::Granted(grant) => {
                let pod = self.pods.get_mut(&grant.pod).unwrap();
                // An executor in an expired term does not learn of deletions, and any learns late of a replica's.
                let may_not_know = pod.is_replica() || !self.executors[executor].is_leading();
                assert!(!pod.is_retired || may_not_know, "safe: {} is granted after it was retired", grant.pod);
                assert_eq!(grant.shared, pod.is_replica(), "exact: {} gets the wrong kind of lease", grant.pod);
                pod.leases.push(id.clone());
            }
            LeaseEvent::Recalled => self.mark_pods_that_may_drain(|lease| lease == id),
            _ => {}
        }
    }

    pub fn mark_pods_of(&mut self, router: &RouterId) {
        self.mark_pods_that_may_drain(|lease| lease.router.as_ref() == Some(router));
    }

    pub fn mark_pods_that_may_drain(&mut self, which: impl Fn(&LeaseId) -> bool) {
        self.pods
            .values_mut()
            .filter(|pod| pod.is_running())
            .for_each(|pod| pod.may_be_draining |= pod.leases.iter().any(&which));
    }

    pub fn check_arrival(&self, name: &PodName, request: usize) {
        let pod = &self.pods[name];
        let Request { function, has_run, .. } = self.requests[request];
        let limits = pod.config.limits.kind.pool_limits();
        assert_eq!(index_of(pod.config.meta.key()), function, "a request reaches another function");
        assert!(!has_run, "at most once: request {request} runs again");
        // A new executor does not know that a pod was draining because a request timed out, so those do not count.
        let counts = |end: &&_| self.executors.len() == 1 || **end > self.now;
        let running = pod.running.values().filter(counts).count();
        assert!(running < limits.requests_per_pod.get() as usize, "exact: pod {name} gets a request too many");
        assert!(!limits.once_only || pod.history.is_empty(), "exact: once-only {name} is used again");
        assert!(!pod.is_retired || pod.may_be_draining, "safe: a connected router uses the retired {name}");
    }

    pub fn check_retirement(&self, name: &PodName, grace: Duration) {
        let cut = self.pods[name].running.iter().find(|(_, end)| **end > self.now + grace);
        assert_eq!(cut, None, "safe: {name} is removed under a request");
    }

    pub fn check_start(&self, executor: usize, config: &FunctionConfig, is_for_a_waiter: bool) {
        assert_eq!(self.leader(), Some(executor), "exact: an expired term starts a pod");
        self.check_pod_limit(executor);
        let function = index_of(config.meta.key());
        let limits = config.limits.kind.pool_limits();
        let is_healthy =
            |pod: &&Pod| pod.is_running() && !pod.may_be_draining && pod.config.revision == config.revision;
        let pods = || self.pods.values().filter(is_healthy);
        let starting =
            self.executors[executor].starts.values().filter(|start| start.revision == config.revision).count();
        assert!(
            pods().count() + starting < limits.concurrency.get() as usize,
            "exact: function {function} gets a pod too many"
        );

        if self.is_fault_free && is_for_a_waiter {
            let unspent = pods().filter(|pod| !limits.once_only || pod.leases.is_empty()).count();
            let supply = (unspent + starting) * limits.requests_per_pod.get() as usize;
            let is_recent =
                |request: &&Request| !matches!(request.stage, Stage::Over(at) if self.now - at > SIMULTANEOUS_WITHIN);
            let demand = self.requests.iter().filter(|request| request.function == function).filter(is_recent).count();
            assert!(demand > supply, "reuse first: a pod is started for {demand} requests, with {supply} slots");
        }
    }

    /// Starts of replaced code are left out, as they are for `concurrency`.
    fn check_pod_limit(&self, executor: usize) {
        let Executor { routes, starts, .. } = &self.executors[executor];
        let is_current =
            |config: &FunctionConfig| routes.iter().flatten().any(|route| route.revision == config.revision);
        let pods = self.pods.values().filter(|pod| pod.is_running() && !pod.may_be_draining && !pod.is_replica());
        let count = pods.map(|pod| &pod.config).chain(starts.values()).filter(|config| is_current(config)).count();
        assert!(self.pod_limit.is_none_or(|limit| count < limit), "exact: namespace default gets a pod too many");
    }

    /// Called when a router gives a request a lease.
    pub fn check_lease_use(&mut self, request: usize, number: LeaseNumber) {
        let Request { router, function, generation, .. } = self.requests[request];
        let now = self.now;
        let state = self.function(router, function);
        let lease = state.leases.get_mut(&number).unwrap();
        let (grant, granted_at) = lease.grant.as_ref().unwrap();
        assert!(Some(grant.function.generation()) >= generation, "fresh: a request runs old code");
        assert!(lease.requests == 0 || grant.shared, "exact: lease {number} has two requests");
        assert!(
            grant.shared || state.leases_owed == 0 || !lease.was_used || now - *granted_at < MAX_TURN,
            "fair: a router overstays its turn"
        );
        lease.requests += 1;
        lease.was_used = true;
        let pod = grant.pod.clone();
        self.check_pod_of_key(request, &pod);
    }

    pub fn check_new_waiter(&mut self, router: usize, function: usize) {
        let is_fault_free = self.is_fault_free;
        let has_room =
            |lease: &Lease| lease.grant.as_ref().is_some_and(|(grant, _)| grant.shared || lease.requests == 0);
        let is_idle = self.function(router, function).leases.values().any(has_room);
        assert!(!(is_fault_free && is_idle), "fair: a request waits beside an idle lease");
    }

    pub fn check_wait_times(&mut self, router: usize, function: usize) {
        // Each start that it waits for, and each pause of the executor's, may add to the queue's own timeout.
        let limit = QUEUE_TIMEOUT + if self.is_fault_free { LONGEST_START * 4 } else { millis(90_000) };
        for request in self.routers[router].functions[function].iter().flat_map(|function| function.waiters.values()) {
            assert!(self.now - self.requests[*request].waiting_since <= limit, "bounded: request {request} waits on");
        }
    }

    /// Below its `concurrency`, a function whose queue stands still gets another pod, whatever the start policy
    /// expected.
    pub fn check_progress(&self, router: usize, function: usize) {
        let Some(waiters) = self.routers[router].functions[function].as_ref().map(|it| &it.waiters) else { return };
        let Some(oldest) = waiters.values().next().filter(|_| self.is_fault_free) else { return };
        let Some(FunctionKind::Pooled(limits)) = self.catalog[function].config.as_ref().map(|it| it.limits.kind) else {
            return;
        };
        // Retired pods count too, since a once-only pod is retired as soon as it has answered.
        let pods = self.pods.values().filter(|pod| index_of(pod.config.meta.key()) == function);
        let Request { key, waiting_since, .. } = self.requests[*oldest];
        let takes_any_pod_since = waiting_since + key.map_or(Duration::ZERO, |_| sticky::LONGEST_WAIT);
        let last_progress = pods.clone().map(|pod| pod.last_progress).fold(takes_any_pod_since, Instant::max);
        let is_starting = self.executors[0].starts.values().any(|start| index_of(start.meta.key()) == function);
        let running = pods.filter(|pod| pod.is_running()).count();
        let has_room = running < limits.concurrency.get() as usize && !is_starting;
        let limit = self.longest_start.max(millis(20)) * 3 / 2 + millis(100);
        assert!(
            !has_room || self.now - last_progress <= limit,
            "bounded: the queue of function {function} stands still"
        );
    }

    pub fn check_refusal(&self, request: usize, refusal: &InvocationError) {
        let is_overdue = self.now - self.requests[request].waiting_since >= QUEUE_TIMEOUT;
        let is_timeout = matches!(refusal, InvocationError::QueueTimeout | InvocationError::NoExecutor);
        assert!(if is_timeout { is_overdue } else { !self.is_fault_free }, "request {request} is refused: {refusal}");
        if self.is_fault_free {
            // Only a queue that really is that long may time out.
            let Request { function, waiting_since, .. } = self.requests[request];
            let is_since =
                |it: &&Request| !matches!(it.stage, Stage::Over(at) if at < waiting_since + QUEUE_TIMEOUT / 2);
            let progressed = self.requests.iter().filter(|it| it.function == function && it.has_run).filter(is_since);
            assert!(progressed.count() > 0, "fair: request {request} timed out while its function stood idle");
        }
    }

    /// Names something that should be gone once the requests have ended, if there is any.
    pub fn leftover(&self) -> Option<String> {
        let Some(Executor { ledger: Some(ledger), frozen_until, .. }) = self.leader().map(|it| &self.executors[it])
        else {
            return Some("no leader".into());
        };
        if let Some(request) = self.requests.iter().position(|request| !matches!(request.stage, Stage::Over(_))) {
            return Some(format!("request {request} has no answer"));
        }
        for router in &self.routers {
            let is_done = router.functions.iter().flatten().all(|it| it.slots.is_at_rest() && it.leases.is_empty());
            if !is_done || router.frozen_until >= self.now || *frozen_until >= self.now {
                return Some(format!("{} is not at rest", router.id));
            }
        }
        FUNCTIONS.iter().zip(&self.catalog).find_map(|(name, entry)| {
            let pods =
                self.pods.values().filter(|pod| !pod.is_dead && *pod.config.meta.key() == key(name)).count() as u32;
            let retained = entry.config.as_ref().map_or(0, |config| config.limits.kind.pool_limits().retain_pods);
            let provisioned = entry.config.as_ref().map_or(0, |config| match config.limits.kind {
                FunctionKind::Pooled(limits) => limits.concurrency.get().min(entry.settings.provisioned as u32),
                FunctionKind::Replicated { .. } => 0,
            });
            let is_broken = entry.config.as_ref().is_some_and(|config| self.is_broken(config));
            let has_its_pods = pods >= provisioned || is_broken || self.pod_limit.is_some();
            let recorded = ledger
                .function(&key(name))
                .map(|it| [it.pods, it.starting_pods, it.draining_pods, it.leases, it.waiters]);
            let is_clean =
                has_its_pods && pods <= retained.max(provisioned) && recorded.unwrap_or_default() == [pods, 0, 0, 0, 0];
            (!is_clean).then(|| format!("{name} has {pods} pods, and the ledger says {recorded:?}"))
        })
    }
}
