//! Logs, on stderr.

use std::io::{IsTerminal, stderr};

use anyhow::{Context, anyhow};
use tracing_subscriber::EnvFilter;

/// Libraries whose debug output would bury ours. A filter that names one of them still wins.
const QUIET: &str = "h2=warn,hyper=warn,hyper_util=warn,tonic=warn,tower=warn,rustls=warn,reqwest=warn,notify=warn,globset=warn,ignore=warn,kube_runtime=error";

pub(crate) fn init(filter: &str) -> anyhow::Result<()> {
    let filter = if filter.is_empty() { "info" } else { filter };
    let filter = EnvFilter::try_new(format!("{QUIET},{filter}")).with_context(|| format!("--log {filter:?}"))?;
    let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
    logs.with_ansi(colour).try_init().map_err(|error| anyhow!(error))
}
