//! The ledger's output: commands for the driver, and the reasons why pods start and stop.

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    contract::{FunctionConfig, Key, LeaseEvent, LeaseId, PodName, Reason, RouterId, ToRouter, TraceId},
    executor::policy::{Forecast, rounded},
};

pub(crate) type StartId = u64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Command {
    /// Send this on the lease's stream.
    Lease(LeaseId, LeaseEvent),
    /// Send this on the router's control stream.
    Control(RouterId, ToRouter),
    /// End the router's control stream, so that it reconnects and lists its leases again.
    EndSession(RouterId),
    /// Another router remembers this one for the next executor, so it need not wait until it is stored.
    Admit(RouterId),
    /// Start a pod, and report the outcome to `pod_started` or `start_failed`.
    Start(Start),
    /// Abort a start. It may finish all the same.
    CancelStart(StartId),
    /// Scale a replicated function up to at least one replica, or down to its `MinScale`.
    Scale { function: Key, is_awake: bool },
    /// Delete the pod with this grace period. The ledger has already forgotten it.
    Retire { function: Key, pod: PodName, grace: Duration, reason: RetireReason },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Start {
    pub id: StartId,
    pub config: Arc<FunctionConfig>,
    pub reason: StartReason,
    /// The acquire that needs the pod, if there is one.
    pub cause: Option<LeaseId>,
    pub trace: Option<TraceId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StartReason {
    FirstCall,
    /// Lists how many slots each holder had.
    AllBusy(Vec<(String, u32)>),
    /// The same, and why waiting for those slots would not do.
    QueueTooSlow(Vec<(String, u32)>, Box<Forecast>),
    /// Holds the target.
    Provisioned(usize),
    /// Holds how long ago the pod was last needed, and how many earlier gaps the prediction rests on.
    Predicted {
        idle: Duration,
        gaps: usize,
    },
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
    /// See `StartReason::Predicted`.
    NoCallExpected {
        idle: Duration,
        gaps: usize,
    },
    /// Holds the most slots that the function had busy at once. See `pooled::underused`.
    Underused {
        busy_slots: usize,
    },
    Changed,
    Deleted,
    OnceOnly,
    /// Holds the cause as the back end reported it.
    Lost(String),
    Unreachable,
    TimedOut,
    RouterLost(RouterId),
    Overbooked,
    /// For another function, at a full quota.
    Evicted(Eviction),
    /// For another function, at a limit on pods.
    EvictedAtLimit(Eviction),
    /// The executor adopted more pods than the function's `concurrency` allows.
    Surplus,
    /// Names who asked for the drain.
    Drained(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Eviction {
    pub for_function: Key,
    /// The chance that the evicted pod would have been needed within five minutes.
    pub percent: u8,
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} has no pod; this one had a {}% chance of a call within 5 minutes",
            self.for_function, self.percent
        )
    }
}

impl StartReason {
    /// The code that `why.proto` lists, and the text for people.
    fn describe(&self) -> (&'static str, String) {
        let (code, text) = match self {
            Self::FirstCall => ("first_call", "first call"),
            Self::AllBusy(by) if by.is_empty() => ("all_busy", "more requests wait than the starting pods can take"),
            Self::AllBusy(by) => {
                let holders: Vec<_> = by.iter().map(|(holder, slots)| format!("{slots} by {holder}")).collect();
                return ("all_busy", format!("all slots busy ({})", holders.join(", ")));
            }
            Self::QueueTooSlow(by, forecast) => {
                return ("all_busy", format!("{}: {forecast}", Self::AllBusy(by.clone())));
            }
            Self::Provisioned(pods) => return ("provisioned", format!("its provisioned concurrency is {pods}")),
            Self::Predicted { idle, gaps } => {
                return (
                    "predicted",
                    format!("a call is likely after {} idle, by {gaps} earlier gaps", rounded(*idle)),
                );
            }
            Self::Changed => ("changed", "the function changed"),
            Self::PodLost => ("pod_lost", "its pod was lost"),
            Self::Reaped => ("reaped", "its pod was reaped earlier"),
            Self::Evicted => ("evicted", "its pod gave way to another function"),
            Self::Warmed => ("warmed", "warmed by hand, by a deployment or for an alias"),
            Self::Adopted => ("adopted", "an earlier executor left it"),
            Self::Scaled => ("scaled", "the function runs as replicas"),
            Self::OnceOnly => ("once_only", "the function is once-only"),
        };
        (code, text.to_owned())
    }

    pub(super) fn is_for_a_waiter(&self) -> bool {
        !matches!(self, Self::Warmed | Self::Provisioned(_) | Self::Predicted { .. })
    }

    pub fn code(&self) -> &'static str {
        self.describe().0
    }
}

impl fmt::Display for StartReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe().1)
    }
}

impl From<&StartReason> for Reason {
    fn from(reason: &StartReason) -> Self {
        Self::new(reason.code(), reason)
    }
}

impl RetireReason {
    /// The code that `why.proto` lists, and the text for people.
    pub fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Idle => ("idle", "idle".into()),
            Self::NoCallExpected { idle, gaps } => {
                ("idle", format!("a call is unlikely after {} idle, by {gaps} earlier gaps", rounded(*idle)))
            }
            Self::Underused { busy_slots } => {
                ("idle", format!("fewer pods will do, since the most slots busy at once was {busy_slots}"))
            }
            Self::Changed => ("changed", "the function changed".into()),
            Self::Deleted => ("deleted", "the function was deleted".into()),
            Self::OnceOnly => ("once_only", "it served its one request".into()),
            Self::Lost(cause) => ("lost", cause.clone()),
            Self::Unreachable => ("unreachable", "it takes no connections".into()),
            Self::TimedOut => ("timed_out", "a request passed the function's timeout".into()),
            Self::RouterLost(router) => ("router_lost", format!("router {router} was lost while it held a slot")),
            Self::Overbooked => ("overbooked", "routers claim more slots than it has".into()),
            Self::Evicted(eviction) => ("evicted", format!("the quota is full, and {eviction}")),
            Self::EvictedAtLimit(eviction) => ("evicted", format!("a limit on pods is reached, and {eviction}")),
            Self::Surplus => ("overbooked", "the function has more pods than its concurrency".into()),
            Self::Drained(requester) => ("drained", format!("drained by {requester}")),
        }
    }

    /// Whether something went wrong, as opposed to the ordinary end of a pod.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::Unreachable | Self::TimedOut | Self::RouterLost(_) | Self::Overbooked)
    }

    /// The reason to give for the next cold start, if the function's last pod was retired for this reason.
    pub(super) fn next_start_reason(&self) -> StartReason {
        match self {
            Self::Idle | Self::NoCallExpected { .. } | Self::Underused { .. } => StartReason::Reaped,
            Self::Evicted(_) | Self::EvictedAtLimit(_) => StartReason::Evicted,
            Self::Changed | Self::Deleted => StartReason::Changed,
            Self::OnceOnly => StartReason::OnceOnly,
            _ => StartReason::PodLost,
        }
    }
}

impl From<&RetireReason> for Reason {
    fn from(reason: &RetireReason) -> Self {
        let (code, text) = reason.describe();
        Self::new(code, text)
    }
}
