//! A pod's kept-alive connections, and how new ones are made.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    time::{error::Elapsed, sleep, timeout},
};
use tracing::warn;

use super::{headers, http1::Connection, witness::Confirmation};
use crate::contract::{Grant, PodName};

/// Well below the 5 s after which Node.js closes a connection, so that the two seldom cross.
const KEEP_CONNECTION: Duration = Duration::from_secs(3);
const DIAL_TIMEOUT: Duration = Duration::from_millis(500);
/// Longer than a dial, since a throttled fetcher must run to answer, and a lost packet is sent again after a second.
const WITNESS_TIMEOUT: Duration = Duration::from_millis(2500);
/// A full listen backlog looks like a dead pod, so dials may time out for this long after any sign of life.
const PATIENCE: Duration = Duration::from_secs(5);
/// A dying process closes its listener last, and a request that reaches it then is lost, though it never ran.
const PAUSE_AFTER_BREAK: Duration = Duration::from_millis(100);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(10);

pub(super) struct Pod {
    pub name: PodName,
    pub host: HeaderValue,
    address: SocketAddr,
    confirmation: Option<Confirmation>,
    pool: Mutex<Pool>,
}

struct Pool {
    /// The most recently used is last. There are never more than the pod has slots.
    idle: VecDeque<(Box<Connection>, Instant)>,
    last_sign_of_life: Instant,
    last_break: Option<Instant>,
    /// The pod has sent more than a reply announced, so none of its connections is used twice.
    sends_stray_bytes: bool,
}

impl Pool {
    fn new() -> Mutex<Self> {
        Mutex::new(Self {
            idle: VecDeque::new(),
            last_sign_of_life: Instant::now(),
            last_break: None,
            sends_stray_bytes: false,
        })
    }
}

pub(super) enum DialError {
    /// The pod is at fault.
    Unreachable,
    /// The lease was recalled meanwhile.
    Unwanted,
    /// We are, as when we have no file descriptor left.
    Local(io::Error),
}

impl Pod {
    pub fn new(grant: &Grant) -> Arc<Self> {
        let host = headers::text(&grant.address.to_string());
        let confirmation = grant.witness.clone().map(Confirmation::new);
        Arc::new(Self { name: grant.pod.clone(), host, address: grant.address, confirmation, pool: Pool::new() })
    }

    pub fn kept_connection(&self) -> Option<Box<Connection>> {
        self.pool.lock().idle.pop_back().map(|(connection, _)| connection)
    }

    /// Takes a connection whose exchange is complete.
    pub fn keep(&self, connection: Box<Connection>) {
        if connection.has_stray_bytes() {
            self.sent_stray_bytes();
        }
        let connection = connection.parked();
        let now = Instant::now();
        let mut pool = self.pool.lock();
        pool.last_sign_of_life = now;
        match connection {
            Some(connection) if pool.sends_stray_bytes => {
                drop(pool);
                connection.abort();
            }
            connection => pool.idle.extend(connection.map(|connection| (connection, now))),
        }
    }

    pub fn sent_stray_bytes(&self) {
        let mut pool = self.pool.lock();
        pool.idle.clear();
        if !std::mem::replace(&mut pool.sends_stray_bytes, true) {
            warn!(pod = %self.name, "a pod sent bytes after the end of a response, so its connections are no longer kept");
        }
    }

    pub fn broke_a_request(&self) {
        self.pool.lock().last_break = Some(Instant::now());
    }

    /// Says how many are left.
    pub fn close_old_connections(&self, now: Instant) -> usize {
        let idle = &mut self.pool.lock().idle;
        while idle.pop_front_if(|(_, since)| now.saturating_duration_since(*since) >= KEEP_CONNECTION).is_some() {}
        idle.len()
    }

    pub async fn dial(&self, is_unwanted: impl Fn() -> bool) -> Result<Box<Connection>, DialError> {
        let pause = self.pool.lock().last_break.and_then(|at| PAUSE_AFTER_BREAK.checked_sub(at.elapsed()));
        if let Some(pause) = pause {
            sleep(pause).await;
        }
        let began = Instant::now();
        let mut was_refused = false;
        loop {
            match self.connect().await {
                Ok(Ok(None)) => return Err(DialError::Unreachable),
                Ok(Ok(Some(socket))) => {
                    self.pool.lock().last_sign_of_life = Instant::now();
                    return Connection::new(socket).map_err(DialError::Local);
                }
                Ok(Err(error)) if !is_remote(&error) => return Err(DialError::Local(error)),
                Ok(Err(_)) if std::mem::replace(&mut was_refused, true) => return Err(DialError::Unreachable),
                Ok(Err(_)) => sleep(PAUSE_AFTER_REFUSAL).await,
                Err(_) if began.max(self.pool.lock().last_sign_of_life).elapsed() >= PATIENCE => {
                    return Err(DialError::Unreachable);
                }
                Err(_) => {}
            }
            if is_unwanted() {
                return Err(DialError::Unwanted);
            } else if let Some(connection) = self.kept_connection() {
                return Ok(connection);
            }
        }
    }

    /// `None` if another pod has the address. The outer error is a timeout.
    async fn connect(&self) -> Result<io::Result<Option<TcpStream>>, Elapsed> {
        let socket = match timeout(DIAL_TIMEOUT, TcpStream::connect(self.address)).await? {
            Ok(socket) => socket,
            Err(error) => return Ok(Err(error)),
        };
        // Asked after connecting: a pod that has the address now also had it then.
        let Some(confirmation) = &self.confirmation else { return Ok(Ok(Some(socket))) };
        let is_same_pod = timeout(WITNESS_TIMEOUT, confirmation.is_same_pod(Instant::now())).await?;
        Ok(is_same_pod.map(|is_same_pod| is_same_pod.then_some(socket)))
    }
}

fn is_remote(error: &io::Error) -> bool {
    use ErrorKind::{ConnectionRefused, ConnectionReset, HostUnreachable, NetworkUnreachable, TimedOut};
    matches!(error.kind(), ConnectionRefused | ConnectionReset | HostUnreachable | NetworkUnreachable | TimedOut)
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;
    use crate::{
        contract::{Uid, Witness},
        fetcher::testing::{self, Server},
    };

    fn pod(runtime: &Server, fetcher: SocketAddr, uid: &str) -> Pod {
        Pod {
            name: PodName::new("pod").unwrap(),
            host: HeaderValue::from_static("pod"),
            address: runtime.address,
            confirmation: Some(Confirmation::new(Witness { address: fetcher, pod_uid: Uid::new(uid).unwrap() })),
            pool: Pool::new(),
        }
    }

    #[tokio::test]
    async fn an_address_that_its_pod_does_not_vouch_for_is_unreachable() {
        let runtime = Server::answering(200, "").await;
        let stranger = Server::answering(200, "uid-1").await;
        let sidecar = testing::Pod::start("uid-2", runtime.address).await;
        let dead = TcpSocket::new_v4().unwrap();
        dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
        assert!(pod(&runtime, sidecar.witness.address, "uid-2").dial(|| false).await.is_ok());
        for fetcher in [sidecar.witness.address, stranger.address, dead.local_addr().unwrap()] {
            assert!(matches!(pod(&runtime, fetcher, "uid-1").dial(|| false).await, Err(DialError::Unreachable)));
        }
        assert!(!format!("{:?}", stranger.requests()).contains("uid-1"));
    }

    #[tokio::test]
    async fn a_pod_that_broke_a_request_has_time_to_close_its_listener() {
        let runtime = Server::answering(200, "").await;
        let pod = Pod { confirmation: None, ..pod(&runtime, runtime.address, "uid-1") };
        let began = Instant::now();
        pod.broke_a_request();
        assert!(pod.dial(|| false).await.is_ok());
        assert!(began.elapsed() >= PAUSE_AFTER_BREAK);
    }

    #[tokio::test]
    async fn one_check_serves_the_connections_of_a_second() {
        let fetcher = Server::answering(200, "").await;
        let confirmation = pod(&fetcher, fetcher.address, "uid-1").confirmation.unwrap();
        let now = Instant::now();
        join_all((0..20).map(|_| confirmation.is_same_pod(now))).await;
        assert_eq!(fetcher.requests().len(), 1);
        confirmation.is_same_pod(Instant::now() + Duration::from_secs(1)).await.unwrap();
        assert_eq!(fetcher.requests().len(), 2);
    }

    #[tokio::test]
    async fn a_fetcher_that_misses_one_check_is_asked_again() {
        let runtime = Server::answering(200, "").await;
        let sidecar = testing::Pod::start("uid-1", runtime.address).await;
        let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let pod = pod(&runtime, relay.local_addr().unwrap(), "uid-1");
        tokio::spawn(async move {
            let _ignored = relay.accept().await.unwrap();
            let mut router = relay.accept().await.unwrap().0;
            let mut fetcher = TcpStream::connect(sidecar.witness.address).await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut router, &mut fetcher).await;
            drop(sidecar);
        });
        assert!(pod.dial(|| false).await.is_ok());
    }
}
