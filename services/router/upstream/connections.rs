//! The kept-alive connections to each pod, and how new ones are made.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io::{self, ErrorKind},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use hashbrown::HashMap;
use http::HeaderValue;
use parking_lot::{Mutex, RwLock};
use tokio::{
    net::TcpStream,
    time::{error::Elapsed, sleep, timeout},
};
use tracing::warn;

use super::{http1::Connection, pod_identity::IdentityCheck};
use crate::{
    contract::{Grant, PodName},
    router::message::headers,
};

/// Well below the 5 s after which Node.js closes an idle connection, so that a request seldom races with that close.
const MAX_IDLE_TIME: Duration = Duration::from_secs(3);
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// How long a pod that is not being called is remembered for having sent stray bytes.
const REMEMBER_STRAY_BYTES: Duration = Duration::from_secs(3600);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
/// Longer than a connect, since a throttled fetcher must run to answer, and a lost packet is sent again after a second.
const IDENTITY_TIMEOUT: Duration = Duration::from_millis(2500);
/// A pod whose listen backlog is full looks dead. So it counts as unreachable only after this long without a success.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(5);
/// A dying process closes its listener last, and a request that reaches it then is lost although it never ran. So after
/// a pod has broken a request, no new connection is made for this long.
const PAUSE_AFTER_BREAK: Duration = Duration::from_millis(100);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(10);

/// The connections of each pod that was called lately.
#[derive(Default)]
pub(crate) struct ConnectionCache(RwLock<HashMap<SocketAddr, Arc<PodConnections>>>);

impl ConnectionCache {
    pub(super) fn of(&self, grant: &Grant) -> Arc<PodConnections> {
        // The name is compared too, because a new pod can get a dead pod's address.
        let is_same_pod = |pod: &&Arc<PodConnections>| pod.name == grant.pod;
        if let Some(pod) = self.0.read().get(&grant.address).filter(is_same_pod) {
            return pod.clone();
        }
        let mut pods = self.0.write();
        let pod = pods
            .get(&grant.address)
            .filter(is_same_pod)
            .cloned()
            .unwrap_or_else(|| Arc::new(PodConnections::new(grant)));
        pods.insert(grant.address, pod.clone());
        pod
    }

    /// Closes connections that have been idle for too long, and forgets pods that are no longer called.
    pub async fn close_idle_connections(&self) -> Infallible {
        loop {
            sleep(SWEEP_INTERVAL).await;
            let pods: Vec<_> = self.0.read().values().cloned().collect();
            pods.into_iter().for_each(|pod| pod.close_idle_connections());
            self.0.write().retain(|_, pod| Arc::strong_count(pod) > 1 || pod.is_worth_keeping());
        }
    }
}

pub(super) struct PodConnections {
    name: PodName,
    /// The `Host` header for this pod.
    pub host: HeaderValue,
    address: SocketAddr,
    identity: Option<IdentityCheck>,
    state: Mutex<State>,
}

struct State {
    /// The most recently used is last. There are never more than the pod has slots.
    idle: VecDeque<(Box<Connection>, Instant)>,
    last_success: Instant,
    last_break: Option<Instant>,
    /// The pod has sent more bytes than a response announced, so none of its connections is used twice.
    sends_stray_bytes: bool,
}

pub(super) enum DialError {
    Unreachable,
    Cancelled,
    /// The fault is the router's, as when it has no file descriptor left.
    Local(io::Error),
}

impl PodConnections {
    fn new(grant: &Grant) -> Self {
        let state =
            State { idle: VecDeque::new(), last_success: Instant::now(), last_break: None, sends_stray_bytes: false };
        Self {
            name: grant.pod.clone(),
            host: headers::text(&grant.address.to_string()),
            address: grant.address,
            identity: grant.fetcher.clone().map(IdentityCheck::new),
            state: Mutex::new(state),
        }
    }

    pub fn idle_connection(&self) -> Option<Box<Connection>> {
        self.state.lock().idle.pop_back().map(|(connection, _)| connection)
    }

    /// Takes a connection whose exchange is complete, and keeps it if it can be used again.
    pub fn put_back(&self, connection: Box<Connection>) {
        if connection.has_stray_bytes() {
            self.record_stray_bytes();
        }
        let connection = connection.into_reusable();
        let now = Instant::now();
        let mut state = self.state.lock();
        state.last_success = now;
        match connection {
            Some(connection) if state.sends_stray_bytes => {
                drop(state);
                connection.abort();
            }
            Some(connection) => state.idle.push_back((connection, now)),
            None => {}
        }
    }

    pub fn record_stray_bytes(&self) {
        let mut state = self.state.lock();
        state.idle.clear();
        if !std::mem::replace(&mut state.sends_stray_bytes, true) {
            warn!(pod = %self.name, "a pod sent bytes after the end of a response, so its connections are no longer kept");
        }
    }

    pub fn record_broken_request(&self) {
        self.state.lock().last_break = Some(Instant::now());
    }

    fn close_idle_connections(&self) {
        let idle = &mut self.state.lock().idle;
        while idle.pop_front_if(|(_, since)| since.elapsed() >= MAX_IDLE_TIME).is_some() {}
    }

    fn is_worth_keeping(&self) -> bool {
        let state = self.state.lock();
        let unused = state.last_break.unwrap_or(state.last_success).max(state.last_success).elapsed();
        !state.idle.is_empty() || unused < if state.sends_stray_bytes { REMEMBER_STRAY_BYTES } else { MAX_IDLE_TIME }
    }

    /// Connects, trying again after a timeout and once after a refusal. `is_cancelled` is asked between the tries.
    pub async fn dial(&self, is_cancelled: impl Fn() -> bool) -> Result<Box<Connection>, DialError> {
        let pause = self.state.lock().last_break.and_then(|at| PAUSE_AFTER_BREAK.checked_sub(at.elapsed()));
        if let Some(pause) = pause {
            sleep(pause).await;
        }
        let began = Instant::now();
        let mut was_refused = false;
        loop {
            match self.connect().await {
                Ok(Ok(None)) => return Err(DialError::Unreachable),
                Ok(Ok(Some(socket))) => {
                    self.state.lock().last_success = Instant::now();
                    return Connection::new(socket).map_err(DialError::Local);
                }
                Ok(Err(error)) if !is_remote(&error) => return Err(DialError::Local(error)),
                Ok(Err(_)) if std::mem::replace(&mut was_refused, true) => return Err(DialError::Unreachable),
                Ok(Err(_)) => sleep(PAUSE_AFTER_REFUSAL).await,
                Err(_) if began.max(self.state.lock().last_success).elapsed() >= UNREACHABLE_AFTER => {
                    return Err(DialError::Unreachable);
                }
                Err(_) => {}
            }
            if is_cancelled() {
                return Err(DialError::Cancelled);
            }
            if let Some(connection) = self.idle_connection() {
                return Ok(connection);
            }
        }
    }

    /// `None` if another pod has the address. The outer error is a timeout.
    async fn connect(&self) -> Result<io::Result<Option<TcpStream>>, Elapsed> {
        let socket = match timeout(CONNECT_TIMEOUT, TcpStream::connect(self.address)).await? {
            Ok(socket) => socket,
            Err(error) => return Ok(Err(error)),
        };
        // The check comes after connecting: if our pod has the address now, it also had it then.
        let Some(identity) = &self.identity else { return Ok(Ok(Some(socket))) };
        let is_same_pod = timeout(IDENTITY_TIMEOUT, identity.is_same_pod(Instant::now())).await?;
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
        contract::{FetcherEndpoint, Uid},
        fetcher::testing::{self, Server},
        router::testing::grant,
    };

    fn pod(runtime: &Server, fetcher: SocketAddr, uid: &str) -> PodConnections {
        let fetcher = Some(FetcherEndpoint { address: fetcher, pod_uid: Uid::new(uid).unwrap() });
        PodConnections::new(&Grant { fetcher, ..grant(runtime.address) })
    }

    #[test]
    fn a_new_pod_at_a_dead_pods_address_gets_connections_of_its_own() {
        let connections = ConnectionCache::default();
        let old = grant(([127, 0, 0, 1], 1).into());
        let new = Grant { pod: PodName::new("new").unwrap(), ..old.clone() };
        let first = connections.of(&old);
        assert!(Arc::ptr_eq(&first, &connections.of(&old)));
        assert!(!Arc::ptr_eq(&first, &connections.of(&new)));
    }

    #[tokio::test]
    async fn an_address_that_another_pod_has_is_unreachable() {
        let runtime = Server::answering(200, "").await;
        let stranger = Server::answering(200, "uid-1").await;
        let sidecar = testing::Pod::start("uid-2", runtime.address).await;
        let dead = TcpSocket::new_v4().unwrap();
        dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
        assert!(pod(&runtime, sidecar.fetcher.address, "uid-2").dial(|| false).await.is_ok());
        for fetcher in [sidecar.fetcher.address, stranger.address, dead.local_addr().unwrap()] {
            assert!(matches!(pod(&runtime, fetcher, "uid-1").dial(|| false).await, Err(DialError::Unreachable)));
        }
        assert!(!format!("{:?}", stranger.requests()).contains("uid-1"));
    }

    #[tokio::test]
    async fn a_pod_that_broke_a_request_has_time_to_close_its_listener() {
        let runtime = Server::answering(200, "").await;
        let pod = PodConnections { identity: None, ..pod(&runtime, runtime.address, "uid-1") };
        let began = Instant::now();
        pod.record_broken_request();
        assert!(pod.dial(|| false).await.is_ok());
        assert!(began.elapsed() >= PAUSE_AFTER_BREAK);
    }

    #[tokio::test]
    async fn one_check_serves_the_connections_of_a_second() {
        let fetcher = Server::answering(200, "").await;
        let identity = pod(&fetcher, fetcher.address, "uid-1").identity.unwrap();
        let now = Instant::now();
        join_all((0..20).map(|_| identity.is_same_pod(now))).await;
        assert_eq!(fetcher.requests().len(), 1);
        identity.is_same_pod(Instant::now() + Duration::from_secs(1)).await.unwrap();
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
            let mut fetcher = TcpStream::connect(sidecar.fetcher.address).await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut router, &mut fetcher).await;
            drop(sidecar);
        });
        assert!(pod.dial(|| false).await.is_ok());
    }
}
