//! The host for Fission's binary environment: an HTTP server that runs a program for each request.

mod program;
#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    env,
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    pin::pin,
    str::FromStr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{rt::TokioIo, server::graceful::GracefulShutdown};
use serde::Deserialize;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use self::program::Program;
use super::builtin::ADDRESS_VARIABLE;

/// The most that a request's body, or a program's output, may hold. Both are kept in memory.
const MAX_BODY_BYTES: usize = 64 << 20;
/// After a failure to accept, which mostly means that descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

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
    let connections = GracefulShutdown::new();
    let mut stop = pin!(stop);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = &mut stop => break,
        };
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let host = host.clone();
        let service = service_fn(move |request| host.clone().answer(request));
        tokio::spawn(connections.watch(http1::Builder::new().serve_connection(TokioIo::new(stream), service)));
    }
    drop(listener);
    connections.shutdown().await;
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

struct Refusal(StatusCode, String);

fn bad_request(reason: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, format!("{reason:#}"))
}

impl Host {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let (status, body) = match self.dispatch(request).await {
            Ok(body) => (StatusCode::OK, body),
            Err(Refusal(status, reason)) => (status, format!("{reason}\n").into()),
        };
        let content_type = HeaderValue::from_static(content_type(&body));
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, content_type);
        Ok(response)
    }

    async fn dispatch(&self, request: Request<Incoming>) -> Result<Vec<u8>, Refusal> {
        let (head, body) = request.into_parts();
        let body = match Limited::new(body, MAX_BODY_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                let reason = format!("the body is larger than {MAX_BODY_BYTES} bytes");
                return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, reason));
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
                    Refusal(StatusCode::INTERNAL_SERVER_ERROR, format!("Function error: {error:#}"))
                })
            }
        }
    }

    async fn load(&self, body: &[u8]) -> Result<(), Refusal> {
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
