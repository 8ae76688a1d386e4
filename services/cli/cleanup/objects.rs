//! Finds and deletes the objects that carry an installation's labels.

use std::{fmt, sync::Once, time::Duration};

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
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, PartialObjectMeta,
        Preconditions,
    },
};

use crate::{
    catalog::RouteProvider,
    kubernetes::{
        Installation, api,
        labels::{MANAGED, label},
    },
};

const PAGE_SIZE: u32 = 500;
/// The labels that say for whom an object was made, the most specific first. It may be in another namespace.
const OWNERS: [&str; 3] = ["triggerNamespace", "functionNamespace", "environmentNamespace"];

/// The objects are listed again and again until all are gone.
static FORBIDDEN_WARNING: Once = Once::new();

pub(super) struct OwnedObject {
    resource: ApiResource,
    metadata: ObjectMeta,
}

/// Owners come before the objects that they would recreate, such as a Deployment before its pods.
pub(super) async fn find(client: &Client, installation: &Installation) -> anyhow::Result<Vec<OwnedObject>> {
    let (group, http_route) = RouteProvider::Gateway.group_and_kind();
    let kinds = [
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", http_route)),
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
        let api = Api::<PartialObjectMeta<DynamicObject>>::all_with(client.clone(), &resource);
        let params = ListParams::default().labels(&installation.selector()).limit(PAGE_SIZE);
        let keep =
            |it: PartialObjectMeta<_>| found.push(OwnedObject { resource: resource.clone(), metadata: it.metadata });
        let listed = api::list_paged(&api, params, super::CALL_TIMEOUT, keep).await;
        match listed {
            // A cluster need not have the Gateway API, and then a role need not name it.
            Err(error) if resource.kind == http_route && error.code() == Some(api::NOT_FOUND) => {}
            Err(error) if resource.kind == http_route && error.code() == Some(api::FORBIDDEN) => {
                FORBIDDEN_WARNING.call_once(|| eprintln!("warning: any HTTPRoutes are left: {error}"));
            }
            listed => listed.with_context(|| format!("cannot list {} in all namespaces", resource.plural))?,
        }
    }
    Ok(found)
}

impl OwnedObject {
    pub fn uid(&self) -> Option<String> {
        self.metadata.uid.clone()
    }

    /// Whether the object was created for this namespace. The executor's own Secret, ConfigMap and Lease never are.
    pub fn is_for(&self, namespace: &str, installation: &Installation) -> bool {
        match OWNERS.iter().find_map(|name| label(&self.metadata, name)) {
            Some(owner) => owner == namespace,
            None => self.namespace() == namespace && namespace != installation.namespace.as_str(),
        }
    }

    /// A generic pod has no request to finish. Even so it does not get 0 seconds, which would free its quota while its
    /// containers still run.
    pub fn grace_seconds(&self, grace: Duration) -> u32 {
        if label(&self.metadata, MANAGED) == Some("true") { 1 } else { grace.as_secs().clamp(1, 1 << 30) as u32 }
    }

    pub fn is_pod(&self) -> bool {
        self.resource.kind == "Pod"
    }

    /// A grace period of 0 `seconds` removes a pod's object without waiting for its kubelet.
    pub async fn delete(&self, client: &Client, seconds: u32) -> anyhow::Result<()> {
        // The garbage collector would delete pods with their own long grace period, and a kubelet keeps the first.
        let owns_pods = matches!(self.resource.kind.as_str(), "Deployment" | "ReplicaSet");
        let propagation = if owns_pods { DeleteParams::orphan() } else { DeleteParams::background() };
        let options = DeleteParams {
            grace_period_seconds: self.is_pod().then_some(seconds),
            // An object of the same name that someone has created since is not ours.
            preconditions: Some(Preconditions { uid: self.uid(), resource_version: None }),
            ..propagation
        };
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), self.namespace(), &self.resource);
        match api.delete(self.name(), &options).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            outcome => outcome.map(drop).with_context(|| format!("cannot delete {self}")),
        }
    }

    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }
}

impl fmt::Display for OwnedObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.resource.kind, self.namespace(), self.name())
    }
}
