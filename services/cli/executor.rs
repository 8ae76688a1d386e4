//! `tapline executor`.

use std::{
    future::pending,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use clap::Args;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    flags::{Metrics, Runtimes, address},
    ingresses::Ingresses,
    pods::Pods,
    scope::Scope,
};
use crate::{
    catalog::{Change, SpecFolder, watch_cluster},
    contract::server::Listener,
    executor::{
        self,
        backend::{kubernetes::Chores, process::ProcessBackend},
        fission_api::FissionApi,
    },
    net,
};

#[derive(Args)]
pub(super) struct Executor {
    /// Serve this spec folder with local processes, in place of Kubernetes
    #[arg(long, env = "TAPLINE_SPECS", value_name = "DIR")]
    specs: Option<PathBuf>,
    #[command(flatten)]
    lending: Lending,
    /// Where to serve Fission's HTTP API, for a stock Fission router
    #[arg(long, env = "TAPLINE_FISSION_API", value_name = "ADDRESS", value_parser = address)]
    fission_api: Option<SocketAddr>,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    pods: Pods,
    #[command(flatten)]
    ingresses: Ingresses,
}

#[derive(Args)]
pub(super) struct Lending {
    /// Where to serve gRPC
    #[arg(long, env = "TAPLINE_GRPC", value_name = "ADDRESS", default_value = "127.0.0.1:50051", value_parser = address)]
    grpc: SocketAddr,
    #[command(flatten)]
    pub guard: super::tls::Guard,
    #[command(flatten)]
    runtimes: Runtimes,
}

impl Lending {
    pub fn listen(&self) -> anyhow::Result<Listener> {
        self.guard.listen(self.grpc)
    }

    pub fn local(&self, specs: &Path) -> anyhow::Result<(executor::Executor, SpecFolder)> {
        let folder = SpecFolder::open(specs, self.runtimes.environments())?;
        Ok((executor::Executor::new(Arc::new(ProcessBackend::new(self.runtimes.commands())?)), folder))
    }
}

impl Executor {
    pub async fn serve(self, stop: CancellationToken) -> anyhow::Result<()> {
        let listener = self.lending.listen()?;
        let fission_api = self.fission_api.map(|at| net::listen("fission-api", "--fission-api", at)).transpose()?;
        // Before the API server is waited for, so that a liveness probe does not end that wait.
        let registry = self.metrics.serve()?;
        let Some(opened) = stop.run_until_cancelled(self.open()).await else { return Ok(()) };
        let (executor, catalog, mut chores) = opened?;
        executor.register_metrics(&mut registry.write());
        let fission_api = fission_api.map(|at| (FissionApi::new(executor.clone(), &mut registry.write()), at));
        // All that only the executor that lends may do.
        let lend = async {
            tokio::select! {
                result = executor.serve(listener, catalog) => result,
                never = if_any(chores.as_mut().map(Chores::run)) => match never {},
                never = if_any(fission_api.as_ref().map(|(api, listener)| api.serve(listener))) => match never {},
            }
        };
        let result = stop.run_until_cancelled(lend).await;
        executor.shutdown().await;
        result.unwrap_or(Ok(()))
    }

    async fn open(&self) -> anyhow::Result<(executor::Executor, mpsc::Receiver<Vec<Change>>, Option<Chores>)> {
        if let Some(specs) = &self.specs {
            ensure!(!self.ingresses.are_wanted(), "--ingresses needs a cluster, and cannot be used with --specs");
            let (executor, folder) = self.lending.local(specs)?;
            return Ok((executor, folder.watch()?, None));
        }
        let scope = self.scope.resolve()?;
        let client = kube::Client::try_default().await;
        let client =
            client.context("cannot find a cluster (set KUBECONFIG, or give --specs DIR to run without one)")?;
        let backend = self.pods.backend(client.clone(), &scope).await?;
        let ingresses = self.ingresses.settings(self.pods.installation(&client)?);
        let (catalog, overviews) = watch_cluster(client.clone(), scope);
        Ok((executor::Executor::new(backend), catalog, Some(Chores { client, overviews, ingresses })))
    }
}

async fn if_any<T>(work: Option<impl Future<Output = T>>) -> T {
    match work {
        Some(work) => work.await,
        None => pending().await,
    }
}
