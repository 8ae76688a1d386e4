//! Tapline from outside: real processes, real sockets, and a runtime that records what it was asked to do.
//!
//! It is one binary so that it is linked once. `tests/full` runs the tests that are ignored for want of a tool.

#![allow(clippy::unwrap_used)]

mod harness;

mod admin;
mod auth;
mod chart;
mod check;
mod client;
mod cluster;
mod compile_fail;
mod cors;
mod delivery;
mod differences;
mod disclosure;
mod fallback;
mod faults;
mod fetcher;
mod fission_api;
mod grpc_tools;
mod headers;
mod hello;
mod hosts;
mod http_versions;
mod incident;
mod install;
mod internal;
mod limits;
mod load_endpoints;
mod loading;
mod manual;
mod metrics;
mod monitoring;
mod overload;
mod pod_life;
mod proxying;
mod replicas;
mod routing;
mod run;
mod runbook;
mod status;
mod statuses;
mod stopping;
mod stream_limits;
mod streaming;
mod telemetry;
mod tls;
mod traces;
mod trust;
mod updates;
mod warm_path;
mod websockets;
