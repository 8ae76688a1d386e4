//! Leader election among executors, with a Kubernetes Lease.
//!
//! `lease` acquires and renews the Lease. While it is held, the leader has a `Term`, and may act only during it.
//! The `gate` passes gRPC calls to the leader's executor, and `progress` notices a leader that is stuck.

mod gate;
mod lease;
mod progress;
mod term;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    gate::LeaderGate,
    lease::Election,
    progress::{Progress, STALL_TIMEOUT},
    term::Term,
};
