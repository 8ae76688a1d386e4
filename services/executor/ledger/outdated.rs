//! A function that changes faster than it loads.
//!
//! A change cancels the function's starts, so such a function would never get a pod. When a waiter is about to lose a
//! start for the second time, one start is therefore kept. Its pod serves only acquires that came before the change,
//! and never counts against `concurrency`, so that old code which hangs cannot hold up the new.

use std::sync::Arc;

use super::{
    Command, Desk, RetireReason, StartId,
    account::Account,
    pod::{Origin, Pod, PodState},
};
use crate::{
    contract::{FunctionRoute, PodName},
    executor::backend::Endpoint,
};

/// A revision that has been replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Outdated {
    pub route: Arc<FunctionRoute>,
    /// The last place in the queue that it may serve.
    pub through: u64,
}

pub(super) struct OutdatedStart {
    id: StartId,
    origin: Origin,
    code: Outdated,
}

impl Account {
    /// Called when the revision is about to be replaced, before its starts are cancelled.
    pub fn keep_one_start(&mut self) {
        let through = self.queue.last_place();
        let previous_change = std::mem::replace(&mut self.place_at_last_change, through);
        if self.outdated_start.is_none()
            && self.queue.has_any_through(previous_change)
            && let Some((id, origin)) = self.supply.starts.pop_first()
        {
            let code = Outdated { route: self.route.clone(), through };
            self.outdated_start = Some(OutdatedStart { id, origin, code });
        }
    }

    /// False if this is not the start that was kept.
    pub fn outdated_started(&mut self, desk: &mut Desk, id: StartId, name: PodName, endpoint: Endpoint) -> bool {
        let Some(OutdatedStart { origin, code, .. }) = self.outdated_start.take_if(|start| start.id == id) else {
            return false;
        };
        self.drain_outdated_pods(desk, &RetireReason::Changed);
        self.cold_starts += 1;
        let pod = Pod::new(origin, endpoint, code.route.limits.function_timeout, desk.now);
        self.pods.insert(name, Pod { state: PodState::Outdated(code), ..pod });
        true
    }

    pub fn outdated_start_failed(&mut self, id: StartId) {
        self.outdated_start.take_if(|start| start.id == id);
    }

    /// Cancels the start that was kept, and drains the pod that came of an earlier one.
    pub fn discard_outdated(&mut self, desk: &mut Desk, reason: &RetireReason) {
        desk.commands.extend(self.outdated_start.take().map(|start| Command::CancelStart(start.id)));
        self.drain_outdated_pods(desk, reason);
    }

    fn drain_outdated_pods(&mut self, desk: &mut Desk, reason: &RetireReason) {
        let outdated = self.pods.iter().filter(|(_, pod)| pod.outdated().is_some());
        for name in outdated.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.drain(desk, &name, reason.clone());
        }
    }

    pub fn serve_earlier_waiters(&mut self, desk: &mut Desk) {
        while !self.queue.is_empty()
            && let Some(pod) = self.free_outdated_pod()
            && let Some(waiter) = self.queue.pop()
        {
            let id = waiter.id.clone();
            self.grant(desk, waiter, pod);
            // A router knows which of its requests came before the change. Other holders must not keep the lease.
            if id.router.is_none() {
                self.recall(desk, &id);
            }
        }
        let unwanted = self.outdated_start.take_if(|start| !self.queue.has_any_through(start.code.through));
        desk.commands.extend(unwanted.map(|start| Command::CancelStart(start.id)));
    }

    fn free_outdated_pod(&self) -> Option<PodName> {
        self.pods.iter().find_map(|(name, pod)| {
            let code = pod.outdated()?;
            let limits = code.route.limits;
            let is_full = pod.leases.len() >= limits.requests_per_pod.get() as usize;
            let is_spent = limits.once_only && pod.was_lent;
            (!is_full && !is_spent && self.queue.has_any_through(code.through)).then(|| name.clone())
        })
    }
}
