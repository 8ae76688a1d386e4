//! The leases that this router holds. A lease is the right to use one slot on one pod, and is kept between requests.
//!
//! [`Function::acquire`] gives a request a [`Slot`]: at once if a kept lease is idle, and otherwise after a wait in the
//! function's queue. `slots` makes those decisions, `function` carries them out, and `session` talks to the executor.

mod connection;
mod function;
mod functions;
mod route_sync;
mod session;
pub(crate) mod slots;
mod traffic;

pub(crate) use self::{
    function::{Acquired, Function, PendingSlot, Slot},
    functions::Functions,
    session::ExecutorSession,
};
