//! The fetcher as a pod's second container. Its one port speaks TLS to the executor, and plain HTTP to all others.

mod job;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::debug;

use self::job::Job;
use super::{
    Folders, HEALTH_PATH, HOLD_PATH, LOADED_PATH, WITNESS_PATH,
    order::{FETCH_MICROS, FUNCTION_FAILED, MAX_ORDER_BYTES, ORDER_PATH, OrderError},
    trust::{self, PublicKey, testimony},
};
use crate::{contract::Uid, net};

/// The executor posts here once no request is running in a terminating pod, which ends the preStop hook.
pub(super) const DRAINED_PATH: &str = "/v1/drained";
/// Connections other than the executor's. One more closes the oldest, so that idle ones cannot lock a router out.
const MAX_STRANGERS: usize = 128;
const MAX_HEAD_BYTES: usize = 8 << 10;
/// For each of the first byte, the handshake and the request's head.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const TLS_HANDSHAKE_RECORD: u8 = 22;
/// The kubelet calls the runtime's preStop hook as it signals us, and records a warning if nobody answers.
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
    settings: Arc<SidecarSettings>,
    tls: TlsAcceptor,
    job: Job,
    drained: CancellationToken,
}

type Reply = Response<Full<Bytes>>;

impl Sidecar {
    pub fn new(settings: SidecarSettings) -> anyhow::Result<Arc<Self>> {
        let tls = trust::pod_side(settings.loader_key.clone(), &settings.pod_uid)?.into();
        let settings = Arc::new(settings);
        Ok(Arc::new(Self { job: Job::new(settings.clone())?, settings, tls, drained: CancellationToken::new() }))
    }

    /// Ends after `stop`, once no function can be running.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: impl Future<Output = ()>) {
        let finished = async {
            stop.await;
            sleep(WAIT_FOR_HOOK).await;
            while self.job.may_be_serving() && TcpStream::connect(self.settings.runtime).await.is_ok() {
                sleep(RUNTIME_CHECK_PERIOD).await;
            }
        };
        tokio::select! {
            () = finished => {}
            () = self.accept(listener) => {}
        }
    }

    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        let mut strangers = VecDeque::<AbortOnDropHandle<()>>::new();
        loop {
            let (socket, peer) = net::accept(&listener).await;
            strangers.retain(|task| !task.is_finished());
            strangers.truncate(MAX_STRANGERS - 1);
            let greeting = self.clone().greet(socket);
            strangers.push_front(AbortOnDropHandle::new(tokio::spawn(async move {
                if let Err(error) = greeting.await {
                    debug!(%peer, "dropped a connection: {error:#}");
                }
            })));
        }
    }

    async fn greet(self: Arc<Self>, socket: TcpStream) -> anyhow::Result<()> {
        let mut first = [0];
        timeout(GREETING_TIMEOUT, socket.peek(&mut first)).await??;
        if first == [TLS_HANDSHAKE_RECORD] {
            let stream = timeout(GREETING_TIMEOUT, self.tls.accept(socket)).await??;
            tokio::spawn(async move { answer_once(stream, |request| self.answer_executor(request)).await });
        } else {
            answer_once(socket, |request| self.answer_anyone(request)).await?;
        }
        Ok(())
    }

    /// Reads no body.
    async fn answer_anyone(&self, request: Request<Incoming>) -> Reply {
        match request.uri().path() {
            // Fission's probes are answered too. A WebSocket holds its lease, so its events tell us nothing new.
            HEALTH_PATH | "/readiness-healthz" | "/wsevent/start" | "/wsevent/end" => reply(StatusCode::OK, ""),
            LOADED_PATH if self.job.may_be_serving() => reply(StatusCode::OK, ""),
            LOADED_PATH => reply(StatusCode::SERVICE_UNAVAILABLE, "no function is loaded"),
            HOLD_PATH => {
                if self.job.may_be_serving() {
                    self.drained.cancelled().await;
                }
                reply(StatusCode::OK, "")
            }
            WITNESS_PATH => {
                reply(StatusCode::OK, testimony(&self.settings.pod_uid, request.uri().query().unwrap_or_default()))
            }
            _ => reply(StatusCode::NOT_FOUND, ""),
        }
    }

    async fn answer_executor(&self, request: Request<Incoming>) -> Reply {
        match (request.method(), request.uri().path()) {
            (&Method::POST, ORDER_PATH) => self.take_order(request).await,
            (&Method::POST, DRAINED_PATH) => {
                self.drained.cancel();
                reply(StatusCode::OK, "")
            }
            _ => reply(StatusCode::NOT_FOUND, "this version takes no such request"),
        }
    }

    async fn take_order(&self, request: Request<Incoming>) -> Reply {
        let (head, body) = request.into_parts();
        let order = match Limited::new(body, MAX_ORDER_BYTES).collect().await {
            Ok(order) => order.to_bytes(),
            Err(error) => return reply(StatusCode::BAD_REQUEST, format!("cannot read the order: {error}")),
        };
        let mut answer = match self.job.take(order, &head.headers).await {
            Ok(()) => reply(StatusCode::OK, ""),
            Err(OrderError::Function(reason)) => reply(FUNCTION_FAILED, reason),
            Err(OrderError::Pod(reason)) => reply(StatusCode::CONFLICT, reason),
        };
        if let Some(micros) = self.job.fetch_took.get().and_then(|took| u64::try_from(took.as_micros()).ok()) {
            answer.headers_mut().insert(FETCH_MICROS, micros.into());
        }
        answer
    }
}

async fn answer_once<Answer: Future<Output = Reply>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Incoming>) -> Answer,
) -> hyper::Result<()> {
    let service = service_fn(|request| futures_util::FutureExt::map(answer(request), Ok::<_, Infallible>));
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(GREETING_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    server.max_header_size(MAX_HEAD_BYTES);
    server.keep_alive(false).serve_connection(TokioIo::new(stream), service).await
}

fn reply(status: StatusCode, text: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(text.into()));
    *reply.status_mut() = status;
    reply
}
