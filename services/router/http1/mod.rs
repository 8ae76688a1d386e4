//! The HTTP/1.1 client that talks to pods.
//!
//! httparse does the parsing, and the rest is ours: through hyper's client, with its channels and a header map for each
//! request, a proxy that does nothing else is already slower than nginx. `fuzz` holds ours to what hyper would do.

mod connection;
mod framing;
#[cfg(test)]
mod fuzz;
mod reply;
mod request;
#[cfg(test)]
mod tests;

use std::io;

pub(super) use self::{
    connection::{Connection, NotIdle},
    request::{Head, Request},
};

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("it closed before the request was written")]
    Unsent,
    #[error("the caller's upload broke off")]
    CallerLeft,
    #[error("no reply came in time")]
    Late,
    /// Before any byte of a reply, so the function may or may not have run.
    #[error("no reply came: {0}")]
    Unanswered(io::Error),
    #[error("its reply broke off: {0}")]
    Cut(io::Error),
    #[error("its reply has {0}")]
    Malformed(&'static str),
}
