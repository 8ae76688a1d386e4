//! What the executor says about a function's leases, and what it is told.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use super::{Effect, Held, Refusal, Slots};
use crate::contract::{
    Answer, Demand, Error, FromRouter, FunctionUsage, Grant, Holding, LeaseEvent, LeaseUsage, Revision, Ticket,
};

impl Slots {
    /// Only for events of the present session.
    pub fn lease_event(&mut self, now: Instant, ticket: Ticket, event: LeaseEvent) {
        match event {
            LeaseEvent::Granted(grant) => self.granted(now, ticket, grant),
            LeaseEvent::Ended(Err(Error::Unreachable(_) | Error::Standby(_) | Error::StaleSession)) => {
                // Even for a lease that we released: the release may be what was lost.
                self.stalled = true;
                self.effects.push_back(Effect::Reconnect);
            }
            LeaseEvent::Ended(end) if let Some(revision) = self.pending.remove(&ticket) => {
                self.effects.push_back(Effect::Release { ticket, idle: Default::default() });
                self.refused(&revision, end.err());
            }
            LeaseEvent::Traced => {}
            LeaseEvent::Recalled | LeaseEvent::Ended(_) => self.recalled(now, ticket),
        }
        self.settle(now);
    }

    fn granted(&mut self, now: Instant, ticket: Ticket, grant: Arc<Grant>) {
        if self.pending.remove(&ticket).is_some() {
            let last_arrival = self.last_arrival_for(&grant.revision).filter(|_| !grant.shared);
            if last_arrival.is_some() {
                self.spent.insert(ticket);
            }
            let lease = Held {
                grant,
                granted_at: now,
                in_flight: 0,
                is_unlimited: false,
                since: now,
                requests: 0,
                trace: None,
                recalled: false,
                last_arrival,
                fault: None,
            };
            self.held.insert(ticket, lease);
            self.has_news = true;
            self.place(now, ticket);
        }
    }

    fn refused(&mut self, asked_under: &Revision, error: Option<Error>) {
        let is_hopeless = *asked_under == self.route.revision && self.held.len() == self.spent.len();
        match error {
            Some(Error::LoadFailed(cause)) if is_hopeless => self.refuse_all(&Refusal::LoadFailed(cause.into())),
            Some(Error::NoPod(cause)) if is_hopeless => self.refuse_all(&Refusal::NoPod(cause.into())),
            Some(Error::QueueFull) => {
                if let Some((waiter, _)) = self.waiters.pop_last() {
                    self.effects.push_back(Effect::Refuse { waiter, refusal: Refusal::QueueFull });
                }
            }
            _ => self.stalled |= *asked_under == self.route.revision,
        }
    }

    fn recalled(&mut self, now: Instant, ticket: Ticket) {
        if let Some(lease) = self.held.get_mut(&ticket) {
            lease.recalled = true;
            self.spend(now, ticket);
        }
    }

    pub fn wanted(&mut self, now: Instant, demand: Demand, round: Option<u64>) {
        self.demand = demand;
        while self.demand.slots > 0
            && let Some(&ticket) = self.idle.front()
        {
            self.give_up(now, ticket);
        }
        if let Some(round) = round {
            self.withdraw_surplus();
            self.effects.push_back(Effect::Tell(FromRouter::Answer(Answer {
                function: self.route.meta.key().clone(),
                round,
                last_ticket: self.policy.last_ticket.load(Relaxed),
                tickets: self.held.keys().chain(self.pending.keys()).copied().collect(),
                has_idle: !self.idle.is_empty(),
            })));
        }
    }

    /// Open acquires end with the session, and need no release.
    pub fn disconnected(&mut self) {
        self.connected = false;
        self.pending.clear();
        self.demand = Demand::default();
    }

    /// For the next hello.
    pub fn holding(&self) -> Option<Holding> {
        let leases: Vec<_> = self.held.iter().map(|(&ticket, lease)| (ticket, lease.grant.pod.clone())).collect();
        (!leases.is_empty()).then(|| Holding { function: self.route.meta.key().clone(), leases })
    }

    pub fn welcomed(&mut self, now: Instant) {
        (self.connected, self.stalled) = (true, false);
        self.has_news |= !self.is_at_rest();
        for (&ticket, lease) in &self.held {
            self.effects.extend(lease.fault.map(|fault| Effect::Tell(FromRouter::PodFault { ticket, fault })));
        }
        self.settle(now);
    }

    /// `None` if nothing has changed since the last report.
    pub fn usage(&mut self, now: Instant) -> Option<FunctionUsage> {
        std::mem::take(&mut self.has_news).then(|| FunctionUsage {
            function: self.route.meta.key().clone(),
            waiters: u32::try_from(self.waiters.len()).unwrap_or(u32::MAX),
            longest_wait: self.waiters.values().next().map(|it| (now.saturating_duration_since(it.since), it.trace)),
            requests: std::mem::take(&mut self.unreported_requests),
            leases: (self.held.iter())
                .map(|(&ticket, lease)| LeaseUsage {
                    ticket,
                    busy: lease.is_busy(),
                    lasted: now.saturating_duration_since(lease.since),
                    requests: lease.requests,
                    trace: lease.trace,
                })
                .collect(),
        })
    }
}
