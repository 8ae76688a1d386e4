//! A worker is one runtime process. This module spawns it, stops it, and cleans up after it.

use std::{io, net::SocketAddr, pin::pin, process::Stdio, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::FusedFuture};
use rustix::process::{Pid, Signal, test_kill_process};
use tokio::{
    process::{Child, Command},
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{output::Output, port::Port, scratch::WorkerFolder};
use crate::{build::Artifact, contract::PodName, executor::backend::StartedPod, fetcher::Folders, subprocess::Group};

/// The time that a worker has between SIGTERM and SIGKILL when Tapline stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);
/// How long to go on reading a killed worker's output. The pipes close at once unless a process has left the group.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(250);
/// After a connection to a worker breaks, how long to wait for its exit, which explains the failure better.
const DEATH_WAIT: Duration = Duration::from_millis(500);

/// Dropping it kills the worker at once.
pub(super) struct Worker {
    pub name: PodName,
    pub address: SocketAddr,
    pub folders: Folders,
    pub groups: Vec<Pid>,
    pub output: Arc<Output>,
    pub spawned: Instant,
    /// The time for SIGKILL, once the worker has been told to stop.
    kill_at: watch::Sender<Option<Instant>>,
    exit_cause: watch::Receiver<Option<String>>,
    /// Keeps the dependencies that the worker's folder links to in the cache.
    _artifact: Option<Arc<Artifact>>,
}

impl Worker {
    /// Returns the worker, and the task that must run for as long as it does.
    pub async fn spawn(
        name: PodName,
        mut command: Command,
        folder: WorkerFolder,
        port: Port,
        shutdown: CancellationToken,
    ) -> io::Result<(Self, impl Future<Output = ()>)> {
        let mut group = Group::new().await?;
        let mut child = group.spawn_main(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;

        let (kill_at, stop_requests) = watch::channel(None);
        let (report, exit_cause) = watch::channel(None);
        let output = Arc::new(Output::default());
        let worker = Self {
            name: name.clone(),
            address: port.address(),
            folders: folder.folders.clone(),
            groups: group.ids(),
            output: output.clone(),
            spawned: Instant::now(),
            kill_at,
            exit_cause,
            _artifact: None,
        };
        let task = async move {
            let cause = wait_for_exit(child, group, output.relay(&name, stdout, stderr), stop_requests, shutdown).await;
            tracing::debug!(pod = %name, "{cause}");
            report.send_replace(Some(cause));
            drop((folder, port));
        };
        Ok((worker, task))
    }

    pub fn using(self, artifact: Option<Arc<Artifact>>) -> Self {
        Self { _artifact: artifact, ..self }
    }

    pub fn to_started(&self) -> StartedPod {
        StartedPod { name: self.name.clone(), endpoint: self.address.into(), gone: Box::pin(self.gone()) }
    }

    /// Sends SIGTERM now and SIGKILL after `grace`. A second call can only make the SIGKILL come sooner.
    pub fn stop(&self, grace: Duration) {
        let deadline = Instant::now() + grace;
        self.kill_at.send_modify(|kill_at| *kill_at = Some(kill_at.map_or(deadline, |earlier| earlier.min(deadline))));
    }

    /// Whether its main process exists and has not been told to stop.
    pub fn is_running(&self) -> bool {
        let exists = |main: &Pid| test_kill_process(*main) != Err(rustix::io::Errno::SRCH);
        self.kill_at.borrow().is_none() && !self.is_gone() && self.groups.first().is_some_and(exists)
    }

    pub fn is_gone(&self) -> bool {
        self.exit_cause.borrow().is_some()
    }

    /// Resolves, with the cause, once the worker's processes have ended.
    pub fn gone(&self) -> impl Future<Output = String> + use<> {
        let mut cause = self.exit_cause.clone();
        async move {
            let cause = cause.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
            cause.unwrap_or_else(|| "the executor stopped".into())
        }
    }

    /// Like `gone`, but gives up after [`DEATH_WAIT`].
    pub async fn gone_soon(&self) -> Option<String> {
        timeout(DEATH_WAIT, self.gone()).await.ok()
    }
}

/// Relays the worker's output and carries out requests to stop it, until it has ended. Returns the cause.
async fn wait_for_exit(
    mut child: Child,
    group: Group,
    relay: impl Future<Output = ()>,
    mut stop_requests: watch::Receiver<Option<Instant>>,
    shutdown: CancellationToken,
) -> String {
    let mut relay = pin!(relay.fuse());
    let mut kill_at = None::<Instant>;
    let mut exited = false;
    let mut shutting_down = false;
    // A stopping worker is waited for until its output ends too: a wrapping shell dies of SIGTERM at once, while the
    // runtime below it still has requests to finish.
    while !(exited && (kill_at.is_none() || relay.is_terminated())) {
        let deadline = tokio::select! {
            () = &mut relay, if !relay.is_terminated() => None,
            _ = child.wait(), if !exited => {
                exited = true;
                None
            }
            changed = stop_requests.changed() => match changed {
                Ok(()) => *stop_requests.borrow_and_update(),
                Err(_) => break,
            },
            () = shutdown.cancelled(), if !shutting_down => {
                shutting_down = true;
                Some(Instant::now() + SHUTDOWN_GRACE)
            }
            () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => break,
        };
        if let Some(deadline) = deadline {
            if kill_at.is_none() {
                group.signal(Signal::TERM);
            }
            kill_at = Some(kill_at.map_or(deadline, |earlier| earlier.min(deadline)));
        }
    }

    drop(group);
    let status = child.wait().await;
    if !relay.is_terminated() {
        let _ = timeout(LAST_OUTPUT_WAIT, relay).await;
    }
    match status {
        _ if !exited || kill_at.is_some() => "the worker was retired".into(),
        Ok(status) => format!("the runtime ended ({status})"),
        Err(error) => format!("the runtime was lost ({error})"),
    }
}
