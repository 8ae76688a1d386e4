//! Asks the routers whether their leases are really busy, before another pod is started.
//!
//! The question is a `Wanted` message with a round number, and each router replies with an `Answer` for that round.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use crate::{
    contract::{Answer, RouterId},
    executor::ledger::{
        context::{Context, PAUSE_THRESHOLD},
        state::FunctionState,
    },
};

const ANSWER_TIMEOUT: Duration = Duration::from_millis(250);
/// A direct client cannot be asked, but its next acquire can overtake its release. This is how long to wait for that.
const RELEASE_WAIT: Duration = Duration::from_millis(25);

pub(super) struct IdlePoll {
    round: u64,
    /// The end of the queue when the poll opened. The answers say nothing about later waiters.
    pub last_position: u64,
    unanswered: BTreeSet<RouterId>,
    earliest_end: Instant,
    deadline: Instant,
}

impl IdlePoll {
    pub fn open(state: &FunctionState, cx: &mut Context) -> Self {
        // The leases of direct clients sort first.
        let has_direct_client = state.leases.first_key_value().is_some_and(|(id, _)| id.router.is_none());
        Self {
            round: cx.next_serial(),
            last_position: state.queue.last_position,
            unanswered: state.routers.0.keys().cloned().collect(),
            earliest_end: if has_direct_client { cx.now + RELEASE_WAIT } else { cx.now },
            deadline: cx.now + ANSWER_TIMEOUT,
        }
    }

    /// When the poll is over, if no further answer comes. A router with nothing to give back is not waited for.
    pub fn end(&mut self, state: &FunctionState) -> Instant {
        self.unanswered.retain(|id| state.routers.0.get(id).is_some_and(|router| router.is_active()));
        if self.unanswered.is_empty() { self.earliest_end } else { self.deadline }
    }

    /// Whether the executor was paused. Answers that came in time may then still be unread, so it must ask again.
    pub fn was_interrupted(&self, now: Instant) -> bool {
        now >= self.deadline + PAUSE_THRESHOLD
    }

    pub fn round_for(&self, router: &RouterId) -> Option<u64> {
        self.unanswered.contains(router).then_some(self.round)
    }

    pub fn record_answer(&mut self, cx: &mut Context, router: &RouterId, answer: &Answer) {
        if answer.round == self.round && answer.has_idle {
            // A new round number makes the router answer again. The deadline stays.
            self.round = cx.next_serial();
        } else if answer.round == self.round {
            self.unanswered.remove(router);
        }
    }
}
