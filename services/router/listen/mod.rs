//! Accepts callers' connections, and serves each with hyper and the [`Stack`].

mod connection;
mod limit;
mod scanner;
mod socket;
mod trailers;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub(super) use self::limit::ConnectionLimit;
use self::{limit::Admission, socket::CallerSocket};
use super::{caller::Port, stack::Stack, upstream::enable_tcp_keepalive};
use crate::net::accept;

pub(crate) struct Listeners {
    pub public: TcpListener,
    pub internal: Option<TcpListener>,
}

pub(super) struct Server {
    stack: Stack,
    limit: ConnectionLimit,
    is_keep_alive_disabled: AtomicBool,
    connections: TaskTracker,
}

impl Server {
    pub fn new(stack: Stack, limit: ConnectionLimit) -> Arc<Self> {
        let is_keep_alive_disabled = AtomicBool::new(false);
        Arc::new(Self { stack, limit, is_keep_alive_disabled, connections: TaskTracker::new() })
    }

    /// Starts a task for each connection until `stop`, which also makes those tasks end after their current request.
    pub async fn accept(self: &Arc<Self>, listeners: Listeners, stop: &CancellationToken) {
        let accept_on = async |listener: Option<TcpListener>, port| {
            let Some(listener) = listener else { return };
            enable_tcp_keepalive(&listener);
            while let Some((socket, peer)) = stop.run_until_cancelled(accept(&listener)).await {
                let socket = |permit| {
                    CallerSocket::new(
                        socket,
                        peer.ip(),
                        port,
                        permit,
                        &self.stack.budget,
                        self.stack.options.client_timeout,
                    )
                };
                match self.limit.admit().await {
                    Some(Admission::Served(permit, new)) => {
                        self.connections.spawn(connection::serve(self.clone(), socket(permit), new, stop.clone()));
                    }
                    Some(Admission::OverLimit(permit)) => {
                        self.connections.spawn(connection::serve_over_limit(self.clone(), socket(permit)));
                    }
                    None => {}
                }
            }
        };
        tokio::join!(accept_on(Some(listeners.public), Port::Public), accept_on(listeners.internal, Port::Internal));
    }

    pub async fn connections_closed(&self) {
        self.connections.close();
        self.connections.wait().await;
    }

    /// Idle connections are left open, because closing one could race with a request that is already on its way.
    pub fn disable_keep_alive(&self) {
        self.is_keep_alive_disabled.store(true, Relaxed);
    }

    fn allows_keep_alive(&self) -> bool {
        !self.is_keep_alive_disabled.load(Relaxed) && !self.limit.is_nearly_reached()
    }
}
