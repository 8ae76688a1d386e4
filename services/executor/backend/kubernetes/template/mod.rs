//! The pod of an Environment: its runtime, the fetcher beside it, and what the cluster and the Environment add.

mod merge;
#[cfg(test)]
mod tests;
mod unsafe_specs;

use k8s_openapi::api::core::v1::{Container, PodSpec, ResourceRequirements};
use serde_json::{Value, json};

pub(crate) use self::unsafe_specs::{Refused, UnsafeSpecs};
use crate::{
    catalog::{Environment, Workload, unsafe_fields},
    fetcher::{FETCHER_PORT, HEALTH_PATH, HOLD_PATH, RUNTIME_PORT},
};

const FETCHER: &str = "fetcher";
/// The user and the group of Tapline's image.
const FETCHER_USER: i64 = 10001;
const STATE_VOLUME: &str = "tapline-state";
/// For an Environment that names none: a function's default time limit.
const DEFAULT_GRACE_SECONDS: u32 = 60;
const MAX_NAME_LENGTH: usize = 63;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub fetcher_image: String,
    pub pull_policy: String,
    pub fetcher_resources: ResourceRequirements,
    /// The cluster-wide one.
    pub patch: Option<PodSpec>,
    pub loader_key: String,
    /// `None` until the installation's default has been read from the cluster.
    pub unsafe_specs: Option<UnsafeSpecs>,
    /// Kubernetes has the `sleep` action of a hook only since 1.30.
    pub exec_sleep: bool,
}

impl Settings {
    pub fn check_unsafe_fields(&self, owner: &str, fields: &[String]) -> Result<(), Refused> {
        self.unsafe_specs.unwrap_or(UnsafeSpecs::Refuse).check(owner, fields)
    }
}

/// The runtime is the first container, and the fetcher the second.
pub(crate) fn pod_spec(settings: &Settings, environment: &Environment, workload: &Workload) -> Result<PodSpec, String> {
    let fields = unsafe_fields::of_environment(&json!({"container": workload.container, "podspec": workload.pod_spec}));
    let owner = format!("environment {}", environment.key);
    settings.check_unsafe_fields(&owner, &fields).map_err(|refused| refused.to_string())?;
    let name = runtime_container_name(environment, workload);
    if name == FETCHER {
        return Err(format!("spec.runtime.container.name: {FETCHER:?} is the sidecar's name"));
    }
    let mut runtime = runtime(&name, settings, environment, workload);
    if let Some(container) = &workload.container {
        merge::container(&mut runtime, json!(container), "spec.runtime.container")?;
    }
    let grace = if workload.grace_seconds == 0 { DEFAULT_GRACE_SECONDS } else { workload.grace_seconds };
    let mut pod = json!({
        "containers": [runtime, fetcher(settings)],
        "volumes": volumes(),
        "terminationGracePeriodSeconds": grace,
    });
    if let Some(patch) = &settings.patch {
        merge::pod(&mut pod, json!(sparing_the_fetcher(patch)), "--pod-spec")?;
    }
    if let Some(secret) = workload.image_pull_secret.as_ref().filter(|secret| !secret.is_empty()) {
        pod["imagePullSecrets"] = json!([{"name": secret}]);
    }
    if let Some(patch) = &workload.pod_spec {
        merge::pod(&mut pod, json!(sparing_the_fetcher(patch)), "spec.runtime.podspec")?;
    }
    finish(serde_json::from_value(pod).map_err(|error| format!("spec.runtime: {error}"))?)
}

pub(crate) fn runtime_container_name(environment: &Environment, workload: &Workload) -> String {
    if let Some(container) = workload.container.as_ref().filter(|container| !container.name.is_empty()) {
        return container.name.clone();
    }
    // An object's name may be longer than a container's, and have dots.
    let name: String = environment.key.name.as_str().replace('.', "-").chars().take(MAX_NAME_LENGTH).collect();
    if name == FETCHER { "runtime".to_owned() } else { name.trim_end_matches('-').to_owned() }
}

fn runtime(name: &str, settings: &Settings, environment: &Environment, workload: &Workload) -> Value {
    json!({
        "name": name,
        "image": environment.image,
        "imagePullPolicy": settings.pull_policy,
        "resources": workload.resources,
        "ports": [{"name": "http-env", "containerPort": RUNTIME_PORT}],
        "volumeMounts": shared_mounts(),
        // Unlike a sleep, this lets a generic pod go at once, and is not capped by the pod's own grace period.
        "lifecycle": {"preStop": {"httpGet": {"path": HOLD_PATH, "port": FETCHER_PORT}}},
    })
}

fn fetcher(settings: &Settings) -> Value {
    let mut mounts = shared_mounts();
    mounts.push(json!({"name": STATE_VOLUME, "mountPath": "/tapline-state"}));
    json!({
        "name": FETCHER,
        "image": settings.fetcher_image,
        "imagePullPolicy": settings.pull_policy,
        "args": [
            "fetcher",
            format!("--listen=:{FETCHER_PORT}"),
            format!("--runtime-address=127.0.0.1:{RUNTIME_PORT}"),
            "--userfunc=/userfunc",
            "--secrets=/secrets",
            "--configs=/configs",
            "--state=/tapline-state",
            format!("--loader-key={}", settings.loader_key),
        ],
        "env": [{"name": "TAPLINE_POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}],
        "resources": settings.fetcher_resources,
        "ports": [{"name": "http-fetcher", "containerPort": FETCHER_PORT}],
        "volumeMounts": mounts,
        // Patient, since a function can starve its node for a while without being broken.
        "readinessProbe": {
            "httpGet": {"path": HEALTH_PATH, "port": FETCHER_PORT},
            "periodSeconds": 1,
            "failureThreshold": 30,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}

fn shared_mounts() -> Vec<Value> {
    [("userfunc", "/userfunc"), ("secrets", "/secrets"), ("configmaps", "/configs"), ("podinfo", "/etc/podinfo")]
        .map(|(name, path)| json!({"name": name, "mountPath": path}))
        .into()
}

fn volumes() -> Vec<Value> {
    let item = |field| json!({"path": field, "fieldRef": {"fieldPath": format!("metadata.{field}")}});
    let folders = ["userfunc", "secrets", "configmaps", STATE_VOLUME].map(|name| json!({"name": name, "emptyDir": {}}));
    let pod_info = json!({"name": "podinfo", "downwardAPI": {"items": [item("name"), item("namespace")]}});
    folders.into_iter().chain([pod_info]).collect()
}

/// Keeps what suits any fetcher. An image, command or probe written for Fission's would break ours.
fn sparing_the_fetcher(patch: &PodSpec) -> PodSpec {
    let mut patch = patch.clone();
    for container in patch.containers.iter_mut().filter(|container| container.name == FETCHER) {
        let Container { name, resources, env, env_from, volume_mounts, security_context, .. } =
            std::mem::take(container);
        *container =
            Container { name, resources, env, env_from, volume_mounts, security_context, ..Default::default() };
    }
    patch
}

/// Settles what depends on all the patches together.
fn finish(mut pod: PodSpec) -> Result<PodSpec, String> {
    if pod.service_account_name.is_none() && pod.service_account.is_none() {
        pod.automount_service_account_token.get_or_insert(false);
    }
    set_fetcher_user(&mut pod);
    match pod.containers.first().and_then(|runtime| runtime.image.as_deref()) {
        None | Some("") => Err("spec.runtime.image: it is empty".to_owned()),
        Some(_) => Ok(pod),
    }
}

/// The fetcher runs as the pod's user, since the runtime may expect to own its files. Where the pod has none, no user is
/// named: OpenShift assigns one and refuses any other, and elsewhere the image's applies.
fn set_fetcher_user(pod: &mut PodSpec) {
    let Some(fetcher) = pod.containers.iter_mut().find(|container| container.name == FETCHER) else { return };
    let own = fetcher.security_context.get_or_insert_default();
    let shared = pod.security_context.get_or_insert_default();
    match (own.run_as_user, shared.run_as_user) {
        (Some(0), _) => own.run_as_non_root = Some(false),
        (None, Some(0)) => own.run_as_user = Some(FETCHER_USER),
        _ => {}
    }
    // The runtime may be another user than the fetcher, and reads its Secrets through their group.
    let group = *own.run_as_group.get_or_insert(shared.run_as_group.unwrap_or(FETCHER_USER));
    if shared.fs_group.is_none() && shared.run_as_group != Some(group) {
        let groups = shared.supplemental_groups.get_or_insert_default();
        if !groups.contains(&group) {
            groups.push(group);
        }
    }
}
