//! What a long-running command needs of its process: a runtime, file descriptors and signals.

use std::time::Duration;

use anyhow::{Context, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use crate::{
    supervisor::{self, Supervisor},
    telemetry::traces::{self, Service},
};

/// Workers inherit the limit, and some close every descriptor up to it when they fork.
const OPEN_FILES: u64 = 65_536;
/// How long a service that has failed may take to finish its requests and release its Lease.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

/// The first SIGTERM or SIGINT asks the service to stop, and a second does not wait for it.
pub(super) fn serve<Serving>(service: impl FnOnce(CancellationToken) -> Serving + Send + 'static) -> anyhow::Result<()>
where
    Serving: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    allow_more_open_files();
    block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let stop = CancellationToken::new();
        // On a worker thread, where waking another task costs no system call.
        let serving = tokio::spawn(service(stop.clone()));
        let mut serving = std::pin::pin!(supervise(&supervisor::PROCESS, serving, &stop));
        loop {
            tokio::select! {
                result = &mut serving => return result,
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

/// Waits for the service to end. If a part of it fails first, stops it and returns that failure.
async fn supervise(
    supervisor: &Supervisor,
    mut serving: JoinHandle<anyhow::Result<()>>,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let cause = tokio::select! {
        biased;
        cause = supervisor.failed() => cause,
        result = &mut serving => return result?,
    };
    error!("stopping, since {cause}");
    stop.cancel();
    timeout(STOP_TIMEOUT, serving).await.ok();
    bail!("{cause}")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_critical_task_stops_the_service_with_an_error() {
        static SUPERVISOR: Supervisor = Supervisor::new();
        tokio::spawn(SUPERVISOR.critical("returns", async {})).await.unwrap();
        let aborted = tokio::spawn(SUPERVISOR.critical("aborted", std::future::pending::<()>()));
        aborted.abort();
        aborted.await.unwrap_err();
        assert_eq!(SUPERVISOR.failure(), None);

        let stop = CancellationToken::new();
        let stopped = stop.clone().cancelled_owned();
        let serving = tokio::spawn(async {
            tokio::spawn(SUPERVISOR.critical("pool", async { panic!("an injected panic") }));
            stopped.await;
            Ok(())
        });
        let error = supervise(&SUPERVISOR, serving, &stop).await.unwrap_err();
        assert_eq!(error.to_string(), r#"the task "pool" panicked"#);
        assert!(stop.is_cancelled());
    }
}
