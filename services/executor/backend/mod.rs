//! The [`Backend`] trait, which runs functions as Kubernetes pods or as local processes.
//!
//! The back end is chosen once, at start-up, and the rest of the executor never asks which one it is.

#[cfg(test)]
pub(super) mod contract;
pub(crate) mod kubernetes;
pub(crate) mod process;

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{
    future::{self, BoxFuture},
    stream::{self, BoxStream},
};

use crate::{
    catalog::{Code, Environment, Function},
    contract::{
        Error, FetcherEndpoint, FunctionConfig, Key, LogBatch, LogLine, MAX_LOG_LINES, Namespace, PodName, Revision,
        RouterId,
    },
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub address: SocketAddr,
    pub fetcher: Option<FetcherEndpoint>,
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { address, fetcher: None }
    }
}

/// A pod that has loaded its function.
pub(crate) struct StartedPod {
    pub name: PodName,
    pub endpoint: Endpoint,
    /// Resolves, with the cause, once the pod can no longer serve: it died, lost its code, or was retired.
    pub gone: BoxFuture<'static, String>,
}

pub(crate) type StartResult = Result<StartedPod, StartError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum StartError {
    /// The function, its package or its runtime is at fault.
    #[error("{0}")]
    Load(String),
    /// There was no pod to load it into.
    #[error("{0}")]
    NoPod(String),
}

impl From<StartError> for Error {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Load(cause) => Self::LoadFailed(cause),
            StartError::NoPod(cause) => Self::NoPod(cause),
        }
    }
}

/// The kind of problem that [`Backend::warn`] reports to a function's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Warning {
    LoadFailed,
    NoPod,
    OutOfMemory,
    RuntimeEnded,
}

impl From<&StartError> for Warning {
    fn from(error: &StartError) -> Self {
        match error {
            StartError::Load(_) => Self::LoadFailed,
            StartError::NoPod(_) => Self::NoPod,
        }
    }
}

/// A runtime that ended without being asked to.
#[derive(Clone, Debug)]
pub(crate) struct Crash {
    pub function: Key,
    pub warning: Warning,
    pub cause: String,
}

/// The pods and the list of routers that the previous executor left.
#[derive(Default)]
pub(crate) struct Inheritance {
    pub pods: Vec<InheritedPod>,
    /// The routers that may hold leases on the pods.
    pub routers: BTreeSet<RouterId>,
}

pub(crate) struct InheritedPod {
    pub pod: StartedPod,
    pub function: Key,
    pub revision: Revision,
    /// How long a request on it may still run: the timeout of the revision that it loaded.
    pub function_timeout: Duration,
}

/// The specialized pods that really exist.
#[derive(Debug, Default)]
pub(crate) struct RunningPods {
    /// Pods that are starting or terminating are left out.
    pub pods: Vec<RunningPod>,
    /// The ledger's pods in namespaces that could not be listed. They may or may not exist.
    pub unverified: BTreeSet<PodName>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RunningPod {
    pub name: PodName,
    pub function: Key,
    /// The timeout of the revision that it loaded.
    pub function_timeout: Duration,
}

/// Which of a function's output is to be read.
#[derive(Clone)]
pub(crate) struct LogSource {
    /// Unless it is the key of a version, it includes the function's versions.
    pub function: Key,
    /// Only these pods.
    pub pods: Option<BTreeSet<PodName>>,
    pub since: Option<SystemTime>,
    /// So many of the newest lines, or with `None` the first 10,000.
    pub tail: Option<usize>,
    pub follow: bool,
}

impl LogSource {
    pub fn includes(&self, function: &Key, pod: &PodName) -> bool {
        self.function.includes(function) && self.pods.as_ref().is_none_or(|pods| pods.contains(pod))
    }

    /// Puts the lines in order, and drops those beyond the limit.
    pub fn select(&self, lines: &mut Vec<LogLine>) {
        lines.sort_by_key(|line| line.time);
        match self.tail {
            Some(tail) => drop(lines.drain(..lines.len().saturating_sub(tail))),
            None => lines.truncate(MAX_LOG_LINES),
        }
    }
}

/// Asks the ledger to evict one of these specialized pods, so that a start fits into a full quota.
///
/// Returns true if one is on its way out, or routers have yet to say which are idle: the start should ask again later.
/// Returns false if the function already has a pod that its callers can queue for, or if no pod can be evicted.
pub(crate) type EvictPod = Box<dyn Fn(&[(Key, PodName)]) -> bool + Send + Sync>;

/// A start's callbacks into the ledger. Both take the ledger's lock, so the back end must not hold any of its own.
pub(crate) struct StartHooks {
    pub evict_pod: EvictPod,
    /// Reports that the start has claimed a pod or is about to create one. Until then it is cancelled if nobody waits.
    pub on_pod_taken: Box<dyn Fn() + Send + Sync>,
}

/// Hooks that do nothing, for a start that the ledger did not ask for.
impl Default for StartHooks {
    fn default() -> Self {
        Self { evict_pod: Box::new(|_| false), on_pod_taken: Box::new(|| ()) }
    }
}

/// Methods that return no future are called under the ledger's lock. They must only hand work over, and never block.
pub(crate) trait Backend: Send + Sync + 'static {
    /// Keeps a pool of generic pods for the environment, replacing those of another revision.
    fn set_environment(&self, environment: Arc<Environment>);

    /// Removes the environment's generic pods. Specialized ones are the ledger's to retire.
    fn remove_environment(&self, key: &Key);

    /// Takes a generic pod and loads the function into it.
    ///
    /// The future ends within the function's specialization timeout, plus a few seconds to find out why a load failed.
    /// If it fails or is dropped, the back end removes the half-loaded pod.
    fn start(&self, function: Arc<FunctionConfig>, code: Code, hooks: StartHooks) -> BoxFuture<'static, StartResult>;

    /// Asks the pod to stop, and kills it after `grace`. Retiring a pod that is gone does nothing.
    fn retire(&self, pod: &PodName, grace: Duration);

    /// Creates or updates the replicas of a newdeploy or container function. The stream yields each replica of this
    /// revision that is or becomes ready. While there is none for a known cause, it yields that error about once a
    /// second. Dropping the stream removes nothing, and does not resolve a replica's `gone`.
    fn replicate(self: Arc<Self>, function: Arc<Function>) -> BoxStream<'static, StartResult> {
        let cause = format!("this back end cannot run {} as replicas", function.config.meta);
        Box::pin(stream::iter([Err(StartError::Load(cause))]))
    }

    /// Called before the ledger adds a replica, which it may have retired earlier. Returns whether it may be used.
    fn resume_replica(&self, _pod: &PodName) -> bool {
        true
    }

    /// Streams the crashes from now on. A pod may have been retired before the cause of its end is known.
    fn crashes(&self) -> BoxStream<'static, Crash> {
        Box::pin(stream::pending())
    }

    /// Shows the message to the function's owner, who may have no access to the executor's log.
    fn warn(&self, _function: &FunctionConfig, _warning: Warning, _message: &str) {}

    /// An awake function has at least one replica, and a sleeping one its `MinScale`. Until the first call, the
    /// function's scale is left as it is.
    fn scale(&self, _function: &Key, _is_awake: bool) {}

    /// Called when the function has been deleted, or has become a pooled one.
    fn remove_replicas(&self, _function: &Key) {}

    /// How much later the catalog may see one object than another that was applied together with it.
    fn catalog_lag(&self) -> Duration {
        Duration::ZERO
    }

    /// Names something that the back end cannot work without and is still waiting for, if there is any.
    fn waiting_for(&self) -> Option<String> {
        None
    }

    /// Lists the pods that really exist, to find what a watch has missed. Any pod that it finds can be retired.
    fn running_pods(&self) -> BoxFuture<'static, RunningPods>;

    /// Called once, before any other method. It removes pods that were half specialized or have lost their code.
    fn inherit(&self) -> BoxFuture<'static, anyhow::Result<Inheritance>> {
        Box::pin(future::ok(Inheritance::default()))
    }

    /// Every environment outside the `unlisted` namespaces has been set, so any other pool there can be deleted.
    fn set_unlisted_namespaces(&self, _unlisted: &BTreeSet<Namespace>) {}

    /// Stores the routers that the next executor must wait for. Calls do not overlap, and a failed one is repeated.
    ///
    /// A router is dropped from the store only once every pod retired before the call can no longer be inherited.
    /// So the list that was stored, which is returned, can be longer than the one given.
    fn store_routers(&self, routers: BTreeSet<RouterId>) -> BoxFuture<'static, anyhow::Result<BTreeSet<RouterId>>> {
        Box::pin(future::ok(routers))
    }

    /// What the last executor gave to `store_history`, if anything.
    fn read_history(&self) -> BoxFuture<'static, anyhow::Result<Option<Vec<u8>>>> {
        Box::pin(future::ok(None))
    }

    fn store_history(&self, _history: Vec<u8>) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(future::ok(()))
    }

    /// The first batch has what has been printed so far. If the source is followed, more come a few times a second,
    /// and may be empty.
    fn logs(&self, _source: LogSource) -> BoxStream<'static, LogBatch> {
        Box::pin(stream::iter([LogBatch::default()]))
    }

    /// Ends whatever must not outlive the executor.
    fn shutdown(&self) -> BoxFuture<'static, ()>;
}
