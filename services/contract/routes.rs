//! The messages of a `WatchRoutes` stream: what a router knows about functions and triggers.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use super::{FunctionMeta, Key, Name, Revision, Sticky};

/// A function's limits, with every default applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub kind: FunctionKind,
    pub idle_timeout: Duration,
    pub function_timeout: Duration,
    pub specialization_timeout: Duration,
    /// If set, it limits the response instead of `function_timeout`.
    pub streaming: Option<Streaming>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FunctionKind {
    /// A poolmgr function. The executor loads it into pods from a pool, and grants each pod's slots one by one.
    Pooled(PoolLimits),
    /// A newdeploy or container function. An autoscaler adds its replicas, and each takes any number of requests.
    Replicated { min_scale: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PoolLimits {
    /// The most pods starting or serving. "No limit" is `NonZeroU32::MAX`.
    pub concurrency: NonZeroU32,
    /// The most requests on one pod at once. It is 1 for a once-only function.
    pub requests_per_pod: NonZeroU32,
    pub once_only: bool,
    /// How many pods are kept however long they are idle.
    pub retain_pods: u32,
}

impl FunctionKind {
    /// The limits in the form that the wire uses for both kinds, where a replicated function has the largest values.
    pub fn pool_limits(self) -> PoolLimits {
        let unlimited = NonZeroU32::MAX;
        match self {
            Self::Pooled(limits) => limits,
            Self::Replicated { min_scale } => PoolLimits {
                concurrency: unlimited,
                requests_per_pod: unlimited,
                once_only: false,
                retain_pods: min_scale,
            },
        }
    }
}

impl PoolLimits {
    /// The most requests that the function runs at once.
    pub fn slots(&self) -> usize {
        (self.concurrency.get() as usize).saturating_mul(self.requests_per_pod.get() as usize)
    }
}

/// A Function's `spec.streaming`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Streaming {
    /// `None` means the router's default.
    pub idle_timeout: Option<Duration>,
    pub max_duration: Option<Duration>,
}

/// A function as routers and the ledger see it: its identity, revision and limits. The proto calls it `FunctionRoute`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FunctionConfig {
    pub meta: FunctionMeta,
    pub revision: Revision,
    pub limits: Limits,
    pub sticky: Option<Sticky>,
}

/// An HTTPTrigger.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Trigger {
    pub key: Key,
    /// Seconds since the Unix epoch, or 0 if unknown. Of two equal routes the older wins.
    pub created: i64,
    /// Empty for any host.
    pub host: String,
    pub path: TriggerPath,
    pub methods: Box<[http::Method]>,
    /// Functions of the trigger's namespace with their weights. A reference by name is one entry of weight 1.
    pub functions: Box<[(Name, u32)]>,
    pub cors: Option<Box<Cors>>,
}

/// A trigger's `corsConfig`, with every default applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cors {
    /// Lower case, or `*`.
    pub origins: Vec<String>,
    pub methods: Vec<http::Method>,
    pub request_headers: Vec<String>,
    pub exposed_headers: Vec<String>,
    pub allows_credentials: bool,
    pub max_age_seconds: Option<u64>,
}

impl Cors {
    pub fn allows_any_origin(&self) -> bool {
        self.origins.iter().any(|origin| origin == "*")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TriggerPath {
    /// `relativeurl`: a template for the whole path.
    Whole(String),
    /// `prefix`, and whether it stays on the forwarded path.
    Prefix { prefix: String, keep: bool },
}

impl TriggerPath {
    /// The template as its author wrote it.
    pub fn template(&self) -> &str {
        match self {
            Self::Whole(template) | Self::Prefix { prefix: template, .. } => template,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum RouteChange {
    Function(Arc<FunctionConfig>),
    FunctionRemoved(Key),
    Trigger(Arc<Trigger>),
    TriggerRemoved(Key),
}

/// One message of `WatchRoutes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum RouteUpdate {
    Changes(Vec<RouteChange>),
    /// The snapshot is complete. Any route that was not in it has been removed.
    Synced,
}
