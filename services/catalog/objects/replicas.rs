//! Parses the settings for the Deployment and autoscaler of a newdeploy or container Function.

use k8s_openapi::api::{
    autoscaling::v2::{MetricSpec, MetricTarget, ResourceMetricSource},
    core::v1::PodSpec,
};

use super::{
    FunctionSpec,
    field::{Field, Parsed},
    workload::{own_entries, typed},
};
use crate::{
    catalog::{Image, Replicas, digest::Digest},
    contract::Namespace,
};

/// The `content` hash covers only the Function itself. The store adds its references later.
pub(super) fn parse(root: &Field, function: &FunctionSpec, namespace: Namespace) -> Parsed<Replicas> {
    let spec = root.get("spec")?;
    let strategy = spec.get("InvokeStrategy.ExecutionStrategy")?;
    let image = function.is_container.then(|| image(&spec.get("podspec")?, function)).transpose()?;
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

fn image(field: &Field, function: &FunctionSpec) -> Parsed<Image> {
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
        secrets: function.secrets.iter().map(|key| key.name.clone()).collect(),
        config_maps: function.config_maps.iter().map(|key| key.name.clone()).collect(),
    })
}
