//! Accepts connections on the gRPC port, does their TLS handshakes, and limits their number.

use std::{
    collections::VecDeque,
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{Stream, stream};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tracing::{debug, warn};

use super::{
    connection::{Connection, Peer, Socket},
    stream_limit::DEFAULT_MAX_CLIENT_LEASES,
};
use crate::contract::{
    client::redial,
    tls::{Acceptor, Role},
};

const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(5);
/// This matches the longest that a router waits, so that a slow handshake can finish.
const HANDSHAKE_TIMEOUT: Duration = redial::LONGEST_TIMEOUT;
/// A handshake beyond this number aborts the oldest, so that silent clients cannot lock a router out.
const MAX_HANDSHAKES: usize = 256;
/// Each router needs one. A connection beyond this number is refused, since closing an older one would end its leases.
const MAX_CONNECTIONS: usize = 1024;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

/// Accepts the next connection, on any of Tapline's ports. After an error, such as having no file descriptor left, it
/// pauses and tries again.
pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                // This fails only on a connection that is already closed.
                let _ = socket.set_nodelay(true);
                // A dual-stack listener sees an IPv4 peer as `::ffff:a.b.c.d`.
                return (socket, SocketAddr::new(peer.ip().to_canonical(), peer.port()));
            }
            Err(error) => warn!("cannot accept a connection: {error}"),
        }
        sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
    }
}

type Handshake = io::Result<(TlsStream<TcpStream>, Role)>;

pub(crate) struct Listener {
    /// The most `Lease` streams from one IP address.
    pub max_client_leases: u32,
    socket: TcpListener,
    tls: Option<Acceptor>,
    handshakes: JoinSet<(SocketAddr, Handshake)>,
    oldest_first: VecDeque<AbortHandle>,
    permits: Arc<Semaphore>,
    last_warning: Option<Instant>,
}

impl Listener {
    pub fn new(socket: TcpListener, tls: Option<Acceptor>) -> Self {
        Self {
            max_client_leases: DEFAULT_MAX_CLIENT_LEASES,
            socket,
            tls,
            handshakes: JoinSet::new(),
            oldest_first: VecDeque::new(),
            permits: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            last_warning: None,
        }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub(super) fn connections(self) -> impl Stream<Item = io::Result<Connection>> {
        stream::unfold(self, |mut listener| async move { Some((Ok(listener.next().await), listener)) })
    }

    async fn next(&mut self) -> Connection {
        loop {
            let (socket, peer) = self.next_socket().await;
            match self.permits.clone().try_acquire_owned() {
                Ok(permit) => return Connection::new(socket, peer, permit),
                Err(_) if self.may_warn() => {
                    warn!(%peer, "refusing gRPC connections: there are {MAX_CONNECTIONS} already")
                }
                Err(_) => {}
            }
        }
    }

    async fn next_socket(&mut self) -> (Socket, Peer) {
        loop {
            tokio::select! {
                (socket, address) = accept(&self.socket) => match self.tls.clone() {
                    Some(tls) => self.start_handshake(tls, socket, address),
                    None => return (Either::Left(socket), Peer { address, role: None }),
                },
                Some(ended) = self.handshakes.join_next() => match ended {
                    Ok((address, Ok((stream, role)))) => {
                        return (Either::Right(stream), Peer { address, role: Some(role) });
                    }
                    Ok((address, Err(error))) => self.report(address, &error),
                    Err(_) => debug!("ended a handshake to make room for another"),
                },
            }
        }
    }

    fn start_handshake(&mut self, tls: Acceptor, socket: TcpStream, address: SocketAddr) {
        self.oldest_first.retain(|handshake| !handshake.is_finished());
        if self.oldest_first.len() >= MAX_HANDSHAKES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            oldest.abort();
        }
        self.oldest_first.push_back(self.handshakes.spawn(async move { (address, handshake(&tls, socket).await) }));
    }

    fn report(&mut self, peer: SocketAddr, error: &io::Error) {
        let is_port_check = error.kind() == io::ErrorKind::UnexpectedEof;
        if is_port_check || !self.may_warn() {
            debug!(%peer, "a TLS handshake failed: {error}");
        } else {
            warn!(%peer, "a TLS handshake failed: {error}");
        }
    }

    fn may_warn(&mut self) -> bool {
        let is_due = self.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if is_due {
            self.last_warning = Some(Instant::now());
        }
        is_due
    }
}

async fn handshake(tls: &Acceptor, socket: TcpStream) -> Handshake {
    timeout(FIRST_BYTE_TIMEOUT, socket.peek(&mut [0])).await??;
    timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await?
}
