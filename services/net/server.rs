//! The HTTP/1 server for every port except the router's own: metrics, the fetcher, the binary host and Fission's API.

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, pin::pin, time::Duration};

use axum::{Extension, Router, extract::ConnectInfo};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::{GracefulConnection, GracefulShutdown},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_util::task::AbortOnDropHandle;
use tower::Layer;

use super::accept;

/// What a server allows its clients. `axum::serve` has none of these settings.
#[derive(Clone, Copy)]
pub(crate) struct ServerLimits {
    /// A connection beyond this number closes the oldest one, so that silent clients cannot lock others out.
    pub max_connections: usize,
    /// The largest request head. It must be at least 8 KiB.
    pub max_head_bytes: usize,
    /// How long a connection may take to send a request's head, including the time that it is idle before that.
    pub head_timeout: Option<Duration>,
    /// Whether a connection may carry more than one request.
    pub keep_alive: bool,
}

impl ServerLimits {
    /// Limits only the size of a head, to hyper's own default.
    pub const DEFAULT: Self =
        Self { max_connections: usize::MAX, max_head_bytes: 408 << 10, head_timeout: None, keep_alive: true };
}

/// Serves `app` until the future is dropped, which closes every connection. A handler can extract the client's address
/// as `ConnectInfo<SocketAddr>`.
pub(crate) async fn serve(listener: TcpListener, app: Router, limits: ServerLimits) -> Infallible {
    serve_until(listener, app, limits, std::future::pending()).await
}

/// Like [`serve`], but when `stop` resolves it closes the listener, and returns once all open requests are answered.
pub(crate) async fn serve_until<T>(
    listener: TcpListener,
    app: Router,
    limits: ServerLimits,
    stop: impl Future<Output = T>,
) -> T {
    let graceful = GracefulShutdown::new();
    let mut tasks = ConnectionTasks::new(limits);
    let mut stop = pin!(stop);
    let stopped = loop {
        let (socket, peer) = tokio::select! {
            accepted = accept(&listener) => accepted,
            stopped = &mut stop => break stopped,
        };
        tasks.spawn(graceful.watch(serve_connection(socket, peer, &app, limits)));
    };
    drop(listener);
    graceful.shutdown().await;
    stopped
}

/// Serves one connection. A port that also speaks TLS calls this itself, after it has told the two kinds apart.
pub(crate) fn serve_connection<Io: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    io: Io,
    peer: SocketAddr,
    app: &Router,
    limits: ServerLimits,
) -> impl GracefulConnection<Error = hyper::Error> + Send + use<Io> {
    let service = TowerToHyperService::new(Extension(ConnectInfo(peer)).layer(app.clone()));
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.head_timeout)
        .max_header_size(limits.max_head_bytes)
        .max_buf_size(limits.max_head_bytes)
        .keep_alive(limits.keep_alive)
        .serve_connection(TokioIo::new(io), service)
}

/// The tasks of a server's connections, at most [`ServerLimits::max_connections`]. Dropping this aborts them all.
pub(crate) struct ConnectionTasks<T> {
    newest_first: VecDeque<AbortOnDropHandle<T>>,
    max: usize,
}

impl<T: Send + 'static> ConnectionTasks<T> {
    pub fn new(limits: ServerLimits) -> Self {
        Self { newest_first: VecDeque::new(), max: limits.max_connections }
    }

    pub fn spawn(&mut self, connection: impl Future<Output = T> + Send + 'static) {
        self.newest_first.retain(|task| !task.is_finished());
        self.newest_first.truncate(self.max - 1);
        self.newest_first.push_front(AbortOnDropHandle::new(tokio::spawn(connection)));
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    /// Starts a server that answers with the client's address.
    async fn start(limits: ServerLimits) -> (SocketAddr, AbortOnDropHandle<Infallible>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let app = Router::new().fallback(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string());
        (address, AbortOnDropHandle::new(tokio::spawn(serve(listener, app, limits))))
    }

    /// Sends `request`, and returns all that arrives before the server closes the connection.
    async fn exchange(client: &mut TcpStream, request: &str) -> String {
        client.write_all(request.as_bytes()).await.unwrap();
        let mut answer = Vec::new();
        // A reset also ends the answer.
        let _ = client.read_to_end(&mut answer).await;
        String::from_utf8(answer).unwrap()
    }

    #[tokio::test]
    async fn one_connection_too_many_closes_the_oldest_and_is_served() {
        let (address, _server) = start(ServerLimits { max_connections: 1, ..ServerLimits::DEFAULT }).await;
        let mut oldest = TcpStream::connect(address).await.unwrap();
        let mut newest = TcpStream::connect(address).await.unwrap();
        assert_eq!(exchange(&mut oldest, "").await, "");
        let answer = exchange(&mut newest, "GET / HTTP/1.0\r\n\r\n").await;
        assert!(answer.ends_with(&newest.local_addr().unwrap().to_string()), "{answer}");
    }

    #[tokio::test]
    async fn a_head_that_is_late_is_not_served() {
        let head_timeout = Some(Duration::from_millis(20));
        let (address, _server) = start(ServerLimits { head_timeout, ..ServerLimits::DEFAULT }).await;
        let answer = exchange(&mut TcpStream::connect(address).await.unwrap(), "GET / HTTP/1.1\r\n").await;
        assert!(!answer.contains("200 OK"), "{answer}");
    }

    #[tokio::test]
    async fn a_head_that_is_too_large_is_refused() {
        let (address, _server) = start(ServerLimits { max_head_bytes: 8 << 10, ..ServerLimits::DEFAULT }).await;
        let head = format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(8 << 10));
        let answer = exchange(&mut TcpStream::connect(address).await.unwrap(), &head).await;
        assert!(answer.starts_with("HTTP/1.1 431"), "{answer}");
    }

    #[tokio::test]
    async fn dropping_the_server_closes_its_connections() {
        let (address, server) = start(ServerLimits::DEFAULT).await;
        let mut client = TcpStream::connect(address).await.unwrap();
        client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
        client.read_u8().await.unwrap();
        drop(server);
        assert!(exchange(&mut client, "").await.starts_with("TTP/1.1 200"));
    }
}
