//! `tapline executor`: runs the executor on Kubernetes, or with local processes for a spec folder.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use anyhow::ensure;
use clap::Args;
use tokio_util::sync::CancellationToken;

use super::{
    external_routes::ExternalRoutes,
    flags::{Metrics, Runtimes, StateDir, Traces, address, boolean, trace_url},
    leading::{Candidate, serve_fission_api},
    pod_limits::PodLimits,
    pods::Pods,
    policies::Policies,
    project::{Project, keep_versions},
    registries::InsecureRegistries,
    scope::Scope,
    store::Store,
    tls::Certificates,
    ui,
};
use crate::{
    contract::{
        server::{DEFAULT_MAX_CLIENT_LEASES, Listener},
        tls::Acceptor,
    },
    executor::{self, backend::process::ProcessBackend},
    net, queue,
};

#[derive(Args)]
pub(super) struct Executor {
    /// Serve this spec folder with local processes, in place of the cluster that it runs in or that KUBECONFIG names
    #[arg(long, env = "TAPLINE_SPECS", value_name = "DIR")]
    specs: Option<PathBuf>,
    #[command(flatten)]
    shared: SharedFlags,
    /// The IP address to which standbys send callers while this executor leads [default: that of --grpc]
    #[arg(long, env = "TAPLINE_ADVERTISE", value_name = "IP")]
    advertise: Option<IpAddr>,
    /// Where to serve Fission's HTTP API, for a stock Fission router
    #[arg(long, env = "TAPLINE_FISSION_API", value_name = "ADDRESS", value_parser = address)]
    fission_api: Option<SocketAddr>,
    /// Where to serve the web page; not with --tls, and only on loopback unless --grpc is outside it too
    #[arg(long, env = "TAPLINE_UI", value_name = "ADDRESS", value_parser = address)]
    ui: Option<SocketAddr>,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    pods: Pods,
    #[command(flatten)]
    routes: ExternalRoutes,
}

// The executor's flags that `tapline run` also takes. This is no doc comment, since clap would show it as help.
#[derive(Args)]
pub(super) struct SharedFlags {
    /// Where to serve gRPC
    #[arg(long, env = "TAPLINE_GRPC", value_name = "ADDRESS", default_value = "127.0.0.1:50051", value_parser = address)]
    grpc: SocketAddr,
    #[command(flatten)]
    pub certificates: Certificates,
    /// Without --tls, serve gRPC in plaintext even outside loopback
    #[arg(long, env = "TAPLINE_INSECURE", value_name = "BOOL", value_parser = boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure: Option<bool>,
    /// The most leases, held or asked for, of one router or other gRPC client, by its IP address
    #[arg(long, env = "TAPLINE_MAX_CLIENT_LEASES", value_name = "NUMBER", default_value_t = DEFAULT_MAX_CLIENT_LEASES)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_client_leases: u32,
    /// Where a trace can be seen, such as http://localhost:16686/trace/{trace_id}, for links in status and the page
    #[arg(long, env = "TAPLINE_TRACE_URL", value_name = "URL", value_parser = trace_url)]
    trace_url: Option<String>,
    #[command(flatten)]
    pub traces: Traces,
    #[command(flatten)]
    pub pod_limits: PodLimits,
    #[command(flatten)]
    pub policies: Policies,
    #[command(flatten)]
    pub runtimes: Runtimes,
    #[command(flatten)]
    pub state: StateDir,
    #[command(flatten)]
    pub store: Store,
    #[command(flatten)]
    pub registries: InsecureRegistries,
}

impl SharedFlags {
    pub fn executor(&self, backend: ProcessBackend, store: Option<queue::Settings>) -> executor::Executor {
        let executor =
            executor::Executor::new(Arc::new(backend)).with_store(store).with_trace_url(self.trace_url.as_deref());
        executor.with_pod_limits(self.pod_limits.get()).with_policies(self.policies.get())
    }

    pub fn listen(&self) -> anyhow::Result<Listener> {
        let address = self.grpc;
        let tls = self.certificates.tls.as_deref().map(Acceptor::open).transpose()?;
        ensure!(
            tls.is_some() || self.insecure == Some(true) || address.ip().to_canonical().is_loopback(),
            "gRPC on {address} would let anyone on the network list functions and hold their slots: \
             give --tls DIR, or --insecure to allow that"
        );
        let mut listener = Listener::new(net::listen("grpc", "--grpc", address)?, tls);
        listener.max_client_leases = self.max_client_leases;
        Ok(listener)
    }
}

impl Executor {
    pub async fn serve(self, stop: CancellationToken) -> anyhow::Result<()> {
        self.shared.traces.apply();
        let listener = self.shared.listen()?;
        if let Some(address) = self.ui {
            let grpc = listener.local_addr()?;
            ui::check_address(address, grpc, &self.shared.certificates)?;
            ui::spawn_for_executor(net::listen("ui", "--ui", address)?, grpc, None)?;
        }
        // Serve `/healthz` before waiting for the API server, or the liveness probe would fail during that wait.
        let registry = self.metrics.serve()?;
        let Some(specs) = &self.specs else {
            let bound = listener.local_addr()?;
            let address = SocketAddr::new(self.advertise.unwrap_or(bound.ip()), bound.port());
            let candidate = Candidate {
                scope: self.scope.resolve()?,
                pods: &self.pods,
                insecure_registries: self.shared.registries.get()?,
                pod_limits: self.shared.pod_limits.get(),
                policies: self.shared.policies.get(),
                store: self.shared.store.for_cluster()?,
                trace_url: self.shared.trace_url.as_deref(),
                routes: &self.routes,
                fission_api: self.fission_api,
                address: Some(address).filter(|address| !address.ip().is_unspecified()),
                registry,
            };
            return candidate.serve(listener, &stop).await;
        };
        self.routes.refuse_without_cluster()?;
        let mut project = Project::open(specs, &self.shared.runtimes, &self.shared.state)?;
        project.settings.insecure_registries = self.shared.registries.get()?;
        let store = self.shared.store.for_project(project.database.clone())?;
        let (backend, catalog, versions) = project.start()?;
        let executor = self.shared.executor(backend, store);
        executor.register_metrics(&mut registry.write());
        let result = tokio::select! {
            result = executor.serve(listener, catalog) => result,
            Err(error) = serve_fission_api(self.fission_api, &executor, &registry, None) => Err(error),
            never = keep_versions(&executor, versions.as_ref()) => match never {},
            () = stop.cancelled() => Ok(()),
        };
        executor.shutdown().await;
        result
    }
}
