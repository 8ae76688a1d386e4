//! The Functions and triggers as the API server stores them, for the controllers that write to them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::load_request::LoadRequest;
use crate::{
    catalog::{
        Function, TimeTrigger,
        objects::{Field, FieldError, Id, Kind, Package, Parsed, RouteConfig, Version},
    },
    contract::{Generation, Key, Namespace, ResourceVersion, Revision, Trigger, Uid},
};

/// The objects of the served namespaces that have changed. The first of these has them all.
#[derive(Default)]
pub(crate) struct StoredChanges {
    /// `None` for an object that is gone, or whose namespace is not served.
    pub functions: Vec<(Key, Option<StoredObject<Function>>)>,
    pub triggers: Vec<(Key, Option<StoredObject<Trigger>>)>,
    /// Also `None` while timers are off, when their status is left to Fission.
    pub time_triggers: Vec<(Key, Option<StoredObject<TimeTrigger>>)>,
    /// Each key has the tenant's name, and the namespace that it selects.
    pub tenants: Vec<(Key, Option<StoredObject<TenantState>>)>,
    /// `Some` for a Package that Fission's CLI has created, for as long as it waits for a status.
    pub packages: Vec<(Key, Option<Arc<StoredMetadata>>)>,
    /// Versions and aliases by their qualified keys, each with whether a trigger can call it.
    pub qualified: HashMap<Key, bool>,
    /// The namespaces that could not be read, so an object may exist there although it was not reported.
    pub unlisted: BTreeSet<Namespace>,
    /// Those of `functions` whose load request can be answered now, with the revision to load or why there is none.
    pub due_loads: HashMap<Key, Result<Revision, String>>,
}

pub(crate) struct StoredObject<T> {
    pub record: Arc<StoredMetadata>,
    /// What is served, which may be an earlier version.
    pub served: Option<Arc<T>>,
    /// Why the stored version cannot be read.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TenantState {
    Onboarded,
    NamespaceNotFound,
    /// The tenant was made automatically, and its namespace has since opted out.
    NamespaceDisabled,
}

/// The parts of an object that do not bear on how it is served.
pub(crate) struct StoredMetadata {
    pub key: Key,
    pub uid: Uid,
    pub resource_version: ResourceVersion,
    pub generation: Generation,
    pub deleted_at: Option<jiff::Timestamp>,
    pub finalizers: Vec<String>,
    pub conditions: Vec<Condition>,
    /// Set for a trigger that has `createingress`. A `routeConfig` overrides it.
    pub ingress: Option<Result<IngressConfig, FieldError>>,
    pub route_config: Option<Box<Result<RouteConfig, FieldError>>>,
    /// A Function's request that has not been answered.
    pub load_request: Option<LoadRequest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: String,
}

pub(crate) struct IngressConfig {
    pub annotations: BTreeMap<String, String>,
    pub host: String,
    pub path: String,
    pub tls_secret: String,
}

impl StoredMetadata {
    /// Returns `None` unless the object is a Function, a trigger or a Package that waits for a status.
    pub(super) fn read(id: &Id, version: &Version, document: &Value) -> Option<Arc<Self>> {
        let is_waiting_package = id.kind == Kind::Package && awaits_status(document);
        if !matches!(id.kind, Kind::Function | Kind::Trigger | Kind::TimeTrigger) && !is_waiting_package {
            return None;
        }
        Some(Arc::new(Self::of(id.key.clone(), version, document)))
    }

    pub(super) fn of(key: Key, version: &Version, document: &Value) -> Self {
        let metadata = &document["metadata"];
        Self {
            key,
            uid: version.uid.clone(),
            resource_version: version.resource_version.clone(),
            generation: version.generation,
            deleted_at: metadata["deletionTimestamp"].as_str().and_then(|time| time.parse().ok()),
            finalizers: Vec::deserialize(&metadata["finalizers"]).unwrap_or_default(),
            conditions: Vec::deserialize(&document["status"]["conditions"]).unwrap_or_default(),
            ingress: ingress(&Field::root(document)).transpose(),
            route_config: RouteConfig::read(document).map(Box::new),
            load_request: LoadRequest::of(document),
        }
    }
}

/// Whether Fission's CLI has written a Package that needs no build, and no builder manager has said so yet.
fn awaits_status(package: &Value) -> bool {
    let mut writers = package["metadata"]["managedFields"].as_array().into_iter().flatten();
    package["status"]["buildstatus"].as_str().is_none_or(str::is_empty)
        && writers.any(|writer| writer["manager"].as_str().is_some_and(|name| name.starts_with("fission")))
        && Package::deployment_archive(package).is_some()
}

fn ingress(root: &Field) -> Parsed<Option<IngressConfig>> {
    if !root.get("spec.createingress")?.flag()? {
        return Ok(None);
    }
    let config = root.get("spec.ingressconfig")?;
    let annotations = config.get("annotations")?;
    let annotations = annotations.entries()?.into_iter().map(|(name, value)| Ok((name.to_owned(), value.text()?)));
    Ok(Some(IngressConfig {
        annotations: annotations.collect::<Parsed<_>>()?,
        host: config.get("host")?.text()?,
        path: config.get("path")?.text()?,
        tls_secret: config.get("tls")?.text()?,
    }))
}
