//! `spec.streaming` takes the place of `functionTimeout`.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Function, Stage, tapline};

fn streaming(limits: serde_json::Value) -> Function {
    Function::new("f").with("concurrency", 1).with("streaming", limits)
}

#[tokio::test]
async fn a_lively_stream_outlasts_the_function_and_idle_timeouts_up_to_its_maximum() {
    let stage = Stage::new();
    let function = streaming(json!({"idleTimeoutSeconds": 2, "maxDurationSeconds": 4})).with("functionTimeout", 1);
    let path = stage.specs.apply(&function);
    let tapline = stage.run(&[]).await;
    let began = Instant::now();
    assert!(tapline.get(&format!("{path}?ticks")).open().await.rest().await.is_err());
    assert!(began.elapsed() >= Duration::from_secs(4));
    assert_eq!(vec![tapline.call(&path).await.pod], stage.probe.pods("f"));
}

#[tokio::test]
async fn a_silent_stream_is_cut_and_its_pod_kept() {
    let stage = Stage::new();
    let path = stage.specs.apply(&streaming(json!({})));
    let tapline =
        stage.start(tapline().arg("run").arg(stage.specs.project()).env("ROUTER_STREAM_IDLE_TIMEOUT", "1s")).await;
    let mut response = tapline.get(&format!("{path}?stream=never")).open().await;
    assert_eq!(response.line().await, "first\n");
    assert!(response.rest().await.is_err());
    assert_eq!(vec![tapline.call(&path).await.pod], stage.probe.pods("f"));
}

#[tokio::test]
async fn a_stream_that_begins_late_is_504_and_has_its_slot_until_it_does() {
    for (limit, reason) in [("idleTimeoutSeconds", "stream_idle"), ("maxDurationSeconds", "stream_max_duration")] {
        let stage = Stage::new();
        let path = stage.specs.apply(&streaming(json!({limit: 1})));
        let tapline = stage.run(&["--queue-timeout", "300ms"]).await;
        tapline.get(&format!("{path}?hold=late")).await.assert_refusal(504, reason);
        assert_eq!(tapline.get(&path).await.status, 429);
        stage.probe.open("late");
        tapline.until_status(&path, 200).await;
        assert_eq!((stage.probe.pods("f").len(), stage.probe.most_at_once("f")), (1, 1));
    }
}

#[tokio::test]
async fn a_stream_that_never_begins_costs_its_pod() {
    let stage = Stage::new();
    let path = stage.specs.apply(&streaming(json!({"idleTimeoutSeconds": 1})).with("functionTimeout", 1));
    let tapline = stage.run(&[]).await;
    tapline.get(&format!("{path}?hold=never")).await.assert_refusal(504, "stream_idle");
    stage.probe.pods("f")[0].ended().await;
}

#[tokio::test]
async fn an_endless_stream_ends_after_its_function_is_deleted() {
    let stage = Stage::new();
    let function = streaming(json!({})).with("functionTimeout", 1);
    let path = stage.specs.apply(&function);
    let tapline = stage.run(&[]).await;
    let response = tapline.get(&format!("{path}?ticks")).open().await;
    stage.specs.delete(&function);
    assert!(response.rest().await.is_err());
    stage.probe.pods("f")[0].ended().await;
}
