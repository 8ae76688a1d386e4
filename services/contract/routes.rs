//! The messages of a `WatchRoutes` stream: what a router knows about functions and triggers.

use std::{fmt, num::NonZeroU32, sync::Arc, time::Duration};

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
    /// Functions of the trigger's namespace with their weights. A reference by name is one entry of weight 1, whose
    /// name is qualified if it is to a version or an alias.
    pub functions: Box<[(Name, u32)]>,
    pub cors: Option<Box<Cors>>,
    /// Whether every request is stored as an asynchronous call.
    pub is_async: bool,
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

/// The versions that an alias's requests go to, by their qualified keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AliasTarget {
    pub primary: Key,
    pub split: Option<Split>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Split {
    /// The percentage of requests that the primary gets.
    pub weight: u32,
    pub secondary: Key,
}

impl AliasTarget {
    /// Each version with its percentage of the requests.
    pub fn shares(&self) -> impl Iterator<Item = (&Key, u32)> {
        let weight = self.split.as_ref().map_or(100, |split| split.weight.min(100));
        [(&self.primary, weight)].into_iter().chain(self.split.as_ref().map(|split| (&split.secondary, 100 - weight)))
    }

    pub fn versions(&self) -> impl Iterator<Item = &Key> {
        self.shares().map(|(version, _)| version)
    }

    /// The version for a request that has drawn this number, from 0 to 99.
    pub fn choose(&self, draw: u32) -> &Key {
        self.split.as_ref().filter(|split| draw >= split.weight).map_or(&self.primary, |split| &split.secondary)
    }

    /// Reads what `Display` wrote, for an alias of this function.
    pub fn parse(function: &Key, text: &str) -> Option<Self> {
        let Some((first, second)) = text.split_once(", ") else {
            return Some(Self { primary: function.qualified(text).ok().filter(|_| !text.is_empty())?, split: None });
        };
        let (weight, primary) = first.split_once("% ")?;
        let secondary = function.qualified(second.split_once("% ")?.1).ok()?;
        let split = Split { weight: weight.parse().ok().filter(|weight| *weight <= 100)?, secondary };
        Some(Self { primary: function.qualified(primary).ok()?, split: Some(split) })
    }
}

/// It prints as `f-v1`, or as `90% f-v1, 10% f-v2`. That text is stored, and later executors must read it.
impl fmt::Display for AliasTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let primary = self.primary.qualifier().unwrap_or_default();
        let Some(Split { weight, secondary }) = &self.split else { return f.write_str(primary) };
        let rest = 100_u32.saturating_sub(*weight);
        write!(f, "{weight}% {primary}, {rest}% {}", secondary.qualifier().unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum RouteChange {
    /// A function, or a version of one.
    Function(Arc<FunctionConfig>),
    FunctionRemoved(Key),
    /// With the alias's qualified key.
    Alias(Key, Arc<AliasTarget>),
    AliasRemoved(Key),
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

/// Picks one of a trigger's functions at random, by their weights. `None` if every weight is 0.
pub(crate) fn choose_by_weight(functions: &[(Key, u32)]) -> Option<&Key> {
    let total: u64 = functions.iter().map(|(_, weight)| u64::from(*weight)).sum();
    let draw = (total > 0).then(|| fastrand::u64(..total))?;
    let mut sum = 0;
    let chosen = functions.iter().find(|(_, weight)| {
        sum += u64::from(*weight);
        draw < sum
    });
    chosen.map(|(key, _)| key)
}
