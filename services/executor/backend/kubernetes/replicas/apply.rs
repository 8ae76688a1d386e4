//! Writes a replicated function's three objects, leaving the number of replicas to the autoscaler where it can.

use std::{sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use k8s_openapi::api::{apps::v1::Deployment, autoscaling::v2::HorizontalPodAutoscaler, core::v1::Service};
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{
    super::{
        manifests::{ReplicaManifests, router_url},
        state::{ObservedDeployment, Size, Written, fingerprint},
    },
    Target,
};
use crate::{
    executor::backend::StartError,
    kubernetes::{ApiError, api, labels},
};

/// A Deployment's status changes often during a rollout, and each change can make a write conflict.
const ON_CONFLICT: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(4);

pub(super) struct Write {
    /// `None` for a broken function, whose existing Deployment is only scaled.
    pub manifests: Option<Arc<ReplicaManifests>>,
    pub size: Size,
    pub has_outdated_pods: bool,
    /// Makes the ReplicaSet retry the pods that it was refused, without waiting out its back-off.
    pub refills: bool,
}

impl Write {
    pub async fn send(&self, target: &Target) -> Result<Written, StartError> {
        let Target { ctx, namespace, name } = target;
        let failed = |kind: &str, error| StartError::NoPod(format!("cannot apply {kind} {namespace}/{name}: {error}"));
        let write = || self.write_deployment(target);
        let written = write.retry(ON_CONFLICT).when(|error| error.code() == Some(api::CONFLICT)).await;
        let written = written.map_err(|error| failed("Deployment", error))?.and_then(ObservedDeployment::new);
        let mut fingerprints = None;
        if let (Some(manifests), Some(owner)) = (&self.manifests, &written) {
            // Neither is needed to serve, so each is written even if the other is refused.
            let autoscalers = ctx.api::<HorizontalPodAutoscaler>(namespace);
            let autoscaler = api::apply(&autoscalers, name, manifests.autoscaler(&owner.uid)).await;
            let service = api::apply(&ctx.api::<Service>(namespace), name, manifests.service(&owner.uid)).await;
            let service = service.map_err(|error| failed("Service", error))?;
            let autoscaler = autoscaler.map_err(|error| failed("HorizontalPodAutoscaler", error))?;
            fingerprints = Some([
                fingerprint(&service.metadata, &service.spec),
                fingerprint(&autoscaler.metadata, &autoscaler.spec),
            ]);
        }
        Ok(Written { deployment: written, fingerprints })
    }

    async fn write_deployment(&self, target: &Target) -> Result<Option<Deployment>, ApiError> {
        let deployments = target.ctx.api::<Deployment>(&target.namespace);
        let current = api::call(deployments.get_opt(&target.name)).await?;
        let version = current.as_ref().and_then(|current| current.metadata.resource_version.clone());
        let lacks_router_url = current.as_ref().is_some_and(router_url::has_pods_without);
        let current = current.and_then(ObservedDeployment::new);
        let replicas = self.size.given(current.as_ref().map(|current| current.replicas));
        match (&self.manifests, current) {
            (Some(manifests), current) => {
                let refill = self.refills.then(|| format!("{:08x}", fastrand::u32(..)));
                let refill = refill.or_else(|| current.as_ref()?.refill.clone());
                let is_outdated = current.is_some_and(|current| current.template_hash != manifests.template_hash);
                let mut deployment = manifests.deployment(replicas, version, self.has_outdated_pods || is_outdated);
                // Replicas are not restarted only to be told the router's URL. They get it with the next update.
                if lacks_router_url && !is_outdated {
                    manifests.remove_router_url(&mut deployment);
                }
                if let Some(refill) = refill {
                    deployment["metadata"]["annotations"][labels::REFILL] = refill.into();
                }
                api::apply(&deployments, &target.name, deployment).await.map(Some)
            }
            (None, Some(_)) => {
                let patch =
                    Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}}));
                api::call(deployments.patch(&target.name, &PatchParams::default(), &patch)).await.map(Some)
            }
            (None, None) => Ok(None),
        }
    }
}
