//! Where pods come from. The back end is chosen once, at start; nothing above it asks which one it is.

pub(crate) mod process;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use crate::{
    catalog::{Code, Environment},
    contract::{FunctionRoute, Key, PodName},
};

/// A pod that has loaded its function.
pub(crate) struct StartedPod {
    pub name: PodName,
    pub address: SocketAddr,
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

/// The plain methods are called under the ledger's lock: they only hand work over, and never block.
pub(crate) trait Backend: Send + Sync + 'static {
    /// Keeps a pool of generic pods for the environment, replacing those of another revision.
    fn set_environment(&self, environment: Arc<Environment>);

    /// Removes the environment's generic pods. Specialized ones are the ledger's to retire.
    fn remove_environment(&self, key: &Key);

    /// Takes a generic pod and loads the function into it.
    ///
    /// The future ends within the function's specialization timeout. If it fails or is dropped, the back end removes
    /// the pod that it spoiled.
    fn start(&self, function: Arc<FunctionRoute>, code: Code) -> BoxFuture<'static, Result<StartedPod, StartError>>;

    /// Asks the pod to stop, and kills it after `grace`. Retiring a pod that is gone does nothing.
    fn retire(&self, pod: &PodName, grace: Duration);

    /// Ends whatever must not outlive the executor.
    fn shutdown(&self) -> BoxFuture<'static, ()>;
}
