//! An executor on Kubernetes: it stands by, leads for a term, and stands by again.

use std::{convert::Infallible, future::pending, net::SocketAddr, sync::Arc};

use anyhow::Context;
use parking_lot::RwLock;
use prometheus_client::{metrics::gauge::ConstGauge, registry::Registry};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

use super::{ingresses::Ingresses, pods::Pods};
use crate::{
    catalog::{Scope, watch_cluster},
    contract::server::Listener,
    executor::{
        Executor,
        backend::kubernetes::{Chores, REQUEST_TIMEOUT, with_deadline},
        election::{Election, Office, Progress, STALL_TIMEOUT, Term},
        fission_api::FissionApi,
    },
    net, supervisor,
};

pub(super) struct Candidate<'a> {
    pub scope: Scope,
    pub pods: &'a Pods,
    pub ingresses: &'a Ingresses,
    pub fission_api: Option<SocketAddr>,
    /// Where other machines reach the gRPC port.
    pub address: Option<SocketAddr>,
    pub registry: Arc<RwLock<Registry>>,
}

impl Candidate<'_> {
    pub async fn serve(&self, listener: Listener, stop: &CancellationToken) -> anyhow::Result<()> {
        let office = Arc::<Office>::default();
        self.reset_metrics(false);
        let _server = AbortOnDropHandle::new(supervisor::spawn("gRPC server", serve_grpc(office.clone(), listener)));
        let Some(client) = stop.run_until_cancelled(self.connect()).await.transpose()? else { return Ok(()) };
        // On connections of its own. A new term's watches would take the open one, and on a busy node the renewal's
        // handshake can outlast the term.
        let Some(lease_client) = stop.run_until_cancelled(self.connect()).await.transpose()? else { return Ok(()) };
        let election = Election::new(lease_client, self.pods.installation(&client)?, self.address);
        let mut result = Ok(());
        while result.is_ok()
            && let Some(term) = stop.run_until_cancelled(election.win(&office)).await
        {
            let progress = Progress::new(STALL_TIMEOUT);
            // A task of its own, so that a large batch of changes cannot make it late.
            let renewal = hold_lease(election.clone(), term.clone(), progress.clone());
            let _renewal = AbortOnDropHandle::new(supervisor::spawn("Lease renewal", renewal));
            info!("leading");
            result = self.lead(term.fence(client.clone()), &term, progress, &office, stop).await;
            term.end();
            self.reset_metrics(false);
        }
        election.release().await;
        result
    }

    async fn connect(&self) -> anyhow::Result<kube::Client> {
        let client = kube::Client::try_default().await;
        let client =
            client.context("cannot find a cluster (set KUBECONFIG, or give --specs DIR to run without one)")?;
        let client = with_deadline(client, REQUEST_TIMEOUT);
        // Bad settings must end a standby too, or a rolling update would replace the leader with it.
        self.pods.backend(client.clone(), &self.scope).await?;
        Ok(client)
    }

    /// Each term starts from nothing, as a new process would: another may have led since the last.
    async fn lead(
        &self,
        client: kube::Client,
        term: &Term,
        progress: Progress,
        office: &Office,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let mut started = None;
        let lend = async {
            let (catalog, overviews) = watch_cluster(client.clone(), self.scope.clone());
            let backend = self.pods.backend(client.clone(), &self.scope).await?;
            let executor = &*started.insert(Executor::for_term(backend, term.clone(), progress));
            let ingresses = self.ingresses.settings(self.pods.installation(&client)?);
            let mut chores = Chores { client, overviews, ingresses };
            self.reset_metrics(true);
            executor.register_metrics(&mut self.registry.write());
            tokio::select! {
                result = office.seat(executor, term, catalog) => result,
                never = chores.run() => match never {},
                // A standby refuses connections, on which a caller tries the name's next address.
                Err(error) = serve_fission_api(self.fission_api, executor, &self.registry) => Err(error),
            }
        };
        let result = tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            () = term.over() => {
                warn!("no longer leading, since the Lease could not be renewed");
                Ok(())
            }
            result = lend => result,
        };
        office.refer_to(None);
        if let Some(executor) = started {
            executor.shutdown().await;
        }
        result
    }

    fn reset_metrics(&self, is_leader: bool) {
        let mut registry = crate::telemetry::metrics::new_registry();
        registry.register("tapline_leader", "Whether this executor leads", ConstGauge::new(i64::from(is_leader)));
        *self.registry.write() = registry;
    }
}

async fn serve_grpc(office: Arc<Office>, listener: Listener) {
    if let Err(error) = office.serve(listener).await {
        supervisor::PROCESS.fail(format!("the gRPC server failed: {error:#}"));
    }
}

async fn hold_lease(election: Election, term: Term, progress: Progress) {
    if let Err(stalled) = election.hold(&term, &progress).await {
        supervisor::PROCESS.fail(stalled.to_string());
    }
}

pub(super) async fn serve_fission_api(
    address: Option<SocketAddr>,
    executor: &Executor,
    registry: &RwLock<Registry>,
) -> anyhow::Result<Infallible> {
    let Some(address) = address else { return pending().await };
    let api = FissionApi::new(executor.clone(), &mut registry.write());
    Ok(api.serve(&net::listen("fission-api", "--fission-api", address)?).await)
}
