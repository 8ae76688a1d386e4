//! A request's way through the router, from top to bottom.

use std::sync::atomic::Ordering::Relaxed;

use http::{Method, Request, Response, StatusCode, header::LOCATION, request::Parts};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use tracing::{debug, warn};

use super::{
    Access, Router, Signatures,
    access_log::Entry,
    body::{Body, Upload, plain},
    cors::{self, Grant},
    fallback::{Fallback, Unrouted},
    headers::{self, REQUEST_ID},
    metrics::Call,
    path::Path,
    proxy,
    refusal::Refusal,
    server::{Caller, Port},
    table::{Match, Miss},
    trace::{Arrival, RequestTrace},
    version,
};

pub(super) const PROBES: [&str; 2] = ["/router-healthz", "/readyz"];

/// The router's own answer, which ends a request early.
type Answer = Box<Response<Body>>;

/// A request that is ready to be sent.
struct Routed {
    found: Match,
    websocket: Option<OnUpgrade>,
    cors: Option<Box<Grant>>,
}

impl Router {
    pub(super) async fn handle(&self, request: Request<Incoming>, caller: &Caller) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        let (access, arrival) = (&self.options.access, Arrival::of(&head));
        let mut entry = (access.is_logged && !PROBES.contains(&head.uri.path())).then(|| Entry::begin(&head, caller));

        let mut response = match self.admit(&head, body, caller.port).await {
            Ok(body) => match self.route(&mut head, caller) {
                Ok(routed) => self.call(routed, head, body, arrival, entry.as_deref_mut()).await,
                Err(answer) => match (self.fallback(caller.port), answer.extensions().get()) {
                    (Some(fallback), Some(Unrouted)) => {
                        Box::pin(self.pass(fallback, head, body, &caller.address)).await
                    }
                    _ => self.answer_alone(&head, *answer),
                },
            },
            Err(answer) => self.answer_alone(&head, *answer),
        };
        if access.adds_security_headers {
            cors::add_security_headers(response.headers_mut());
        }
        if let Some(entry) = &mut entry {
            entry.status = response.status().as_u16();
        }
        response
    }

    /// The two steps that read the body. They are boxed, so that other requests do not carry their size.
    async fn admit(&self, head: &Parts, body: Incoming, port: Port) -> Result<Upload, Answer> {
        let Access { login, signatures, .. } = &self.options.access;
        match (port, login, signatures) {
            (Port::Public, Some(login), _) if head.uri.path() == login.path => {
                Err(Box::pin(login.answer(head, body)).await.into())
            }
            (Port::Internal, _, Some(signatures)) if !PROBES.contains(&head.uri.path()) => {
                let body = Box::pin(signatures.verified(head, body)).await;
                body.map(Upload::held).map_err(|rejection| rejection.response().into())
            }
            _ => Ok(Upload::new(body)),
        }
    }

    /// Finds the function, checks the token, and rewrites the head.
    fn route(&self, head: &mut Parts, caller: &Caller) -> Result<Routed, Answer> {
        let path = Path::of(&head.uri, self.options.use_encoded_path);
        if let Some(answer) = self.own_path(head, &path.text, caller.port).or_else(|| redirect(&path)) {
            return Err(answer.into());
        }
        let host = headers::host(&head.uri, &head.headers);
        let host_name = host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or_default();
        let found = self.find(head, host_name, &path.text, caller.port)?;
        let policy = found.route.as_ref().and_then(|route| route.trigger.cors.as_ref());
        let cors = policy.map(|policy| Box::new(Grant::of(policy, &head.headers)));
        if let Some(mut denial) = self.denial(head, caller.port) {
            // So that a page can tell that it has to log in again.
            if let Some(cors) = cors {
                cors.add_to(denial.headers_mut());
            }
            return Err(denial.into());
        }
        let target = path.forwarded(found.stripped).ok_or_else(not_found)?;

        let websocket = head.extensions.remove::<OnUpgrade>().filter(|_| headers::is_websocket(&head.headers));
        headers::prepare_request(&mut head.headers, &head.uri, host, &caller.address);
        if websocket.is_some() {
            headers::mark_websocket(&mut head.headers);
        }
        for (name, value) in found.route.iter().flat_map(|route| route.parameters(&path.text)) {
            head.headers.insert(name, headers::text(value));
        }
        head.uri = target;
        if caller.port == Port::Internal {
            Signatures::strip(head);
        }
        Ok(Routed { found, websocket, cors })
    }

    /// No trigger can shadow these. Until the routes have come, a 404 would be a lie.
    fn own_path(&self, head: &Parts, path: &str, port: Port) -> Option<Response<Body>> {
        Some(match path {
            "/router-healthz" | "/readyz" | version::PATH if !matches!(head.method, Method::GET | Method::HEAD) => {
                cors::wrong_method(head)
            }
            "/router-healthz" => plain(StatusCode::OK, ""),
            version::PATH => self.denial(head, port).unwrap_or_else(|| version::answer(&self.options.access.version)),
            _ if !self.has_routes.load(Relaxed) => {
                plain(StatusCode::SERVICE_UNAVAILABLE, "the router has no routes yet\n")
            }
            "/readyz" => plain(StatusCode::OK, ""),
            _ => return None,
        })
    }

    /// A preflight is answered here, ahead of the token that a browser would not send with it.
    fn find(&self, head: &Parts, host: &str, path: &str, port: Port) -> Result<Match, Answer> {
        let (table, preflight) = (self.table.read(), cors::preflight_method(head));
        let found = match (port, table.find_internal(path)) {
            (Port::Internal, _) if preflight.is_some() => return Err(cors::forbidden().into()),
            (Port::Internal, None) => return Err(not_found().into()),
            // Not for the fallback either, whose public port may serve them.
            (Port::Public, Some(_)) if self.options.access.has_internal_port => return Err(not_found().into()),
            (_, Some(internal)) => internal,
            (Port::Public, None) => {
                if let Some(method) = preflight
                    && let Some(policy) = table.find_cors(host, &method, path)
                {
                    return Err(cors::answer_preflight(policy, &method, &head.headers).into());
                }
                table.find_trigger(host, &head.method, path)
            }
        };
        found.map_err(|miss| unrouted(miss, &head.method, path).into())
    }

    /// The 401 for a request that needs a token, and has no good one.
    fn denial(&self, head: &Parts, port: Port) -> Option<Response<Body>> {
        let login = self.options.access.login.as_ref().filter(|_| port == Port::Public)?;
        login.tokens.check(&head.headers).err().map(|denial| denial.response())
    }

    async fn call(
        &self,
        routed: Routed,
        mut head: Parts,
        body: Upload,
        arrival: Arrival,
        entry: Option<&mut Entry>,
    ) -> Response<Body> {
        let Routed { found: Match { function, route, .. }, websocket, cors } = routed;
        let errors = self.options.access.errors.for_request(&head.headers);
        let request_id = headers::request_id(&head.headers);
        head.headers.insert(REQUEST_ID, request_id.clone());

        let mut call = Call::begin(function, route, &head.method);
        let function = &call.function;
        let mut trace =
            RequestTrace::begin(arrival, &mut head, function, call.route.as_ref().map_or("", |route| &route.label));
        let trace_id = trace.id();
        if let Some(entry) = entry {
            entry.calls(&function.key, &request_id, trace_id);
        }
        let request = Request::from_parts(head, body);
        let outcome = if function.load() >= self.capacity.share() {
            Err(Refusal::QueueFull)
        } else {
            proxy::forward(function, request, websocket, self.options.stream_idle_timeout, &mut trace).await
        };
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
            refusal.response(&request_id, trace_id, errors)
        });
        let (request, status) = (request_id.to_str(), response.status().as_u16());
        debug!(function = %function.key, request = request.ok(), %trace_id, status, "answered a request");
        trace.end(status);
        call.answered(response.status());
        response.body_mut().count_at_end(call);
        response.headers_mut().insert(REQUEST_ID, request_id);
        if let Some(cors) = cors {
            cors.add_to(response.headers_mut());
        }
        response
    }

    fn fallback(&self, port: Port) -> Option<&Fallback> {
        match port {
            Port::Public => self.options.fallback.as_ref(),
            Port::Internal => self.options.internal_fallback.as_ref(),
        }
    }

    fn answer_alone(&self, head: &Parts, answer: Response<Body>) -> Response<Body> {
        self.traffic.answered_alone(head.uri.path(), &head.method, answer.status());
        answer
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
