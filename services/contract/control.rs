//! The messages of a `Control` stream, which each router keeps open to the executor. `control.proto` documents them.

use std::{collections::BTreeMap, time::Duration};

use super::{FunctionTraffic, Key, LeaseNumber, PodName, RouterId, ServingPods, Session, TermId, TraceId};

/// The most unsent messages at either end. One more ends the session, and the next hello resynchronizes both sides.
pub(crate) const MAX_CONTROL_BACKLOG: usize = 200_000;
pub(crate) const MAX_REMEMBERED_ROUTERS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub session: Session,
    pub holdings: Vec<Holding>,
    /// The term that it is meant for. A router of an older release names none.
    pub term: Option<TermId>,
    pub remembered_routers: Vec<RouterId>,
    /// The router's own pod.
    pub pod: Option<PodName>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Holding {
    pub function: Key,
    pub leases: Vec<(LeaseNumber, PodName)>,
}

/// A message that a router sends after its [`Hello`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FromRouter {
    Usage { functions: Vec<FunctionUsage>, reply_to: Option<u64> },
    Answer(Answer),
    PodFault { number: LeaseNumber, fault: Fault },
    Released { number: LeaseNumber, idle: Duration },
    RoutersRemembered { serial: u64 },
    Traffic(Vec<FunctionTraffic>),
    Goodbye,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FunctionUsage {
    pub function: Key,
    pub waiters: u32,
    pub longest_wait: Option<(Duration, Option<TraceId>)>,
    pub requests: u64,
    pub finished: Finished,
    /// Since the last report. It is 0 unless the function has sticky routing.
    pub most_busy_slots: u32,
    pub leases: Vec<LeaseUsage>,
}

/// The requests that have ended since the last report, and how long they had their slots in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Finished {
    pub requests: u64,
    pub time: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LeaseUsage {
    pub number: LeaseNumber,
    pub busy: bool,
    pub lasted: Duration,
    pub trace: Option<TraceId>,
    pub requests: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Answer {
    pub function: Key,
    pub round: u64,
    pub last_number: LeaseNumber,
    pub numbers: Vec<LeaseNumber>,
    pub has_idle: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Unreachable,
    TimedOut,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ToRouter {
    Welcome,
    Wanted { function: Key, demand: Demand, round: Option<u64> },
    ServingPods { function: Key, pods: ServingPods },
    PodsWanted { function: Key, pods: BTreeMap<PodName, u32> },
    Recalled { function: Key, number: LeaseNumber },
    ReportUsage { serial: u64 },
    TermChanged { is_expired: bool },
    RememberRouters { serial: u64, routers: Vec<RouterId> },
}

/// How many leases the executor wants back, and how many slots are starting. It holds until the next `Wanted`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Demand {
    pub leases_wanted: u32,
    pub starting_slots: u32,
}
