//! What the ledger wants done, and why.

use std::{fmt, sync::Arc, time::Duration};

use crate::contract::{FunctionRoute, Key, LeaseEvent, LeaseId, PodName, Reason, RouterId, ToRouter, TraceId};

pub(crate) type StartId = u64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Command {
    /// Send this on the lease's stream.
    Lease(LeaseId, LeaseEvent),
    /// Send this on the router's control stream.
    Tell(RouterId, ToRouter),
    /// End the router's control stream, so that it says hello again.
    EndSession(RouterId),
    /// Report the outcome to `started` or `start_failed`.
    Start {
        id: StartId,
        function: Arc<FunctionRoute>,
        reason: StartReason,
        /// The acquire on whose behalf it is started.
        cause: Option<LeaseId>,
        trace: Option<TraceId>,
    },
    CancelStart(StartId),
    /// For a replicated function.
    Scale {
        function: Key,
        is_awake: bool,
    },
    Retire {
        function: Key,
        pod: PodName,
        grace: Duration,
        reason: RetireReason,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StartReason {
    FirstCall,
    /// With the number of slots that each holder had.
    AllBusy(Vec<(String, u32)>),
    Changed,
    PodLost,
    Reaped,
    Evicted,
    Warmed,
    Adopted,
    Scaled,
    OnceOnly,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum RetireReason {
    Idle,
    Changed,
    Deleted,
    OnceOnly,
    /// With the back end's account of it.
    Lost(String),
    Unreachable,
    TimedOut,
    RouterLost(RouterId),
    /// Routers claim more of its slots than it has.
    Overbooked,
    /// For this function, at a full quota.
    Evicted(Key),
    /// With who asked.
    Drained(String),
}

impl StartReason {
    /// As `why.proto` lists them.
    pub fn code(&self) -> &'static str {
        match self {
            Self::FirstCall => "first_call",
            Self::AllBusy(_) => "all_busy",
            Self::Changed => "changed",
            Self::PodLost => "pod_lost",
            Self::Reaped => "reaped",
            Self::Evicted => "evicted",
            Self::Warmed => "warmed",
            Self::Adopted => "adopted",
            Self::Scaled => "scaled",
            Self::OnceOnly => "once_only",
        }
    }
}

impl From<&StartReason> for Reason {
    fn from(reason: &StartReason) -> Self {
        Self::new(reason.code(), reason)
    }
}

impl From<&RetireReason> for Reason {
    fn from(reason: &RetireReason) -> Self {
        Self::new(reason.code(), reason)
    }
}

impl RetireReason {
    /// As `why.proto` lists them.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Changed => "changed",
            Self::Deleted => "deleted",
            Self::OnceOnly => "once_only",
            Self::Lost(_) => "lost",
            Self::Unreachable => "unreachable",
            Self::TimedOut => "timed_out",
            Self::RouterLost(_) => "router_lost",
            Self::Overbooked => "overbooked",
            Self::Evicted(_) => "evicted",
            Self::Drained(_) => "drained",
        }
    }

    /// Why the function needs a pod again after its last one went for this reason.
    pub(super) fn sequel(&self) -> StartReason {
        match self {
            Self::Idle => StartReason::Reaped,
            Self::Evicted(_) => StartReason::Evicted,
            Self::Changed | Self::Deleted => StartReason::Changed,
            Self::OnceOnly => StartReason::OnceOnly,
            Self::Lost(_)
            | Self::Unreachable
            | Self::TimedOut
            | Self::RouterLost(_)
            | Self::Overbooked
            | Self::Drained(_) => StartReason::PodLost,
        }
    }
}

impl fmt::Display for StartReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FirstCall => "first call",
            Self::AllBusy(holders) if holders.is_empty() => "more requests wait than the starting pods can take",
            Self::AllBusy(holders) => {
                let holders: Vec<_> = holders.iter().map(|(holder, slots)| format!("{slots} by {holder}")).collect();
                return write!(f, "all slots busy ({})", holders.join(", "));
            }
            Self::Changed => "the function changed",
            Self::PodLost => "its pod was lost",
            Self::Reaped => "its pod was reaped earlier",
            Self::Evicted => "its pod gave way to another function",
            Self::Warmed => "warmed by hand",
            Self::Adopted => "an earlier executor left it",
            Self::Scaled => "the function runs as replicas",
            Self::OnceOnly => "the function is once-only",
        })
    }
}

impl fmt::Display for RetireReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Idle => "idle",
            Self::Changed => "the function changed",
            Self::Deleted => "the function was deleted",
            Self::OnceOnly => "it served its one request",
            Self::Lost(cause) => cause,
            Self::Unreachable => "it takes no connections",
            Self::TimedOut => "a request passed the function's timeout",
            Self::RouterLost(router) => return write!(f, "router {router} was lost while it held a slot"),
            Self::Overbooked => "routers claim more slots than it has",
            Self::Drained(asker) => return write!(f, "drained by {asker}"),
            Self::Evicted(function) => return write!(f, "the quota is full, and {function} has no pod"),
        })
    }
}
