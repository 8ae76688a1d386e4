//! What one caller may take of the router.

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use http::Request;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{serve, until_closed};
use crate::harness::{Fixture, Function, RawConnection, connect, http2, until, with_timeout};

#[tokio::test]
async fn a_router_whose_every_connection_is_busy_answers_503_and_a_websocket_counts() {
    let fixture = Fixture::new();
    let paths = ["f", "g", "h"].map(|name| fixture.specs.apply(&Function::new(name)));
    let (_executor, router) = serve(&fixture, &["--max-connections=3"]).await;
    let open = async |path| RawConnection::tunnel(router.router_address(), &format!("{path}?tunnel")).await;
    let tunnels = join_all(paths.iter().map(open)).await;
    let path = &paths[0];

    let refused = router.get(path).await;
    assert_eq!((refused.status, refused.header("retry-after")), (503, Some("1")));
    router.get("/router-healthz").await.ok();
    // Not even silent callers can stay past the limit.
    for mut surplus in join_all((0..300).map(|_| connect(router.router_address()))).await {
        assert_eq!(until_closed(&mut surplus).await, b"");
    }
    drop(tunnels);
    router.until_status(path, 200).await;
}

#[tokio::test]
async fn a_head_that_is_too_large_or_has_too_many_headers_gets_431() {
    let fixture = Fixture::new();
    let (_executor, router) = serve(&fixture, &[]).await;
    let head = |headers: String| format!("GET / HTTP/1.1\r\nHost: a\r\n{headers}\r\n");
    let large = |size| format!("A: {}\r\n", "x".repeat(size));
    let many = |count| "A: x\r\n".repeat(count);
    for (headers, status) in [(large(120 << 10), 200), (large(300 << 10), 431), (many(99), 200), (many(100), 431)] {
        let mut socket = connect(router.router_address()).await;
        // The refusal may come before the end is written.
        let _ = socket.write_all(head(headers).as_bytes()).await;
        let mut start = [0; 12];
        with_timeout("an answer", socket.read_exact(&mut start)).await.unwrap();
        assert_eq!(String::from_utf8_lossy(&start), format!("HTTP/1.1 {status}"));
    }

    let (mut sender, _connection) = http2(router.router_address()).await;
    let request = Request::get("http://a/").header("a", "x".repeat(130 << 10)).body(()).unwrap();
    let response = with_timeout("an answer", sender.send_request(request, true).unwrap().0).await;
    assert_eq!(response.unwrap().status(), 431);
}

#[tokio::test]
async fn a_silent_slow_or_idle_connection_is_closed() {
    let fixture = Fixture::new();
    let (_executor, router) = serve(&fixture, &["--client-timeout=1s"]).await;
    let preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    let starts = ["", "P", &preface[..20], preface, "GET / HTTP/1.1\r\nHo", "GET / HTTP/1.1\r\nHost: a\r\n\r\n"];
    join_all(starts.map(async |start| {
        let mut socket = connect(router.router_address()).await;
        socket.write_all(start.as_bytes()).await.unwrap();
        until_closed(&mut socket).await;
    }))
    .await;
}

#[tokio::test]
async fn an_idle_http2_connection_is_closed_but_no_request_is_cut() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("requestsPerPod", 2));
    let (_executor, router) = serve(&fixture, &["--client-timeout=1s"]).await;
    let mut responses = Vec::new();
    for query in ["hold=end", "stream=end"] {
        let request = Request::get(format!("http://a{path}?{query}")).body(()).unwrap();
        responses.push(http2(router.router_address()).await.0.send_request(request, true).unwrap().0);
    }
    fixture.probe.until_request("f", 2).await;
    for _ in 0..3 {
        let (_sender, idle) = http2(router.router_address()).await;
        let _ = with_timeout("the idle connection to close", idle).await;
    }
    fixture.probe.open("end");
    for response in responses {
        let mut response = with_timeout("an answer", response).await.unwrap();
        assert_eq!(response.status(), 200);
        while let Some(piece) = with_timeout("the body", response.body_mut().data()).await {
            piece.unwrap();
        }
    }
}

#[tokio::test]
async fn a_caller_that_reads_nothing_loses_its_slot_and_is_not_buffered_for() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f").with("functionTimeout", 600));
    let (_executor, router) = serve(&fixture, &["--client-timeout=1s"]).await;
    let mut socket = connect(router.router_address()).await;
    let head = format!("POST {path}?echo HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    let chunk = format!("10000\r\n{}\r\n", "x".repeat(1 << 16));
    with_timeout("the connection to break", async { while socket.write_all(chunk.as_bytes()).await.is_ok() {} }).await;
    router.call(&path).await;
}

#[tokio::test]
async fn a_connection_has_200_streams_and_a_function_10000_waiters() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f"));
    let neighbour = fixture.specs.apply(&Function::new("neighbour"));
    let (executor, router) = serve(&fixture, &["--max-connections=30000"]).await;
    let _held = router.get(&format!("{path}?hold=never")).start();
    fixture.probe.until_request("f", 1).await;

    let mut responses = FuturesUnordered::new();
    for _ in 0..51 {
        let (mut sender, _) = http2(router.router_address()).await;
        until("the router's settings", async || sender.current_max_send_streams() == 200).await;
        for _ in 0..200 {
            sender = sender.ready().await.unwrap();
            let request = Request::get(format!("http://a{path}")).body(()).unwrap();
            responses.push(sender.send_request(request, true).unwrap().0);
        }
    }
    for _ in 0..200 {
        assert_eq!(with_timeout("a refusal", responses.next()).await.unwrap().unwrap().status(), 429);
    }
    executor.until_function("f", "a full queue", |listed| listed.waiters == 10_000).await;
    router.call(&neighbour).await;
}

#[tokio::test]
async fn a_waiting_upload_of_any_size_never_runs_once_its_caller_has_left() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f"));
    let (executor, router) = serve(&fixture, &[]).await;
    let held = router.get(&format!("{path}?hold=end")).start();
    fixture.probe.until_request("f", 1).await;
    let upload = async |size: usize, waiters| {
        let head = format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {size}\r\n\r\n");
        let mut socket = connect(router.router_address()).await;
        socket.write_all(head.as_bytes()).await.unwrap();
        // Write as much as the socket buffers take.
        let mut left = &vec![b'x'; size][..];
        while let Ok(count @ 1..) = socket.try_write(left) {
            left = &left[count..];
        }
        executor.until_function("f", "the upload waiting", |listed| listed.waiters == waiters).await;
        socket
    };

    // This hang-up reaches the router at once, and those below only after the bytes ahead of them are read.
    drop(upload(30_000, 1).await);
    executor.until_function("f", "no waiter", |listed| listed.waiters == 0).await;
    drop((upload(1 << 20, 1).await, upload(32 << 20, 2).await));
    let body: Vec<u8> = (0..12 << 20).map(|at: u32| (at % 251) as u8).collect();
    let digest = hex::encode(Sha256::digest(&body));
    let staying = router.post(&format!("{path}?digest")).body(body).start();
    executor.until_function("f", "the last upload waiting", |listed| listed.waiters > 0).await;
    fixture.probe.open("end");
    held.reply().await.ok();
    assert_eq!(staying.reply().await.ok(), digest);
    assert_eq!(fixture.probe.calls("f").len(), 2);
}
