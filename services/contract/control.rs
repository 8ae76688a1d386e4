//! The messages of a `Control` stream. `control.proto` says what each means.

use std::time::Duration;

use super::{Key, PodName, Session, Ticket, TraceId};

/// Unsent messages at either end. One more ends the session, and the next hello sets everything right.
pub(crate) const MAX_CONTROL_BACKLOG: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub session: Session,
    pub holdings: Vec<Holding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Holding {
    pub function: Key,
    pub leases: Vec<(Ticket, PodName)>,
}

/// What a router says after its hello.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FromRouter {
    Usage { functions: Vec<FunctionUsage>, reply_to: Option<u64> },
    Answer(Answer),
    PodFault { ticket: Ticket, fault: Fault },
    Released { ticket: Ticket, idle: Duration },
    Goodbye,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FunctionUsage {
    pub function: Key,
    pub waiters: u32,
    pub longest_wait: Option<(Duration, Option<TraceId>)>,
    pub requests: u64,
    pub leases: Vec<LeaseUsage>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LeaseUsage {
    pub ticket: Ticket,
    pub busy: bool,
    pub lasted: Duration,
    pub trace: Option<TraceId>,
    pub requests: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Answer {
    pub function: Key,
    pub round: u64,
    pub last_ticket: Ticket,
    pub tickets: Vec<Ticket>,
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
    Recalled { function: Key, ticket: Ticket },
    ReportUsage { serial: u64 },
}

/// The part of `Wanted` that stands until the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Demand {
    pub slots: u32,
    pub starting_slots: u32,
}
