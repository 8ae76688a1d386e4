//! Pods as local processes. They are not sandboxes: a worker can do whatever Tapline's user can.

mod binary;
mod builtin;
mod group;
mod launcher;
mod listener;
mod output;
mod pool;
mod port;
mod replicas;
mod runtime;
mod scratch;
#[cfg(test)]
mod tests;
mod waiters;
mod worker;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures_util::{future::BoxFuture, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    time::{Instant, timeout_at},
};

pub(crate) use self::builtin::{missing_interpreter, run_host};
use self::{
    launcher::{Launcher, Urgency},
    pool::Pool,
    replicas::ReplicaSet,
    runtime::{Recipe, Runtime},
    scratch::{Home, Scratch},
    worker::Worker,
};
use super::{Backend, Census, CountedPod, StartError, StartHooks, StartedPod};
use crate::{
    catalog::{Code, Environment, Function},
    contract::{FunctionRoute, Key, PodName},
    fetcher::{self, Fetcher, LoadError},
    telemetry::traces::step,
};

/// How many workers one start tries, when it finds that they died while they were generic.
const MAX_WORKERS_PER_START: u32 = 3;
/// A longer time limit is cut to this, so that adding it to the clock cannot overflow.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub(crate) struct ProcessBackend(Arc<Shared>);

struct Shared {
    /// Commands, by an environment's `name` or `namespace/name`.
    runtimes: BTreeMap<String, String>,
    shows_errors: bool,
    tokio: Handle,
    scratch: Scratch,
    fetcher: Fetcher,
    launcher: Arc<Launcher>,
    pools: Mutex<HashMap<Key, Pool>>,
    specialized: Mutex<HashMap<PodName, (Worker, CountedPod)>>,
    replicas: Mutex<HashMap<Key, ReplicaSet>>,
}

impl ProcessBackend {
    /// `runtimes` holds the `--runtime ENVIRONMENT=COMMAND` flags. Must be called inside tokio.
    pub fn new(runtimes: BTreeMap<String, String>) -> anyhow::Result<Self> {
        Self::build(runtimes, false)
    }

    /// As `new`, for a function's author: when a handler throws, the built-in hosts send the caller its traceback.
    pub fn showing_errors(runtimes: BTreeMap<String, String>) -> anyhow::Result<Self> {
        Self::build(runtimes, true)
    }

    fn build(runtimes: BTreeMap<String, String>, shows_errors: bool) -> anyhow::Result<Self> {
        for (environment, command) in &runtimes {
            ensure!(!command.trim().is_empty(), "--runtime {environment}= has no command");
        }
        let scratch = Scratch::new()?;
        builtin::write_hosts(scratch.path()).context("cannot write the built-in hosts")?;
        Ok(Self(Arc::new(Shared {
            runtimes,
            shows_errors,
            tokio: Handle::try_current()?,
            fetcher: Fetcher::new(scratch.path().to_owned()),
            launcher: Arc::new(Launcher::new(scratch.path().to_owned())),
            scratch,
            pools: Mutex::default(),
            specialized: Mutex::default(),
            replicas: Mutex::default(),
        })))
    }
}

impl Backend for ProcessBackend {
    fn set_environment(&self, environment: Arc<Environment>) {
        let key = environment.key.clone();
        let size = environment.pool_size;
        let mut pools = self.0.pools.lock();
        if let Some(pool) = pools.get(&key).filter(|pool| *pool.revision() == environment.revision) {
            pool.resize(size);
        } else if let Ok(recipe) = self.0.recipe(&environment) {
            pools.insert(key, Pool::new(recipe, size, self.0.launcher.clone(), &self.0.tokio));
        } else {
            pools.remove(&key);
        }
    }

    fn remove_environment(&self, key: &Key) {
        self.0.pools.lock().remove(key);
    }

    fn start(
        &self,
        function: Arc<FunctionRoute>,
        code: Code,
        hooks: StartHooks,
    ) -> BoxFuture<'static, Result<StartedPod, StartError>> {
        let shared = self.0.clone();
        Box::pin(async move {
            let worker = shared.specialize(&function, &code, &hooks).await?;
            Ok(shared.keep(worker, &function))
        })
    }

    fn retire(&self, pod: &PodName, grace: Duration) {
        if let Some((worker, _)) = self.0.specialized.lock().get(pod) {
            worker.stop(grace.min(LONGEST_WAIT));
        }
    }

    fn replicate(self: Arc<Self>, function: Arc<Function>) -> BoxStream<'static, Result<StartedPod, StartError>> {
        replicas::replicate(self.0.clone(), function)
    }

    fn scale(&self, function: &Key, is_awake: bool) {
        self.0.replicas.lock().get(function).map(|set| set.is_awake.send_replace(is_awake));
    }

    fn remove_replicas(&self, function: &Key) {
        self.0.replicas.lock().remove(function);
    }

    fn census(&self) -> BoxFuture<'static, Census> {
        let shared = self.0.clone();
        Box::pin(async move {
            let specialized = shared.specialized.lock();
            let staying = specialized.values().filter(|(worker, _)| worker.is_staying());
            Census { pods: staying.map(|(_, pod)| pod.clone()).collect(), ..Census::default() }
        })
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
    fn recipe(&self, environment: &Arc<Environment>) -> Result<Recipe, StartError> {
        let runtime = Runtime::of(environment, &self.runtimes)?;
        Ok(Recipe { runtime, environment: environment.clone(), shows_errors: self.shows_errors })
    }

    async fn specialize(
        &self,
        function: &FunctionRoute,
        code: &Code,
        hooks: &StartHooks,
    ) -> Result<Worker, StartError> {
        let recipe = self.recipe(&code.environment)?;
        let limit = function.limits.specialization_timeout.min(LONGEST_WAIT);
        let deadline = Instant::now() + limit;
        let late = |what: &str| format!("{what} within {}", humantime::format_duration(limit));
        let mut tried = 0;
        loop {
            // Files come first, so that a package which cannot be had costs no worker.
            let staged = timeout_at(deadline, step("fetch", self.stage(code)))
                .await
                .map_err(|_| StartError::Load(late("the package was not fetched")))??;
            let worker = timeout_at(deadline, step("claim pod", self.generic_worker(&recipe, function.meta.key())))
                .await
                .map_err(|_| {
                    StartError::NoPod(late(&format!("no runtime of environment {} listened", code.environment.key)))
                })??;
            (hooks.began)();
            tried += 1;
            let loaded = timeout_at(deadline, step("load", load(staged, &worker, function, code)))
                .await
                .map_err(|_| StartError::Load(late("the function did not load")))?;
            match loaded {
                Ok(()) => return Ok(worker),
                Err(StartError::NoPod(_)) if tried < MAX_WORKERS_PER_START => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn stage(&self, code: &Code) -> Result<Home, StartError> {
        let home = Home::create(self.scratch.path()).await?;
        self.fetcher.fetch(code, home).await.map_err(|error| StartError::Load(format!("{error:#}")))
    }

    async fn generic_worker(&self, recipe: &Recipe, function: &Key) -> Result<Worker, StartError> {
        let Environment { key, revision, .. } = &*recipe.environment;
        let pooled =
            self.pools.lock().get(key).filter(|pool| pool.revision() == revision).map(|pool| pool.take(function));
        if let Some(pooled) = pooled
            && let Ok(worker) = pooled.await
        {
            return worker;
        }
        // The environment changed or went away since this start began.
        self.launcher.launch(recipe, Urgency::Awaited).await
    }

    /// Holds on to the worker until it is gone.
    fn keep(self: Arc<Self>, worker: Worker, function: &FunctionRoute) -> StartedPod {
        let pod = replicas::started(&worker);
        let name = worker.name.clone();
        let gone = worker.gone();
        let shared = Arc::downgrade(&self);
        let function_timeout = function.limits.function_timeout;
        let function = function.meta.key().clone();
        let counted = CountedPod { name: name.clone(), function, function_timeout };
        self.specialized.lock().insert(name.clone(), (worker, counted));
        tokio::spawn(async move {
            gone.await;
            if let Some(shared) = shared.upgrade() {
                shared.specialized.lock().remove(&name);
            }
        });
        pod
    }
}

/// `NoPod` means that the worker was of no use before it saw the function.
async fn load(staged: Home, worker: &Worker, function: &FunctionRoute, code: &Code) -> Result<(), StartError> {
    staged.move_into(worker.folders.clone()).await?;
    // Before the call, since loading runs the function's own code.
    worker.output.attribute_to(function.meta.key().clone());
    match fetcher::load(worker.address, &worker.folders, &function.meta, code).await {
        Ok(()) => Ok(()),
        Err(error @ LoadError::Unreachable(_)) => Err(StartError::NoPod(error.to_string())),
        Err(error @ LoadError::Refused { .. }) => Err(StartError::Load(error.to_string())),
        Err(error @ LoadError::Unanswered(_)) => {
            let cause = worker.gone_soon().await.map(|cause| format!("{cause} while loading the function"));
            Err(StartError::Load(worker.output.explain(cause.unwrap_or_else(|| error.to_string()))))
        }
    }
}
