//! Shared leases: one on each replica of a newdeploy or container function, for any number of requests.

use std::time::{Duration, Instant};

use super::{Effect, Slots};
use crate::contract::Ticket;

impl Slots {
    /// The replica with the fewest of our requests, and among those the one whose turn it is.
    pub(super) fn next_shared(&mut self) -> Option<Ticket> {
        let load = |ticket| self.held.get(ticket).map(|lease| lease.in_flight);
        let (place, _) = self.shared.iter().enumerate().min_by_key(|(_, ticket)| load(*ticket))?;
        let ticket = self.shared.remove(place)?;
        self.shared.push_back(ticket);
        Some(ticket)
    }

    pub(super) fn share(&mut self, now: Instant, ticket: Ticket) {
        if !self.shared.contains(&ticket) {
            self.shared.push_front(ticket);
        }
        for (id, waiter) in std::mem::take(&mut self.waiters) {
            self.occupy(now, ticket, waiter.trace);
            self.effects.push_back(Effect::Serve { waiter: id, ticket });
        }
    }

    /// While the function is in use an acquire stays open, and its grant is the news of the next replica.
    pub(super) fn awaits_a_replica(&self) -> bool {
        self.early.is_empty() && !(self.waiters.is_empty() && self.shared.is_empty())
    }

    /// All or none, since one that went alone would be granted again at once.
    pub(super) fn release_shared_if_unused(&mut self, now: Instant, keep: Duration) {
        let is_unused = |ticket: &Ticket| {
            self.held.get(ticket).is_none_or(|lease| !lease.is_busy()) && self.unused_for(now, *ticket) >= keep
        };
        if self.connected && self.shared.iter().all(is_unused) {
            for ticket in std::mem::take(&mut self.shared) {
                self.release(now, ticket);
            }
        }
    }
}
