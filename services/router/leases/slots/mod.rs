//! One function's leases and waiting requests in one router. It is a pure state machine, like the executor's ledger.
//!
//! Each method is one event. The caller passes the time, carries out [`Slots::next_effect`] until there is none, and
//! calls [`Slots::tick`] every [`TICK`] until [`Slots::is_at_rest`].

mod acquires;
mod dispatch;
mod outdated;
mod session;
mod shared;
mod sticky;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use self::sticky::StickyState;
use crate::contract::{
    Demand, Fault, Finished, FromRouter, FunctionConfig, Grant, LeaseNumber, MAX_WAITERS, Revision, StickyAcquire,
    StickyKey, TraceId,
};
use crate::router::error::InvocationError;

pub(crate) const TICK: Duration = Duration::from_millis(100);
/// How long after its grant a lease may serve this router's waiters although another router wants it. Passing it on
/// costs a round trip.
const TURN: Duration = Duration::from_millis(25);
/// How far one stream from the executor may lag behind another: the routes behind a grant, or a grant behind the
/// message that its pod is no longer starting.
const MAX_STREAM_LAG: Duration = Duration::from_secs(1);
/// The executor may take this long to say that a pod is starting, so no request times out in the queue sooner.
const MIN_QUEUE_TIMEOUT: Duration = Duration::from_millis(300);

/// Names a waiting request. Lower ids are served first, and retries have negative ones.
pub(crate) type WaiterId = i64;

/// What all functions of a router share.
pub(crate) struct Policy {
    /// How long an unused lease is kept. `None` means the function's idle timeout.
    lease_keep: Option<Duration>,
    queue_timeout: Duration,
    last_number: AtomicU64,
}

impl Policy {
    pub fn new(lease_keep: Option<Duration>, queue_timeout: Duration) -> Self {
        Self { lease_keep, queue_timeout, last_number: AtomicU64::new(0) }
    }

    fn next_number(&self) -> LeaseNumber {
        self.last_number.fetch_add(1, Relaxed) + 1
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Asks the executor for a lease. `waiter` only says whose trace the call is part of: the lease will go to
    /// whichever request is first when it is granted, of those that may use it.
    Acquire {
        number: LeaseNumber,
        waiter: WaiterId,
        sticky: Option<StickyAcquire>,
    },
    /// Gives a lease back, or withdraws an acquire.
    Release {
        number: LeaseNumber,
        idle: Duration,
    },
    /// Runs the waiting request on this lease. The caller reports its end with [`Slots::finish`].
    Serve {
        waiter: WaiterId,
        number: LeaseNumber,
    },
    Refuse {
        waiter: WaiterId,
        error: InvocationError,
    },
    /// Sends a message on the control stream.
    Send(FromRouter),
    /// A lease stream broke, so the executor may be wrong about what is held until a new hello lists it.
    Reconnect,
}

pub(crate) struct Slots {
    policy: Arc<Policy>,
    config: Arc<FunctionConfig>,
    removed: bool,
    connected: bool,
    /// Set when the executor refused an acquire because its view and ours differ. No new one is sent until the next
    /// tick.
    acquires_paused: bool,
    held: BTreeMap<LeaseNumber, HeldLease>,
    /// The leases that can take a request now. The most recently used is last.
    idle: VecDeque<LeaseNumber>,
    /// The shared leases that take requests, busy or not. The least recently used is first.
    shared: VecDeque<LeaseNumber>,
    /// Leases that were granted for a revision whose route has not arrived yet.
    awaiting_route: BTreeSet<LeaseNumber>,
    /// Leases that take no request that arrives from now on, and are released when they are no longer busy.
    draining: BTreeSet<LeaseNumber>,
    /// Revisions that were replaced while requests waited, each with the number of the last request to arrive before
    /// that.
    replaced: VecDeque<(Revision, WaiterId)>,
    /// Acquires that have had no answer yet, each with the revision that it was sent for.
    pending: BTreeMap<LeaseNumber, Revision>,
    /// The requests that will take any lease.
    waiters: BTreeMap<WaiterId, Waiter>,
    sticky: StickyState,
    /// How many requests have been queued so far.
    arrivals: WaiterId,
    /// What the executor last said that other waiters need.
    demand: Demand,
    unreported_requests: u64,
    unreported_finished: Finished,
    /// The most leases that were not idle at once, since the last report.
    most_busy: usize,
    /// Whether the next usage report must include this function.
    usage_changed: bool,
    effects: VecDeque<Effect>,
}

struct Waiter {
    /// The request's number in order of arrival. It equals the `WaiterId`, except for a retry.
    arrival: WaiterId,
    since: Instant,
    deadline: Instant,
    key: Option<StickyKey>,
    trace: Option<TraceId>,
}

struct HeldLease {
    grant: Arc<Grant>,
    granted_at: Instant,
    /// More than one only on a shared lease.
    in_flight: u32,
    /// Whether its current request may outlast `functionTimeout`.
    is_unlimited: bool,
    /// When it last became busy or idle.
    since: Instant,
    requests: u64,
    trace: Option<TraceId>,
    recalled: bool,
    /// If its revision was replaced before it was granted, the number of the last request that it may serve.
    serves_up_to: Option<WaiterId>,
    /// The fault that we reported for its pod. The lease is held until it is recalled, so that its slot is not lent
    /// again before the report arrives.
    fault: Option<Fault>,
}

impl HeldLease {
    fn is_busy(&self) -> bool {
        self.in_flight > 0
    }
}

impl Slots {
    pub fn new(policy: Arc<Policy>, config: Arc<FunctionConfig>) -> Self {
        Self {
            policy,
            config,
            removed: false,
            connected: false,
            acquires_paused: false,
            held: BTreeMap::new(),
            idle: VecDeque::new(),
            shared: VecDeque::new(),
            awaiting_route: BTreeSet::new(),
            draining: BTreeSet::new(),
            replaced: VecDeque::new(),
            pending: BTreeMap::new(),
            waiters: BTreeMap::new(),
            sticky: StickyState::default(),
            arrivals: 0,
            demand: Demand::default(),
            unreported_requests: 0,
            unreported_finished: Finished::default(),
            most_busy: 0,
            usage_changed: false,
            effects: VecDeque::new(),
        }
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Whether there is nothing to time or report, so that ticks are not needed until the next request.
    pub fn is_at_rest(&self) -> bool {
        self.held.is_empty() && self.pending.is_empty() && self.waiting_requests() == 0 && !self.usage_changed
    }

    fn waiting_requests(&self) -> usize {
        self.waiters.len() + self.sticky.waiters.len()
    }

    pub fn is_busy(&self) -> bool {
        self.held.values().any(HeldLease::is_busy)
    }

    pub fn is_connected(&self) -> bool {
        self.connected
    }

    pub fn held_leases(&self) -> usize {
        self.held.len()
    }

    /// The traces of the requests that have the slots.
    pub fn traces_on_leases(&self) -> impl Iterator<Item = TraceId> {
        self.held.values().filter(|lease| lease.is_busy()).filter_map(|lease| lease.trace)
    }

    pub fn is_recalled(&self, number: LeaseNumber) -> bool {
        self.held.get(&number).is_none_or(|lease| lease.recalled)
    }

    pub fn config(&self) -> &Arc<FunctionConfig> {
        &self.config
    }

    pub fn is_removed(&self) -> bool {
        self.removed
    }

    pub fn lift_time_limit(&mut self, number: LeaseNumber) {
        self.held.entry(number).and_modify(|lease| lease.is_unlimited = true);
    }

    pub fn oldest_limited_request(&self) -> Option<Instant> {
        self.held
            .values()
            .filter(|lease| lease.is_busy() && !lease.is_unlimited && !lease.grant.shared)
            .map(|lease| lease.since)
            .min()
    }

    /// A lease's grant, and how many requests it has been given.
    pub fn grant(&self, number: LeaseNumber) -> Option<(&Arc<Grant>, u64)> {
        self.held.get(&number).map(|lease| (&lease.grant, lease.requests))
    }

    /// Whether a request that arrived now would be queued, and so neither served nor refused at once.
    pub fn would_queue(&self, key: Option<StickyKey>) -> bool {
        let has_no_lease = match key {
            Some(key) => self.lease_for_key(key).is_none(),
            None => self.idle.is_empty() && self.shared.is_empty(),
        };
        has_no_lease && !self.removed && self.waiting_requests() < MAX_WAITERS
    }

    /// Takes an idle lease for a new request. No lease is idle while a request that may use it waits, so this never
    /// jumps the queue.
    pub fn take(&mut self, now: Instant, key: Option<StickyKey>, trace: Option<TraceId>) -> Option<LeaseNumber> {
        let number = match key {
            Some(key) => self.take_for_key(key)?,
            None => self.idle.pop_back().or_else(|| self.next_shared())?,
        };
        self.start_request(now, number, trace);
        Some(number)
    }

    /// Queues a request for which [`Self::take`] had no lease. A retry goes to the front.
    pub fn wait(
        &mut self,
        now: Instant,
        is_retry: bool,
        key: Option<StickyKey>,
        trace: Option<TraceId>,
    ) -> Result<WaiterId, InvocationError> {
        if self.removed {
            return Err(InvocationError::NotFound);
        } else if self.waiting_requests() >= MAX_WAITERS {
            return Err(InvocationError::QueueFull);
        }
        self.arrivals += 1;
        let waiter = if is_retry { WaiterId::MIN + self.arrivals } else { self.arrivals };
        let deadline = now + self.policy.queue_timeout.max(MIN_QUEUE_TIMEOUT);
        let request = Waiter { arrival: self.arrivals, since: now, deadline, key, trace };
        if let Some(key) = key.filter(|&key| self.may_wait_for_pod(key)) {
            self.wait_for_pod(waiter, key, request);
        } else {
            self.waiters.insert(waiter, request);
        }
        self.usage_changed = true;
        self.sync_acquires(now);
        Ok(waiter)
    }

    /// Takes a request out of the queue. Returns false if it has already been served or refused.
    pub fn cancel(&mut self, now: Instant, waiter: WaiterId) -> bool {
        let was_waiting = self.waiters.remove(&waiter).or_else(|| self.remove_sticky_waiter(waiter)).is_some();
        self.usage_changed |= was_waiting;
        // The acquire is withdrawn at once, because the executor starts a pod for each one while the function has none.
        self.withdraw_surplus();
        self.sync_acquires(now);
        was_waiting
    }

    /// A request on this lease has ended, with a fault of the pod's or without.
    pub fn finish(&mut self, now: Instant, number: LeaseNumber, fault: Option<Fault>) {
        let Some(lease) = self.held.get_mut(&number) else { return };
        lease.in_flight = lease.in_flight.saturating_sub(1);
        if !lease.grant.shared {
            self.unreported_finished.requests += 1;
            self.unreported_finished.time += now.saturating_duration_since(lease.since);
        }
        if !lease.is_busy() {
            lease.since = now;
        }
        // A timeout on a replica is not reported, since a stuck request takes no slot from others there.
        let fault = fault.filter(|&fault| lease.fault.is_none() && !(lease.grant.shared && fault == Fault::TimedOut));
        lease.fault = lease.fault.or(fault);
        self.usage_changed = true;
        if let Some(fault) = fault {
            let pod = lease.grant.pod.clone();
            self.effects.push_back(Effect::Send(FromRouter::PodFault { number, fault }));
            self.drain_where(now, |lease| lease.grant.pod == pod);
            self.remove_serving_pod(now, &pod);
        } else {
            self.dispatch(now, number);
        }
        self.sync_acquires(now);
    }

    pub fn set_config(&mut self, now: Instant, config: Arc<FunctionConfig>) {
        let before = std::mem::replace(&mut self.config, config);
        self.removed = false;
        self.acquires_paused = false;
        if before.revision != self.config.revision {
            self.record_replaced(before.revision.clone());
            self.drain_where(now, |lease| lease.grant.revision == before.revision);
            for number in std::mem::take(&mut self.awaiting_route) {
                self.dispatch(now, number);
            }
            self.sticky.forget_empty_list();
            self.end_sticky_waits(now, |_, _| true);
        }
        self.sync_acquires(now);
    }

    pub fn remove(&mut self, now: Instant) {
        self.removed = true;
        self.sticky.forget_empty_list();
        self.refuse_all(&InvocationError::NotFound);
        self.held.values_mut().for_each(|lease| lease.recalled = true);
        self.drain_where(now, |_| true);
        self.sync_acquires(now);
    }

    pub fn drain_all(&mut self, now: Instant) {
        self.drain_where(now, |_| true);
    }

    pub fn tick(&mut self, now: Instant) {
        self.acquires_paused = false;
        self.end_due_sticky_waits(now);
        self.time_out_waiters(now);
        let limits = self.config.limits;
        let keep = self.policy.lease_keep.map_or(limits.idle_timeout, |keep| keep.min(limits.idle_timeout));
        // Without an executor no lease could be acquired again, so none is released.
        while self.connected
            && let Some(&number) = self.idle.front().filter(|&number| self.unused_for(now, *number) >= keep)
        {
            self.release(now, number);
        }
        self.release_shared_if_unused(now, keep);
        for number in self.awaiting_route.clone() {
            if self.unused_for(now, number) >= MAX_STREAM_LAG {
                self.release(now, number);
            }
        }
        self.withdraw_surplus();
        self.sync_acquires(now);
    }

    fn time_out_waiters(&mut self, now: Instant) {
        // The first waiters will get the slots of pods that are starting. A start has its own time limit.
        for Waiter { deadline, .. } in self.waiters.values_mut().take(self.demand.starting_slots as usize) {
            *deadline = (*deadline).max(now + MAX_STREAM_LAG);
        }
        let error = if self.connected { InvocationError::QueueTimeout } else { InvocationError::NoExecutor };
        for (waiter, _) in self.waiters.extract_if(.., |_, waiter| waiter.deadline <= now) {
            self.usage_changed = true;
            self.effects.push_back(Effect::Refuse { waiter, error: error.clone() });
        }
    }

    fn refuse_all(&mut self, error: &InvocationError) {
        for waiter in self.waiters.keys().chain(self.sticky.waiters.keys()).copied().collect::<Vec<_>>() {
            self.waiters.remove(&waiter);
            self.remove_sticky_waiter(waiter);
            self.usage_changed = true;
            self.effects.push_back(Effect::Refuse { waiter, error: error.clone() });
        }
    }

    fn unused_for(&self, now: Instant, number: LeaseNumber) -> Duration {
        self.held.get(&number).map_or(Duration::ZERO, |lease| now.saturating_duration_since(lease.since))
    }

    /// Whether a lease with this grant may be kept for a second request.
    fn may_keep(&self, grant: &Grant) -> bool {
        !grant.once && self.policy.lease_keep != Some(Duration::ZERO)
    }

    fn start_request(&mut self, now: Instant, number: LeaseNumber, trace: Option<TraceId>) {
        let Some(lease) = self.held.get_mut(&number) else { return };
        if !lease.is_busy() {
            lease.since = now;
        }
        lease.in_flight += 1;
        lease.trace = trace;
        lease.is_unlimited = false;
        lease.requests += 1;
        self.most_busy = self.most_busy.max(self.held.len() - self.idle.len());
        self.unreported_requests += 1;
        self.usage_changed = true;
    }
}
