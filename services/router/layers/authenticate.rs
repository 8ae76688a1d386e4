//! Answers 401 to a request that has no valid token, if the router requires one.

use std::sync::Arc;

use futures_util::future::Either;
use http::{HeaderValue, StatusCode, header::WWW_AUTHENTICATE};

use super::{
    login::Login,
    requests::Matched,
    service::{Handler, Middleware, OrBoxed, respond},
};
use crate::router::{
    admission::CallerId,
    message::{Request, Response, plain},
};

#[derive(Clone)]
pub(crate) struct Authenticate {
    /// `None` lets every request pass.
    pub login: Option<Arc<Login>>,
}

impl<S: Handler<Matched>> Middleware<Matched, S> for Authenticate {
    type Inner = Matched;
    type Future = OrBoxed<S::Future>;

    fn call(&self, mut matched: Matched, inner: &mut S) -> Self::Future {
        match rejection(self.login.as_deref(), &mut matched.request) {
            Some(response) => respond(response),
            None => Either::Left(inner.call(matched)),
        }
    }
}

/// The 401 for a request that needs a token and has no valid one. A valid token's subject is noted in the request.
pub(super) fn rejection(login: Option<&Login>, request: &mut Request) -> Option<Response> {
    let error = match login?.tokens.check(request.headers()) {
        Ok(subject) => {
            request.extensions_mut().insert(CallerId::of_subject(&subject?));
            return None;
        }
        Err(error) => error,
    };
    let mut response = plain(StatusCode::UNAUTHORIZED, format!("unauthorized: {error}\n"));
    response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    Some(response)
}

#[cfg(test)]
mod tests {
    use tower::ServiceExt;

    use super::{super::service::Layered, *};
    use crate::router::{
        jwt::unix_seconds,
        testing::{answering, login, matched, request},
    };

    #[tokio::test]
    async fn with_a_login_only_a_valid_token_passes() {
        let valid = format!("Bearer {}", login().tokens.issue(unix_seconds()));
        let expired = format!("Bearer {}", login().tokens.issue(0));
        for (login, token, status) in
            [(None, "", 200), (Some(login()), "", 401), (Some(login()), &expired, 401), (Some(login()), &valid, 200)]
        {
            let request = matched(request("GET /", &[("authorization", token)]), None);
            let response = Layered(Authenticate { login }, answering(200)).oneshot(request).await.unwrap();
            assert_eq!(response.status(), status, "{token}");
        }
    }
}
