//! `tapline executor`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::Args;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::flags::{Metrics, Runtimes, address};
use crate::{
    catalog::SpecFolder,
    contract::server::Listener,
    executor::{self, backend::process::ProcessBackend},
};

#[derive(Args)]
pub(super) struct Executor {
    /// Serve this spec folder with local processes
    #[arg(long, env = "TAPLINE_SPECS", value_name = "DIR")]
    specs: PathBuf,
    #[command(flatten)]
    lending: Lending,
    #[command(flatten)]
    metrics: Metrics,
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
        let (executor, folder) = self.lending.local(&self.specs)?;
        let listener = self.lending.listen()?;
        let mut registry = Registry::default();
        executor.register_metrics(&mut registry);
        self.metrics.serve(registry)?;
        let result = stop.run_until_cancelled(executor.serve(listener, folder.watch()?)).await;
        executor.shutdown().await;
        result.unwrap_or(Ok(()))
    }
}
