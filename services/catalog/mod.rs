//! The `fission.io` objects, and the sources that they are read from.
//!
//! A source parses documents into `objects` and puts them in a `store`, which follows their references and reports what
//! changed in the terms of `model`.

mod cluster;
mod digest;
#[cfg(test)]
mod fixtures;
mod folder;
mod language;
mod model;
mod objects;
mod problem;
mod scope;
mod store;
pub(crate) mod unsafe_fields;

pub(crate) use cluster::{Condition, IngressConfig, Overview, Record, Standing, survey, watch_cluster};
pub(crate) use folder::{Report, SpecFolder};
pub(crate) use language::Language;
pub(crate) use model::*;
pub(crate) use objects::FAILED_BUILD;
pub(crate) use problem::{Problem, Severity};
pub(crate) use scope::{Namespaces, Scope};
