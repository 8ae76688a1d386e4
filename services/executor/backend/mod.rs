//! Where pods come from. The back end is chosen once, at start; nothing above it asks which one it is.

#[cfg(test)]
pub(super) mod contract;
pub(crate) mod kubernetes;
pub(crate) mod process;

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{
    future::{self, BoxFuture},
    stream::{self, BoxStream},
};

use crate::{
    catalog::{Code, Environment, Function},
    contract::{FunctionRoute, Key, Namespace, PodName, Revision, RouterId, Witness},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub address: SocketAddr,
    pub witness: Option<Witness>,
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { address, witness: None }
    }
}

/// A pod that has loaded its function.
pub(crate) struct StartedPod {
    pub name: PodName,
    pub endpoint: Endpoint,
    /// Resolves, with the cause, once the pod can no longer serve: it died, lost its code, or was retired.
    pub gone: BoxFuture<'static, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum StartError {
    /// The function, its package or its runtime is at fault.
    #[error("{0}")]
    Load(String),
    /// There was no pod to load it into.
    #[error("{0}")]
    NoPod(String),
}

/// Something that a function's owner should hear of.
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

/// What an earlier executor left.
#[derive(Default)]
pub(crate) struct Inheritance {
    pub pods: Vec<InheritedPod>,
    /// Those that may hold leases on the pods.
    pub routers: BTreeSet<RouterId>,
}

pub(crate) struct InheritedPod {
    pub pod: StartedPod,
    pub function: Key,
    pub revision: Revision,
    /// That of its own revision: how long a request on it may still run.
    pub function_timeout: Duration,
}

/// The specialized pods that really exist.
#[derive(Debug, Default)]
pub(crate) struct Census {
    /// Without those that are starting or leaving.
    pub pods: Vec<CountedPod>,
    /// Pods that the ledger was given, in places that could not be looked at.
    pub undecided: BTreeSet<PodName>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CountedPod {
    pub name: PodName,
    pub function: Key,
    /// That of its own revision.
    pub function_timeout: Duration,
}

/// Asks the ledger to free one of these specialized pods, given with their functions, for the start that it came with.
///
/// True if one of them is on its way out, so that the start should wait and then ask again. False if the function has
/// a pod to queue for, or none can be spared.
pub(crate) type MakeRoom = Box<dyn Fn(&[(Key, PodName)]) -> bool + Send + Sync>;

/// How a start calls back. Both take the ledger's lock, and so must be called with none of the back end's held.
pub(crate) struct StartHooks {
    pub make_room: MakeRoom,
    /// Says that the start has taken a pod, or is about to make one. Until then it is cancelled if nobody waits.
    pub began: Box<dyn Fn() + Send + Sync>,
}

/// For a start that the ledger did not ask for.
impl Default for StartHooks {
    fn default() -> Self {
        Self { make_room: Box::new(|_| false), began: Box::new(|| ()) }
    }
}

/// The plain methods are called under the ledger's lock: they only hand work over, and never block.
pub(crate) trait Backend: Send + Sync + 'static {
    /// Keeps a pool of generic pods for the environment, replacing those of another revision.
    fn set_environment(&self, environment: Arc<Environment>);

    /// Removes the environment's generic pods. Specialized ones are the ledger's to retire.
    fn remove_environment(&self, key: &Key);

    /// Takes a generic pod and loads the function into it.
    ///
    /// The future ends within the function's specialization timeout, plus a few seconds to find out why a load failed.
    /// If it fails or is dropped, the back end removes the pod that it spoiled.
    fn start(
        &self,
        function: Arc<FunctionRoute>,
        code: Code,
        hooks: StartHooks,
    ) -> BoxFuture<'static, Result<StartedPod, StartError>>;

    /// Asks the pod to stop, and kills it after `grace`. Retiring a pod that is gone does nothing.
    fn retire(&self, pod: &PodName, grace: Duration);

    /// Makes or updates what runs a newdeploy or container function, and yields each replica of this revision when it
    /// can serve, those that already can too. While none can be had for a known cause, it yields that about once a
    /// second. Dropping the stream removes nothing, and does not resolve a replica's `gone`.
    fn replicate(self: Arc<Self>, function: Arc<Function>) -> BoxStream<'static, Result<StartedPod, StartError>> {
        let cause = format!("this back end cannot run {} as replicas", function.route.meta);
        Box::pin(stream::iter([Err(StartError::Load(cause))]))
    }

    /// Called before the ledger takes a replica, which it may have retired earlier. False if it must not be lent.
    fn resume_replica(&self, _pod: &PodName) -> bool {
        true
    }

    /// The crashes from now on. A pod may have been retired before the cause of its end is known.
    fn crashes(&self) -> BoxStream<'static, Crash> {
        Box::pin(stream::pending())
    }

    /// Shows the message to the function's owner, who may have no access to the executor's log.
    fn warn(&self, _function: &FunctionRoute, _warning: Warning, _message: &str) {}

    /// Awake, it has at least one replica; asleep, its `MinScale`. Until the first call it is left as it is.
    fn scale(&self, _function: &Key, _is_awake: bool) {}

    /// The function was deleted, or is poolmgr's now.
    fn remove_replicas(&self, _function: &Key) {}

    /// How far the news of one object may lag behind that of another which was applied with it.
    fn catalog_lag(&self) -> Duration {
        Duration::ZERO
    }

    /// What the back end cannot work without, and is waiting for.
    fn waiting_for(&self) -> Option<String> {
        None
    }

    /// Looks at the world itself, not at what was reported of it. Any pod that it finds can then be retired.
    fn census(&self) -> BoxFuture<'static, Census>;

    /// Called once, before all else. Pods that were half specialized, or have lost their code, are removed here.
    fn inherit(&self) -> BoxFuture<'static, anyhow::Result<Inheritance>> {
        Box::pin(future::ok(Inheritance::default()))
    }

    /// Every environment outside `unread` has been set, so any other pool there is a leftover.
    fn catalog_is_complete(&self, _unread: &BTreeSet<Namespace>) {}

    /// Stores the routers that the next executor must wait for. Calls do not overlap, and a failed one is repeated.
    ///
    /// A router is dropped from the store only once every pod retired before the call can no longer be inherited.
    fn store_routers(&self, _routers: BTreeSet<RouterId>) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(future::ok(()))
    }

    /// Ends whatever must not outlive the executor.
    fn shutdown(&self) -> BoxFuture<'static, ()>;
}
