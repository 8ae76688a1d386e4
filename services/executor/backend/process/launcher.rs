//! Starts workers, a few at a time, and waits until each listens.

use std::{io, num::NonZeroUsize, path::PathBuf, pin::pin, time::Duration};

use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    port::Port,
    port_owner::{self, Owner},
    runtime::WorkerSpec,
    scratch::WorkerFolder,
    worker::Worker,
};
use crate::{catalog::Environment, contract::PodName, executor::backend::StartError, fair::FairSemaphore, supervisor};

/// A runtime that does not listen within this time is killed.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(120);
/// A launch that takes longer gives its permit back, so that a runtime which hangs does not block other environments.
const MAX_PERMIT_TIME: Duration = Duration::from_secs(2);
const MAX_PORTS_TRIED: usize = 5;
const PORT_TAKEN_MESSAGES: [&str; 3] = ["EADDRINUSE", "already in use", "Address in use"];
const SHORTEST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(100);
/// A pod's name starts with at most this many characters of its environment's name.
const MAX_NAME_PREFIX: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Priority {
    /// A function is waiting for this worker.
    Awaited,
    /// This worker only refills a pool.
    Spare,
}

pub(super) struct Launcher {
    scratch: PathBuf,
    /// Each priority has its own permits, so filling every pool at start-up delays no request.
    awaited_permits: FairSemaphore,
    spare_permits: FairSemaphore,
    workers: TaskTracker,
    shutdown: CancellationToken,
}

impl Launcher {
    /// `scratch` holds the built-in hosts, and gets the workers' folders.
    pub fn new(scratch: PathBuf) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self {
            scratch,
            awaited_permits: FairSemaphore::new((2 * cores).clamp(4, 32)),
            spare_permits: FairSemaphore::new((cores / 2).clamp(2, 8)),
            workers: TaskTracker::new(),
            shutdown: CancellationToken::new(),
        }
    }

    pub async fn launch(&self, spec: &WorkerSpec, priority: Priority) -> Result<Worker, StartError> {
        let permits = if priority == Priority::Awaited { &self.awaited_permits } else { &self.spare_permits };
        let limited = async {
            let permit = permits.acquire(&spec.environment.key.namespace).await;
            let mut launch = pin!(self.launch_on_any_port(spec));
            if let Ok(launched) = timeout(MAX_PERMIT_TIME, &mut launch).await {
                return launched;
            }
            drop(permit);
            launch.await
        };
        let launched = self.workers.track_future(self.shutdown.run_until_cancelled(limited)).await;
        launched.unwrap_or_else(|| Err(StartError::NoPod("the executor is stopping".into())))
    }

    /// Stops every worker that was ever launched, and waits for them.
    pub async fn shutdown(&self) {
        self.shutdown.cancel();
        self.workers.close();
        self.workers.wait().await;
    }

    /// Tries again if another program takes the port after it was picked and before the runtime can bind it.
    async fn launch_on_any_port(&self, spec: &WorkerSpec) -> Result<Worker, StartError> {
        let mut problem = String::new();
        for _ in 0..MAX_PORTS_TRIED {
            let worker = self.spawn(spec).await?;
            tokio::select! {
                biased;
                cause = worker.gone() => {
                    problem = worker.output.explain(format!("{cause} before it listened"));
                    // The port may have been held only briefly, so the runtime's output is the only evidence.
                    if !PORT_TAKEN_MESSAGES.iter().any(|message| problem.contains(message)) {
                        return Err(StartError::Load(problem));
                    }
                }
                is_own_listener = timeout(LISTEN_TIMEOUT, wait_for_listener(&worker)) => match is_own_listener {
                    Ok(true) => return Ok(worker),
                    Ok(false) => problem = "a process outside the runtime's process group listened".into(),
                    Err(_) => {
                        problem = format!("the runtime did not listen on PORT within {} s", LISTEN_TIMEOUT.as_secs());
                        return Err(StartError::Load(worker.output.explain(problem)));
                    }
                },
            }
        }
        Err(StartError::Load(format!("{MAX_PORTS_TRIED} values of PORT were tried; {problem}")))
    }

    async fn spawn(&self, spec: &WorkerSpec) -> Result<Worker, StartError> {
        let cannot_start = |error: io::Error| StartError::NoPod(format!("cannot start a worker: {error}"));
        let folder = WorkerFolder::create(&self.scratch).await?;
        let port = Port::reserve().map_err(cannot_start)?;
        let command = spec.command(&self.scratch, &folder, port.address().port()).await?;
        let name = pod_name(&spec.environment).map_err(cannot_start)?;
        let (worker, task) =
            Worker::spawn(name, command, folder, port, self.shutdown.clone()).await.map_err(cannot_start)?;
        supervisor::spawn("worker", self.workers.track_future(task));
        Ok(worker)
    }
}

/// Waits until the worker's port accepts a connection, and returns whether the listener is the worker's own.
async fn wait_for_listener(worker: &Worker) -> bool {
    loop {
        if TcpStream::connect(worker.address).await.is_ok() {
            match port_owner::find(worker.address.port(), &worker.groups).await {
                Owner::Worker => return true,
                Owner::Other => return false,
                // A runtime that could not bind would exit, so if it stays alive the listener is its own.
                Owner::Unknown if worker.gone_soon().await.is_none() => return true,
                Owner::Unknown => {}
            }
        }
        sleep((worker.spawned.elapsed() / 16).clamp(SHORTEST_POLL, LONGEST_POLL)).await;
    }
}

fn pod_name(environment: &Environment) -> io::Result<PodName> {
    let random: String = std::iter::repeat_with(|| fastrand::digit(36)).take(10).collect();
    PodName::new(format!("{:.MAX_NAME_PREFIX$}-{random}", environment.key.name)).map_err(io::Error::other)
}
