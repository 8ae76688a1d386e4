//! Fission's objects as the executor sees them, with their references followed and their defaults applied.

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

use super::{
    Alias, AsyncSettings, Edit, FunctionVariables, Language, TimeTrigger, Variables, Versioning,
    literals::StoredLiteral,
};
use crate::{
    contract::{FunctionConfig, Key, Namespace, Revision, Trigger, Uid},
    oci::{Access, Reference},
};

/// One change to the catalog. A source sends them in batches, and its first batch holds everything that exists.
///
/// Within a batch, environments come before the functions that use them, and functions before their aliases and triggers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    /// Only for the history. It comes before the changes that it leads to.
    Edit(Arc<Edit>),
    Environment(Arc<Environment>),
    EnvironmentRemoved(Key),
    /// A Function, or under a qualified key one of its versions.
    Function(Arc<Function>),
    FunctionRemoved(Key),
    Alias(Arc<Alias>),
    /// With the alias's qualified key.
    AliasRemoved(Key),
    Trigger(Arc<Trigger>),
    TriggerRemoved(Key),
    TimeTrigger(Arc<TimeTrigger>),
    TimeTriggerRemoved(Key),
    /// The served namespaces that have never been listed in full. An object that is missing from one of them may still
    /// exist. The set starts empty, and each of these changes replaces it.
    UnlistedNamespaces(BTreeSet<Namespace>),
}

impl Change {
    /// The key by which a batch is sorted.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::Edit(_) | Self::Environment(_) => 0,
            Self::Function(_) => 1,
            Self::Alias(_) => 2,
            Self::Trigger(_) | Self::TimeTrigger(_) => 3,
            Self::TriggerRemoved(_) | Self::TimeTriggerRemoved(_) => 4,
            Self::AliasRemoved(_) => 5,
            Self::FunctionRemoved(_) => 6,
            Self::EnvironmentRemoved(_) => 7,
            Self::UnlistedNamespaces(_) => 8,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Function {
    pub config: Arc<FunctionConfig>,
    /// What a pod loads, or why none can. A function that cannot load still has its routes, so callers learn why.
    pub code: Result<Code, NoCode>,
    /// `Some` for a replicated function, and `None` for a pooled one.
    pub scaling: Option<Arc<Scaling>>,
    pub pod_policy: PodPolicy,
    /// A version has none.
    pub versioning: Option<Arc<Versioning>>,
    /// `None` stands for the defaults.
    pub async_settings: Option<Arc<AsyncSettings>>,
}

/// What a pooled function's author says about when its pods start and stop. `None` leaves a choice to the executor.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PodPolicy {
    pub waits_for_slots: Option<bool>,
    pub learns_keep_alive: Option<bool>,
    pub has_idle_timeout: bool,
    pub provisioned: Option<Arc<super::provisioned::Provisioned>>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum NoCode {
    /// The function cannot run, because its spec or something that it refers to is missing or unusable.
    #[error("{0}")]
    Broken(String),
    /// The function runs, but from an image of its own.
    #[error("a container function has no package")]
    Container,
}

impl Function {
    /// Why it cannot run, if it cannot.
    pub fn fault(&self) -> Option<&str> {
        if let Err(NoCode::Broken(cause)) = &self.code { Some(cause) } else { None }
    }

    /// What it runs without, although its spec asks for it.
    pub fn warning(&self) -> Option<String> {
        let variables = match &self.code {
            Ok(code) => code.variables.as_ref()?,
            Err(_) => self.scaling.as_ref()?.workload.as_ref()?.image.as_ref()?.variables.as_ref()?,
        };
        let names = Vec::from_iter(variables.skipped.iter().map(String::as_str)).join(", ");
        (!names.is_empty()).then(|| format!("spec.envFrom does not set these reserved variables: {names}"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scaling {
    pub min: u32,
    /// At least 1, and at least `min`.
    pub max: u32,
    /// `None` if the object comes from a spec folder.
    pub workload: Option<Replicas>,
}

/// The settings for a replicated function's Deployment and autoscaler.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Replicas {
    pub namespace: Namespace,
    /// A hash of what a replica runs. Unlike the route's revision, it does not change when only the scale is edited.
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
    /// The store fills in these three, once it has found them.
    pub secrets: Vec<Mount>,
    pub config_maps: Vec<Mount>,
    pub variables: Option<Arc<FunctionVariables>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Code {
    pub environment: Arc<Environment>,
    pub archive: Archive,
    /// `spec.package.functionName`, which may be empty.
    pub entry_point: String,
    pub secrets: Vec<Mount>,
    pub config_maps: Vec<Mount>,
    /// `Some` if the Function has `env` or `envFrom`. It cannot use a generic pod then.
    pub variables: Option<Arc<FunctionVariables>>,
    /// `Some` if `archive` is the `source` of a spec folder's Package, and must be built before a pod loads it.
    pub build: Option<Arc<Build>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Build {
    pub package: Key,
    /// The Package's `buildcmd`, or else the Environment's `builder.command`. It is empty if neither is set.
    pub command: String,
    /// A hash of the source, the command and the Environment's builder.
    pub digest: Revision,
}

/// An Environment's `builder`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BuilderSettings {
    pub command: String,
    pub variables: Variables,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Environment {
    pub key: Key,
    /// A hash of what a generic pod runs. It leaves out the pool's size and the workload's labels, annotations and
    /// grace period, because a change to those should not replace specialized pods.
    pub revision: Revision,
    /// From 1 to 3. It selects the protocol with which a function is loaded into the runtime.
    pub version: u8,
    pub pool_size: u32,
    /// Empty for an environment that was inferred from its name.
    pub image: String,
    pub keep_archive: bool,
    /// Empty on Kubernetes, where the kubelet fills them in.
    pub variables: Variables,
    /// The built-in host that the annotation `tapline.io/host` names. It is not read from a cluster.
    pub host: Option<Language>,
    /// Empty on Kubernetes, where Tapline builds nothing.
    pub builder: BuilderSettings,
    /// `None` if the object comes from a spec folder.
    pub workload: Option<Arc<Workload>>,
}

impl Language {
    /// Takes the Environment's annotation, or else goes by names.
    pub fn of(environment: &Environment) -> Option<Self> {
        environment.host.or_else(|| Self::guess(&environment.image, environment.key.name.as_str()))
    }
}

/// The settings for an Environment's pods on Kubernetes.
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

/// Where a package's content comes from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Archive {
    Literal(Bytes),
    /// The literal of a cluster's Package. It must be read before a pod can load it.
    Stored(Arc<StoredLiteral>),
    Url {
        url: String,
        /// Lower-case hex.
        sha256: Option<String>,
    },
    Oci(Arc<OciPackage>),
    /// The one regular file that an `ArchiveUploadSpec` matched. It may be a zip.
    File(PathBuf),
    /// The files that an `ArchiveUploadSpec` matched, by their relative path in the package.
    Tree(Arc<BTreeMap<PathBuf, PathBuf>>),
}

/// A package that is an image in a registry.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OciPackage {
    pub image: Reference,
    /// The folder of the image that holds the code. It is empty for the image's root.
    pub sub_path: PathBuf,
    /// The names of Secrets in the Package's namespace.
    pub pull_secrets: Vec<String>,
    /// In a function's `Code`, it has the logins that those Secrets hold for the image.
    pub access: Access,
}

/// A Secret or a ConfigMap whose keys a function gets as files.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mount {
    pub set: Arc<DataSet>,
    /// The `mountPath`: a folder below `/secrets` or `/configs`, in place of `NAMESPACE/NAME`.
    pub path: Option<String>,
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
