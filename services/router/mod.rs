//! The router: takes HTTP requests, leases a slot on a pod for each, and proxies it there.
//!
//! A request goes one way through these modules, and none of them imports an earlier one:
//!
//! 1. `listen` accepts connections, and reads requests with hyper.
//! 2. `stack` lists the tower layers in order. Start reading there.
//! 3. `layers` has one file for each concern, such as CORS or taking a lease.
//! 4. `upstream` sends the request to a pod, and streams the response back.
//! 5. `leases` holds the slots that the executor has granted, and keeps the session with it.
//!
//! An asynchronous call enters at `deliver`, which passes it to the inner layers of `stack`.
//! `routes` is the route table, which the executor fills, and `admission` counts requests against their limits. The
//! other modules are types that several of these share.

mod activity;
mod admission;
mod budget;
mod caller;
mod deliver;
mod error;
mod jwt;
mod layers;
mod leases;
mod listen;
mod message;
mod metrics;
mod options;
mod routes;
mod stack;
mod stats;
#[cfg(test)]
mod testing;
mod upstream;

use std::{convert::Infallible, sync::Arc, time::Duration};

use prometheus_client::registry::Registry;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::{
    admission::Admission,
    budget::Budget,
    deliver::Deliverer,
    leases::{ExecutorSession, Functions, slots::Policy},
    listen::{ConnectionLimit, Server},
    metrics::Metrics,
    stack::Stack,
    stats::RouterStats,
};
pub(crate) use self::{
    admission::{Limits, PerNamespace, TrustedProxies},
    jwt::Tokens,
    layers::{Account, Causes, ErrorStyle, Login, Signatures},
    listen::Listeners,
    options::{Access, Options},
    routes::{RouteSummary, internal_path},
    upstream::Fallback,
};
#[cfg(test)]
pub(crate) use self::{error::InvocationError, leases::slots};
use crate::contract::InvalidField;

const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Router {
    server: Arc<Server>,
    session: ExecutorSession,
    deliverer: Deliverer,
    stack: Stack,
}

impl Router {
    pub fn new(options: Options) -> Result<Arc<Self>, InvalidField> {
        let stats = Arc::<RouterStats>::default();
        let limit = ConnectionLimit::new(options.max_connections, stats.clone());
        let policy = Policy::new(options.lease_keep, options.queue_timeout);
        let stack = Stack {
            routes: Arc::default(),
            // One function gets half of the connections and of the buffer memory, so that it cannot starve the others.
            functions: Arc::new(Functions::new(policy, limit.max() / 2, options.max_buffered_bytes / 2)),
            connections: Arc::default(),
            admission: Admission::new(
                options.limits.clone(),
                options.trusted_proxies.clone(),
                limit.max(),
                stats.clone(),
            ),
            stats,
            budget: Budget::new(options.max_buffered_bytes),
            options: Arc::new(options),
        };
        let Stack { options, functions, routes, stats, .. } = stack.clone();
        let session = ExecutorSession::new(options.executor.clone(), functions, routes, stats)?;
        // Each needs a connection to a pod, so they too get half of the connections.
        let deliverer = Deliverer::new(stack.clone(), (limit.max() / 2).max(1));
        Ok(Arc::new(Self { server: Server::new(stack.clone(), limit), session, deliverer, stack }))
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        let Stack { routes, functions, stats, options, .. } = self.stack.clone();
        registry.register_collector(Box::new(Metrics { routes, functions, stats, tls: options.tls.clone() }));
    }

    /// Waits for the routes, and lists the URLs that reach each function.
    pub async fn summaries(&self) -> Vec<RouteSummary> {
        self.stack.routes.synced().await;
        self.stack.routes.table.read().summaries()
    }

    /// Resolves once the routes have changed since the last call. Only one task may wait for it.
    pub async fn routes_changed(&self) {
        self.stack.routes.changed().await;
    }

    /// From now on each response closes its connection, so that callers move to another router. So do the
    /// asynchronous calls that have not begun.
    pub fn disable_keep_alive(&self) {
        self.deliverer.stop();
        self.server.disable_keep_alive();
    }

    /// Serves until `stop`, lets the requests in flight finish, and releases the leases.
    pub async fn serve(&self, listeners: Listeners, stop: &CancellationToken) {
        let serve = async {
            self.server.accept(listeners, stop).await;
            self.deliverer.stop();
            if timeout(self.stack.options.drain_timeout, self.drain()).await.is_err() {
                warn!("cutting the requests that are still in flight");
            }
            self.session.close().await;
        };
        tokio::select! {
            () = serve => {}
            never = self.session.run() => match never {},
            never = self.deliverer.run() => match never {},
            never = self.stack.functions.run_timers() => match never {},
            never = self.stack.connections.close_idle_connections() => match never {},
            never = self.reload_certificate() => match never {},
        }
    }

    async fn reload_certificate(&self) -> Infallible {
        match &self.stack.options.tls {
            Some(tls) => tls.keep_current().await,
            None => std::future::pending().await,
        }
    }

    async fn drain(&self) {
        self.server.connections_closed().await;
        self.deliverer.finished().await;
        // A WebSocket, or a request whose caller has left, is still running although hyper is done with it.
        let fallbacks = || self.stack.options.fallback.iter().chain(&self.stack.options.internal_fallback);
        while self.stack.functions.is_busy() || fallbacks().any(Fallback::has_tunnels) {
            sleep(DRAIN_POLL_INTERVAL).await;
        }
    }
}
