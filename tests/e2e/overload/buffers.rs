//! `--max-buffered-mib`.

use futures_util::{StreamExt, stream::FuturesUnordered};
use http::Request;
use tokio::io::AsyncWriteExt;

use super::{serve, until_closed};
use crate::harness::{Fixture, Function, connect, http2, until, with_timeout};

#[tokio::test]
async fn unfinished_heads_past_the_bound_are_refused_and_ordinary_requests_are_served() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let (_executor, router) = serve(&fixture, &["--max-buffered-mib=1"]).await;
    let large = "x".repeat(120_000);
    let mut unfinished = FuturesUnordered::new();
    for _ in 0..20 {
        let mut socket = connect(router.router_address()).await;
        // The refusal may come before the end is written.
        let _ = socket.write_all(format!("GET / HTTP/1.1\r\nA: {large}").as_bytes()).await;
        unfinished.push(async move { until_closed(&mut socket).await });
    }
    // Each counts twice its size, so there is room for four.
    for _ in 4..20 {
        assert!(unfinished.next().await.unwrap().starts_with(b"HTTP/1.1 503"));
    }
    router.post(&path).body(vec![0; 1 << 20]).await.ok();
    drop(unfinished);
    until("room for a large head", async || {
        let mut socket = connect(router.router_address()).await;
        let head = format!("GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nA: {large}\r\n\r\n");
        let _ = socket.write_all(head.as_bytes()).await;
        until_closed(&mut socket).await.starts_with(b"HTTP/1.1 200")
    })
    .await;
}

#[tokio::test]
async fn waiting_http2_uploads_of_one_function_take_half_of_the_bound() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f"));
    let neighbour = fixture.specs.apply(&Function::new("neighbour"));
    let (_executor, router) = serve(&fixture, &["--max-buffered-mib=1"]).await;
    let _held = router.get(&format!("{path}?hold=end")).start();
    fixture.probe.until_request("f", 1).await;
    let upload = async |path: &str| {
        let request = Request::post(format!("http://a{path}")).body(()).unwrap();
        let (response, mut body) = http2(router.router_address()).await.0.send_request(request, false).unwrap();
        body.send_data(vec![0; 1 << 20].into(), true).unwrap();
        with_timeout("an answer", response).await.unwrap().status()
    };
    let mut statuses: FuturesUnordered<_> = (0..12).map(|_| upload(&path)).collect();
    // Each counts 64 KiB and its head, so seven wait.
    for _ in 7..12 {
        assert_eq!(statuses.next().await.unwrap(), 429);
    }
    assert_eq!(upload(&neighbour).await, 200);
    fixture.probe.open("end");
    assert_eq!(statuses.collect::<Vec<_>>().await, [200; 7]);
}
