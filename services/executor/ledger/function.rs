//! One function in the ledger: its state, and the scaler for its kind.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    command::RetireReason, context::Context, obstacle::Blocked, pod_limits::Group, pooled::PooledScaler,
    replicated::ReplicatedScaler, state::FunctionState,
};
use crate::contract::{Error, FunctionConfig, FunctionKind, LeaseId};

pub(super) struct Function {
    pub state: FunctionState,
    pub scaler: Scaler,
    /// Its entry in the ledger's `deadlines`.
    pub deadline: Option<Instant>,
    /// The limits on pods that it counts against.
    pub groups: Vec<Group>,
    pub blocked: Option<Blocked>,
    /// Why it was last denied a pod, for as long as that cause holds.
    pub last_refusal: Option<Error>,
}

/// Decides which waiter gets which pod, and when pods are added and removed.
pub(super) enum Scaler {
    Pooled(Box<PooledScaler>),
    Replicated(ReplicatedScaler),
}

impl Scaler {
    fn new(kind: FunctionKind, state: &FunctionState) -> Self {
        match kind {
            FunctionKind::Pooled(limits) => Self::Pooled(Box::new(PooledScaler::new(limits, &state.queue))),
            FunctionKind::Replicated { min_scale } => Self::Replicated(ReplicatedScaler::new(min_scale)),
        }
    }
}

impl Function {
    pub fn new(config: Arc<FunctionConfig>) -> Self {
        let state = FunctionState::new(config);
        Self {
            scaler: Scaler::new(state.config.limits.kind, &state),
            state,
            deadline: None,
            groups: Vec::new(),
            blocked: None,
            last_refusal: None,
        }
    }

    /// Applies an update. A new revision drains the old pods, but waiters keep their position in the queue.
    pub fn set_config(&mut self, cx: &mut Context, config: Arc<FunctionConfig>) {
        let is_new_revision = config.revision != self.state.config.revision;
        match (&mut self.scaler, config.limits.kind) {
            (Scaler::Pooled(scaler), FunctionKind::Pooled(limits)) => {
                if is_new_revision {
                    scaler.replace_revision(&mut self.state, cx);
                }
                scaler.limits = limits;
            }
            (Scaler::Replicated(scaler), FunctionKind::Replicated { min_scale }) if !is_new_revision => {
                scaler.min_scale = min_scale
            }
            (_, kind) => self.restart_as(cx, kind, &RetireReason::Changed),
        }
        self.state.config = config;
        self.state.is_deleted = false;
    }

    pub fn delete(&mut self, cx: &mut Context) {
        self.state.is_deleted = true;
        self.restart_as(cx, self.state.config.limits.kind, &RetireReason::Deleted);
        self.state.refuse_waiters(cx, &Error::no_function(self.state.key()));
    }

    /// Cancels every start, drains every pod, and begins again with a new scaler.
    fn restart_as(&mut self, cx: &mut Context, kind: FunctionKind, reason: &RetireReason) {
        if let Scaler::Pooled(scaler) = &mut self.scaler {
            scaler.cancel_all(&mut self.state, cx, reason);
        }
        self.state.drain_matching(cx, reason, |_| true);
        self.scaler = Scaler::new(kind, &self.state);
    }

    /// Ends a lease or withdraws a waiter. The lease of a direct client is taken to have carried one request.
    pub fn release(&mut self, cx: &mut Context, id: &LeaseId, idle: Duration) {
        if let (Scaler::Pooled(scaler), None, Some(lease)) = (&mut self.scaler, &id.router, self.state.leases.get(id)) {
            scaler.start_policy.requests_finished(1, (cx.now - lease.since).saturating_sub(idle));
        }
        self.state.release(cx, id, idle);
    }

    /// Makes all the grants, starts and retirements that are due. Returns when more will be due without an event.
    pub fn evaluate(&mut self, cx: &mut Context) -> Option<Instant> {
        match &mut self.scaler {
            _ if self.state.is_recovering => None,
            Scaler::Pooled(scaler) => scaler.evaluate(&mut self.state, cx),
            Scaler::Replicated(scaler) => scaler.evaluate(&mut self.state, cx),
        }
    }

    /// See `Ledger::warm`. Returns `None` for a deleted function.
    pub fn warm(&mut self, cx: &mut Context, pods: usize) -> Option<usize> {
        if self.state.is_deleted {
            return None;
        }
        self.state.pods.values_mut().for_each(|pod| pod.last_used = cx.now);
        Some(match &mut self.scaler {
            Scaler::Pooled(scaler) => scaler.warm(&self.state, pods),
            Scaler::Replicated(scaler) => scaler.warm(&self.state),
        })
    }

    pub fn is_warming(&self) -> bool {
        match &self.scaler {
            Scaler::Pooled(scaler) => scaler.pods_to_warm > 0,
            Scaler::Replicated(scaler) => scaler.is_warming,
        }
    }

    /// `None` for a replica, which takes any number of requests.
    pub fn slots_per_pod(&self) -> Option<usize> {
        match &self.scaler {
            Scaler::Pooled(scaler) => Some(scaler.slots_per_pod()),
            Scaler::Replicated(_) => None,
        }
    }

    /// Whether the queued acquires stand for waiting requests. They do not once a replicated function has a replica:
    /// each router then keeps one acquire open only to learn of the next replica.
    pub fn queue_holds_requests(&self) -> bool {
        matches!(self.scaler, Scaler::Pooled(_)) || self.state.serving_pods() == 0
    }
}
