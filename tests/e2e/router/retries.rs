//! A request runs at most once, is not altered by a retry, and keeps its slot for as long as it runs.

use sha2::{Digest, Sha256};

use crate::harness::{Fixture, Function, RawConnection, Service, Trigger};

#[tokio::test]
async fn an_abandoned_request_keeps_its_slot_until_the_function_answers() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f"));
    let tapline = fixture.run(&["--queue-timeout", "1s"]).await;
    let abandoned = tapline.get(&format!("{path}?hold=work")).start();
    let pod = fixture.probe.until_request("f", 1).await.pod;
    abandoned.hang_up().await;

    assert_eq!(tapline.get(&path).await.status, 429);
    fixture.probe.open("work");
    tapline.until_function("f", "no busy lease", |listed| listed.busy_leases == 0).await;
    assert_eq!(tapline.call(&path).await.pod, pod);
    assert_eq!(fixture.probe.most_at_once("f"), 1);
}

#[tokio::test]
async fn an_abandoned_request_that_never_ends_costs_its_pod() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f").with("functionTimeout", 2));
    let tapline = fixture.run(&[]).await;
    let abandoned = tapline.get(&format!("{path}?hold=never")).start();
    let stuck = fixture.probe.until_request("f", 1).await.pod;
    abandoned.hang_up().await;

    assert_ne!(tapline.call(&path).await.pod, stuck);
    stuck.until_ended().await;
}

#[tokio::test]
async fn only_a_bodiless_get_or_head_is_sent_again_and_only_once() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&[]).await;
    let cases = [("POST", "pay", 1), ("POST", "", 1), ("PUT", "", 1), ("DELETE", "", 1), ("GET", "query", 1)];
    for (method, body, deliveries) in cases.into_iter().chain([("GET", "", 2), ("HEAD", "", 2)]) {
        // This leaves a kept-alive connection for the next request.
        tapline.call(&path).await;
        let before = fixture.probe.calls("f").len();
        let reply = tapline.request(method, &format!("{path}?hang_up")).body(body).await;
        assert_eq!((reply.status, fixture.probe.calls("f").len() - before), (502, deliveries), "{method} {body:?}");
    }
}

#[tokio::test]
async fn the_functions_own_errors_pass_through_and_are_not_retried() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&[]).await;
    let statuses = [503, 400, 429, 500, 502];
    for status in statuses {
        let reply = tapline.post(&format!("{path}?status={status}")).body("pay").await;
        assert_eq!((reply.status, reply.json()["function"].as_str()), (status, Some("f")));
    }
    assert_eq!((fixture.probe.calls("f").len(), fixture.probe.pods("f").len()), (statuses.len(), 1));
}

#[tokio::test]
async fn a_pod_that_closes_its_connections_is_dialled_again() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&[]).await;
    for _ in 0..20 {
        tapline.call(&format!("{path}?close")).await;
    }
    assert_eq!((fixture.probe.calls("f").len(), fixture.probe.connections("f")), (20, 20));
    assert_eq!(fixture.probe.pods("f").len(), 1);
}

#[tokio::test]
async fn a_request_that_breaks_a_new_connection_gets_502_and_is_not_sent_again() {
    for method in ["GET", "POST"] {
        let fixture = Fixture::new();
        let path = fixture.specs.apply(&Function::one_slot("f"));
        let tapline = fixture.run(&[]).await;
        tapline.request(method, &format!("{path}?hang_up")).await.assert_router_error(502, "function_error");
        assert_eq!(fixture.probe.calls("f").len(), 1, "{method}");
        tapline.call(&path).await;
    }
}

/// Leaves the router with a lease on a pod that refuses connections.
async fn make_pod_refuse_connections(tapline: &Service, path: &str) {
    tapline.call(&format!("{path}?stop_listening&close")).await;
}

#[tokio::test]
async fn an_upload_survives_a_retry_intact_and_is_never_held_in_memory() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&[]).await;
    for (size, count) in [(1 << 10, 1), (1 << 20, 500)] {
        make_pod_refuse_connections(&tapline, &path).await;
        let before = tapline.process.memory_kib("VmHWM");
        let mut piece = vec![0; size];
        let mut digest = Sha256::new();
        fastrand::Rng::with_seed(1).fill(&mut piece);
        let head = format!(
            "POST {path}?digest HTTP/1.1\r\nHost: a\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
        );
        let mut connection = RawConnection::open(tapline.router_address(), &head).await;
        for number in 0..count {
            piece[0] = number as u8;
            digest.update(&piece);
            connection.send([format!("{size:x}\r\n").as_bytes(), &piece, b"\r\n"].concat()).await;
        }
        connection.send("0\r\n\r\n").await;
        assert!(connection.head().await.starts_with("http/1.1 200"));
        assert_eq!(connection.rest().await, hex::encode(digest.finalize()));
        assert!(tapline.process.memory_kib("VmHWM") < before + (32 << 10));
    }
    assert_eq!((fixture.probe.calls("f").len(), fixture.probe.pods("f").len()), (4, 3));
}

#[tokio::test]
async fn a_retry_neither_strips_the_path_nor_adds_a_header_twice() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::prefix("/api", &function)]);
    let tapline = fixture.run(&[]).await;
    make_pod_refuse_connections(&tapline, "/api").await;
    let call = tapline.post("/api/api/x").header("host", "[2001:db8::1]:8080").header("x-forwarded-for", "192.0.2.7");
    let seen = call.await.seen();
    assert_eq!((&*seen.target, seen.pod), ("/api/x", fixture.probe.pods("f")[1]));
    assert_eq!(seen.header("forwarded"), [r#"host="[2001:db8::1]:8080";"#]);
    assert_eq!(seen.header("x-forwarded-host"), ["[2001:db8::1]:8080"]);
    assert_eq!(seen.header("x-forwarded-for"), ["192.0.2.7, 127.0.0.1"]);
    assert_eq!(seen.header("x-fission-full-url"), ["/api/api/x"]);
}
