//! What browsers are told: a trigger's CORS policy, and the two headers that Fission v1.27 puts on every response.

use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode,
    header::{
        ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
        ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
        ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY, X_CONTENT_TYPE_OPTIONS,
    },
    request::Parts,
};

use super::{
    body::{Body, plain},
    headers::{has_token, text},
};
use crate::contract::Cors;

/// The method that a preflight asks about. `None` for any other request.
pub(super) fn preflight_method(head: &Parts) -> Option<Method> {
    if head.method != Method::OPTIONS || !head.headers.contains_key(ORIGIN) {
        return None;
    }
    Method::from_bytes(head.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
}

pub(super) fn answer_preflight(cors: &Cors, request: &HeaderMap) -> Response<Body> {
    let mut grant = Grant::of(cors, request);
    grant.0.remove(ACCESS_CONTROL_EXPOSE_HEADERS);
    // The browser judges the method, and takes GET, HEAD and POST as allowed even if they are not listed.
    let mut response = if grant.0.is_empty() {
        forbidden()
    } else {
        let mut response = plain(StatusCode::NO_CONTENT, "");
        let headers = response.headers_mut();
        headers.extend(grant.0);
        headers.extend(list(&cors.methods).map(|methods| (ACCESS_CONTROL_ALLOW_METHODS, methods)));
        headers.extend(list(&cors.request_headers).map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names)));
        headers.extend(cors.max_age_seconds.map(|seconds| (ACCESS_CONTROL_MAX_AGE, seconds.into())));
        response
    };
    response.headers_mut().insert(VARY, HeaderValue::from_static("Origin, Access-Control-Request-Method"));
    response
}

/// For the router's own paths, which are for no other site.
pub(super) fn wrong_method(head: &Parts) -> Response<Body> {
    if preflight_method(head).is_some() { forbidden() } else { plain(StatusCode::METHOD_NOT_ALLOWED, "") }
}

pub(super) fn forbidden() -> Response<Body> {
    plain(StatusCode::FORBIDDEN, "cross-origin requests not permitted\n")
}

/// The headers that let the request's origin read the response. None, if it may not.
pub(super) struct Grant(HeaderMap);

impl Grant {
    pub fn of(cors: &Cors, request: &HeaderMap) -> Self {
        let mut headers = HeaderMap::new();
        let is_listed = |origin: &HeaderValue| cors.origins.iter().any(|listed| origin == listed);
        match request.get(ORIGIN) {
            Some(_) if cors.allows_any_origin() => {
                headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
            }
            Some(origin) if is_listed(origin) => {
                headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
                if cors.allows_credentials {
                    headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
                }
            }
            _ => return Self(headers),
        }
        headers.extend(list(&cors.exposed_headers).map(|names| (ACCESS_CONTROL_EXPOSE_HEADERS, names)));
        Self(headers)
    }

    /// It replaces the function's own headers of those names, since browsers refuse two.
    pub fn add_to(self, response: &mut HeaderMap) {
        response.extend(self.0);
        vary_by_origin(response);
    }
}

pub(super) fn add_security_headers(response: &mut HeaderMap) {
    response.entry(X_CONTENT_TYPE_OPTIONS).or_insert(const { HeaderValue::from_static("nosniff") });
    vary_by_origin(response);
}

fn vary_by_origin(response: &mut HeaderMap) {
    if !has_token(response, &VARY, "origin") {
        response.append(VARY, const { HeaderValue::from_static("Origin") });
    }
}

fn list(items: &[impl AsRef<str>]) -> Option<HeaderValue> {
    (!items.is_empty()).then(|| text(&items.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ")))
}
