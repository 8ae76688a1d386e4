//! Applies a trigger's CORS policy: answers its preflights, and adds its headers to other responses.
//!
//! tower-http's CORS layer does not fit. It has one policy for all routes, and answers every `OPTIONS` request itself.

use futures_util::future::Either;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{
        ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
        ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
        ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
    },
};

use super::{
    requests::Matched,
    service::{Handler, Middleware, OrBoxed, respond},
};
use crate::{
    contract::Cors as Policy,
    router::message::{Request, Response, headers, plain},
};

#[derive(Clone)]
pub(crate) struct Cors;

impl<S: Handler<Matched>> Middleware<Matched, S> for Cors {
    type Inner = Matched;
    type Future = OrBoxed<S::Future>;

    fn call(&self, matched: Matched, inner: &mut S) -> Self::Future {
        let Some(policy) = matched.route.route().and_then(|route| route.trigger.cors.as_deref()) else {
            return Either::Left(inner.call(matched));
        };
        if matched.is_preflight {
            return respond(preflight_response(policy, matched.request.headers()));
        }
        let allow = allow_reading(policy, matched.request.headers());
        let response = inner.call(matched);
        Either::Right(Box::pin(async {
            let mut response = response.await?;
            add_headers(&mut response, allow);
            Ok(response)
        }))
    }
}

/// The headers for the response to a request that is no preflight.
pub(super) fn allow_reading(policy: &Policy, request: &HeaderMap) -> HeaderMap {
    let mut allow = allow_origin(policy, request);
    if !allow.is_empty() {
        allow.extend(list(&policy.exposed_headers).map(|names| (ACCESS_CONTROL_EXPOSE_HEADERS, names)));
    }
    allow
}

pub(super) fn add_headers(response: &mut Response, allow: HeaderMap) {
    // These replace the function's own headers of the same names, since browsers refuse two.
    response.headers_mut().extend(allow);
    if let Some(vary) = missing_vary(response.headers()) {
        response.headers_mut().append(VARY, vary);
    }
}

/// The headers that let the request's origin read the response. They are empty if the policy does not allow it.
fn allow_origin(policy: &Policy, request: &HeaderMap) -> HeaderMap {
    let mut headers = HeaderMap::new();
    match request.get(ORIGIN) {
        Some(_) if policy.allows_any_origin() => {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        }
        Some(origin) if policy.origins.iter().any(|listed| origin == listed) => {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            if policy.allows_credentials {
                headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
            }
        }
        _ => {}
    }
    headers
}

/// It does not check the requested method. The browser does, and allows GET, HEAD and POST even if they are not listed.
pub(super) fn preflight_response(policy: &Policy, request: &HeaderMap) -> Response {
    let allow = allow_origin(policy, request);
    let mut response = if allow.is_empty() {
        forbidden()
    } else {
        let mut response = plain(StatusCode::NO_CONTENT, "");
        let headers = response.headers_mut();
        headers.extend(allow);
        headers.extend(list(&policy.methods).map(|methods| (ACCESS_CONTROL_ALLOW_METHODS, methods)));
        headers.extend(list(&policy.request_headers).map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names)));
        headers.extend(policy.max_age_seconds.map(|seconds| (ACCESS_CONTROL_MAX_AGE, seconds.into())));
        response
    };
    response.headers_mut().insert(VARY, HeaderValue::from_static("Origin, Access-Control-Request-Method"));
    response
}

fn list(items: &[impl AsRef<str>]) -> Option<HeaderValue> {
    (!items.is_empty()).then(|| headers::text(&items.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ")))
}

/// `Origin`, unless the response's `Vary` already lists it.
pub(super) fn missing_vary(response: &HeaderMap) -> Option<HeaderValue> {
    (!headers::has_token(response, &VARY, "origin")).then_some(const { HeaderValue::from_static("Origin") })
}

/// The method that a preflight asks about. `None` for any other request.
pub(super) fn preflight_method(request: &Request) -> Option<Method> {
    if request.method() != Method::OPTIONS || !request.headers().contains_key(ORIGIN) {
        return None;
    }
    Method::from_bytes(request.headers().get(ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
}

/// The response to a wrong method on one of the router's own paths. No other site may call those, so a preflight gets 403.
pub(super) fn wrong_method(request: &Request) -> Response {
    if preflight_method(request).is_some() { forbidden() } else { plain(StatusCode::METHOD_NOT_ALLOWED, "") }
}

pub(super) fn forbidden() -> Response {
    plain(StatusCode::FORBIDDEN, "cross-origin requests not permitted\n")
}

#[cfg(test)]
mod tests {
    use tower::ServiceExt;

    use super::{super::service::Layered, *};
    use crate::router::testing::{answering, matched, request};

    #[tokio::test]
    async fn only_a_listed_origin_is_allowed_and_a_preflight_goes_no_further() {
        let policy = Policy {
            origins: vec!["https://shop.test".into()],
            methods: vec![Method::PUT],
            request_headers: Vec::new(),
            exposed_headers: Vec::new(),
            allows_credentials: false,
            max_age_seconds: None,
        };
        for (origin, is_preflight, status, is_allowed) in [
            ("https://shop.test", true, 204, true),
            ("https://other.test", true, 403, false),
            ("https://shop.test", false, 401, true),
            ("https://other.test", false, 401, false),
        ] {
            let request =
                Matched { is_preflight, ..matched(request("GET /", &[("origin", origin)]), Some(policy.clone())) };
            let response = Layered(Cors, answering(401)).oneshot(request).await.unwrap();
            assert_eq!(response.status(), status);
            assert_eq!(response.headers().contains_key(ACCESS_CONTROL_ALLOW_ORIGIN), is_allowed);
            assert_eq!(missing_vary(response.headers()), None);
        }
    }
}
