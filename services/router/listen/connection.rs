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
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Server,
    limit::{FIRST_BYTES_GRACE, NewConnection},
    scanner::{HTTP2_FIRST_LINE, Scanner},
    socket::CallerSocket,
    trailers::WithTrailers,
};
use crate::router::{
    caller::Caller,
    layers::Handler,
    message::{Body, HTTP2_STREAM_WINDOW, Request, RequestBody, Response, headers, target},
};

/// Leaves room for large cookies. Over HTTP/1.1 hyper also allows only 100 headers.
const MAX_HEAD_BYTES: u32 = 128 << 10;
const MAX_HTTP2_STREAMS: u32 = 200;
/// How long a connection over the limit has to send its request and read the response.
const OVER_LIMIT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn serve(server: Arc<Server>, mut socket: CallerSocket, new: NewConnection, stop: CancellationToken) {
    let client_timeout = server.stack.options.client_timeout;
    let mut start = [0; HTTP2_FIRST_LINE.len()];
    let first_bytes = async {
        let peeked = timeout(FIRST_BYTES_GRACE, socket.peek(&mut start)).await;
        drop(new);
        match peeked {
            Ok(length) => length,
            Err(_) => socket.peek(&mut start).await,
        }
    };
    let Some(Ok(Ok(length))) = stop.run_until_cancelled(timeout(client_timeout, first_bytes)).await else { return };
    let may_be_http2 = HTTP2_FIRST_LINE.starts_with(&start[..length]);

    let stack = RefCell::new(server.stack.http(&socket.caller, false));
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
    }
    connection.as_mut().graceful_shutdown();
    // An error here is the caller's, such as a reset, and nothing can be done about it.
    let _ = connection.await;
}

/// Serves one request on a connection that is over the limit. Unless it is a probe, the stack answers it with 503.
pub(super) async fn serve_over_limit(server: Arc<Server>, socket: CallerSocket) {
    let stack = RefCell::new(server.stack.http(&socket.caller, true));
    let state = Connection::new(server, &socket);
    let service = service_fn(move |request| state.clone().handle(request, &mut *stack.borrow_mut()));
    let mut http = builder(OVER_LIMIT_TIMEOUT);
    http.http1().keep_alive(false);
    let _ = timeout(OVER_LIMIT_TIMEOUT, http.serve_connection(TokioIo::new(socket), service)).await;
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
        .max_concurrent_streams(MAX_HTTP2_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES);
    http
}

/// What a connection's requests share. Each request holds a reference until its response begins.
struct Connection {
    server: Arc<Server>,
    caller: Arc<Caller>,
    scanner: Arc<Mutex<Scanner>>,
    had_request: AtomicBool,
}

impl Connection {
    fn new(server: Arc<Server>, socket: &CallerSocket) -> Arc<Self> {
        let had_request = AtomicBool::new(false);
        Arc::new(Self { server, caller: socket.caller.clone(), scanner: socket.scanner.clone(), had_request })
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
        let mut large_upload_number = None;
        let mut sent_target = None;
        if version < Version::HTTP_2 {
            let line = self.scanner.lock().next_request();
            large_upload_number = (!body.is_discardable()).then_some(line.number);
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
                response = self.adapt_to_http1(response, version, large_upload_number);
            }
            async move {
                // Interim responses must be written first. `CallerSocket::poll_flush` wakes this task once they are.
                poll_fn(|_| if self.caller.has_queued.load(Relaxed) { Poll::Pending } else { Poll::Ready(()) }).await;
                Ok(response)
            }
        })
    }

    /// `large_upload_number` is the request's number on this connection, if its body is too large to be read and discarded.
    fn adapt_to_http1(&self, mut response: Response, version: Version, large_upload_number: Option<u64>) -> Response {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.scanner.lock().stop();
            return response;
        }
        let is_uploading = large_upload_number.is_some_and(|request| !self.scanner.lock().is_complete(request));
        if is_uploading || !self.server.allows_keep_alive() {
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
