//! Callers' connections.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use http::{
    HeaderValue, Request, Response, StatusCode, Version,
    header::{CONNECTION, RETRY_AFTER},
};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::OwnedSemaphorePermit,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Router,
    body::{Body, plain},
    caller_socket::CallerSocket,
    capacity::Admission,
    headers,
    request::PROBES,
    tunnel,
};
use crate::net::accept;

/// Room for large cookies. Over HTTP/1.1 hyper also allows only 100 headers.
const MAX_HEAD_BYTES: u32 = 128 << 10;
const MAX_HTTP2_STREAMS: u32 = 200;
const HTTP2_START: &[u8] = b"PRI * HTTP/2.0";
/// How long a connection past the limit has to ask, and hear the answer.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Listeners {
    pub public: TcpListener,
    pub internal: Option<TcpListener>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Port {
    Public,
    Internal,
}

#[derive(Clone)]
pub(super) struct Caller {
    pub address: HeaderValue,
    pub port: Port,
}

impl Router {
    pub(super) async fn accept(self: &Arc<Self>, listeners: Listeners, tasks: &TaskTracker, stop: &CancellationToken) {
        let serve = async |listener: Option<TcpListener>, port| {
            let Some(listener) = listener else { return };
            tunnel::probe_when_silent(&listener);
            while let Some((socket, peer)) = stop.run_until_cancelled(accept(&listener)).await {
                let caller = Caller { address: headers::address(peer.ip()), port };
                match self.capacity.admit() {
                    Some(Admission::Served(place)) => {
                        tasks.spawn(self.clone().converse(socket, place, caller, stop.clone()));
                    }
                    Some(Admission::Refused(place)) => drop(tasks.spawn(self.clone().refuse(socket, place, caller))),
                    None => {}
                }
            }
        };
        tokio::join!(serve(Some(listeners.public), Port::Public), serve(listeners.internal, Port::Internal));
    }

    async fn converse(
        self: Arc<Self>,
        socket: TcpStream,
        place: OwnedSemaphorePermit,
        caller: Caller,
        stop: CancellationToken,
    ) {
        let (patience, mut start) = (self.options.client_timeout, [0; HTTP2_START.len()]);
        let Some(Ok(Ok(length))) = stop.run_until_cancelled(timeout(patience, socket.peek(&mut start))).await else {
            return;
        };
        let conversation = Arc::new(Conversation { router: self, caller, had_request: AtomicBool::new(false) });
        let service = service_fn(|request| conversation.clone().answer(request));
        let socket = TokioIo::new(CallerSocket::new(socket, place, patience));
        let http = http(patience);
        let mut connection = pin!(http.serve_connection_with_upgrades(socket, service));
        // In a set, so that it is polled only once it is woken. Each poll takes locks that all connections share.
        let mut stopped = FuturesUnordered::from_iter([stop.cancelled()]);
        let is_done = tokio::select! {
            biased;
            _ = connection.as_mut() => true,
            _ = stopped.next() => false,
            // hyper times neither its wait for the rest of these bytes nor an idle HTTP/2 connection.
            () = conversation.until_idle(patience), if HTTP2_START.starts_with(&start[..length]) => false,
        };
        if !is_done {
            connection.as_mut().graceful_shutdown();
            // How a caller's connection ends is the caller's business.
            let _ = connection.await;
        }
    }

    /// Probes are still answered, since restarting a full router would only make things worse.
    async fn refuse(self: Arc<Self>, socket: TcpStream, _place: OwnedSemaphorePermit, caller: Caller) {
        let service = service_fn(|request: Request<Incoming>| {
            let (router, caller) = (self.clone(), caller.clone());
            async move {
                if PROBES.contains(&request.uri().path()) {
                    return Ok::<_, Infallible>(router.answer(router.receive(request, &caller), &caller).await);
                }
                let mut answer = plain(StatusCode::SERVICE_UNAVAILABLE, "the router has too many connections\n");
                answer.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
                router.traffic.answered_alone(request.uri().path(), request.method(), answer.status());
                Ok(answer)
            }
        });
        let mut http = http(REFUSAL_TIMEOUT);
        http.http1().keep_alive(false);
        let _ = timeout(REFUSAL_TIMEOUT, http.serve_connection(TokioIo::new(socket), service)).await;
    }
}

fn http(patience: Duration) -> auto::Builder<TokioExecutor> {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_buf_size(MAX_HEAD_BYTES as usize)
        .title_case_headers(true);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(patience)
        .keep_alive_timeout(patience)
        .max_concurrent_streams(MAX_HTTP2_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES);
    http
}

/// Each request holds a reference until its response begins.
struct Conversation {
    router: Arc<Router>,
    caller: Caller,
    had_request: AtomicBool,
}

impl Conversation {
    fn answer(self: Arc<Self>, request: Request<Incoming>) -> impl Future<Output = Result<Response<Body>, Infallible>> {
        let is_http1 = request.version() < Version::HTTP_2;
        let received = self.router.receive(request, &self.caller);
        async move {
            let mut response = self.router.answer(received, &self.caller).await;
            self.had_request.store(true, Relaxed);
            let is_last = self.router.is_stopping.load(Relaxed) || self.router.capacity.is_crowded();
            if is_http1 && is_last && !response.status().is_informational() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok(response)
        }
    }

    /// A response that is still streaming does not count, since a graceful shutdown lets it finish.
    async fn until_idle(self: &Arc<Self>, patience: Duration) {
        sleep(patience).await;
        while self.had_request.swap(false, Relaxed) || Arc::strong_count(self) > 1 {
            sleep(patience).await;
        }
    }
}
