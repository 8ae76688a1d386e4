//! TLS on the public port.

use std::{fs, io, net::SocketAddr, os::unix::fs::symlink, path::Path, process::Command, sync::Arc};

use http::Request;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::harness::{
    Authority, Call, Collector, Fixture, Function, RawConnection, SeenRequest, Service, connect, eventually, run_ok,
    run_to_end, until, with_timeout,
};

const PATH: &str = "/fission-function/f";

fn flag(folder: impl AsRef<Path>) -> String {
    format!("--public-tls={}", folder.as_ref().display())
}

async fn serve(function: Function, flags: &[&str]) -> (Fixture, Authority, TempDir, Service) {
    let fixture = Fixture::new();
    fixture.specs.apply(&function);
    let authority = Authority::new("public");
    let folder = authority.issue("localhost");
    let tapline = fixture.run(&[flags, &[&flag(&folder)]].concat()).await;
    (fixture, authority, folder, tapline)
}

async fn handshake(server: SocketAddr, authority: &Authority, protocols: &[&str]) -> io::Result<TlsStream<TcpStream>> {
    let mut config = authority.client().with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|protocol| Vec::from(*protocol)).collect();
    let connector = TlsConnector::from(Arc::new(config));
    with_timeout("a handshake", connector.connect("localhost".try_into().unwrap(), connect(server).await)).await
}

async fn https(tapline: &Service, authority: &Authority) -> RawConnection {
    RawConnection::over(handshake(tapline.router_address(), authority, &[]).await.unwrap())
}

async fn call(connection: &mut RawConnection, headers: &str) -> SeenRequest {
    connection.send(format!("GET {PATH} HTTP/1.1\r\nHost: shop.test\r\n{headers}\r\n")).await;
    serde_json::from_str(&connection.response().await.1).unwrap()
}

#[tokio::test]
async fn the_function_is_told_of_tls_and_only_a_trusted_proxy_may_say_otherwise() {
    for (flags, proto, forwarded) in [
        (&[][..], "https", "host=shop.test;proto=https"),
        (&["--trusted-proxies=127.0.0.1"], "http", "host=shop.test;"),
    ] {
        let (_fixture, authority, _folder, tapline) = serve(Function::new("f"), flags).await;
        let mut connection = https(&tapline, &authority).await;
        assert_eq!(call(&mut connection, "").await.header("x-forwarded-proto"), ["https"]);
        let seen = call(&mut connection, "X-Forwarded-Proto: http\r\n").await;
        assert_eq!((seen.header("x-forwarded-proto"), seen.header("forwarded")), (vec![proto], vec![forwarded]));
    }
}

#[tokio::test]
async fn the_requests_span_has_the_scheme() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("f"));
    let authority = Authority::new("public");
    let folder = authority.issue("localhost");
    let collector = Collector::start().await;
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.grpc.to_string()), ("OTEL_BSP_SCHEDULE_DELAY", "10")];
    let tapline = fixture.start(fixture.run_command().arg(flag(&folder)).envs(variables)).await;
    call(&mut https(&tapline, &authority).await, "").await;
    let is_request = |name: &str| name.starts_with("GET /");
    let span = eventually("the span", async || collector.all().into_iter().find(|it| is_request(&it.span.name))).await;
    assert_eq!(span.get("url.scheme"), "https");
}

#[tokio::test]
async fn http2_is_agreed_on_and_carries_a_large_body_both_ways() {
    let (_fixture, authority, _folder, tapline) = serve(Function::new("f"), &[]).await;
    let stream = handshake(tapline.router_address(), &authority, &["http/1.1", "h2"]).await.unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    let (mut sender, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);

    let mut body = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut body);
    let request = Request::post(format!("https://localhost{PATH}?echo")).body(()).unwrap();
    let (response, mut upload) = sender.send_request(request, false).unwrap();
    upload.send_data(bytes::Bytes::from(body.clone()), true).unwrap();
    let mut echo = with_timeout("the head", response).await.unwrap().into_body();
    let mut received = Vec::new();
    while let Some(piece) = with_timeout("the echo", echo.data()).await {
        let piece = piece.unwrap();
        echo.flow_control().release_capacity(piece.len()).unwrap();
        received.extend(piece);
    }
    assert!(received == body, "the bytes differ");
}

#[tokio::test]
async fn interim_responses_trailers_odd_targets_and_websockets_pass() {
    let (_fixture, authority, _folder, tapline) = serve(Function::new("f"), &[]).await;
    let reply = "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n\
        HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-A: 1\r\n\r\n";
    let reply = utf8_percent_encode(reply, NON_ALPHANUMERIC);
    let mut connection = https(&tapline, &authority).await;
    connection.send(format!("GET {PATH}?q=\"a\"&raw={reply} HTTP/1.1\r\nHost: a\r\n\r\n")).await;
    assert_eq!(connection.head().await, "http/1.1 103 early hints\r\nlink: </a>\r\n\r\n");
    assert!(connection.head().await.starts_with("http/1.1 200"));
    assert_eq!(connection.head().await, "2\r\nok\r\n0\r\nx-a: 1\r\n\r\n");

    let mut tunnel = connection.upgrade(&format!("{PATH}?tunnel")).await;
    tunnel.assert_echoes().await;
    tunnel.send("bye\n").await;
    assert_eq!(tunnel.rest().await, "");
}

#[tokio::test]
async fn a_waiting_upload_never_runs_once_its_caller_has_left() {
    let (fixture, authority, _folder, tapline) = serve(Function::one_slot("f"), &[]).await;
    let mut held = https(&tapline, &authority).await;
    held.send(format!("GET {PATH}?hold=end HTTP/1.1\r\nHost: a\r\n\r\n")).await;
    fixture.probe.until_request("f", 1).await;
    let mut upload = https(&tapline, &authority).await;
    upload
        .send(format!("POST {PATH} HTTP/1.1\r\nHost: a\r\nContent-Length: 30000\r\n\r\n{}", "x".repeat(30_000)))
        .await;
    tapline.until_function("f", "the upload waiting", |listed| listed.waiters == 1).await;
    drop(upload);
    tapline.until_function("f", "no waiter", |listed| listed.waiters == 0).await;
}

#[tokio::test]
async fn plain_http_reaches_only_the_probes_and_the_internal_port() {
    let (fixture, _authority, _folder, mut tapline) = serve(Function::new("f"), &["--internal-listen=0"]).await;
    tapline.get("/router-healthz").await.ok();
    let refused = tapline.get("/").await;
    assert_eq!((refused.status, refused.text().as_str()), (400, "this port needs TLS: use https://\n"));
    Call::new(tapline.process.listener("internal").await, "GET", PATH).await.ok();
    assert_eq!(fixture.probe.calls("f")[0].header("x-forwarded-proto"), [""; 0]);
}

#[tokio::test]
async fn a_large_first_request_may_arrive_together_with_the_end_of_the_handshake() {
    let (_fixture, authority, _folder, tapline) = serve(Function::new("f"), &[]).await;
    let socket = connect(tapline.router_address()).await;
    // The kernel then holds the client's last handshake message back, and sends it with the request.
    socket2::SockRef::from(&socket).set_tcp_cork(true).unwrap();
    let connector = TlsConnector::from(Arc::new(authority.client().with_no_client_auth()));
    let mut connection = RawConnection::over(connector.connect("localhost".try_into().unwrap(), socket).await.unwrap());
    let body = "a".repeat(40_000);
    connection
        .send(format!("POST /fission-function/f HTTP/1.1\r\nHost: a\r\nContent-Length: 40000\r\n\r\n{body}"))
        .await;
    assert!(connection.head().await.starts_with("http/1.1 200"));
}

#[tokio::test]
async fn unfinished_handshakes_make_room_and_a_large_one_is_ended() {
    let (_fixture, authority, _folder, tapline) = serve(Function::new("f"), &["--max-connections=8"]).await;
    // Two records of 16 KiB, which begin a ClientHello of 60 KiB.
    let start = [22, 3, 1, 0x40, 0, 1, 0, 0xf0, 0];
    let mut large = connect(tapline.router_address()).await;
    large.write_all(&[&start[..], &[0; 0x4000 - 4], &start[..5], &[0; 0x4000]].concat()).await.unwrap();
    until("the failure", async || tapline.gauge("tapline_tls_handshake_failures_total").await == 1).await;

    let mut unfinished = Vec::new();
    for _ in 0..16 {
        let mut socket = connect(tapline.router_address()).await;
        socket.write_all(&start).await.unwrap();
        unfinished.push(socket);
    }
    call(&mut https(&tapline, &authority).await, "").await;
    assert!(tapline.gauge("tapline_evicted_connections_total").await >= 8);
}

/// Replaces the files as the kubelet does: they are links through `..data`, which is swapped in one step.
fn mount(volume: &TempDir, secret: &TempDir) {
    symlink(secret, volume.path().join("..data_tmp")).unwrap();
    fs::rename(volume.path().join("..data_tmp"), volume.path().join("..data")).unwrap();
}

#[tokio::test]
async fn a_new_certificate_is_served_and_a_bad_one_is_reported_and_changes_nothing() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("f"));
    let [old, new] = ["old", "new"].map(Authority::new);
    let [first, mismatched, second] = [&old, &new, &new].map(|authority| authority.issue("localhost"));
    fs::copy(first.path().join("tls.key"), mismatched.path().join("tls.key")).unwrap();
    let as_saved = fs::read_to_string(second.path().join("tls.crt")).unwrap().replace('\n', "\r\n");
    fs::write(second.path().join("tls.crt"), format!("\u{feff}{as_saved}")).unwrap();
    let volume = tempfile::tempdir().unwrap();
    for name in ["tls.crt", "tls.key"] {
        symlink(Path::new("..data").join(name), volume.path().join(name)).unwrap();
    }

    mount(&volume, &mismatched);
    let refused = run_to_end(fixture.run_command().args([&flag(&volume), "--listen=0", "--grpc=0"])).await;
    assert!(refused.code == Some(1) && refused.mentions("--public-tls") && refused.mentions("tls.key"), "{refused}");

    mount(&volume, &first);
    let mut tapline = fixture.run(&[&flag(&volume)]).await;
    let mut kept = https(&tapline, &old).await;
    mount(&volume, &mismatched);
    tapline.process.until_logged("keeping the earlier certificates: tls.key does not go with tls.crt").await;
    until("the report", async || tapline.gauge("tapline_tls_certificate_stale").await == 1).await;
    call(&mut https(&tapline, &old).await, "").await;

    mount(&volume, &second);
    until("the report's end", async || tapline.gauge("tapline_tls_certificate_stale").await == 0).await;
    call(&mut https(&tapline, &new).await, "").await;
    assert!(handshake(tapline.router_address(), &old, &[]).await.is_err());
    call(&mut kept, "").await;
}

#[tokio::test]
#[ignore = "needs curl and openssl"]
async fn curl_and_openssl_are_served_with_an_rsa_certificate_from_openssl() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("f"));
    let folder = tempfile::tempdir().unwrap();
    let run = async |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        run_ok(Command::new(words[0]).args(&words[1..]).current_dir(&folder)).await.stdout
    };
    let names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1";
    run(&format!("openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt {names}")).await;
    let tapline = fixture.run(&[&flag(&folder)]).await;
    let address = tapline.router_address();

    for (options, version) in
        [("--http2", "2"), ("--http2 --tls-max 1.2", "2"), ("--http1.1", "1.1"), ("--http1.0", "1")]
    {
        let curl = "curl -q -sS --noproxy * --cacert tls.crt -o reply -w %{http_code},%{http_version}";
        assert_eq!(run(&format!("{curl} {options} https://{address}{PATH}")).await, format!("200,{version}"));
    }
    let session =
        run(&format!("openssl s_client -connect {address} -CAfile tls.crt -verify_return_error -alpn h2")).await;
    assert!(session.contains("ALPN protocol: h2") && session.contains("TLSv1.3"), "{session}");
}
