//! The rows that the `Admin` service lists, and the filters and pages of its listings.

use std::{net::SocketAddr, time::SystemTime};

use super::{Event, EventKind, FunctionMeta, Key, PolicyInfo, Reason, TraceId, TrafficSummary, meta::split_name};

/// A function's state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionInfo {
    /// The function's current identity, as [`Client::lease`](super::Client::lease) takes it.
    pub meta: FunctionMeta,
    /// Pods that take requests.
    pub pods: u32,
    /// Pods that are being found or loaded.
    pub starting_pods: u32,
    /// Pods that take no new request, and are removed when their leases end.
    pub draining_pods: u32,
    /// Slots that are taken.
    pub leases: u32,
    /// Taken slots, without those that a router keeps idle.
    pub busy_leases: u32,
    /// Requests that wait for a slot, in the executor or in a router.
    pub waiters: u32,
    /// Requests given a slot since the executor started.
    pub requests: u64,
    /// Pods loaded since the executor started.
    pub cold_starts: u64,
    /// Why the last start failed, until one succeeds or the function changes.
    pub last_error: Option<String>,
    /// `None` for a function that runs as replicas.
    pub policy: Option<PolicyInfo>,
    /// Its aliases, in order of name. A version has none.
    pub aliases: Vec<AliasInfo>,
    pub(crate) traffic: Option<TrafficSummary>,
}

/// An alias's state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AliasInfo {
    /// The FunctionAlias's name.
    pub name: String,
    /// The version that gets its requests, if it has one.
    pub version: Option<String>,
    /// The version that gets the rest, if the requests are split.
    pub secondary_version: Option<String>,
    /// With a secondary version, the percentage that `version` gets.
    pub weight: Option<u32>,
    /// Why it does not serve what its spec asks for.
    pub pending: Option<Reason>,
}

/// A slot that is taken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeaseInfo {
    /// The lease's name.
    pub lease_id: String,
    /// The function, as the holder named it.
    pub function: FunctionMeta,
    /// The pod's name.
    pub pod: String,
    /// The pod's address.
    pub address: SocketAddr,
    /// The router's id, or the address of a client that is not a router.
    pub holder: String,
    /// What the lease is doing.
    pub state: LeaseState,
    /// Since when it has been in that state.
    pub since: SystemTime,
    /// Requests that it has carried, if its holder is a router.
    pub requests: u64,
    /// Its pod is draining, and the holder has been asked to release it.
    pub recalled: bool,
    /// The trace of its current request, or else of its last one.
    pub trace_id: Option<TraceId>,
}

/// What a lease is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LeaseState {
    /// It carries a request. A lease whose holder is not a router always counts as busy.
    Busy,
    /// A router keeps it for the next request.
    Idle,
    /// Its router has lost its connection to the executor, which holds the slot for it for a while.
    Parked,
}

/// A specialized pod, or one that is being started.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodInfo {
    /// The current version of its function.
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
    /// The trace of the request for which it was started.
    pub trace_id: Option<TraceId>,
    /// Why it is draining.
    pub drain_reason: Option<Reason>,
    /// Its `requestsPerPod`, or 0 for a replica, which has no limit.
    pub slots: u32,
    /// Slots that are taken.
    pub leases: u32,
    /// Taken slots, without those that a router keeps idle.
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
    /// It takes no new request, and is removed when its leases have ended.
    Draining,
    /// It was adopted from an earlier executor, and gets no new lease until the routers have reported theirs.
    Recovering,
}

/// The requests that wait for one function at one holder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaiterInfo {
    /// The function, as it is now.
    pub function: FunctionMeta,
    /// The router's id, or the address of a client that is not a router.
    pub holder: String,
    /// How many requests wait.
    pub requests: u32,
    /// When the oldest request arrived.
    pub since: SystemTime,
    /// The oldest one's trace.
    pub trace_id: Option<TraceId>,
    /// What they wait for.
    pub reason: Reason,
}

/// Narrows a listing. The default matches everything, and a listing ignores the fields that its rows lack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// Only this namespace.
    pub namespace: Option<String>,
    /// Only functions of this name, or with `FUNCTION:VERSION` only that version.
    pub name: Option<String>,
    /// Only this pod.
    pub pod: Option<String>,
    /// Only this holder.
    pub holder: Option<String>,
    /// Only events of these kinds, unless it is empty.
    pub kinds: Vec<EventKind>,
    /// Also the rows of the functions' published versions.
    pub versions: bool,
}

fn matches(wanted: Option<&String>, actual: Option<&str>) -> bool {
    wanted.is_none_or(|wanted| actual == Some(wanted))
}

impl Filter {
    /// Matches one function.
    pub fn function(namespace: &str, name: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), name: Some(name.to_owned()), ..Self::default() }
    }

    /// Treats empty fields as absent, since some clients cannot leave a field out.
    pub(crate) fn without_blanks(mut self) -> Self {
        for field in [&mut self.namespace, &mut self.name, &mut self.pod, &mut self.holder] {
            field.take_if(|text| text.is_empty());
        }
        self
    }

    pub(crate) fn matches(&self, function: &Key) -> bool {
        self.matches_qualified(function.namespace.as_str(), function.name.as_str())
    }

    pub(crate) fn matches_qualified(&self, namespace: &str, name: &str) -> bool {
        let matches_as = |name| self.matches_names(Some((namespace, name)));
        match split_name(name) {
            (function, None) => matches_as(function),
            // A client that knows nothing of versions would take their rows for the live function's.
            (function, Some(_)) => (self.versions && matches_as(function)) || (self.name.is_some() && matches_as(name)),
        }
    }

    fn matches_names(&self, function: Option<(&str, &str)>) -> bool {
        let (namespace, name) = function.unzip();
        matches(self.namespace.as_ref(), namespace) && matches(self.name.as_ref(), name)
    }

    pub(crate) fn matches_pod(&self, pod: &str) -> bool {
        matches(self.pod.as_ref(), Some(pod))
    }

    pub(crate) fn matches_holder(&self, holder: &str) -> bool {
        matches(self.holder.as_ref(), Some(holder))
    }

    pub(crate) fn matches_event(&self, event: &Event) -> bool {
        self.matches_names(event.function.as_ref().map(|(namespace, name)| (namespace.as_str(), name.as_str())))
            && matches(self.pod.as_ref(), event.pod.as_deref())
            && (self.kinds.is_empty() || self.kinds.contains(&event.kind))
    }
}

/// Asks for one page. A page starts after a named row, not at an offset, so changes in between skip nothing.
///
/// An event's cursor is its serial. Any other row's is its function, and the row's own name within that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Query<Cursor = (Key, String)> {
    pub filter: Filter,
    pub size: usize,
    pub after: Option<Cursor>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Page<T, Cursor = (Key, String)> {
    pub rows: Vec<T>,
    pub next: Option<Cursor>,
}

impl<Cursor> Query<Cursor> {
    /// Takes a page from `rows`, which must start after `after`. `cursor` gives the `after` that continues from a row.
    pub fn page<T>(&self, mut rows: impl Iterator<Item = T>, cursor: impl Fn(&T) -> Cursor) -> Page<T, Cursor> {
        let page: Vec<T> = rows.by_ref().take(self.size).collect();
        Page { next: rows.next().and(page.last()).map(cursor), rows: page }
    }
}
