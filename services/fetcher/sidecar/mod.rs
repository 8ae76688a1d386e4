//! The fetcher as a pod's sidecar. Its one port speaks TLS to the executor, and plain HTTP to the kubelet and routers.

mod specialization;
#[cfg(test)]
mod tests;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::State,
    response::{IntoResponse, Response},
    routing::{any, post},
};
use futures_util::TryFutureExt;
use http::{HeaderMap, StatusCode, Uri};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use self::specialization::Specialization;
use super::{
    Folders,
    identity::{self, PublicKey, identity_proof},
    protocol::{
        DRAINED_PATH, FETCH_MICROS, FUNCTION_FAILED, HEALTH_PATH, IDENTITY_PATH, LOADED_PATH, MAX_REQUEST_BYTES,
        PRE_STOP_PATH, SPECIALIZE_PATH, SpecializeError,
    },
};
use crate::{
    contract::Uid,
    net::{self, ConnectionTasks, ServerLimits},
};

/// The time allowed for each of a connection's first byte, its TLS handshake and its request's head.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const LIMITS: ServerLimits =
    ServerLimits { max_connections: 128, max_head_bytes: 8 << 10, head_timeout: Some(READ_TIMEOUT), keep_alive: false };
/// The first byte of every TLS connection.
const TLS_HANDSHAKE_RECORD: u8 = 22;
/// The kubelet calls the runtime's preStop hook while it sends us SIGTERM, and records a warning if nobody answers.
const WAIT_FOR_HOOK: Duration = Duration::from_millis(250);
const RUNTIME_CHECK_PERIOD: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct SidecarSettings {
    pub pod_uid: Uid,
    pub loader_key: PublicKey,
    pub runtime: SocketAddr,
    pub folders: Folders,
    /// A folder that outlives the container, and that the runtime cannot reach.
    pub state: PathBuf,
}

pub(crate) struct Sidecar {
    tls: TlsAcceptor,
    specialization: Arc<Specialization>,
    /// Cancelled when the executor says that the pod has no request in flight.
    drained: CancellationToken,
}

impl Sidecar {
    pub fn new(settings: SidecarSettings) -> anyhow::Result<Arc<Self>> {
        let tls = identity::server_config(settings.loader_key.clone(), &settings.pod_uid)?.into();
        let specialization = Arc::new(Specialization::new(settings)?);
        Ok(Arc::new(Self { tls, specialization, drained: CancellationToken::new() }))
    }

    /// Serves until `stop` resolves, and after that for as long as a specialized runtime still accepts connections.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: impl Future<Output = ()>) {
        let runtime = self.specialization.settings.runtime;
        let finished = async {
            stop.await;
            sleep(WAIT_FOR_HOOK).await;
            while self.specialization.may_be_serving() && TcpStream::connect(runtime).await.is_ok() {
                sleep(RUNTIME_CHECK_PERIOD).await;
            }
        };
        let accept = async {
            let mut tasks = ConnectionTasks::new(LIMITS);
            loop {
                let (socket, peer) = net::accept(&listener).await;
                let connection = self.clone().serve_connection(socket, peer);
                tasks.spawn(connection.map_err(move |error| debug!(%peer, "dropped a connection: {error:#}")));
            }
        };
        tokio::select! {
            () = finished => {}
            () = accept => {}
        }
    }

    async fn serve_connection(self: Arc<Self>, socket: TcpStream, peer: SocketAddr) -> anyhow::Result<()> {
        let mut first = [0];
        timeout(READ_TIMEOUT, socket.peek(&mut first)).await??;
        if first == [TLS_HANDSHAKE_RECORD] {
            let stream = timeout(READ_TIMEOUT, self.tls.accept(socket)).await??;
            // The executor's connection gets a task outside the connection limit, so that no other can displace it.
            tokio::spawn(net::serve_connection(stream, peer, &executor_routes().with_state(self), LIMITS));
        } else {
            net::serve_connection(socket, peer, &public_routes().with_state(self), LIMITS).await?;
        }
        Ok(())
    }
}

type Shared = State<Arc<Sidecar>>;

/// The routes for callers that are not authenticated. None of them reads a body.
fn public_routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route(HEALTH_PATH, any(()))
        .route(LOADED_PATH, any(loaded))
        .route(PRE_STOP_PATH, any(wait_until_drained))
        .route(IDENTITY_PATH, any(prove_identity))
        // Fission's fetcher also has these. Its WebSocket events are ignored, since an open WebSocket holds its lease.
        .route("/readiness-healthz", any(()))
        .route("/wsevent/start", any(()))
        .route("/wsevent/end", any(()))
}

fn executor_routes() -> Router<Arc<Sidecar>> {
    Router::new()
        .route(SPECIALIZE_PATH, post(specialize))
        .route(DRAINED_PATH, post(async |State(sidecar): Shared| sidecar.drained.cancel()))
        .fallback((StatusCode::NOT_FOUND, "this version takes no such request"))
}

async fn loaded(State(sidecar): Shared) -> Result<(), (StatusCode, &'static str)> {
    let is_loaded = sidecar.specialization.may_be_serving();
    if is_loaded { Ok(()) } else { Err((StatusCode::SERVICE_UNAVAILABLE, "no function is loaded")) }
}

async fn wait_until_drained(State(sidecar): Shared) {
    if sidecar.specialization.may_be_serving() {
        sidecar.drained.cancelled().await;
    }
}

async fn prove_identity(State(sidecar): Shared, uri: Uri) -> String {
    identity_proof(&sidecar.specialization.settings.pod_uid, uri.query().unwrap_or_default())
}

async fn specialize(State(sidecar): Shared, headers: HeaderMap, body: Body) -> Response {
    let request = match to_bytes(body, MAX_REQUEST_BYTES).await {
        Ok(request) => request,
        Err(error) => {
            return (StatusCode::BAD_REQUEST, format!("cannot read the specialize request: {error}")).into_response();
        }
    };
    let (status, reason) = match sidecar.specialization.run(request, &headers).await {
        Ok(()) => (StatusCode::OK, String::new()),
        Err(SpecializeError::Function(reason)) => (FUNCTION_FAILED, reason),
        Err(SpecializeError::Pod(reason)) => (StatusCode::CONFLICT, reason),
    };
    let fetch_time = sidecar.specialization.fetch_time.get().map(|time| [(FETCH_MICROS, time.as_micros().to_string())]);
    (status, fetch_time, reason).into_response()
}
