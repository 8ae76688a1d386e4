//! The objects that carry an installation's labels.

use std::{fmt, time::Duration};

use anyhow::Context;
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    autoscaling::v2::HorizontalPodAutoscaler,
    coordination::v1::Lease,
    core::v1::{ConfigMap, Pod, Secret, Service},
    networking::v1::Ingress,
};
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta, Preconditions},
};

use crate::executor::backend::kubernetes::Installation;

const PAGE_SIZE: u32 = 500;
/// The labels that say for whom an object was made, the most specific first. It may be in another namespace.
const OWNERS: [&str; 3] = ["triggerNamespace", "functionNamespace", "environmentNamespace"];

pub(super) struct Made {
    resource: ApiResource,
    metadata: ObjectMeta,
}

/// Each kind comes before those that it would make again.
pub(super) async fn find(client: &Client, installation: &Installation) -> anyhow::Result<Vec<Made>> {
    let kinds = [
        ApiResource::erase::<Ingress>(&()),
        ApiResource::erase::<HorizontalPodAutoscaler>(&()),
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<ReplicaSet>(&()),
        ApiResource::erase::<Pod>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<Secret>(&()),
        ApiResource::erase::<Lease>(&()),
    ];
    let mut found = Vec::new();
    for resource in kinds {
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
        let mut selection = ListParams::default().labels(&installation.selector()).limit(PAGE_SIZE);
        loop {
            let page = api.list_metadata(&selection).await;
            let page = page.with_context(|| format!("cannot list {} in all namespaces", resource.plural))?;
            found.extend(page.items.into_iter().map(|it| Made { resource: resource.clone(), metadata: it.metadata }));
            selection.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if selection.continue_token.is_none() {
                break;
            }
        }
    }
    Ok(found)
}

impl Made {
    pub fn uid(&self) -> Option<String> {
        self.metadata.uid.clone()
    }

    /// The executor's own Secret, ConfigMap and Lease are for no one namespace.
    pub fn is_for(&self, namespace: &str, installation: &Installation) -> bool {
        match OWNERS.iter().find_map(|name| self.label(name)) {
            Some(owner) => owner == namespace,
            None => self.namespace() == namespace && namespace != installation.home.as_str(),
        }
    }

    pub async fn delete(&self, client: &Client, grace: Duration) -> anyhow::Result<()> {
        // Not 0, which would free the quota while the containers still run. A generic pod has no request to finish.
        let seconds = if self.label("managed") == Some("true") { 1 } else { grace.as_secs().clamp(1, 1 << 30) as u32 };
        self.delete_within(client, seconds).await
    }

    pub fn is_pod(&self) -> bool {
        self.resource.kind == "Pod"
    }

    /// Removes a pod's object without waiting for its kubelet.
    pub async fn force_delete(&self, client: &Client) -> anyhow::Result<()> {
        self.delete_within(client, 0).await
    }

    async fn delete_within(&self, client: &Client, seconds: u32) -> anyhow::Result<()> {
        // The garbage collector would delete pods with their own long grace period, and a kubelet keeps the first.
        let owns_pods = matches!(self.resource.kind.as_str(), "Deployment" | "ReplicaSet");
        let propagation = if owns_pods { DeleteParams::orphan() } else { DeleteParams::background() };
        let options = DeleteParams {
            grace_period_seconds: self.is_pod().then_some(seconds),
            // A namesake that someone has made since is not ours.
            preconditions: Some(Preconditions { uid: self.uid(), resource_version: None }),
            ..propagation
        };
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), self.namespace(), &self.resource);
        match api.delete(self.name(), &options).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            outcome => outcome.map(drop).with_context(|| format!("cannot delete {self}")),
        }
    }

    fn label(&self, name: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(name).map(String::as_str)
    }

    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }
}

impl fmt::Display for Made {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.resource.kind, self.namespace(), self.name())
    }
}
