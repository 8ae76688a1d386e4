//! One function's pods, leases and waiters.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Command, Desk, RetireReason,
    demand::Holders,
    outdated::OutdatedStart,
    pod::{Lease, Pod, PodState},
    queue::{Queue, Waiter},
    replicas::Replicas,
    supply::Supply,
};
use crate::contract::{Error, FunctionRoute, Grant, Key, LeaseEvent, LeaseId, MAX_WAITERS, PodName, ToRouter};

pub(super) struct Account {
    pub route: Arc<FunctionRoute>,
    /// The function is deleted, and the account stays only until its pods have drained.
    pub closed: bool,
    /// It has adopted pods whose leases are not all known yet, so nothing is lent, started or retired.
    pub is_recovering: bool,
    pub pods: BTreeMap<PodName, Pod>,
    pub leases: BTreeMap<LeaseId, Lease>,
    pub queue: Queue,
    pub holders: Holders,
    pub supply: Supply,
    pub outdated_start: Option<OutdatedStart>,
    /// The last place in the queue when the revision last changed.
    pub place_at_last_change: u64,
    pub replicas: Replicas,
    pub alarm: Option<Instant>,
    pub requests: u64,
    pub cold_starts: u64,
    pub recalls: u64,
}

impl Account {
    pub fn new(route: Arc<FunctionRoute>) -> Self {
        Self {
            route,
            closed: false,
            is_recovering: false,
            pods: BTreeMap::new(),
            leases: BTreeMap::new(),
            queue: Queue::default(),
            holders: Holders::default(),
            supply: Supply::default(),
            outdated_start: None,
            place_at_last_change: 0,
            replicas: Replicas::default(),
            alarm: None,
            requests: 0,
            cold_starts: 0,
            recalls: 0,
        }
    }

    pub fn key(&self) -> &Key {
        self.route.meta.key()
    }

    pub fn is_finished(&self) -> bool {
        self.closed && self.pods.is_empty()
    }

    pub fn slots_per_pod(&self) -> usize {
        self.route.limits.requests_per_pod.get() as usize
    }

    /// Waiters keep their place.
    pub fn set_route(&mut self, desk: &mut Desk, route: Arc<FunctionRoute>) {
        if route.revision != self.route.revision {
            if route.limits.is_replicated {
                self.discard_outdated(desk, &RetireReason::Changed);
            } else {
                self.keep_one_start();
            }
            self.discard_pods(desk, &RetireReason::Changed);
        }
        self.route = route;
        self.closed = false;
    }

    pub fn close(&mut self, desk: &mut Desk) {
        self.closed = true;
        self.discard_outdated(desk, &RetireReason::Deleted);
        self.discard_pods(desk, &RetireReason::Deleted);
        self.refuse_waiters(desk, &Error::no_function(self.key()));
    }

    fn discard_pods(&mut self, desk: &mut Desk, reason: &RetireReason) {
        self.supply.start_over(desk);
        self.replicas = Replicas::default();
        let staying = self.pods.iter().filter(|(_, pod)| !pod.is_draining());
        for pod in staying.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.drain(desk, &pod, reason.clone());
        }
    }

    pub fn enqueue(&mut self, desk: &mut Desk, waiter: Waiter) -> Result<(), Error> {
        if self.closed {
            return Err(Error::no_function(self.key()));
        } else if !waiter.function.same_spec(&self.route.meta) {
            return Err(Error::Stale(Box::new(self.route.meta.clone())));
        } else if self.queue.len() >= MAX_WAITERS {
            return Err(Error::QueueFull);
        }
        desk.index.insert(waiter.id.clone(), self.key().clone());
        self.holders.waiter_came(&waiter.id);
        self.queue.push(waiter);
        Ok(())
    }

    pub fn refuse_waiters(&mut self, desk: &mut Desk, error: &Error) {
        while let Some(waiter) = self.queue.pop() {
            self.holders.waiter_left(&waiter.id);
            desk.index.remove(&waiter.id);
            desk.commands.push(Command::Lease(waiter.id, LeaseEvent::Ended(Err(error.clone()))));
        }
    }

    /// Ends a lease whose last request was `idle` ago, or a wait.
    pub fn end(&mut self, desk: &mut Desk, id: &LeaseId, idle: Duration) {
        if self.queue.remove(id).is_some() {
            self.holders.waiter_left(id);
        } else if let Some(lease) = self.leases.remove(id) {
            self.holders.lease_ended(id);
            if let Some(pod) = self.pods.get_mut(&lease.pod) {
                pod.leases.remove(id);
                pod.last_used = desk.now.checked_sub(idle).map_or(pod.last_used, |at| at.max(pod.last_used));
            }
        } else {
            return;
        }
        desk.index.remove(id);
        desk.commands.push(Command::Lease(id.clone(), LeaseEvent::Ended(Ok(()))));
    }

    pub fn drain(&mut self, desk: &mut Desk, name: &PodName, reason: RetireReason) {
        let Some(pod) = self.pods.get_mut(name).filter(|pod| !matches!(pod.state, PodState::Draining(_))) else {
            return;
        };
        self.supply.next_reason = reason.sequel();
        pod.state = PodState::Draining(reason);
        self.recalls += pod.leases.len() as u64;
        for id in pod.leases.clone() {
            self.recall(desk, &id);
        }
    }

    pub fn recall(&mut self, desk: &mut Desk, id: &LeaseId) {
        self.holders.lease_ended(id);
        match &id.router {
            Some(router) if self.leases.get(id).is_none_or(|lease| !lease.has_stream) => {
                desk.tell(router, ToRouter::Recalled { function: self.key().clone(), ticket: id.ticket });
            }
            _ => desk.commands.push(Command::Lease(id.clone(), LeaseEvent::Recalled)),
        }
    }

    /// Does all that the account's state calls for, and says when to look again.
    pub fn settle(&mut self, desk: &mut Desk) -> Option<Instant> {
        if self.is_recovering {
            return None;
        } else if self.is_replicated() {
            return self.settle_replicas(desk);
        }
        // Waiters come first, so that a slot which is wanted is never reaped.
        self.serve_waiters(desk);
        self.serve_earlier_waiters(desk);
        let next_reaping = self.retire_pods(desk);
        self.cancel_surplus_starts(desk);
        self.warm_pods(desk);
        let next_start = self.start_pods(desk);
        self.tell_holders(desk);
        next_reaping.into_iter().chain(next_start).min()
    }

    fn serve_waiters(&mut self, desk: &mut Desk) {
        while !self.queue.is_empty()
            && let Some(pod) = self.best_free_pod()
            && let Some(waiter) = self.queue.pop()
        {
            self.grant(desk, waiter, pod);
        }
    }

    /// The fullest, then the most recently used, so that surplus pods go idle.
    fn best_free_pod(&self) -> Option<PodName> {
        let free = self.pods.iter().filter(|(_, pod)| pod.is_serving() && pod.leases.len() < self.slots_per_pod());
        free.max_by_key(|(_, pod)| (pod.leases.len(), pod.last_used)).map(|(name, _)| name.clone())
    }

    pub fn grant(&mut self, desk: &mut Desk, Waiter { id, function, peer, trace, .. }: Waiter, name: PodName) {
        let Some(pod) = self.pods.get_mut(&name) else { return };
        let route = pod.outdated().map_or(&self.route, |code| &code.route);
        let once = route.limits.once_only;
        let grant = Grant {
            lease_id: id.to_string(),
            address: pod.endpoint.address,
            witness: pod.endpoint.witness.clone(),
            pod: name.clone(),
            revision: route.revision.clone(),
            function: route.meta.clone(),
            once,
            shared: route.limits.is_replicated,
            cold_start: !std::mem::replace(&mut pod.was_lent, true),
        };
        if once && pod.is_serving() {
            pod.state = PodState::Spent;
            self.supply.next_reason = RetireReason::OnceOnly.sequel();
        }
        self.holders.waiter_left(&id);
        self.requests += u64::from(id.router.is_none());
        let lease =
            Lease { pod: name, function, peer, has_stream: true, busy: true, since: desk.now, requests: 0, trace };
        self.book(desk, id.clone(), lease);
        desk.commands.push(Command::Lease(id, LeaseEvent::Granted(Arc::new(grant))));
    }

    pub fn book(&mut self, desk: &mut Desk, id: LeaseId, lease: Lease) {
        let Some(pod) = self.pods.get_mut(&lease.pod) else { return };
        pod.leases.insert(id.clone());
        if pod.is_serving() {
            self.holders.lease_began(&id);
        }
        desk.index.insert(id.clone(), self.key().clone());
        self.leases.insert(id, lease);
    }

    /// Retires the pods that are done, and says when the next will have been idle for long enough.
    fn retire_pods(&mut self, desk: &mut Desk) -> Option<Instant> {
        let limits = self.route.limits;
        let mut idle: Vec<_> = (self.pods.iter().filter(|(_, pod)| pod.is_serving() && pod.leases.is_empty()))
            .map(|(name, pod)| (pod.last_used + limits.idle_timeout, name.clone()))
            .collect();
        idle.sort_unstable();
        // Pods that were reaped as fast as they came would never add up to those that are being warmed.
        let spared = (limits.retain_pods as usize).max(self.supply.pods_to_warm);
        idle.truncate(self.serving_pods().saturating_sub(spared));
        let due = idle.partition_point(|(at, _)| *at <= desk.now);
        for (_, name) in &idle[..due] {
            self.drain(desk, name, RetireReason::Idle);
        }
        self.retire_drained(desk);
        idle.get(due).map(|(at, _)| *at)
    }

    pub fn retire_drained(&mut self, desk: &mut Desk) {
        for (name, pod) in self.pods.extract_if(.., |_, pod| !pod.is_serving() && pod.leases.is_empty()) {
            let reason = match pod.state {
                PodState::Draining(reason) => reason,
                PodState::Outdated(_) => RetireReason::Changed,
                PodState::Serving | PodState::Spent => RetireReason::OnceOnly,
            };
            let function = self.route.meta.key().clone();
            desk.commands.push(Command::Retire { function, pod: name, grace: pod.grace, reason });
        }
    }

    /// Those that count against `concurrency`.
    pub fn counted_pods(&self) -> usize {
        self.supply.starts.len() + self.pods.values().filter(|pod| !pod.is_draining()).count()
    }

    /// Requests that wait, here or in a router.
    pub fn waiters(&self) -> usize {
        if self.has_only_standing_acquires() { 0 } else { self.queue.len() + self.holders.unqueued_waiters() }
    }

    pub fn serving_pods(&self) -> usize {
        self.pods.values().filter(|pod| pod.is_serving()).count()
    }
}
