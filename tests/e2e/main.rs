//! Tests Tapline from outside, with real processes, real sockets, and a runtime that records what it is asked to do.
//!
//! It is one binary so that it is linked once. `tests/full` runs the tests that are ignored because they need a tool.

#![allow(clippy::unwrap_used)]

mod harness;

mod api;
mod chart;
mod cli;
mod cluster;
mod faults;
mod leases;
mod manual;
mod overload;
mod page;
mod pods;
mod queue;
mod router;
mod telemetry;
