//! The objects that a replicated function becomes. Pure: the same function and settings give the same objects.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

use super::{
    super::{
        format::{self, Installation, Labels},
        template::Settings,
    },
    pod_spec::{self, PORT_NAME},
};
use crate::{
    catalog::{Function, Replicas, Scaling},
    fetcher::RUNTIME_PORT,
};

#[derive(Debug, PartialEq)]
pub(super) struct Objects {
    pub name: String,
    /// Only a replica with this digest serves. Scale, labels and Tapline's own part of the pod are no part of it.
    pub template: String,
    pub port: u16,
    function: String,
    labels: Labels,
    annotations: Labels,
    pod_annotations: Labels,
    pod: PodSpec,
    autoscaler: Value,
}

impl Objects {
    pub fn new(
        installation: &Installation,
        settings: &Settings,
        function: &Function,
        scaling: &Scaling,
        own: &Replicas,
    ) -> Result<Self, String> {
        let meta = &function.route.meta;
        let timeout = format::grace_seconds(function.route.limits.function_timeout);
        let mut labels = Labels::new();
        let mut pod_annotations = Labels::new();
        let (pod, port, environment_labels) = match &own.image {
            Some(image) => {
                let pod = pod_spec::of_image(settings, meta.key(), image, &own.resources, timeout);
                (pod.map_err(|refused| refused.to_string())?, image.port, Labels::new())
            }
            None => {
                let environment = &function.code.as_ref().map_err(Clone::clone)?.environment;
                let workload = (environment.workload.as_ref())
                    .ok_or_else(|| format!("environment {} is not from a cluster", environment.key))?;
                labels = format::unreserved(&workload.labels);
                pod_annotations = format::unreserved(&workload.annotations);
                let pod = pod_spec::with_fetcher(settings, environment, workload, &own.resources, timeout)?;
                (pod, RUNTIME_PORT, format::environment_labels(&environment.key, workload))
            }
        };
        let name = installation.replicas_name(meta.key());
        labels.extend(format::unreserved(&own.labels));
        labels.remove(format::MANAGED);
        labels.extend(environment_labels);
        labels.extend(installation.labels());
        labels.extend(format::labels([
            ("executorType", format::EXECUTOR_TYPE),
            ("functionName", meta.name().as_str()),
            ("functionNamespace", meta.namespace().as_str()),
            ("functionUid", meta.uid().as_str()),
            (format::REPLICAS, &name),
        ]));
        let mut annotations = pod_annotations.clone();
        annotations.extend(format::unreserved(&own.annotations));

        let template = format::digest(json!([own.content.as_str(), own.resources, timeout]).to_string());
        pod_annotations.insert(format::TEMPLATE.into(), template.clone());
        pod_annotations.extend(pod.containers.first().map(|main| (format::RUNTIME.into(), main.name.clone())));
        let least = scaling.min.max(1);
        let mut autoscaler = json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "minReplicas": least,
            "maxReplicas": scaling.max.max(least),
        });
        if !own.metrics.is_empty() {
            autoscaler["metrics"] = json!(own.metrics);
        }
        if let Some(behavior) = &own.behavior {
            autoscaler["behavior"] = json!(behavior);
        }
        let function = meta.key().to_string();
        Ok(Self { name, template, port, function, labels, annotations, pod_annotations, pod, autoscaler })
    }

    /// With a `version` the write fails if the autoscaler has acted since `replicas` was read.
    ///
    /// `is_urgent` says that the old pods get no more requests. They then all go at once, so that a full quota cannot
    /// stop the new ones. Otherwise each stays until its successor is ready.
    pub fn deployment(&self, replicas: u32, version: Option<&str>, is_urgent: bool) -> Value {
        let (surge, unavailable) = if is_urgent { ("100%", "100%") } else { ("20%", "20%") };
        let mut metadata = self.metadata();
        metadata["annotations"][format::FUNCTION] = json!(self.function);
        metadata["annotations"][format::TEMPLATE] = json!(self.template);
        if let Some(version) = version {
            metadata["resourceVersion"] = json!(version);
        }
        let spec = json!({
            "replicas": replicas,
            "revisionHistoryLimit": 0,
            "selector": {"matchLabels": self.selector()},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}},
            "template": {"metadata": {"labels": self.labels, "annotations": self.pod_annotations}, "spec": self.pod},
        });
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    }

    pub fn service(&self, deployment_uid: &str) -> Value {
        let spec =
            json!({"selector": self.selector(), "ports": [{"name": PORT_NAME, "port": 80, "targetPort": self.port}]});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": self.owned_by(deployment_uid), "spec": spec})
    }

    pub fn autoscaler(&self, deployment_uid: &str) -> Value {
        let metadata = self.owned_by(deployment_uid);
        let spec = &self.autoscaler;
        json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec})
    }

    /// A Deployment's selector cannot change, so it holds nothing that can.
    fn selector(&self) -> Value {
        json!({format::REPLICAS: self.name})
    }

    fn metadata(&self) -> Value {
        json!({"name": self.name, "labels": self.labels, "annotations": self.annotations})
    }

    fn owned_by(&self, uid: &str) -> Value {
        let mut metadata = self.metadata();
        metadata["ownerReferences"] =
            json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name, "uid": uid}]);
        metadata
    }
}
