//! The events that come from the executor, and the reports that go to it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use super::{Effect, HeldLease, InvocationError, Slots, Waiter};
use crate::contract::{
    Answer, Demand, Error, FromRouter, FunctionUsage, Grant, Holding, LeaseEvent, LeaseNumber, LeaseUsage, Revision,
};

impl Slots {
    /// Takes an event from a lease's stream. Events of an earlier session must not be passed here.
    pub fn lease_event(&mut self, now: Instant, number: LeaseNumber, event: LeaseEvent) {
        let is_for_a_key = self.sticky_acquire_answered(now, number, &event);
        match event {
            LeaseEvent::Granted(grant) => self.granted(now, number, grant),
            LeaseEvent::Ended(Err(Error::Unreachable(_) | Error::Standby(_) | Error::StaleSession)) => {
                // This holds even for a lease that we released, since the release may be what was lost.
                self.acquires_paused = true;
                self.effects.push_back(Effect::Reconnect);
            }
            LeaseEvent::Ended(end) if let Some(revision) = self.pending.remove(&number) => {
                self.effects.push_back(Effect::Release { number, idle: Default::default() });
                self.refused(&revision, end.err());
            }
            LeaseEvent::Traced => {}
            LeaseEvent::Recalled | LeaseEvent::Ended(_) => self.recalled(now, number),
        }
        if is_for_a_key {
            self.dispatch_usable(now);
        }
        self.sync_acquires(now);
    }

    fn granted(&mut self, now: Instant, number: LeaseNumber, grant: Arc<Grant>) {
        if self.pending.remove(&number).is_some() {
            let serves_up_to = self.arrival_limit_of(&grant.revision).filter(|_| !grant.shared);
            if serves_up_to.is_some() {
                self.draining.insert(number);
            }
            let lease = HeldLease {
                grant,
                granted_at: now,
                in_flight: 0,
                is_unlimited: false,
                since: now,
                requests: 0,
                trace: None,
                recalled: false,
                serves_up_to,
                fault: None,
            };
            self.held.insert(number, lease);
            self.usage_changed = true;
            self.dispatch(now, number);
        }
    }

    fn refused(&mut self, acquired_for: &Revision, error: Option<Error>) {
        // With no other usable lease and no newer revision, no waiter can be served.
        let fails_all_waiters = *acquired_for == self.config.revision && self.held.len() == self.draining.len();
        match error {
            Some(Error::LoadFailed(cause)) if fails_all_waiters => {
                self.refuse_all(&InvocationError::LoadFailed(cause.into()))
            }
            Some(Error::NoPod(cause)) if fails_all_waiters => self.refuse_all(&InvocationError::NoPod(cause.into())),
            Some(Error::LimitReached(cause)) if fails_all_waiters => {
                self.refuse_all(&InvocationError::ExecutorLimit(cause.into()))
            }
            Some(Error::QueueFull) => {
                if let Some((waiter, _)) = self.waiters.pop_last() {
                    self.effects.push_back(Effect::Refuse { waiter, error: InvocationError::QueueFull });
                }
            }
            _ => self.acquires_paused |= *acquired_for == self.config.revision,
        }
    }

    fn recalled(&mut self, now: Instant, number: LeaseNumber) {
        if let Some(lease) = self.held.get_mut(&number) {
            lease.recalled = true;
            self.drain(now, number);
        }
    }

    /// The executor wants slots for other waiters, so idle leases are released. With `round` it also asks which leases
    /// are still held, before it starts a pod.
    pub fn wanted(&mut self, now: Instant, demand: Demand, round: Option<u64>) {
        self.demand = demand;
        // The executor's question may be about an acquire whose wait for its pod has just ended there.
        self.end_due_sticky_waits(now);
        while self.demand.leases_wanted > 0
            && let Some(&number) = self.idle.front()
        {
            self.release_for_others(now, number);
        }
        if let Some(round) = round {
            self.withdraw_surplus();
            // Whether a pod is started depends on how fast the queue has been moving.
            if let Some(usage) = self.usage(now) {
                self.effects.push_back(Effect::Send(FromRouter::Usage { functions: vec![usage], reply_to: None }));
            }
            self.effects.push_back(Effect::Send(FromRouter::Answer(Answer {
                function: self.config.meta.key().clone(),
                round,
                last_number: self.policy.last_number.load(Relaxed),
                numbers: self.held.keys().chain(self.pending.keys()).copied().chain(self.sticky.acquires()).collect(),
                has_idle: !self.idle.is_empty(),
            })));
        }
    }

    /// The session has ended. Granted leases are kept. Pending acquires end with it, and need no release.
    pub fn disconnected(&mut self) {
        self.connected = false;
        self.pending.clear();
        self.sticky.disconnected();
        self.demand = Demand::default();
    }

    /// The leases to list in the next hello.
    pub fn holding(&self) -> Option<Holding> {
        let leases: Vec<_> = self.held.iter().map(|(&number, lease)| (number, lease.grant.pod.clone())).collect();
        (!leases.is_empty()).then(|| Holding { function: self.config.meta.key().clone(), leases })
    }

    /// The executor has answered the hello. Faults are reported again, since it may be a new executor.
    pub fn welcomed(&mut self, now: Instant) {
        self.connected = true;
        self.acquires_paused = false;
        self.usage_changed |= !self.is_at_rest();
        for (&number, lease) in &self.held {
            self.effects.extend(lease.fault.map(|fault| Effect::Send(FromRouter::PodFault { number, fault })));
        }
        self.sync_acquires(now);
    }

    fn first_waiter(&self) -> Option<&Waiter> {
        self.waiters.values().chain(self.sticky.waiters.values().map(|waiter| &waiter.request)).next()
    }

    fn take_most_busy(&mut self) -> u32 {
        let leases = std::mem::take(&mut self.most_busy);
        if self.config.sticky.is_some() { u32::try_from(leases).unwrap_or(u32::MAX) } else { 0 }
    }

    /// `None` if nothing has changed since the last report.
    pub fn usage(&mut self, now: Instant) -> Option<FunctionUsage> {
        std::mem::take(&mut self.usage_changed).then(|| FunctionUsage {
            function: self.config.meta.key().clone(),
            waiters: u32::try_from(self.waiting_requests()).unwrap_or(u32::MAX),
            longest_wait: self.first_waiter().map(|it| (now.saturating_duration_since(it.since), it.trace)),
            most_busy_slots: self.take_most_busy(),
            requests: std::mem::take(&mut self.unreported_requests),
            finished: std::mem::take(&mut self.unreported_finished),
            leases: self
                .held
                .iter()
                .map(|(&number, lease)| LeaseUsage {
                    number,
                    busy: lease.is_busy(),
                    lasted: now.saturating_duration_since(lease.since),
                    requests: lease.requests,
                    trace: lease.trace,
                })
                .collect(),
        })
    }
}
