//! Fission's objects with their references followed and their defaults applied: all that the executor sees of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    sync::Arc,
};

use bytes::Bytes;
use k8s_openapi::api::{
    autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec},
    core::v1::{Container, PodSpec, ResourceRequirements},
};

use crate::contract::{FunctionRoute, Key, Name, Namespace, Revision, Trigger, Uid};

/// One difference in the catalog. A source sends them in batches, and its first batch is all that exists.
///
/// Within a batch, environments come before the functions that use them, and functions before their triggers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Environment(Arc<Environment>),
    EnvironmentRemoved(Key),
    Function(Arc<Function>),
    FunctionRemoved(Key),
    Trigger(Arc<Trigger>),
    TriggerRemoved(Key),
    /// The namespaces that are to be served but have never been read in full, so that an object's absence there means
    /// nothing. It replaces the last such set, and comes last in its batch. Without one, the set is empty.
    Unread(BTreeSet<Namespace>),
}

impl Change {
    /// Its place in a batch.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::Environment(_) => 0,
            Self::Function(_) => 1,
            Self::Trigger(_) => 2,
            Self::TriggerRemoved(_) => 3,
            Self::FunctionRemoved(_) => 4,
            Self::EnvironmentRemoved(_) => 5,
            Self::Unread(_) => 6,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Function {
    pub route: Arc<FunctionRoute>,
    /// What a pod loads, or why none can. A function that cannot load still has its routes, so callers learn why.
    pub code: Result<Code, String>,
    /// `Some` exactly when its limits say that it is replicated.
    pub scaling: Option<Arc<Scaling>>,
}

impl Function {
    /// Why it cannot run. A container function runs without `code`.
    pub fn fault(&self) -> Option<&str> {
        let image = self.scaling.as_ref().and_then(|scaling| scaling.workload.as_ref()?.image.as_ref());
        self.code.as_ref().err().filter(|_| image.is_none()).map(String::as_str)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scaling {
    pub min: u32,
    /// At least 1, and at least `min`.
    pub max: u32,
    /// `None` from a spec folder.
    pub workload: Option<Replicas>,
}

/// What a replicated function says about its objects on Kubernetes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Replicas {
    pub namespace: Namespace,
    /// Changes with what a replica runs. Unlike the route's revision, it outlasts an edit to the scale.
    pub content: Revision,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub resources: ResourceRequirements,
    pub metrics: Vec<MetricSpec>,
    pub behavior: Option<HorizontalPodAutoscalerBehavior>,
    /// `Some` for a container function that can run. Such a function has no `Code`.
    pub image: Option<Image>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Image {
    /// It has one container, with one port.
    pub pod_spec: PodSpec,
    pub port: u16,
    pub secrets: Vec<Name>,
    pub config_maps: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Code {
    pub environment: Arc<Environment>,
    pub archive: Archive,
    /// `spec.package.functionName`, which may be empty.
    pub entry_point: String,
    pub secrets: Vec<Arc<DataSet>>,
    pub config_maps: Vec<Arc<DataSet>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Environment {
    pub key: Key,
    /// Changes when, and only when, a generic pod would differ. The pool's size is no part of it, nor are a
    /// workload's labels, annotations and grace period, for which no specialized pod is replaced.
    pub revision: Revision,
    /// 1 to 3; it picks the load protocol.
    pub version: u8,
    pub pool_size: u32,
    /// Empty for an environment that was inferred from its name.
    pub image: String,
    pub keep_archive: bool,
    /// Empty on Kubernetes, where the kubelet fills them in.
    pub variables: Variables,
    /// `None` from a spec folder.
    pub workload: Option<Arc<Workload>>,
}

/// What an Environment says about its pods on Kubernetes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Workload {
    pub uid: Uid,
    /// Where the pods go, which `FISSION_FUNCTION_NAMESPACE` can make differ from the Environment's namespace.
    pub namespace: Namespace,
    /// The Environment's own, without those that only record how it was applied.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// `runtime.container`.
    pub container: Option<Container>,
    /// `runtime.podspec`.
    pub pod_spec: Option<PodSpec>,
    pub resources: ResourceRequirements,
    pub image_pull_secret: Option<String>,
    pub grace_seconds: u32,
    pub allows_external_network: bool,
}

/// The runtime container's variables, which may come from Secrets.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Variables(pub BTreeMap<String, String>);

impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// Where a package's content comes from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Archive {
    Literal(Bytes),
    Url {
        url: String,
        /// Lower-case hex.
        sha256: Option<String>,
    },
    /// The one regular file that an `ArchiveUploadSpec` matched. It may be a zip.
    File(PathBuf),
    /// The files that an `ArchiveUploadSpec` matched, by their relative path in the package.
    Tree(Arc<BTreeMap<PathBuf, PathBuf>>),
}

/// A Secret or a ConfigMap.
#[derive(Clone, PartialEq)]
pub(crate) struct DataSet {
    pub key: Key,
    pub entries: BTreeMap<String, Bytes>,
}

impl fmt::Debug for DataSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.key, self.entries.keys())
    }
}
