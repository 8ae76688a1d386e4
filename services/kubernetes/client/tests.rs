//! The client against a TLS server that answers each request with its `Authorization` header, and never ends a watch.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, future::try_join_all, stream};
use http::Response;
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::body::Incoming;
use hyper_util::{rt::TokioIo, server::conn::auto};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use serde_json::json;
use tokio::{net::TcpListener, time::timeout};
use tokio_rustls::TlsAcceptor;

use super::*;

const MAX_STREAMS: u32 = 10;
const PATIENCE: Duration = Duration::from_secs(30);

struct Server {
    address: SocketAddr,
    certificate: Vec<u8>,
    connections: Arc<AtomicUsize>,
    /// Makes the first connection fall silent, without closing it.
    is_first_dead: Arc<AtomicBool>,
}

async fn answer(
    request: Request<Incoming>,
) -> Result<Response<impl http_body::Body<Data = Bytes, Error = Infallible>>, Infallible> {
    let token = request.headers().get("authorization").map_or(&b""[..], |value| value.as_bytes());
    let text = stream::iter([Ok(Frame::data(Bytes::copy_from_slice(token)))]);
    let rest = if request.uri().path() == "/watch" { stream::pending().boxed() } else { stream::empty().boxed() };
    Ok(Response::new(StreamBody::new(text.chain(rest))))
}

impl Server {
    async fn start(protocol: &str) -> Self {
        crate::crypto::install();
        let keys = rcgen::generate_simple_self_signed(["api.test".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(keys.signing_key.serialize_der());
        let tls = ServerConfig::builder_with_provider(crate::contract::tls::provider());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut tls = tls.with_single_cert(vec![keys.cert.der().clone()], key.into()).unwrap();
        tls.alpn_protocols = vec![protocol.into()];
        let acceptor = TlsAcceptor::from(Arc::new(tls));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            certificate: keys.cert.der().to_vec(),
            connections: Arc::default(),
            is_first_dead: Arc::default(),
        };
        let connections = server.connections.clone();
        let is_first_dead = server.is_first_dead.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let is_first = connections.fetch_add(1, Relaxed) == 0;
                let is_first_dead = is_first_dead.clone();
                let Ok(socket) = acceptor.accept(socket).await.map(TokioIo::new) else { continue };
                let mut serving = Box::pin(async move {
                    let mut http = auto::Builder::new(TokioExecutor::new());
                    http.http2().max_concurrent_streams(MAX_STREAMS);
                    http.serve_connection(socket, hyper::service::service_fn(answer)).await.ok();
                });
                // The runtime keeps a task that is never woken, and so its socket, until the test ends.
                tokio::spawn(std::future::poll_fn(move |cx| {
                    if is_first && is_first_dead.load(Relaxed) {
                        std::task::Poll::Pending
                    } else {
                        serving.as_mut().poll(cx)
                    }
                }));
            }
        });
        server
    }

    fn config(&self) -> Config {
        let mut config = Config::new(format!("https://{}", self.address).parse().unwrap());
        config.root_cert = Some(vec![self.certificate.clone()]);
        config.tls_server_name = Some("api.test".into());
        config
    }
}

async fn get(client: &Client) -> String {
    timeout(PATIENCE, client.request_text(Request::get("/").body(vec![]).unwrap())).await.unwrap().unwrap()
}

async fn watch(client: &Client, count: u32) -> Vec<Response<Body>> {
    let watches = (0..count).map(|_| client.send(Request::get("/watch").body(Body::empty()).unwrap()));
    timeout(PATIENCE, try_join_all(watches)).await.unwrap().unwrap()
}

#[tokio::test]
async fn watches_share_connections_up_to_the_servers_limit_and_hold_up_no_call() {
    let server = Server::start("h2").await;
    let client = client_for(server.config()).unwrap();
    let watches = watch(&client, 3 * MAX_STREAMS).await;
    assert_eq!(server.connections.load(Relaxed), 3);
    get(&client).await;
    assert_eq!(server.connections.load(Relaxed), 4);
    drop(watches);
    let _watches = watch(&client, 4 * MAX_STREAMS).await;
    assert_eq!(server.connections.load(Relaxed), 4);
}

#[tokio::test]
async fn a_silent_connection_ends_its_watches_and_is_replaced() {
    let server = Server::start("h2").await;
    let client = client_for(server.config()).unwrap();
    let watch = watch(&client, 1).await.remove(0);
    server.is_first_dead.store(true, Relaxed);
    assert!(timeout(PATIENCE, watch.into_body().collect()).await.unwrap().is_err());
    get(&client).await;
    assert_eq!(server.connections.load(Relaxed), 2);
}

#[tokio::test]
async fn an_exec_plugins_token_is_renewed_over_either_protocol() {
    for protocol in ["h2", "http/1.1"] {
        let server = Server::start(protocol).await;
        let token = tempfile::NamedTempFile::new().unwrap();
        let give = |text: &str| {
            let status = json!({"token": text, "expirationTimestamp": "2020-01-01T00:00:00Z"});
            std::fs::write(&token, json!({"status": status}).to_string()).unwrap();
        };
        give("first");
        let mut config = server.config();
        let exec = json!({"command": "cat", "args": [token.path()], "interactiveMode": "Never"});
        config.auth_info = serde_json::from_value(json!({"exec": exec})).unwrap();
        let client = client_for(config).unwrap();
        assert_eq!(get(&client).await, "Bearer first");
        give("second");
        assert_eq!(get(&client).await, "Bearer second");
    }
}

#[tokio::test]
async fn a_server_with_another_name_is_refused_with_the_cause() {
    let server = Server::start("h2").await;
    let mut config = server.config();
    config.tls_server_name = Some("other.test".into());
    let client = client_for(config).unwrap();
    let error = crate::kubernetes::api::call(client.apiserver_version()).await.unwrap_err();
    assert!(error.describe_list_failure().contains("not valid for name"), "{error}");
}
