//! The headers that the router adds, keeps and removes.

use crate::harness::{Function, Service, Stage, Trigger};

async fn serve(stage: &Stage) -> Service {
    let function = Function::new("cart").namespace("shop");
    stage.specs.apply(&function);
    stage.specs.route(&[Trigger::prefix("/cart", &function)]);
    stage.run(&[]).await
}

#[tokio::test]
async fn the_function_learns_who_it_is_whatever_the_caller_claims() {
    let stage = Stage::new();
    let tapline = serve(&stage).await;
    let meta = tapline.function("cart").await.meta;
    let target = "/cart/a%20b?q=%26";
    let expected = [
        ("x-fission-function-name", "cart"),
        ("x-fission-function-namespace", "shop"),
        ("x-fission-function-uid", meta.uid().as_str()),
        ("x-fission-function-resourceversion", meta.resource_version().as_str()),
        ("x-fission-full-url", target),
    ];
    let seen = expected.iter().fold(tapline.get(target), |call, (name, _)| call.header(name, "forged")).await.seen();
    for (name, value) in expected {
        assert_eq!(seen.header(name), [value], "{name}");
    }
}

#[tokio::test]
async fn forwarding_headers_are_added_once() {
    let stage = Stage::new();
    let tapline = serve(&stage).await;
    let direct = tapline.get("/cart").header("host", "shop.test:8080").await.seen();
    assert_eq!(direct.header("forwarded"), ["host=shop.test:8080;"]);
    assert_eq!(direct.header("x-forwarded-host"), ["shop.test:8080"]);
    assert_eq!(direct.header("x-forwarded-for"), ["127.0.0.1"]);
    let pod = tapline.client().await.leases().await.unwrap()[0].address;
    assert_eq!(direct.header("host"), [pod.to_string()]);

    let relayed = tapline.get("/cart").header("x-forwarded-host", "edge.test").header("x-forwarded-for", "192.0.2.7");
    let relayed = relayed.await.seen();
    assert_eq!(relayed.header("forwarded"), [""; 0]);
    assert_eq!(relayed.header("x-forwarded-host"), ["edge.test"]);
    assert_eq!(relayed.header("x-forwarded-for"), ["192.0.2.7, 127.0.0.1"]);
}

#[tokio::test]
async fn a_requests_hop_by_hop_headers_are_removed_and_the_rest_kept() {
    let stage = Stage::new();
    let tapline = serve(&stage).await;
    let removed = [("connection", "x-hop"), ("x-hop", "1"), ("keep-alive", "timeout=5"), ("proxy-authorization", "x")];
    let kept = [("authorization", "Bearer x"), ("x-twice", "1"), ("x-twice", "2")];
    let call = removed.iter().chain(&kept).fold(tapline.get("/cart"), |call, (name, value)| call.header(name, value));
    let seen = call.await.seen();
    for (name, _) in removed {
        assert_eq!(seen.header(name), [""; 0], "{name}");
    }
    assert_eq!(seen.header("authorization"), ["Bearer x"]);
    assert_eq!(seen.header("x-twice"), ["1", "2"]);
}

#[tokio::test]
async fn a_responses_hop_by_hop_headers_are_removed_and_the_rest_kept() {
    let stage = Stage::new();
    let sent = ["Set-Cookie:a", "Set-Cookie:b", "Connection:x-hop", "X-Hop:1", "Keep-Alive:5"];
    let reply = serve(&stage).await.get(&format!("/cart?header={}", sent.join("&header="))).await;
    assert_eq!(reply.headers.get_all("set-cookie").iter().collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!((reply.header("x-hop"), reply.header("keep-alive")), (None, None));
}

#[tokio::test]
async fn a_request_id_is_the_callers_or_else_new() {
    let stage = Stage::new();
    let tapline = serve(&stage).await;
    let id = "x-fission-request-id";
    let named = tapline.get("/cart").header(id, "order-7").await;
    assert_eq!((named.header(id), named.seen().header(id)), (Some("order-7"), vec!["order-7"]));

    let first = tapline.get("/cart").await;
    let second = tapline.get("/cart").await;
    assert_eq!(first.seen().header(id), [first.header(id).unwrap()]);
    assert_ne!(first.header(id), second.header(id));
}
