//! Passes what Tapline has no route for to Fission's router, during a move.

use std::{str::FromStr, time::Duration};

use http::{
    HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version,
    header::HOST,
    request::Parts,
    uri::{Authority, Scheme},
};
use hyper::upgrade::OnUpgrade;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use tokio_util::task::TaskTracker;
use tracing::{debug, warn};

use super::{
    Router,
    body::{Body, plain},
    headers,
    refusal::Refusal,
    tunnel,
    upload::Upload,
};
use crate::telemetry::traces::Context;

/// Names the request that was passed on, so that a function that copies it into another call is not taken for a loop.
const PASSED: HeaderName = HeaderName::from_static("x-tapline-passed");
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const KEEP_CONNECTION: Duration = Duration::from_secs(30);
const MAX_KEPT_CONNECTIONS: usize = 256;

/// Marks an answer that says only that there is no route. The request is still as it came.
#[derive(Clone)]
pub(super) struct Unrouted;

#[derive(Clone)]
pub(crate) struct Fallback {
    authority: Authority,
    /// It sends a request again only if no byte of it was written.
    client: Client<HttpConnector, Upload>,
    tunnels: TaskTracker,
}

impl FromStr for Fallback {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_bare = |uri: &Uri| uri.scheme() == Some(&Scheme::HTTP) && uri.path() == "/" && uri.query().is_none();
        let is_host_and_port = |it: &Authority| !it.host().is_empty() && (it.port().is_some() || *it == *it.host());
        let authority = text.parse().ok().filter(is_bare).and_then(|uri: Uri| uri.into_parts().authority);
        let authority = authority.filter(|it| is_host_and_port(it) && !it.as_str().contains('@'));
        let authority = authority.ok_or("expected an http URL without a path, such as http://router.fission")?;
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(DIAL_TIMEOUT));
        connector.set_keepalive(Some(tunnel::PROBE_AFTER));
        connector.set_keepalive_interval(Some(tunnel::PROBE_EVERY));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(KEEP_CONNECTION)
            .pool_max_idle_per_host(MAX_KEPT_CONNECTIONS)
            .build(connector);
        Ok(Self { authority, client, tunnels: TaskTracker::new() })
    }
}

impl Fallback {
    pub(super) fn has_tunnels(&self) -> bool {
        !self.tunnels.is_empty()
    }

    async fn send(&self, mut head: Parts, body: Upload, peer: &HeaderValue) -> Result<Response<Body>, Refusal> {
        let host = headers::host(&head.uri, &head.headers).and_then(|host| HeaderValue::from_bytes(host).ok());
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let host_name = host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or_default();
        let mark = headers::text(&format!("{} {host_name}{target}", head.method));
        if head.headers.get(PASSED) == Some(&mark) {
            return Err(Refusal::FallbackLoop);
        }
        let uri = Uri::builder().scheme(Scheme::HTTP).authority(self.authority.clone()).path_and_query(target);
        head.uri = uri.build().map_err(|error| self.failure(error))?;
        head.version = Version::HTTP_11;

        let websocket = head.extensions.remove::<OnUpgrade>().filter(|_| headers::is_websocket(&head.headers));
        headers::prepare_relay(&mut head.headers, peer);
        headers::frame_upload(&mut head.headers, &body);
        head.headers.insert(PASSED, mark);
        if let Some(host) = host {
            head.headers.insert(HOST, host);
        }
        if websocket.is_some() {
            headers::mark_websocket(&mut head.headers);
        }

        let sent = self.client.request(Request::from_parts(head, body)).await;
        let (mut head, body) = sent.map_err(|error| self.failure(error))?.into_parts();
        head.version = Version::HTTP_11;
        headers::prepare_response(&mut head.headers);
        if head.status != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(Response::from_parts(head, Body::relayed(body)));
        }
        let ends = websocket.zip(head.extensions.remove::<OnUpgrade>());
        let (caller, fission) = ends.ok_or_else(|| self.failure(anyhow::anyhow!("it switched protocols unasked")))?;
        self.tunnels.spawn(async {
            if let Ok((caller, fission)) = tokio::try_join!(caller, fission) {
                tunnel::relay(TokioIo::new(caller), TokioIo::new(fission)).await;
            }
        });
        headers::mark_websocket(&mut head.headers);
        Ok(Response::from_parts(head, Body::default()))
    }

    fn failure(&self, error: impl Into<anyhow::Error>) -> Refusal {
        Refusal::FallbackFailed(format!("{}: {:#}", self.authority, error.into()).into())
    }
}

impl Router {
    pub(super) async fn pass(&self, (to, head, body): (Fallback, Parts, Upload), peer: &HeaderValue) -> Response<Body> {
        let method = head.method.clone();
        let request_id = headers::request_id(head.headers.get(headers::REQUEST_ID).cloned());
        let errors = self.options.access.errors.for_request(&head.headers);
        let is_health_check = method == Method::GET && head.uri.path() == "/";
        let response = to.send(head, body, peer).await.unwrap_or_else(|refusal| {
            // Trouble with the fallback must not make a load balancer take this router out.
            if is_health_check {
                debug!("answering a health check alone: {refusal}");
                return plain(StatusCode::OK, "");
            }
            warn!(request = request_id.to_str().ok(), "a request was not passed on: {refusal}");
            self.traffic.refused(&refusal);
            refusal.response(&request_id, Context::entering(None).trace_id(), errors)
        });
        self.traffic.passed_on(&method, response.status());
        response
    }
}
