//! How a container ended, as its kubelet reports it.

use std::fmt;

use k8s_openapi::{
    api::core::v1::{ContainerStatus, PodSpec},
    apimachinery::pkg::apis::meta::v1::Time,
};

pub(super) const RUNTIME_ENDED: &str = "the runtime ended";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Exit {
    pub is_out_of_memory: bool,
    code: i32,
    memory_limit: Option<String>,
    /// Tells apart two exits that are otherwise alike.
    finished_at: Option<Time>,
}

impl Exit {
    /// A kubelet reports at most two. The later comes first.
    pub fn all_of(container: &ContainerStatus, pod: &PodSpec) -> Vec<Self> {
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

pub(super) fn runtime_ended(exit: Option<&Exit>) -> String {
    exit.map_or_else(|| RUNTIME_ENDED.to_owned(), |exit| format!("{RUNTIME_ENDED} ({exit})"))
}
