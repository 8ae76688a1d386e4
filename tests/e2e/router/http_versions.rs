//! HTTP/2, HTTP/1.0, and the rarely used parts of HTTP/1.1.

use futures_util::future::join_all;
use h2::Reason;
use http::Request;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::harness::{Fixture, Function, RawConnection, SeenRequest, Service, Trigger, http2, with_timeout};

async fn serve(function: Function) -> (Fixture, Service) {
    let fixture = Fixture::new();
    fixture.specs.apply(&function);
    let methods = vec!["GET", "HEAD", "POST"];
    fixture.specs.route(&[Trigger::prefix("/f", &function).with("host", "shop.test").with("methods", methods)]);
    let tapline = fixture.run(&[]).await;
    (fixture, tapline)
}

#[tokio::test]
async fn http2_requests_share_a_connection_and_reach_the_function_as_http1() {
    let (fixture, tapline) = serve(Function::new("f").with("requestsPerPod", 3)).await;
    let mut sender = http2(tapline.router_address()).await.0;
    let large = "x".repeat(30_000);
    let mut responses = Vec::new();
    for _ in 0..3 {
        let request = Request::get("http://shop.test/f/a?hold=all").header("cookie", "a=1").header("cookie", "b=2");
        sender = sender.ready().await.unwrap();
        responses.push(sender.send_request(request.header("x-large", &large).body(()).unwrap(), true).unwrap().0);
    }
    let seen = fixture.probe.until_request("f", 3).await;
    assert_eq!((seen.at_once, &*seen.target), (3, "/a?hold=all"));
    assert_eq!((seen.header("cookie"), seen.header("x-forwarded-host")), (vec!["a=1; b=2"], vec!["shop.test"]));
    assert_eq!(seen.header("transfer-encoding"), [""; 0]);
    fixture.probe.open("all");
    for response in with_timeout("the answers", join_all(responses)).await {
        assert_eq!(response.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn an_http2_stream_flows_both_ways_and_a_reset_frees_its_slot() {
    let (_fixture, tapline) = serve(Function::one_slot("f")).await;
    let request = Request::post("http://shop.test/f?echo").body(()).unwrap();
    let (response, mut upload) = http2(tapline.router_address()).await.0.send_request(request, false).unwrap();
    upload.send_data("one".into(), false).unwrap();
    let mut echo = with_timeout("the head", response).await.unwrap().into_body();
    assert_eq!(with_timeout("the echo", echo.data()).await.unwrap().unwrap(), "one");
    upload.send_reset(Reason::CANCEL);
    tapline.call("/fission-function/f").await;
}

#[tokio::test]
async fn an_http2_upload_that_is_reset_never_looks_complete() {
    for reason in [Reason::CANCEL, Reason::NO_ERROR] {
        let (fixture, tapline) = serve(Function::one_slot("f")).await;
        // The probe exits if it reads this body to a proper end.
        let request = Request::post("http://shop.test/f?crash").body(()).unwrap();
        let (_response, mut upload) = http2(tapline.router_address()).await.0.send_request(request, false).unwrap();
        upload.send_data("half".into(), false).unwrap();
        let pod = fixture.probe.until_request("f", 1).await.pod;
        upload.send_reset(reason);
        assert_eq!(tapline.call("/fission-function/f").await.pod, pod, "{reason}");
    }
}

#[tokio::test]
async fn a_body_is_asked_for_only_when_there_is_a_pod_to_take_it() {
    let (fixture, tapline) = serve(Function::new("f")).await;
    let expecting = async |target: &str| {
        let head =
            format!("POST {target} HTTP/1.1\r\nHost: shop.test\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n");
        RawConnection::open(tapline.router_address(), &head).await
    };
    assert!(expecting("/none").await.head().await.starts_with("http/1.1 404"));
    let mut connection = expecting("/f?echo").await;
    assert_eq!(connection.head().await, "http/1.1 100 continue\r\n\r\n");
    assert_eq!(fixture.probe.pods("f").len(), 1);
    connection.send("body").await;
    assert!(connection.head().await.starts_with("http/1.1 200"));
    assert_eq!(connection.read_through("0\r\n\r\n").await, "4\r\nbody\r\n0\r\n\r\n");
}

#[tokio::test]
async fn trailers_pass_both_ways() {
    let (_fixture, tapline) = serve(Function::new("f")).await;
    let request = "POST /f?trailer HTTP/1.1\r\nHost: shop.test\r\nTE: trailers\r\nTrailer: X-Sum\r\n\
        Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX-Sum: 7\r\n\r\n";
    let mut connection = RawConnection::open(tapline.router_address(), request).await;
    assert!(connection.head().await.contains("trailer: x-sum"));
    assert_eq!(connection.head().await, "4\r\nbody\r\n0\r\nx-sum: 7\r\n\r\n");
}

#[tokio::test]
async fn head_keeps_the_length() {
    let (_fixture, tapline) = serve(Function::new("f")).await;
    let reply = tapline.request("HEAD", "/f?digest").header("host", "shop.test").await;
    assert_eq!((reply.ok().as_str(), reply.header("content-length")), ("", Some("64")));
}

/// A target for which the probe replies with exactly these bytes.
fn replying(reply: &str) -> String {
    format!("/fission-function/f?raw={}", utf8_percent_encode(reply, NON_ALPHANUMERIC))
}

#[tokio::test]
async fn a_body_that_http_forbids_never_reaches_the_next_request() {
    let (_fixture, tapline) = serve(Function::one_slot("f")).await;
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
    let (fixture, tapline) = serve(Function::one_slot("f")).await;
    assert_eq!(tapline.get(&replying("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokay")).await.ok(), "ok");
    for _ in 0..2 {
        tapline.post("/fission-function/f?late=stray").await.ok();
    }
    assert_eq!(fixture.probe.connections("f"), 3);
}

#[tokio::test]
async fn interim_responses_and_unasked_trailers_reach_an_http_1_1_caller() {
    let (_fixture, tapline) = serve(Function::new("f")).await;
    let target = replying(
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n\
        HTTP/1.1 200 OK\r\nTrailer: X-A\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-A: 1\r\nX-B: 2\r\n 3\r\n\r\n",
    );
    let mut connection =
        RawConnection::open(tapline.router_address(), &format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n").repeat(2))
            .await;
    for _ in 0..2 {
        assert_eq!(connection.head().await, "http/1.1 103 early hints\r\nlink: </a>\r\n\r\n");
        assert!(connection.head().await.starts_with("http/1.1 200"));
        assert_eq!(connection.head().await, "2\r\nok\r\n0\r\nx-a: 1\r\nx-b: 2 3\r\n\r\n");
    }
    connection.send(format!("GET {target} HTTP/1.0\r\n\r\n")).await;
    assert!(connection.head().await.starts_with("http/1.0 200"));
    assert_eq!(connection.rest().await, "ok");
}

#[tokio::test]
async fn a_query_passes_as_it_was_typed_and_a_path_is_escaped_as_go_escapes_it() {
    let (_fixture, tapline) = serve(Function::new("f")).await;
    let mut connection = RawConnection::open(tapline.router_address(), "").await;
    let long = format!("/a?q=\"{}\"", "x".repeat(30_000));
    for (sent, expected) in [
        (r#"/a?q={"a":1}"#, r#"/a?q={"a":1}"#),
        ("/a?<b>`#%zz", "/a?<b>`#%zz"),
        ("/\"<>`{|}^[]#é%2F?\"", "/%22%3C%3E%60%7B%7C%7D%5E%5B%5D%23%C3%A9/?\""),
        ("/plain", "/plain"),
        (&long, &long),
    ] {
        for origin in ["", "http://shop.test"] {
            connection
                .send(format!("POST {origin}/f{sent} HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 1\r\n\r\n\""))
                .await;
            let seen: SeenRequest = serde_json::from_str(&connection.response().await.1).expect(sent);
            assert_eq!(seen.target, expected);
            assert_eq!(seen.header("x-fission-full-url"), [format!("/f{expected}")]);
        }
    }
}

#[tokio::test]
async fn a_malformed_request_is_refused_and_ends_its_connection() {
    let (fixture, tapline) = serve(Function::new("f")).await;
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
        let mut connection =
            RawConnection::open(tapline.router_address(), &format!("POST /fission-function/f{rest}\r\n\r\n")).await;
        let head = connection.head().await;
        assert!(head.contains(&format!(" {status} ")) && head.contains("connection: close"), "{rest}: {head}");
    }
    assert!(fixture.probe.calls("f").is_empty());
}

#[tokio::test]
async fn http_1_0_gets_a_stream_without_chunks() {
    let (fixture, tapline) = serve(Function::new("f")).await;
    fixture.probe.open("end");
    let mut connection =
        RawConnection::open(tapline.router_address(), "GET /fission-function/f?stream=end HTTP/1.0\r\n\r\n").await;
    assert!(connection.head().await.starts_with("http/1.0 200"));
    assert_eq!(connection.rest().await, "first\nlast\n");
}

#[tokio::test]
async fn unusual_requests_and_responses_pass_in_a_well_formed_way() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::url("/f/{x}", &function)]);
    let tapline = fixture.run(&[]).await;
    let call = tapline.post("/f/a%0Ab").header("host", "[::1]:80").header("cookie", "a=1").header("cookie", "b=2");
    let seen = call.header("expect", "100-continue").await.seen();
    assert_eq!(seen.header("x-fission-params-x"), ["a%0Ab"]);
    assert_eq!(seen.header("forwarded"), ["host=\"[::1]:80\";"]);
    assert_eq!(seen.header("content-length"), ["0"]);
    assert_eq!(seen.header("cookie"), ["a=1", "b=2"]);
    assert!(seen.header("expect").is_empty());

    let reply = "HTTP/1.1 500 Oops\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\nContent-Length: 3\r\n\r\nBMx";
    let reply = percent_encoding::utf8_percent_encode(reply, percent_encoding::NON_ALPHANUMERIC);
    let request = format!("GET http://a/f/a?raw={reply} HTTP/1.1\r\nHost: a\r\n\r\n");
    let head = RawConnection::open(tapline.router_address(), &request).await.head().await;
    assert!(head.starts_with("http/1.1 500 oops") && head.contains("text/plain") && !head.contains("x-hop"), "{head}");
    assert!(fixture.probe.calls("f")[1].header("x-fission-full-url")[0].starts_with("/f/a?"));

    let both = "POST /f/a HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
    let head = RawConnection::open(tapline.router_address(), both).await.head().await;
    assert!(head.contains(" 200 ") && head.contains("connection: close"), "{head}");
    let request = "HEAD /fission-function/f?header=Trailer:X-A&header=Content-Length:1 HTTP/1.1\r\nHost: a\r\n\r\n";
    let head = RawConnection::open(tapline.router_address(), request).await.head().await;
    assert!(head.contains(" 200 ") && !head.contains("trailer") && !head.contains("content-length"), "{head}");
    let named = tapline.get("/f/a?header=X-Fission-Request-Id:own").header("x-fission-request-id", "mine").await;
    assert_eq!(named.headers.get_all("x-fission-request-id").iter().collect::<Vec<_>>(), ["mine"]);

    let unchanged = tapline.get("/f/a?status=304&header=Content-Type:a/b").await;
    assert_eq!((unchanged.status, unchanged.header("content-type")), (304, None));
}
