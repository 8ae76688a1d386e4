//! Keeps other web sites, and with a token other users of the machine, away from the page.

use std::{net::IpAddr, sync::Arc};

use anyhow::anyhow;
use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{
        AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
    },
    uri::Authority,
};
use ring::rand::{SystemRandom, generate};
use sha2::{Digest, Sha256};

const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(crate) fn new_token() -> anyhow::Result<String> {
    let bytes = generate::<[u8; 16]>(&SystemRandom::new()).map_err(|_| anyhow!("the system gives no random bytes"))?;
    Ok(hex::encode(bytes.expose()))
}

pub(super) async fn guard(State(token): State<Option<Arc<str>>>, request: Request, next: Next) -> Response {
    let is_api = request.uri().path().starts_with("/api/");
    let mut response = match refusal(request.headers(), is_api, token.as_deref()) {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn refusal(headers: &HeaderMap, is_api: bool, token: Option<&str>) -> Option<(StatusCode, &'static str)> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let Some(host) = text(HOST.as_str()).filter(|host| is_own_host(host)) else {
        return Some((StatusCode::FORBIDDEN, "open the page at localhost or at an IP address"));
    };
    let has_foreign_origin = text(ORIGIN.as_str()).is_some_and(|origin| origin.strip_prefix("http://") != Some(host));
    // A browser sends no Origin when a site includes a URL as an image or a script.
    let is_included = is_api && matches!(text("sec-fetch-site"), Some("cross-site" | "same-site"));
    if has_foreign_origin || is_included {
        return Some((StatusCode::FORBIDDEN, "other sites may not use this page"));
    }
    let given = text(AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
    // Digests are compared, so that the time taken says nothing about the token.
    let lacks_token = is_api && token.is_some_and(|token| Sha256::digest(token) != Sha256::digest(given));
    lacks_token.then_some((StatusCode::UNAUTHORIZED, "open the URL that `tapline ui` printed, with its token"))
}

/// Any other name could be one that a foreign site has pointed at this machine.
fn is_own_host(host: &str) -> bool {
    let is_own =
        |name: &str| name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    !host.contains('@') && host.parse::<Authority>().is_ok_and(|authority| is_own(authority.host()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(lines: &str, is_api: bool, token: Option<&str>) -> u16 {
        let header =
            |line: &str| line.split_once(": ").map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        refusal(&lines.lines().filter_map(header).collect(), is_api, token).map_or(200, |(status, _)| status.as_u16())
    }

    #[test]
    fn only_the_pages_own_host_and_origin_are_served() {
        for (headers, expected) in [
            ("host: localhost:80", 200),
            ("host: [::1]:80\norigin: http://[::1]:80\nsec-fetch-site: same-origin", 200),
            ("", 403),
            ("host: localhost.example.com", 403),
            ("host: example.com@127.0.0.1", 403),
            ("host: 127.0.0.1:80\norigin: http://127.0.0.1:81", 403),
            ("host: 127.0.0.1\norigin: null", 403),
            ("host: 127.0.0.1\nsec-fetch-site: same-site", 403),
        ] {
            assert_eq!(status(headers, true, None), expected, "{headers}");
        }
    }

    #[test]
    fn a_token_guards_the_data_and_not_the_files() {
        let with = |token: &str| format!("host: localhost\nauthorization: Bearer {token}");
        let asked = [
            ("host: localhost".to_owned(), false),
            ("host: localhost".to_owned(), true),
            (with("b"), true),
            (with("a"), true),
        ];
        assert_eq!(asked.map(|(headers, is_api)| status(&headers, is_api, Some("a"))), [200, 401, 401, 200]);
    }
}
