//! The variable that tells a function where the router is, so that it can call another.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, EnvVar, PodSpec},
};

use super::Settings;

const VARIABLE: &str = "FISSION_ROUTER_URL";

/// Sets the variable in the pod's runtime container, unless a spec has set it there. Returns whether it did.
pub(super) fn add(settings: &Settings, pod: &mut PodSpec) -> bool {
    let runtime = pod.containers.first_mut().filter(|runtime| !has_variable(runtime));
    let Some((runtime, url)) = runtime.zip(settings.router_url.clone()) else { return false };
    // It goes first, so that other variables can refer to it.
    runtime.env.get_or_insert_default().insert(0, EnvVar { name: VARIABLE.into(), value: Some(url), value_from: None });
    true
}

/// Whether the Deployment has pods that were made without the variable. Adding it would replace them.
pub(crate) fn has_pods_without(deployment: &Deployment) -> bool {
    deployment.spec.as_ref().filter(|spec| spec.replicas != Some(0)).is_some_and(|spec| {
        !spec.template.spec.as_ref().and_then(|pod| pod.containers.first()).is_some_and(has_variable)
    })
}

fn has_variable(container: &Container) -> bool {
    container.env.iter().flatten().any(|variable| variable.name == VARIABLE)
}
