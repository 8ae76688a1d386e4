//! Pods on Kubernetes: a pool Deployment for each Environment, whose pods are claimed and then loaded by their fetcher.

mod api;
mod attempt;
mod blueprint;
mod builder_account;
mod census;
mod chores;
mod create;
mod deadline;
mod diagnosis;
mod events;
mod exit;
mod format;
mod home;
mod inherit;
mod keeper;
mod pod;
mod pool;
mod quota;
mod replicas;
mod room;
mod seen;
mod shared;
mod start;
mod state;
pub(crate) mod template;
mod termination;
#[cfg(test)]
mod tests;
mod watch;
mod writes;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    future::{self, BoxFuture},
    stream::BoxStream,
};
use tokio_stream::wrappers::BroadcastStream;

pub(crate) use self::{
    api::with_causes,
    chores::{Chores, IngressSettings},
    deadline::{REQUEST_TIMEOUT, with_deadline},
    format::Installation,
    quota::quantity,
};
use self::{pool::Pool, shared::Shared};
use super::{Backend, Census, Crash, Inheritance, StartError, StartHooks, StartedPod, Warning};
use crate::{
    catalog::{Code, Environment, Function},
    contract::{FunctionRoute, Key, Namespace, PodName, RouterId},
};

const FIELD_MANAGER: &str = "tapline";
/// How long a shutdown waits for deletions and marks that are under way.
const FLUSH_PATIENCE: Duration = Duration::from_secs(3);

/// The ledger retires a pod with no longer a grace period than this when no request is running in it.
const DRAINED_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Config {
    pub installation: Installation,
    /// Where pods may be. `None` for anywhere.
    pub namespaces: Option<BTreeSet<Namespace>>,
    /// Its `loader_key` is filled in from the cluster.
    pub settings: template::Settings,
    pub lazy_pools: bool,
    pub builder_accounts: bool,
    /// Signs downloads from Fission's storage service.
    pub storage_secret: Option<Vec<u8>>,
    pub storage_namespace: Namespace,
}

pub(crate) struct KubernetesBackend(Arc<Shared>);

impl KubernetesBackend {
    /// Waits for the API server, which has the loader's key. No pod or pool is touched before `inherit`.
    pub async fn connect(client: kube::Client, mut config: Config) -> anyhow::Result<Self> {
        let (key, default) = home::loader_secret(&client, &config.installation).await?;
        config.settings.unsafe_specs.get_or_insert(default);
        Ok(Self(Arc::new(Shared::new(client, config, &key)?)))
    }
}

impl Drop for KubernetesBackend {
    fn drop(&mut self) {
        self.0.stop.cancel();
    }
}

impl Backend for KubernetesBackend {
    fn set_environment(&self, environment: Arc<Environment>) {
        let Some(workload) = &environment.workload else { return };
        let name = self.0.installation.pool_name(&environment.key);
        let revision = &environment.revision;
        let blueprint = self.0.blueprint(&environment, workload).inspect_err(|problem| tracing::warn!("{problem}"));
        let known = self.0.state.lock().environments.insert(environment.key.clone(), workload.namespace.clone());
        if self.0.builder_accounts && known.is_none() {
            self.0.run(builder_account::create(self.0.clone(), environment.key.clone(), workload.namespace.clone()));
        }
        self.0.change(&workload.namespace, |space| {
            space.removed.remove(&name);
            let new = || Pool::new(revision.clone(), blueprint.clone(), !self.0.lazy_pools);
            let pool = space.pools.entry(name).or_insert_with(new);
            pool.revise(revision.clone(), blueprint);
            pool.size = environment.pool_size;
        });
    }

    fn remove_environment(&self, key: &Key) {
        let Some(namespace) = self.0.state.lock().environments.remove(key) else { return };
        let name = self.0.installation.pool_name(key);
        self.0.change(&namespace, |space| {
            space.pools.remove(&name);
            space.removed.insert(name);
        });
    }

    fn start(
        &self,
        function: Arc<FunctionRoute>,
        code: Code,
        hooks: StartHooks,
    ) -> BoxFuture<'static, Result<StartedPod, StartError>> {
        Box::pin(start::start(self.0.clone(), function, code, hooks))
    }

    fn retire(&self, pod: &PodName, grace: Duration) {
        let unwatched = self.0.state.lock().unwatched.remove(pod);
        if let Some((namespace, mut record)) = unwatched {
            writes::delete(&self.0, &namespace, pod.as_str(), &mut record, format::grace_seconds(grace));
        }
        let lent_in = self.0.state.lock().lent.get(pod.as_str()).cloned();
        let Some(namespace) = lent_in else {
            // A replica is its Deployment's to delete.
            replicas::set_drained(&self.0, pod, grace <= DRAINED_GRACE);
            return;
        };
        self.0.change(&namespace, |space| {
            if let Some(record) = space.pods.get_mut(pod.as_str()) {
                writes::delete(&self.0, &namespace, pod.as_str(), record, format::grace_seconds(grace));
            }
        });
    }

    fn replicate(self: Arc<Self>, function: Arc<Function>) -> BoxStream<'static, Result<StartedPod, StartError>> {
        replicas::replicate(&self.0, function)
    }

    fn resume_replica(&self, pod: &PodName) -> bool {
        !replicas::set_drained(&self.0, pod, false)
    }

    fn crashes(&self) -> BoxStream<'static, Crash> {
        BroadcastStream::new(self.0.crashes.subscribe()).filter_map(|crash| future::ready(crash.ok())).boxed()
    }

    fn warn(&self, function: &FunctionRoute, warning: Warning, message: &str) {
        events::warn(&self.0, function, warning, message);
    }

    fn scale(&self, function: &Key, is_awake: bool) {
        replicas::scale(&self.0, function, is_awake);
    }

    fn remove_replicas(&self, function: &Key) {
        replicas::remove(&self.0, function);
    }

    /// Each kind has a watch of its own, and one that broke is retried after a pause.
    fn catalog_lag(&self) -> Duration {
        Duration::from_secs(3)
    }

    fn waiting_for(&self) -> Option<String> {
        self.0.state.lock().listing.values().next().map(|what| format!("a list of {what}"))
    }

    fn census(&self) -> BoxFuture<'static, Census> {
        Box::pin(census::take(self.0.clone()))
    }

    fn inherit(&self) -> BoxFuture<'static, anyhow::Result<Inheritance>> {
        Box::pin(inherit::inherit(self.0.clone()))
    }

    fn catalog_is_complete(&self, unread: &BTreeSet<Namespace>) {
        self.0.state.lock().unread = Some(unread.clone());
    }

    fn store_routers(&self, routers: BTreeSet<RouterId>) -> BoxFuture<'static, anyhow::Result<()>> {
        let shared = self.0.clone();
        let serial = self.0.next_serial();
        Box::pin(async move { home::store_routers(&shared, routers, serial).await })
    }

    fn shutdown(&self) -> BoxFuture<'static, ()> {
        let shared = self.0.clone();
        Box::pin(async move {
            for (namespace, space) in &mut shared.state.lock().spaces {
                keeper::sweep(&shared, namespace, space);
            }
            shared.writes.close();
            tokio::time::timeout(FLUSH_PATIENCE, shared.writes.wait()).await.ok();
            shared.stop.cancel();
        })
    }
}
