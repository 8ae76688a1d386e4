//! The ledger's records of one specialized pod and of one lease on it.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    command::{RetireReason, StartReason},
    context::Context,
};
use crate::{
    contract::{FunctionConfig, FunctionMeta, LeaseId, LeaseState, PodName, PodStart, PoolLimits, RouterId, TraceId},
    executor::backend::Endpoint,
};

/// The grace period of a drained pod. Nothing runs on it, and while it terminates it still counts against a quota.
pub(super) const SHORT_GRACE: Duration = Duration::from_secs(2);

/// Why and when a pod was started.
pub(super) struct Origin {
    pub reason: StartReason,
    pub since: Instant,
    pub trace: Option<TraceId>,
}

pub(super) struct Pod {
    pub origin: Origin,
    pub ready_at: Instant,
    pub endpoint: Endpoint,
    pub phase: Phase,
    /// The slots that are taken. There is no separate counter that could disagree with this set.
    pub leases: BTreeSet<LeaseId>,
    /// When its last request ended, as far as released leases have reported.
    pub last_used: Instant,
    /// Until this is set, the next grant is reported as a cold start. It is preset for an adopted pod, and for a
    /// replica that nobody waited for.
    pub was_granted: bool,
    /// The grace period with which it will be deleted.
    pub grace: Duration,
    /// The routers that were lost, and may still have a request running on the pod.
    pub lost_routers: BTreeSet<RouterId>,
    /// The timeout of the revision that the pod loaded. The function's may have changed since.
    pub function_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Its free slots can be granted.
    Serving,
    /// A once-only pod that has been granted for its one request. It counts against `concurrency` until that ends.
    Spent,
    /// The function changed while the pod was starting. See `pooled::outdated`.
    Outdated(OldRevision),
    /// Its leases have been recalled, and it is retired when the last one ends.
    Draining(RetireReason),
}

/// A revision of a pooled function that has been replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct OldRevision {
    pub config: Arc<FunctionConfig>,
    pub limits: PoolLimits,
    /// It may serve the waiters up to this position in the queue, who arrived before it was replaced.
    pub last_position: u64,
}

impl Pod {
    pub fn new(origin: Origin, endpoint: Endpoint, function_timeout: Duration, now: Instant) -> Self {
        Self {
            origin,
            ready_at: now,
            endpoint,
            phase: Phase::Serving,
            leases: BTreeSet::new(),
            last_used: now,
            was_granted: false,
            grace: SHORT_GRACE,
            lost_routers: BTreeSet::new(),
            function_timeout,
        }
    }

    /// Its start, if an acquire that came at this time had to wait for that.
    pub fn start_awaited_since(&self, since: Instant) -> Option<PodStart> {
        // The ledger first hears of a replica when that is ready.
        let began = if self.origin.reason == StartReason::Scaled { since } else { self.origin.since };
        (since < self.ready_at)
            .then(|| PodStart { time: self.ready_at - began, reason: self.origin.reason.code().into() })
    }

    /// Gives a request that no lease covers the time to finish when the pod is deleted.
    pub fn extend_grace_period(&mut self) {
        self.grace = self.grace.max(self.function_timeout);
    }

    pub fn mark_used_by_lost_router(&mut self, router: &RouterId) {
        self.extend_grace_period();
        self.lost_routers.insert(router.clone());
    }

    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Serving
    }

    /// Whether it is on its way out, and so no longer counts against `concurrency`.
    pub fn is_draining(&self) -> bool {
        matches!(self.phase, Phase::Outdated(_) | Phase::Draining(_))
    }

    pub fn old_revision(&self) -> Option<&OldRevision> {
        if let Phase::Outdated(revision) = &self.phase { Some(revision) } else { None }
    }
}

pub(super) struct Lease {
    pub pod: PodName,
    /// The function as the holder named it in its acquire.
    pub function: FunctionMeta,
    pub peer: Option<SocketAddr>,
    /// False once its router has reconnected and listed it. Its recall and release then use the control stream.
    pub has_stream: bool,
    /// Its request passed the function's timeout, and may still be running.
    pub has_timed_out: bool,
    // The rest is what its router last reported. Listings and policies read it, but no grant depends on it.
    pub busy: bool,
    pub since: Instant,
    pub requests: u64,
    pub trace: Option<TraceId>,
}

impl Lease {
    pub fn new(pod: PodName, function: FunctionMeta, now: Instant) -> Self {
        Self {
            pod,
            function,
            peer: None,
            has_stream: true,
            has_timed_out: false,
            busy: true,
            since: now,
            requests: 0,
            trace: None,
        }
    }

    /// What the lease is doing, and since when.
    pub fn state(&self, cx: &Context, id: &LeaseId) -> (LeaseState, Instant) {
        match id.router.as_ref().and_then(|router| cx.routers.get(router)) {
            Some(router) if !router.is_connected => (LeaseState::Parked, router.last_heard),
            _ if self.busy => (LeaseState::Busy, self.since),
            _ => (LeaseState::Idle, self.since),
        }
    }
}

/// How listings name the holder of a lease or waiter: by its router's id, or by the address of a direct client.
pub(super) fn holder_name(id: &LeaseId, peer: Option<SocketAddr>) -> String {
    let router = id.router.as_ref().map(ToString::to_string);
    router.or_else(|| peer.map(|peer| peer.to_string())).unwrap_or_else(|| "unknown".to_owned())
}
