//! The pods, Deployments, pools and cold starts of one namespace.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use tokio::{sync::Notify, time::Instant};

use super::{
    observed::{Observed, ObservedDeployment, ObservedPod, Role, WatchedKind},
    pod::{PodLoss, PodState},
    pool::Pool,
    quota::QuotaState,
    replicas::ReplicatedFunction,
};
use crate::executor::backend::{Crash, StartError, Warning, kubernetes::claim::Claim};

#[derive(Default)]
pub(crate) struct NamespaceState {
    pub pods: HashMap<String, PodState>,
    pub deployments: HashMap<String, ObservedDeployment>,
    /// Pools and replicated functions are keyed by the name of their Deployment.
    pub pools: HashMap<String, Pool>,
    pub replicated: HashMap<String, ReplicatedFunction>,
    /// The fingerprints of the replicated functions' Services and autoscalers, which have their Deployments' names.
    pub services: HashMap<String, String>,
    pub autoscalers: HashMap<String, String>,
    /// The names of each Deployment's replicas.
    pub replica_pods: HashMap<String, HashSet<String>>,
    /// The replicated functions that have changed, or that wait for a time or for quota. A pass looks at no others.
    pub unsettled: HashSet<String>,
    /// The Deployments that still exist although their Environment or Function was removed.
    pub removed: BTreeSet<String>,
    /// When the deletion of each Deployment was last requested.
    pub deletions_sent: HashMap<String, Instant>,
    /// The cold starts that are under way, by the id of their claim.
    pub starts: HashMap<String, PendingStart>,
    /// By template hash: why a pod could not be made, and until when cold starts fail with that error without trying.
    pub pod_failures: HashMap<String, (StartError, Instant)>,
    pub quota: QuotaState,
    /// Crashes that the reconciler has yet to report.
    pub crashes: Vec<Crash>,
    pub changed: Arc<Notify>,
    /// Something has changed since the reconciler's last pass.
    pub is_dirty: bool,
    /// A claimed pod may have changed since a list of the pods last agreed with the watch.
    pub needs_audit: bool,
}

pub(crate) struct PendingStart {
    pub claim: Claim,
    pub has_pod: bool,
}

impl NamespaceState {
    pub fn mark_changed(&mut self) {
        self.is_dirty = true;
        self.changed.notify_waiters();
    }

    pub fn is_unused(&self) -> bool {
        self.pods.is_empty()
            && self.deployments.is_empty()
            && self.pools.is_empty()
            && self.replicated.is_empty()
            && self.services.is_empty()
            && self.autoscalers.is_empty()
            && !self.needs_audit
            && self.starts.is_empty()
            && self.removed.is_empty()
            && self.quota.names.is_empty()
            && Arc::strong_count(&self.changed) == 1
    }

    /// Returns a replicated function, and has the reconciler look at it.
    pub fn edit_replicated(&mut self, name: &str) -> Option<&mut ReplicatedFunction> {
        let function = self.replicated.get_mut(name)?;
        self.unsettled.insert(name.to_owned());
        Some(function)
    }

    pub fn names(&self, kind: WatchedKind) -> Vec<String> {
        match kind {
            WatchedKind::Pod => self.pods.keys().cloned().collect(),
            WatchedKind::Deployment => self.deployments.keys().cloned().collect(),
            WatchedKind::Quota => self.quota.names.iter().cloned().collect(),
            WatchedKind::Service => self.services.keys().cloned().collect(),
            WatchedKind::Autoscaler => self.autoscalers.keys().cloned().collect(),
        }
    }

    /// Stores an object that a watch has reported.
    pub fn observe(&mut self, name: String, object: Observed) {
        match object {
            Observed::Pod(pod) => self.observe_pod(name, *pod),
            Observed::Deployment(deployment) => {
                self.edit_replicated(&name);
                self.deployments.insert(name, *deployment);
            }
            Observed::Service(fingerprint) => {
                self.edit_replicated(&name);
                self.services.insert(name, fingerprint);
            }
            Observed::Autoscaler(fingerprint) => {
                self.edit_replicated(&name);
                self.autoscalers.insert(name, fingerprint);
            }
            Observed::Quota => {
                self.quota.names.insert(name);
                self.quota.epoch += 1;
            }
        }
    }

    /// Forgets an object that was deleted.
    pub fn forget(&mut self, kind: WatchedKind, name: &str) {
        match kind {
            WatchedKind::Pod => {
                if let Some(pod) = self.pods.remove(name) {
                    self.quota.pod_removed(Instant::now());
                    self.needs_audit |= pod.observed.claim().is_some();
                    self.remove_replica_pod(name, &pod.observed.role);
                }
            }
            WatchedKind::Deployment => {
                self.edit_replicated(name);
                self.deployments.remove(name);
            }
            WatchedKind::Service => {
                self.edit_replicated(name);
                self.services.remove(name);
            }
            WatchedKind::Autoscaler => {
                self.edit_replicated(name);
                self.autoscalers.remove(name);
            }
            WatchedKind::Quota => {
                self.quota.names.remove(name);
                self.quota.epoch += 1;
            }
        }
    }

    fn observe_pod(&mut self, name: String, observed: ObservedPod) {
        if self.pods.get(&name).is_some_and(|pod| pod.observed.uid != observed.uid) {
            self.forget(WatchedKind::Pod, &name);
        }
        self.crashes.extend(self.new_crash(&name, &observed));
        self.needs_audit |= observed.claim().is_some();
        if let Some(role) = self.pods.get(&name).map(|pod| pod.observed.role.clone()) {
            self.remove_replica_pod(&name, &role);
        }
        if let Role::Replica(deployment, _) = &observed.role {
            self.edit_replicated(deployment);
            self.replica_pods.entry(deployment.clone()).or_default().insert(name.clone());
        }
        match self.pods.get_mut(&name) {
            Some(pod) => pod.update(observed, Instant::now()),
            None => {
                self.quota.pod_added(observed.claim());
                self.pods.insert(name, PodState::new(observed, Instant::now()));
            }
        }
    }

    fn remove_replica_pod(&mut self, name: &str, role: &Role) {
        let Role::Replica(deployment, _) = role else { return };
        self.edit_replicated(deployment);
        if let Some(pods) = self.replica_pods.get_mut(deployment) {
            pods.remove(name);
            if pods.is_empty() {
                self.replica_pods.remove(deployment);
            }
        }
    }

    /// A crash of a function's runtime that `observed` shows and the stored pod does not.
    fn new_crash(&self, name: &str, observed: &ObservedPod) -> Option<Crash> {
        let pod = self.pods.get(name)?;
        // A pod that is being stopped may exit with any code, so that is no crash. An OOM kill counts even then, since
        // a router may find the pod dead and have it deleted before the kubelet reports the kill.
        let is_stopping = observed.deletion_grace.is_some() || observed.has_ended();
        let mut new_exits = observed.exits.iter().filter(|exit| !pod.observed.exits.contains(exit));
        let exit = new_exits.find(|exit| exit.is_out_of_memory || !is_stopping)?;
        let function = match &observed.role {
            Role::Replica(deployment, _) => self.replicated.get(deployment)?.function.config.meta.key().clone(),
            _ => pod.ledger_claim()?.function_revision()?.0,
        };
        let warning = if exit.is_out_of_memory { Warning::OutOfMemory } else { Warning::RuntimeEnded };
        Some(Crash { function, warning, cause: format!("{} in pod {name}", PodLoss::RuntimeEnded(Some(exit.clone()))) })
    }

    /// The pool's generic pods, of any template and ready or not.
    pub fn generic_pods<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = (&'a String, &'a PodState)> {
        self.pods.iter().filter(move |(_, pod)| pod.is_generic() && pod.observed.pool == pool)
    }
}
