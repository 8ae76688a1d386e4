//! `tapline deploy`: puts a project on a cluster, and shares its objects with `fission spec apply`.
//!
//! `manifest` turns the specs into objects, and `package` builds and packs their archives. `plan` compares them with
//! the cluster, one `step` for each. `apply` then writes those that differ, and `wait` has the executor load the
//! functions.

mod aliases;
mod apply;
mod builds;
mod cluster;
mod compare;
mod fields;
mod kind;
mod manifest;
mod package;
mod plan;
mod routes;
mod stale;
mod step;
#[cfg(test)]
mod tests;
mod urls;
mod wait;

use std::time::Duration;

pub(crate) use self::{
    cluster::Cluster,
    compare::changed_fields,
    package::{PackageSettings, Target},
    plan::Plan,
};

pub(crate) struct Settings {
    /// Whether to take over objects of the same name that are not the project's.
    pub adopt: bool,
    /// Whether to remove the project's objects that its specs no longer declare.
    pub delete: bool,
    /// How long to wait for Fission's builds and for the functions to load.
    pub timeout: Duration,
    /// Only for the URLs that are printed.
    pub router_url: Option<String>,
    pub packages: PackageSettings,
}
