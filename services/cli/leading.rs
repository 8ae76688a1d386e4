//! The fail-over loop of an executor on Kubernetes: it stands by until it acquires the Lease, leads for a term, and
//! then stands by again.

use std::{convert::Infallible, future::pending, net::SocketAddr, sync::Arc};

use anyhow::Context;
use futures_util::FutureExt;
use parking_lot::RwLock;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

use super::{external_routes::ExternalRoutes, pods::Pods};
use crate::{
    catalog::{Scope, watch_cluster},
    contract::{Namespace, server::Listener},
    executor::{
        Executor,
        backend::kubernetes::run_controllers,
        election::{Election, LeaderGate, STALL_TIMEOUT, Term, Watchdog},
        fission_api::FissionApi,
        ledger::PodLimits,
        policy::PolicyDefaults,
    },
    kubernetes::deadline::{REQUEST_TIMEOUT, with_deadline},
    net, queue, supervisor,
    versions::{self, ClusterStore},
};

/// An executor that takes part in the leader election.
pub(super) struct Candidate<'a> {
    pub scope: Scope,
    pub pods: &'a Pods,
    pub insecure_registries: Vec<String>,
    pub pod_limits: PodLimits,
    pub policies: PolicyDefaults,
    pub store: Option<queue::Settings>,
    pub trace_url: Option<&'a str>,
    pub routes: &'a ExternalRoutes,
    pub fission_api: Option<SocketAddr>,
    /// Where other machines reach the gRPC port.
    pub address: Option<SocketAddr>,
    pub registry: Arc<RwLock<Registry>>,
}

impl Candidate<'_> {
    pub async fn serve(&self, listener: Listener, stop: &CancellationToken) -> anyhow::Result<()> {
        let gate = Arc::<LeaderGate>::default();
        self.reset_metrics();
        let _server = AbortOnDropHandle::new(supervisor::spawn("gRPC server", serve_grpc(gate.clone(), listener)));
        let Some(client) = stop.run_until_cancelled(self.connect()).await.transpose()? else { return Ok(()) };
        // The election has a client of its own. On a shared one, a new term's watches would take the open connection,
        // and on a busy node the TLS handshake for the next renewal can take longer than the term.
        let Some(lease_client) = stop.run_until_cancelled(self.connect()).await.transpose()? else { return Ok(()) };
        let election = Election::new(lease_client, self.pods.installation(&client)?, self.address);
        let mut result = Ok(());
        while result.is_ok()
            && let Some(term) = stop.run_until_cancelled(election.acquire(&gate)).await
        {
            let watchdog = Watchdog::new(STALL_TIMEOUT);
            // Renewal runs in its own task, so that a large batch of changes cannot delay it.
            let renewal = hold_lease(election.clone(), term.clone(), watchdog.clone());
            let _renewal = AbortOnDropHandle::new(supervisor::spawn("Lease renewal", renewal));
            info!("leading");
            let client = term.fence(watchdog.count_pages(client.clone()));
            result = self.lead(client, &term, watchdog, &gate, stop).await;
            term.end();
            self.reset_metrics();
        }
        election.release().await;
        result
    }

    async fn connect(&self) -> anyhow::Result<kube::Client> {
        let client = crate::kubernetes::connect().await;
        let client =
            client.context("cannot find a cluster (set KUBECONFIG, or give --specs DIR to run without one)")?;
        let client = with_deadline(client, REQUEST_TIMEOUT);
        // This checks the settings. Bad ones must stop a standby too, or a rolling update would make it the leader.
        self.pods.backend(client.clone(), &self.scope, &self.insecure_registries).await?;
        self.routes.settings(self.pods.installation(&client)?)?;
        Ok(client)
    }

    /// Leads for one term. It starts with a new catalog, back end and executor, since another process may have led
    /// in the meantime.
    async fn lead(
        &self,
        client: kube::Client,
        term: &Term,
        watchdog: Watchdog,
        gate: &LeaderGate,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let mut started = None;
        let serve = async {
            let installation = self.pods.installation(&client)?;
            let system = [installation.namespace.clone(), self.pods.fission_namespace()?];
            let (catalog, snapshots) = watch_cluster(
                client.clone(),
                self.scope.clone().with_system_namespaces(system),
                self.pods.fission_namespace()?,
            );
            let backend = self.pods.backend(client.clone(), &self.scope, &self.insecure_registries).await?;
            let executor = Executor::for_term(backend, term.clone(), watchdog).with_pod_limits(self.pod_limits.clone());
            let executor = executor.with_policies(self.policies).with_trace_url(self.trace_url);
            let executor = &*started.insert(executor.with_store(self.store.clone()));
            let routes = self.routes.settings(installation.clone())?;
            let is_leader = self.reset_metrics();
            executor.register_metrics(&mut self.registry.write());
            let provisioned_status = || executor.provisioned_status();
            let loader = executor.clone();
            let load = Arc::new(move |key, revision| loader.clone().load(key, revision).boxed());
            let version_store = ClusterStore {
                client: client.clone(),
                fission_namespace: Namespace::new(&self.pods.fission_namespace)?,
            };
            tokio::select! {
                result = gate.lead(executor, term, catalog) => result,
                never = report_term(term, is_leader) => match never {},
                never = executor.watch_router_pods(client.clone(), &installation.namespace) => match never {},
                never = versions::run_controller(executor, &version_store) => match never {},
                never = run_controllers(client, snapshots, routes, provisioned_status, load, self.store.is_some()) => match never {},
                Err(error) = serve_fission_api(self.fission_api, executor, &self.registry, Some(term)) => Err(error),
            }
        };
        let result = tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            () = term.over() => {
                warn!("no longer leading");
                Ok(())
            }
            result = serve => result,
        };
        gate.set_standby(None);
        if let Some(executor) = started {
            executor.shutdown().await;
        }
        result
    }

    /// Returns the gauge that says whether this executor leads, at 0.
    fn reset_metrics(&self) -> Gauge {
        let mut registry = crate::telemetry::metrics::new_registry();
        let is_leader = Gauge::default();
        registry.register("tapline_leader", "Whether this executor leads", is_leader.clone());
        *self.registry.write() = registry;
        is_leader
    }
}

async fn report_term(term: &Term, is_leader: Gauge) -> Infallible {
    loop {
        is_leader.set(1);
        term.expired().await;
        is_leader.set(0);
        warn!("the Lease has expired: routers still get the pods that exist, but none is started or deleted");
        term.renewed().await;
        info!("the Lease is renewed, and nobody else has led meanwhile");
    }
}

async fn serve_grpc(gate: Arc<LeaderGate>, listener: Listener) {
    if let Err(error) = gate.serve(listener).await {
        supervisor::PROCESS.fail(format!("the gRPC server failed: {error:#}"));
    }
}

async fn hold_lease(election: Election, term: Term, watchdog: Watchdog) {
    if let Err(stalled) = election.hold(&term, &watchdog).await {
        supervisor::PROCESS.fail(stalled.to_string());
    }
}

/// Listens only while the term is not expired. A caller that is refused tries the Service's next address.
pub(super) async fn serve_fission_api(
    address: Option<SocketAddr>,
    executor: &Executor,
    registry: &RwLock<Registry>,
    term: Option<&Term>,
) -> anyhow::Result<Infallible> {
    let Some(address) = address else { return pending().await };
    let api = FissionApi::new(executor.clone(), &mut registry.write());
    let listen = || net::listen("fission-api", "--fission-api", address);
    let Some(term) = term else { return Ok(api.serve(listen()?).await) };
    loop {
        term.renewed().await;
        tokio::select! {
            never = api.serve(listen()?) => match never {},
            () = term.expired() => {}
        }
    }
}
