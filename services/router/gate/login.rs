//! Trades the one account's password for a token.

use std::time::Duration;

use http::{
    HeaderValue, Method, Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
    request::Parts,
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use ring::hmac;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::{Tokens, unix_seconds};
use crate::router::{
    body::{Body, plain},
    cors,
    upload::CallerBody,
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
    /// How long this takes says neither which of the two was wrong, nor where.
    fn is(&self, claimed: &Self) -> bool {
        let same = |ours: &str, theirs: &str| {
            let key = hmac::Key::new(hmac::HMAC_SHA256, ours.as_bytes());
            hmac::verify(&key, theirs.as_bytes(), hmac::sign(&key, ours.as_bytes()).as_ref()).is_ok()
        };
        same(&self.username, &claimed.username) & same(&self.password, &claimed.password)
    }
}

impl Login {
    pub(in crate::router) async fn answer(&self, head: &Parts, body: CallerBody) -> Response<Body> {
        if head.method != Method::POST {
            return cors::wrong_method(head);
        }
        let body = match timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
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
        if !self.account.is(&claimed) {
            return plain(StatusCode::UNAUTHORIZED, "unauthorized: invalid username or password\n");
        }
        let grant = json!({"accesstoken": self.tokens.issue(unix_seconds()), "tokentype": "Bearer"});
        let mut response = plain(StatusCode::CREATED, grant.to_string());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }
}
