//! Calls a runtime's `/specialize` endpoint, which makes a generic runtime load one function.

use std::{net::SocketAddr, path::Path};

use http::{StatusCode, header};
use reqwest::Response;
use serde_json::json;

use super::Folders;
use crate::{catalog::Code, contract::FunctionMeta, net};

/// How much of an error response's body is kept.
const MAX_REASON_BYTES: usize = 8 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    /// The runtime never saw the function, so the function is not at fault.
    #[error("cannot connect to the runtime: {}", .0.root_cause())]
    Unreachable(anyhow::Error),
    #[error("the runtime did not answer the call to load: {}", .0.root_cause())]
    Unanswered(anyhow::Error),
    #[error("the runtime could not load the function ({status}){}{reason}", if reason.is_empty() { "" } else { ": " })]
    Refused { status: StatusCode, reason: String },
}

impl From<reqwest::Error> for LoadError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() { Self::Unreachable(error.into()) } else { Self::Unanswered(error.into()) }
    }
}

/// Tells the runtime to load what was fetched into `folders`. It tries once, and the caller sets the timeout.
pub(crate) async fn load(
    runtime: SocketAddr,
    folders: &Folders,
    function: &FunctionMeta,
    code: &Code,
) -> Result<(), LoadError> {
    let target = (code.environment.version > 1).then(|| folders.target(&code.environment));
    load_from(runtime, target.as_deref(), function, code).await
}

/// Like `load`, for code at `target`. Without one, version 1 of the protocol is used, in which the place is fixed.
pub(crate) async fn load_from(
    runtime: SocketAddr,
    target: Option<&Path>,
    function: &FunctionMeta,
    code: &Code,
) -> Result<(), LoadError> {
    let (path, content_type, body) = if let Some(target) = target {
        let body = json!({
            "filepath": target.to_string_lossy(),
            "functionName": code.entry_point,
            "url": "",
            "FunctionMetadata": {
                "name": function.name().as_str(),
                "namespace": function.namespace().as_str(),
                "uid": function.uid().as_str(),
                "resourceVersion": function.resource_version().as_str(),
                "generation": function.generation().get(),
            },
            "envVersion": code.environment.version,
        });
        ("/v2/specialize", "application/json", body.to_string())
    } else {
        ("/specialize", "text/plain", String::new())
    };
    // Small hand-written runtimes often look headers up as Go spells them.
    let client = net::client().http1_title_case_headers().build()?;
    let request = client
        .post(format!("http://{runtime}{path}"))
        .header(header::CONTENT_TYPE, content_type)
        .header(header::CONTENT_LENGTH, body.len())
        // A runtime that serves one connection at a time must be free to accept the router's.
        .header(header::CONNECTION, "close");
    let response = request.body(body).send().await?;
    let status = response.status();
    let reason = leading_text(response).await;
    if status.is_success() { Ok(()) } else { Err(LoadError::Refused { status, reason }) }
}

/// Reads the start of the body, without control characters. Line breaks stay, since the text is often a traceback.
pub(super) async fn leading_text(mut response: Response) -> String {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_REASON_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes.extend_from_slice(&chunk);
    }
    bytes.truncate(MAX_REASON_BYTES);
    String::from_utf8_lossy(&bytes).trim().replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fetcher::testing::{Server, environment, literal, meta};

    async fn load_into(server: &Server, version: u8) -> Result<(), LoadError> {
        let environment = crate::catalog::Environment { version, ..environment("python") };
        let code = Code { entry_point: "hello.main".into(), ..literal(environment, "") };
        load(server.address, &Folders::below(Path::new("/")), &meta("hello"), &code).await
    }

    #[tokio::test]
    async fn version_1_posts_an_empty_body() {
        let server = Server::answering(200, "").await;
        load_into(&server, 1).await.unwrap();
        let request = &server.requests()[0];
        assert_eq!((request.method().as_str(), request.uri().path()), ("POST", "/specialize"));
        assert_eq!(request.headers()["content-type"], "text/plain");
        assert_eq!(request.body(), "");
    }

    #[tokio::test]
    async fn later_versions_post_fissions_load_request() {
        let server = Server::answering(202, "").await;
        load_into(&server, 3).await.unwrap();
        let request = &server.requests()[0];
        assert_eq!(request.uri(), "/v2/specialize");
        assert_eq!(request.headers()["content-type"], "application/json");
        let metadata =
            json!({"name": "hello", "namespace": "default", "uid": "u", "resourceVersion": "7", "generation": 2});
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(request.body()).unwrap(),
            json!({"filepath": "/userfunc/deployarchive", "functionName": "hello.main", "url": "",
                   "FunctionMetadata": metadata, "envVersion": 3})
        );
    }

    #[tokio::test]
    async fn a_refusal_carries_the_start_of_its_body() {
        let server = Server::answering(500, format!("Traceback\n\x1bSyntaxError{}", "x".repeat(1 << 20))).await;
        let error = load_into(&server, 2).await.unwrap_err().to_string();
        assert!(error.contains("(500 Internal Server Error): Traceback\nSyntaxError"), "{error}");
        assert!(error.len() < MAX_REASON_BYTES + 100);
    }
}
