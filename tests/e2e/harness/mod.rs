//! What the tests share. Only `stage` ties the parts together, so another back end can reuse the rest.

mod collector;
mod command;
mod folder;
mod http;
mod objects;
mod probe;
mod process;
mod service;
mod stage;
mod wait;
mod wire;

pub use self::{
    collector::Collector,
    command::{Finished, finish, finish_within, python, repository, succeed},
    folder::SpecFolder,
    http::{Call, Pending, Reply},
    objects::{Function, Trigger},
    probe::{Probe, Seen},
    process::{Pid, Process},
    service::{Service, tapline, tapline_at},
    stage::Stage,
    wait::{eventually, in_time, until},
    wire::Wire,
};
