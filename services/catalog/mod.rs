//! Reads the `fission.io` objects from a spec `folder` or a `cluster`, and tells the executor what changed.
//!
//! Either source parses its documents into `objects` and puts them in a `store`. The store follows their references and
//! produces the `Change`s that `model` defines.

mod cluster;
mod digest;
mod duration;
mod edit;
#[cfg(test)]
mod fixtures;
mod folder;
mod invocation;
mod language;
mod literals;
mod model;
mod names;
mod objects;
mod problem;
mod provisioned;
mod schedule;
mod scope;
mod snapshot;
mod store;
pub(crate) mod unsafe_fields;
mod variables;
mod versions;

pub(crate) use cluster::{
    Condition, IngressConfig, LOAD_REQUEST, LOAD_RESULT, LiteralError, LoadRequest, LoadResult, ObjectVersion,
    StoredChanges, StoredMetadata, StoredObject, TenantState, check_cluster, read_literal, tenant_namespaces,
    watch_cluster,
};
pub(crate) use edit::{Action, Edit};
pub(crate) use folder::{
    DEPLOYMENT_CONFIG, Inventory, Project, Report, SPECS, SpecDocument, SpecFolder, StateFolder, StateIndex,
    StoredVersion, alias_spec, archive_at,
};
pub(crate) use invocation::{AsyncSettings, TimeTrigger};
pub(crate) use language::Language;
pub(crate) use model::*;
pub(crate) use names::label_from;
pub(crate) use objects::{
    Exposure, FAILED_BUILD, FieldError, MAX_PATH_BYTES, METHODS, ParentRef, PathMatch, RouteConfig, RouteProvider,
    is_dns_name,
};
pub(crate) use problem::{Problem, Severity};
pub(crate) use provisioned::{Provisioned, ProvisionedStatus};
pub(crate) use schedule::Schedule;
pub(crate) use scope::{Namespaces, Scope, Tenancy};
pub(crate) use variables::{FunctionVariables, Variables};
pub(crate) use versions::*;
