//! Accepts callers' connections, and serves each with hyper and the [`Stack`].

mod arrivals;
mod backoff;
mod connection;
mod eviction;
mod handshake;
mod limit;
mod scanner;
mod socket;
mod tcp;
mod trailers;

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures_util::future::Abortable;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub(super) use self::limit::ConnectionLimit;
use self::{arrivals::Arrivals, backoff::Backoff, limit::Room, tcp::Tcp};
use super::{
    caller::{Caller, Peer, Port},
    stack::Stack,
    upstream::enable_tcp_keepalive,
};

pub(crate) struct Listeners {
    pub public: TcpListener,
    pub internal: Option<TcpListener>,
}

pub(super) struct Server {
    stack: Stack,
    limit: ConnectionLimit,
    backoff: Backoff,
    is_keep_alive_disabled: AtomicBool,
    connections: TaskTracker,
}

impl Server {
    pub fn new(stack: Stack, limit: ConnectionLimit) -> Arc<Self> {
        let is_keep_alive_disabled = AtomicBool::new(false);
        Arc::new(Self {
            stack,
            limit,
            backoff: Backoff::new(),
            is_keep_alive_disabled,
            connections: TaskTracker::new(),
        })
    }

    /// Starts a task for each connection until `stop`, which also makes those tasks end after their current request.
    pub async fn accept(self: &Arc<Self>, listeners: Listeners, stop: &CancellationToken) {
        let accept_on = async |listener: Option<TcpListener>, port| {
            let Some(listener) = listener else { return };
            enable_tcp_keepalive(&listener);
            let mut arrivals = Arrivals::new(listener);
            while let Some((socket, ip)) = stop.run_until_cancelled(arrivals.next(&self.limit, &self.stack.stats)).await
            {
                if let Some(room) = self.limit.make_room().await {
                    self.spawn(socket, ip, port, room, stop);
                }
            }
        };
        tokio::join!(accept_on(Some(listeners.public), Port::Public), accept_on(listeners.internal, Port::Internal));
    }

    fn spawn(self: &Arc<Self>, socket: TcpStream, ip: IpAddr, port: Port, room: Room, stop: &CancellationToken) {
        let options = &self.stack.options;
        let (reader, writer) = socket.into_split();
        let peer = Peer { ip, is_trusted_proxy: options.trusted_proxies.contains(ip) };
        let has_tls = port == Port::Public && options.tls.is_some();
        let caller = Arc::new(Caller::new(writer, peer, port, has_tls, self.limit.new_activity()));
        let is_over_limit = room.is_over_limit;
        let (registration, eviction) = self.limit.register(room, &caller);
        let tcp = Tcp::new(caller, reader, registration, options.client_timeout);
        if is_over_limit {
            self.connections.spawn(connection::serve_over_limit(self.clone(), tcp));
        } else {
            self.connections.spawn(Abortable::new(connection::serve(self.clone(), tcp, stop.clone()), eviction));
        }
    }

    pub async fn connections_closed(&self) {
        self.connections.close();
        self.connections.wait().await;
    }

    /// Idle connections are left open, because closing one could race with a request that is already on its way.
    pub fn disable_keep_alive(&self) {
        self.is_keep_alive_disabled.store(true, Relaxed);
    }

    /// The last connections are never tied up in this way, since new callers need them to come free quickly.
    fn delays_refusal(&self) -> bool {
        self.backoff.is_due() && self.limit.available() > self.limit.max() / 8
    }

    fn allows_keep_alive(&self, is_from_flood: bool) -> bool {
        !self.is_keep_alive_disabled.load(Relaxed) && self.limit.allows_keep_alive(is_from_flood)
    }
}
