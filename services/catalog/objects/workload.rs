//! Parses the settings for an Environment's pods on Kubernetes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, ResourceRequirements};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::field::{Field, Parsed};
use crate::{
    catalog::Workload,
    contract::{Namespace, Uid},
};

/// The prefixes of the labels and annotations with which deployment tools mark their objects. They are not copied to a
/// pool, where they would cause needless rollouts, or make the tool prune the pool as one of its own objects.
const TOOLING_PREFIXES: [&str; 12] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "applyset.kubernetes.io/",
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/",
    "config.k8s.io/",
    "config.kubernetes.io/",
    "fission-name",
    "fission-uid",
    "helm.sh/",
    "helm.toolkit.fluxcd.io/",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
];

pub(super) fn parse(root: &Field, uid: Uid, namespace: Namespace) -> Parsed<Workload> {
    let spec = root.get("spec")?;
    let mut container: Container = typed(&spec.get("runtime.container")?)?.unwrap_or_default();
    // Go writes `resources: {}` into every container that passes through it.
    container.resources.take_if(|resources| *resources == ResourceRequirements::default());
    Ok(Workload {
        uid,
        namespace,
        labels: own_entries(&root.get("metadata.labels")?)?,
        annotations: own_entries(&root.get("metadata.annotations")?)?,
        container: Some(container).filter(|container| *container != Container::default()),
        pod_spec: typed(&spec.get("runtime.podspec")?)?,
        resources: typed(&spec.get("resources")?)?.unwrap_or_default(),
        image_pull_secret: Some(spec.get("imagepullsecret")?.text()?).filter(|name| !name.is_empty()),
        grace_seconds: spec.get("terminationGracePeriod")?.count()?.unwrap_or(0),
        allows_external_network: spec.get("allowAccessToExternalNetwork")?.flag()?,
    })
}

pub(super) fn own_entries(map: &Field) -> Parsed<BTreeMap<String, String>> {
    map.entries()?
        .into_iter()
        .filter(|(key, _)| !TOOLING_PREFIXES.iter().any(|prefix| key.starts_with(prefix)))
        .map(|(key, value)| Ok((key.to_owned(), value.text()?)))
        .collect()
}

pub(super) fn typed<T: DeserializeOwned>(field: &Field) -> Parsed<Option<T>> {
    if !field.is_set() {
        return Ok(None);
    }
    let mut value = field.value().clone();
    quote_quantities(&mut value, false);
    // Serde's own message would quote the value.
    serde_path_to_error::deserialize(value)
        .map(Some)
        .map_err(|error| field.error(format!("has a value of the wrong type at {}", error.path())))
}

/// A CRD keeps `cpu: 1` as a number, where Kubernetes' own types have text.
fn quote_quantities(value: &mut Value, is_quantity: bool) {
    match value {
        Value::Number(number) if is_quantity => *value = number.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(|item| quote_quantities(item, false)),
        Value::Object(map) => map.iter_mut().for_each(|(key, item)| {
            let holds_quantities =
                ["limits", "requests", "overhead", "sizeLimit", "divisor", "averageValue", "tolerance"]
                    .contains(&key.as_str());
            quote_quantities(item, is_quantity || holds_quantities || key == "value");
        }),
        _ => {}
    }
}
