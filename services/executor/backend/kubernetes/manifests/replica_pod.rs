//! The pod of a `newdeploy` or `container` function.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::core::v1::{
        ConfigMapEnvSource, ConfigMapVolumeSource, Container, EnvFromSource, ExecAction, LifecycleHandler, PodSpec,
        Probe, ResourceRequirements, SecretEnvSource, SecretVolumeSource, SleepAction, TCPSocketAction, Volume,
        VolumeMount,
    },
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::{ManifestError, Refused, Settings, environment_pod};
use crate::{
    catalog::{Environment, Image, Mount, Workload, unsafe_fields},
    contract::Key,
    fetcher::LOADED_PATH,
    kubernetes::parse_quantity,
};

/// The chart's NetworkPolicy admits the port of this name, whatever its number.
pub(super) const PORT_NAME: &str = "http-env";
/// Extra time for a request that a router begins before it hears that the pod is terminating.
const NOTICE_SECONDS: i64 = 5;
/// The time that a container has between SIGTERM and SIGKILL.
const EXIT_SECONDS: i64 = 5;
/// The mode with which a fetcher writes Secrets and ConfigMaps.
const FILE_MODE: i32 = 0o750;

/// The Environment's pod, which is Ready only once its function is loaded.
pub(super) fn with_fetcher(
    settings: &Settings,
    environment: &Environment,
    workload: &Workload,
    resources: &ResourceRequirements,
    timeout_seconds: u32,
) -> Result<PodSpec, ManifestError> {
    let workload = Workload { grace_seconds: workload.grace_seconds.max(1), ..workload.clone() };
    let mut pod = environment_pod::pod_spec(settings, environment, &workload)
        .map_err(|error| ManifestError::InvalidEnvironment(environment.key.clone(), error))?;
    if let [runtime, fetcher, ..] = &mut pod.containers[..] {
        override_resources(runtime, resources);
        if let Some(action) = fetcher.readiness_probe.as_mut().and_then(|probe| probe.http_get.as_mut()) {
            action.path = Some(LOADED_PATH.into());
        }
    }
    lengthen_grace(&mut pod, i64::from(timeout_seconds) + NOTICE_SECONDS);
    Ok(pod)
}

/// The pod of a container function, which runs the user's image and has no fetcher.
pub(crate) fn of_image(
    settings: &Settings,
    function: &Key,
    image: &Image,
    resources: &ResourceRequirements,
    timeout_seconds: u32,
) -> Result<PodSpec, Refused> {
    let fields = unsafe_fields::of_function(&serde_json::json!(image.pod_spec));
    settings.check_unsafe_fields(&format!("function {function}"), &fields)?;
    let mut pod = image.pod_spec.clone();
    let delay = i64::from(timeout_seconds) + NOTICE_SECONDS;
    for container in &mut pod.containers {
        if container.name.is_empty() {
            container.name = "function".into();
        }
        container.image_pull_policy.get_or_insert_with(|| settings.pull_policy.clone());
        override_resources(container, resources);
        name_port(container, image.port);
        container.env_from = Some(env_sources(image).chain(container.env_from.take().into_iter().flatten()).collect());
        container.readiness_probe.get_or_insert_with(|| Probe {
            tcp_socket: Some(TCPSocketAction { host: None, port: IntOrString::Int(image.port.into()) }),
            period_seconds: Some(1),
            failure_threshold: Some(30),
            ..Probe::default()
        });
        container.lifecycle.get_or_insert_default().pre_stop.get_or_insert_with(|| sleep(settings, delay));
    }
    add_volumes(&mut pod, image);
    environment_pod::withhold_token(&mut pod);
    lengthen_grace(&mut pod, delay + EXIT_SECONDS);
    Ok(pod)
}

/// Where it can, the kubelet does the sleeping, so that the image needs no program for it.
fn sleep(settings: &Settings, seconds: i64) -> LifecycleHandler {
    if settings.exec_sleep {
        let command = Some(vec!["sleep".into(), seconds.to_string()]);
        LifecycleHandler { exec: Some(ExecAction { command }), ..Default::default() }
    } else {
        LifecycleHandler { sleep: Some(SleepAction { seconds }), ..Default::default() }
    }
}

fn env_sources(image: &Image) -> impl Iterator<Item = EnvFromSource> {
    // An object may be named once for each of several folders.
    let names = |mounts: &[Mount]| BTreeSet::from_iter(mounts.iter().map(|mount| mount.set.key.name.to_string()));
    let config_maps = names(&image.config_maps).into_iter().map(|name| EnvFromSource {
        config_map_ref: Some(ConfigMapEnvSource { name, optional: None }),
        ..EnvFromSource::default()
    });
    config_maps.chain(names(&image.secrets).into_iter().map(|name| EnvFromSource {
        secret_ref: Some(SecretEnvSource { name, optional: None }),
        ..EnvFromSource::default()
    }))
}

/// Mounts each Secret and ConfigMap that has a `mountPath` where a fetcher would write it.
fn add_volumes(pod: &mut PodSpec, image: &Image) {
    let default_mode = Some(FILE_MODE);
    let secrets = image.secrets.iter().map(|mount| {
        let secret_name = Some(mount.set.key.name.to_string());
        let secret = Some(SecretVolumeSource { secret_name, default_mode, ..Default::default() });
        ("secrets", mount, Volume { secret, ..Volume::default() })
    });
    let config_maps = image.config_maps.iter().map(|mount| {
        let name = mount.set.key.name.to_string();
        let config_map = Some(ConfigMapVolumeSource { name, default_mode, ..Default::default() });
        ("configs", mount, Volume { config_map, ..Volume::default() })
    });
    for (index, (root, mount, volume)) in secrets.chain(config_maps).enumerate() {
        let Some((path, container)) = mount.path.as_ref().zip(pod.containers.first_mut()) else { continue };
        let name = format!("tapline-{root}-{index}");
        container.volume_mounts.get_or_insert_default().push(VolumeMount {
            name: name.clone(),
            mount_path: format!("/{root}/{path}"),
            read_only: Some(true),
            ..VolumeMount::default()
        });
        pod.volumes.get_or_insert_default().push(Volume { name, ..volume });
    }
}

/// Renames the first port to `PORT_NAME`. A probe or hook that used its old name gets its number instead.
fn name_port(container: &mut Container, number: u16) {
    let port = container.ports.iter_mut().flatten().next();
    let Some(old) = port.and_then(|port| port.name.replace(PORT_NAME.into())).map(IntOrString::String) else { return };
    let probes = [&mut container.startup_probe, &mut container.readiness_probe, &mut container.liveness_probe];
    let probes = probes.into_iter().flatten().map(|probe| (&mut probe.http_get, &mut probe.tcp_socket));
    let hooks = container.lifecycle.iter_mut().flat_map(|hooks| [&mut hooks.post_start, &mut hooks.pre_stop]).flatten();
    for (http, tcp) in probes.chain(hooks.map(|hook| (&mut hook.http_get, &mut hook.tcp_socket))) {
        let ports = http.iter_mut().map(|http| &mut http.port).chain(tcp.iter_mut().map(|tcp| &mut tcp.port));
        ports.filter(|port| **port == old).for_each(|port| *port = IntOrString::Int(number.into()));
    }
}

/// Fission's CLI writes 0 for an amount that was not given.
fn override_resources(container: &mut Container, own: &ResourceRequirements) {
    let resources = container.resources.get_or_insert_default();
    for (target, own) in [(&mut resources.requests, &own.requests), (&mut resources.limits, &own.limits)] {
        for (name, amount) in own.iter().flatten().filter(|(_, amount)| parse_quantity(&amount.0) != Some(0.0)) {
            target.get_or_insert_default().insert(name.clone(), amount.clone());
        }
    }
}

fn lengthen_grace(pod: &mut PodSpec, seconds: i64) {
    pod.termination_grace_period_seconds = pod.termination_grace_period_seconds.max(Some(seconds));
}
