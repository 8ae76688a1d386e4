//! Builds the Kubernetes objects of Environments and Functions. The same input and settings always give the same
//! objects, so applying them twice changes nothing.

mod environment_pod;
mod merge;
mod pool;
pub(super) mod replica_pod;
mod replicas;
pub(super) mod router_url;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PodSpec, ResourceRequirements};

pub(super) use self::{environment_pod::workload, pool::PoolTemplate, replicas::ReplicaManifests};
use crate::{contract::Key, executor::backend::StartError};

const UNSAFE_FLAG: &str = "--unsafe-pod-specs (pods.unsafeSpecs in the chart)";
/// A message names no more fields than this, so that a long pod spec can't make it long.
const MAX_NAMED_FIELDS: usize = 10;

/// Manifests, or the reason that an Environment or Function has none.
pub(super) type Built<T> = Result<Arc<T>, ManifestError>;

/// The operator's settings for all function pods.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub fetcher_image: String,
    pub pull_policy: String,
    pub fetcher_resources: ResourceRequirements,
    /// Merged into every Environment's pod.
    pub patch: Option<PodSpec>,
    /// The public key with which fetchers check the executor's requests.
    pub loader_key: String,
    /// `None` until the installation's default has been read from the cluster.
    pub unsafe_specs: Option<UnsafeSpecs>,
    /// Whether preStop hooks run the image's `sleep`. Kubernetes has a `sleep` action of its own only since 1.30.
    pub exec_sleep: bool,
    /// Where a function can call the router.
    pub router_url: Option<String>,
}

/// What to do with the fields of a tenant's pod spec that give access to the node or the cluster, such as `hostPath`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum UnsafeSpecs {
    Refuse,
    Warn,
    Allow,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{fields}: refused for reaching beyond the pod; the operator can permit that with {UNSAFE_FLAG}")]
pub(crate) struct Refused {
    fields: String,
}

impl Settings {
    /// `owner` is the object that has these fields.
    fn check_unsafe_fields(&self, owner: &str, fields: &[String]) -> Result<(), Refused> {
        if fields.is_empty() || self.unsafe_specs == Some(UnsafeSpecs::Allow) {
            return Ok(());
        }
        let fields = fields[..fields.len().min(MAX_NAMED_FIELDS)].join(", ");
        if self.unsafe_specs != Some(UnsafeSpecs::Warn) {
            return Err(Refused { fields });
        }
        tracing::warn!("{owner} reaches beyond its pod with {fields}; set {UNSAFE_FLAG} to refuse or allow");
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum ManifestError {
    #[error("environment {0} makes no valid pod: {1}")]
    InvalidEnvironment(Key, PodSpecError),
    #[error("environment {0} is not from a cluster")]
    NotFromCluster(Key),
    #[error(transparent)]
    UnsafeFunction(#[from] Refused),
    /// The catalog could not resolve the function's code.
    #[error("{0}")]
    NoCode(String),
}

impl From<ManifestError> for StartError {
    fn from(error: ManifestError) -> Self {
        Self::Load(error.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum PodSpecError {
    #[error(transparent)]
    Unsafe(#[from] Refused),
    #[error("{field}: {problem}")]
    Invalid { field: String, problem: String },
}

impl PodSpecError {
    fn invalid(field: impl Into<String>, problem: impl ToString) -> Self {
        Self::Invalid { field: field.into(), problem: problem.to_string() }
    }
}
