//! A specialized pod, and a slot on it.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    time::{Duration, Instant},
};

use super::{RetireReason, StartReason, outdated::Outdated};
use crate::{
    contract::{FunctionMeta, LeaseId, PodName, RouterId, TraceId},
    executor::backend::Endpoint,
};

/// Nothing runs on a drained pod, and a terminating one still counts against a quota.
pub(super) const SHORT_GRACE: Duration = Duration::from_secs(2);

/// Why a pod exists.
pub(super) struct Origin {
    pub reason: StartReason,
    pub since: Instant,
    pub trace: Option<TraceId>,
}

pub(super) struct Pod {
    pub origin: Origin,
    pub endpoint: Endpoint,
    pub state: PodState,
    /// The slots that are taken. No count is kept beside them.
    pub leases: BTreeSet<LeaseId>,
    /// When its last request ended, as far as released leases have told.
    pub last_used: Instant,
    pub was_lent: bool,
    /// Longer than `SHORT_GRACE` once a request that no lease accounts for may be running.
    pub grace: Duration,
    /// The router whose request that may be.
    pub lost_router: Option<RouterId>,
    /// That of its own revision, which an update may have replaced.
    pub function_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum PodState {
    /// Left by a drain, the reaper, or a once-only grant.
    Serving,
    /// Lent for its one request. It counts against `concurrency` until that ends.
    Spent,
    /// Its function changed while it was starting. It is retired when no acquire from before the change needs it.
    Outdated(Outdated),
    /// Its leases are recalled, and it is retired when the last has ended.
    Draining(RetireReason),
}

impl Pod {
    pub fn new(origin: Origin, endpoint: Endpoint, function_timeout: Duration, now: Instant) -> Self {
        let state = PodState::Serving;
        let leases = BTreeSet::new();
        Self {
            origin,
            endpoint,
            state,
            leases,
            last_used: now,
            was_lent: false,
            grace: SHORT_GRACE,
            lost_router: None,
            function_timeout,
        }
    }

    pub fn may_still_serve(&mut self, lost_router: &RouterId) {
        self.grace = self.grace.max(self.function_timeout);
        self.lost_router = Some(lost_router.clone());
    }

    pub fn is_serving(&self) -> bool {
        self.state == PodState::Serving
    }

    /// Whether it is on its way out.
    pub fn is_draining(&self) -> bool {
        matches!(self.state, PodState::Outdated(_) | PodState::Draining(_))
    }

    pub fn outdated(&self) -> Option<&Outdated> {
        if let PodState::Outdated(code) = &self.state { Some(code) } else { None }
    }
}

pub(super) struct Lease {
    pub pod: PodName,
    /// As the holder named it.
    pub function: FunctionMeta,
    pub peer: Option<SocketAddr>,
    /// False once a hello has listed it.
    pub has_stream: bool,
    // What its router last reported. Only listings read these.
    pub busy: bool,
    pub since: Instant,
    pub requests: u64,
    pub trace: Option<TraceId>,
}

impl Lease {
    pub fn holder(&self, id: &LeaseId) -> String {
        super::queue::holder(id, self.peer)
    }
}
