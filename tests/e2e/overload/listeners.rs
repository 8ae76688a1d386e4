//! The gRPC and metrics ports.

use futures_util::future::join_all;
use rustix::process::Resource;
use tokio::io::AsyncWriteExt;

use super::{cap_memory, limit, serve, until_closed};
use crate::harness::{Call, Fixture, Function, RawConnection, connect, http2, until};

#[tokio::test]
async fn a_grpc_connection_that_never_finishes_its_preface_is_closed() {
    let fixture = Fixture::new();
    let executor = fixture.executor(&[]).await;
    join_all(["", "PRI * HTTP/2"].map(async |start| {
        let mut socket = connect(executor.grpc_address()).await;
        socket.write_all(start.as_bytes()).await.unwrap();
        until_closed(&mut socket).await;
    }))
    .await;
}

#[tokio::test]
async fn a_full_grpc_port_closes_new_connections_and_keeps_its_routers() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let (mut executor, router) = serve(&fixture, &[]).await;
    cap_memory(&executor);
    let mut crowd = Vec::new();
    for _ in 0..1024 {
        crowd.push(http2(executor.grpc_address()).await);
    }
    executor.process.until_logged("refusing gRPC connections").await;
    assert_eq!(until_closed(&mut connect(executor.grpc_address()).await).await, b"");
    router.call(&path).await;

    drop(crowd);
    let url = executor.grpc_url();
    until("room for a client", async || match tapline::contract::Client::connect(&url).await {
        Ok(client) => client.functions().await.is_ok(),
        Err(_) => false,
    })
    .await;
}

#[tokio::test]
async fn silent_callers_do_not_keep_a_probe_from_the_metrics_port() {
    let fixture = Fixture::new();
    let (_executor, router) = serve(&fixture, &[]).await;
    limit(&router, Resource::Nofile, 200);
    let _silent = join_all((0..300).map(|_| connect(router.metrics_address()))).await;
    Call::new(router.metrics_address(), "GET", "/healthz").await.ok();
    router.get("/readyz").await.ok();
}

#[tokio::test]
async fn the_metrics_port_takes_a_head_of_32_kib_and_no_more() {
    let fixture = Fixture::new();
    let executor = fixture.executor(&[]).await;
    for (size, status) in [(32 << 10, "200"), ((32 << 10) + 1, "431"), (40 << 10, "431")] {
        let head = |padding: &str| format!("GET /healthz HTTP/1.1\r\nhost: a\r\nx: {padding}\r\n\r\n");
        let request = head(&"x".repeat(size - head("").len()));
        let answer = RawConnection::open(executor.metrics_address(), &request).await.head().await;
        assert!(answer.contains(&format!(" {status} ")), "{size}: {answer}");
    }
}
