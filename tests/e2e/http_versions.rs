//! HTTP/2, HTTP/1.0, and the less travelled parts of HTTP/1.1.

use bytes::Bytes;
use futures_util::future::join_all;
use h2::{Reason, client::SendRequest};
use http::Request;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::net::TcpStream;

use crate::harness::{Function, Seen, Service, Stage, Trigger, Wire, in_time};

async fn serve(function: Function) -> (Stage, Service) {
    let stage = Stage::new();
    stage.specs.apply(&function);
    let methods = vec!["GET", "HEAD", "POST"];
    stage.specs.route(&[Trigger::prefix("/f", &function).with("host", "shop.test").with("methods", methods)]);
    let tapline = stage.run(&[]).await;
    (stage, tapline)
}

async fn http2(tapline: &Service) -> SendRequest<Bytes> {
    let socket = TcpStream::connect(tapline.router_address()).await.unwrap();
    let (sender, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    sender
}

#[tokio::test]
async fn http2_requests_share_a_connection_and_reach_the_function_as_http1() {
    let (stage, tapline) = serve(Function::new("f").with("requestsPerPod", 3)).await;
    let mut sender = http2(&tapline).await;
    let large = "x".repeat(30_000);
    let mut responses = Vec::new();
    for _ in 0..3 {
        let request = Request::get("http://shop.test/f/a?hold=all").header("cookie", "a=1").header("cookie", "b=2");
        sender = sender.ready().await.unwrap();
        responses.push(sender.send_request(request.header("x-large", &large).body(()).unwrap(), true).unwrap().0);
    }
    let seen = stage.probe.arrival("f", 3).await;
    assert_eq!((seen.at_once, &*seen.target), (3, "/a?hold=all"));
    assert_eq!((seen.header("cookie"), seen.header("x-forwarded-host")), (vec!["a=1; b=2"], vec!["shop.test"]));
    assert_eq!(seen.header("transfer-encoding"), [""; 0]);
    stage.probe.open("all");
    for response in in_time("the answers", join_all(responses)).await {
        assert_eq!(response.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn an_http2_stream_flows_both_ways_and_a_reset_frees_its_slot() {
    let (_stage, tapline) = serve(Function::new("f").with("concurrency", 1)).await;
    let request = Request::post("http://shop.test/f?echo").body(()).unwrap();
    let (response, mut upload) = http2(&tapline).await.send_request(request, false).unwrap();
    upload.send_data("one".into(), false).unwrap();
    let mut echo = in_time("the head", response).await.unwrap().into_body();
    assert_eq!(in_time("the echo", echo.data()).await.unwrap().unwrap(), "one");
    upload.send_reset(Reason::CANCEL);
    tapline.call("/fission-function/f").await;
}

#[tokio::test]
async fn an_http2_upload_that_is_reset_never_looks_complete() {
    for reason in [Reason::CANCEL, Reason::NO_ERROR] {
        let (stage, tapline) = serve(Function::new("f").with("concurrency", 1)).await;
        // The probe exits if it reads this body to a proper end.
        let request = Request::post("http://shop.test/f?crash").body(()).unwrap();
        let (_response, mut upload) = http2(&tapline).await.send_request(request, false).unwrap();
        upload.send_data("half".into(), false).unwrap();
        let pod = stage.probe.arrival("f", 1).await.pod;
        upload.send_reset(reason);
        assert_eq!(tapline.call("/fission-function/f").await.pod, pod, "{reason}");
    }
}

#[tokio::test]
async fn a_body_is_asked_for_only_when_there_is_a_pod_to_take_it() {
    let (stage, tapline) = serve(Function::new("f")).await;
    let expecting = async |target: &str| {
        let head =
            format!("POST {target} HTTP/1.1\r\nHost: shop.test\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n");
        Wire::open(tapline.router_address(), &head).await
    };
    assert!(expecting("/none").await.head().await.starts_with("http/1.1 404"));
    let mut wire = expecting("/f?echo").await;
    assert_eq!(wire.head().await, "http/1.1 100 continue\r\n\r\n");
    assert_eq!(stage.probe.pods("f").len(), 1);
    wire.send("body").await;
    assert!(wire.head().await.starts_with("http/1.1 200"));
    assert_eq!(wire.read_through("0\r\n\r\n").await, "4\r\nbody\r\n0\r\n\r\n");
}

#[tokio::test]
async fn trailers_pass_both_ways() {
    let (_stage, tapline) = serve(Function::new("f")).await;
    let request = "POST /f?trailer HTTP/1.1\r\nHost: shop.test\r\nTE: trailers\r\nTrailer: X-Sum\r\n\
        Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX-Sum: 7\r\n\r\n";
    let mut wire = Wire::open(tapline.router_address(), request).await;
    assert!(wire.head().await.contains("trailer: x-sum"));
    assert_eq!(wire.head().await, "4\r\nbody\r\n0\r\nx-sum: 7\r\n\r\n");
}

#[tokio::test]
async fn head_keeps_the_length() {
    let (_stage, tapline) = serve(Function::new("f")).await;
    let reply = tapline.request("HEAD", "/f?digest").header("host", "shop.test").await;
    assert_eq!((reply.ok().as_str(), reply.header("content-length")), ("", Some("64")));
}

/// A target for which the probe sends these very bytes.
fn replying(reply: &str) -> String {
    format!("/fission-function/f?raw={}", utf8_percent_encode(reply, NON_ALPHANUMERIC))
}

#[tokio::test]
async fn a_body_that_http_forbids_never_reaches_the_next_request() {
    let (_stage, tapline) = serve(Function::new("f").with("concurrency", 1)).await;
    for (method, status) in [("HEAD", 200), ("GET", 204), ("GET", 304)] {
        let reply = tapline.request(method, &format!("/fission-function/f?status={status}&late=stray"));
        // The probe itself sends a body with 204 and 304, which would come in time to be noticed.
        let bare = replying(&format!("HTTP/1.1 {status} A\r\n\r\n")) + "&late=stray";
        for reply in [reply, tapline.request(method, &bare)] {
            assert_eq!(reply.await.status, status);
            tapline.post("/fission-function/f").body("pay").await.ok();
        }
    }
}

#[tokio::test]
async fn a_pod_that_sent_more_than_its_content_length_gets_new_connections_from_then_on() {
    let (stage, tapline) = serve(Function::new("f").with("concurrency", 1)).await;
    assert_eq!(tapline.get(&replying("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokay")).await.ok(), "ok");
    for _ in 0..2 {
        tapline.post("/fission-function/f?late=stray").await.ok();
    }
    assert_eq!(stage.probe.connections("f"), 3);
}

#[tokio::test]
async fn interim_responses_and_unasked_trailers_reach_an_http_1_1_caller() {
    let (_stage, tapline) = serve(Function::new("f")).await;
    let target = replying(
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n\
        HTTP/1.1 200 OK\r\nTrailer: X-A\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-A: 1\r\nX-B: 2\r\n 3\r\n\r\n",
    );
    let mut wire =
        Wire::open(tapline.router_address(), &format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n").repeat(2)).await;
    for _ in 0..2 {
        assert_eq!(wire.head().await, "http/1.1 103 early hints\r\nlink: </a>\r\n\r\n");
        assert!(wire.head().await.starts_with("http/1.1 200"));
        assert_eq!(wire.head().await, "2\r\nok\r\n0\r\nx-a: 1\r\nx-b: 2 3\r\n\r\n");
    }
    wire.send(format!("GET {target} HTTP/1.0\r\n\r\n")).await;
    assert!(wire.head().await.starts_with("http/1.0 200"));
    assert_eq!(wire.rest().await, "ok");
}

#[tokio::test]
async fn a_query_passes_as_it_was_typed_and_a_path_is_escaped_as_go_escapes_it() {
    let (_stage, tapline) = serve(Function::new("f")).await;
    let mut wire = Wire::open(tapline.router_address(), "").await;
    let long = format!("/a?q=\"{}\"", "x".repeat(30_000));
    for (sent, expected) in [
        (r#"/a?q={"a":1}"#, r#"/a?q={"a":1}"#),
        ("/a?<b>`#%zz", "/a?<b>`#%zz"),
        ("/\"<>`{|}^[]#é%2F?\"", "/%22%3C%3E%60%7B%7C%7D%5E%5B%5D%23%C3%A9/?\""),
        ("/plain", "/plain"),
        (&long, &long),
    ] {
        for origin in ["", "http://shop.test"] {
            wire.send(format!("POST {origin}/f{sent} HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 1\r\n\r\n\""))
                .await;
            let seen: Seen = serde_json::from_str(&wire.response().await.1).expect(sent);
            assert_eq!(seen.target, expected);
            assert_eq!(seen.header("x-fission-full-url"), [format!("/f{expected}")]);
        }
    }
}

#[tokio::test]
async fn a_malformed_request_is_refused_and_ends_its_connection() {
    let (stage, tapline) = serve(Function::new("f")).await;
    for (rest, status) in [
        (" HTTP/1.1", 400),
        (" HTTP/1.1\r\nHost: a\r\nHost: a", 400),
        (" HTTP/1.0\r\nHost: a\r\nHost: b", 400),
        (" HTTP/1.1\r\nHost: a/b", 400),
        ("/%zz HTTP/1.1\r\nHost: a", 400),
        (" HTTP/1.1\r\nHost: a\r\nX-Folded: a\r\n b", 400),
        (" HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip", 400),
        (" HTTP/1.1\r\nHost: a\r\nExpect: more", 417),
        (" HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked", 501),
        (" HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked", 501),
    ] {
        let mut wire = Wire::open(tapline.router_address(), &format!("POST /fission-function/f{rest}\r\n\r\n")).await;
        let head = wire.head().await;
        assert!(head.contains(&format!(" {status} ")) && head.contains("connection: close"), "{rest}: {head}");
    }
    assert!(stage.probe.calls("f").is_empty());
}

#[tokio::test]
async fn http_1_0_gets_a_stream_without_chunks() {
    let (stage, tapline) = serve(Function::new("f")).await;
    stage.probe.open("end");
    let mut wire = Wire::open(tapline.router_address(), "GET /fission-function/f?stream=end HTTP/1.0\r\n\r\n").await;
    assert!(wire.head().await.starts_with("http/1.0 200"));
    assert_eq!(wire.rest().await, "first\nlast\n");
}
