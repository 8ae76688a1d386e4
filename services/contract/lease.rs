//! The messages of a `Lease` stream.

use std::{fmt, net::SocketAddr, str::FromStr, sync::Arc, time::Duration};

use super::{Error, FunctionMeta, PodName, Revision, RouterId, StickyAcquire, TraceParent, Uid};

/// The most requests that wait for one function, in a router and in the executor alike.
pub(crate) const MAX_WAITERS: usize = 10_000;

/// The number that a router gives to one of its leases. It is unique within that router. The proto calls it a ticket.
pub(crate) type LeaseNumber = u64;

/// One control stream of one router.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Session {
    pub router: RouterId,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Acquire {
    pub function: FunctionMeta,
    /// `None` for a direct client: one that is not a router, such as a script.
    pub router_lease: Option<(Session, LeaseNumber)>,
    /// It travels as the call's `traceparent` header.
    pub trace: Option<TraceParent>,
    pub sticky: Option<StickyAcquire>,
}

impl Acquire {
    /// The acquire of a direct client, with no trace and no key.
    pub fn direct(function: FunctionMeta) -> Self {
        Self { function, router_lease: None, trace: None, sticky: None }
    }
}

/// A router numbers its own leases, so that their ids survive a reconnect or a fail-over. The executor numbers those of
/// direct clients.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LeaseId {
    pub router: Option<RouterId>,
    pub number: LeaseNumber,
}

impl LeaseId {
    pub fn of(router: &RouterId, number: LeaseNumber) -> Self {
        Self { router: Some(router.clone()), number }
    }
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.router {
            Some(router) => write!(f, "{router}/{}", self.number),
            None => self.number.fmt(f),
        }
    }
}

impl FromStr for LeaseId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (router, number) = text.rsplit_once('/').map_or((None, text), |(router, number)| (Some(router), number));
        Ok(Self { router: router.map(RouterId::new).transpose().map_err(drop)?, number: number.parse().map_err(drop)? })
    }
}

/// How a router checks that an address still belongs to the granted pod. Kubernetes reuses pod IPs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FetcherEndpoint {
    /// The address of the pod's fetcher, which answers the check.
    pub address: SocketAddr,
    pub pod_uid: Uid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub lease_id: String,
    pub address: SocketAddr,
    pub fetcher: Option<FetcherEndpoint>,
    pub pod: PodName,
    pub revision: Revision,
    pub function: FunctionMeta,
    /// The lease is good for one request only.
    pub once: bool,
    /// The lease is on a replica, and carries any number of requests at once.
    pub shared: bool,
    pub cold_start: bool,
    /// Set if the pod became ready while the acquire waited.
    pub start: Option<PodStart>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodStart {
    pub time: Duration,
    /// The code of the reason for which the pod was started.
    pub reason: String,
}

/// A message from the executor on a lease's stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LeaseEvent {
    Granted(Arc<Grant>),
    /// The executor wants the lease back as soon as its current request has ended.
    Recalled,
    /// The executor exports this acquire's spans although they are not sampled, so the router should too.
    Traced,
    /// The last event.
    Ended(Result<(), Error>),
}
