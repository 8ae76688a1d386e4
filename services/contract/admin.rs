//! What the `Admin` service lists.

use std::{net::SocketAddr, time::SystemTime};

use super::{Event, EventKind, FunctionMeta, Key, TraceId};

/// A function's state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionInfo {
    /// What to lease with.
    pub meta: FunctionMeta,
    /// Pods that take requests.
    pub pods: u32,
    /// Pods that are being found or loaded.
    pub starting_pods: u32,
    /// Pods that take no new request, and go when their leases end.
    pub draining_pods: u32,
    /// Slots that are taken.
    pub leases: u32,
    /// Those of them that are not kept idle by a router.
    pub busy_leases: u32,
    /// Requests that wait for a slot, in the executor or in a router.
    pub waiters: u32,
    /// Requests given a slot since the executor started.
    pub requests: u64,
    /// Pods loaded since the executor started.
    pub cold_starts: u64,
    /// Why the last start failed, until one succeeds or the function changes.
    pub last_error: Option<String>,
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
    /// The router's id, or the address of a client that is no router.
    pub holder: String,
    /// What the lease is doing.
    pub state: LeaseState,
    /// Since when it has been in that state.
    pub since: SystemTime,
    /// Requests that it has carried, if its holder is a router.
    pub requests: u64,
    /// Its pod is draining, and the holder has been asked to let go.
    pub recalled: bool,
    /// That of the request that is on it, or was last.
    pub trace_id: Option<TraceId>,
}

/// What a lease is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LeaseState {
    /// A request is on it, or its holder is no router and so can't say.
    Busy,
    /// A router keeps it for the next request.
    Idle,
    /// Its router is out of touch.
    Parked,
}

/// Narrows a listing. The default admits all, and a listing ignores the fields that its rows lack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// Only this namespace.
    pub namespace: Option<String>,
    /// Only functions of this name.
    pub name: Option<String>,
    /// Only this pod.
    pub pod: Option<String>,
    /// Only this holder.
    pub holder: Option<String>,
    /// Only events of these kinds, unless it is empty.
    pub kinds: Vec<EventKind>,
}

fn admits(wanted: Option<&String>, actual: Option<&str>) -> bool {
    wanted.is_none_or(|wanted| actual == Some(wanted))
}

impl Filter {
    /// Admits one function.
    pub fn function(namespace: &str, name: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), name: Some(name.to_owned()), ..Self::default() }
    }

    /// Clients that can't leave a field out send it empty.
    pub(crate) fn without_blanks(mut self) -> Self {
        for field in [&mut self.namespace, &mut self.name, &mut self.pod, &mut self.holder] {
            field.take_if(|text| text.is_empty());
        }
        self
    }

    pub(crate) fn admits(&self, function: &Key) -> bool {
        self.admits_names(Some((function.namespace.as_str(), function.name.as_str())))
    }

    fn admits_names(&self, function: Option<(&str, &str)>) -> bool {
        let (namespace, name) = function.unzip();
        admits(self.namespace.as_ref(), namespace) && admits(self.name.as_ref(), name)
    }

    pub(crate) fn admits_pod(&self, pod: &str) -> bool {
        admits(self.pod.as_ref(), Some(pod))
    }

    pub(crate) fn admits_holder(&self, holder: &str) -> bool {
        admits(self.holder.as_ref(), Some(holder))
    }

    pub(crate) fn admits_event(&self, event: &Event) -> bool {
        self.admits_names(event.function.as_ref().map(|(namespace, name)| (namespace.as_str(), name.as_str())))
            && admits(self.pod.as_ref(), event.pod.as_deref())
            && (self.kinds.is_empty() || self.kinds.contains(&event.kind))
    }
}

/// Asks for one page. A page starts after a named row, not at an offset, so changes in between skip nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Query {
    pub filter: Filter,
    pub size: usize,
    /// The function of the last row, and that row's own name within it.
    pub after: Option<(Key, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Page<T> {
    pub rows: Vec<T>,
    pub next: Option<(Key, String)>,
}

impl Query {
    /// Cuts a page from the rows that follow `after`.
    pub fn page<T>(&self, rows: impl Iterator<Item = T>, place: impl Fn(&T) -> (Key, String)) -> Page<T> {
        let mut rest = rows.peekable();
        let rows: Vec<T> = rest.by_ref().take(self.size).collect();
        let next = rest.peek().and(rows.last()).map(place);
        Page { rows, next }
    }
}
