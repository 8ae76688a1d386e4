//! Helpers that all the tests share.
//!
//! Most tests make a `Fixture`, write a `Function` into its spec folder, start Tapline as a `Service`, and call it.
//! The function is served by the `Probe`, a test runtime that records every load and request, so a test checks what
//! really reached the pods and not what Tapline says about them.

mod browser;
mod certificates;
mod collector;
mod command;
mod credentials;
mod fixture;
mod folder;
mod http;
mod objects;
mod probe;
mod process;
mod raw_connection;
mod registry;
mod service;
mod sockets;
mod wait;

pub use self::{
    browser::{Browser, keys},
    certificates::Authority,
    collector::Collector,
    command::{CommandOutput, python, repository, run_ok, run_to_end, run_to_end_within},
    credentials::{ACCOUNT, JWT_KEY, SECRET, log_in, now, sign, signature, token},
    fixture::Fixture,
    folder::SpecFolder,
    http::{Call, PendingCall, Reply},
    objects::{Function, Trigger, alias},
    probe::{Probe, SeenRequest},
    process::{Pid, Process},
    raw_connection::RawConnection,
    registry::Registry,
    service::{Service, tapline, tapline_at},
    sockets::{connect, http2, reserved_port, until_not_listening},
    wait::{eventually, until, until_within, with_timeout, within},
};
