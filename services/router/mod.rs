//! The data plane: matches a request, takes a slot, and proxies. All that it knows comes from the executor.

mod access_log;
mod body;
mod budget;
mod caller;
mod capacity;
mod clock;
mod cors;
mod fallback;
mod function;
mod gate;
mod headers;
mod http1;
mod link;
mod matching;
mod metrics;
mod path;
mod pod;
mod proxy;
pub(crate) mod refusal;
mod request;
mod server;
pub(crate) mod slots;
mod sniff;
mod sync;
mod table;
mod trace;
mod tunnel;
mod upload;
mod validation;
mod version;
mod waiting;
mod witness;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use prometheus_client::registry::Registry;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::warn;

use self::{
    budget::Budget,
    capacity::Capacity,
    function::{Active, Function},
    link::Link,
    metrics::Traffic,
    slots::{Policy, Slots, TICK},
    table::Table,
};
pub(crate) use self::{
    fallback::Fallback,
    gate::{Account, Login, Signatures, Tokens},
    refusal::{Causes, ErrorStyle},
    server::Listeners,
    table::Entrance,
};
use crate::contract::{ExecutorUrl, FunctionRoute, Key, RouterId};

pub(crate) struct Options {
    pub executor: ExecutorUrl,
    /// `None` leaves it to each function's idle timeout.
    pub lease_keep: Option<Duration>,
    pub queue_timeout: Duration,
    pub drain_timeout: Duration,
    /// `None` leaves it to the limit on open files.
    pub max_connections: Option<u32>,
    pub max_buffered_bytes: usize,
    /// For a request's head, an idle connection, and a caller that takes nothing of its response.
    pub client_timeout: Duration,
    pub use_encoded_path: bool,
    /// For a streaming function that names none.
    pub stream_idle_timeout: Duration,
    pub fallback: Option<Fallback>,
    pub internal_fallback: Option<Fallback>,
    pub access: Access,
}

/// Who may call, and what callers are told.
pub(crate) struct Access {
    /// With it, the public port asks for a token.
    pub login: Option<Login>,
    /// Then the internal routes are served there alone.
    pub has_internal_port: bool,
    /// With them, the internal port asks for a signature.
    pub signatures: Option<Signatures>,
    pub is_logged: bool,
    pub errors: ErrorStyle,
    pub adds_security_headers: bool,
    pub version: String,
}

pub(crate) struct Router {
    id: RouterId,
    options: Options,
    capacity: Capacity,
    budget: Arc<Budget>,
    policy: Arc<Policy>,
    table: RwLock<Table>,
    active: Arc<Active>,
    traffic: Traffic,
    link: Mutex<Option<Arc<Link>>>,
    /// The executor has welcomed that link.
    is_connected: AtomicBool,
    /// Each request reads this, where the token below would take a lock.
    has_routes: AtomicBool,
    routes_came: CancellationToken,
    routes_changed: Notify,
    is_stopping: AtomicBool,
    is_leaving: AtomicBool,
}

impl Router {
    pub fn new(options: Options) -> anyhow::Result<Arc<Self>> {
        let Options { lease_keep, queue_timeout, .. } = options;
        Ok(Arc::new(Self {
            id: new_id()?,
            capacity: Capacity::new(options.max_connections),
            budget: Budget::new(options.max_buffered_bytes),
            options,
            policy: Arc::new(Policy { lease_keep, queue_timeout, last_ticket: AtomicU64::new(0) }),
            table: RwLock::default(),
            active: Arc::default(),
            traffic: Traffic::default(),
            link: Mutex::default(),
            is_connected: AtomicBool::new(false),
            has_routes: AtomicBool::new(false),
            routes_came: CancellationToken::new(),
            routes_changed: Notify::new(),
            is_stopping: AtomicBool::new(false),
            is_leaving: AtomicBool::new(false),
        }))
    }

    pub fn register_metrics(self: &Arc<Self>, registry: &mut Registry) {
        registry.register_collector(Box::new(metrics::Metrics(self.clone())));
    }

    /// Waits for the routes, and lists a way to each function.
    pub async fn entrances(&self) -> Vec<Entrance> {
        self.routes_came.cancelled().await;
        self.table.read().entrances()
    }

    /// Resolves once the routes have changed since the last call. Only one task may wait for it.
    pub async fn routes_changed(&self) {
        self.routes_changed.notified().await;
    }

    /// From now on each answer ends its connection. Closing an idle one instead could cross a request on its way.
    pub fn send_callers_elsewhere(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// Serves until `stop`, lets the requests in flight finish, and gives the leases back.
    pub async fn serve(self: &Arc<Self>, listeners: Listeners, stop: &CancellationToken) {
        let work = async {
            let connections = TaskTracker::new();
            self.accept(listeners, &connections, stop).await;
            if timeout(self.options.drain_timeout, self.drain(connections)).await.is_err() {
                warn!("cutting the requests that are still in flight");
            }
            self.leave().await;
        };
        tokio::select! {
            () = work => {}
            never = self.stay_linked() => match never {},
            never = self.keep_time() => match never {},
        }
    }

    async fn drain(&self, connections: TaskTracker) {
        connections.close();
        connections.wait().await;
        // Tunnels and abandoned requests have no connection any more, but they have a slot.
        while self.is_busy() {
            sleep(TICK).await;
        }
    }

    async fn keep_time(&self) -> Infallible {
        loop {
            sleep(TICK).await;
            self.active().iter().for_each(Function::tick);
        }
    }

    fn is_busy(&self) -> bool {
        self.options.fallback.iter().chain(&self.options.internal_fallback).any(Fallback::has_tunnels)
            || self.active().iter().any(|function| function.event(|slots, _| slots.is_busy()))
    }

    fn active(&self) -> Vec<Arc<Function>> {
        self.active.lock().values().cloned().collect()
    }

    /// Those that have been called, with the deleted ones that still hold a lease.
    fn functions(&self) -> Vec<Arc<Function>> {
        // A first call holds the read lock. So its function is either listed here, or made after the link last changed.
        let called: Vec<_> = self.table.write().called().cloned().collect();
        let all = called.into_iter().chain(self.active()).map(|function| (function.key.clone(), function));
        all.collect::<HashMap<_, _>>().into_values().collect()
    }

    fn function(&self, key: &Key) -> Option<Arc<Function>> {
        let called = self.table.read().functions.get(key).and_then(|listed| listed.function.get().cloned());
        called.or_else(|| self.active.lock().get(key).cloned())
    }

    fn new_function(&self, route: Arc<FunctionRoute>) -> Arc<Function> {
        let budget = Budget::new(self.budget.limit() / 2);
        let function = Function::new(route, self.policy.clone(), self.active.clone(), self.capacity.share(), budget);
        if let Some(link) = &*self.link.lock() {
            function.join(link);
            if self.is_connected.load(Relaxed) {
                function.event(Slots::welcomed);
            }
        }
        function
    }
}

/// The machine's name, which on Kubernetes is the pod's, and a part that differs after a restart.
fn new_id() -> anyhow::Result<RouterId> {
    let system = rustix::system::uname();
    let name = system.nodename().to_string_lossy().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    Ok(RouterId::new(format!("{name:.54}-{:08x}", fastrand::u32(..)))?)
}
