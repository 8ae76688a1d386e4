//! Decides whether a request is for a function, and for which.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use http::{HeaderName, Method, Response, StatusCode, header::LOCATION, request::Parts, uri::PathAndQuery};
use hyper::upgrade::OnUpgrade;

use super::{
    Router, Signatures,
    body::{Body, plain},
    caller::Caller,
    cors::{self, Grant},
    fallback::Unrouted,
    function::Function,
    headers,
    http1::Head,
    path::{self, Path},
    server::Port,
    table::{Match, Miss},
    version,
};

/// The router's own answer, which ends a request early.
pub(super) type Answer = Box<Response<Body>>;

const INVOKE_MODE: HeaderName = HeaderName::from_static("x-fission-invoke-mode");
const INVOCATION_ID: HeaderName = HeaderName::from_static("x-fission-invocation-id");

type Found = Match<Arc<Function>>;

pub(super) struct Routed {
    pub found: Found,
    /// What the function is told, so far.
    pub lines: Head,
    pub websocket: Option<OnUpgrade>,
    pub cors: Option<Box<Grant>>,
}

impl Router {
    /// Finds the function, checks the token, and begins the head that the function gets.
    pub(super) fn route(&self, head: &mut Parts, caller: &Caller) -> Result<Routed, Answer> {
        let path = Path::of(&head.uri, self.options.use_encoded_path);
        if let Some(answer) = self.own_path(head, &path.text, caller.port).or_else(|| redirect(&path, head)) {
            return Err(answer.into());
        }
        let host = headers::host(&head.uri, &head.headers).and_then(|host| str::from_utf8(host).ok());
        let found = self.find(head, host.unwrap_or_default(), &path.text, caller.port)?;
        let policy = found.route.as_ref().and_then(|route| route.trigger.cors.as_ref());
        let cors = policy.map(|policy| Box::new(Grant::of(policy, &head.headers)));
        if let Some(mut denial) = self.denial(head, caller.port).or_else(|| refuse_async(head, &found)) {
            // So that a page can tell that it has to log in again.
            if let Some(cors) = cors {
                cors.add_to(denial.headers_mut());
            }
            return Err(denial.into());
        }
        let target = path.forwarded(found.stripped).ok_or_else(not_found)?;

        let websocket = head.extensions.remove::<OnUpgrade>().filter(|_| headers::is_websocket(&head.headers));
        let mut lines = Head::new(&head.method, &path::with_sent_query(Some(&target), head));
        for (name, value) in found.route.iter().flat_map(|route| route.parameters(&path.text)) {
            lines.copy(name, &headers::value(headers::escaped(path.bytes_of(value)).into_owned()));
        }
        headers::prepare_request(head, &caller.address, &mut lines);
        if websocket.is_some() {
            headers::mark_websocket(&mut head.headers);
        }
        if caller.port == Port::Internal {
            Signatures::strip(head);
        }
        Ok(Routed { found, lines, websocket, cors })
    }

    /// No trigger can shadow these. Until the routes have come, a 404 would be a lie.
    fn own_path(&self, head: &Parts, path: &str, port: Port) -> Option<Response<Body>> {
        Some(match path {
            "/router-healthz" | "/readyz" | version::PATH if !matches!(head.method, Method::GET | Method::HEAD) => {
                cors::wrong_method(head)
            }
            "/router-healthz" => plain(StatusCode::OK, ""),
            "*" if head.method == Method::OPTIONS => plain(StatusCode::OK, ""),
            version::PATH => self.denial(head, port).unwrap_or_else(|| version::answer(&self.options.access.version)),
            _ if !self.has_routes.load(Relaxed) => {
                plain(StatusCode::SERVICE_UNAVAILABLE, "the router has no routes yet\n")
            }
            "/readyz" => plain(StatusCode::OK, ""),
            _ => return None,
        })
    }

    /// A preflight is answered here, ahead of the token that a browser would not send with it.
    fn find(&self, head: &Parts, host: &str, path: &str, port: Port) -> Result<Found, Answer> {
        let table = self.table.read();
        let preflight = cors::preflight_method(head);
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
                    return Err(cors::answer_preflight(policy, &head.headers).into());
                }
                table.find_trigger(host, &head.method, path)
            }
        };
        let Match { function, route, stripped } = found.map_err(|miss| unrouted(miss, head, path))?;
        Ok(Match { function: function.called(|route| self.new_function(route)), route, stripped })
    }

    /// The 401 for a request that needs a token, and has no good one.
    fn denial(&self, head: &Parts, port: Port) -> Option<Response<Body>> {
        let login = self.options.access.login.as_ref().filter(|_| port == Port::Public)?;
        login.tokens.check(&head.headers).err().map(|denial| denial.response())
    }
}

/// Running the function at once would tell the caller that a call is stored, and will be retried, when it is not.
fn refuse_async(head: &Parts, found: &Found) -> Option<Response<Body>> {
    let (_, mode) = head.headers.iter().find(|(name, _)| **name == INVOKE_MODE)?;
    // Fission's dispatcher delivers a stored call on an internal route, with its id.
    let is_delivery = found.route.is_none() && headers::has(&head.headers, &INVOCATION_ID);
    (mode.as_bytes().eq_ignore_ascii_case(b"async") && !is_delivery)
        .then(|| plain(StatusCode::NOT_IMPLEMENTED, "Tapline does not implement X-Fission-Invoke-Mode: async\n"))
}

fn redirect(path: &Path<'_>, head: &Parts) -> Option<Response<Body>> {
    let target = PathAndQuery::try_from(path.redirect()?).ok();
    let location = headers::value(path::with_sent_query(target.as_ref(), head).into_owned());
    let mut response = plain(StatusCode::MOVED_PERMANENTLY, "");
    response.headers_mut().insert(LOCATION, location);
    Some(response)
}

fn unrouted(miss: Miss, head: &Parts, path: &str) -> Response<Body> {
    let mut answer = match (miss, path) {
        // Load balancers check this.
        (_, "/") if head.method == Method::GET => plain(StatusCode::OK, ""),
        (_, "/") => cors::wrong_method(head),
        (Miss::WrongMethod, _) => plain(StatusCode::METHOD_NOT_ALLOWED, ""),
        (Miss::NoRoute, _) => not_found(),
    };
    answer.extensions_mut().insert(Unrouted);
    answer
}

fn not_found() -> Response<Body> {
    plain(StatusCode::NOT_FOUND, "404 page not found\n")
}
