//! The objects that an Environment becomes. Pure: the same Environment and settings give the same objects.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{Pod, PodSpec, PodTemplateSpec},
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};
use serde_json::json;

use super::{
    format::{self, Claim, Installation, Labels},
    template::{self, Settings},
};
use crate::{
    catalog::{Environment, Workload},
    contract::{FunctionRoute, Key},
};

pub(super) struct Blueprint {
    pub pool: String,
    /// Changes with the Environment's revision and with Tapline's own part of the pod.
    pub template: String,
    environment: Key,
    labels: Labels,
    annotations: Labels,
    spec: PodSpec,
}

impl Blueprint {
    pub fn new(
        installation: &Installation,
        settings: &Settings,
        environment: &Environment,
        workload: &Workload,
    ) -> Result<Self, String> {
        let key = &environment.key;
        let spec = template::pod_spec(settings, environment, workload)
            .map_err(|problem| format!("environment {key} makes no valid pod: {problem}"))?;
        let labels = installation.pool_labels(key, workload);
        let mut annotations = format::unreserved(&workload.annotations);
        annotations.insert(format::RUNTIME.into(), template::runtime_container_name(environment, workload));
        let template = format::digest(json!([environment.revision.as_str(), labels, annotations, spec]).to_string());
        annotations.insert(format::TEMPLATE.into(), template.clone());
        Ok(Self { pool: installation.pool_name(key), template, environment: key.clone(), labels, annotations, spec })
    }

    /// A new `refill` reaches the ReplicaSet, which then tries at once to make the pods that it lacks.
    pub fn deployment(&self, replicas: u32, refill: Option<&str>) -> Deployment {
        let mut annotations = Labels::from([
            (format::ENVIRONMENT.into(), self.environment.to_string()),
            (format::TEMPLATE.into(), self.template.clone()),
        ]);
        annotations.extend(refill.map(|refill| (format::REFILL.into(), refill.into())));
        // Pods of the old template are never claimed, so there is no use in keeping any.
        let at_once = RollingUpdateDeployment {
            max_surge: Some(IntOrString::Int(0)),
            max_unavailable: Some(IntOrString::String("100%".into())),
        };
        let selector = format::labels([(format::POOL, &self.pool), (format::MANAGED, "true")]);
        Deployment {
            metadata: metadata(Some(self.pool.clone()), self.labels.clone(), annotations),
            spec: Some(DeploymentSpec {
                replicas: Some(replicas.cast_signed()),
                revision_history_limit: Some(0),
                selector: LabelSelector { match_labels: Some(selector), match_expressions: None },
                strategy: Some(DeploymentStrategy {
                    type_: Some("RollingUpdate".into()),
                    rolling_update: Some(at_once),
                }),
                template: PodTemplateSpec {
                    metadata: Some(metadata(None, self.labels.clone(), self.annotations.clone())),
                    spec: Some(self.spec.clone()),
                },
                ..DeploymentSpec::default()
            }),
            status: None,
        }
    }

    /// A pod outside the pool, which is the function's from the start.
    pub fn claimed_pod(&self, claim: &Claim, function: &FunctionRoute) -> Pod {
        let mut labels = self.labels.clone();
        let mut annotations = self.annotations.clone();
        let claimed = claim.metadata(function);
        labels.extend(claimed.0);
        annotations.extend(claimed.1);
        let metadata = metadata(Some(self.pod_name(claim)), labels, annotations);
        Pod { metadata, spec: Some(self.spec.clone()), status: None }
    }

    /// It follows from the claim, so that sending the pod twice makes one.
    pub fn pod_name(&self, claim: &Claim) -> String {
        format!("{}-{}", self.pool, format::digest(claim.id.clone()))
    }
}

fn metadata(name: Option<String>, labels: Labels, annotations: Labels) -> ObjectMeta {
    ObjectMeta { name, labels: Some(labels), annotations: Some(annotations), ..ObjectMeta::default() }
}
