//! What becomes of a lease when no request is on it.

use std::time::Instant;

use super::{Effect, HeldLease, Slots, TURN, Waiter};
use crate::contract::LeaseNumber;

impl Slots {
    /// Decides what to do with a lease that has no request on it: serve a waiter, keep it idle, or release it.
    pub(super) fn dispatch(&mut self, now: Instant, number: LeaseNumber) {
        let Some(lease) = self.held.get(&number).filter(|lease| !lease.is_busy()) else { return };
        let is_wanted = self.demand.leases_wanted > 0 || self.sticky.is_wanted(&lease.grant.pod);
        let is_kept = self.may_keep(&lease.grant);
        let is_our_turn = lease.requests == 0 || now.saturating_duration_since(lease.granted_at) < TURN;
        if self.draining.contains(&number) {
            let may_release = lease.fault.is_none() || lease.recalled;
            if !self.serve_earlier_waiter(now, number) && may_release {
                self.release(now, number);
            }
        } else if lease.grant.revision != self.config.revision {
            self.awaiting_route.insert(number);
        } else if lease.grant.shared {
            self.share(now, number);
        } else if (!is_wanted || is_our_turn)
            && let Some((waiter, Waiter { trace, .. })) = self.pop_waiter_for(number)
        {
            self.start_request(now, number, trace);
            if !is_kept {
                self.draining.insert(number);
            }
            self.effects.push_back(Effect::Serve { waiter, number });
        } else if is_wanted || !is_kept {
            self.release_for_others(now, number);
        } else {
            self.idle.push_back(number);
        }
    }

    pub(super) fn drain_where(&mut self, now: Instant, which: impl Fn(&HeldLease) -> bool) {
        let numbers: Vec<_> = self.held.iter().filter(|(_, lease)| which(lease)).map(|(&number, _)| number).collect();
        for number in numbers {
            self.drain(now, number);
        }
    }

    pub(super) fn drain(&mut self, now: Instant, number: LeaseNumber) {
        self.draining.insert(number);
        self.held.entry(number).and_modify(|lease| lease.serves_up_to = None);
        self.shared.retain(|&other| other != number);
        self.dispatch(now, number);
    }

    /// Releases a lease because the executor wants its slot for another waiter.
    pub(super) fn release_for_others(&mut self, now: Instant, number: LeaseNumber) {
        self.demand.leases_wanted = self.demand.leases_wanted.saturating_sub(1);
        if let Some(lease) = self.held.get(&number) {
            self.sticky.count_release(&lease.grant.pod);
        }
        self.release(now, number);
    }

    pub(super) fn release(&mut self, now: Instant, number: LeaseNumber) {
        self.effects.push_back(Effect::Release { number, idle: self.unused_for(now, number) });
        self.held.remove(&number);
        self.awaiting_route.remove(&number);
        self.draining.remove(&number);
        if let Some(index) = self.idle.iter().position(|&idle| idle == number) {
            self.idle.remove(index);
        }
        self.usage_changed = true;
    }
}
