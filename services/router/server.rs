//! Callers' connections.

use std::{
    convert::Infallible,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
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
    net::TcpListener,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Router,
    body::{Body, plain},
    caller::{Caller, CallerSocket},
    capacity::{Admission, NEW_FOR, NewConnection},
    request::PROBES,
    tunnel,
    upload::CallerBody,
};
use crate::net::accept;

/// Room for large cookies. Over HTTP/1.1 hyper also allows only 100 headers.
const MAX_HEAD_BYTES: u32 = 128 << 10;
const MAX_HTTP2_STREAMS: u32 = 200;
/// What a caller may send of an upload that nobody reads yet. It is the least that HTTP/2 allows at a connection's start.
pub(super) const HTTP2_STREAM_WINDOW: u32 = 65_535;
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

impl Router {
    pub(super) async fn accept(self: &Arc<Self>, listeners: Listeners, tasks: &TaskTracker, stop: &CancellationToken) {
        let serve = async |listener: Option<TcpListener>, port| {
            let Some(listener) = listener else { return };
            tunnel::probe_when_silent(&listener);
            while let Some((socket, peer)) = stop.run_until_cancelled(accept(&listener)).await {
                let patience = self.options.client_timeout;
                let socket = |place| CallerSocket::new(socket, peer.ip(), port, place, &self.budget, patience);
                match self.capacity.admit().await {
                    Some(Admission::Served(place, new)) => {
                        tasks.spawn(self.clone().converse(socket(place), new, stop.clone()));
                    }
                    Some(Admission::Refused(place)) => drop(tasks.spawn(self.clone().refuse(socket(place)))),
                    None => {}
                }
            }
        };
        tokio::join!(serve(Some(listeners.public), Port::Public), serve(listeners.internal, Port::Internal));
    }

    async fn converse(self: Arc<Self>, mut socket: CallerSocket, new: NewConnection, stop: CancellationToken) {
        let patience = self.options.client_timeout;
        let mut start = [0; HTTP2_START.len()];
        let first_bytes = async {
            let soon = timeout(NEW_FOR, socket.peek(&mut start)).await;
            drop(new);
            match soon {
                Ok(length) => length,
                Err(_) => socket.peek(&mut start).await,
            }
        };
        let Some(Ok(Ok(length))) = stop.run_until_cancelled(timeout(patience, first_bytes)).await else { return };
        let caller = socket.caller.clone();
        let conversation = Arc::new(Conversation { router: self, caller, had_request: AtomicBool::new(false) });
        let service = service_fn(|request| conversation.clone().answer(request));
        let socket = TokioIo::new(socket);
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
    async fn refuse(self: Arc<Self>, socket: CallerSocket) {
        let caller = socket.caller.clone();
        let service = service_fn(|request: Request<Incoming>| {
            let router = self.clone();
            let caller = caller.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = CallerBody::new(&head, body);
                if PROBES.contains(&head.uri.path()) {
                    return Ok::<_, Infallible>(
                        router.answer(router.receive(head, body, None, &caller), &caller).await,
                    );
                }
                let mut answer = plain(StatusCode::SERVICE_UNAVAILABLE, "the router has too many connections\n");
                answer.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
                router.traffic.answered_alone(head.uri.path(), &head.method, answer.status());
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
        .initial_stream_window_size(HTTP2_STREAM_WINDOW)
        .max_concurrent_streams(MAX_HTTP2_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES);
    http
}

/// Each request holds a reference until its response begins.
struct Conversation {
    router: Arc<Router>,
    caller: Arc<Caller>,
    had_request: AtomicBool,
}

impl Conversation {
    fn answer(self: Arc<Self>, request: Request<Incoming>) -> impl Future<Output = Result<Response<Body>, Infallible>> {
        let (head, body) = request.into_parts();
        let version = head.version;
        let line = (version < Version::HTTP_2).then(|| self.caller.next_request());
        let body = CallerBody::new(&head, body);
        let large_upload = line.as_ref().filter(|_| !body.is_discardable()).map(|line| line.number);
        let sent_target = line.and_then(|line| line.target);
        let received = self.router.receive(head, body, sent_target.as_deref(), &self.caller);
        async move {
            let mut response = self.router.answer(received, &self.caller).await;
            self.had_request.store(true, Relaxed);
            if version < Version::HTTP_2 {
                self.finish_http1(&mut response, version, large_upload);
                // Interim responses go first.
                poll_fn(|_| if self.caller.has_queued() { Poll::Pending } else { Poll::Ready(()) }).await;
            }
            Ok(response)
        }
    }

    /// `large_upload` is the request's number, if its body is too large to be read off.
    fn finish_http1(&self, response: &mut Response<Body>, version: Version, large_upload: Option<u64>) {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return self.caller.switch_protocols();
        }
        let is_uploading = large_upload.is_some_and(|request| !self.caller.has_sent_all_of(request));
        if is_uploading || self.router.is_stopping.load(Relaxed) || self.router.capacity.is_crowded() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if version == Version::HTTP_11 {
            response.body_mut().send_trailers_to(&self.caller);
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
