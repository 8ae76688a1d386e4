//! Writes a function's three objects, leaving the number of replicas to the autoscaler where it can.

use std::{fmt::Debug, sync::Arc};

use k8s_openapi::{
    NamespaceResourceScope,
    api::{apps::v1::Deployment, autoscaling::v2::HorizontalPodAutoscaler, core::v1::Service},
};
use kube::{
    Resource,
    api::{Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    super::{
        FIELD_MANAGER,
        api::{self, ApiError, CONFLICT},
        format::REFILL,
        seen::SeenPool,
    },
    Place,
    objects::Objects,
};

/// A Deployment's status changes often while it rolls, and each change can fail a write.
const MAX_TRIES: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Size {
    /// Whatever it is, and this for a new Deployment.
    Kept(u32),
    AtLeast(u32),
    Exactly(u32),
}

impl Size {
    pub fn given(self, current: Option<u32>) -> u32 {
        match self {
            Self::Kept(initial) => current.unwrap_or(initial),
            Self::AtLeast(least) => current.unwrap_or(0).max(least),
            Self::Exactly(size) => size,
        }
    }
}

pub(super) struct Write {
    /// `None` for a function that is broken, whose Deployment is only scaled.
    pub objects: Option<Arc<Objects>>,
    pub size: Size,
    pub has_outdated_pods: bool,
    /// Makes the ReplicaSet try again for the pods that it was refused, without waiting out its back-off.
    pub refills: bool,
}

impl Write {
    /// Returns the Deployment as it was left.
    pub async fn send(&self, place: &Place) -> Result<Option<SeenPool>, String> {
        let failed = |kind: &str, error| format!("cannot apply {kind} {}/{}: {error}", place.namespace, place.name);
        let mut written = self.send_deployment(place).await;
        for _ in 1..MAX_TRIES {
            if written.as_ref().is_err_and(|error| error.code() == Some(CONFLICT)) {
                written = self.send_deployment(place).await;
            }
        }
        let seen = written.map_err(|error| failed("Deployment", error))?.and_then(SeenPool::new);
        if let (Some(objects), Some(seen)) = (&self.objects, &seen) {
            // Neither is needed to serve, so one that is refused holds up nothing else.
            let autoscaler = apply::<HorizontalPodAutoscaler>(place, objects.autoscaler(&seen.uid)).await;
            apply::<Service>(place, objects.service(&seen.uid)).await.map_err(|error| failed("Service", error))?;
            autoscaler.map_err(|error| failed("HorizontalPodAutoscaler", error))?;
        }
        Ok(seen)
    }

    async fn send_deployment(&self, place: &Place) -> Result<Option<Deployment>, ApiError> {
        let deployments = place.shared.api::<Deployment>(&place.namespace);
        let current = api::call(deployments.get_opt(&place.name)).await?;
        let version = current.as_ref().and_then(|current| current.metadata.resource_version.clone());
        let current = current.and_then(SeenPool::new);
        let replicas = self.size.given(current.as_ref().map(|current| current.replicas));
        match (&self.objects, current) {
            (Some(objects), current) => {
                let refill = self.refills.then(|| format!("{:08x}", fastrand::u32(..)));
                let refill = refill.or_else(|| current.as_ref()?.refill.clone());
                let is_urgent = self.has_outdated_pods || current.is_some_and(|seen| seen.template != objects.template);
                let mut deployment = objects.deployment(replicas, version.as_deref(), is_urgent);
                if let Some(refill) = refill {
                    deployment["metadata"]["annotations"][REFILL] = refill.into();
                }
                apply(place, deployment).await.map(Some)
            }
            (None, Some(_)) => {
                let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}});
                api::call(deployments.patch(&place.name, &PatchParams::default(), &Patch::Merge(patch))).await.map(Some)
            }
            (None, None) => Ok(None),
        }
    }
}

async fn apply<K>(place: &Place, object: Value) -> Result<K, ApiError>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug,
{
    let api = place.shared.api::<K>(&place.namespace);
    let params = PatchParams::apply(FIELD_MANAGER).force();
    api::call(api.patch(&place.name, &params, &Patch::Apply(object))).await
}
