//! HTTP/2 connections to the API server. A new one is opened only when the others have no stream left.
//!
//! hyper's own pool keeps a single HTTP/2 connection, on which a request beyond the server's limit would wait until a
//! watch ends.

use std::{error::Error, sync::Arc, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::{
    client::legacy::connect::HttpConnector,
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt};

const HTTP2: &[u8] = b"h2";
/// It is short, since the kernel would wait longer and longer to repeat a SYN that an outage has lost.
const TCP_TIMEOUT: Duration = Duration::from_secs(4);
/// For all that opening a connection takes.
const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
const SETTINGS_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A connection that has died silently is given up after these two, which is in time for the leader to renew its Lease.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(4);
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// The most streams on a connection, if the server allows more.
const MAX_STREAMS: u32 = 1_000;
/// How much of a response may be received and not yet read.
const STREAM_WINDOW: u32 = 256 << 10;

pub(super) enum Sent {
    Response(Response<UnsyncBoxBody<Bytes, hyper::Error>>),
    /// The server, or a load balancer in front of it, does not speak HTTP/2.
    NeedsHttp1(Request<Body>),
}

/// A dial that is under way. All requests that need it share its outcome.
type Dial = Shared<BoxFuture<'static, Result<(), Arc<dyn Error + Send + Sync>>>>;

pub(super) struct Connections {
    url: Uri,
    server_name: ServerName<'static>,
    tls: TlsConnector,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    open: Vec<Connection>,
    dial: Option<Dial>,
    needs_http1: bool,
}

struct Connection {
    sender: SendRequest<Body>,
    /// Has a permit for each stream that the server allows and that is not in use.
    streams: Arc<Semaphore>,
    max_streams: usize,
    last_request: Instant,
}

enum Checkout {
    Stream(SendRequest<Body>, OwnedSemaphorePermit),
    Wait(Dial),
    NeedsHttp1,
}

impl Connection {
    fn is_worth_keeping(&self) -> bool {
        let has_streams = self.streams.available_permits() < self.max_streams;
        !self.sender.is_closed() && (has_streams || self.last_request.elapsed() < IDLE_TIMEOUT)
    }
}

impl Connections {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut tls = config.rustls_client_config()?;
        tls.alpn_protocols = vec![HTTP2.into(), b"http/1.1".into()];
        let url = config.cluster_url.clone();
        let name = config.tls_server_name.as_deref().or(url.host()).unwrap_or_default().trim_matches(['[', ']']);
        let server_name =
            ServerName::try_from(name.to_owned()).with_context(|| format!("{name:?} is no server name"))?;
        Ok(Self { url, server_name, tls: Arc::new(tls).into(), pool: Mutex::default() })
    }

    pub async fn send(self: &Arc<Self>, mut request: Request<Body>) -> Result<Sent, BoxError> {
        let mut may_repeat = true;
        loop {
            match self.check_out() {
                Checkout::NeedsHttp1 => return Ok(Sent::NeedsHttp1(request)),
                Checkout::Wait(dial) => dial.await?,
                Checkout::Stream(mut sender, permit) => match sender.try_send_request(request).await {
                    Ok(response) => {
                        // The stream is in use until the body is dropped.
                        let hold_permit = move |frame| {
                            let _ = &permit;
                            frame
                        };
                        return Ok(Sent::Response(response.map(|body| body.map_frame(hold_permit).boxed_unsync())));
                    }
                    // A connection that the server is closing gives the request back unsent.
                    Err(mut failure) => match failure.take_message().filter(|_| may_repeat) {
                        Some(unsent) => {
                            request = unsent;
                            may_repeat = false;
                        }
                        None => return Err(failure.into_error().into()),
                    },
                },
            }
        }
    }

    fn check_out(self: &Arc<Self>) -> Checkout {
        let mut pool = self.pool.lock();
        if pool.needs_http1 {
            return Checkout::NeedsHttp1;
        }
        pool.open.retain(Connection::is_worth_keeping);
        // The oldest connections fill first, so that those which a burst has added go idle.
        for connection in &mut pool.open {
            if let Ok(permit) = connection.streams.clone().try_acquire_owned() {
                connection.last_request = Instant::now();
                return Checkout::Stream(connection.sender.clone(), permit);
            }
        }
        Checkout::Wait(pool.dial.get_or_insert_with(|| self.start_dial()).clone())
    }

    /// The dial has a task of its own, so that it goes on when the request that began it is given up.
    fn start_dial(self: &Arc<Self>) -> Dial {
        let connections = self.clone();
        let task = tokio::spawn(async move {
            let dialled = timeout(DIAL_TIMEOUT, connections.dial()).await;
            let mut pool = connections.pool.lock();
            pool.dial = None;
            match dialled.map_err(|_| "the TLS and HTTP/2 handshakes timed out")?? {
                Some(connection) => pool.open.push(connection),
                None => pool.needs_http1 = true,
            }
            Ok::<_, BoxError>(())
        });
        task.map(|joined| joined.unwrap_or_else(|error| Err(error.into())).map_err(Arc::from)).boxed().shared()
    }

    /// Returns `None` if the server does not speak HTTP/2.
    async fn dial(&self) -> Result<Option<Connection>, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(TCP_TIMEOUT));
        let socket = tcp.oneshot(self.url.clone()).await?.into_inner();
        let socket = self.tls.connect(self.server_name.clone(), socket).await?;
        if socket.get_ref().1.alpn_protocol() != Some(HTTP2) {
            return Ok(None);
        }
        let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            // Watches that nobody reads for a while must not use up the window of the other streams.
            .initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW)
            .initial_max_send_streams(0)
            .handshake(TokioIo::new(socket))
            .await?;
        // hyper gives no sign that the server's settings have come, other than that the limit changes.
        while connection.current_max_send_streams() == 0 {
            if let Ok(ended) = timeout(SETTINGS_POLL_INTERVAL, &mut connection).await {
                ended?;
                return Err("the server closed the connection at once".into());
            }
        }
        let max_streams = connection.current_max_send_streams().min(MAX_STREAMS as usize);
        tokio::spawn(connection);
        let streams = Arc::new(Semaphore::new(max_streams));
        Ok(Some(Connection { sender, streams, max_streams, last_request: Instant::now() }))
    }
}
