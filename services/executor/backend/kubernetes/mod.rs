//! The Kubernetes back end. Each Environment has a pool: a Deployment of generic pods. A cold start claims one of them
//! and has its fetcher load the function.
//!
//! - `watch` copies pods, Deployments and quotas into `state`, and `reconcile` writes what should change.
//! - `cold_start` claims a pod and specializes it. `replicas` runs `newdeploy` and `container` functions.
//! - `adopt` takes over the previous leader's pods after a fail-over.
//! - `manifests` builds the objects that are written. `controllers` maintains external routes and status conditions.

mod adopt;
mod claim;
mod cold_start;
mod context;
mod controllers;
mod delete;
mod events;
mod literal;
mod logs;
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
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{ObjectMeta, PostParams};
use tokio_stream::wrappers::BroadcastStream;

use self::{claim::grace_seconds, context::Context, delete::delete_pod, manifests::PoolTemplate, state::State};
pub(crate) use self::{
    controllers::{GatewaySettings, IngressSettings, RouteSettings, run_controllers},
    manifests::{Settings, UnsafeSpecs},
};
use super::{Backend, Crash, Inheritance, LogSource, RunningPods, StartHooks, StartResult, Warning};
use crate::{
    catalog::{Code, Environment, Function},
    contract::{FunctionConfig, Key, LogBatch, Namespace, PodName, RouterId},
    kubernetes::{Installation, api},
};

/// How long a shutdown waits for the writes that are under way.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
/// The ledger's `SHORT_GRACE`. A grace period this short tells `retire` that no request is running in the pod.
const DRAINED_GRACE: Duration = Duration::from_secs(2);
const BUILDER_ACCOUNT: &str = "fission-builder";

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
    /// The registries of OCI packages that fetchers reach by plain HTTP.
    pub insecure_registries: Vec<String>,
}

pub(crate) struct KubernetesBackend(Arc<Context>);

impl KubernetesBackend {
    /// Waits until the API server answers, and reads the loader's key. No pod or pool is touched before `inherit`.
    pub async fn connect(client: kube::Client, mut config: Config) -> anyhow::Result<Self> {
        let (key, default) = storage::loader_secret(&client, &config.installation).await?;
        config.settings.unsafe_specs.get_or_insert(default);
        Ok(Self(Arc::new(Context::new(client, config, &key)?)))
    }

    /// Forgets a pool or a replicated function. The reconciler then deletes its Deployment, and all that it owns.
    fn remove_deployment(&self, name: String) {
        let Some(namespace) = self.0.state.lock().deployment_namespaces.remove(&name) else { return };
        self.0.update(&namespace, |state| {
            state.pools.remove(&name);
            state.replicated.remove(&name);
            state.removed.insert(name);
        });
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
        let Environment { key, workload: Some(workload), .. } = &*environment else { return };
        let name = ctx.config.installation.pool_name(key);
        let template = PoolTemplate::new(&ctx.config, &environment).inspect_err(|error| tracing::warn!("{error}"));
        let is_new = ctx.state.lock().deployment_namespaces.insert(name.clone(), workload.namespace.clone()).is_none();
        if is_new && ctx.config.builder_accounts {
            ctx.spawn(create_builder_account(ctx.clone(), name.clone(), workload.namespace.clone()));
        }
        ctx.update(&workload.namespace, |state| {
            state.removed.remove(&name);
            let pool = state.pools.entry(name).or_default();
            pool.set_template(template.ok());
            pool.size = environment.pool_size;
            pool.is_activated |= !ctx.config.lazy_pools;
        });
    }

    fn remove_environment(&self, key: &Key) {
        self.remove_deployment(self.0.config.installation.pool_name(key));
    }

    fn start(&self, function: Arc<FunctionConfig>, code: Code, hooks: StartHooks) -> BoxFuture<'static, StartResult> {
        Box::pin(cold_start::start(self.0.clone(), function, code, hooks))
    }

    fn retire(&self, name: &PodName, grace: Duration) {
        let ctx = &self.0;
        let State { namespaces, unwatched, .. } = &mut *ctx.state.lock();
        if let Some((namespace, mut pod)) = unwatched.remove(name) {
            delete_pod(ctx, &namespace, name.as_str(), &mut pod, grace_seconds(grace));
        }
        for (namespace, state) in namespaces {
            let Some(pod) = state.pods.get_mut(name.as_str()) else { continue };
            if pod.ledger_claim().is_some() {
                delete_pod(ctx, namespace, name.as_str(), pod, grace_seconds(grace));
                state.mark_changed();
                ctx.state_changed.notify_one();
            } else {
                // Any other pod is a replica, which its Deployment deletes.
                pod.is_drained = grace <= DRAINED_GRACE;
            }
        }
    }

    fn replicate(self: Arc<Self>, function: Arc<Function>) -> BoxStream<'static, StartResult> {
        replicas::replicate(&self.0, function)
    }

    fn resume_replica(&self, name: &PodName) -> bool {
        let mut is_usable = true;
        for pod in self.0.state.lock().namespaces.values_mut().filter_map(|state| state.pods.get_mut(name.as_str())) {
            pod.is_drained = false;
            is_usable &= !pod.is_terminating();
        }
        is_usable
    }

    fn crashes(&self) -> BoxStream<'static, Crash> {
        BroadcastStream::new(self.0.crashes.subscribe()).filter_map(|crash| future::ready(crash.ok())).boxed()
    }

    fn warn(&self, function: &FunctionConfig, warning: Warning, message: &str) {
        events::warn(&self.0, function, warning, message);
    }

    fn scale(&self, function: &Key, is_awake: bool) {
        let name = self.0.config.installation.replicas_name(function);
        let Some(namespace) = self.0.state.lock().deployment_namespaces.get(&name).cloned() else { return };
        self.0.update(&namespace, |state| state.edit_replicated(&name).map(|function| function.scale(is_awake)));
    }

    fn remove_replicas(&self, function: &Key) {
        self.remove_deployment(self.0.config.installation.replicas_name(function));
    }

    fn catalog_lag(&self) -> Duration {
        literal::CATALOG_LAG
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

    fn set_unlisted_namespaces(&self, unlisted: &BTreeSet<Namespace>) {
        self.0.state.lock().unlisted = Some(unlisted.clone());
    }

    fn store_routers(&self, routers: BTreeSet<RouterId>) -> BoxFuture<'static, anyhow::Result<BTreeSet<RouterId>>> {
        let ctx = self.0.clone();
        let serial = ctx.next_serial();
        Box::pin(async move { storage::store_routers(&ctx, routers, serial).await })
    }

    fn read_history(&self) -> BoxFuture<'static, anyhow::Result<Option<Vec<u8>>>> {
        let ctx = self.0.clone();
        Box::pin(async move { storage::read_history(&ctx).await })
    }

    fn store_history(&self, history: Vec<u8>) -> BoxFuture<'static, anyhow::Result<()>> {
        let ctx = self.0.clone();
        Box::pin(async move { storage::store_history(&ctx, history).await })
    }

    fn logs(&self, source: LogSource) -> BoxStream<'static, LogBatch> {
        logs::read(self.0.clone(), source)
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

/// Creates the ServiceAccount of Fission's builder pods, and retries for as long as the pool exists. Fission's chart
/// grants it rights in each namespace, but leaves creating it to the executor.
async fn create_builder_account(ctx: Arc<Context>, pool: String, namespace: Namespace) {
    let accounts = ctx.api::<ServiceAccount>(&namespace);
    // The account has none of Tapline's labels, since Fission still needs it after `tapline cleanup`.
    let metadata = ObjectMeta { name: Some(BUILDER_ACCOUNT.into()), ..ObjectMeta::default() };
    let account = ServiceAccount { metadata, ..ServiceAccount::default() };
    let params = PostParams::default();
    let warning = format!("cannot create ServiceAccount {namespace}/{BUILDER_ACCOUNT}, which builds need");
    let create = || ctx.throttled(&namespace, api::call(accounts.create(&params, &account)));
    let is_needed = || ctx.state.lock().deployment_namespaces.contains_key(&pool);
    api::retry(&warning, create, |error| !error.already_exists() && is_needed()).await.ok();
}
