//! What the back end knows about the cluster, and the decisions that follow from it. Nothing here does I/O.
//!
//! Only the watches update what was observed, never the answer to a write, so the state cannot go back in time.

mod namespace;
mod observed;
mod pod;
mod pool;
mod quota;
mod quota_policy;
mod replicas;

use std::collections::{BTreeSet, HashMap, HashSet};

use tokio::time::Instant;

pub(super) use self::{namespace::*, observed::*, pod::*, pool::*, quota::*, quota_policy::*, replicas::*};
use crate::{
    contract::{Key, Namespace, PodName, Revision},
    executor::backend::{StartError, Warning},
};

#[derive(Default)]
pub(super) struct State {
    /// By the namespace that the pods run in, which need not be their function's.
    pub namespaces: HashMap<Namespace, NamespaceState>,
    pub lists: Lists,
    /// The namespace of each pool and replicated function, by the name of its Deployment.
    pub deployment_namespaces: HashMap<String, Namespace>,
    /// The claimed pods that the last fresh list found, and whose claim the watch has not shown.
    pub unwatched: HashMap<PodName, (Namespace, PodState)>,
    /// The namespaces that the catalog could not read. `None` until the catalog is complete.
    pub unlisted: Option<BTreeSet<Namespace>>,
    /// When each warning was last recorded as an Event.
    pub warned: HashMap<(Key, Revision, Warning), Instant>,
}

impl State {
    pub fn namespace(&mut self, namespace: &Namespace) -> &mut NamespaceState {
        self.namespaces.entry(namespace.clone()).or_default()
    }
}

/// A watch of one kind, in one namespace or, with `None`, in all.
pub(super) type WatchId = (WatchedKind, Option<Namespace>);

/// How far each watch has got with listing its objects.
#[derive(Default)]
pub(super) struct Lists {
    /// The watches that have had a complete list, or were forbidden their first.
    pub finished: HashMap<WatchId, Result<(), StartError>>,
    /// The watches that are waiting for a list, with a description of what they list.
    pub pending: HashMap<WatchId, String>,
    /// The scopes whose Services and autoscalers are watched, which begins with their first replicated function.
    pub replicated_scopes: HashSet<Option<Namespace>>,
}

impl Lists {
    /// Whether the namespace's Services and autoscalers are known.
    pub fn knows_services_and_autoscalers(&self, namespace: &Namespace) -> bool {
        [WatchedKind::Service, WatchedKind::Autoscaler].into_iter().all(|kind| self.check(kind, namespace).is_ok())
    }

    /// Fails unless the namespace's objects of this kind are known.
    pub fn check(&self, kind: WatchedKind, namespace: &Namespace) -> Result<(), StartError> {
        let list = self.finished.get(&(kind, None)).or_else(|| self.finished.get(&(kind, Some(namespace.clone()))));
        let unlisted = || Err(StartError::NoPod(format!("the pods of namespace {namespace} have not been listed")));
        list.cloned().unwrap_or_else(unlisted)
    }
}
