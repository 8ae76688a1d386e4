//! `tapline executor`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use clap::Args;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    flags::{Metrics, Runtimes, address},
    pods::Pods,
    scope::Scope,
};
use crate::{
    catalog::{Change, SpecFolder, watch_cluster},
    contract::server::Listener,
    executor::{self, backend::process::ProcessBackend},
};

#[derive(Args)]
pub(super) struct Executor {
    /// Serve this spec folder with local processes, in place of Kubernetes
    #[arg(long, env = "TAPLINE_SPECS", value_name = "DIR")]
    specs: Option<PathBuf>,
    #[command(flatten)]
    lending: Lending,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    pods: Pods,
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
        // Before the API server is waited for, so that a liveness probe does not end that wait.
        let registry = self.metrics.serve()?;
        let Some(opened) = stop.run_until_cancelled(self.open()).await else { return Ok(()) };
        let (executor, catalog) = opened?;
        executor.register_metrics(&mut registry.write());
        let result = stop.run_until_cancelled(executor.serve(listener, catalog)).await;
        executor.shutdown().await;
        result.unwrap_or(Ok(()))
    }

    async fn open(&self) -> anyhow::Result<(executor::Executor, mpsc::Receiver<Vec<Change>>)> {
        if let Some(specs) = &self.specs {
            let (executor, folder) = self.lending.local(specs)?;
            return Ok((executor, folder.watch()?));
        }
        let scope = self.scope.resolve()?;
        let client = kube::Client::try_default().await;
        let client =
            client.context("cannot find a cluster (set KUBECONFIG, or give --specs DIR to run without one)")?;
        let backend = self.pods.backend(client.clone(), &scope).await?;
        Ok((executor::Executor::new(backend), watch_cluster(client, scope)))
    }
}
