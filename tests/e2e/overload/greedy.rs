//! With no limit set, one caller cannot keep another function's callers out, even from the same address.

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use http::Request;
use tokio::io::AsyncWriteExt;

use super::serve;
use crate::harness::{Fixture, Function, RawConnection, connect, http2, until, with_timeout};

#[tokio::test]
async fn idle_connections_and_slow_bodies_of_every_kind_make_room() {
    let fixture = Fixture::new();
    let slow = fixture.specs.apply(&Function::one_slot("slow"));
    let quiet = fixture.specs.apply(&Function::new("quiet"));
    let executor = fixture.executor(&[]).await;
    let upload = |path| format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n\r\nx");
    let starts = [
        "",
        "GET / HTTP/1.1\r\nHo",
        "GET / HTTP/1.1\r\nHost: a\r\n\r\nGET",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0",
        &upload("/none"),
        &upload(&slow),
    ];
    join_all(starts.map(async |start| {
        let router = executor.add_router(&["--max-connections=16", "--client-timeout=1h"]).await;
        let mut held = RawConnection::tunnel(router.router_address(), &format!("{quiet}?tunnel")).await;
        let mut greedy = Vec::new();
        for _ in 0..64 {
            let mut socket = connect(router.router_address()).await;
            socket.write_all(start.as_bytes()).await.unwrap();
            greedy.push(socket);
        }
        // Its request is on its way before the router accepts it, however slow this machine is.
        let mut newcomer = RawConnection::open(router.router_address(), &get(&quiet)).await;
        assert!(newcomer.head().await.starts_with("http/1.1 200"), "{start}");
        held.assert_echoes().await;
    }))
    .await;
}

#[tokio::test]
async fn a_flood_gives_up_its_connections_before_a_quiet_caller_has_to() {
    let fixture = Fixture::new();
    let flooded = fixture.specs.apply(&Function::new("flooded").with("requestsPerPod", 16));
    let quiet = fixture.specs.apply(&Function::new("quiet"));
    let (_executor, router) = serve(&fixture, &["--max-connections=32"]).await;
    let address = router.router_address();
    let is_kept = async |connection: &mut RawConnection| !connection.response().await.0.contains("connection: close");
    let mut open = Vec::new();
    for _ in 0..7 {
        open.push(RawConnection::open(address, &get("/")).await);
        assert!(is_kept(open.last_mut().unwrap()).await);
    }
    for count in 1..=15 {
        open.push(RawConnection::open(address, &get(&format!("{flooded}?hold=end"))).await);
        fixture.probe.until_request("flooded", count).await;
    }

    // With these two, 24 of the 32 connections are in use.
    let mut of_quiet = RawConnection::open(address, &get(&quiet)).await;
    assert!(is_kept(&mut of_quiet).await);
    assert!(!is_kept(&mut RawConnection::open(address, &get(&flooded)).await).await);
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")
}

#[tokio::test]
async fn near_the_limit_an_http2_connection_is_told_to_go_away_after_its_request() {
    let fixture = Fixture::new();
    let (_executor, router) = serve(&fixture, &["--max-connections=4", "--client-timeout=1h"]).await;
    let mut senders = Vec::new();
    let mut connections = FuturesUnordered::new();
    for _ in 0..4 {
        let (mut sender, connection) = http2(router.router_address()).await;
        let response = sender.send_request(Request::get("http://a/").body(()).unwrap(), true).unwrap().0;
        assert_eq!(with_timeout("an answer", response).await.unwrap().status(), 200);
        senders.push(sender);
        connections.push(connection);
    }
    let _ = with_timeout("a connection to end", connections.next()).await;
}

#[tokio::test]
async fn floods_of_several_functions_over_http2_leave_room_for_another() {
    let fixture = Fixture::new();
    let flooded = ["a", "b", "c", "d"].map(|name| fixture.specs.apply(&Function::one_slot(name)));
    let quiet = fixture.specs.apply(&Function::new("quiet"));
    let (_executor, router) = serve(&fixture, &["--max-connections=32"]).await;
    let mut responses = FuturesUnordered::new();
    for (path, admitted) in flooded.iter().zip([16, 8, 4, 1]) {
        let mut sender = http2(router.router_address()).await.0;
        for _ in 0..20 {
            sender = sender.ready().await.unwrap();
            let request = Request::get(format!("http://a{path}?hold=never")).body(()).unwrap();
            responses.push(sender.send_request(request, true).unwrap().0);
        }
        for _ in admitted..20 {
            assert_eq!(with_timeout("a refusal", responses.next()).await.unwrap().unwrap().status(), 429);
        }
    }
    router.call(&quiet).await;
}

#[tokio::test]
async fn waiting_uploads_hold_up_no_other_on_their_http2_connection() {
    let fixture = Fixture::new();
    let busy = fixture.specs.apply(&Function::one_slot("busy"));
    let quiet = fixture.specs.apply(&Function::new("quiet"));
    let (executor, router) = serve(&fixture, &[]).await;
    let _held = router.get(&format!("{busy}?hold=never")).start();
    fixture.probe.until_request("busy", 1).await;
    let mut sender = http2(router.router_address()).await.0;
    until("the router's settings", async || sender.current_max_send_streams() == 200).await;
    let mut upload = |path: &str| {
        let request = Request::post(format!("http://a{path}")).body(()).unwrap();
        let (response, mut body) = sender.send_request(request, false).unwrap();
        body.send_data(Bytes::from(vec![0; 100_000]), true).unwrap();
        response
    };
    let _waiting: Vec<_> = (0..40).map(|_| upload(&busy)).collect();
    executor.until_function("busy", "its uploads waiting", |listed| listed.waiters == 40).await;
    assert_eq!(with_timeout("an answer", upload(&quiet)).await.unwrap().status(), 200);
}

#[tokio::test]
async fn an_upload_that_stalls_loses_its_slot_and_costs_no_pod() {
    let fixture = Fixture::new();
    let function = |name| fixture.specs.apply(&Function::one_slot(name).with("functionTimeout", 2));
    let [plain, echoing] = ["plain", "echoing"].map(function);
    let (_executor, router) = serve(&fixture, &[]).await;
    let cases = [(&plain, "", "http/1.1 504"), (&echoing, "?echo", "http/1.1 200")];
    join_all(cases.map(async |(path, query, status)| {
        let pod = router.call(path).await.pod;
        let start = format!("POST {path}{query} HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n\r\nx");
        let mut stalled = RawConnection::open(router.router_address(), &start).await;
        assert!(stalled.head().await.starts_with(status));
        assert_eq!(router.call(path).await.pod, pod, "{path}");
    }))
    .await;
}

#[tokio::test]
async fn a_function_that_hangs_after_a_stalled_upload_keeps_its_slot_until_it_is_replaced() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f").with("functionTimeout", 1));
    let (_executor, router) = serve(&fixture, &[]).await;
    let start = format!("POST {path}?hold=never HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n\r\nx");
    let mut stalled = RawConnection::open(router.router_address(), &start).await;
    assert!(stalled.head().await.starts_with("http/1.1 504"));
    assert_ne!(router.call(&path).await.pod, fixture.probe.calls("f")[0].pod);
}
