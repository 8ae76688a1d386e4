//! The state and settings that all of the back end's tasks use, and the means to wait for that state to change.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Context as _;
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
    state::{NamespaceState, State},
};
use crate::{
    contract::{Namespace, RouterId},
    executor::backend::Crash,
    fair::FairSemaphore,
    fetcher::Loader,
    supervisor,
};

/// How many background calls may be in flight. A cold start's own calls do not queue behind them.
const MAX_BACKGROUND_CALLS: usize = 16;
/// The same for the calls that a cold start waits for. The API server would refuse many more from one account.
const MAX_START_CALLS: usize = 64;
/// The same for the lists with which watches begin. A fixed list of namespaces has several for each.
const MAX_LISTS: usize = 8;
/// How many crashes may wait for the executor to read them. One more drops the oldest.
const MAX_QUEUED_CRASHES: usize = 1024;
/// Tasks that wait for a namespace to change also wake this often, since some conditions depend on the time.
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Derives the signing key from the loader's key. Changing it would make every running pod unfit for adoption.
const SIGNING_KEY_LABEL: &[u8] = b"tapline pod seal";

pub(super) struct Context {
    pub client: Client,
    pub config: Config,
    pub loader: Loader,
    /// Signs the annotation that marks a pod as loaded.
    pub signing_key: hmac::Key,
    /// The prefix of the id of every claim that this back end makes.
    pub claim_prefix: String,
    pub state: Mutex<State>,
    /// Wakes the reconciler or, before that has started, the task that waits for the first lists.
    pub state_changed: Notify,
    /// The serials of the deletions of specialized pods that the API server has not confirmed yet.
    pub pending_deletions: watch::Sender<BTreeSet<u64>>,
    /// The routers that the stored ConfigMap may name.
    pub possibly_stored_routers: Mutex<BTreeSet<RouterId>>,
    pub crashes: broadcast::Sender<Crash>,
    pub writes: TaskTracker,
    pub stop: CancellationToken,
    pub lists: Arc<Semaphore>,
    pub start_calls: FairSemaphore,
    serial: AtomicU64,
    background_calls: FairSemaphore,
    runtime: Handle,
}

impl Context {
    pub fn new(client: Client, mut config: Config, key: &[u8]) -> anyhow::Result<Self> {
        let installation = &config.installation;
        let secret = format!("Secret {}/{}-loader", installation.namespace, installation.instance);
        let loader = Loader::new(key, config.storage_secret.take())
            .with_context(|| format!("{secret} holds no usable key"))?
            .with_storage_in(config.storage_namespace.clone())
            .with_insecure_registries(config.insecure_registries.clone());
        config.settings.loader_key = loader.public_key();
        let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), SIGNING_KEY_LABEL);
        Ok(Self {
            client,
            config,
            loader,
            signing_key: hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref()),
            claim_prefix: format!("{:016x}", fastrand::u64(..)),
            state: Mutex::default(),
            state_changed: Notify::new(),
            pending_deletions: watch::Sender::default(),
            possibly_stored_routers: Mutex::default(),
            crashes: broadcast::Sender::new(MAX_QUEUED_CRASHES),
            writes: TaskTracker::new(),
            stop: CancellationToken::new(),
            serial: AtomicU64::new(0),
            lists: Arc::new(Semaphore::new(MAX_LISTS)),
            start_calls: FairSemaphore::new(MAX_START_CALLS),
            background_calls: FairSemaphore::new(MAX_BACKGROUND_CALLS),
            runtime: Handle::try_current()?,
        })
    }

    /// The API of a kind in one namespace or, given `None`, in all.
    pub fn api<'a, K>(&self, namespace: impl Into<Option<&'a Namespace>>) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        match namespace.into() {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace.as_str()),
            None => Api::all(self.client.clone()),
        }
    }

    /// The namespaces to list and watch. A single `None` stands for all.
    pub fn scopes(&self) -> Vec<Option<Namespace>> {
        self.config.namespaces.as_ref().map_or(vec![None], |all| all.iter().cloned().map(Some).collect())
    }

    pub fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    /// Changes a namespace's state, and wakes the reconciler and every task that waits on that namespace.
    pub fn update<T>(&self, namespace: &Namespace, update: impl FnOnce(&mut NamespaceState) -> T) -> T {
        self.update_quietly(namespace, |state| {
            state.mark_changed();
            update(state)
        })
    }

    /// Like `update`, but wakes only the reconciler. Waiting tasks use it, or they would wake one another for ever.
    pub fn update_quietly<T>(&self, namespace: &Namespace, update: impl FnOnce(&mut NamespaceState) -> T) -> T {
        let mut state = self.state.lock();
        let state = state.namespace(namespace);
        state.is_dirty = true;
        self.state_changed.notify_one();
        update(state)
    }

    /// Resolves once the namespace has changed since this call, or after `RECHECK_INTERVAL`.
    pub fn changed(&self, namespace: &Namespace) -> impl Future<Output = ()> + use<> {
        let changed = self.state.lock().namespace(namespace).changed.clone().notified_owned();
        async move { timeout(RECHECK_INTERVAL, changed).await.unwrap_or(()) }
    }

    /// Calls `check` on each change to the namespace, until it returns something.
    pub async fn wait_for<T>(
        &self,
        namespace: &Namespace,
        mut check: impl FnMut(&mut NamespaceState) -> Option<T>,
    ) -> T {
        loop {
            let changed = self.changed(namespace);
            if let Some(found) = check(self.state.lock().namespace(namespace)) {
                return found;
            }
            changed.await;
        }
    }

    /// Runs a task until the back end stops.
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        let _runtime = self.runtime.enter();
        supervisor::spawn("Kubernetes back end", self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Runs a task that a shutdown briefly waits for.
    pub fn spawn_write(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(self.writes.track_future(task));
    }

    /// Runs a background call once fewer than `MAX_BACKGROUND_CALLS` are in flight. Namespaces take turns.
    pub fn throttled<F: Future>(&self, namespace: &Namespace, call: F) -> impl Future<Output = F::Output> {
        // Each future that wraps the call would hold a copy of it, and thousands of them may be waiting.
        self.background_calls.run(namespace, Box::pin(call))
    }
}
