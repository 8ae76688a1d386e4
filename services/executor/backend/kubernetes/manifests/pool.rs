//! The Deployment of an Environment's pool, and single pods of the same template.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{Built, ManifestError, environment_pod, router_url};
use crate::{
    catalog::{Environment, FunctionVariables},
    contract::{FunctionConfig, Key, Revision, Uid},
    executor::backend::kubernetes::{Config, claim::Claim},
    kubernetes::{Labels, labels},
};

#[derive(Clone)]
pub(crate) struct PoolTemplate {
    /// The name of the pool's Deployment.
    pub pool: String,
    /// Changes with the Environment's revision, and with Tapline's own part of the pod.
    pub hash: String,
    pub revision: Revision,
    environment: Key,
    labels: Labels,
    annotations: Labels,
    spec: PodSpec,
}

impl PoolTemplate {
    pub fn new(Config { installation, settings, .. }: &Config, environment: &Environment) -> Built<Self> {
        let workload = environment_pod::workload(environment)?;
        let key = &environment.key;
        let pool = installation.pool_name(key);
        let mut spec = environment_pod::pod_spec(settings, environment, workload)
            .map_err(|error| ManifestError::InvalidEnvironment(key.clone(), error))?;
        router_url::add(settings, &mut spec);
        let mut labels = labels::unreserved(&workload.labels);
        labels.extend(installation.labels());
        labels.extend(environment_pod::labels(key, workload));
        labels.extend(labels::from_pairs([("executorType", labels::EXECUTOR_TYPE)]));
        labels.extend(selector(&pool));
        let mut annotations = labels::unreserved(&workload.annotations);
        annotations.insert(labels::RUNTIME.into(), environment_pod::runtime_container_name(environment, workload));
        let hash = labels::digest(&json!([environment.revision.as_str(), labels, annotations, spec]).to_string());
        annotations.insert(labels::TEMPLATE.into(), hash.clone());
        let revision = environment.revision.clone();
        Ok(Arc::new(Self { pool, hash, revision, environment: key.clone(), labels, annotations, spec }))
    }

    /// The template of the pods that are made for a function with variables.
    ///
    /// Its hash is not the pool's. So a start with it takes no generic pod, and no other start takes one of its pods.
    pub fn with_variables(&self, function: &FunctionConfig, variables: &FunctionVariables) -> Self {
        let mut template = self.clone();
        if let Some(runtime) = template.spec.containers.first_mut() {
            variables.add_to(runtime);
        }
        template.hash = labels::digest(&format!("{} {} {}", self.hash, function.meta.key(), function.revision));
        template.annotations.insert(labels::TEMPLATE.into(), template.hash.clone());
        template
    }

    /// A new value of `refill` is copied to the ReplicaSet, which makes it retry at once the pods that it was refused.
    pub fn deployment(&self, replicas: u32, refill: Option<&str>) -> Value {
        let mut annotations = json!({labels::ENVIRONMENT: self.environment.to_string(), labels::TEMPLATE: self.hash});
        if let Some(refill) = refill {
            annotations[labels::REFILL] = refill.into();
        }
        let metadata = json!({"name": self.pool, "labels": self.labels, "annotations": annotations});
        let spec = json!({
            "replicas": replicas,
            "revisionHistoryLimit": 0,
            "selector": {"matchLabels": selector(&self.pool)},
            // Pods of an old template are never claimed, so there is no use in keeping any.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": "100%"}},
            "template": {"metadata": {"labels": self.labels, "annotations": self.annotations}, "spec": self.spec},
        });
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    }

    /// A pod outside the pool, which carries a claim from the start.
    pub fn claimed_pod(&self, claim: &Claim, function_uid: &Uid) -> Pod {
        let labels = Some(self.labels.clone().into_iter().chain(claim.labels(function_uid)).collect());
        let annotations = Some(self.annotations.clone().into_iter().chain(claim.annotations()).collect());
        let metadata = ObjectMeta { name: Some(self.pod_name(claim)), labels, annotations, ..ObjectMeta::default() };
        Pod { metadata, spec: Some(self.spec.clone()), status: None }
    }

    /// The name follows from the claim, so that sending the pod twice creates only one.
    pub fn pod_name(&self, claim: &Claim) -> String {
        format!("{}-{}", self.pool, labels::digest(&claim.id))
    }
}

/// A claim sets `MANAGED` to false, and so takes the pod out of the Deployment.
fn selector(pool: &str) -> Labels {
    labels::from_pairs([(labels::POOL, pool), (labels::MANAGED, "true")])
}
