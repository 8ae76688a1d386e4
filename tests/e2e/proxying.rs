//! Ways in which proxies have lost, mangled or misdirected requests.

use std::fs;

use futures_util::future::join_all;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::harness::{Function, Service, Stage, Trigger, Wire, tapline, until};

/// Leaves the router with a lease on a pod that refuses connections.
async fn spoil_pod(tapline: &Service, path: &str) {
    tapline.call(&format!("{path}?deaf&close")).await;
}

fn peak_memory_kib(tapline: &Service) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", tapline.process.pid().0)).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[tokio::test]
async fn an_upload_survives_a_retry_intact_and_is_never_held_in_memory() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let tapline = stage.run(&[]).await;
    for (size, count) in [(1 << 10, 1), (1 << 20, 500)] {
        spoil_pod(&tapline, &path).await;
        let before = peak_memory_kib(&tapline);
        let mut piece = vec![0; size];
        let mut digest = Sha256::new();
        fastrand::Rng::with_seed(1).fill(&mut piece);
        let head = format!(
            "POST {path}?digest HTTP/1.1\r\nHost: a\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
        );
        let mut wire = Wire::open(tapline.router_address(), &head).await;
        for number in 0..count {
            piece[0] = number as u8;
            digest.update(&piece);
            wire.send([format!("{size:x}\r\n").as_bytes(), &piece, b"\r\n"].concat()).await;
        }
        wire.send("0\r\n\r\n").await;
        assert!(wire.head().await.starts_with("http/1.1 200"));
        assert_eq!(wire.rest().await, hex::encode(digest.finalize()));
        assert!(peak_memory_kib(&tapline) < before + (32 << 10));
    }
    assert_eq!((stage.probe.calls("f").len(), stage.probe.pods("f").len()), (4, 3));
}

#[tokio::test]
async fn a_retry_neither_strips_the_path_nor_adds_a_header_twice() {
    let stage = Stage::new();
    let function = Function::new("f");
    stage.specs.apply(&function);
    stage.specs.route(&[Trigger::prefix("/api", &function)]);
    let tapline = stage.run(&[]).await;
    spoil_pod(&tapline, "/api").await;
    let call = tapline.post("/api/api/x").header("host", "[2001:db8::1]:8080").header("x-forwarded-for", "192.0.2.7");
    let seen = call.await.seen();
    assert_eq!((&*seen.target, seen.pod), ("/api/x", stage.probe.pods("f")[1]));
    assert_eq!(seen.header("forwarded"), [r#"host="[2001:db8::1]:8080";"#]);
    assert_eq!(seen.header("x-forwarded-host"), ["[2001:db8::1]:8080"]);
    assert_eq!(seen.header("x-forwarded-for"), ["192.0.2.7, 127.0.0.1"]);
    assert_eq!(seen.header("x-fission-full-url"), ["/api/api/x"]);
}

#[tokio::test]
async fn an_encoded_slash_separates_segments_unless_paths_stay_encoded() {
    let stage = Stage::new();
    let function = Function::new("f");
    stage.specs.apply(&function);
    stage.specs.route(&[Trigger::url("/u/{id}", &function), Trigger::prefix("/api", &function)]);
    let decoding = stage.run(&[]).await;
    assert_eq!(decoding.get("/u/x%2Fy?q=a%26b").await.status, 404);
    assert_eq!(decoding.call("/api/x%2Fy%2541?q=a%26b").await.target, "/x/y%2541?q=a%26b");
    let moved = decoding.post("/api/a%2F%2Fb/../c?q=//").await;
    assert_eq!((moved.status, moved.header("location")), (301, Some("/api/a/c?q=//")));

    let literal = stage.start(tapline().arg("run").arg(stage.specs.project()).env("USE_ENCODED_PATH", "true")).await;
    let seen = literal.call("/u/x%2Fy?q=a%26b").await;
    assert_eq!((&*seen.target, seen.header("x-fission-params-id")), ("/?q=a%26b", vec!["x%2Fy"]));
    assert_eq!(literal.call("/api/a%2F%2Fb%2541").await.target, "/a%2F%2Fb%2541");
    assert_eq!(literal.get("/api/v2%2Fspecialize").await.status, 404);
}

#[tokio::test]
async fn weights_share_the_requests_and_zero_gets_none() {
    let stage = Stage::new();
    for name in ["a", "b", "c", "d"] {
        stage.specs.apply(&Function::new(name));
    }
    let weigh = |weights| {
        let reference = json!({"type": "function-weights", "functionweights": weights});
        stage.specs.route(&[Trigger::url("/w", &Function::new("a")).with("functionref", reference)]);
    };
    weigh(json!({"a": 3, "b": 1, "c": 0, "d": 0}));
    let tapline = stage.run(&[]).await;
    for _ in 0..400 {
        let seen = tapline.call("/w").await;
        assert_eq!(seen.header("x-fission-function-name"), [&*seen.function]);
    }
    let [a, b] = ["a", "b"].map(|name| stage.probe.calls(name).len());
    // Seven standard deviations either way.
    assert!(a + b == 400 && (40..=160).contains(&b), "{a} and {b}");

    weigh(json!({"a": 0, "d": 1}));
    until("the new weights", async || tapline.call("/w").await.function == "d").await;
    for _ in 0..50 {
        assert_eq!(tapline.call("/w").await.function, "d");
    }
    weigh(json!({"d": 1, "missing": 0}));
    tapline.until_status("/w", 404).await;
}

#[tokio::test]
async fn as_many_callers_as_slots_never_wait() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("requestsPerPod", 4));
    stage.probe.open("end");
    let tapline = stage.run(&[]).await;
    // A slot that was freed after its response would look busy to the next request, and a second pod would start.
    let caller = async |query: &str| {
        for _ in 0..100 {
            tapline.get(&format!("{path}{query}")).await.ok();
        }
    };
    join_all(["", "", "?stream=end", "?stream=end"].map(caller)).await;
    assert_eq!(stage.probe.pods("f").len(), 1);
}

#[tokio::test]
async fn a_caller_that_leaves_a_silent_stream_frees_its_slot() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("concurrency", 1));
    let tapline = stage.run(&[]).await;
    let mut events = tapline.get(&format!("{path}?stream=never")).open().await;
    assert_eq!(events.line().await, "first\n");
    drop(events);
    assert_eq!(vec![tapline.call(&path).await.pod], stage.probe.pods("f"));
}

#[tokio::test]
async fn a_missing_content_type_is_guessed() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let tapline = stage.run(&[]).await;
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
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let tapline = stage.run(&[]).await;
    assert_eq!(tapline.call(&path).await.header("accept-encoding"), [""; 0]);
    assert_eq!(tapline.get(&path).header("accept-encoding", "br").await.seen().header("accept-encoding"), ["br"]);
}
