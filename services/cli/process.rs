//! What commands need from their process: the tokio runtime, signal handling, standard output and the open-file limit.

use std::{
    io::{ErrorKind, Write, stdout},
    time::Duration,
};

use anyhow::{Context, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::{
    supervisor,
    telemetry::traces::{self, Component},
};

/// The open-file limit to ask for. It is no higher because workers inherit it, and some close every descriptor up to
/// the limit when they fork.
const OPEN_FILES: u64 = 65_536;

pub(super) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

/// Runs a service under the supervisor. The first SIGTERM or SIGINT asks it to stop, and a second exits at once.
pub(super) fn serve<F>(components: &[Component], service: impl FnOnce(CancellationToken) -> F) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    traces::init(components);
    allow_more_open_files();
    let result = block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let stop = CancellationToken::new();
        let mut serving = std::pin::pin!(supervisor::PROCESS.run(service(stop.clone()), &stop));
        loop {
            tokio::select! {
                result = &mut serving => return result,
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            ensure!(!stop.is_cancelled(), "stopped without waiting for requests in flight");
            info!("stopping");
            stop.cancel();
        }
    });
    // Shutting the runtime down has ended the last spans, so they can be flushed only now.
    traces::flush();
    result
}

/// Writes to standard output. Returns false if nobody reads any more, as after `| head`.
pub(super) fn print(text: impl AsRef<[u8]>) -> anyhow::Result<bool> {
    let mut out = stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

/// The usual soft limit of 1,024 would allow about 500 requests at once.
fn allow_more_open_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(OPEN_FILES, |maximum| maximum.min(OPEN_FILES));
    if current.is_some_and(|current| current < wanted) {
        // If this fails the present limit stays, and running out of descriptors is logged.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
