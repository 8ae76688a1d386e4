//! Logs one line for each request. The line has no query and no header but the request's id, since those can hold secrets.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use http::{HeaderValue, Method};
use tracing::info;

use super::{
    builtin_paths::PROBES,
    requests::Invocation,
    service::{Handler, MapWith, Middleware},
};
use crate::{
    contract::TraceId,
    router::{
        error::CALLER_LEFT,
        message::{Request, RequestId},
    },
};

const MAX_PATH_BYTES: usize = 1024;
const MAX_METHOD_BYTES: usize = 32;

#[derive(Clone)]
pub(crate) struct AccessLog {
    /// The caller's address. `None` turns the log off.
    pub peer: Option<HeaderValue>,
}

impl<S: Handler<Request>> Middleware<Request, S> for AccessLog {
    type Inner = Request;
    type Future = MapWith<S::Future, Option<Box<Line>>>;

    fn call(&self, mut request: Request, inner: &mut S) -> Self::Future {
        let peer = self.peer.as_ref().filter(|_| !PROBES.contains(&request.uri().path()));
        let line = peer.map(|peer| Line::begin(&mut request, peer));
        MapWith::new(inner.call(request), line, |line, Ok(response)| {
            if let Some(mut line) = line {
                line.status = response.status().as_u16();
            }
            Ok(response)
        })
    }
}

/// A request extension through which an inner layer adds to the line.
#[derive(Clone, Default)]
struct Invoked(Arc<OnceLock<(String, RequestId, TraceId)>>);

/// Adds the function, the request id and the trace id to the request's line, if it has one.
pub(super) fn record(invocation: &Invocation) {
    if let Some(Invoked(fields)) = invocation.request.extensions().get() {
        let request_id = invocation.forwarding.request_id.clone();
        fields.get_or_init(|| (invocation.function.key.to_string(), request_id, invocation.trace.sampling.trace_id()));
    }
}

/// It is logged when it is dropped, so that a request whose caller hangs up is logged too.
pub(crate) struct Line {
    began: Instant,
    peer: HeaderValue,
    method: Method,
    path: String,
    invoked: Invoked,
    status: u16,
}

impl Line {
    fn begin(request: &mut Request, peer: &HeaderValue) -> Box<Self> {
        let invoked = Invoked::default();
        request.extensions_mut().insert(invoked.clone());
        let method = request.method().clone();
        let path = truncate(request.uri().path(), MAX_PATH_BYTES).to_owned();
        Box::new(Self { began: Instant::now(), peer: peer.clone(), method, path, invoked, status: CALLER_LEFT })
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let invoked = self.invoked.0.get();
        // The caller's text is passed as `str`, which the log quotes and escapes.
        info!(
            target: "access",
            peer = self.peer.to_str().ok(),
            method = truncate(self.method.as_str(), MAX_METHOD_BYTES),
            path = self.path.as_str(),
            status = self.status,
            millis = self.began.elapsed().as_micros() as f64 / 1000.0,
            function = invoked.map(|(function, ..)| function.as_str()),
            request = invoked.map(|(_, id, _)| id.as_str()),
            trace_id = invoked.map(|(.., trace)| tracing::field::display(trace)),
            "access"
        );
    }
}

fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

#[cfg(test)]
mod tests {
    use tower::{Service, ServiceExt, service_fn};

    use super::{super::service::Layered, *};
    use crate::router::testing::{Logs, answering, request};

    #[tokio::test]
    async fn a_request_is_logged_without_its_query_even_if_its_caller_leaves_and_a_probe_is_not() {
        let logs = Logs::capture();
        let peer = Some(HeaderValue::from_static("192.0.2.1"));
        let service = Layered(AccessLog { peer: peer.clone() }, answering(201));
        service.clone().oneshot(request("GET /a?token=hunter2", &[])).await.unwrap();
        service.oneshot(request("GET /readyz", &[])).await.unwrap();
        drop(Layered(AccessLog { peer }, service_fn(|_| std::future::pending())).call(request("PUT /b", &[])));

        let [answered, left] = &logs.lines()[..] else { panic!("{:?}", logs.lines()) };
        assert!(answered.contains(r#"peer="192.0.2.1" method="GET" path="/a" status=201"#), "{answered}");
        assert!(left.contains(r#"method="PUT" path="/b" status=499"#), "{left}");
    }
}
