//! Tapline from outside: real processes, real sockets, and a runtime that records what it was asked to do.
//!
//! It is one binary so that it is linked once. `tests/full` runs the tests that are ignored for want of a tool.

#![allow(clippy::unwrap_used)]

mod harness;

mod compile_fail;
mod hosts;
