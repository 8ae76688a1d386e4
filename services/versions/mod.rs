//! Publishes and deletes versions, and records what aliases serve. The catalog reads all that, and the executor serves it.
//!
//! Versions are kept in a `local` state folder or in a `cluster`, by the same `rules`. The `controller` runs beside the
//! executor, and the commands `tapline publish`, `alias` and `rollback` call either of the two themselves.

mod cluster;
mod controller;
mod local;
mod queue;
mod rules;

pub(crate) use self::{
    cluster::{ClusterStore, Objects},
    controller::run_controller,
    local::LocalStore,
    rules::{AliasSummary, Publication, Publisher, VersionSummary, rollback_target},
};
