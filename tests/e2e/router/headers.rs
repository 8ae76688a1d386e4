//! The headers that the router adds, keeps and removes. A caller cannot forge those that the router sets.

use http::Request;

use crate::harness::{Call, Fixture, Function, RawConnection, SeenRequest, Service, Trigger, http2, with_timeout};

async fn serve(fixture: &Fixture) -> Service {
    let function = Function::new("cart").namespace("shop");
    fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::prefix("/cart", &function)]);
    fixture.run(&[]).await
}

#[tokio::test]
async fn the_function_learns_who_it_is_whatever_the_caller_claims() {
    let fixture = Fixture::new();
    let tapline = serve(&fixture).await;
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

    // An invented path variable is dropped, but the headers of Fission's event triggers pass.
    let call = tapline.get("/fission-function/shop/cart").header("x-fission-params-user", "root");
    let seen = call.header("x-fission-timer-name", "t").await.seen();
    assert_eq!((seen.header("x-fission-params-user"), seen.header("x-fission-timer-name")), (vec![], vec!["t"]));
}

#[tokio::test]
async fn forwarding_headers_are_added_once() {
    let fixture = Fixture::new();
    let tapline = serve(&fixture).await;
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
    let fixture = Fixture::new();
    let tapline = serve(&fixture).await;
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
    let fixture = Fixture::new();
    let sent = ["Set-Cookie:a", "Set-Cookie:b", "Connection:x-hop", "X-Hop:1", "Keep-Alive:5"];
    let reply = serve(&fixture).await.get(&format!("/cart?header={}", sent.join("&header="))).await;
    assert_eq!(reply.headers.get_all("set-cookie").iter().collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!((reply.header("x-hop"), reply.header("keep-alive")), (None, None));
}

#[tokio::test]
async fn a_request_id_is_the_callers_or_else_new() {
    let fixture = Fixture::new();
    let tapline = serve(&fixture).await;
    let id = "x-fission-request-id";
    let named = tapline.get("/cart").header(id, "order-7").await;
    assert_eq!((named.header(id), named.seen().header(id)), (Some("order-7"), vec!["order-7"]));

    let first = tapline.get("/cart").await;
    let second = tapline.get("/cart").await;
    assert_eq!(first.seen().header(id), [first.header(id).unwrap()]);
    assert_ne!(first.header(id), second.header(id));
}

const FORGED: [&str; 9] = [
    "X-Fission-Function-Name",
    "X-Fission-Function-Namespace",
    "X-Fission-Function-Uid",
    "X-Fission-Function-ResourceVersion",
    "X-Fission-Full-Url",
    "X-Fission-Params-Id",
    "X-Fission-Params-Admin",
    "X_Fission_Params_Id",
    "X.Fission.Function.Name",
];
const TARGETS: [&str; 3] = ["/users/7", "/prefix/x", "/fission-function/f"];

async fn serve_targets(fixture: &Fixture, flags: &[&str]) -> Service {
    let function = Function::new("f");
    fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::url("/users/{id}", &function), Trigger::prefix("/prefix", &function)]);
    fixture.run(flags).await
}

fn forged_lines() -> String {
    FORGED.map(|name| format!("{name}: forged\r\n")).concat()
}

fn forge(call: Call) -> Call {
    FORGED.iter().chain(&FORGED).fold(call, |call, name| call.header(name, "forged"))
}

#[track_caller]
fn assert_nothing_forged(seen: &SeenRequest, target: &str) {
    assert!(!format!("{seen:?}").contains("forged"), "{seen:?}");
    assert_eq!(seen.header("x-fission-function-name"), ["f"]);
    assert_eq!(seen.header("x-fission-params-id"), Vec::from_iter(target.strip_prefix("/users/")));
}

#[tokio::test]
async fn forged_headers_reach_no_function_over_http1_http2_or_a_websocket() {
    let fixture = Fixture::new();
    let tapline = serve_targets(&fixture, &[]).await;
    let (mut sender, _connection) = http2(tapline.router_address()).await;
    let last = || fixture.probe.calls("f").pop().unwrap();

    for target in TARGETS {
        assert_nothing_forged(&forge(tapline.get(target)).await.seen(), target);
        // Naming the router's headers as hop-by-hop must not remove them either.
        assert_nothing_forged(&tapline.get(target).header("connection", &FORGED.join(", ")).await.seen(), target);

        let request =
            FORGED.iter().fold(Request::get(format!("http://a{target}")), |it, name| it.header(*name, "forged"));
        let response = sender.send_request(request.body(()).unwrap(), true).unwrap().0;
        assert_eq!(with_timeout("an answer", response).await.unwrap().status(), 200);
        assert_nothing_forged(&last(), target);

        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
        let head = format!("GET {target}?tunnel HTTP/1.1\r\nHost: a\r\n{upgrade}{}\r\n", forged_lines());
        assert!(RawConnection::open(tapline.router_address(), &head).await.head().await.starts_with("http/1.1 101"));
        assert_nothing_forged(&last(), target);
    }
}

#[tokio::test]
async fn forged_headers_pass_neither_the_internal_port_nor_to_the_fallback() {
    let fixture = Fixture::new();
    let mut tapline = serve_targets(&fixture, &["--internal-listen=127.0.0.1:0"]).await;
    let internal = tapline.process.listener("internal").await;
    assert_nothing_forged(&forge(Call::new(internal, "GET", TARGETS[2])).await.seen(), TARGETS[2]);

    // The pod stands in for Fission's router, and shows what that would be sent.
    let fallback = format!("--fallback=http://{}", tapline.client().await.leases().await.unwrap()[0].address);
    let seen = forge(tapline.add_router(&[&fallback]).await.get("/elsewhere")).await.seen();
    assert!(seen.target == "/elsewhere" && !format!("{seen:?}").contains("forged"), "{seen:?}");
}

#[tokio::test]
async fn forged_trailers_are_dropped_and_others_pass() {
    let fixture = Fixture::new();
    let tapline = serve_targets(&fixture, &[]).await;
    for (target, name) in TARGETS.iter().cycle().zip(FORGED) {
        // The probe announces the first trailer that it got, and sends them back.
        let request = format!(
            "POST {target}?trailer HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nTrailer: {name}, X-Sum\r\n\
            Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n{name}: forged\r\nX-Sum: 7\r\n\r\n"
        );
        let mut connection = RawConnection::open(tapline.router_address(), &request).await;
        assert!(connection.head().await.contains("trailer: x-sum"), "{name}");
        assert_eq!(connection.head().await, "4\r\nbody\r\n0\r\nx-sum: 7\r\n\r\n");
    }
}

#[tokio::test]
async fn a_missing_content_type_is_guessed() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&[]).await;
    for (query, expected) in [
        ("", Some("text/plain; charset=utf-8")),
        ("?header=Content-Type:a/b", Some("a/b")),
        ("?header=Content-Encoding:br", None),
    ] {
        assert_eq!(tapline.get(&format!("{path}{query}")).await.header("content-type"), expected);
    }
}

#[tokio::test]
async fn the_router_asks_for_no_encoding_of_its_own() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&[]).await;
    assert_eq!(tapline.call(&path).await.header("accept-encoding"), [""; 0]);
    assert_eq!(tapline.get(&path).header("accept-encoding", "br").await.seen().header("accept-encoding"), ["br"]);
}

#[tokio::test]
async fn responses_gain_the_security_headers_unless_they_are_off() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("site"));
    let tapline = fixture.run(&[]).await;
    for (target, vary) in [
        ("/absent".to_owned(), &["Origin"][..]),
        (format!("{path}?header=Vary:Accept"), &["Accept", "Origin"]),
        (format!("{path}?header=Vary:Accept,origin"), &["Accept,origin"]),
    ] {
        let reply = tapline.get(&target).await;
        assert_eq!(reply.header("x-content-type-options"), Some("nosniff"));
        assert_eq!(reply.headers.get_all("vary").iter().collect::<Vec<_>>(), vary);
    }
    let reply = fixture.run(&["--security-headers=false"]).await.get(&path).await;
    assert_eq!((reply.header("x-content-type-options"), reply.header("vary")), (None, None));
}
