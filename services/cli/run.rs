//! `tapline run`: runs a router and an executor in one process. They talk over gRPC, as they do on a cluster.

use std::{collections::BTreeSet, fmt::Write as _, net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::Context;
use clap::Args;
use tokio_util::sync::CancellationToken;

use super::{
    executor::SharedFlags,
    flags::{Metrics, address, boolean},
    project::{Project, find_function, keep_versions},
    router::Routing,
    ui,
};
use crate::{
    executor::backend::process::DebugSettings,
    net::{self, reachable},
    router::{Causes, RouteSummary, Router},
    supervisor,
    telemetry::logs,
    ui::Form,
};

const MAX_PRINTED_URLS: usize = 40;

#[derive(Args)]
pub(super) struct Run {
    /// A folder of `fission spec` files, the project that has it as specs/, or one file of code
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Run this function, as NAME or NAMESPACE/NAME, from its real path in one worker, with no timeout, under debugpy,
    /// Node.js's inspector or Delve
    #[arg(long, env = "TAPLINE_DEBUG", value_name = "FUNCTION")]
    debug: Option<String>,
    /// The debugger's port on 127.0.0.1 [default: 5678 for Python, 9229 for Node.js, 2345 for Go]
    #[arg(long, env = "TAPLINE_DEBUG_PORT", value_name = "PORT", requires = "debug")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    debug_port: Option<u16>,
    /// Where to serve the web page [default: 127.0.0.1:8880, or a free port if that is taken; nowhere with --tls]
    #[arg(long, env = "TAPLINE_UI", value_name = "ADDRESS", value_parser = address)]
    ui: Option<SocketAddr>,
    /// Serve no web page
    #[arg(long, env = "TAPLINE_NO_UI", value_parser = boolean, conflicts_with = "ui")]
    no_ui: bool,
    #[command(flatten)]
    routing: Routing,
    #[command(flatten)]
    shared: SharedFlags,
    #[command(flatten)]
    metrics: Metrics,
}

impl Run {
    pub async fn serve(self, stop: CancellationToken) -> anyhow::Result<()> {
        self.shared.traces.apply();
        let mut project = Project::open(&self.dir, &self.shared.runtimes, &self.shared.state)?;
        project.settings.shows_errors = true;
        if let Some(name) = &self.debug {
            let function = find_function(&self.dir, &self.shared.runtimes, name);
            let function = function.with_context(|| format!("--debug {name}"))?;
            project.settings.debug = Some(DebugSettings { function, port: self.debug_port });
        }
        project.settings.insecure_registries = self.shared.registries.get()?;
        let http = self.routing.listen()?;
        let grpc = self.shared.listen()?;
        let url = reachable(grpc.local_addr()?).to_string().parse()?;
        let mut options = self.routing.options(self.shared.certificates.secure(url)?)?;
        options.access.errors.causes = Causes::Shown;
        let scheme = if options.tls.is_some() { "https" } else { "http" };
        let router = Router::new(options)?;
        let registry = self.metrics.serve()?;
        router.register_metrics(&mut registry.write());

        let public = format!("{scheme}://{}", reachable(http.public.local_addr()?));
        let internal = match &http.internal {
            Some(listener) => format!("http://{}", reachable(listener.local_addr()?)),
            None => public.clone(),
        };
        let form = Form::new(router.clone(), public.clone(), internal.clone())?;
        let page = self.serve_page(grpc.local_addr()?, form)?;
        project.settings.variables.0.insert("FISSION_ROUTER_URL".into(), public.clone());
        let store = self.shared.store.for_project(project.database.clone())?;
        let (backend, catalog, versions) = project.start()?;
        let executor = self.shared.executor(backend, store);
        executor.register_metrics(&mut registry.write());
        if !logs::is_json() {
            supervisor::spawn("URL list", print_urls(router.clone(), public, internal, page));
        }
        let result = tokio::select! {
            result = executor.serve(grpc, catalog) => result,
            never = keep_versions(&executor, versions.as_ref()) => match never {},
            () = router.serve(http, &stop) => Ok(()),
        };
        executor.shutdown().await;
        result
    }

    /// Returns the page's address, if there is a page.
    fn serve_page(&self, grpc: SocketAddr, form: Form) -> anyhow::Result<Option<SocketAddr>> {
        let listener = match self.ui {
            Some(address) => {
                ui::check_address(address, grpc, &self.shared.certificates)?;
                net::listen("ui", "--ui", address)?
            }
            None if self.no_ui || self.shared.certificates.tls.is_some() => return Ok(None),
            None => ui::listen_on_usual_port()?,
        };
        let address = listener.local_addr()?;
        // The form would let whoever reaches the page reach the router too.
        ui::spawn_for_executor(listener, grpc, address.ip().is_loopback().then_some(form))?;
        Ok(Some(reachable(address)))
    }
}

/// Prints every URL once the router has its routes, and from then on each new one.
async fn print_urls(router: Arc<Router>, public: String, internal: String, page: Option<SocketAddr>) {
    let mut known = BTreeSet::from_iter(router.summaries().await);
    if known.is_empty() {
        logs::print("\nThere is no function yet. Save one in the spec folder, and it is served at once.\n\n");
    } else {
        logs::print(&urls("Ready. Try:", &public, &internal, &Vec::from_iter(&known)));
    }
    if let Some(page) = page {
        logs::print(&format!("See requests, pods and logs at http://{page}\n\n"));
    }
    loop {
        router.routes_changed().await;
        let current = BTreeSet::from_iter(router.summaries().await);
        let added = Vec::from_iter(current.difference(&known));
        if !added.is_empty() {
            logs::print(&urls("Now also served:", &public, &internal, &added));
        }
        known = current;
    }
}

fn urls(heading: &str, public: &str, internal: &str, summaries: &[&RouteSummary]) -> String {
    let shown = &summaries[..summaries.len().min(MAX_PRINTED_URLS)];
    let methods =
        |summary: &RouteSummary| if summary.methods.is_empty() { "ANY".into() } else { summary.methods.join(",") };
    let methods_width = shown.iter().map(|summary| methods(summary).len()).max().unwrap_or(0);
    let path_width = shown.iter().map(|summary| summary.path.len()).max().unwrap_or(0);
    let mut text = format!("\n{heading}\n");
    for summary @ RouteSummary { path, host, functions, .. } in shown {
        let functions = functions.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let host = if host.is_empty() { String::new() } else { format!(" (with Host: {host})") };
        let origin = if path.starts_with("/fission-function/") { internal } else { public };
        let line = format!("{:methods_width$}  {origin}{path:path_width$}  {functions}{host}", methods(summary));
        let _ = writeln!(text, "  {}", line.replace(char::is_control, " "));
    }
    if summaries.len() > shown.len() {
        let _ = writeln!(text, "  and {} more", summaries.len() - shown.len());
    }
    text + "\n"
}
