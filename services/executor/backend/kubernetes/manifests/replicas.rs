//! The Deployment, Service and HorizontalPodAutoscaler of a `newdeploy` or `container` function.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Built, ManifestError, environment_pod, replica_pod, router_url};
use crate::{
    catalog::{Function, Replicas, Scaling},
    executor::backend::kubernetes::{Config, claim::grace_seconds},
    fetcher::RUNTIME_PORT,
    kubernetes::{Labels, labels},
};

#[derive(Debug, PartialEq)]
pub(crate) struct ReplicaManifests {
    /// Only a replica with this hash serves. It leaves out the scale, the labels and Tapline's own part of the pod.
    pub template_hash: String,
    pub port: u16,
    name: String,
    function: String,
    labels: Labels,
    annotations: Labels,
    pod_annotations: Labels,
    /// These two specs are kept as JSON text, which takes a fraction of the memory.
    pod: String,
    autoscaler: String,
    /// Whether Tapline added the router's URL to the pod, as the first variable of its first container.
    adds_router_url: bool,
}

impl ReplicaManifests {
    pub fn new(config: &Config, function: &Function, scaling: &Scaling, spec: &Replicas) -> Built<Self> {
        let Config { installation, settings, .. } = config;
        let meta = &function.config.meta;
        let timeout = grace_seconds(function.config.limits.function_timeout);
        let mut labels = Labels::new();
        let mut pod_annotations = Labels::new();
        let (mut pod, port, environment_labels) = match &spec.image {
            Some(image) => {
                let pod = replica_pod::of_image(settings, meta.key(), image, &spec.resources, timeout);
                (pod?, image.port, Labels::new())
            }
            None => {
                let code = function.code.as_ref().map_err(|cause| ManifestError::NoCode(cause.to_string()))?;
                let environment = &code.environment;
                let workload = environment_pod::workload(environment)?;
                labels = labels::unreserved(&workload.labels);
                pod_annotations = labels::unreserved(&workload.annotations);
                let pod = replica_pod::with_fetcher(settings, environment, workload, &spec.resources, timeout)?;
                (pod, RUNTIME_PORT, environment_pod::labels(&environment.key, workload))
            }
        };
        let variables = spec.image.as_ref().map(|image| &image.variables);
        let variables = variables.or(function.code.as_ref().ok().map(|code| &code.variables));
        if let (Some(Some(variables)), Some(main)) = (variables, pod.containers.first_mut()) {
            variables.add_to(main);
        }
        let adds_router_url = router_url::add(settings, &mut pod);
        let name = installation.replicas_name(meta.key());
        labels.extend(labels::unreserved(&spec.labels));
        labels.remove(labels::MANAGED);
        labels.extend(environment_labels);
        labels.extend(installation.labels());
        labels.extend(labels::of_function(meta.namespace().as_str(), meta.key().name.as_str(), meta.uid()));
        labels.extend(labels::from_pairs([("executorType", labels::EXECUTOR_TYPE), (labels::REPLICAS, &name)]));
        let mut annotations = pod_annotations.clone();
        annotations.extend(labels::unreserved(&spec.annotations));

        let template_hash = labels::digest(&json!([spec.content.as_str(), spec.resources, timeout]).to_string());
        pod_annotations.insert(labels::TEMPLATE.into(), template_hash.clone());
        pod_annotations.extend(pod.containers.first().map(|main| (labels::RUNTIME.into(), main.name.clone())));
        let least = scaling.min.max(1);
        let mut autoscaler = json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "minReplicas": least,
            "maxReplicas": scaling.max.max(least),
        });
        if !spec.metrics.is_empty() {
            autoscaler["metrics"] = json!(spec.metrics);
        }
        if let Some(behavior) = &spec.behavior {
            autoscaler["behavior"] = json!(behavior);
        }
        let function = meta.key().to_string();
        let pod = json!(pod).to_string();
        let autoscaler = autoscaler.to_string();
        let manifests = Self {
            template_hash,
            port,
            name,
            function,
            labels,
            annotations,
            pod_annotations,
            pod,
            autoscaler,
            adds_router_url,
        };
        Ok(Arc::new(manifests))
    }

    /// With a `version` the write fails if the autoscaler has acted since `replicas` was read.
    ///
    /// `is_urgent` says that the old pods get no more requests. They then all go at once, so that a full quota cannot
    /// stop the new ones. Otherwise each stays until its successor is ready.
    pub fn deployment(&self, replicas: u32, version: Option<String>, is_urgent: bool) -> Value {
        let step = if is_urgent { "100%" } else { "20%" };
        let mut metadata = self.metadata();
        metadata["annotations"][labels::FUNCTION] = json!(self.function);
        metadata["annotations"][labels::TEMPLATE] = json!(self.template_hash);
        if let Some(version) = version {
            metadata["resourceVersion"] = json!(version);
        }
        let pod = parse(&self.pod);
        let spec = json!({
            "replicas": replicas,
            "revisionHistoryLimit": 0,
            "selector": {"matchLabels": self.selector()},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": step, "maxUnavailable": step}},
            "template": {"metadata": {"labels": self.labels, "annotations": self.pod_annotations}, "spec": pod},
        });
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    }

    /// Takes the router's URL out of what `deployment` returned.
    pub fn remove_router_url(&self, deployment: &mut Value) {
        let runtime = deployment["spec"]["template"]["spec"]["containers"][0].as_object_mut();
        if let Some(runtime) = runtime.filter(|_| self.adds_router_url)
            && let Some(Value::Array(variables)) = runtime.remove("env")
            && variables.len() > 1
        {
            runtime.insert("env".into(), variables[1..].into());
        }
    }

    pub fn service(&self, deployment_uid: &str) -> Value {
        let port = json!({"name": replica_pod::PORT_NAME, "port": 80, "targetPort": self.port});
        let spec = json!({"selector": self.selector(), "ports": [port]});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": self.owned_by(deployment_uid), "spec": spec})
    }

    pub fn autoscaler(&self, deployment_uid: &str) -> Value {
        let metadata = self.owned_by(deployment_uid);
        let spec = parse(&self.autoscaler);
        json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec})
    }

    /// A Deployment's selector cannot change, so it holds nothing that can.
    fn selector(&self) -> Value {
        json!({labels::REPLICAS: self.name})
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

fn parse(json: &str) -> Value {
    serde_json::from_str(json).expect("this module wrote the text, from objects of limited depth")
}
