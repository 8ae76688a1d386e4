//! Keeps serving a function that changes faster than it loads.
//!
//! A change cancels the function's starts, so such a function would never get a pod. When a waiter is about to lose a
//! start for the second time, one start is therefore kept. Its pod serves only acquires that came before the change,
//! and never counts against `concurrency`, so that old code which hangs cannot hold up the new.

use super::starts::Starts;
use crate::{
    contract::{PodName, PoolLimits},
    executor::ledger::{
        Command, RetireReason, StartId,
        context::Context,
        pod::{OldRevision, Origin},
        queue::Queue,
        state::FunctionState,
    },
};

pub(super) struct OutdatedStart {
    kept: Option<(StartId, Origin, OldRevision)>,
    /// The end of the queue when the revision last changed.
    position_at_last_change: u64,
}

impl OutdatedStart {
    pub fn new(queue: &Queue) -> Self {
        Self { kept: None, position_at_last_change: queue.last_position }
    }

    /// Takes the oldest start out of those that are about to be cancelled, if a waiter has already lost one.
    pub fn keep_one_of(&mut self, starts: &mut Starts, state: &FunctionState, limits: PoolLimits) {
        let last_position = state.queue.last_position;
        if self.kept.is_none()
            && state.queue.has_any_up_to(self.position_at_last_change)
            && let Some((id, origin)) = starts.in_progress.pop_first()
        {
            self.kept = Some((id, origin, OldRevision { config: state.config.clone(), limits, last_position }));
        }
        self.position_at_last_change = last_position;
    }

    /// Ends the start that was kept, if this is it.
    pub fn remove(&mut self, start: StartId) -> Option<(Origin, OldRevision)> {
        self.kept.take_if(|(id, ..)| *id == start).map(|(_, origin, revision)| (origin, revision))
    }

    pub fn cancel(&mut self, cx: &mut Context) {
        cx.commands.extend(self.kept.take().map(|(id, ..)| Command::CancelStart(id)));
    }

    /// Cancels the start that was kept, and drains any pod that an earlier one produced.
    pub fn discard(&mut self, state: &mut FunctionState, cx: &mut Context, reason: &RetireReason) {
        self.cancel(cx);
        state.drain_matching(cx, reason, |pod| pod.old_revision().is_some());
    }

    pub fn grant_to_earlier_waiters(&mut self, state: &mut FunctionState, cx: &mut Context) {
        while !state.queue.is_empty()
            && let Some(pod) = free_outdated_pod(state)
            && let Some(waiter) = state.queue.pop()
        {
            let id = waiter.id.clone();
            state.grant(cx, waiter, pod);
            // A router knows which of its requests came before the change. A direct client must not keep the lease.
            if id.router.is_none() {
                state.recall(cx, &id);
            }
        }
        let unwanted = self.kept.take_if(|(.., revision)| !state.queue.has_any_up_to(revision.last_position));
        cx.commands.extend(unwanted.map(|(id, ..)| Command::CancelStart(id)));
    }
}

fn free_outdated_pod(state: &FunctionState) -> Option<PodName> {
    state.pods.iter().find_map(|(name, pod)| {
        let OldRevision { limits, last_position, .. } = pod.old_revision()?;
        let is_full = pod.leases.len() >= limits.requests_per_pod.get() as usize;
        let is_spent = limits.once_only && pod.was_granted;
        (!is_full && !is_spent && state.queue.has_any_up_to(*last_position)).then(|| name.clone())
    })
}
