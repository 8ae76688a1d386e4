//! Shared leases: one on each replica of a newdeploy or container function, for any number of requests.

use std::time::{Duration, Instant};

use super::{Effect, Slots};
use crate::contract::LeaseNumber;

impl Slots {
    /// Picks the replica with the fewest of our requests, and among those the least recently used.
    pub(super) fn next_shared(&mut self) -> Option<LeaseNumber> {
        let load = |number| self.held.get(number).map(|lease| lease.in_flight);
        let (index, _) = self.shared.iter().enumerate().min_by_key(|(_, number)| load(*number))?;
        let number = self.shared.remove(index)?;
        self.shared.push_back(number);
        Some(number)
    }

    pub(super) fn share(&mut self, now: Instant, number: LeaseNumber) {
        if !self.shared.contains(&number) {
            self.shared.push_front(number);
        }
        while let Some((id, waiter)) = self.pop_waiter_for(number) {
            self.start_request(now, number, waiter.trace);
            self.effects.push_back(Effect::Serve { waiter: id, number });
        }
    }

    /// While the function is in use, one acquire stays open. The executor grants it when another replica is ready.
    pub(super) fn awaits_a_replica(&self) -> bool {
        self.awaiting_route.is_empty() && (self.waiting_requests() > 0 || !self.shared.is_empty())
    }

    /// Releases all shared leases or none, since the open acquire would get a single released one back at once.
    pub(super) fn release_shared_if_unused(&mut self, now: Instant, keep: Duration) {
        let is_unused = |number: &LeaseNumber| {
            self.held.get(number).is_none_or(|lease| !lease.is_busy()) && self.unused_for(now, *number) >= keep
        };
        if self.connected && self.sticky.waiters.is_empty() && self.shared.iter().all(is_unused) {
            for number in std::mem::take(&mut self.shared) {
                self.release(now, number);
            }
        }
    }
}
