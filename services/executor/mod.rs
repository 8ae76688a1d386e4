//! The executor service: it grants slots on pods to routers, and starts and retires those pods.
//!
//! The `ledger` makes every decision. The `driver` passes it events and carries out its commands on a `backend`.
//!
//! - A cold start: `api` receives an acquire, the ledger commands a start, `pod_lifecycle` runs it on the back end and
//!   reports the pod to the ledger, and the driver sends the resulting grant on the acquire's stream.
//! - A fail-over: `election` makes this executor the leader, and `failover` adopts the previous leader's pods.
//! - What operators see: `admin` lists the ledger, the `traffic` that routers report, the `history` and the `logs`.
//! - An alias that moves: `versions` records it, and `aliases` warms its new versions and then changes its route.

mod admin;
mod aliases;
mod api;
mod audit;
pub(crate) mod backend;
mod counters;
mod driver;
pub(crate) mod election;
mod events;
mod failover;
pub(crate) mod fission_api;
mod history;
pub(crate) mod ledger;
mod logs;
mod metrics;
mod own_pods;
mod pod_lifecycle;
pub(crate) mod policy;
mod provisioning;
mod queue;
mod records;
pub(crate) mod replay;
mod replicas;
mod route_watch;
#[cfg(test)]
mod tests;
mod trace;
mod traffic;
mod versions;
mod warming;

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures_util::StreamExt;
use prometheus_client::registry::Registry;
use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::versions::VersionChanges;
use self::{
    backend::Backend,
    driver::Driver,
    election::{Term, Watchdog},
    ledger::PodLimits,
    policy::PolicyDefaults,
};
use crate::{
    catalog::Change,
    contract::{Error, Namespace, server},
    queue::{Queue, Settings as QueueSettings},
    supervisor,
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const LAST_STORE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Executor {
    driver: Arc<Driver>,
    queue: Queue,
    watchdog: Option<Watchdog>,
    log_readers: Arc<Semaphore>,
    /// When the routers were last asked for their usage. It is locked until they have answered.
    usage_asked: Arc<tokio::sync::Mutex<Option<Instant>>>,
    trace_url: Option<Arc<str>>,
}

impl Executor {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self::with_driver(Driver::new(backend, None), None)
    }

    /// An elected executor, which stops when its term as leader is over.
    pub fn for_term(backend: Arc<dyn Backend>, term: Term, watchdog: Watchdog) -> Self {
        Self::with_driver(Driver::new(backend, Some(term)), Some(watchdog))
    }

    fn with_driver(driver: Arc<Driver>, watchdog: Option<Watchdog>) -> Self {
        let log_readers = Arc::new(Semaphore::new(logs::MAX_READERS));
        Self {
            queue: Queue::new(None, driver.clone()),
            driver,
            watchdog,
            log_readers,
            usage_asked: Arc::default(),
            trace_url: None,
        }
    }

    pub fn with_trace_url(self, url: Option<&str>) -> Self {
        Self { trace_url: url.map(Into::into), ..self }
    }

    /// Must be called before the executor runs.
    pub fn with_store(self, settings: Option<QueueSettings>) -> Self {
        Self { queue: Queue::new(settings, self.driver.clone()), ..self }
    }

    /// Must be called before the executor runs.
    pub fn with_pod_limits(self, limits: PodLimits) -> Self {
        self.driver.state.lock().ledger.set_pod_limits(limits);
        self
    }

    /// Must be called before the executor runs.
    pub fn with_policies(self, defaults: PolicyDefaults) -> Self {
        self.driver.state.lock().policy_defaults = defaults;
        self
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        let help = "Differences between the ledger and the real pods";
        self.driver.repairs.register(registry, "tapline_reconciler_repairs", help);
        registry.register_collector(Box::new(metrics::Metrics(self.driver.clone())));
        registry.register_collector(Box::new(self.queue.clone()));
    }

    /// Serves until the future is dropped.
    pub async fn serve(&self, listener: server::Listener, catalog: mpsc::Receiver<Vec<Change>>) -> anyhow::Result<()> {
        let executor = self.clone();
        let gate: server::Gate<Self> = Arc::new(move || Ok(executor.clone()));
        self.run(catalog, serve_grpc(listener, gate)).await
    }

    /// Fills the ledger from the catalog and the existing pods. Then runs `server` and the background loops.
    async fn run(
        &self,
        mut catalog: mpsc::Receiver<Vec<Change>>,
        server: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let driver = &self.driver;
        let (inherited, ()) = tokio::join!(driver.backend.inherit(), driver.restore_history());
        let inherited = inherited.context("cannot read what an earlier executor left")?;
        let stored_routers = inherited.routers.clone();
        // The first batch is the whole catalog. Serving before it would tell routers that every function is gone.
        let functions = catalog.recv().await.context("the catalog could not be read")?;
        driver.state.lock().ledger.expect_recovery();
        self.apply(functions).await;
        driver.adopt(inherited);
        driver.is_ready.send_replace(true);
        // It has a task of its own, so that a large batch of changes does not hold up commits.
        let _queue = AbortOnDropHandle::new(supervisor::spawn("queue", self.queue.clone().run()));
        let follow_catalog = async {
            while let Some(changes) = catalog.recv().await {
                self.apply(changes).await;
            }
            anyhow::bail!("the catalog stopped")
        };
        tokio::select! {
            result = server => result,
            result = follow_catalog => result,
            never = driver.run_timers() => match never {},
            never = driver.follow_windows() => match never {},
            never = driver.store_routers(stored_routers) => match never {},
            never = driver.audit(audit::INTERVAL) => match never {},
            never = driver.report_crashes() => match never {},
            never = driver.expire_traffic() => match never {},
            never = driver.keep_history_stored() => match never {},
            never = self.report_progress() => match never {},
            never = self.follow_term() => match never {},
        }
    }

    async fn apply(&self, changes: Vec<Change>) {
        self.driver.apply(changes.clone()).await;
        self.queue.apply(&changes);
    }

    /// Makes the ledger react when the term expires or is renewed, even if no other event comes.
    async fn follow_term(&self) -> Infallible {
        let Some(term) = &self.driver.term else { return std::future::pending().await };
        loop {
            term.expired().await;
            self.driver.update(|_, _| ());
            term.renewed().await;
            self.driver.update(|_, _| ());
        }
    }

    /// Tells the ledger of the routers in this namespace whose pods have ended.
    pub async fn watch_router_pods(&self, client: kube::Client, namespace: &Namespace) -> Infallible {
        let mut ended = own_pods::ended_routers(client, namespace);
        while let Some(pod) = ended.next().await {
            if self.driver.update(|state, _| state.ledger.router_pod_ended(&pod)) {
                tracing::info!(%pod, "a router's pod has ended");
            }
        }
        std::future::pending().await
    }

    /// Shows the election that this leader still works. It takes the ledger's lock and the back end's, so that the
    /// reports stop if either is stuck.
    async fn report_progress(&self) -> Infallible {
        let Some(watchdog) = &self.watchdog else { return std::future::pending().await };
        loop {
            // Waiting for the API server is no fault of this executor's while its Lease cannot be renewed either.
            let is_term_expired = self.driver.state.lock().ledger.is_term_expired();
            match self.driver.backend.waiting_for().filter(|_| !is_term_expired) {
                Some(what) => watchdog.set_waiting_for(what),
                None => watchdog.advance(),
            }
            tokio::time::sleep(PROGRESS_INTERVAL).await;
        }
    }

    /// Stops granting. Local workers end, while pods on Kubernetes are left for the next executor.
    pub async fn shutdown(&self) {
        self.driver.state.lock().stop();
        self.queue.stop();
        // If this fails, the next leader still finds the last changes by the times at which they were written.
        let store_history = timeout(LAST_STORE_TIMEOUT, self.driver.store_history());
        let _ = tokio::join!(self.driver.backend.shutdown(), store_history);
    }
}

async fn serve_grpc(listener: server::Listener, gate: server::Gate<Executor>) -> anyhow::Result<()> {
    let leader = gate.clone();
    server::serve(listener, gate.clone(), gate, Arc::new(move || Ok(leader()?.queue))).await
}

/// The answer to calls that the executor's shutdown cuts short.
fn stopping() -> Error {
    Error::Unreachable("the executor is stopping".to_owned())
}
