//! What a long-running command needs of its process: a runtime, file descriptors and signals.

use anyhow::{Context, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::telemetry::traces::{self, Service};

/// Workers inherit the limit, and some close every descriptor up to it when they fork.
const OPEN_FILES: u64 = 65_536;

pub(super) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}

/// The first SIGTERM or SIGINT asks the service to stop, and a second does not wait for it.
pub(super) fn serve<Serving>(service: impl FnOnce(CancellationToken) -> Serving + Send + 'static) -> anyhow::Result<()>
where
    Serving: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    allow_more_open_files();
    block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stop = CancellationToken::new();
        // On a worker thread, where waking another task costs no system call.
        let mut serving = tokio::spawn(service(stop.clone()));
        loop {
            tokio::select! {
                result = &mut serving => return result?,
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if stop.is_cancelled() {
                bail!("stopped without waiting for requests in flight");
            }
            info!("stopping");
            stop.cancel();
        }
    })
}

/// Spans are flushed once the runtime has gone, since dropping its tasks ends the last of them.
pub(super) fn serve_traced<Serving>(
    roles: &[Service],
    service: impl FnOnce(CancellationToken) -> Serving + Send + 'static,
) -> anyhow::Result<()>
where
    Serving: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    traces::init(roles)?;
    let result = serve(service);
    traces::flush();
    result
}

/// The usual soft limit of 1,024 would allow about 500 requests at once.
fn allow_more_open_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(OPEN_FILES, |maximum| maximum.min(OPEN_FILES));
    if current.is_some_and(|current| current < wanted) {
        // The present limit still serves, and running out is logged.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
