//! Logs, on stderr.

use std::{
    io::{IsTerminal, stderr},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::{Context, anyhow};
use tracing_subscriber::EnvFilter;

/// Libraries whose debug output would bury ours. A filter that names one of them still wins.
const QUIET: &str = "h2=warn,hyper=warn,hyper_util=warn,tonic=warn,tower=warn,rustls=warn,reqwest=warn,notify=warn,globset=warn,ignore=warn,kube_runtime=error,opentelemetry=warn,opentelemetry-otlp=off,opentelemetry_otlp=off";

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

pub(crate) fn init(filter: &str, format: Format) -> anyhow::Result<()> {
    let filter = if filter.is_empty() { "info" } else { filter };
    let filter = EnvFilter::try_new(format!("{QUIET},{filter}")).with_context(|| format!("--log {filter:?}"))?;
    let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
    IS_JSON.store(format == Format::Json, Relaxed);
    match format {
        Format::Text => logs.with_target(false).with_ansi(colour).try_init(),
        Format::Json => logs.json().flatten_event(true).try_init(),
    }
    .map_err(|error| anyhow!(error))
}

/// Then a program reads stderr, and nothing but log lines may go there.
pub(crate) fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}
