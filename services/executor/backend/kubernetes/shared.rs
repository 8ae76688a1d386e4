//! What the back end's tasks share, and how they wait for one another.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use ring::hmac;
use tokio::{
    runtime::Handle,
    sync::{Notify, Semaphore, broadcast, watch},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Config,
    blueprint::Blueprint,
    format::Installation,
    state::{Space, State},
    template::Settings,
};
use crate::{
    catalog::{Environment, Workload},
    contract::{Namespace, RouterId},
    executor::backend::Crash,
    fetcher::Loader,
    supervisor,
};

/// Background calls in flight. A cold start's own calls don't queue behind them.
const MAX_BACKGROUND_CALLS: usize = 16;
/// Crashes that the executor has yet to hear of. One more drops the oldest.
const MAX_QUEUED_CRASHES: usize = 1024;
/// Those who wait on a namespace look again this often, since time alone changes some answers.
const RECHECK: Duration = Duration::from_millis(100);

pub(super) struct Shared {
    pub client: Client,
    pub installation: Installation,
    pub namespaces: Option<BTreeSet<Namespace>>,
    pub lazy_pools: bool,
    pub builder_accounts: bool,
    pub loader: Loader,
    pub seal_key: hmac::Key,
    /// Begins the id of every claim of this process.
    pub run_id: String,
    pub state: Mutex<State>,
    /// Wakes the keeper.
    pub chores: Notify,
    /// A watch has had its list, or was forbidden it.
    pub listed: Notify,
    /// The serials of the deletions of specialized pods that the API server has not confirmed.
    pub retiring: watch::Sender<BTreeSet<u64>>,
    /// Those that may be in the store.
    pub routers: Mutex<BTreeSet<RouterId>>,
    pub crashes: broadcast::Sender<Crash>,
    pub writes: TaskTracker,
    pub stop: CancellationToken,
    pub settings: Settings,
    serial: AtomicU64,
    background_calls: Semaphore,
    tokio: Handle,
}

impl Shared {
    pub fn new(client: Client, config: Config, key: &[u8]) -> anyhow::Result<Self> {
        let Installation { instance, home } = &config.installation;
        let loader = Loader::new(key, config.storage_secret)
            .with_context(|| format!("Secret {home}/{instance}-loader holds no usable key"))?
            .with_storage_in(config.storage_namespace);
        let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), b"tapline pod seal");
        Ok(Self {
            client,
            settings: Settings { loader_key: loader.public_key(), ..config.settings },
            installation: config.installation,
            namespaces: config.namespaces,
            lazy_pools: config.lazy_pools,
            builder_accounts: config.builder_accounts,
            loader,
            seal_key: hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref()),
            run_id: format!("{:016x}", fastrand::u64(..)),
            state: Mutex::default(),
            chores: Notify::new(),
            listed: Notify::new(),
            retiring: watch::Sender::default(),
            routers: Mutex::default(),
            crashes: broadcast::Sender::new(MAX_QUEUED_CRASHES),
            writes: TaskTracker::new(),
            stop: CancellationToken::new(),
            serial: AtomicU64::new(0),
            background_calls: Semaphore::new(MAX_BACKGROUND_CALLS),
            tokio: Handle::try_current()?,
        })
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &Namespace) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace.as_str())
    }

    pub fn blueprint(&self, environment: &Environment, workload: &Workload) -> Result<Arc<Blueprint>, String> {
        Blueprint::new(&self.installation, &self.settings, environment, workload).map(Arc::new)
    }

    pub fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    pub fn next_claim_id(&self) -> String {
        format!("{}-{}", self.run_id, self.next_serial())
    }

    /// Changes a namespace's state, and wakes the keeper and all who wait on that namespace.
    pub fn change<T>(&self, namespace: &Namespace, change: impl FnOnce(&mut Space) -> T) -> T {
        self.change_quietly(namespace, |space| {
            space.touch();
            change(space)
        })
    }

    /// Wakes only the keeper. For those who wait, who would otherwise wake one another without end.
    pub fn change_quietly<T>(&self, namespace: &Namespace, change: impl FnOnce(&mut Space) -> T) -> T {
        let mut state = self.state.lock();
        let space = state.space(namespace);
        space.is_dirty = true;
        self.chores.notify_one();
        change(space)
    }

    /// Resolves once the namespace has changed since this call, or soon in any case.
    pub fn changed(&self, namespace: &Namespace) -> impl Future<Output = ()> + use<> {
        let changed = self.state.lock().space(namespace).changed.clone().notified_owned();
        async move { timeout(RECHECK, changed).await.unwrap_or(()) }
    }

    pub async fn until<T>(&self, namespace: &Namespace, mut look: impl FnMut(&mut Space) -> Option<T>) -> T {
        loop {
            let changed = self.changed(namespace);
            if let Some(found) = look(self.state.lock().space(namespace)) {
                return found;
            }
            changed.await;
        }
    }

    /// Runs a task until the back end stops.
    pub fn run(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.stop.clone().run_until_cancelled_owned(task);
        self.tokio.spawn(supervisor::critical("Kubernetes back end", task));
    }

    /// Runs a task that a shutdown briefly waits for.
    pub fn write(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.run(self.writes.track_future(task));
    }

    pub async fn in_turn<T>(&self, call: impl Future<Output = T>) -> T {
        let _permit = self.background_calls.acquire().await;
        call.await
    }
}
