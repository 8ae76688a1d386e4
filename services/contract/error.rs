//! Why a call to the executor failed.

use std::net::SocketAddr;

use super::{FunctionMeta, InvalidField, Key};

/// Why a call to the executor failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A field is missing or unusable; the text names it.
    #[error("{0}")]
    Invalid(String),
    /// There is no such function.
    #[error("{0}")]
    NotFound(String),
    /// The function has changed. Ask again with the current `FunctionMeta`, which this holds.
    #[error("function {0} is now at generation {generation}, with uid {uid}", generation = .0.generation(), uid = .0.uid())]
    Stale(Box<FunctionMeta>),
    /// Too many acquires already wait for the function.
    #[error("too many requests already wait for this function")]
    QueueFull,
    /// A limit on pods, or on one client's leases, has been reached; the text names it.
    #[error("{0}")]
    LimitReached(String),
    /// The function does not load; the text says why.
    #[error("{0}")]
    LoadFailed(String),
    /// The function has no pod, and none can be had.
    #[error("{0}")]
    NoPod(String),
    /// The acquire names a router session whose control stream is no longer open.
    #[error("the router's session is over; it must say hello again")]
    StaleSession,
    /// The certificate's role may not make this call.
    #[error("a router's certificate may not do this; use the admin's")]
    Denied,
    /// This executor does not lead. It gives the leader's address if it knows it.
    #[error("this executor is a standby; {}", .0.map_or("no leader is ready".to_owned(), |at| format!("the leader is at {at}")))]
    Standby(Option<SocketAddr>),
    /// The executor has no store for asynchronous calls and timers.
    #[error("the executor has no --store")]
    NoStore,
    /// The store's database cannot be used now; the text says why.
    #[error("{0}")]
    StoreUnavailable(String),
    /// The executor could not be reached, or the connection to it broke.
    #[error("{0}")]
    Unreachable(String),
}

impl From<InvalidField> for Error {
    fn from(field: InvalidField) -> Self {
        Self::Invalid(field.to_string())
    }
}

impl Error {
    pub(crate) fn no_function(function: &Key) -> Self {
        Self::NotFound(format!("there is no function {function}"))
    }
}
