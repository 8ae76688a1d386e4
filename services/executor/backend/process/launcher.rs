//! Starts generic workers, a few at a time, and waits until each listens.

use std::{io, num::NonZeroUsize, path::PathBuf, pin::pin, time::Duration};

use tokio::{
    net::TcpStream,
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    listener::{self, Owner},
    port::Port,
    runtime::Recipe,
    scratch::Home,
    worker::Worker,
};
use crate::{catalog::Environment, contract::PodName, executor::backend::StartError, supervisor};

/// A runtime that does not listen by then is killed.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(120);
/// A slower start gives up its turn, so that a runtime which hangs does not hold up the other environments.
const LONGEST_TURN: Duration = Duration::from_secs(2);
const MAX_PORTS_TRIED: usize = 5;
const SHORTEST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(100);
/// How much of the environment's name begins a pod's.
const MAX_NAME_PREFIX: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Urgency {
    /// A function waits for it.
    Awaited,
    /// It only fills a pool.
    Spare,
}

pub(super) struct Launcher {
    scratch: PathBuf,
    /// Each urgency has its own queue, so filling every pool at start-up delays no request.
    awaited_turns: Semaphore,
    spare_turns: Semaphore,
    workers: TaskTracker,
    shutdown: CancellationToken,
}

enum Failure {
    /// Another program took the port between our picking and the runtime's binding.
    PortTaken(String),
    Other(StartError),
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        Self::Other(error)
    }
}

impl Launcher {
    /// `scratch` holds the built-in hosts, and gets the workers' folders.
    pub fn new(scratch: PathBuf) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self {
            scratch,
            awaited_turns: Semaphore::new((2 * cores).clamp(4, 32)),
            spare_turns: Semaphore::new((cores / 2).clamp(2, 8)),
            workers: TaskTracker::new(),
            shutdown: CancellationToken::new(),
        }
    }

    pub async fn launch(&self, recipe: &Recipe, urgency: Urgency) -> Result<Worker, StartError> {
        let turns = if urgency == Urgency::Awaited { &self.awaited_turns } else { &self.spare_turns };
        let in_turn = async {
            let turn = turns.acquire().await;
            let mut launch = pin!(self.launch_on_any_port(recipe));
            if let Ok(launched) = timeout(LONGEST_TURN, &mut launch).await {
                return launched;
            }
            drop(turn);
            launch.await
        };
        let launched = self.workers.track_future(self.shutdown.run_until_cancelled(in_turn)).await;
        launched.unwrap_or_else(|| Err(StartError::NoPod("the executor is stopping".into())))
    }

    /// Stops every worker that was ever launched, and waits for them.
    pub async fn shutdown(&self) {
        self.shutdown.cancel();
        self.workers.close();
        self.workers.wait().await;
    }

    async fn launch_on_any_port(&self, recipe: &Recipe) -> Result<Worker, StartError> {
        let mut last = String::new();
        for _ in 0..MAX_PORTS_TRIED {
            match self.launch_once(recipe).await {
                Ok(worker) => return Ok(worker),
                Err(Failure::PortTaken(problem)) => last = problem,
                Err(Failure::Other(error)) => return Err(error),
            }
        }
        Err(StartError::Load(format!("{MAX_PORTS_TRIED} values of PORT were tried; {last}")))
    }

    async fn launch_once(&self, recipe: &Recipe) -> Result<Worker, Failure> {
        let worker = self.spawn(recipe).await?;
        let ours = tokio::select! {
            biased;
            cause = worker.gone() => {
                let problem = worker.output.explain(format!("{cause} before it listened"));
                // The other program may have let go of the port again, so only the runtime's own words can tell.
                let taken = ["EADDRINUSE", "already in use", "Address in use"].iter().any(|word| problem.contains(word));
                return Err(if taken { Failure::PortTaken(problem) } else { StartError::Load(problem).into() });
            }
            ours = timeout(LISTEN_TIMEOUT, listens_itself(&worker)) => ours,
        };
        match ours {
            Ok(true) => Ok(worker),
            Ok(false) => Err(Failure::PortTaken("a process outside the runtime's process group listened".into())),
            Err(_) => {
                let problem = format!("the runtime did not listen on PORT within {} s", LISTEN_TIMEOUT.as_secs());
                Err(StartError::Load(worker.output.explain(problem)).into())
            }
        }
    }

    async fn spawn(&self, recipe: &Recipe) -> Result<Worker, StartError> {
        let unable = |error: io::Error| StartError::NoPod(format!("cannot start a worker: {error}"));
        let home = Home::create(&self.scratch).await?;
        let port = Port::reserve().map_err(unable)?;
        let command = recipe.command(&self.scratch, &home, port.address().port())?;
        let name = pod_name(&recipe.environment).map_err(unable)?;
        let (worker, task) = Worker::spawn(name, command, home, port, self.shutdown.clone()).await.map_err(unable)?;
        self.workers.spawn(supervisor::critical("worker", task));
        Ok(worker)
    }
}

/// Waits until the worker's port accepts a connection, and tells whether it was the worker that did.
async fn listens_itself(worker: &Worker) -> bool {
    loop {
        if TcpStream::connect(worker.address).await.is_ok() {
            match listener::owner(worker.address.port(), &worker.groups).await {
                Owner::Worker => return true,
                Owner::Stranger => return false,
                // A runtime that could not bind would end, so one that lives on is taken at its word.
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
