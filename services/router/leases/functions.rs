//! All functions that have been called through this router.
//!
//! Most functions of a large installation are never called through a given router, so a [`Function`] is made only at
//! its first call.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hashbrown::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{
    connection::ExecutorConnection,
    function::{ActiveFunctions, Function},
    slots::{Policy, Slots, TICK},
};
use crate::{
    contract::{Client, Error, FunctionConfig, Holding, Key},
    router::{budget::Budget, routes::Routes},
};

/// How long a request that needs the executor waits for one. Most fail-overs take less.
const EXECUTOR_WAIT: Duration = Duration::from_secs(15);

pub(crate) struct Functions {
    policy: Arc<Policy>,
    /// The most requests of one function, waiting or in flight.
    max_requests: usize,
    /// The most memory for the waiting requests of one function.
    max_buffered_bytes: usize,
    /// Those that are in the route table.
    called: RwLock<HashMap<Key, Arc<Function>>>,
    active: Arc<ActiveFunctions>,
    connection: Mutex<Option<Arc<ExecutorConnection>>>,
    /// Whether the executor has answered that connection's hello.
    is_connected: watch::Sender<bool>,
}

impl Functions {
    pub fn new(policy: Policy, max_requests: usize, max_buffered_bytes: usize) -> Self {
        Self {
            policy: Arc::new(policy),
            max_requests,
            max_buffered_bytes,
            called: RwLock::default(),
            active: Arc::default(),
            connection: Mutex::default(),
            is_connected: watch::Sender::default(),
        }
    }

    /// The function to call. `None` if it is not in the route table.
    pub fn get_or_create(&self, key: &Key, routes: &Routes) -> Option<Arc<Function>> {
        if let Some(function) = self.called.read().get(key) {
            return Some(function.clone());
        }
        // The table stays locked, so that the route cannot change before the new function can be told of it.
        let table = routes.table.read();
        let config = table.functions.get(key)?;
        Some(self.called.write().entry(key.clone()).or_insert_with(|| self.create(config.clone())).clone())
    }

    /// Runs with `called` locked. So a change of connection either lists the new function, or has already happened.
    fn create(&self, config: Arc<FunctionConfig>) -> Arc<Function> {
        let budget = Budget::new(self.max_buffered_bytes);
        let function = Function::new(config, self.policy.clone(), self.active.clone(), self.max_requests, budget);
        if let Some(connection) = &*self.connection.lock() {
            function.connect(connection);
            if self.is_connected() {
                function.update(Slots::welcomed);
            }
        }
        function
    }

    /// Also finds a deleted function that still holds a lease.
    pub(super) fn get(&self, key: &Key) -> Option<Arc<Function>> {
        let called = self.called.read().get(key).cloned();
        called.or_else(|| self.active.lock().get(key).cloned())
    }

    /// The route table must be locked for writing meanwhile.
    pub(super) fn set_config(&self, config: &Arc<FunctionConfig>) {
        // A deleted function of the same name is reused, because the executor must get one list of that name's leases.
        if let Some(function) = self.get(config.meta.key()) {
            function.set_config(config);
            self.called.write().insert(function.key.clone(), function);
        }
    }

    /// The route table must be locked for writing meanwhile.
    pub(super) fn remove(&self, key: &Key) {
        let function = self.called.write().remove(key);
        if let Some(function) = function {
            function.update(Slots::remove);
        }
    }

    pub fn called(&self) -> Vec<Arc<Function>> {
        self.called.read().values().cloned().collect()
    }

    pub(super) fn active(&self) -> Vec<Arc<Function>> {
        self.active.lock().values().cloned().collect()
    }

    fn all(&self) -> impl Iterator<Item = Arc<Function>> {
        let all = self.called().into_iter().chain(self.active());
        all.map(|function| (function.key.clone(), function)).collect::<HashMap<_, _>>().into_values()
    }

    pub fn is_busy(&self) -> bool {
        self.active().iter().any(|function| function.update(|slots, _| slots.is_busy()))
    }

    /// Times out waiting requests, and releases leases that have been idle for too long.
    pub async fn run_timers(&self) -> Infallible {
        loop {
            sleep(TICK).await;
            self.active().iter().for_each(Function::tick);
        }
    }

    pub fn is_connected(&self) -> bool {
        *self.is_connected.borrow()
    }

    pub async fn until_connected(&self) -> Arc<ExecutorConnection> {
        let mut changes = self.is_connected.subscribe();
        loop {
            if let Some(connection) = self.connection().filter(|_| self.is_connected()) {
                return connection;
            }
            let _ = changes.changed().await;
        }
    }

    /// Makes a call that is safe to repeat, and repeats it for the next leader if this one is lost.
    pub async fn call_executor<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let deadline = Instant::now() + EXECUTOR_WAIT;
        loop {
            let connection = timeout_at(deadline, self.until_connected()).await;
            let connection = connection.map_err(|_| Error::Unreachable("no executor came in time".into()))?;
            match call(connection.client.clone()).await {
                Err(Error::Unreachable(_) | Error::Standby(_)) if Instant::now() < deadline => sleep(TICK).await,
                result => return result,
            }
        }
    }

    pub(super) fn connection(&self) -> Option<Arc<ExecutorConnection>> {
        self.connection.lock().clone()
    }

    /// Gives every function the new connection, and returns the leases to list in its hello.
    pub(super) fn connect(&self, connection: &Arc<ExecutorConnection>) -> Vec<Holding> {
        *self.connection.lock() = Some(connection.clone());
        self.all().filter_map(|function| function.connect(connection)).collect()
    }

    /// The executor has answered the hello, so functions may ask it for leases.
    pub(super) fn welcomed(&self) {
        self.is_connected.send_replace(true);
        self.all().for_each(|function| function.update(Slots::welcomed));
    }

    pub(super) fn disconnect(&self) {
        self.is_connected.send_replace(false);
        let connection = self.connection.lock().take();
        if let Some(connection) = connection {
            connection.closed.cancel();
            self.all().for_each(|function| function.disconnect());
        }
    }
}
