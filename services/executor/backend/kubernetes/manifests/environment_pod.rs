//! The pod of an Environment: its runtime, the fetcher beside it, and what the operator and the Environment add.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use super::{ManifestError, PodSpecError, Settings, merge};
use crate::{
    catalog::{Environment, Workload, unsafe_fields},
    contract::Key,
    fetcher::{FETCHER_PORT, HEALTH_PATH, PRE_STOP_PATH, RUNTIME_PORT},
    kubernetes::{Labels, labels},
};

const FETCHER: &str = "fetcher";
/// The user and the group of Tapline's image.
const FETCHER_USER: i64 = 10001;
const STATE_VOLUME: &str = "tapline-state";
/// The grace period of an Environment that sets none. It equals a function's default time limit.
const DEFAULT_GRACE_SECONDS: u32 = 60;
const MAX_NAME_LENGTH: usize = 63;

/// The part of an Environment that only one read from a cluster has.
pub(crate) fn workload(environment: &Environment) -> Result<&Workload, ManifestError> {
    environment.workload.as_deref().ok_or_else(|| ManifestError::NotFromCluster(environment.key.clone()))
}

/// The labels by which Fission's CLI finds an Environment's pods.
pub(super) fn labels(environment: &Key, workload: &Workload) -> Labels {
    labels::from_pairs([
        ("environmentName", environment.name.as_str()),
        ("environmentNamespace", environment.namespace.as_str()),
        ("environmentUid", workload.uid.as_str()),
    ])
}

/// The runtime is the first container, and the fetcher the second.
pub(super) fn pod_spec(
    settings: &Settings,
    environment: &Environment,
    workload: &Workload,
) -> Result<PodSpec, PodSpecError> {
    let fields = unsafe_fields::of_environment(&json!({"container": workload.container, "podspec": workload.pod_spec}));
    settings.check_unsafe_fields(&format!("environment {}", environment.key), &fields)?;
    let name = runtime_container_name(environment, workload);
    if name == FETCHER {
        return Err(PodSpecError::invalid("spec.runtime.container.name", format!("{FETCHER:?} is the sidecar's name")));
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
        merge::pod(&mut pod, json!(without_fetcher_overrides(patch)), "--pod-spec")?;
    }
    if let Some(secret) = workload.image_pull_secret.as_ref().filter(|secret| !secret.is_empty()) {
        pod["imagePullSecrets"] = json!([{"name": secret}]);
    }
    if let Some(patch) = &workload.pod_spec {
        merge::pod(&mut pod, json!(without_fetcher_overrides(patch)), "spec.runtime.podspec")?;
    }
    let mut pod = serde_json::from_value(pod).map_err(|error| PodSpecError::invalid("spec.runtime", error))?;
    withhold_token(&mut pod);
    set_fetcher_user(&mut pod);
    match pod.containers.first().and_then(|runtime| runtime.image.as_deref()) {
        None | Some("") => Err(PodSpecError::invalid("spec.runtime.image", "it is empty")),
        Some(_) => Ok(pod),
    }
}

pub(super) fn runtime_container_name(environment: &Environment, workload: &Workload) -> String {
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
        // The fetcher delays its answer, which keeps the runtime up for requests in flight. Unlike a sleep, this
        // lets a generic pod go at once, and is not capped by the pod's own grace period.
        "lifecycle": {"preStop": {"httpGet": {"path": PRE_STOP_PATH, "port": FETCHER_PORT}}},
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
        // The threshold is high, since a function can starve its node for a while without being broken.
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

/// Drops from a patch what was written for Fission's fetcher and would break ours, such as an image, command or probe.
fn without_fetcher_overrides(patch: &PodSpec) -> PodSpec {
    let mut patch = patch.clone();
    for container in patch.containers.iter_mut().filter(|container| container.name == FETCHER) {
        let Container { name, resources, env, env_from, volume_mounts, security_context, .. } =
            std::mem::take(container);
        *container =
            Container { name, resources, env, env_from, volume_mounts, security_context, ..Default::default() };
    }
    patch
}

/// Only a pod that names a service account gets a token by default.
pub(super) fn withhold_token(pod: &mut PodSpec) {
    if pod.service_account_name.is_none() && pod.service_account.is_none() {
        pod.automount_service_account_token.get_or_insert(false);
    }
}

/// The fetcher runs as the pod's user, since the runtime may expect to own its files. Where the pod has none, no user
/// is named: OpenShift assigns one and refuses any other, and elsewhere the image's applies.
fn set_fetcher_user(pod: &mut PodSpec) {
    let Some(fetcher) = pod.containers.iter_mut().find(|container| container.name == FETCHER) else { return };
    let own = fetcher.security_context.get_or_insert_default();
    let pod_wide = pod.security_context.get_or_insert_default();
    match (own.run_as_user, pod_wide.run_as_user) {
        (Some(0), _) => own.run_as_non_root = Some(false),
        (None, Some(0)) => own.run_as_user = Some(FETCHER_USER),
        _ => {}
    }
    // The runtime may be another user than the fetcher, and reads its Secrets through their group.
    let group = *own.run_as_group.get_or_insert(pod_wide.run_as_group.unwrap_or(FETCHER_USER));
    if pod_wide.fs_group.is_none() && pod_wide.run_as_group != Some(group) {
        let groups = pod_wide.supplemental_groups.get_or_insert_default();
        if !groups.contains(&group) {
            groups.push(group);
        }
    }
}
