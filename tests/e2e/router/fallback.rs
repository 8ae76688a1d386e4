//! A request with no route is passed to Fission's router. A probe runtime plays that part, and reports what it got.

use std::{fs, process::Command};

use bytes::Bytes;
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

use crate::harness::{
    ACCOUNT, Call, Fixture, Function, Probe, Process, RawConnection, SECRET, Service, Trigger, now, reserved_port,
    run_to_end, sign, tapline, until, until_not_listening,
};

struct Fission {
    probe: Probe,
    url: String,
    _process: Process,
}

impl Fission {
    async fn start() -> Self {
        let probe = Probe::new();
        let (_reserved, address) = reserved_port();
        let process =
            Process::spawn(Command::new("sh").arg("-c").arg(probe.command()).env("PORT", address.port().to_string()));
        until("the stand-in to listen", async || TcpStream::connect(address).await.is_ok()).await;
        let code = probe.folder().join("code");
        fs::write(&code, json!({"function": "fission", "version": 1}).to_string()).unwrap();
        Call::new(address, "POST", "/v2/specialize").body(json!({"filepath": code}).to_string()).await.ok();
        Self { probe, url: format!("http://{address}"), _process: process }
    }
}

async fn serve() -> (Fixture, Fission, Service) {
    let fixture = Fixture::new();
    let fission = Fission::start().await;
    let function = Function::new("f");
    fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::prefix("/ours", &function)]);
    let tapline = fixture.run(&["--fallback", &fission.url]).await;
    (fixture, fission, tapline)
}

#[tokio::test]
async fn a_request_whose_function_goes_while_it_waits_is_passed_on_as_it_came() {
    let (fixture, _fission, tapline) = serve().await;
    let function = Function::one_slot("busy");
    let path = fixture.specs.apply(&function);
    until("the function to be served", async || tapline.call(&path).await.function == "busy").await;
    let _held = tapline.get(&format!("{path}?hold=never")).start();
    fixture.probe.until_request("busy", 2).await;
    let get = tapline.get(&format!("{path}/a?b")).header("x-mine", "1").start();
    let post = tapline.post(&format!("{path}?echo")).body("pay").start();
    tapline.until_function("busy", "two waiters", |listed| listed.waiters == 2).await;

    fixture.specs.delete(&function);
    let seen = get.reply().await.seen();
    assert_eq!((&*seen.function, seen.header("x-mine")), ("fission", vec!["1"]));
    assert_eq!(seen.target, format!("{path}/a?b"));
    assert_eq!(post.reply().await.ok(), "pay");
}

#[tokio::test]
async fn only_what_has_no_route_is_passed_on() {
    let (_fixture, fission, tapline) = serve().await;
    let theirs = [("GET", "/a%2Fb?q=%26"), ("PUT", "/ours"), ("POST", "/fission-function/shop/cart"), ("GET", "/")];
    for (method, target) in theirs {
        let seen = tapline.request(method, target).await.seen();
        assert_eq!((&*seen.function, &*seen.method, &*seen.target), ("fission", method, target));
    }
    for (target, status) in [
        ("/ours", 200),
        ("/ours?status=404", 404),
        ("/ours/v2/specialize", 404),
        ("/fission-function/f/specialize", 404),
        ("/readyz", 200),
    ] {
        assert_eq!(tapline.get(target).await.status, status, "{target}");
    }
    assert_eq!(fission.probe.calls("fission").len(), theirs.len());
}

/// The pool takes a connection back on a task of its own, so the very next request may miss it.
#[tokio::test]
async fn connections_to_the_fallback_are_reused() {
    let (_fixture, fission, tapline) = serve().await;
    until("a connection to carry a second request", async || {
        tapline.call("/theirs").await;
        fission.probe.connections("fission") < fission.probe.calls("fission").len()
    })
    .await;
}

#[tokio::test]
async fn headers_pass_as_they_are_but_for_the_callers_address() {
    let (_fixture, _fission, tapline) = serve().await;
    let sent = [("host", "shop.test"), ("x-fission-auth-signature", "00ff"), ("x-fission-timer-name", "nightly")];
    let call = tapline.post("/theirs?header=X-Reply:1");
    let reply = sent.iter().fold(call, |call, (name, value)| call.header(name, value)).await;
    let seen = reply.seen();
    for (name, value) in sent.into_iter().chain([("x-forwarded-for", "127.0.0.1")]) {
        assert_eq!(seen.header(name), [value]);
    }
    for name in ["forwarded", "x-forwarded-host", "x-fission-full-url", "x-fission-request-id"] {
        assert_eq!(seen.header(name), [""; 0], "{name}");
    }
    assert_eq!(reply.header("x-reply"), Some("1"));
}

#[tokio::test]
async fn bodies_stream_and_nothing_is_sent_twice() {
    let (_fixture, fission, tapline) = serve().await;
    let (upload, pieces) = mpsc::unbounded_channel();
    let mut echo = tapline.post("/theirs?echo").chunks(pieces).open().await;
    upload.send(Bytes::from("one\n")).unwrap();
    assert_eq!(echo.line().await, "one\n");
    drop(upload);
    echo.rest().await.unwrap().ok();

    tapline.post("/theirs?hang_up").await.assert_router_error(502, "fallback_failed");
    assert_eq!(fission.probe.calls("fission").len(), 2);
}

#[tokio::test]
async fn a_websocket_is_passed_on_and_outlasts_sigterm() {
    let (_fixture, _fission, mut tapline) = serve().await;
    let address = tapline.router_address();
    let mut socket = RawConnection::tunnel(address, "/theirs?tunnel").await;
    tapline.process.signal(Signal::TERM);
    until_not_listening(address).await;
    socket.assert_echoes().await;
    drop(socket);
    assert!(tapline.process.exit().await.success());
}

#[tokio::test]
async fn a_loop_is_refused() {
    let fixture = Fixture::new();
    let service = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let tapline = fixture.run(&["--fallback", &format!("http://{}", service.local_addr().unwrap())]).await;
    let router = tapline.router_address();
    tokio::spawn(async move {
        let mut caller = service.accept().await.unwrap().0;
        copy_bidirectional(&mut caller, &mut TcpStream::connect(router).await.unwrap()).await
    });
    tapline.get("/nowhere").await.assert_router_error(508, "fallback_loop");
}

#[tokio::test]
async fn a_function_that_copies_its_headers_into_another_call_is_no_loop() {
    let (_fixture, _fission, tapline) = serve().await;
    let first = tapline.call("/theirs").await;
    tapline.get("/other").header("x-tapline-passed", first.header("x-tapline-passed")[0]).await.seen();
}

#[tokio::test]
async fn a_fallback_that_is_down_is_502_but_fails_no_health_check() {
    let fixture = Fixture::new();
    let (_reserved, address) = reserved_port();
    let tapline = fixture.run(&["--fallback", &format!("http://{address}")]).await;
    tapline.get("/theirs").await.assert_router_error(502, "fallback_failed");
    tapline.get("/").await.ok();
}

#[tokio::test]
async fn nothing_is_passed_on_before_the_routes_have_come() {
    let fission = Fission::start().await;
    let (_reserved, executor) = reserved_port();
    let mut command = tapline();
    command.args(["router", "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", "--fallback", &fission.url]);
    let mut router = Process::spawn(command.arg(format!("--executor=http://{executor}")));
    let address = router.listener("router").await;
    assert_eq!(Call::new(address, "GET", "/theirs").await.status, 503);
    assert_eq!(fission.probe.calls("fission").len(), 0);
}

#[tokio::test]
async fn only_a_bare_http_url_is_taken() {
    for url in ["localhost", "https://localhost", "http://localhost/a", "http://u:p@localhost", "http://localhost:x"] {
        let flags = ["--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", "--grpc=127.0.0.1:0", "--fallback", url];
        let ended = run_to_end(tapline().arg("run").arg(Fixture::new().specs.project()).args(flags)).await;
        assert!(ended.stderr.contains("expected an http URL"), "{url}: {ended}");
    }
}

#[tokio::test]
async fn each_port_has_its_own_fallback_which_checks_tokens_itself() {
    let fixture = Fixture::new();
    let public = Fission::start().await;
    let internal = Fission::start().await;
    let mut command = fixture.run_command();
    command.args(["--auth", "--internal-listen=0", "--fallback", &public.url, "--internal-fallback", &internal.url]);
    let mut tapline = fixture.start(command.envs(ACCOUNT).env("FISSION_INTERNAL_AUTH_SECRET", SECRET)).await;
    let port = tapline.process.listener("internal").await;
    let target = "/fission-function/shop/cart?echo";

    tapline.call("/theirs").await;
    assert_eq!(tapline.post(target).await.status, 404);
    let call = || Call::new(port, "POST", target).body("a message");
    assert_eq!(call().await.status, 401);
    assert_eq!(sign(call(), SECRET, now(), "POST", target, b"a message").await.ok(), "a message");
    let passed = internal.probe.calls("fission");
    assert_eq!((public.probe.calls("fission").len(), passed.len()), (1, 1));
    assert_eq!(passed[0].header("x-fission-auth-signature").len(), 1);
}
