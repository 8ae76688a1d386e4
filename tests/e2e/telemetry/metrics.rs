//! What `/metrics` says.

use std::collections::BTreeSet;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::{Fixture, Function, Service, Trigger, until, with_timeout};

/// The sum of the metric's series whose labels contain the text, if there is one.
async fn value(service: &Service, metric: &str, labels: &str) -> Option<f64> {
    let page = service.metrics_page().await;
    let series = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(metric) && line.contains(labels));
    series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).reduce(|sum: f64, value| sum + value)
}

async fn reaches(service: &Service, metric: &str, labels: &str, wanted: impl Into<f64>) {
    let wanted = Some(wanted.into());
    until(&format!("{metric} {labels} to be {wanted:?}"), async || value(service, metric, labels).await == wanted)
        .await;
}

#[tokio::test]
async fn pods_leases_and_waiters_are_counted_with_their_reasons() {
    let fixture = Fixture::new();
    let function = Function::new("f").with("concurrency", 2).with("functionTimeout", 77);
    let path = fixture.specs.apply(&function);
    let tapline = fixture.run(&[]).await;
    let mut calls = Vec::new();
    for count in 1..=3 {
        calls.push(tapline.get(&format!("{path}?hold=go")).start());
        fixture.probe.until_request("f", count.min(2)).await;
    }
    reaches(&tapline, "fission_router_routes", r#"listener="public""#, 0).await;
    reaches(&tapline, "fission_router_routes", r#"listener="internal""#, 1).await;
    reaches(&tapline, "tapline_waiters", "", 1).await;
    reaches(&tapline, "tapline_leases", "busy", 2).await;
    reaches(&tapline, "http_requests_in_flight", &path, 3).await;
    assert!(value(&tapline, "tapline_oldest_busy_slot_seconds", "").await > Some(0.0));

    fixture.probe.open("go");
    for call in calls {
        call.reply().await.ok();
    }
    tapline.call(&path).await;
    for (metric, labels, wanted) in [
        ("tapline_leases", "idle", 2),
        ("tapline_pods", "serving", 2),
        ("tapline_pod_starts_total", "first_call", 1),
        ("tapline_pod_starts_total", "all_busy", 1),
        ("tapline_slot_uses_total", "", 4),
        ("tapline_wait_seconds_count", "", 3),
        ("tapline_peak_concurrency", "", 3),
        ("tapline_oldest_busy_slot_seconds", "", 0),
        ("tapline_function_timeout_seconds", "", 77),
        ("fission_function_overhead_seconds_count", r#"path="",method="GET",code="200""#, 4),
        ("http_requests_in_flight", &path, 0),
    ] {
        reaches(&tapline, metric, labels, wanted).await;
    }

    fixture.specs.apply(&function.code("version", 2));
    reaches(&tapline, "tapline_pod_retirements_total", "changed", 2).await;
    reaches(&tapline, "tapline_lease_recalls_total", "", 2).await;
    reaches(&tapline, "fission_function_running_seconds_count", "", 2).await;
}

#[tokio::test]
async fn a_response_is_in_flight_until_its_body_ends_and_is_counted_then() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&[]).await;
    let mut response = tapline.get(&format!("{path}?stream=end")).open().await;
    response.line().await;
    assert_eq!(value(&tapline, "http_requests_in_flight", &path).await, Some(1.0));
    assert_eq!(tapline.counter("fission_function_calls_total", "f").await, 0);
    fixture.probe.open("end");
    response.rest().await.unwrap();
    assert_eq!(value(&tapline, "http_requests_in_flight", &path).await, Some(0.0));
    let to_head = value(&tapline, "fission_function_overhead_seconds_sum", "").await.unwrap();
    assert!(value(&tapline, "http_requests_duration_seconds_sum", &path).await > Some(to_head));
    until("the call to be counted", async || tapline.counter("fission_function_calls_total", "f").await == 1).await;

    let page = tapline.metrics_page().await;
    for name in ["fission_function_overhead_seconds", "http_requests_duration_seconds"] {
        assert!(page.contains(&format!("# TYPE {name} histogram")), "{page}");
    }
}

#[tokio::test]
async fn a_websocket_is_no_stuck_slot_but_a_held_lease_is() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&[]).await;
    let mut socket = TcpStream::connect(tapline.router_address()).await.unwrap();
    let upgrade = "Host: test\r\nConnection: Upgrade\r\nUpgrade: websocket";
    socket.write_all(format!("GET {path}?status=101 HTTP/1.1\r\n{upgrade}\r\n\r\n").as_bytes()).await.unwrap();
    let mut status = [0; 12];
    with_timeout("the handshake", socket.read_exact(&mut status)).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 101");
    reaches(&tapline, "tapline_oldest_busy_slot_seconds", "", 0).await;
    reaches(&tapline, "tapline_oldest_direct_lease_seconds", "", 0).await;
    assert_eq!(tapline.function("f").await.busy_leases, 1);

    let _lease = tapline.client().await.lease(&tapline.function("f").await.meta).await.unwrap();
    assert!(value(&tapline, "tapline_oldest_direct_lease_seconds", "").await > Some(0.0));
}

#[tokio::test]
async fn callers_cannot_add_series() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    let path = fixture.specs.apply(&function);
    fixture.specs.apply(&Function::new("never-called"));
    fixture.specs.route(&[Trigger::url("/u/{id}", &function)]);
    let tapline = fixture.run(&[]).await;
    let series_after = async |numbers: std::ops::Range<u32>| {
        for n in numbers {
            tapline.call(&format!("/u/{n}?q={n}")).await;
            tapline.request(&format!("M{n}"), &format!("{path}/{n}")).await;
            assert_eq!(tapline.request(&format!("M{n}"), &format!("/nowhere/{n}")).await.status, 404);
            assert_eq!(tapline.get(&format!("/fission-function/no-{n}")).await.status, 404);
        }
        let page = tapline.metrics_page().await;
        assert!(!page.contains("never-called"), "{page}");
        page.lines().map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect::<BTreeSet<_>>()
    };
    assert_eq!(series_after(0..1).await, series_after(1..20).await);
    assert_eq!(value(&tapline, "fission_function_calls_total", "OTHER").await, Some(20.0));
    assert_eq!(value(&tapline, "http_requests_total", "unmatched").await, Some(40.0));
}

#[tokio::test]
async fn series_outlast_a_change_of_trigger_and_go_with_their_function_or_path() {
    let fixture = Fixture::new();
    let old = Function::new("blue");
    let new = Function::new("green");
    let internal = fixture.specs.apply(&old);
    let _ = fixture.specs.apply(&new);
    fixture.specs.route(&[Trigger::url("/shop", &old)]);
    let tapline = fixture.run(&[]).await;
    tapline.call(&internal).await;
    tapline.call("/shop").await;

    fixture.specs.route(&[Trigger::url("/shop", &new)]);
    until("the new function", async || tapline.call("/shop").await.function == "green").await;
    let calls = Some(fixture.probe.calls("blue").len() as f64);
    assert_eq!(value(&tapline, "fission_function_calls_total", "blue").await, calls);

    fixture.specs.delete(&old);
    until("the function's series to go", async || !tapline.metrics_page().await.contains("blue")).await;
    assert_eq!(value(&tapline, "http_requests_total", "/shop").await, calls);

    fixture.specs.route(&[Trigger::url("/other", &new)]);
    until("the path's series to go", async || !tapline.metrics_page().await.contains("/shop")).await;
}

#[tokio::test]
async fn a_router_says_when_it_has_no_executor() {
    let fixture = Fixture::new();
    let mut executor = fixture.executor(&[]).await;
    let router = executor.add_router(&[]).await;
    reaches(&router, "tapline_router_connected", "", 1).await;
    executor.process.kill().await;
    reaches(&router, "tapline_router_connected", "", 0).await;
}

#[tokio::test]
async fn fissions_counters_count_calls_errors_and_cold_starts() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let other = fixture.specs.apply(&Function::new("other"));
    let tapline = fixture.run(&[]).await;
    tapline.call(&other).await;
    for status in [200, 500, 200, 503, 201] {
        assert_eq!(tapline.get(&format!("{path}?status={status}")).await.status, status);
    }
    until("five counted calls", async || tapline.counter("fission_function_calls_total", "f").await == 5).await;
    assert_eq!(tapline.counter("fission_function_errors_total", "f").await, 2);
    assert_eq!(tapline.counter("fission_function_cold_starts_total", "f").await, 1);
}
