//! One runtime process, from its spawning to the removal of its folder.

use std::{
    io,
    net::SocketAddr,
    pin::pin,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::FusedFuture};
use rustix::process::{Pid, Signal, test_kill_process};
use tokio::{
    process::{Child, Command},
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{group::Group, output::Output, port::Port, scratch::Home};
use crate::{contract::PodName, fetcher::Folders};

/// The time that a worker has between SIGTERM and SIGKILL when Tapline stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);
/// How long a killed worker's output is read on. It ends at once unless a process has left the group.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(250);
/// How long after breaking a connection a worker may be found dead, and its death be given as the cause.
const DEATH_WAIT: Duration = Duration::from_millis(500);

/// Dropping it kills the worker at once.
pub(super) struct Worker {
    pub name: PodName,
    pub address: SocketAddr,
    pub folders: Folders,
    pub groups: Vec<Pid>,
    pub output: Arc<Output>,
    pub spawned: Instant,
    /// Set once the worker is to stop.
    kill_at: watch::Sender<Option<Instant>>,
    cause_of_end: watch::Receiver<Option<String>>,
}

impl Worker {
    /// Returns the worker, and the task that must run for as long as it does.
    pub async fn spawn(
        name: PodName,
        mut command: Command,
        home: Home,
        port: Port,
        shutdown: CancellationToken,
    ) -> io::Result<(Self, impl Future<Output = ()>)> {
        let mut group = Group::new().await?;
        let mut child = group.spawn_main(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;

        let (kill_at, orders) = watch::channel(None);
        let (report, cause_of_end) = watch::channel(None);
        let output = Arc::new(Output::default());
        let worker = Self {
            name: name.clone(),
            address: port.address(),
            folders: home.folders().clone(),
            groups: group.ids(),
            output: output.clone(),
            spawned: Instant::now(),
            kill_at,
            cause_of_end,
        };
        let task = async move {
            let cause = supervise(child, group, output.relay(&name, stdout, stderr), orders, shutdown).await;
            tracing::debug!(pod = %name, "{cause}");
            report.send_replace(Some(cause));
            drop((home, port));
        };
        Ok((worker, task))
    }

    /// SIGTERM now and SIGKILL after `grace`. A second call can only bring the end forward.
    pub fn stop(&self, grace: Duration) {
        let ordered = Instant::now() + grace;
        self.kill_at.send_modify(|kill_at| *kill_at = Some(kill_at.map_or(ordered, |earlier| earlier.min(ordered))));
    }

    /// Nobody has told it to stop, and the system still has its main process.
    pub fn is_staying(&self) -> bool {
        let exists = |main: &Pid| test_kill_process(*main) != Err(rustix::io::Errno::SRCH);
        self.kill_at.borrow().is_none() && !self.is_gone() && self.groups.first().is_some_and(exists)
    }

    pub fn is_gone(&self) -> bool {
        self.cause_of_end.borrow().is_some()
    }

    /// Resolves, with the cause, once the worker's processes have ended.
    pub fn gone(&self) -> impl Future<Output = String> + use<> {
        let mut cause = self.cause_of_end.clone();
        async move {
            let cause = cause.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
            cause.unwrap_or_else(|| "the executor stopped".into())
        }
    }

    /// The cause of the worker's end, if that comes within a moment.
    pub async fn gone_soon(&self) -> Option<String> {
        timeout(DEATH_WAIT, self.gone()).await.ok()
    }
}

/// Returns the cause of the worker's end.
async fn supervise(
    mut child: Child,
    group: Group,
    relay: impl Future<Output = ()>,
    mut orders: watch::Receiver<Option<Instant>>,
    shutdown: CancellationToken,
) -> String {
    let mut relay = pin!(relay.fuse());
    let mut kill_at = None::<Instant>;
    let mut exited = false;
    let mut shutting_down = false;
    // A stopping worker is waited for until its output ends too: a wrapping shell dies of SIGTERM at once, while the
    // runtime below it still has requests to finish.
    while !(exited && (kill_at.is_none() || relay.is_terminated())) {
        let ordered = tokio::select! {
            () = &mut relay, if !relay.is_terminated() => None,
            _ = child.wait(), if !exited => {
                exited = true;
                None
            }
            changed = orders.changed() => match changed {
                Ok(()) => *orders.borrow_and_update(),
                Err(_) => break,
            },
            () = shutdown.cancelled(), if !shutting_down => {
                shutting_down = true;
                Some(Instant::now() + SHUTDOWN_GRACE)
            }
            () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => break,
        };
        if let Some(ordered) = ordered {
            if kill_at.is_none() {
                group.signal(Signal::TERM);
            }
            kill_at = Some(kill_at.map_or(ordered, |earlier| earlier.min(ordered)));
        }
    }

    drop(group);
    let status = child.wait().await;
    if !relay.is_terminated() {
        let _ = timeout(LAST_OUTPUT_WAIT, relay).await;
    }
    if exited && kill_at.is_none() { describe(status) } else { "the worker was retired".into() }
}

fn describe(status: io::Result<ExitStatus>) -> String {
    match status {
        Ok(status) => format!("the runtime ended ({status})"),
        Err(error) => format!("the runtime was lost ({error})"),
    }
}
