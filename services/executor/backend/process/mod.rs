//! The back end that runs each pod as a local process, called a worker.
//!
//! Workers are not sandboxes: a worker can do whatever Tapline's user can.

mod binary;
mod builds;
mod builtin;
mod debug;
mod go;
mod history;
mod launcher;
mod libraries;
mod logs;
mod originals;
mod output;
mod packages;
mod pool;
mod port;
mod port_owner;
mod replicas;
mod runtime;
mod scratch;
mod settings;
#[cfg(test)]
mod tests;
mod worker;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::{TryFutureExt, future::BoxFuture, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};
use tracing::info_span;

use self::{
    builds::Builds,
    debug::Debugger,
    launcher::{Launcher, Priority},
    logs::Logs,
    originals::Originals,
    pool::Pool,
    replicas::ReplicaSet,
    runtime::{Runtime, WorkerSpec},
    scratch::{Scratch, WorkerFolder},
    worker::Worker,
};
pub(crate) use self::{
    libraries::Libraries,
    packages::{Package, Packages},
    settings::{DebugSettings, Settings},
};
use super::{Backend, LogSource, RunningPod, RunningPods, StartError, StartHooks, StartResult, StartedPod};
use crate::{
    build::Artifact,
    catalog::{Change, Code, Environment, Function, Language},
    contract::{FunctionConfig, Key, LogBatch, PodName},
    fetcher::{self, Fetcher, LoadError},
    supervisor,
    telemetry::{logs::announce, traces::step},
};

/// How many workers one start may try, if those that it takes from the pool turn out to be dead.
const MAX_WORKERS_PER_START: u32 = 3;
/// A longer time limit is cut to this, so that adding it to the clock cannot overflow.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// `tapline host`: makes this process a generic runtime, set up by `PORT`, `TAPLINE_HOST_ADDRESS` and `USERFUNCVOL`.
pub(crate) async fn run_host(language: Language) -> anyhow::Result<()> {
    if language == Language::Binary { binary::run().await } else { builtin::exec(language).await }
}

pub(crate) struct ProcessBackend(Arc<Shared>);

struct Shared {
    settings: Arc<Settings>,
    scratch: Scratch,
    fetcher: Fetcher,
    builds: Builds,
    launcher: Arc<Launcher>,
    pools: Mutex<HashMap<Key, Pool>>,
    specialized: Mutex<HashMap<PodName, (Worker, RunningPod)>>,
    replicas: Mutex<HashMap<Key, ReplicaSet>>,
    logs: Arc<Logs>,
}

impl ProcessBackend {
    /// Must be called inside tokio.
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        let settings = Arc::new(settings);
        let scratch = Scratch::new()?;
        builtin::write_hosts(&scratch.path).context("cannot write the built-in hosts")?;
        Ok(Self(Arc::new(Shared {
            builds: Builds::new(settings.clone(), scratch.path.clone()),
            fetcher: Fetcher::new(scratch.path.clone()).with_docker_logins(settings.insecure_registries.clone()),
            settings,
            launcher: Arc::new(Launcher::new(scratch.path.clone())),
            scratch,
            pools: Mutex::default(),
            specialized: Mutex::default(),
            replicas: Mutex::default(),
            logs: Arc::default(),
        })))
    }

    /// Builds the sources of the catalog's functions, and returns its changes for the executor.
    pub fn build_updates(&self, catalog: mpsc::Receiver<Vec<Change>>) -> mpsc::Receiver<Vec<Change>> {
        let (sender, built) = mpsc::channel(1);
        let shared = self.0.clone();
        supervisor::spawn("builds", async move { shared.builds.hold_updates(catalog, sender).await });
        built
    }
}

impl Backend for ProcessBackend {
    fn set_environment(&self, environment: Arc<Environment>) {
        let key = environment.key.clone();
        let mut pools = self.0.pools.lock();
        if let Some(pool) = pools.get(&key).filter(|pool| pool.revision == environment.revision) {
            pool.resize(environment.pool_size);
        } else if let Ok(spec) = self.0.worker_spec(&environment) {
            pools.insert(key, Pool::new(spec, environment.pool_size, self.0.launcher.clone()));
        } else {
            pools.remove(&key);
        }
    }

    fn remove_environment(&self, key: &Key) {
        self.0.pools.lock().remove(key);
    }

    fn start(&self, function: Arc<FunctionConfig>, code: Code, hooks: StartHooks) -> BoxFuture<'static, StartResult> {
        let shared = self.0.clone();
        Box::pin(async move {
            let worker = shared.specialize(&function, &code, &hooks).await?;
            Ok(shared.track(worker, &function))
        })
    }

    fn retire(&self, pod: &PodName, grace: Duration) {
        if let Some((worker, _)) = self.0.specialized.lock().get(pod) {
            worker.stop(grace.min(LONGEST_WAIT));
        }
    }

    fn replicate(self: Arc<Self>, function: Arc<Function>) -> BoxStream<'static, StartResult> {
        replicas::replicate(self.0.clone(), function)
    }

    fn scale(&self, function: &Key, is_awake: bool) {
        self.0.replicas.lock().get(function).map(|set| set.is_awake.send_replace(is_awake));
    }

    fn remove_replicas(&self, function: &Key) {
        self.0.replicas.lock().remove(function);
    }

    fn running_pods(&self) -> BoxFuture<'static, RunningPods> {
        let shared = self.0.clone();
        Box::pin(async move {
            let specialized = shared.specialized.lock();
            let running = specialized.values().filter(|(worker, _)| worker.is_running());
            RunningPods { pods: running.map(|(_, pod)| pod.clone()).collect(), ..RunningPods::default() }
        })
    }

    fn read_history(&self) -> BoxFuture<'static, anyhow::Result<Option<Vec<u8>>>> {
        Box::pin(history::read(self.0.settings.history.clone()))
    }

    fn store_history(&self, history: Vec<u8>) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(history::store(self.0.settings.history.clone(), history))
    }

    fn logs(&self, source: LogSource) -> BoxStream<'static, LogBatch> {
        self.0.logs.clone().read(source)
    }

    fn shutdown(&self) -> BoxFuture<'static, ()> {
        let shared = self.0.clone();
        Box::pin(async move {
            shared.pools.lock().clear();
            shared.launcher.shutdown().await;
            shared.scratch.remove().await;
        })
    }
}

impl Shared {
    fn worker_spec(&self, environment: &Arc<Environment>) -> Result<WorkerSpec, StartError> {
        let runtime = Runtime::of(environment, &self.settings.runtimes)?;
        Ok(WorkerSpec {
            runtime,
            environment: environment.clone(),
            settings: self.settings.clone(),
            variables: None,
            debugger: None,
        })
    }

    async fn specialize(
        &self,
        function: &FunctionConfig,
        code: &Code,
        hooks: &StartHooks,
    ) -> Result<Worker, StartError> {
        let mut spec = self.worker_spec(&code.environment)?;
        spec.variables = code.variables.clone();
        let limit = function.limits.specialization_timeout.min(LONGEST_WAIT);
        let deadline = Instant::now() + limit;
        let timed_out = |what: &str| format!("{what} within {}", humantime::format_duration(limit));
        let no_runtime = format!("no runtime of environment {} listened", code.environment.key);
        let artifact = match self.builds.get(code) {
            Some(build) => {
                let built = timeout_at(deadline, step(info_span!("build"), build.map_err(StartError::Load))).await;
                Some(built.map_err(|_| StartError::Load(timed_out("the package was not built")))??)
            }
            None => None,
        };
        if let Some(debug) = self.settings.debug.as_ref().filter(|debug| debug.function == *function.meta.key()) {
            spec.debugger = Some(Debugger::new(debug, spec.runtime.language(), code, artifact.as_deref()));
            // The worker from before a save holds the debugger's port, and may stand at a breakpoint for ever.
            let specialized = self.specialized.lock();
            let earlier = specialized.values().filter(|(_, pod)| pod.function == debug.function);
            earlier.for_each(|(worker, _)| worker.stop(Duration::ZERO));
        }
        let mut tried = 0;
        loop {
            // Fetch first, so that a package which cannot be fetched does not use up a worker.
            let staged = timeout_at(deadline, step(info_span!("fetch"), self.stage(code, artifact.as_deref())))
                .await
                .map_err(|_| StartError::Load(timed_out("the package was not fetched")))??;
            let worker = timeout_at(
                deadline,
                step(info_span!("claim pod"), self.take_worker(&spec, function.meta.key(), hooks)),
            )
            .await
            .map_err(|_| StartError::NoPod(timed_out(&no_runtime)))??;
            tried += 1;
            let loaded = timeout_at(
                deadline,
                step(info_span!("load"), load(staged, &worker, &spec, function, code, &self.logs)),
            )
            .await
            .map_err(|_| StartError::Load(timed_out("the function did not load")))?;
            match loaded {
                Ok(()) => return Ok(worker.using(artifact)),
                Err(StartError::NoPod(_)) if tried < MAX_WORKERS_PER_START => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn stage(&self, code: &Code, artifact: Option<&Artifact>) -> Result<WorkerFolder, StartError> {
        let folder = WorkerFolder::create(&self.scratch.path).await?;
        let code = Code { archive: artifact.map_or_else(|| code.archive.clone(), Artifact::code), ..code.clone() };
        let folder = self.fetcher.fetch(&code, folder).await.map_err(|error| StartError::Load(format!("{error:#}")))?;
        let linked = artifact.map_or(Ok(()), |it| it.link_dependencies(&folder.folders.target(&code.environment)));
        linked.map_err(|error| StartError::NoPod(format!("cannot link the package's dependencies: {error}")))?;
        Ok(folder)
    }

    async fn take_worker(&self, spec: &WorkerSpec, function: &Key, hooks: &StartHooks) -> Result<Worker, StartError> {
        let Environment { key, revision, .. } = &*spec.environment;
        let fits = |pool: &&Pool| pool.revision == *revision && spec.is_generic();
        let pooled = self.pools.lock().get(key).filter(fits).map(|pool| pool.take(function));
        if let Some(pooled) = pooled
            && let Ok(worker) = pooled.await
        {
            return worker.inspect(|_| (hooks.on_pod_taken)());
        }
        // The function needs a worker of its own, or the environment changed or went away since this start began.
        (hooks.on_pod_taken)();
        self.launcher.launch(spec, Priority::Awaited).await
    }

    /// Records a specialized worker, and forgets it again when its process has ended.
    fn track(self: Arc<Self>, worker: Worker, function: &FunctionConfig) -> StartedPod {
        let pod = worker.to_started();
        let name = worker.name.clone();
        let gone = worker.gone();
        let shared = Arc::downgrade(&self);
        let function_timeout = function.limits.function_timeout;
        let function = function.meta.key().clone();
        let counted = RunningPod { name: name.clone(), function, function_timeout };
        self.specialized.lock().insert(name.clone(), (worker, counted));
        supervisor::spawn("worker watch", async move {
            gone.await;
            if let Some(shared) = shared.upgrade() {
                shared.specialized.lock().remove(&name);
            }
        });
        pod
    }
}

/// Loads the function into the worker. `NoPod` means that the worker failed before it saw the function.
async fn load(
    staged: WorkerFolder,
    worker: &Worker,
    spec: &WorkerSpec,
    function: &FunctionConfig,
    code: &Code,
    logs: &Arc<Logs>,
) -> Result<(), StartError> {
    staged.move_into(worker.folders.clone()).await?;
    let copy = worker.folders.target(&code.environment);
    let originals = Originals::of(&code.archive, &copy);
    let cannot_write = |error| StartError::NoPod(format!("cannot prepare a worker's folder: {error}"));
    originals.write(&worker.folders).await.map_err(cannot_write)?;
    // This comes before the call, since loading runs the function's own code, which may print.
    worker.output.attribute_to(function.meta.key().clone(), originals, logs.clone());
    let loaded = match spec.debugger.as_ref().and_then(|debugger| debugger.real_path.as_deref()) {
        Some(path) => fetcher::load_from(worker.address, Some(path), &function.meta, code).await,
        None => fetcher::load(worker.address, &worker.folders, &function.meta, code).await,
    };
    match loaded {
        Ok(()) => {
            spec.debugger.iter().for_each(|it| announce(&it.instructions(function.meta.key(), &copy)));
            Ok(())
        }
        Err(error @ LoadError::Unreachable(_)) => Err(StartError::NoPod(error.to_string())),
        Err(error @ LoadError::Refused { .. }) => {
            Err(StartError::Load(worker.output.with_original_paths(error.to_string())))
        }
        Err(error @ LoadError::Unanswered(_)) => {
            let cause = worker.gone_soon().await.map(|cause| format!("{cause} while loading the function"));
            Err(StartError::Load(worker.output.explain(cause.unwrap_or_else(|| error.to_string()))))
        }
    }
}
