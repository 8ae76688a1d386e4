//! The optional limits for each caller and each namespace.

use http::Request;
use ring::hmac;
use serde_json::{Value, json};

use crate::harness::{
    ACCOUNT, Call, Fixture, Function, JWT_KEY, RawConnection, Service, http2, run_to_end, token, until, with_timeout,
};

async fn limited(tapline: &Service, limit: &str) -> usize {
    tapline.gauge(&format!("tapline_limited_requests_total{{limit=\"{limit}\"}}")).await
}

fn from(call: Call, forwarded_for: &str) -> Call {
    call.header("x-forwarded-for", forwarded_for)
}

#[tokio::test]
async fn a_caller_past_its_rate_is_told_when_to_retry_whatever_address_it_claims() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.start(fixture.run_command().env("TAPLINE_CALLER_RATE", "2/h")).await;
    tapline.call(&path).await;
    tapline.call(&path).await;
    let refused = from(tapline.get(&path), "192.0.2.1").await;
    refused.assert_router_error(429, "caller_rate_limit");
    let seconds: u32 = refused.header("retry-after").unwrap().parse().unwrap();
    assert!((1700..=1800).contains(&seconds), "{seconds}");

    tapline.get("/readyz").await.ok();
    assert_eq!((limited(&tapline, "caller-rate").await, fixture.probe.calls("f").len()), (1, 2));
    assert_eq!(tapline.counter("fission_function_errors_total", "f").await, 1);
}

#[tokio::test]
async fn behind_a_trusted_proxy_each_forwarded_address_or_ipv6_network_is_a_caller() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&["--caller-rate=1/h", "--trusted-proxies=127.0.0.0/8,10.0.0.1"]).await;
    for (forwarded_for, status) in [
        ("192.0.2.1", 200),
        ("192.0.2.2", 200),
        ("198.51.100.1, 192.0.2.1, 10.0.0.1", 429),
        ("2001:db8::1", 200),
        ("2001:db8::2", 429),
    ] {
        assert_eq!(from(tapline.get(&path), forwarded_for).await.status, status, "{forwarded_for}");
    }
}

#[tokio::test]
async fn a_verified_subject_is_a_caller_and_logins_count_by_address() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.start(fixture.run_command().envs(ACCOUNT).args(["--auth", "--caller-rate=1/h"])).await;
    let status = async |key, claims: Value| {
        tapline.get(&path).header("authorization", &token("HS256", hmac::HMAC_SHA256, key, &claims)).await.status
    };
    assert_eq!(status("forged", json!({"sub": "ann"})).await, 401);
    assert_eq!(status(JWT_KEY, json!({"sub": "ann"})).await, 200);
    assert_eq!(status(JWT_KEY, json!({"sub": "ann", "jti": "another"})).await, 429);
    assert_eq!(status(JWT_KEY, json!({"sub": 7})).await, 200);

    let guess = async || tapline.post("/auth/login").body(r#"{"username":"admin","password":"guess"}"#).await;
    assert_eq!(guess().await.status, 401);
    let refused = guess().await;
    assert!(refused.status == 429 && refused.header("retry-after").is_some(), "{refused:?}");
    assert_eq!(status(JWT_KEY, json!({})).await, 429);
}

#[tokio::test]
async fn a_websocket_a_stream_and_an_abandoned_request_are_in_flight_until_they_end() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("requestsPerPod", 10));
    let tapline = fixture.run(&["--caller-in-flight=1"]).await;
    let is_refused = async || tapline.get(&path).await.assert_router_error(429, "caller_in_flight_limit");
    // A request's count has ended by the time that its caller has the response.
    for _ in 0..20 {
        tapline.call(&path).await;
    }

    let tunnel = RawConnection::tunnel(tapline.router_address(), &format!("{path}?tunnel")).await;
    is_refused().await;
    drop(tunnel);
    tapline.until_status(&path, 200).await;

    let mut stream = tapline.get(&format!("{path}?stream=stream")).open().await;
    stream.line().await;
    let request = Request::get(format!("http://a{path}")).body(()).unwrap();
    let over_http2 = http2(tapline.router_address()).await.0.send_request(request, true).unwrap().0;
    assert_eq!(with_timeout("a refusal", over_http2).await.unwrap().status(), 429);
    fixture.probe.open("stream");
    stream.rest().await.unwrap();

    let before = fixture.probe.calls("f").len();
    let abandoned = tapline.get(&format!("{path}?hold=end")).start();
    fixture.probe.until_request("f", before + 1).await;
    abandoned.hang_up().await;
    until("the hang-up", async || tapline.metrics_page().await.contains("code=\"499\"")).await;
    is_refused().await;
    fixture.probe.open("end");
    tapline.until_status(&path, 200).await;
}

#[tokio::test]
async fn a_namespace_has_one_limit_for_all_its_functions_and_may_have_its_own() {
    let fixture = Fixture::new();
    let [first, second, other] = [("f", "a"), ("g", "a"), ("h", "b")]
        .map(|(name, namespace)| fixture.specs.apply(&Function::new(name).namespace(namespace)));
    let tapline = fixture.run(&["--namespace-in-flight=1", "--namespace-rate=100/s,b=1/h"]).await;
    let held = tapline.get(&format!("{first}?hold=end")).start();
    fixture.probe.until_request("f", 1).await;
    let refused = tapline.get(&second).await;
    refused.assert_router_error(429, "namespace_in_flight_limit");
    assert_eq!(refused.header("retry-after"), Some("1"));
    tapline.call(&other).await;
    tapline.get(&other).await.assert_router_error(429, "namespace_rate_limit");

    fixture.probe.open("end");
    held.reply().await.ok();
    tapline.call(&second).await;
    assert_eq!((limited(&tapline, "namespace-in-flight").await, limited(&tapline, "namespace-rate").await), (1, 1));
}

#[tokio::test]
async fn a_request_for_the_fallback_counts_for_its_caller() {
    let behind = Fixture::new();
    let path = behind.specs.apply(&Function::new("f"));
    let fallback = behind.run(&[]).await;
    let fixture = Fixture::new();
    let flag = format!("--fallback=http://{}", fallback.router_address());
    let tapline = fixture.run(&[&flag, "--caller-in-flight=1"]).await;
    let tunnel = RawConnection::tunnel(tapline.router_address(), &format!("{path}?tunnel")).await;
    tapline.get(&path).await.assert_router_error(429, "caller_in_flight_limit");
    drop(tunnel);
    tapline.until_status(&path, 200).await;
}

#[tokio::test]
async fn a_bad_limit_is_refused_by_its_flag() {
    let fixture = Fixture::new();
    for (flag, value) in [("--caller-rate", "100"), ("--namespace-in-flight", "a=0"), ("--trusted-proxies", "all")] {
        let refused = run_to_end(fixture.run_command().args([flag, value])).await;
        assert!(refused.code == Some(2) && refused.mentions(flag) && refused.mentions("expected"), "{refused}");
    }
}
