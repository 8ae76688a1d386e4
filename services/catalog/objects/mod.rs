//! Parses single objects and applies their defaults. Their references are followed later, by the store.

mod alias;
mod cors;
mod data;
mod environment;
mod exposed_path;
mod field;
mod function;
mod invocation;
mod mounts;
mod oci;
mod other_features;
mod package;
mod pod_policy;
mod route_config;
mod sticky;
#[cfg(test)]
mod tests;
mod time_trigger;
mod trigger;
mod unsupported;
mod variables;
mod version;
mod version_reference;
mod versioning;
mod workload;

use std::{fmt, sync::Arc};

use serde_json::Value;

pub(super) use self::{
    alias::{AliasSpec, Wanted},
    data::Data,
    environment::EnvironmentSpec,
    field::{Field, Parsed},
    function::FunctionSpec,
    mounts::DataReference,
    other_features::{OTHER_FEATURE_KINDS, other_features},
    package::{Content, Package, UploadSpec},
    route_config::check_route_config,
    unsupported::unsupported,
    variables::{EnvFrom, MAX_FUNCTION_VARIABLES, VariableSource, VariablesSpec, is_reserved},
    version::VersionSpec,
};
pub(crate) use self::{
    exposed_path::PathMatch,
    field::{FieldError, METHODS},
    package::FAILED_BUILD,
    route_config::{Exposure, ParentRef, RouteConfig, RouteProvider, is_dns_name},
    trigger::MAX_PATH_BYTES,
};
use super::{Scaling, Scope, TimeTrigger};
use crate::contract::{Generation, Key, ResourceVersion, Trigger, Uid};

/// The namespace of an object that names none.
pub(super) const DEFAULT_NAMESPACE: &str = "default";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Environment,
    Package,
    Function,
    FunctionVersion,
    Alias,
    Trigger,
    TimeTrigger,
    Secret,
    ConfigMap,
    /// Exists only in spec folders.
    Upload,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        [
            Self::Environment,
            Self::Package,
            Self::Function,
            Self::FunctionVersion,
            Self::Alias,
            Self::Trigger,
            Self::TimeTrigger,
            Self::Secret,
            Self::ConfigMap,
            Self::Upload,
        ]
        .into_iter()
        .find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Environment => "Environment",
            Self::Package => "Package",
            Self::Function => "Function",
            Self::FunctionVersion => "FunctionVersion",
            Self::Alias => "FunctionAlias",
            Self::Trigger => "HTTPTrigger",
            Self::TimeTrigger => "TimeTrigger",
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
            Self::Upload => "ArchiveUploadSpec",
        }
    }

    pub fn id(self, key: &Key) -> Id {
        Id { kind: self, key: key.clone() }
    }
}

/// Identifies an object. It prints as `Kind namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Id {
    pub kind: Kind,
    pub key: Key,
}

impl Id {
    pub fn read(kind: Kind, document: &Value) -> Parsed<Self> {
        let root = Field::root(document);
        if kind == Kind::Upload {
            let name = root.get("name")?;
            return Self::upload(&name.required_text()?, &name);
        }
        Ok(Self { kind, key: root.get("metadata")?.key(DEFAULT_NAMESPACE)? })
    }

    /// Archives have no namespace, so all are filed under one.
    fn upload(name: &str, field: &Field) -> Parsed<Self> {
        let key =
            Key::new(DEFAULT_NAMESPACE, name).map_err(|invalid| field.error(format!("is unusable: {invalid}")))?;
        Ok(Self { kind: Kind::Upload, key })
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Upload => write!(f, "{} {}", self.kind.name(), self.key.name),
            kind => write!(f, "{} {}", kind.name(), self.key),
        }
    }
}

/// The part of an object's metadata that its source assigns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Version {
    pub uid: Uid,
    pub resource_version: ResourceVersion,
    pub generation: Generation,
}

impl Version {
    /// Reads what an API server assigned. Secrets and ConfigMaps have no generation; a Function must.
    pub fn read(kind: Kind, document: &Value) -> Parsed<Self> {
        let metadata = Field::root(document).get("metadata")?;
        let unusable = |invalid| metadata.error(format!("is unusable: {invalid}"));
        let generation = metadata.get("generation")?.integer()?.unwrap_or((kind != Kind::Function).into());
        Ok(Self {
            uid: Uid::new(metadata.get("uid")?.text()?).map_err(unusable)?,
            resource_version: ResourceVersion::new(metadata.get("resourceVersion")?.text()?).map_err(unusable)?,
            generation: Generation::new(generation).map_err(unusable)?,
        })
    }
}

#[derive(Clone, Debug)]
pub(super) enum Object {
    Environment(Arc<EnvironmentSpec>),
    Package(Package),
    Function(Arc<FunctionSpec>),
    FunctionVersion(Arc<VersionSpec>),
    Alias(Arc<AliasSpec>),
    Trigger(Arc<Trigger>),
    TimeTrigger(Arc<TimeTrigger>),
    /// A Secret or a ConfigMap.
    Data(Data),
    UploadSpec(Arc<UploadSpec>),
    /// What an `ArchiveUploadSpec` matched on disk.
    Upload(Content),
    /// A cluster's Secret or ConfigMap whose data has not been fetched, because no function needs it yet.
    Unfetched,
    /// An object that cannot be used, and why: it has never parsed, or it is an upload whose files cannot be read.
    Undecodable(String),
}

impl Object {
    /// What a TimeTrigger or a Function's destinations call, each with the field that names it.
    pub fn async_targets(&self) -> Vec<(&'static str, &Key)> {
        match self {
            Self::TimeTrigger(trigger) => trigger.functions.iter().map(|(key, _)| ("spec.functionref", key)).collect(),
            Self::Function(function) => {
                let Some(settings) = &function.async_settings else { return Vec::new() };
                let on_success = settings.policy.on_success.iter().map(|key| ("spec.invocation.onSuccess", key));
                let on_failure = settings.policy.on_failure.iter().map(|key| ("spec.invocation.onFailure", key));
                on_success.chain(on_failure).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Parses what a watch sends, which for a Secret or a ConfigMap is only its metadata.
    pub fn parse_from_cluster(id: &Id, version: &Version, document: &Value, scope: &Scope) -> Parsed<Self> {
        let root = Field::root(document);
        let namespace = scope.workload_namespace(&id.key.namespace);
        Ok(match id.kind {
            Kind::Environment => {
                let workload = workload::of_environment(&root, version.uid.clone(), namespace)?;
                let spec = EnvironmentSpec::parse(&id.key, &root.get("spec")?)?;
                Self::Environment(EnvironmentSpec { workload: Some(workload.into()), ..spec }.into())
            }
            Kind::Function => {
                let mut spec = FunctionSpec::parse(&id.key, &root)?;
                if let Some(scaling) = spec.scaling.as_deref() {
                    let workload = Some(workload::of_function(&root, &spec, namespace)?);
                    spec.scaling = Some(Arc::new(Scaling { workload, ..*scaling }));
                }
                Self::Function(spec.into())
            }
            Kind::FunctionVersion => Self::FunctionVersion(VersionSpec::parse(&id.key, &root, Some(namespace))?.into()),
            Kind::Package => Self::Package(Package::parse_from_cluster(&root)?),
            Kind::Secret | Kind::ConfigMap => Self::Unfetched,
            Kind::Alias | Kind::Trigger | Kind::TimeTrigger | Kind::Upload => Self::parse(id, document)?,
        })
    }

    pub fn parse(id: &Id, document: &Value) -> Parsed<Self> {
        let root = Field::root(document);
        let spec = root.get("spec")?;
        Ok(match id.kind {
            Kind::Environment => Self::Environment(EnvironmentSpec::parse_from_folder(&id.key, &root)?.into()),
            Kind::Package => Self::Package(Package::parse(&spec)?),
            Kind::Function => Self::Function(FunctionSpec::parse(&id.key, &root)?.into()),
            Kind::FunctionVersion => Self::FunctionVersion(VersionSpec::parse(&id.key, &root, None)?.into()),
            Kind::Alias => Self::Alias(AliasSpec::parse(&id.key, &root)?.into()),
            Kind::Trigger => Self::Trigger(trigger::parse(&id.key, &root)?.into()),
            Kind::TimeTrigger => Self::TimeTrigger(time_trigger::parse(&id.key, &spec)?.into()),
            Kind::Secret => Self::Data(Data::parse(&id.key, &root, "data", "stringData")?),
            Kind::ConfigMap => Self::Data(Data::parse(&id.key, &root, "binaryData", "data")?),
            Kind::Upload => Self::UploadSpec(UploadSpec::parse(&root)?.into()),
        })
    }
}
