//! Leases that are granted for a revision which has already been replaced.
//!
//! The executor grants these when a function changes faster than it loads. Such a lease serves the requests that
//! arrived before this router heard of the replacement, and is released when none is left.

use std::time::Instant;

use super::{Effect, Slots, TURN, WaiterId};
use crate::contract::{LeaseNumber, Revision};

/// Enough for a change every 100 ms throughout the longest usual load, of 120 s.
const MAX_REPLACED_REVISIONS: usize = 1200;

impl Slots {
    pub(super) fn record_replaced(&mut self, revision: Revision) {
        if self.replaced.len() >= MAX_REPLACED_REVISIONS {
            self.replaced.pop_front();
        }
        self.replaced.push_back((revision, self.arrivals));
    }

    /// If the revision was replaced while requests waited, the number of the last request that it may serve.
    pub(super) fn arrival_limit_of(&self, revision: &Revision) -> Option<WaiterId> {
        let (_, arrival) = self.replaced.iter().rfind(|(replaced, _)| replaced == revision)?;
        (*revision != self.config.revision).then_some(*arrival)
    }

    /// Gives an outdated lease to a request that arrived before the change. Returns false if there is none.
    pub(super) fn serve_earlier_waiter(&mut self, now: Instant, number: LeaseNumber) -> bool {
        let Some(lease) = self.held.get(&number) else { return false };
        let Some(serves_up_to) = lease.serves_up_to else { return false };
        let is_wanted = self.demand.leases_wanted > 0 && now.saturating_duration_since(lease.granted_at) >= TURN;
        if lease.requests > 0 && (is_wanted || !self.may_keep(&lease.grant)) {
            return false;
        }
        // Retries are at the front of the queue however late they arrived, so the search goes past them.
        let retries = self.waiters.range(..0);
        let mut candidates = retries.chain(self.waiters.range(0..).take(1));
        let Some((&waiter, _)) = candidates.find(|(_, waiter)| waiter.arrival <= serves_up_to) else { return false };
        let trace = self.waiters.remove(&waiter).and_then(|waiter| waiter.trace);
        self.start_request(now, number, trace);
        self.effects.push_back(Effect::Serve { waiter, number });
        true
    }
}
