//! The client for Fission's own router, which gets the requests that Tapline has no route for during a migration.

use std::{str::FromStr, time::Duration};

use http::{
    HeaderName, HeaderValue, StatusCode, Uri, Version,
    header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING},
    uri::{Authority, Scheme},
};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use tokio_util::task::TaskTracker;

use super::tunnel;
use crate::router::{
    admission::Permit,
    caller::Caller,
    error::InvocationError,
    message::{Body, Request, RequestBody, Response, headers},
};

/// Detects a fallback that leads back to us. Its value describes the request, so that a function which copies the
/// header into another call is not mistaken for a loop.
const PASSED: HeaderName = HeaderName::from_static("x-tapline-passed");
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);
const MAX_KEPT_CONNECTIONS: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("expected an http URL without a path, such as http://router.fission")]
pub(crate) struct InvalidFallback;

#[derive(Clone)]
pub(crate) struct Fallback {
    authority: Authority,
    /// It sends a request again only if no byte of it was written.
    client: Client<HttpConnector, RequestBody>,
    tunnels: TaskTracker,
}

impl FromStr for Fallback {
    type Err = InvalidFallback;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_bare = |uri: &Uri| uri.scheme() == Some(&Scheme::HTTP) && uri.path() == "/" && uri.query().is_none();
        let is_host_and_port = |it: &Authority| !it.host().is_empty() && (it.port().is_some() || *it == *it.host());
        let authority = text.parse().ok().filter(is_bare).and_then(|uri: Uri| uri.into_parts().authority);
        let authority = authority.filter(|it| is_host_and_port(it) && !it.as_str().contains('@'));
        let authority = authority.ok_or(InvalidFallback)?;
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(DIAL_TIMEOUT));
        connector.set_keepalive(Some(tunnel::KEEPALIVE_TIME));
        connector.set_keepalive_interval(Some(tunnel::KEEPALIVE_INTERVAL));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(MAX_IDLE_TIME)
            .pool_max_idle_per_host(MAX_KEPT_CONNECTIONS)
            .build(connector);
        Ok(Self { authority, client, tunnels: TaskTracker::new() })
    }
}

impl Fallback {
    pub fn has_tunnels(&self) -> bool {
        !self.tunnels.is_empty()
    }

    /// `permit` is held until the response or the WebSocket has ended.
    pub async fn send(&self, request: Request, caller: &Caller, permit: Permit) -> Result<Response, InvocationError> {
        let (mut head, body) = request.into_parts();
        let host = headers::host(&head.uri, &head.headers).and_then(|host| HeaderValue::from_bytes(host).ok());
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let host_name = host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or_default();
        let mark = headers::text(&format!("{} {host_name}{target}", head.method));
        if head.headers.get(PASSED) == Some(&mark) {
            return Err(InvocationError::FallbackLoop);
        }
        let uri = Uri::builder().scheme(Scheme::HTTP).authority(self.authority.clone()).path_and_query(target);
        head.uri = uri.build().map_err(|error| self.failure(error))?;
        head.version = Version::HTTP_11;

        let websocket = head.extensions.remove::<OnUpgrade>().filter(|_| headers::is_websocket(&head.headers));
        headers::sanitize_request(&mut head.headers);
        caller.set_forwarded_proto(&mut head.headers);
        let forwarded_for = headers::take_forwarded_for(&mut head.headers, &caller.address);
        head.headers.insert(headers::FORWARDED_FOR, forwarded_for.into_owned());
        // Without this, hyper would send no body with a GET of unknown length.
        if !body.is_end_stream() && !head.headers.contains_key(CONTENT_LENGTH) {
            head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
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
        headers::sanitize_response(&mut head.headers);
        if head.status != StatusCode::SWITCHING_PROTOCOLS {
            let body = body.map_err(move |error| {
                let _permit = &permit;
                InvocationError::broken(error)
            });
            return Ok(Response::from_parts(head, Body::streaming(body)));
        }
        let ends = websocket.zip(head.extensions.remove::<OnUpgrade>());
        let (caller, fission) = ends.ok_or_else(|| self.failure(anyhow::anyhow!("it switched protocols unasked")))?;
        self.tunnels.spawn(async move {
            let _permit = permit;
            if let Ok((caller, fission)) = tokio::try_join!(caller, fission) {
                tunnel::relay(TokioIo::new(caller), TokioIo::new(fission)).await;
            }
        });
        headers::mark_websocket(&mut head.headers);
        Ok(Response::from_parts(head, Body::EMPTY))
    }

    fn failure(&self, error: impl Into<anyhow::Error>) -> InvocationError {
        InvocationError::FallbackFailed(format!("{}: {:#}", self.authority, error.into()).into())
    }
}
