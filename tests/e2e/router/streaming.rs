//! Bodies stream in both directions. With `spec.streaming`, its limits replace `functionTimeout`.

use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::json;
use tokio::sync::mpsc;

use crate::harness::{Fixture, Function, tapline};

#[tokio::test]
async fn each_piece_comes_back_before_the_next_is_sent() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&[]).await;
    let (upload, pieces) = mpsc::unbounded_channel();
    let mut echo = tapline.post(&format!("{path}?echo")).chunks(pieces).open().await;
    for line in ["one\n", "two\n", "three\n"] {
        upload.send(Bytes::from(line)).unwrap();
        assert_eq!(echo.line().await, line);
    }
    drop(upload);
    assert_eq!(echo.rest().await.unwrap().ok(), "");
}

#[tokio::test]
async fn a_large_body_arrives_intact_both_ways() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let mut body = vec![0; 16 << 20];
    fastrand::Rng::with_seed(1).fill(&mut body);
    let reply = fixture.run(&[]).await.post(&format!("{path}?echo")).body(body.clone()).await;
    assert_eq!((reply.status, reply.body.len()), (200, body.len()));
    assert!(reply.body == body, "the bytes differ");
}

#[tokio::test]
async fn the_slot_is_busy_until_the_response_has_ended() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f"));
    let tapline = fixture.run(&["--queue-timeout", "300ms"]).await;
    let mut response = tapline.get(&format!("{path}?stream=end")).open().await;
    assert_eq!(response.line().await, "first\n");
    assert_eq!(tapline.get(&path).await.status, 429);

    fixture.probe.open("end");
    assert_eq!(response.rest().await.unwrap().ok(), "last\n");
    tapline.call(&path).await;
    assert_eq!(fixture.probe.connections("f"), 1);
}

#[tokio::test]
async fn leaving_a_busy_or_a_silent_stream_cuts_it_and_frees_the_slot() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f"));
    let tapline = fixture.run(&[]).await;
    for (query, start) in [("ticks", "tick\n"), ("stream=never", "first\n")] {
        let mut response = tapline.get(&format!("{path}?{query}")).open().await;
        assert!(response.line().await.starts_with(start), "{query}");
        drop(response);
        assert_eq!(vec![tapline.call(&path).await.pod], fixture.probe.pods("f"), "{query}");
    }
}

#[tokio::test]
async fn function_timeout_cuts_a_response_so_that_the_caller_can_tell() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("functionTimeout", 2));
    let tapline = fixture.run(&[]).await;
    let mut response = tapline.get(&format!("{path}?stream=never")).open().await;
    assert_eq!(response.line().await, "first\n");
    assert!(response.rest().await.is_err());
}

fn streaming(limits: serde_json::Value) -> Function {
    Function::one_slot("f").with("streaming", limits)
}

#[tokio::test]
async fn an_active_stream_outlasts_the_function_and_idle_timeouts_up_to_its_maximum() {
    let fixture = Fixture::new();
    let function = streaming(json!({"idleTimeoutSeconds": 2, "maxDurationSeconds": 4})).with("functionTimeout", 1);
    let path = fixture.specs.apply(&function);
    let tapline = fixture.run(&[]).await;
    let began = Instant::now();
    assert!(tapline.get(&format!("{path}?ticks")).open().await.rest().await.is_err());
    assert!(began.elapsed() >= Duration::from_secs(4));
    assert_eq!(vec![tapline.call(&path).await.pod], fixture.probe.pods("f"));
}

#[tokio::test]
async fn a_silent_stream_is_cut_and_its_pod_kept() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&streaming(json!({})));
    let tapline =
        fixture.start(tapline().arg("run").arg(fixture.specs.project()).env("ROUTER_STREAM_IDLE_TIMEOUT", "1s")).await;
    let mut response = tapline.get(&format!("{path}?stream=never")).open().await;
    assert_eq!(response.line().await, "first\n");
    assert!(response.rest().await.is_err());
    assert_eq!(vec![tapline.call(&path).await.pod], fixture.probe.pods("f"));
}

#[tokio::test]
async fn a_stream_that_begins_late_is_504_and_has_its_slot_until_it_does() {
    for (limit, reason) in [("idleTimeoutSeconds", "stream_idle"), ("maxDurationSeconds", "stream_max_duration")] {
        let fixture = Fixture::new();
        let path = fixture.specs.apply(&streaming(json!({limit: 1})));
        let tapline = fixture.run(&["--queue-timeout", "300ms"]).await;
        tapline.get(&format!("{path}?hold=late")).await.assert_router_error(504, reason);
        assert_eq!(tapline.get(&path).await.status, 429);
        fixture.probe.open("late");
        tapline.until_status(&path, 200).await;
        assert_eq!((fixture.probe.pods("f").len(), fixture.probe.most_at_once("f")), (1, 1));
    }
}

#[tokio::test]
async fn a_stream_that_never_begins_costs_its_pod() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&streaming(json!({"idleTimeoutSeconds": 1})).with("functionTimeout", 1));
    let tapline = fixture.run(&[]).await;
    tapline.get(&format!("{path}?hold=never")).await.assert_router_error(504, "stream_idle");
    fixture.probe.pods("f")[0].until_ended().await;
}

#[tokio::test]
async fn an_endless_stream_ends_after_its_function_is_deleted() {
    let fixture = Fixture::new();
    let function = streaming(json!({})).with("functionTimeout", 1);
    let path = fixture.specs.apply(&function);
    let tapline = fixture.run(&[]).await;
    let response = tapline.get(&format!("{path}?ticks")).open().await;
    fixture.specs.delete(&function);
    assert!(response.rest().await.is_err());
    fixture.probe.pods("f")[0].until_ended().await;
}
