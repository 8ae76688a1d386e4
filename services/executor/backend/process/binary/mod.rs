//! The host for Fission's binary environment: an HTTP server that runs a program for each request.

mod program;
mod script;
#[cfg(test)]
mod tests;

use std::{
    env,
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    str::FromStr,
    sync::{Arc, OnceLock},
};

use anyhow::Context;
use axum::{
    Router,
    extract::{Request, State},
    response::IntoResponse,
};
use http::{Method, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use self::program::Program;
use super::builtin::ADDRESS_VARIABLE;
use crate::net::{self, ServerLimits};

/// The most that a request's body, or a program's output, may hold. Both are kept in memory.
const MAX_BODY_BYTES: usize = 64 << 20;

/// Serves until SIGTERM, and then until the requests in flight are answered.
pub(super) async fn run() -> anyhow::Result<()> {
    let address = setting(ADDRESS_VARIABLE, IpAddr::from(Ipv4Addr::LOCALHOST))?;
    let port = setting("PORT", 8888_u16)?;
    let userfunc = env::var_os("USERFUNCVOL").map_or_else(|| "/userfunc".into(), PathBuf::from);
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind((address, port)).await;
    serve(listener.with_context(|| format!("cannot listen on {address}:{port}"))?, userfunc, terminate.recv()).await;
    Ok(())
}

fn setting<T: FromStr>(variable: &str, default: T) -> anyhow::Result<T> {
    let Ok(text) = env::var(variable) else { return Ok(default) };
    text.parse().ok().with_context(|| format!("{variable} cannot be {text:?}"))
}

async fn serve(listener: TcpListener, userfunc: PathBuf, stop: impl Future) {
    let host = Arc::new(Host { userfunc, program: OnceLock::new() });
    net::serve_until(listener, Router::new().fallback(answer).with_state(host), ServerLimits::DEFAULT, stop).await;
}

async fn answer(State(host): State<Arc<Host>>, request: Request) -> impl IntoResponse {
    let (status, body) = match host.dispatch(request).await {
        Ok(body) => (StatusCode::OK, body),
        Err(HttpError(status, reason)) => (status, format!("{reason}\n").into()),
    };
    (status, [(CONTENT_TYPE, content_type(&body))], body)
}

struct Host {
    userfunc: PathBuf,
    program: OnceLock<Program>,
}

#[derive(Deserialize)]
struct LoadRequest {
    filepath: PathBuf,
    #[serde(default, rename = "functionName")]
    function_name: String,
}

struct HttpError(StatusCode, String);

fn bad_request(reason: impl std::fmt::Display) -> HttpError {
    HttpError(StatusCode::BAD_REQUEST, format!("{reason:#}"))
}

impl Host {
    async fn dispatch(&self, request: Request) -> Result<Vec<u8>, HttpError> {
        let (head, body) = request.into_parts();
        let body = match Limited::new(body, MAX_BODY_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                let reason = format!("the body is larger than {MAX_BODY_BYTES} bytes");
                return Err(HttpError(StatusCode::PAYLOAD_TOO_LARGE, reason));
            }
            Err(error) => return Err(bad_request(error)),
        };
        match (&head.method, head.uri.path()) {
            (&Method::POST, "/specialize" | "/v2/specialize") => self.load(&body).await.map(|()| Vec::new()),
            (_, "/healthz") => Ok(Vec::new()),
            _ => {
                let program = self.program.get().ok_or_else(|| bad_request("not specialized"))?;
                program.run(&head, &body).await.map_err(|error| {
                    eprintln!("{error:#}");
                    HttpError(StatusCode::INTERNAL_SERVER_ERROR, format!("Function error: {error:#}"))
                })
            }
        }
    }

    async fn load(&self, body: &[u8]) -> Result<(), HttpError> {
        let request = match body {
            [] => LoadRequest { filepath: self.userfunc.join("user"), function_name: String::new() },
            json => serde_json::from_slice(json).map_err(bad_request)?,
        };
        let program = Program::load(&request.filepath, &request.function_name, &self.userfunc).await;
        self.program.set(program.map_err(bad_request)?).map_err(|_| bad_request("already specialized"))
    }
}

/// A program cannot set headers, and Fission's server guesses this one from the output.
fn content_type(body: &[u8]) -> &'static str {
    let head = &body[..body.len().min(512)];
    let begins = |tag: &str| head.trim_ascii_start().to_ascii_lowercase().starts_with(tag.as_bytes());
    match head {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'%', b'P', b'D', b'F', b'-', ..] => "application/pdf",
        _ if ["<!doctype html", "<html", "<head", "<body", "<h1", "<div", "<p>"].into_iter().any(begins) => {
            "text/html; charset=utf-8"
        }
        _ if begins("<?xml") => "text/xml; charset=utf-8",
        _ if head.iter().any(|byte| matches!(byte, 0..=8 | 0x0e..=0x1a | 0x1c..=0x1f)) => "application/octet-stream",
        _ => "text/plain; charset=utf-8",
    }
}
