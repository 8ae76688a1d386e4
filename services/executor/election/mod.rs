//! Leader election among executors, with a Kubernetes Lease.
//!
//! `lease` acquires and renews the Lease. While it is held, the leader has a `Term`, which fences its writes.
//! The `gate` passes gRPC calls to the leader's executor, and `watchdog` notices a leader that is stuck.

mod gate;
mod lease;
mod term;
#[cfg(test)]
mod tests;
mod watchdog;

pub(crate) use self::{
    gate::LeaderGate,
    lease::{Election, leader_of},
    term::Term,
    watchdog::{STALL_TIMEOUT, Watchdog},
};
