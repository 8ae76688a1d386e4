//! Parses what Kubernetes needs to run an Environment's pool, or the replicas of a newdeploy or container Function.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    autoscaling::v2::{MetricSpec, MetricTarget, ResourceMetricSource},
    core::v1::{Container, PodSpec, ResourceRequirements},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Field, FunctionSpec, Parsed};
use crate::{
    catalog::{Image, Replicas, Workload, digest::Digest},
    contract::{Namespace, Uid},
};

/// The prefixes of the labels and annotations with which deployment tools mark their objects. They are not copied to a
/// pool, where they would cause needless rollouts, or make the tool prune the pool as one of its own objects.
const TOOLING_PREFIXES: [&str; 13] = [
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
    "tapline.io/load-",
];

pub(super) fn of_environment(root: &Field, uid: Uid, namespace: Namespace) -> Parsed<Workload> {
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

/// The `content` hash covers only the Function itself. The store adds its references later.
pub(super) fn of_function(root: &Field, function: &FunctionSpec, namespace: Namespace) -> Parsed<Replicas> {
    let spec = root.get("spec")?;
    let strategy = spec.get("InvokeStrategy.ExecutionStrategy")?;
    let image = function.is_container.then(|| image(&spec.get("podspec")?)).transpose()?;
    let mut metrics: Vec<MetricSpec> = typed(&strategy.get("hpaMetrics")?)?.unwrap_or_default();
    let percent = strategy.get("TargetCPUPercent")?.count()?.and_then(|percent| i32::try_from(percent).ok());
    metrics.splice(..0, percent.filter(|percent| *percent > 0).map(cpu_target));
    Ok(Replicas {
        namespace,
        content: Digest::of(serde_json::json!(image.as_ref().map(|image| &image.pod_spec)).to_string()).revision(),
        labels: own_entries(&root.get("metadata.labels")?)?,
        annotations: own_entries(&root.get("metadata.annotations")?)?,
        resources: typed(&spec.get("resources")?)?.unwrap_or_default(),
        metrics,
        behavior: typed(&strategy.get("hpaBehavior")?)?,
        image,
    })
}

fn cpu_target(percent: i32) -> MetricSpec {
    let target = MetricTarget { type_: "Utilization".into(), average_utilization: Some(percent), ..Default::default() };
    let resource = Some(ResourceMetricSource { name: "cpu".into(), target });
    MetricSpec { type_: "Resource".into(), resource, ..MetricSpec::default() }
}

fn image(field: &Field) -> Parsed<Image> {
    let pod_spec: PodSpec = typed(field)?.unwrap_or_default();
    let [container] = &pod_spec.containers[..] else { return Err(field.error("must have exactly one container")) };
    if container.image.as_deref().is_none_or(str::is_empty) {
        return Err(field.error("must name an image for its container"));
    }
    let port = match container.ports.as_deref() {
        Some([only]) => u16::try_from(only.container_port).ok().filter(|port| *port != 0),
        _ => None,
    };
    Ok(Image {
        port: port.ok_or_else(|| field.error("must give its container exactly one port, from 1 to 65535"))?,
        pod_spec,
        secrets: Vec::new(),
        config_maps: Vec::new(),
        variables: None,
    })
}

fn own_entries(map: &Field) -> Parsed<BTreeMap<String, String>> {
    map.entries()?
        .into_iter()
        .filter(|(key, _)| !TOOLING_PREFIXES.iter().any(|prefix| key.starts_with(prefix)))
        .map(|(key, value)| Ok((key.to_owned(), value.text()?)))
        .collect()
}

fn typed<T: DeserializeOwned>(field: &Field) -> Parsed<Option<T>> {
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
        Value::Object(map) => {
            // The `value` of an autoscaler's scaling policy is a count.
            let is_policy = map.contains_key("periodSeconds");
            for (key, item) in map {
                let holds_quantities =
                    ["limits", "requests", "overhead", "sizeLimit", "divisor", "averageValue", "tolerance"]
                        .contains(&key.as_str());
                quote_quantities(item, is_quantity || holds_quantities || (key == "value" && !is_policy));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::autoscaling::v2::HPAScalingRules;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_a_quantity_in_a_metric_and_a_number_in_a_policy() {
        let target = json!({"type": "Value", "value": 4});
        assert_eq!(typed::<MetricTarget>(&Field::root(&target)).unwrap().unwrap().value.unwrap().0, "4");
        let rules = json!({"policies": [{"type": "Pods", "value": 4, "periodSeconds": 60}]});
        assert_eq!(json!(typed::<HPAScalingRules>(&Field::root(&rules)).unwrap()), rules);
    }
}
