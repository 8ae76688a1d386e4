//! Requests that wait for their key's pod.
//!
//! Such a request takes only a lease on that pod, and an acquire that is opened for it carries its key. After
//! [`STICKY_WAIT`] it becomes an ordinary waiter, in the place that its arrival gave it. The executor ends the wait of
//! its acquire at the same time, so that acquire stays open.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{Effect, MIN_QUEUE_TIMEOUT, Slots, Waiter, WaiterId};
use crate::contract::{
    FunctionKind, LeaseEvent, LeaseNumber, MAX_STICKY_WAITERS, PodName, Revision, STICKY_WAIT, ServingPods,
    StickyAcquire, StickyKey,
};

#[derive(Default)]
pub(super) struct StickyState {
    /// What the executor last listed. Until it has, a request learns its pod from its grant.
    pods: Option<ServingPods>,
    pub waiters: BTreeMap<WaiterId, StickyWaiter>,
    /// How many leases on each pod the executor wants for the keys of other holders.
    wanted: BTreeMap<PodName, u32>,
    passed_over: u64,
}

pub(super) struct StickyWaiter {
    pub request: Waiter,
    key: StickyKey,
    pod: Option<PodName>,
    /// Its open acquire, with the revision that it was sent for.
    acquire: Option<(LeaseNumber, Revision)>,
}

impl StickyWaiter {
    fn time_left(&self, now: Instant) -> Duration {
        (self.request.since + STICKY_WAIT).saturating_duration_since(now)
    }
}

impl StickyState {
    fn pod_of(&self, key: StickyKey) -> Option<&PodName> {
        self.pods.as_ref()?.pod_of(key)
    }

    pub fn acquires(&self) -> impl Iterator<Item = LeaseNumber> {
        self.waiters.values().filter_map(|waiter| Some(waiter.acquire.as_ref()?.0))
    }

    pub fn is_wanted(&self, pod: &PodName) -> bool {
        self.wanted.get(pod).is_some_and(|leases| *leases > 0)
    }

    pub fn count_release(&mut self, pod: &PodName) {
        if let Some(leases) = self.wanted.get_mut(pod) {
            *leases = leases.saturating_sub(1);
        }
    }

    /// For when the list may no longer be kept up to date. An old list with pods only costs a request an acquire, but
    /// an empty one would have it sent without its key.
    pub fn forget_empty_list(&mut self) {
        self.pods.take_if(|pods| pods.is_empty());
    }

    /// Keeps the list, so that keys keep their pods while there is no executor.
    pub fn disconnected(&mut self) {
        self.wanted.clear();
        self.waiters.values_mut().for_each(|waiter| waiter.acquire = None);
        self.forget_empty_list();
    }
}

impl Slots {
    /// How many requests with a key were sent to another pod than the key's.
    pub fn passed_over(&self) -> u64 {
        self.sticky.passed_over
    }

    /// The executor has listed the pods among which keys are divided.
    pub fn set_serving_pods(&mut self, now: Instant, pods: ServingPods) {
        for waiter in self.sticky.waiters.values_mut() {
            waiter.pod = pods.pod_of(waiter.key).cloned();
        }
        self.sticky.pods = Some(pods);
        self.end_due_sticky_waits(now);
        self.dispatch_usable(now);
        self.sync_acquires(now);
    }

    /// The executor wants slots on these pods for the keys of other holders, so idle leases on them are released.
    pub fn pods_wanted(&mut self, now: Instant, wanted: BTreeMap<PodName, u32>) {
        self.sticky.wanted = wanted;
        self.dispatch_usable(now);
        self.sync_acquires(now);
    }

    /// Gives a bad pod's keys to the others at once, so that a retry does not wait for it.
    pub(super) fn remove_serving_pod(&mut self, now: Instant, pod: &PodName) {
        if let Some(pods) = &self.sticky.pods {
            let others = pods.names().filter(|name| *name != pod).cloned().collect();
            self.set_serving_pods(now, others);
        }
    }

    /// The lease that a new request with this key can have at once.
    pub(super) fn lease_for_key(&self, key: StickyKey) -> Option<LeaseNumber> {
        let numbers = self.idle.iter().rev().chain(&self.shared);
        let usable = numbers.filter_map(|number| Some((*number, &self.held.get(number)?.grant.pod)));
        let own_pod = self.sticky.pod_of(key);
        let on_own_pod = usable.clone().find(|(_, pod)| Some(*pod) == own_pod);
        let lease = if on_own_pod.is_some() || self.may_wait_for_pod(key) {
            on_own_pod
        } else {
            // By score, so that the key at least keeps to one pod while its own cannot be had.
            usable.max_by_key(|(_, pod)| key.score(pod))
        };
        lease.map(|(number, _)| number)
    }

    pub(super) fn take_for_key(&mut self, key: StickyKey) -> Option<LeaseNumber> {
        let number = self.lease_for_key(key)?;
        self.idle.retain(|&idle| idle != number);
        self.count_if_passed_over(key, number);
        Some(number)
    }

    pub(super) fn may_wait_for_pod(&self, key: StickyKey) -> bool {
        self.sticky.waiters.len() < MAX_STICKY_WAITERS && self.can_get_lease_on(self.sticky.pod_of(key))
    }

    /// `pod` is `None` if the list of pods is unknown or empty.
    fn can_get_lease_on(&self, pod: Option<&PodName>) -> bool {
        let has_no_pod = self.sticky.pods.as_ref().is_some_and(ServingPods::is_empty);
        let holds_one = || self.pods_of_kept_leases().any(|held| Some(held) == pod);
        self.config.sticky.is_some() && !has_no_pod && (self.connected || holds_one())
    }

    fn pods_of_kept_leases(&self) -> impl Iterator<Item = &PodName> {
        self.held.iter().filter(|(number, _)| !self.draining.contains(number)).map(|(_, lease)| &lease.grant.pod)
    }

    pub(super) fn wait_for_pod(&mut self, id: WaiterId, key: StickyKey, request: Waiter) {
        let pod = self.sticky.pod_of(key).cloned();
        self.sticky.waiters.insert(id, StickyWaiter { request, key, pod, acquire: None });
    }

    /// Takes the oldest request that may use this lease out of its queue.
    pub(super) fn pop_waiter_for(&mut self, number: LeaseNumber) -> Option<(WaiterId, Waiter)> {
        if let Some(id) = self.oldest_waiter_for_pod_of(number)
            && self.waiters.keys().next().is_none_or(|ordinary| id < *ordinary)
        {
            return self.remove_sticky_waiter(id).map(|request| (id, request));
        }
        let (id, request) = self.waiters.pop_first()?;
        if let Some(key) = request.key {
            self.count_if_passed_over(key, number);
        }
        Some((id, request))
    }

    fn oldest_waiter_for_pod_of(&self, number: LeaseNumber) -> Option<WaiterId> {
        if self.sticky.waiters.is_empty() {
            return None;
        }
        let pod = &self.held.get(&number)?.grant.pod;
        self.sticky.waiters.iter().find(|(_, waiter)| waiter.pod.as_ref() == Some(pod)).map(|(id, _)| *id)
    }

    /// Also withdraws its acquire.
    pub(super) fn remove_sticky_waiter(&mut self, id: WaiterId) -> Option<Waiter> {
        let StickyWaiter { request, acquire, .. } = self.sticky.waiters.remove(&id)?;
        self.effects.extend(acquire.map(|(number, _)| Effect::Release { number, idle: Duration::ZERO }));
        Some(request)
    }

    fn count_if_passed_over(&mut self, key: StickyKey, number: LeaseNumber) {
        let pods = self.sticky.pod_of(key).zip(self.held.get(&number));
        let is_passed_over = pods.is_some_and(|(own, lease)| *own != lease.grant.pod);
        self.sticky.passed_over += u64::from(is_passed_over);
    }

    /// If the event answers the acquire of a sticky waiter, it makes that an ordinary pending acquire, for the caller
    /// to go on with. Returns whether it did.
    pub(super) fn sticky_acquire_answered(&mut self, now: Instant, number: LeaseNumber, event: &LeaseEvent) -> bool {
        let is_answered = |waiter: &StickyWaiter| {
            *event != LeaseEvent::Traced && waiter.acquire.as_ref().is_some_and(|(open, _)| *open == number)
        };
        let Some((&id, waiter)) = self.sticky.waiters.iter_mut().find(|(_, waiter)| is_answered(waiter)) else {
            return false;
        };
        match event {
            LeaseEvent::Granted(grant)
                if grant.revision == self.config.revision && !waiter.time_left(now).is_zero() =>
            {
                // The executor's choice counts, since our list of pods may be behind.
                waiter.pod = Some(grant.pod.clone());
                self.pending.extend(waiter.acquire.take());
            }
            _ => self.end_sticky_wait(now, id),
        }
        true
    }

    /// Ends the waits that are over, or that can no longer succeed. One with an open acquire is never ended early: the
    /// executor may have a pod by now, and would then keep that acquire out of its queue for the whole wait.
    pub(super) fn end_due_sticky_waits(&mut self, now: Instant) {
        self.end_sticky_waits(now, |slots, waiter| {
            waiter.time_left(now).is_zero()
                || (waiter.acquire.is_none() && !slots.can_get_lease_on(waiter.pod.as_ref()))
        });
    }

    pub(super) fn end_sticky_waits(&mut self, now: Instant, which: impl Fn(&Self, &StickyWaiter) -> bool) {
        let ids: Vec<_> = self.sticky.waiters.iter().filter(|(_, it)| which(self, it)).map(|(id, _)| *id).collect();
        for &id in &ids {
            self.end_sticky_wait(now, id);
        }
        if !ids.is_empty() {
            self.dispatch_usable(now);
            self.sync_acquires(now);
        }
    }

    fn end_sticky_wait(&mut self, now: Instant, id: WaiterId) {
        let Some(StickyWaiter { mut request, acquire, .. }) = self.sticky.waiters.remove(&id) else { return };
        // However short the queue timeout is, the request gets its chance of another pod.
        request.deadline = request.deadline.max(now + MIN_QUEUE_TIMEOUT);
        self.pending.extend(acquire);
        self.waiters.insert(id, request);
    }

    /// Decides again about each lease that could take a request now.
    pub(super) fn dispatch_usable(&mut self, now: Instant) {
        for _ in 0..self.idle.len() {
            if let Some(number) = self.idle.pop_front() {
                self.dispatch(now, number);
            }
        }
        for number in self.shared.clone() {
            self.share(now, number);
        }
    }

    /// Opens an acquire for each sticky waiter, but never for more slots than its pod has. Replicas need none, since a
    /// router gets a lease on each.
    pub(super) fn open_sticky_acquires(&mut self, now: Instant) {
        let FunctionKind::Pooled(limits) = self.config.limits.kind else { return };
        if self.sticky.waiters.values().all(|waiter| waiter.acquire.is_some()) {
            return;
        }
        let held = self.pods_of_kept_leases().map(|pod| Some(pod.clone()));
        let asked_for = self.sticky.waiters.values().filter(|it| it.acquire.is_some()).map(|it| it.pod.clone());
        let mut taken = BTreeMap::<_, usize>::new();
        held.chain(asked_for).for_each(|pod| *taken.entry(pod).or_default() += 1);
        for (&id, waiter) in self.sticky.waiters.iter_mut().filter(|(_, waiter)| waiter.acquire.is_none()) {
            let slots = if waiter.pod.is_some() { limits.requests_per_pod.get() as usize } else { limits.slots() };
            let taken = taken.entry(waiter.pod.clone()).or_default();
            if *taken < slots {
                *taken += 1;
                let number = self.policy.next_number();
                waiter.acquire = Some((number, self.config.revision.clone()));
                let sticky = Some(StickyAcquire { key: waiter.key, wait: waiter.time_left(now) });
                self.effects.push_back(Effect::Acquire { number, waiter: id, sticky });
            }
        }
    }
}
