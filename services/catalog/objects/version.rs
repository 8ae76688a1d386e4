//! Parses a FunctionVersion.

use std::sync::Arc;

use serde_json::json;

use super::{
    field::{Field, FieldError, Parsed},
    function::FunctionSpec,
    package::Content,
    workload,
};
use crate::{
    catalog::{SOURCE_PACKAGE, Scaling, key_of_version},
    contract::{Generation, Key, Namespace},
};

#[derive(Debug)]
pub(in crate::catalog) struct VersionSpec {
    pub function: Key,
    /// It may be empty.
    pub function_uid: String,
    pub snapshot: Arc<FunctionSpec>,
    /// The Function's, when this was published.
    pub generation: Generation,
    pub package_digest: String,
    /// Whether the snapshot's Package is a copy that was made for this version.
    pub has_own_package: bool,
    pub environment_generation: Option<i64>,
    /// The code of a version in the state folder, which takes the place of the snapshot's Package.
    pub content: Option<Content>,
}

impl VersionSpec {
    /// `pod_namespace` is where a cluster runs its replicas, and `None` for a spec folder.
    pub fn parse(key: &Key, root: &Field, pod_namespace: Option<Namespace>) -> Parsed<Self> {
        let spec = root.get("spec")?;
        let function = spec.get("functionName")?.key_in(key.namespace.as_str())?;
        if key_of_version(key).is_none_or(|version| version.unqualified() != function) {
            let problem = format!("must be {}-v and a number from 1", function.name);
            return Err(root.get("metadata.name")?.error(problem));
        }
        let snapshot = spec.get("snapshot")?;
        if !snapshot.is_set() {
            return Err(snapshot.error("is required"));
        }
        let generation = spec.get("functionGeneration")?;
        let annotations = root.get("metadata.annotations")?.entries()?;
        Ok(Self {
            snapshot: Arc::new(parse_snapshot(&function, &snapshot, pod_namespace).map_err(in_snapshot)?),
            generation: Generation::new(generation.integer()?.unwrap_or(1))
                .map_err(|_| generation.error("must be at least 1"))?,
            package_digest: spec.get("packageDigest")?.text()?,
            has_own_package: annotations.iter().any(|(name, _)| *name == SOURCE_PACKAGE),
            environment_generation: spec.get("envObservedGeneration")?.integer()?.filter(|number| *number > 0),
            function_uid: spec.get("functionUID")?.text()?,
            content: None,
            function,
        })
    }
}

fn parse_snapshot(function: &Key, snapshot: &Field, pod_namespace: Option<Namespace>) -> Parsed<FunctionSpec> {
    let document = json!({"spec": snapshot.value()});
    let root = Field::root(&document);
    let mut spec = FunctionSpec::parse(function, &root)?;
    spec.versioning = None;
    if let Some((scaling, namespace)) = spec.scaling.as_deref().zip(pod_namespace) {
        let workload = Some(workload::of_function(&root, &spec, namespace)?);
        spec.scaling = Some(Arc::new(Scaling { workload, ..*scaling }));
    }
    Ok(spec)
}

/// Renames a field of a Function's spec to its place in a FunctionVersion.
fn in_snapshot(mut error: FieldError) -> FieldError {
    error.field = error.field.replacen("spec", "spec.snapshot", 1);
    error
}
