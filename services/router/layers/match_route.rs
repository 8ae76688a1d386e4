//! Finds the route that a request is for. Without one, the request goes to the fallback or gets a 404 or a 405.

use std::sync::Arc;

use futures_util::future::Either;
use http::{StatusCode, header::LOCATION, uri::PathAndQuery};

use super::{
    cors,
    fallback::{FallbackRoute, unrouted},
    requests::Matched,
    service::{Handler, Middleware, OrBoxed, respond},
};
use crate::router::{
    caller::{Caller, Port},
    leases::Functions,
    message::{Request, Response, headers, not_found, plain, target::with_sent_query},
    routes::{Match, Miss, Path, Routes},
};

/// What the layers that route one connection's requests share.
pub(crate) struct Routing {
    pub routes: Arc<Routes>,
    pub functions: Arc<Functions>,
    pub caller: Arc<Caller>,
    pub fallback: Option<Arc<FallbackRoute>>,
    pub has_internal_port: bool,
    pub use_encoded_path: bool,
}

#[derive(Clone)]
pub(crate) struct MatchRoute(pub Arc<Routing>);

enum Lookup {
    Found(Match),
    /// A CORS preflight, with the route whose policy answers it.
    Preflight(Match),
    /// The path is not in its canonical form, which is this.
    Redirect(String),
    Missed(Miss),
    /// Not on this port. The fallback does not get the request either, since it might serve what we hide.
    Hidden,
    ForbiddenPreflight,
}

impl Routing {
    fn look_up(&self, request: &Request) -> Lookup {
        let path = Path::of(request.uri(), self.use_encoded_path);
        if let Some(target) = path.redirect() {
            return Lookup::Redirect(target);
        }
        let table = self.routes.table.read();
        let preflight = cors::preflight_method(request);
        match (self.caller.port, table.find_internal(&path.text)) {
            (Port::Internal, _) if preflight.is_some() => Lookup::ForbiddenPreflight,
            (Port::Internal, None) => Lookup::Hidden,
            (Port::Public, Some(_)) if self.has_internal_port => Lookup::Hidden,
            (_, Some(internal)) => internal.map_or_else(Lookup::Missed, Lookup::Found),
            (Port::Public, None) => {
                let host = headers::host(request.uri(), request.headers()).and_then(|host| str::from_utf8(host).ok());
                let host = host.unwrap_or_default();
                if let Some(route) = preflight.and_then(|method| table.find_for_preflight(host, &method, &path.text)) {
                    return Lookup::Preflight(Match::Trigger(route.clone()));
                }
                let trigger = table.find_trigger(host, request.method(), &path.text);
                trigger.map_or_else(Lookup::Missed, |route| Lookup::Found(Match::Trigger(route.clone())))
            }
        }
    }
}

impl<S: Handler<Matched>> Middleware<Request, S> for MatchRoute {
    type Inner = Matched;
    type Future = OrBoxed<S::Future>;

    fn call(&self, request: Request, inner: &mut S) -> Self::Future {
        match self.0.look_up(&request) {
            Lookup::Found(route) => Either::Left(inner.call(Matched { request, route, is_preflight: false })),
            Lookup::Preflight(route) => Either::Left(inner.call(Matched { request, route, is_preflight: true })),
            Lookup::Redirect(target) => respond(redirect(target, request)),
            Lookup::Missed(miss) => Either::Right(unrouted(request, miss, self.0.fallback.clone())),
            Lookup::Hidden => respond(not_found()),
            Lookup::ForbiddenPreflight => respond(cors::forbidden()),
        }
    }
}

fn redirect(target: String, request: Request) -> Response {
    let target = PathAndQuery::try_from(target).ok();
    let location = with_sent_query(target.as_ref(), &request.into_parts().0).into_owned();
    let mut response = plain(StatusCode::MOVED_PERMANENTLY, "");
    response.headers_mut().insert(LOCATION, headers::value(location));
    response
}

#[cfg(test)]
mod tests {
    use tower::ServiceExt;

    use super::{super::service::Layered, *};
    use crate::router::{
        routes::tests::{trigger, whole},
        testing::{answering, request, routing},
    };

    #[tokio::test]
    async fn each_port_matches_only_its_own_routes() {
        for (port, has_internal_port, line, status) in [
            (Port::Public, false, "GET /a", 201),
            (Port::Public, false, "PUT /a", 405),
            (Port::Public, false, "GET /b", 404),
            (Port::Public, false, "GET /b/../a", 301),
            (Port::Public, false, "GET /fission-function/f", 201),
            (Port::Public, true, "GET /fission-function/f", 404),
            (Port::Internal, true, "GET /fission-function/f", 201),
            (Port::Internal, true, "GET /a", 404),
        ] {
            let routing = routing(trigger("t", whole("/a"), &[("f", 1)]), port).await;
            let service = Layered(MatchRoute(Arc::new(Routing { has_internal_port, ..routing })), answering(201));
            assert_eq!(service.oneshot(request(line, &[])).await.unwrap().status(), status, "{line}");
        }
    }
}
