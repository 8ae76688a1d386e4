//! Serves the login path, where a caller trades the one account's password for a token.

use std::{sync::Arc, time::Duration};

use futures_util::future::Either;
use http::{HeaderValue, Method, StatusCode, header::CACHE_CONTROL};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use ring::hmac;
use serde::Deserialize;
use tokio::time::timeout;

use super::{
    cors,
    service::{Handler, Middleware, OrBoxed, respond},
};
use crate::router::{
    admission::Admission,
    caller::Caller,
    jwt::{Tokens, unix_seconds},
    message::{Request, Response, json, mark_refused, plain},
};

const MAX_BODY_BYTES: usize = 16 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Login {
    pub path: String,
    pub account: Account,
    pub tokens: Tokens,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Account {
    #[serde(alias = "Username")]
    pub username: String,
    #[serde(alias = "Password")]
    pub password: String,
}

impl Account {
    /// Compares in constant time, so that the timing reveals neither which field was wrong nor where.
    fn matches(&self, claimed: &Self) -> bool {
        let same = |ours: &str, theirs: &str| {
            let key = hmac::Key::new(hmac::HMAC_SHA256, ours.as_bytes());
            hmac::verify(&key, theirs.as_bytes(), hmac::sign(&key, ours.as_bytes()).as_ref()).is_ok()
        };
        same(&self.username, &claimed.username) & same(&self.password, &claimed.password)
    }
}

impl Login {
    async fn answer(&self, request: Request) -> Response {
        if request.method() != Method::POST {
            return cors::wrong_method(&request);
        }
        let body = match timeout(BODY_TIMEOUT, Limited::new(request.into_body(), MAX_BODY_BYTES).collect()).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                return plain(StatusCode::PAYLOAD_TOO_LARGE, format!("a login has {MAX_BODY_BYTES} bytes at most\n"));
            }
            Ok(Err(_)) => return plain(StatusCode::BAD_REQUEST, "the body broke off\n"),
            Err(_) => return plain(StatusCode::REQUEST_TIMEOUT, "the body took too long\n"),
        };
        // The parser's own error could quote the password.
        let Ok(claimed) = serde_json::from_slice(&body) else {
            return plain(StatusCode::BAD_REQUEST, "expected JSON with a username and a password\n");
        };
        if !self.account.matches(&claimed) {
            return plain(StatusCode::UNAUTHORIZED, "unauthorized: invalid username or password\n");
        }
        let token = serde_json::json!({"accesstoken": self.tokens.issue(unix_seconds()), "tokentype": "Bearer"});
        let mut response = json(StatusCode::CREATED, &token);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }
}

#[derive(Clone)]
pub(crate) struct ServeLogin {
    pub login: Option<Arc<Login>>,
    pub admission: Arc<Admission>,
    pub caller: Arc<Caller>,
}

impl<S: Handler<Request>> Middleware<Request, S> for ServeLogin {
    type Inner = Request;
    type Future = OrBoxed<S::Future>;

    fn call(&self, request: Request, inner: &mut S) -> Self::Future {
        let Some(login) = self.login.as_ref().filter(|login| request.uri().path() == login.path).cloned() else {
            return Either::Left(inner.call(request));
        };
        match self.admission.admit_without_function(&self.caller, &request) {
            Ok(permit) => Either::Right(Box::pin(async move {
                let _permit = permit;
                Ok(login.answer(request).await)
            })),
            Err(error) => {
                let mut response = plain(error.status(), "too many requests\n");
                mark_refused(&mut response, &error);
                respond(response)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use tower::ServiceExt;

    use super::{super::service::Layered, *};
    use crate::router::{
        admission::Limits,
        caller::Port,
        testing::{admission, answering, caller, login, request},
    };

    #[tokio::test]
    async fn only_the_right_password_gets_a_token_and_other_paths_pass() {
        let right = r#"{"username": "admin", "password": "secret"}"#;
        for (line, body, status) in [
            ("POST /login", right, 201),
            ("POST /login", r#"{"username": "admin", "password": "guess"}"#, 401),
            ("POST /login", "admin:secret", 400),
            ("GET /login", right, 405),
            ("POST /other", right, 200),
        ] {
            let request = request(line, &[]).map(|_| Bytes::from(body).into());
            let admission = admission(Limits::default());
            let serve = ServeLogin { login: Some(login()), admission, caller: caller(Port::Public).await };
            let response = Layered(serve, answering(200)).oneshot(request).await.unwrap();
            assert_eq!(response.status(), status, "{line} {body}");
        }
    }
}
