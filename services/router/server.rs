//! Callers' connections.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use http::{HeaderValue, Version, header::CONNECTION};
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Router, headers, tunnel};
use crate::net::accept;

/// For a request's head, and so also for an idle connection. Above the 60 s after which load balancers close theirs.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
/// About what hyper allows over HTTP/1.1. Its default of 16 KiB is too little for large cookies.
const MAX_HTTP2_HEAD_BYTES: u32 = 400 << 10;

pub(crate) struct Listeners {
    pub public: TcpListener,
    pub internal: Option<TcpListener>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Port {
    Public,
    Internal,
}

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
                // A token of its own, because each poll of a shared one would contend for its lock.
                tasks.spawn(self.clone().converse(socket, caller, stop.child_token()));
            }
        };
        tokio::join!(serve(Some(listeners.public), Port::Public), serve(listeners.internal, Port::Internal));
    }

    async fn converse(self: Arc<Self>, socket: TcpStream, caller: Caller, stop: CancellationToken) {
        let caller = Arc::new((self, caller));
        let service = service_fn(move |request| {
            let caller = caller.clone();
            async move {
                let is_http1 = request.version() < Version::HTTP_2;
                let mut response = caller.0.handle(request, &caller.1).await;
                if caller.0.is_stopping.load(Relaxed) && is_http1 && !response.status().is_informational() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            }
        });
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).title_case_headers(true);
        http.http2().max_header_list_size(MAX_HTTP2_HEAD_BYTES);
        let mut connection = pin!(http.serve_connection_with_upgrades(TokioIo::new(socket), service));
        if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            // How a caller's connection ends is the caller's business.
            let _ = connection.await;
        }
    }
}
