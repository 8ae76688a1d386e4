//! Keeps as many acquires open as the waiting requests need.

use std::time::{Duration, Instant};

use super::{Effect, Slots, WaiterId};
use crate::contract::FunctionKind;

/// Stands for the waiter of an acquire that no request waits for, such as the one kept open for the next replica.
const NO_WAITER: WaiterId = 0;

impl Slots {
    /// How many acquires should be open: one for each waiter, but never for more slots than the function can have.
    pub(super) fn acquires_needed(&self) -> usize {
        let FunctionKind::Pooled(limits) = self.config.limits.kind else { return self.awaits_a_replica().into() };
        let room = limits.slots().saturating_sub(self.held.len() - self.draining.len());
        self.waiters.len().saturating_sub(self.awaiting_route.len()).min(room)
    }

    /// Opens acquires for the waiting requests, or withdraws them all if none waits. While any request waits, a surplus
    /// acquire stays open, since the next request would only open another.
    pub(super) fn sync_acquires(&mut self, now: Instant) {
        if self.waiters.is_empty() {
            self.withdraw_surplus();
        }
        if self.waiting_requests() == 0 {
            self.replaced.clear();
            while let Some(&number) = self.awaiting_route.first() {
                self.release(now, number);
            }
        }
        if self.connected && !self.acquires_paused {
            let acquires_needed = self.acquires_needed();
            let mut waiters = self.waiters.keys();
            // This only picks each acquire's trace: the oldest waiter's if some get no acquire, and otherwise the
            // newest's.
            let is_capped = acquires_needed < waiters.len();
            for _ in self.pending.len()..acquires_needed {
                let waiter = if is_capped { waiters.next() } else { waiters.next_back() }.copied().unwrap_or(NO_WAITER);
                let number = self.policy.next_number();
                self.pending.insert(number, self.config.revision.clone());
                self.effects.push_back(Effect::Acquire { number, waiter, sticky: None });
            }
            self.open_sticky_acquires(now);
        }
    }

    /// Withdraws the newest acquires, so that the oldest keep their place in the executor's queue.
    pub(super) fn withdraw_surplus(&mut self) {
        while !self.pending.is_empty()
            && self.pending.len() > self.acquires_needed()
            && let Some((number, _)) = self.pending.pop_last()
        {
            self.effects.push_back(Effect::Release { number, idle: Duration::ZERO });
        }
    }
}
