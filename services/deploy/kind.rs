//! The kinds that are deployed, and the identity of an object.

use std::fmt;

/// In the order in which they are applied, so that an object comes after those that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Secret,
    ConfigMap,
    Environment,
    Package,
    Function,
    FunctionAlias,
    HttpTrigger,
    KubernetesWatchTrigger,
    TimeTrigger,
    Workflow,
    MessageQueueTrigger,
}

impl Kind {
    pub const ALL: [Self; 11] = [
        Self::Secret,
        Self::ConfigMap,
        Self::Environment,
        Self::Package,
        Self::Function,
        Self::FunctionAlias,
        Self::HttpTrigger,
        Self::KubernetesWatchTrigger,
        Self::TimeTrigger,
        Self::Workflow,
        Self::MessageQueueTrigger,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
            Self::Environment => "Environment",
            Self::Package => "Package",
            Self::Function => "Function",
            Self::FunctionAlias => "FunctionAlias",
            Self::HttpTrigger => "HTTPTrigger",
            Self::KubernetesWatchTrigger => "KubernetesWatchTrigger",
            Self::TimeTrigger => "TimeTrigger",
            Self::Workflow => "Workflow",
            Self::MessageQueueTrigger => "MessageQueueTrigger",
        }
    }

    /// Whether the kind is Kubernetes' own, and so has neither a CRD nor a `spec`.
    pub fn is_core(self) -> bool {
        matches!(self, Self::Secret | Self::ConfigMap)
    }

    pub fn api_version(self) -> &'static str {
        if self.is_core() { "v1" } else { "fission.io/v1" }
    }

    pub fn plural(self) -> String {
        let ending = if self == Self::FunctionAlias { "es" } else { "s" };
        self.name().to_ascii_lowercase() + ending
    }
}

/// It prints as `Kind namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.name(), self.namespace, self.name)
    }
}
