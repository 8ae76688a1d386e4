//! The messages of a `Lease` stream.

use std::{fmt, net::SocketAddr, str::FromStr, sync::Arc};

use super::{Error, FunctionMeta, PodName, Revision, RouterId, TraceId, Uid};

/// The most requests that wait for one function, in a router and in the executor alike.
pub(crate) const MAX_WAITERS: usize = 10_000;

/// A holder's own number for a lease.
pub(crate) type Ticket = u64;

/// One control stream of one router.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Session {
    pub router: RouterId,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Acquire {
    pub function: FunctionMeta,
    pub holder: Option<(Session, Ticket)>,
    /// For listings. The server reads it from the call's `traceparent`.
    pub trace: Option<TraceId>,
}

/// A router names its own leases, so their names outlive a stream and an executor. The executor names the others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LeaseId {
    pub router: Option<RouterId>,
    pub ticket: Ticket,
}

impl LeaseId {
    pub fn of(router: &RouterId, ticket: Ticket) -> Self {
        Self { router: Some(router.clone()), ticket }
    }
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.router {
            Some(router) => write!(f, "{router}/{}", self.ticket),
            None => self.ticket.fmt(f),
        }
    }
}

impl FromStr for LeaseId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (router, ticket) = text.rsplit_once('/').map_or((None, text), |(router, ticket)| (Some(router), ticket));
        Ok(Self { router: router.map(RouterId::new).transpose().map_err(drop)?, ticket: ticket.parse().map_err(drop)? })
    }
}

/// Who can say that an address still belongs to a pod, where addresses are reused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Witness {
    /// The pod's fetcher.
    pub address: SocketAddr,
    pub pod_uid: Uid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub lease_id: String,
    pub address: SocketAddr,
    pub witness: Option<Witness>,
    pub pod: PodName,
    pub revision: Revision,
    pub function: FunctionMeta,
    pub once: bool,
    pub shared: bool,
    pub cold_start: bool,
}

/// What the executor says on a lease's stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LeaseEvent {
    Granted(Arc<Grant>),
    Recalled,
    /// The executor exports this acquire's spans although they are not sampled, so the router should too.
    Traced,
    /// The last event.
    Ended(Result<(), Error>),
}
