//! Calls a function with no router in between: lease a slot, send one request to its pod, give the slot back.
//!
//! ```sh
//! cargo run -- run examples/hello                  # in one terminal
//! cargo run --example lease -- hello-python        # in another
//! ```

use anyhow::ensure;
use bytes::Bytes;
use clap::Parser;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tapline::contract::{Client, Lease};
use tokio::net::TcpStream;

/// Calls a function through a lease of its own.
#[derive(Parser)]
struct Arguments {
    /// The function's name.
    name: String,
    /// The function's namespace.
    #[arg(long, default_value = "default")]
    namespace: String,
    /// Where the executor speaks gRPC.
    #[arg(long, default_value = "http://127.0.0.1:50051")]
    executor: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { name, namespace, executor } = Arguments::parse();
    print!("{}", call(&executor, &namespace, &name).await?);
    Ok(())
}

/// Returns the function's answer to `GET /`.
pub async fn call(executor: &str, namespace: &str, name: &str) -> anyhow::Result<String> {
    let client = Client::connect(executor).await?;
    let function = client.function(namespace, name).await?;

    // From here on every way out gives the slot back: a return, a `?`, a panic, even a kill.
    let lease = client.lease(&function).await?;
    let warmth = if lease.is_cold_start() { "a new pod" } else { "a warm pod" };
    eprintln!("lease {} of {function} is on {warmth}, {} at {}", lease.id(), lease.pod(), lease.address());

    let response = get(&lease).await?;
    let text = String::from_utf8_lossy(response.body()).into_owned();
    ensure!(response.status().is_success(), "{function} answered {}: {text}", response.status());
    Ok(text)
}

/// Borrowing the lease keeps the slot until the last byte has been read.
async fn get(lease: &Lease) -> anyhow::Result<Response<Bytes>> {
    let stream = TcpStream::connect(lease.address()).await?;
    let (mut pod, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get("/").header(header::HOST, lease.address().to_string()).body(Empty::<Bytes>::new())?;
    let (head, body) = pod.send_request(request).await?.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}
