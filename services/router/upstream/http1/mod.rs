//! The HTTP/1.1 client that talks to pods.
//!
//! It uses httparse for parsing, and is otherwise our own. hyper's client passes each request through a channel and a
//! second header map, which alone makes a proxy slower than nginx. `fuzz` checks that ours reads what hyper's reads.

mod connection;
mod fields;
mod framing;
#[cfg(test)]
mod fuzz;
mod request;
mod response;
#[cfg(test)]
mod tests;

use std::io;

pub(super) use self::{
    connection::{Connection, NotIdle},
    request::Request,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("it closed before the request was written")]
    Unsent,
    #[error("the caller's upload broke off")]
    CallerLeft,
    #[error("no reply came in time")]
    TimedOut,
    /// The connection ended before any byte of a response, so the function may or may not have run.
    #[error("no reply came: {0}")]
    Unanswered(io::Error),
    #[error("its reply broke off: {0}")]
    Truncated(io::Error),
    #[error("its reply has {0}")]
    Malformed(&'static str),
}
