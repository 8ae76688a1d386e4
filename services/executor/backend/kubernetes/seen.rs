//! Pods and Deployments, trimmed to what the back end reads.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ContainerStatus, Pod, PodSpec, PodStatus},
};

use super::{
    exit::Exit,
    format::{self, Claim, Loaded, annotation, label},
};
use crate::{
    contract::{Key, Uid, Witness},
    fetcher::FETCHER_PORT,
};

/// Reasons for a container to wait that time alone is unlikely to mend.
const FAULTS: [&str; 8] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
];

#[derive(Clone, Debug)]
pub(super) struct SeenPod {
    pub uid: Uid,
    pub version: String,
    pub pool: String,
    pub template: String,
    pub role: Role,
    pub ip: Option<IpAddr>,
    pub health: Health,
    /// The name of the runtime container.
    pub runtime: String,
    /// Those of the runtime container.
    pub restarts: i32,
    /// How the runtime container last ended, the latest first.
    pub exits: Vec<Exit>,
    /// Every container runs, ready or not.
    pub is_running: bool,
    /// Its grace period, once it is terminating.
    pub terminating: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Role {
    Generic,
    Claimed(Claim, Option<Loaded>),
    /// Of the replicated function whose objects have this name.
    Replica(String, Option<Loaded>),
    /// It left its pool, but does not say for what.
    Damaged,
    /// Written in another version of the format.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Health {
    Ready,
    /// With what it waits for, where that is known.
    Unready(Option<String>),
    Faulty(String),
    /// The control plane took its readiness away, although the kubelet last reported every container ready.
    NodeLost,
    Ended(String),
}

impl SeenPod {
    pub fn new(pod: Pod) -> Option<Self> {
        let metadata = &pod.metadata;
        let status = pod.status.unwrap_or_default();
        let spec = pod.spec.unwrap_or_default();
        let runtime = annotation(metadata, format::RUNTIME);
        let runtime = status.container_statuses.iter().flatten().find(|container| Some(&*container.name) == runtime);
        let claim = annotation(metadata, format::CLAIM).and_then(|text| serde_json::from_str(text).ok());
        let loaded = annotation(metadata, format::LOADED).and_then(|text| serde_json::from_str(text).ok());
        let set = label(metadata, format::REPLICAS);
        let role = match claim {
            _ if label(metadata, format::FORMAT) != Some(format::VERSION) => Role::Unknown,
            _ if set.is_some() => Role::Replica(set?.into(), loaded),
            Some(claim) => Role::Claimed(claim, loaded),
            None if label(metadata, format::MANAGED) == Some("true") => Role::Generic,
            None => Role::Damaged,
        };
        let has_ended = runtime.and_then(|runtime| runtime.state.as_ref()).is_some_and(|state| state.running.is_none());
        let grace = metadata.deletion_grace_period_seconds.and_then(|grace| grace.try_into().ok()).unwrap_or(0);
        Some(Self {
            uid: Uid::new(metadata.uid.as_ref()?).ok()?,
            version: metadata.resource_version.clone()?,
            pool: label(metadata, format::POOL).unwrap_or_default().into(),
            template: annotation(metadata, format::TEMPLATE).unwrap_or_default().into(),
            role,
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
            health: health(&status, &spec),
            runtime: annotation(metadata, format::RUNTIME).unwrap_or_default().into(),
            exits: runtime.map(|runtime| Exit::all_of(runtime, &spec)).unwrap_or_default(),
            // A runtime that is down has lost its code, though the count rises only when it is back.
            restarts: runtime.map_or(0, |runtime| runtime.restart_count.saturating_add(has_ended.into())),
            is_running: runtime.is_some() && status.container_statuses.iter().flatten().all(is_running),
            terminating: metadata.deletion_timestamp.as_ref().map(|_| grace),
        })
    }

    pub fn claim(&self) -> Option<&Claim> {
        match &self.role {
            Role::Claimed(claim, _) => Some(claim),
            _ => None,
        }
    }

    pub fn fetcher(&self) -> Option<Witness> {
        Some(Witness { address: SocketAddr::new(self.ip?, FETCHER_PORT), pod_uid: self.uid.clone() })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.health, Health::Ended(_))
    }
}

fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

fn health(status: &PodStatus, spec: &PodSpec) -> Health {
    if let Some(phase @ ("Failed" | "Succeeded")) = status.phase.as_deref() {
        return Health::Ended(status.message.as_deref().or(status.reason.as_deref()).unwrap_or(phase).into());
    }
    let containers = status.container_statuses.as_deref().unwrap_or_default();
    let mut all = status.init_container_statuses.iter().flatten().chain(containers);
    if let Some(fault) = all.find_map(|container| fault(container, spec)) {
        return Health::Faulty(fault);
    }
    let condition = |name: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == name);
    let containers_are_ready = !containers.is_empty() && containers.iter().all(|container| container.ready);
    match condition("Ready") {
        Some(ready) if containers_are_ready && status.pod_ip.is_some() => match ready.reason.as_deref() {
            _ if ready.status == "True" => Health::Ready,
            Some("ContainersNotReady" | "ReadinessGatesNotReady") => Health::Unready(ready.message.clone()),
            _ => Health::NodeLost,
        },
        ready => {
            let unmet = condition("PodScheduled").filter(|scheduled| scheduled.status == "False").or(ready);
            Health::Unready(unmet.and_then(|condition| condition.message.clone()))
        }
    }
}

fn fault(container: &ContainerStatus, spec: &PodSpec) -> Option<String> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let reason = waiting.reason.as_deref().filter(|reason| FAULTS.contains(reason))?;
    let detail = waiting.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    let exit = Exit::all_of(container, spec).first().map(|exit| format!(" ({exit})")).unwrap_or_default();
    Some(format!("container {} (image {}) is in {reason}{exit}{detail}", container.name, container.image))
}

#[derive(Clone, Debug)]
pub(super) struct SeenPool {
    pub uid: String,
    pub generation: i64,
    /// A pool has the one, and a replicated function the other. Both are `None` in another version of the format.
    pub environment: Option<Key>,
    pub function: Option<Key>,
    pub template: String,
    pub refill: Option<String>,
    pub replicas: u32,
    /// The Deployment's controller has acted on this generation.
    pub is_observed: bool,
    /// The API server refused the ReplicaSet's last pod.
    pub is_refused: bool,
    pub refusal: Option<String>,
}

impl SeenPool {
    pub fn new(deployment: Deployment) -> Option<Self> {
        let metadata = &deployment.metadata;
        let status = deployment.status.unwrap_or_default();
        let key = |name| {
            let key = annotation(metadata, name).filter(|_| label(metadata, format::FORMAT) == Some(format::VERSION));
            key?.split_once('/').and_then(|(namespace, name)| Key::new(namespace, name).ok())
        };
        let mut conditions = status.conditions.iter().flatten();
        let failure = conditions.find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True");
        Some(Self {
            uid: metadata.uid.clone()?,
            generation: metadata.generation?,
            environment: key(format::ENVIRONMENT),
            function: key(format::FUNCTION),
            template: annotation(metadata, format::TEMPLATE).unwrap_or_default().into(),
            refill: annotation(metadata, format::REFILL).map(Into::into),
            replicas: deployment.spec?.replicas?.try_into().ok()?,
            is_observed: status.observed_generation >= metadata.generation,
            is_refused: failure.is_some(),
            refusal: failure.and_then(|failure| failure.message.clone()),
        })
    }
}
