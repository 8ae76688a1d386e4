//! What a request holds: its place in the function's queue, and then its slot.

use std::{sync::Arc, time::Instant};

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::warn;

use super::{Assignment, Function};
use crate::{
    contract::{Fault, FunctionConfig, Grant, TraceParent, Wait},
    router::{error::InvocationError, leases::slots::WaiterId, stats::RequestKey},
};

/// The slot that a request in the function's queue is waiting for.
pub(crate) struct PendingSlot {
    pub(super) place: PlaceInQueue,
    pub(super) permit: OwnedSemaphorePermit,
    /// From 1, when it arrived.
    pub(super) position: u32,
}

impl PendingSlot {
    pub fn function(&self) -> &Function {
        &self.place.function
    }

    /// Notes in the request's record that it waits.
    pub fn record_for(&self, request: Option<RequestKey>) {
        self.function().stats.with_request(request, |request| {
            request.grant = None;
            request.wait.queue_position = self.position;
        });
    }

    pub async fn slot(mut self) -> Result<Slot, InvocationError> {
        let assignment = (&mut self.place.outcome).await.unwrap_or(Err(InvocationError::NotFound))?;
        Ok(Slot::new(self.place.function.clone(), assignment, self.permit))
    }
}

/// Dropping it leaves the queue, or frees the slot if one was assigned at the same moment.
pub(super) struct PlaceInQueue {
    pub function: Arc<Function>,
    pub id: WaiterId,
    pub since: Instant,
    pub outcome: oneshot::Receiver<Result<Assignment, InvocationError>>,
}

impl Drop for PlaceInQueue {
    fn drop(&mut self) {
        self.function.stats.record_wait(self.since.elapsed());
        if self.outcome.is_terminated() {
            return;
        }
        // Outcomes are sent under this lock, so the request is either still queued or has its outcome.
        self.function.update_state(|state, now| {
            if state.slots.cancel(now, self.id) {
                state.waiters.remove(&self.id);
            } else if let Ok(Ok(assignment)) = self.outcome.try_recv() {
                state.finish(now, &assignment, None);
            }
        });
    }
}

/// The right to have one request on one pod. It travels with the response's body or the upgraded socket, because the
/// pod is busy until those end.
#[must_use = "dropping this frees the pod's slot"]
pub(crate) struct Slot {
    function: Arc<Function>,
    assignment: Assignment,
    fault: Option<Fault>,
    _permit: OwnedSemaphorePermit,
}

impl Slot {
    pub(super) fn new(function: Arc<Function>, assignment: Assignment, permit: OwnedSemaphorePermit) -> Self {
        Self { function, assignment, fault: None, _permit: permit }
    }

    /// Notes in the request's record that it has this slot.
    pub fn record_for(&self, request: Option<RequestKey>) {
        let Assignment { grant, config, waited, .. } = &self.assignment;
        self.function.stats.with_request(request, |request| {
            let is_retry = request.grant.replace(grant.clone()).is_some();
            request.has_pod_alone = config.limits.kind.pool_limits().requests_per_pod.get() == 1;
            if let Some(waited) = waited {
                // An asynchronous call has its slot before it counts as having arrived.
                let since_arrival = |instant: Instant| instant.saturating_duration_since(request.began);
                request.wait = Wait {
                    time: since_arrival(waited.until),
                    cold_start: since_arrival(waited.cold_start.end) - since_arrival(waited.cold_start.start),
                    cold_start_offset: since_arrival(waited.cold_start.start),
                    ..request.wait
                };
            } else if is_retry {
                request.wait.time = request.began.elapsed();
            }
        });
    }

    pub fn grant(&self) -> &Grant {
        &self.assignment.grant
    }

    /// The function as it was when this slot was taken.
    pub fn config(&self) -> &FunctionConfig {
        &self.assignment.config
    }

    pub fn is_recalled(&self) -> bool {
        self.function.state.lock().slots.is_recalled(self.assignment.number)
    }

    /// Whether the function has been updated or deleted since this slot was taken.
    pub fn is_outdated(&self) -> bool {
        let slots = &self.function.state.lock().slots;
        slots.config().revision != self.config().revision || slots.is_removed()
    }

    pub fn is_function_deleted(&self) -> bool {
        self.function.state.lock().slots.is_removed()
    }

    /// Whether an earlier request has used this lease.
    pub fn is_lease_reused(&self) -> bool {
        self.function.state.lock().slots.grant(self.assignment.number).is_some_and(|(_, requests)| requests > 1)
    }

    /// The span in which this lease was acquired.
    pub fn lease_trace(&self) -> Option<TraceParent> {
        self.function.state.lock().leases.get(&self.assignment.number)?.trace
    }

    /// Marks a request that `functionTimeout` does not cover, so that metrics do not show it as stuck.
    pub fn lift_time_limit(&self) {
        self.function.state.lock().slots.lift_time_limit(self.assignment.number);
    }

    /// Ends the request, and tells the executor to drain the pod.
    pub fn report(mut self, fault: Fault) {
        warn!(function = %self.function.key, pod = %self.grant().pod, ?fault, "reporting a bad pod");
        self.fault = Some(fault);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.function.update_state(|state, now| state.finish(now, &self.assignment, self.fault));
    }
}
