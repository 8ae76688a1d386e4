//! The gRPC and metrics ports.

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;

use super::*;
use crate::harness::{Call, Function, until};

#[tokio::test]
async fn a_grpc_connection_that_never_finishes_its_preface_is_closed() {
    let stage = Stage::new();
    let executor = stage.executor(&[]).await;
    join_all(["", "PRI * HTTP/2"].map(async |start| {
        let mut socket = connect(executor.grpc_address()).await;
        socket.write_all(start.as_bytes()).await.unwrap();
        until_closed(&mut socket).await;
    }))
    .await;
}

#[tokio::test]
async fn a_full_grpc_port_closes_new_connections_and_keeps_its_routers() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let (mut executor, router) = serve(&stage, &[]).await;
    cap_memory(&executor);
    let mut crowd = Vec::new();
    for _ in 0..1024 {
        crowd.push(http2(executor.grpc_address()).await);
    }
    executor.process.logged("refusing gRPC connections").await;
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
    let stage = Stage::new();
    let (_executor, router) = serve(&stage, &[]).await;
    limit(&router, Resource::Nofile, 200);
    let _silent = join_all((0..300).map(|_| connect(router.metrics_address()))).await;
    Call::new(router.metrics_address(), "GET", "/healthz").await.ok();
    router.get("/readyz").await.ok();
}
