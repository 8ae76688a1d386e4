//! The internal port, and the calls of Fission's timer, kubewatcher and Kafka trigger.

use std::net::SocketAddr;

use bytes::Bytes;
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::mpsc};

use crate::harness::{ACCOUNT, Call, Fixture, Function, SECRET, Service, Trigger, log_in, now, sign, until};

const OLD_SECRET: &str = "old secret";
const PATH: &str = "/fission-function/shop/events";
const MIB: usize = 1 << 20;

struct Event {
    method: &'static str,
    subpath: &'static str,
    headers: &'static [(&'static str, &'static str)],
    body: &'static str,
}

const EVENTS: [Event; 3] = [
    Event { method: "PUT", subpath: "/night%20ly?a=1", headers: &[("x-fission-timer-name", "nightly")], body: "" },
    Event {
        method: "POST",
        subpath: "",
        headers: &[
            ("content-type", "application/json"),
            ("x-kubernetes-event-type", "ADDED"),
            ("x-kubernetes-object-type", "Pod"),
        ],
        body: r#"{"kind": "Pod"}"#,
    },
    Event {
        method: "POST",
        subpath: "",
        headers: &[
            ("x-fission-mqtrigger-topic", "in"),
            ("x-fission-mqtrigger-resptopic", "out"),
            ("x-fission-mqtrigger-errortopic", "errors"),
        ],
        body: "a message",
    },
];

fn fixture() -> Fixture {
    let fixture = Fixture::new();
    let function = Function::new("events").namespace("shop");
    fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::prefix("/", &function)]);
    fixture
}

/// With authentication on, which must not get in the way.
async fn serve(fixture: &Fixture, secrets: &[&str]) -> (Service, SocketAddr) {
    let mut command = fixture.run_command();
    command.args(["--auth", "--internal-listen=0"]).envs(ACCOUNT);
    command.envs(["FISSION_INTERNAL_AUTH_SECRET", "FISSION_INTERNAL_AUTH_SECRET_OLD"].iter().zip(secrets));
    let mut tapline = fixture.start(&mut command).await;
    let internal = tapline.process.listener("internal").await;
    (tapline, internal)
}

async fn assert_events_arrive(address: SocketAddr, secret: Option<&str>) {
    for Event { method, subpath, headers, body } in EVENTS {
        let target = format!("{PATH}{subpath}");
        let call = Call::new(address, method, &target).body(body);
        let mut call = headers.iter().fold(call, |call, (name, value)| call.header(name, value));
        if let Some(secret) = secret {
            call = sign(call, secret, now(), method, &target, body.as_bytes());
        }
        let seen = call.await.seen();
        assert_eq!((&*seen.method, &*seen.target), (method, if subpath.is_empty() { "/" } else { subpath }));
        assert!(headers.iter().all(|(name, value)| seen.header(name) == [*value]), "{seen:?}");
        assert!(seen.header("x-fission-auth-signature").is_empty());
    }
}

#[tokio::test]
async fn v1_22_events_arrive_on_the_single_port() {
    let fixture = fixture();
    let tapline = fixture.run(&[]).await;
    assert_events_arrive(tapline.router_address(), None).await;
}

#[tokio::test]
async fn v1_22_events_pass_authentication_through_the_internal_port() {
    let fixture = fixture();
    let (tapline, internal) = serve(&fixture, &[]).await;
    assert_events_arrive(internal, None).await;
    assert!(tapline.process.log().contains("can call any function"));

    let bearer = log_in(&tapline, "/auth/login").await;
    for path in [PATH, "/fission%2Dfunction/shop/events"] {
        assert_eq!(tapline.get(path).header("authorization", &bearer).await.status, 404, "{path}");
    }
    assert_eq!(Call::new(internal, "GET", "/a-trigger").await.status, 404);
}

#[tokio::test]
async fn v1_27_events_arrive_under_the_secret_or_the_old_one() {
    let fixture = fixture();
    let (_tapline, internal) = serve(&fixture, &[SECRET, OLD_SECRET]).await;
    assert_events_arrive(internal, Some(SECRET)).await;
    assert_events_arrive(internal, Some(OLD_SECRET)).await;

    let target = format!("{PATH}?echo");
    let (pieces, chunks) = mpsc::unbounded_channel();
    let body: Bytes = (0..200_000_u32).map(|number| (number % 251) as u8).collect();
    let signed = || sign(Call::new(internal, "POST", &target), SECRET, now(), "POST", &target, &body);
    body.chunks(70_000).for_each(|piece| pieces.send(Bytes::copy_from_slice(piece)).unwrap());
    drop(pieces);
    assert!(signed().chunks(chunks).await.body == body);
    assert!(signed().body(body.clone()).await.body == body);
}

#[tokio::test]
async fn a_call_that_differs_from_what_was_signed_reaches_no_function() {
    let fixture = fixture();
    let (tapline, internal) = serve(&fixture, &[SECRET]).await;
    let call = || Call::new(internal, "POST", PATH).body("body");
    for call in [
        call(),
        call().header("authorization", &log_in(&tapline, "/auth/login").await),
        sign(call(), OLD_SECRET, now(), "POST", PATH, b"body"),
        sign(call(), SECRET, now() - 62, "POST", PATH, b"body"),
        sign(call(), SECRET, now() + 600, "POST", PATH, b"body"),
        sign(call(), SECRET, now(), "PUT", PATH, b"body"),
        sign(call(), SECRET, now(), "POST", &format!("{PATH}?a"), b"body"),
        sign(call(), SECRET, now(), "POST", PATH, b"other"),
        Call::new(internal, "GET", "/fission-function/absent"),
    ] {
        let reply = call.await;
        assert_eq!((reply.status, reply.text()), (401, String::new()));
    }
    assert!(fixture.probe.pods("events").is_empty());
    Call::new(internal, "GET", "/router-healthz").await.ok();
}

#[tokio::test]
async fn signed_bodies_are_bounded_each_and_together() {
    let fixture = fixture();
    let (_tapline, internal) = serve(&fixture, &[SECRET]).await;
    let signed = |body: &[u8]| sign(Call::new(internal, "POST", PATH), SECRET, now(), "POST", PATH, body);
    let (_unsent, chunks) = mpsc::unbounded_channel();
    assert_eq!(signed(b"").header("content-length", &(64 * MIB + 1).to_string()).chunks(chunks).await.status, 413);
    let largest = Bytes::from(vec![0; 64 * MIB]);
    signed(&largest).body(largest.clone()).await.ok();

    let probe = async || signed(b"other").body("x").await.status;
    let mut unfinished = Vec::new();
    for _ in 0..4 {
        let mut socket = TcpStream::connect(internal).await.unwrap();
        let head = format!(
            "POST {PATH} HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\
             X-Fission-Auth-Timestamp: {}\r\nX-Fission-Auth-Signature: 00\r\n\r\n",
            largest.len(),
            now()
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        socket.write_all(&largest[1..]).await.unwrap();
        unfinished.push(socket);
    }
    until("the room to be full", async || probe().await == 503).await;
    signed(b"").await.ok();
    drop(unfinished);
    until("the room to be free", async || probe().await == 401).await;
}
