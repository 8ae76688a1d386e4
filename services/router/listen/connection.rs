//! Serves one caller's connection, over HTTP/1 or HTTP/2.

use std::{
    cell::RefCell,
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

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use http::{HeaderValue, StatusCode, Version, header::CONNECTION};
use http_body::Body as _;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Server,
    backoff::REFUSAL_DELAY,
    handshake::{self, Opened},
    scanner::Scanner,
    socket::CallerSocket,
    tcp::Tcp,
    trailers::WithTrailers,
};
use crate::router::{
    caller::Caller,
    layers::{Handler, Refusal},
    message::{Body, HTTP2_STREAM_WINDOW, Refused, Request, RequestBody, Response, headers, target},
};

/// Leaves room for large cookies. Over HTTP/1.1 hyper also allows only 100 headers.
const MAX_HEAD_BYTES: u32 = 128 << 10;
const MAX_HTTP2_STREAMS: u32 = 200;
/// Leaves room for every stream, so that uploads which wait for one function hold up none for another. A proxy puts
/// many callers' requests on one connection.
const HTTP2_CONNECTION_WINDOW: u32 = MAX_HTTP2_STREAMS * HTTP2_STREAM_WINDOW;
/// How long a connection that is refused has to send its request and read the response.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);

/// `None` if the caller left, or its TLS handshake failed.
async fn open(server: &Server, tcp: Tcp) -> Option<Opened> {
    let tls = server.stack.options.tls.as_deref().filter(|_| tcp.caller.has_tls);
    handshake::open(tcp, tls, &server.stack.stats).await.ok()
}

pub(super) async fn serve(server: Arc<Server>, tcp: Tcp, stop: CancellationToken) {
    let client_timeout = server.stack.options.client_timeout;
    let caller = tcp.caller.clone();
    let opened = stop.run_until_cancelled(timeout(client_timeout, open(&server, tcp))).await;
    let Some(Ok(Some(Opened { transport, may_be_http2, lacks_tls }))) = opened else { return };
    let socket = CallerSocket::new(caller, transport, &server.stack.budget);
    if lacks_tls {
        // Boxed, so that the task of an ordinary connection stays small.
        return Box::pin(refuse(server, socket, Refusal::NeedsTls)).await;
    }

    let stack = RefCell::new(server.stack.http(&socket.caller, None));
    let state = &Connection::new(server, &socket);
    let service = service_fn(move |request| state.clone().handle(request, &mut *stack.borrow_mut()));
    let http = builder(client_timeout);
    let mut connection = pin!(http.serve_connection_with_upgrades(TokioIo::new(socket), service));
    // `FuturesUnordered` polls this only when it is woken. Each poll takes a lock that all connections share.
    let mut stopped = FuturesUnordered::from_iter([stop.cancelled()]);
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = stopped.next() => {}
        // hyper has no timeout for an unfinished HTTP/2 preface or for an idle HTTP/2 connection.
        () = state.until_idle(client_timeout), if may_be_http2 => {}
        () = state.go_away.notified(), if may_be_http2 => {}
    }
    connection.as_mut().graceful_shutdown();
    // An error here is the caller's, such as a reset, and nothing can be done about it.
    let _ = connection.await;
}

pub(super) async fn serve_over_limit(server: Arc<Server>, tcp: Tcp) {
    let caller = tcp.caller.clone();
    let _ = timeout(REFUSAL_TIMEOUT, async {
        let Some(opened) = open(&server, tcp).await else { return };
        let socket = CallerSocket::new(caller, opened.transport, &server.stack.budget);
        refuse(server, socket, Refusal::TooManyConnections).await;
    })
    .await;
}

/// Serves one request. Unless it is a probe, the stack answers it with the refusal.
async fn refuse(server: Arc<Server>, socket: CallerSocket, refusal: Refusal) {
    socket.caller.activity.begin_closing();
    let stack = RefCell::new(server.stack.http(&socket.caller, Some(refusal)));
    let state = Connection::new(server, &socket);
    let service = service_fn(move |request| state.clone().handle(request, &mut *stack.borrow_mut()));
    let mut http = builder(REFUSAL_TIMEOUT);
    http.http1().keep_alive(false);
    let _ = timeout(REFUSAL_TIMEOUT, http.serve_connection(TokioIo::new(socket), service)).await;
}

fn builder(client_timeout: Duration) -> auto::Builder<TokioExecutor> {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1()
        .timer(TokioTimer::new())
        .header_read_timeout(client_timeout)
        .max_buf_size(MAX_HEAD_BYTES as usize)
        .title_case_headers(true);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(client_timeout)
        .keep_alive_timeout(client_timeout)
        .initial_stream_window_size(HTTP2_STREAM_WINDOW)
        .initial_connection_window_size(HTTP2_CONNECTION_WINDOW)
        .max_concurrent_streams(MAX_HTTP2_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES);
    http
}

fn is_refused(response: &Response) -> bool {
    response.status() == StatusCode::TOO_MANY_REQUESTS && response.extensions().get::<Refused>().is_some()
}

/// What a connection's requests share. Each request holds a reference until its response begins.
struct Connection {
    server: Arc<Server>,
    caller: Arc<Caller>,
    scanner: Arc<Mutex<Scanner>>,
    had_request: AtomicBool,
    /// Makes an HTTP/2 connection end after its current requests, as `Connection: close` does over HTTP/1.
    go_away: Notify,
}

/// The body of an HTTP/1 request.
#[derive(Clone, Copy)]
struct Upload {
    /// The request's number on its connection.
    number: u64,
    is_discardable: bool,
}

impl Connection {
    fn new(server: Arc<Server>, socket: &CallerSocket) -> Arc<Self> {
        let had_request = AtomicBool::new(false);
        Arc::new(Self {
            server,
            caller: socket.caller.clone(),
            scanner: socket.scanner.clone(),
            had_request,
            go_away: Notify::new(),
        })
    }

    /// This is not an `async fn`, so that the stack consumes the request before hyper reads again. The request borrows
    /// hyper's read buffer, and hyper allocates another buffer if it is still borrowed.
    fn handle<S: Handler<Request>>(
        self: Arc<Self>,
        request: http::Request<Incoming>,
        stack: &mut S,
    ) -> impl Future<Output = Result<Response, Infallible>> + use<S> {
        let (mut head, body) = request.into_parts();
        let version = head.version;
        let body = RequestBody::new(&head, body);
        let mut upload = None;
        let mut sent_target = None;
        if version < Version::HTTP_2 {
            let line = self.scanner.lock().next_request();
            upload =
                (!body.is_end_stream()).then(|| Upload { number: line.number, is_discardable: body.is_discardable() });
            sent_target = line.target;
        } else {
            headers::join_cookies(&mut head.headers);
        }
        if let Err(invalid) = target::normalize(&mut head, sent_target.as_deref()) {
            // The validate layer answers it, so that it is logged and counted like any other bad request.
            head.extensions.insert(invalid);
        }
        stack.call(Request::from_parts(head, body)).then(move |Ok(mut response)| {
            self.had_request.store(true, Relaxed);
            if version < Version::HTTP_2 {
                response = self.adapt_to_http1(response, version, upload);
            } else if !self.keep_alive(&response) {
                self.go_away.notify_one();
            }
            let is_delayed = is_refused(&response) && self.server.delays_refusal();
            async move {
                if is_delayed {
                    // Boxed, so that the future of a warm request stays small.
                    Box::pin(sleep(REFUSAL_DELAY)).await;
                }
                // Interim responses must be written first. `CallerSocket::poll_flush` wakes this task once they are.
                poll_fn(|_| if self.caller.has_queued.load(Relaxed) { Poll::Pending } else { Poll::Ready(()) }).await;
                Ok(response)
            }
        })
    }

    /// Decides whether the connection may take another request after this response, and records that.
    fn keep_alive(&self, response: &Response) -> bool {
        // This comes first, so that the connection is not itself taken for an idle one.
        let state = self.caller.activity.keep_alive();
        let is_from_flood = state.calls_flooded_function || is_refused(response);
        let is_kept = self.server.allows_keep_alive(is_from_flood);
        if !is_kept {
            self.caller.activity.begin_closing();
        }
        is_kept
    }

    fn adapt_to_http1(&self, mut response: Response, version: Version, upload: Option<Upload>) -> Response {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.scanner.lock().stop();
            return response;
        }
        let is_kept = match upload.filter(|upload| !self.scanner.lock().is_complete(upload.number)) {
            None => self.keep_alive(&response),
            // This is not recorded, so that a body which never ends earns its connection no time in a full router.
            Some(Upload { is_discardable: true, .. }) => self.server.allows_keep_alive(true),
            Some(_) => false,
        };
        if !is_kept {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if version == Version::HTTP_11 && response.body().is_streaming() {
            return response.map(|body| Body::streaming(WithTrailers::new(body, self.caller.clone())));
        }
        response
    }

    /// Resolves once a whole `period` has passed without a request. A response that is still streaming does not count,
    /// since a graceful shutdown lets it finish.
    async fn until_idle(self: &Arc<Self>, period: Duration) {
        sleep(period).await;
        while self.had_request.swap(false, Relaxed) || Arc::strong_count(self) > 1 {
            sleep(period).await;
        }
    }
}
