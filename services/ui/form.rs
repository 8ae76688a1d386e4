//! Sends the form's request to the router of `tapline run`, and to nowhere else.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::json::millis;
use crate::{
    contract::{Error, Key},
    net,
    router::{RouteSummary, Router, internal_path},
};

const MAX_SHOWN_BYTES: usize = 256 << 10;
/// How long a response's body is read. A stream may never end.
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Form {
    router: Arc<Router>,
    /// The router's two origins, which are the same unless it has an internal port.
    public: String,
    internal: String,
    client: reqwest::Client,
}

#[derive(Deserialize)]
struct Request {
    method: String,
    path: String,
    /// One on each line.
    headers: String,
    body: String,
}

impl Form {
    pub fn new(router: Arc<Router>, public: String, internal: String) -> anyhow::Result<Self> {
        // The router is in this process, and its certificate need not name the address that it listens on.
        let client = net::client().tls_danger_accept_invalid_certs(true).build()?;
        Ok(Self { router, public, internal, client })
    }

    /// The function's triggers, and then its internal route.
    pub(super) async fn routes(&self, function: &Key) -> Value {
        let internal = internal_path(function);
        let mut routes = self.router.summaries().await;
        routes.retain(|route| route.path != internal && route.functions.iter().any(|it| function.includes(it)));
        let route = |RouteSummary { path, host, methods, .. }| json!({"path": path, "host": host, "methods": methods});
        routes.into_iter().map(route).chain([json!({"path": internal, "host": "", "methods": []})]).collect()
    }

    pub(super) async fn send(&self, json: &[u8]) -> Result<Value, Error> {
        let invalid = |problem: &str| Error::Invalid(problem.to_owned());
        let Request { method, path, headers, body } =
            serde_json::from_slice(json).map_err(|it| invalid(&it.to_string()))?;
        let method: Method = method.parse().map_err(|_| invalid("the method is invalid"))?;
        // Without the slash, the text could go on the origin and name another host.
        if !path.starts_with('/') {
            return Err(invalid("the path must begin with /"));
        }
        let origin = if path.starts_with("/fission-function/") { &self.internal } else { &self.public };
        let request =
            self.client.request(method, format!("{origin}{path}")).headers(parse_headers(&headers)?).body(body);

        let began = Instant::now();
        let mut response = request.send().await.map_err(|error| Error::Unreachable(error.to_string()))?;
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let headers = Vec::from_iter(response.headers().iter().map(|(name, value)| (name.to_string(), text(value))));
        let mut body = Vec::new();
        let cut = timeout(BODY_TIMEOUT, read_body(&mut response, &mut body))
            .await
            .unwrap_or(Some("The rest has not come yet."));
        Ok(json!({
            "status": response.status().as_u16(),
            "millis": millis(began.elapsed()),
            "headers": headers,
            "body": String::from_utf8_lossy(&body),
            "cut": cut,
            "requestId": response.headers().get("x-fission-request-id").map(text),
        }))
    }
}

fn parse_headers(text: &str) -> Result<HeaderMap, Error> {
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value.trim()).ok())
    };
    let mut headers = HeaderMap::new();
    for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        let invalid = || Error::Invalid(format!("line {} of the headers is not like Name: value", index + 1));
        let (name, value) = parse(line).ok_or_else(invalid)?;
        headers.try_append(name, value).map_err(|_| Error::Invalid("there are too many headers".to_owned()))?;
    }
    Ok(headers)
}

/// Returns why the body is not whole, if it is not.
async fn read_body(response: &mut reqwest::Response, body: &mut Vec<u8>) -> Option<&'static str> {
    while body.len() <= MAX_SHOWN_BYTES {
        match response.chunk().await {
            Ok(Some(chunk)) => body.extend(chunk),
            Ok(None) => return None,
            Err(_) => return Some("The response broke off."),
        }
    }
    body.truncate(MAX_SHOWN_BYTES);
    Some("The rest is not shown.")
}
