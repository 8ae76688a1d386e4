//! Chooses one of the route's functions, and works out the path and the parameters that it gets.

use std::sync::Arc;

use futures_util::future::Either;
use http::HeaderName;

use super::{
    access_log,
    enqueue::INVOCATION_ID,
    fallback::unrouted,
    match_route::Routing,
    requests::{Invocation, Matched, Mode},
    service::{Handler, Middleware, OrBoxed, respond},
};
use crate::{
    contract::Key,
    router::{
        caller::Port,
        leases::Function,
        message::{Request, RequestId, headers, not_found},
        routes::{Match, Miss, Path},
        upstream::Forwarding,
    },
    signature::{SIGNATURE, TIMESTAMP},
};

const INVOKE_MODE: HeaderName = HeaderName::from_static("x-fission-invoke-mode");

#[derive(Clone)]
pub(crate) struct ChooseFunction(pub Arc<Routing>);

impl ChooseFunction {
    /// The function or version of this key or, if the key is an alias's, one of its versions.
    fn function(&self, key: &Key, request: &Request) -> Option<Arc<Function>> {
        let Routing { functions, routes, .. } = &*self.0;
        functions.get_or_create(key, routes).or_else(|| {
            let table = routes.table.read();
            let alias = table.aliases.get(key)?.clone();
            let live = alias.split.as_ref().and_then(|_| table.functions.get(&key.unqualified()));
            let sticky_key = live.and_then(|live| live.sticky.as_ref()?.key(request.headers(), request.uri()));
            drop(table);
            let draw = sticky_key.map_or_else(|| fastrand::u32(..100), |key| sticky_draw(&key));
            functions.get_or_create(alias.choose(draw), routes)
        })
    }

    /// `None` if the function would see a path that loads code into its runtime.
    fn forwarding(&self, request: &Request, route: &Match) -> Option<Forwarding> {
        let path = Path::of(request.uri(), self.0.use_encoded_path);
        let mut parameters = Vec::new();
        let stripped_bytes = match route {
            Match::Internal { prefix_bytes, .. } => *prefix_bytes,
            Match::Trigger(route) => {
                for (name, value) in route.parameters(&path.text) {
                    parameters
                        .push((name.clone(), headers::value(headers::escaped(path.bytes_of(value)).into_owned())));
                }
                route.stripped_bytes(&path.text)
            }
        };
        let request_id = RequestId::of(request.headers());
        Some(Forwarding {
            target: path.forwarded(stripped_bytes)?,
            parameters,
            request_id,
            caller: Some(self.0.caller.clone()),
        })
    }
}

impl<S: Handler<Invocation>> Middleware<Matched, S> for ChooseFunction {
    type Inner = Invocation;
    type Future = OrBoxed<S::Future>;

    fn call(&self, Matched { mut request, route, .. }: Matched, inner: &mut S) -> Self::Future {
        let key = match &route {
            Match::Trigger(route) => route.choose_function(),
            Match::Internal { function, .. } => Some(function),
        };
        let Some(function) = key.and_then(|key| self.function(key, &request)) else {
            return Either::Right(unrouted(request, Miss::NoRoute, self.0.fallback.clone()));
        };
        let mode = if is_async(&request, &route) { Mode::Enqueue } else { Mode::Wait };
        let Some(forwarding) = self.forwarding(&request, &route) else { return respond(not_found()) };
        let if_deleted = self.0.fallback.clone().map(|fallback| fallback.if_deleted(&request));
        // A function that saw the signature could repeat the call.
        if self.0.caller.port == Port::Internal {
            request.headers_mut().remove(SIGNATURE);
            request.headers_mut().remove(TIMESTAMP);
        }
        let mut invocation = Invocation::new(function, request, forwarding);
        invocation.if_deleted = if_deleted;
        invocation.mode = mode;
        if let Match::Trigger(route) = route {
            invocation.route = Some(route);
        }
        access_log::record(&invocation);
        Either::Left(inner.call(invocation))
    }
}

/// A number below 100. It is 64-bit FNV-1a, as in Fission's router, so that both send a key to the same side of a split.
fn sticky_draw(key: &[u8]) -> u32 {
    let add = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    (key.iter().fold(0xcbf2_9ce4_8422_2325, add) % 100) as u32
}

fn is_async(request: &Request, route: &Match) -> bool {
    if route.route().is_some_and(|route| route.trigger.is_async) {
        return true;
    }
    let Some(mode) = headers::get(request.headers(), &INVOKE_MODE) else { return false };
    // Fission's dispatcher delivers a stored call on an internal route, with its id. That call is to run now.
    let is_delivery = route.route().is_none() && request.headers().contains_key(INVOCATION_ID);
    mode.as_bytes().eq_ignore_ascii_case(b"async") && !is_delivery
}

#[cfg(test)]
mod tests {
    use tower::{ServiceExt, service_fn};

    use super::{super::service::Layered, *};
    use crate::router::{
        message::Response,
        routes::tests::{prefix, trigger},
        testing::{request, response, routing},
    };

    async fn choose(weights: &[(&str, u32)], request: Request) -> Response {
        let routing = routing(trigger("t", prefix("/api"), weights), Port::Public).await;
        let route =
            Match::Trigger(routing.routes.table.read().find_trigger("", request.method(), "/api").unwrap().clone());
        let inner = service_fn(async |invocation: Invocation| {
            let mut response = response(200);
            let seen = format!("{} {}", invocation.function.key, invocation.forwarding.target);
            response.headers_mut().insert("seen", headers::text(&seen));
            Ok(response)
        });
        let service = Layered(ChooseFunction(Arc::new(routing)), inner);
        service.oneshot(Matched { request, route, is_preflight: false }).await.unwrap()
    }

    #[test]
    fn a_sticky_key_draws_by_fnv_1a() {
        assert_eq!(u64::from(sticky_draw(b"foobar")), 0x8594_4171_f739_67e8_u64 % 100);
    }

    #[tokio::test]
    async fn a_function_with_weight_gets_the_request_without_its_prefix() {
        let response = choose(&[("f", 0), ("g", 1)], request("GET /api/items?a=b", &[])).await;
        assert_eq!(response.headers()["seen"], "default/g /items?a=b");
    }

    #[tokio::test]
    async fn no_function_gets_a_load_endpoint_or_a_route_without_weights() {
        assert_eq!(choose(&[("f", 1)], request("GET /api/v2/specialize", &[])).await.status(), 404);
        assert_eq!(choose(&[("f", 0)], request("GET /api", &[])).await.status(), 404);
    }
}
