//! The events that the `Admin` service reports, and the reasons that it gives.

use std::time::{Duration, SystemTime};

use super::{Key, TraceId};

/// Why something happened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reason {
    /// One of the fixed words that `admin.proto` lists.
    pub code: String,
    /// An explanation for people, with details.
    pub text: String,
}

impl Reason {
    pub(crate) fn new(code: &str, text: impl ToString) -> Self {
        Self { code: code.to_owned(), text: text.to_string() }
    }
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
    /// The trace of the request for which a pod was started.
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
    /// The executor's records differed from the pods that exist, and the difference was repaired.
    Repaired,
    /// A router opened a session.
    RouterConnected,
    /// A router's session ended.
    RouterDisconnected,
    /// A kind from a later release.
    Other,
}

impl EventKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::StartFailed => "start_failed",
            Self::Adopted => "adopted",
            Self::Retired => "retired",
            Self::Repaired => "repaired",
            Self::RouterConnected => "router_connected",
            Self::RouterDisconnected => "router_disconnected",
            Self::Other => "other",
        }
    }
}

impl Event {
    /// Makes an event whose serial is still 0. The executor assigns one when it records the event.
    pub(crate) fn new(kind: EventKind, reason: Reason) -> Self {
        let time = SystemTime::now();
        Self { serial: 0, time, kind, function: None, pod: None, reason, error: None, took: None, trace_id: None }
    }

    pub(crate) fn of(self, function: &Key, pod: Option<impl ToString>) -> Self {
        let function = Some((function.namespace.to_string(), function.name.to_string()));
        Self { function, pod: pod.map(|pod| pod.to_string()), ..self }
    }
}
