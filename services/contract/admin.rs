//! What the `Admin` service lists.

use std::{net::SocketAddr, time::SystemTime};

use super::{FunctionMeta, Key};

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

/// Which functions a listing covers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Filter {
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl Filter {
    pub fn admits(&self, function: &Key) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| namespace == function.namespace.as_str())
            && self.name.as_ref().is_none_or(|name| name == function.name.as_str())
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
