//! Pods and Deployments as the API server reports them, trimmed to what the back end reads.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{ContainerStatus, Pod, PodSpec, PodStatus},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    contract::{FetcherEndpoint, Key, Uid},
    executor::backend::kubernetes::claim::{Claim, Loaded},
    fetcher::FETCHER_PORT,
    kubernetes::labels::{self, annotation, label},
};

/// The reasons for a waiting container that are unlikely to go away by themselves.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WatchedKind {
    Pod,
    Deployment,
    Quota,
    Service,
    Autoscaler,
}

pub(crate) enum Observed {
    Pod(Box<ObservedPod>),
    Deployment(Box<ObservedDeployment>),
    /// All that matters of a ResourceQuota is that it has changed.
    Quota,
    /// A replicated function's Service or autoscaler, by its [`fingerprint`].
    Service(String),
    Autoscaler(String),
}

/// Changes when the object is replaced or edited, but not when only its status is. Neither kind has a generation.
pub(crate) fn fingerprint(metadata: &ObjectMeta, spec: &impl Serialize) -> String {
    let ObjectMeta { uid, labels, annotations, owner_references, .. } = metadata;
    labels::digest(&json!([uid, labels, annotations, owner_references, spec]).to_string())
}

#[derive(Clone, Debug)]
pub(crate) struct ObservedPod {
    pub uid: Uid,
    pub version: String,
    pub pool: String,
    pub template_hash: String,
    pub role: Role,
    pub ip: Option<IpAddr>,
    pub health: Health,
    /// The runtime container's name, its restart count, and its last exits with the latest first.
    pub runtime_name: String,
    pub restarts: i32,
    pub exits: Vec<Exit>,
    /// Every container is running, ready or not.
    pub is_running: bool,
    /// The grace period in seconds, once the pod is terminating.
    pub deletion_grace: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// The pod is in a pool, and has no function yet.
    Generic,
    Claimed(Claim, Option<Loaded>),
    /// The pod belongs to the replicated function whose Deployment has this name.
    Replica(String, Option<Loaded>),
    /// The pod has left its pool, but has no readable claim.
    Damaged,
    /// The pod's labels are in another version of the format.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Health {
    Ready,
    /// The pod may yet become ready. This says what it waits for, where that is known.
    Unready(Option<String>),
    /// A container is waiting for one of the `FAULTS`.
    Faulty(String),
    /// The control plane marked the pod unready, although the kubelet last reported every container ready.
    NodeLost,
    Ended(String),
}

impl ObservedPod {
    pub fn new(pod: Pod) -> Option<Self> {
        let metadata = &pod.metadata;
        let status = pod.status.unwrap_or_default();
        let spec = pod.spec.unwrap_or_default();
        let runtime = annotation(metadata, labels::RUNTIME);
        let runtime = status.container_statuses.iter().flatten().find(|container| Some(&*container.name) == runtime);
        let claim = annotation(metadata, labels::CLAIM).and_then(|text| serde_json::from_str(text).ok());
        let loaded = annotation(metadata, labels::LOADED).and_then(|text| serde_json::from_str(text).ok());
        let deployment = label(metadata, labels::REPLICAS);
        let role = match claim {
            _ if label(metadata, labels::FORMAT) != Some(labels::FORMAT_VERSION) => Role::Unknown,
            _ if deployment.is_some() => Role::Replica(deployment?.into(), loaded),
            Some(claim) => Role::Claimed(claim, loaded),
            None if label(metadata, labels::MANAGED) == Some("true") => Role::Generic,
            None => Role::Damaged,
        };
        let has_ended = runtime.and_then(|runtime| runtime.state.as_ref()).is_some_and(|state| state.running.is_none());
        let grace = metadata.deletion_grace_period_seconds.and_then(|grace| grace.try_into().ok()).unwrap_or(0);
        Some(Self {
            uid: Uid::new(metadata.uid.as_ref()?).ok()?,
            version: metadata.resource_version.clone()?,
            pool: label(metadata, labels::POOL).unwrap_or_default().into(),
            template_hash: annotation(metadata, labels::TEMPLATE).unwrap_or_default().into(),
            role,
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
            health: health(&status, &spec),
            runtime_name: annotation(metadata, labels::RUNTIME).unwrap_or_default().into(),
            exits: runtime.map(|runtime| Exit::all_of(runtime, &spec)).unwrap_or_default(),
            // A runtime that is down has lost its code, although its count rises only once it has restarted.
            restarts: runtime.map_or(0, |runtime| runtime.restart_count.saturating_add(has_ended.into())),
            is_running: runtime.is_some() && status.container_statuses.iter().flatten().all(is_running),
            deletion_grace: metadata.deletion_timestamp.as_ref().map(|_| grace),
        })
    }

    pub fn claim(&self) -> Option<&Claim> {
        match &self.role {
            Role::Claimed(claim, _) => Some(claim),
            _ => None,
        }
    }

    pub fn fetcher(&self) -> Option<FetcherEndpoint> {
        Some(FetcherEndpoint { address: SocketAddr::new(self.ip?, FETCHER_PORT), pod_uid: self.uid.clone() })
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

/// How a container ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Exit {
    pub is_out_of_memory: bool,
    code: i32,
    memory_limit: Option<String>,
    /// Tells apart two exits that are otherwise alike.
    finished_at: Option<Time>,
}

impl Exit {
    /// The exits that the kubelet reports, which are two at most. The later comes first.
    fn all_of(container: &ContainerStatus, pod: &PodSpec) -> Vec<Self> {
        let spec =
            pod.containers.iter().chain(pod.init_containers.iter().flatten()).find(|it| it.name == container.name);
        let limit = spec.and_then(|spec| spec.resources.as_ref()?.limits.as_ref()?.get("memory"));
        let states = container.state.iter().chain(&container.last_state);
        let exits = states.filter_map(|state| state.terminated.as_ref()).map(|state| Self {
            is_out_of_memory: state.reason.as_deref() == Some("OOMKilled"),
            code: state.exit_code,
            memory_limit: limit.map(|limit| limit.0.clone()),
            finished_at: state.finished_at.clone(),
        });
        exits.collect()
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.memory_limit {
            _ if !self.is_out_of_memory => write!(f, "exit code {}", self.code),
            Some(limit) => write!(f, "OOMKilled, with a memory limit of {limit}"),
            None => f.write_str("OOMKilled, with no memory limit of its own"),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ObservedDeployment {
    pub uid: String,
    pub generation: i64,
    /// The Environment or Function that it is for. `None` if its labels are in another version of the format.
    pub owner: Option<Key>,
    pub template_hash: String,
    pub refill: Option<String>,
    pub replicas: u32,
    /// The Deployment's controller has acted on this generation.
    pub is_observed: bool,
    /// The API server refused the ReplicaSet's last pod. `refusal` has its message.
    pub is_refused: bool,
    pub refusal: Option<String>,
}

impl ObservedDeployment {
    pub fn new(deployment: Deployment) -> Option<Self> {
        let metadata = &deployment.metadata;
        let status = deployment.status.unwrap_or_default();
        let owner = labels::key(metadata, labels::ENVIRONMENT).or_else(|| labels::key(metadata, labels::FUNCTION));
        let mut conditions = status.conditions.iter().flatten();
        let failure = conditions.find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True");
        Some(Self {
            uid: metadata.uid.clone()?,
            generation: metadata.generation?,
            owner: owner.filter(|_| label(metadata, labels::FORMAT) == Some(labels::FORMAT_VERSION)),
            template_hash: annotation(metadata, labels::TEMPLATE).unwrap_or_default().into(),
            refill: annotation(metadata, labels::REFILL).map(Into::into),
            replicas: deployment.spec?.replicas?.try_into().ok()?,
            is_observed: status.observed_generation >= metadata.generation,
            is_refused: failure.is_some(),
            refusal: failure.and_then(|failure| failure.message.clone()),
        })
    }
}
