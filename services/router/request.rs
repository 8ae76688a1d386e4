//! A request's way through the router, from top to bottom.

use std::sync::atomic::Ordering::Relaxed;

use http::{HeaderValue, Method, Request, Response, StatusCode, header::LOCATION, request::Parts};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use tracing::{debug, warn};

use super::{
    Router,
    body::{Body, Upload, plain},
    fallback::Unrouted,
    headers::{self, REQUEST_ID},
    metrics::Call,
    path::Path,
    proxy,
    refusal::Refusal,
    table::{Match, Miss},
    trace::{Arrival, RequestTrace},
};

/// A request that is ready to be sent.
struct Routed {
    found: Match,
    websocket: Option<OnUpgrade>,
}

impl Router {
    pub(super) async fn handle(&self, request: Request<Incoming>, peer: &HeaderValue) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        let arrival = Arrival::of(&head);
        let Routed { found: Match { function, route, .. }, websocket } = match self.route(&mut head, peer) {
            Ok(routed) => routed,
            Err(answer) => {
                if let (Some(fallback), Some(Unrouted)) = (&self.options.fallback, answer.extensions().get()) {
                    return Box::pin(self.pass(fallback, head, body, peer)).await;
                }
                self.traffic.answered_alone(head.uri.path(), &head.method, answer.status());
                return *answer;
            }
        };
        let request_id = headers::request_id(&head.headers);
        head.headers.insert(REQUEST_ID, request_id.clone());

        let mut call = Call::begin(function, route, &head.method);
        let function = &call.function;
        let mut trace =
            RequestTrace::begin(arrival, &mut head, function, call.route.as_ref().map_or("", |route| &route.label));
        let trace_id = trace.id();
        let request = Request::from_parts(head, Upload::new(body));
        let outcome = proxy::forward(function, request, websocket, self.options.stream_idle_timeout, &mut trace).await;
        let mut response = outcome.unwrap_or_else(|refusal| {
            trace.refused(&refusal);
            let (function, request) = (&function.key, request_id.to_str().unwrap_or_default());
            match refusal {
                Refusal::Broken(_) | Refusal::CannotDial(_) | Refusal::ConnectionRefused | Refusal::TimedOut => {
                    warn!(%function, request, %trace_id, "a request failed: {refusal}");
                }
                // These come in floods, and a failed start is logged once by the executor.
                _ => debug!(%function, request, %trace_id, "a request was refused: {refusal}"),
            }
            self.traffic.refused(&refusal);
            refusal.response(&request_id, trace_id, self.options.show_causes)
        });
        let (request, status) = (request_id.to_str(), response.status().as_u16());
        debug!(function = %function.key, request = request.ok(), %trace_id, status, "answered a request");
        trace.end(status);
        call.answered(response.status());
        response.body_mut().count_at_end(call);
        response.headers_mut().insert(REQUEST_ID, request_id);
        response
    }

    /// Finds the function and rewrites the head for it, or else gives the router's own answer.
    fn route(&self, head: &mut Parts, peer: &HeaderValue) -> Result<Routed, Box<Response<Body>>> {
        let path = Path::of(&head.uri, self.options.use_encoded_path);
        if let Some(answer) = self.probe(&head.method, &path.text).or_else(|| redirect(&path)) {
            return Err(answer.into());
        }
        let host = headers::host(&head.uri, &head.headers);
        let found = {
            let (table, host) = (self.table.read(), host.as_ref().and_then(|host| host.to_str().ok()));
            let internal = table.find_internal(&path.text);
            internal.unwrap_or_else(|| table.find_trigger(host.unwrap_or_default(), &head.method, &path.text))
        };
        let found = found.map_err(|miss| unrouted(miss, &head.method, &path.text))?;
        let target = path.forwarded(found.stripped).ok_or_else(not_found)?;

        let websocket = head.extensions.remove::<OnUpgrade>().filter(|_| headers::is_websocket(&head.headers));
        headers::prepare_request(&mut head.headers, &head.uri, host, peer);
        if websocket.is_some() {
            headers::mark_websocket(&mut head.headers);
        }
        for (name, value) in found.route.iter().flat_map(|route| route.parameters(&path.text)) {
            head.headers.insert(name, headers::text(value));
        }
        head.uri = target;
        Ok(Routed { found, websocket })
    }

    /// No trigger can shadow these. Until the routes have come, a 404 would be a lie.
    fn probe(&self, method: &Method, path: &str) -> Option<Response<Body>> {
        let status = match path {
            "/router-healthz" | "/readyz" if !matches!(*method, Method::GET | Method::HEAD) => {
                StatusCode::METHOD_NOT_ALLOWED
            }
            "/router-healthz" => StatusCode::OK,
            _ if !self.has_routes.load(Relaxed) => {
                return Some(plain(StatusCode::SERVICE_UNAVAILABLE, "the router has no routes yet\n"));
            }
            "/readyz" => StatusCode::OK,
            _ => return None,
        };
        Some(plain(status, ""))
    }
}

fn redirect(path: &Path<'_>) -> Option<Response<Body>> {
    let location = headers::text(&path.redirect()?);
    let mut response = plain(StatusCode::MOVED_PERMANENTLY, "");
    response.headers_mut().insert(LOCATION, location);
    Some(response)
}

fn unrouted(miss: Miss, method: &Method, path: &str) -> Response<Body> {
    let mut answer = match (miss, path) {
        // Load balancers check this.
        (_, "/") if method == Method::GET => plain(StatusCode::OK, ""),
        (_, "/") | (Miss::WrongMethod, _) => plain(StatusCode::METHOD_NOT_ALLOWED, ""),
        (Miss::NoRoute, _) => not_found(),
    };
    answer.extensions_mut().insert(Unrouted);
    answer
}

fn not_found() -> Response<Body> {
    plain(StatusCode::NOT_FOUND, "404 page not found\n")
}
