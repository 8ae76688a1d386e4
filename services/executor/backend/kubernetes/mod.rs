//! The Kubernetes back end. Each Environment has a pool: a Deployment of generic pods. A cold start claims one of them
//! and has its fetcher load the function.
//!
//! - `watch` copies pods, Deployments and quotas into `state`, and `reconcile` writes what should change.
//! - `cold_start` claims a pod and specializes it. `replicas` runs `newdeploy` and `container` functions.
//! - `adopt` takes over the previous leader's pods after a fail-over.
//! - `manifests` builds the objects that are written. `controllers` maintains Ingresses and status conditions.

mod adopt;
mod builder_account;
mod claim;
mod cold_start;
mod context;
mod controllers;
mod delete;
mod events;
mod manifests;
mod reconcile;
mod replicas;
mod running_pods;
mod specialize;
mod state;
mod storage;
#[cfg(test)]
mod tests;
mod watch;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    future::{self, BoxFuture},
    stream::BoxStream,
};
use tokio_stream::wrappers::BroadcastStream;

use self::{claim::grace_seconds, context::Context, delete::delete_pod, manifests::PoolTemplate, state::Pool};
pub(crate) use self::{
    controllers::{IngressSettings, run_controllers},
    manifests::{Settings, UnsafeSpecs},
};
use super::{Backend, Crash, Inheritance, RunningPods, StartError, StartHooks, StartedPod, Warning};
use crate::{
    catalog::{Code, Environment, Function},
    contract::{FunctionRoute, Key, Namespace, PodName, RouterId},
    kubernetes::Installation,
};

/// How long a shutdown waits for the writes that are under way.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
/// When no request is running in a pod, the ledger retires it with a grace period no longer than this.
const DRAINED_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Config {
    pub installation: Installation,
    /// The namespaces that pods may be in, or `None` for all.
    pub namespaces: Option<BTreeSet<Namespace>>,
    /// Its `loader_key` is filled in from the cluster.
    pub settings: Settings,
    pub lazy_pools: bool,
    pub builder_accounts: bool,
    /// Signs downloads from Fission's storage service.
    pub storage_secret: Option<Vec<u8>>,
    pub storage_namespace: Namespace,
}

pub(crate) struct KubernetesBackend(Arc<Context>);

impl KubernetesBackend {
    /// Waits until the API server answers, and reads the loader's key. No pod or pool is touched before `inherit`.
    pub async fn connect(client: kube::Client, mut config: Config) -> anyhow::Result<Self> {
        let (key, default) = storage::loader_secret(&client, &config.installation).await?;
        config.settings.unsafe_specs.get_or_insert(default);
        Ok(Self(Arc::new(Context::new(client, config, &key)?)))
    }
}

impl Drop for KubernetesBackend {
    fn drop(&mut self) {
        self.0.stop.cancel();
    }
}

impl Backend for KubernetesBackend {
    fn set_environment(&self, environment: Arc<Environment>) {
        let ctx = &self.0;
        let Environment { key, revision, workload: Some(workload), .. } = &*environment else { return };
        let name = ctx.config.installation.pool_name(key);
        let template = PoolTemplate::new(&ctx.config, &environment).inspect_err(|error| tracing::warn!("{error}"));
        let is_new = ctx.state.lock().environments.insert(key.clone(), workload.namespace.clone()).is_none();
        if is_new && ctx.config.builder_accounts {
            ctx.spawn(builder_account::create(ctx.clone(), key.clone(), workload.namespace.clone()));
        }
        ctx.update(&workload.namespace, |state| {
            state.removed.remove(&name);
            let new = || Pool::new(revision.clone(), template.clone(), !ctx.config.lazy_pools);
            let pool = state.pools.entry(name).or_insert_with(new);
            pool.update(revision.clone(), template);
            pool.size = environment.pool_size;
        });
    }

    fn remove_environment(&self, key: &Key) {
        let Some(namespace) = self.0.state.lock().environments.remove(key) else { return };
        let name = self.0.config.installation.pool_name(key);
        self.0.update(&namespace, |state| {
            state.pools.remove(&name);
            state.removed.insert(name);
        });
    }

    fn start(
        &self,
        function: Arc<FunctionRoute>,
        code: Code,
        hooks: StartHooks,
    ) -> BoxFuture<'static, Result<StartedPod, StartError>> {
        Box::pin(cold_start::start(self.0.clone(), function, code, hooks))
    }

    fn retire(&self, name: &PodName, grace: Duration) {
        let ctx = &self.0;
        let unwatched = ctx.state.lock().unwatched.remove(name);
        if let Some((namespace, mut pod)) = unwatched {
            delete_pod(ctx, &namespace, name.as_str(), &mut pod, grace_seconds(grace));
        }
        let Some(namespace) = ctx.state.lock().ledger_pods.get(name.as_str()).cloned() else {
            // Any other pod is a replica, which its Deployment deletes.
            replicas::set_drained(ctx, name, grace <= DRAINED_GRACE);
            return;
        };
        ctx.update(&namespace, |state| {
            if let Some(pod) = state.pods.get_mut(name.as_str()) {
                delete_pod(ctx, &namespace, name.as_str(), pod, grace_seconds(grace));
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

    /// Each kind has a watch of its own, and one that broke is retried after this long at most.
    fn catalog_lag(&self) -> Duration {
        Duration::from_secs(3)
    }

    fn waiting_for(&self) -> Option<String> {
        self.0.state.lock().lists.pending.values().next().map(|what| format!("a list of {what}"))
    }

    fn running_pods(&self) -> BoxFuture<'static, RunningPods> {
        Box::pin(running_pods::list(self.0.clone()))
    }

    fn inherit(&self) -> BoxFuture<'static, anyhow::Result<Inheritance>> {
        let ctx = self.0.clone();
        Box::pin(async move {
            let routers = storage::read_routers(&ctx).await?;
            watch::start_all(&ctx).await;
            let pods = adopt::adopt_pods(&ctx);
            ctx.spawn(reconcile::run(ctx.clone()));
            Ok(Inheritance { pods, routers })
        })
    }

    fn catalog_is_complete(&self, unread: &BTreeSet<Namespace>) {
        self.0.state.lock().unread = Some(unread.clone());
    }

    fn store_routers(&self, routers: BTreeSet<RouterId>) -> BoxFuture<'static, anyhow::Result<()>> {
        let ctx = self.0.clone();
        let serial = ctx.next_serial();
        Box::pin(async move { storage::store_routers(&ctx, routers, serial).await })
    }

    fn shutdown(&self) -> BoxFuture<'static, ()> {
        let ctx = self.0.clone();
        Box::pin(async move {
            for (namespace, state) in &mut ctx.state.lock().namespaces {
                reconcile::delete_unused_pods(&ctx, namespace, state);
            }
            ctx.writes.close();
            tokio::time::timeout(FLUSH_TIMEOUT, ctx.writes.wait()).await.ok();
            ctx.stop.cancel();
        })
    }
}
