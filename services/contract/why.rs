//! What `Admin` says of pods, waiters and events, each with its reason.

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use super::{Filter, FunctionMeta, Key, TraceId};

/// Why something happened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reason {
    /// One of the fixed words that `admin.proto` lists.
    pub code: String,
    /// The same for people, with the particulars.
    pub text: String,
}

impl Reason {
    pub(crate) fn new(code: &str, text: impl ToString) -> Self {
        Self { code: code.to_owned(), text: text.to_string() }
    }
}

/// A specialized pod, or one that is being started.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodInfo {
    /// Its function, as that is now.
    pub function: FunctionMeta,
    /// `None` while it is starting.
    pub pod: Option<String>,
    /// `None` while it is starting.
    pub address: Option<SocketAddr>,
    /// What it is doing.
    pub state: PodState,
    /// When its start began, or it was adopted.
    pub since: SystemTime,
    /// Why it exists.
    pub reason: Reason,
    /// That of the request for which it was started.
    pub trace_id: Option<TraceId>,
    /// Why it is draining.
    pub drain_reason: Option<Reason>,
    /// Its `requestsPerPod`, or 0 for a replica, which has no limit.
    pub slots: u32,
    /// Slots that are taken.
    pub leases: u32,
    /// Those of them that are not kept idle by a router.
    pub busy_leases: u32,
    /// When its last request ended, if none is on it.
    pub idle_since: Option<SystemTime>,
}

/// What a pod is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PodState {
    /// It is being found or loaded.
    Starting,
    /// It takes requests.
    Serving,
    /// It takes no new request, and goes when its leases have ended.
    Draining,
    /// An earlier executor left it, and it is not lent until the routers have resumed.
    Recovering,
}

/// The requests that wait for one function at one holder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaiterInfo {
    /// The function, as it is now.
    pub function: FunctionMeta,
    /// The router's id, or the address of a client that is no router.
    pub holder: String,
    /// How many they are.
    pub requests: u32,
    /// When the oldest came.
    pub since: SystemTime,
    /// The oldest one's trace.
    pub trace_id: Option<TraceId>,
    /// What they wait for.
    pub reason: Reason,
}

/// Something that happened to a pod or a router.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Counts from 1 in each executor process.
    pub serial: u64,
    /// When it happened.
    pub time: SystemTime,
    /// What happened.
    pub kind: EventKind,
    /// The namespace and name of the function, unless it is about a router.
    pub function: Option<(String, String)>,
    /// The pod, if there is one.
    pub pod: Option<String>,
    /// Why it happened.
    pub reason: Reason,
    /// Why a start failed.
    pub error: Option<String>,
    /// How long a start took.
    pub took: Option<Duration>,
    /// That of the request for which a pod was started.
    pub trace_id: Option<TraceId>,
}

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A pod loaded its function.
    Started,
    /// A start failed.
    StartFailed,
    /// A pod of an earlier executor was taken over.
    Adopted,
    /// A pod was told to stop.
    Retired,
    /// The ledger and the real pods differed, and were brought in line.
    Repaired,
    /// A router opened a session.
    RouterConnected,
    /// A router's session ended.
    RouterDisconnected,
    /// A kind from a later release.
    Other,
}

impl Event {
    /// Its serial is given when it is recorded.
    pub(crate) fn new(kind: EventKind, reason: Reason) -> Self {
        let time = SystemTime::now();
        Self { serial: 0, time, kind, function: None, pod: None, reason, error: None, took: None, trace_id: None }
    }

    pub(crate) fn of(self, function: &Key, pod: Option<impl ToString>) -> Self {
        let function = Some((function.namespace.to_string(), function.name.to_string()));
        Self { function, pod: pod.map(|pod| pod.to_string()), ..self }
    }
}

/// Asks for one page of events, newest first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EventQuery {
    pub filter: Filter,
    pub size: usize,
    pub before: Option<u64>,
}
