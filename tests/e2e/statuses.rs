//! What the router answers itself. The 500 is in `loading`.

use crate::harness::{Function, Stage};

#[tokio::test]
async fn a_wait_at_the_cap_ends_in_429_with_retry_after() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("concurrency", 1));
    let tapline = stage.run(&["--queue-timeout", "300ms"]).await;
    let holder = tapline.get(&format!("{path}?hold=slot")).start();
    stage.probe.arrival("f", 1).await;

    let refused = tapline.get(&path).await;
    refused.assert_refusal(429, "capacity_exceeded");
    assert!(refused.header("retry-after").is_some_and(|seconds| seconds.parse::<u32>().is_ok()), "{refused:?}");
    tapline.until_function("f", "no waiter", |listed| listed.waiters == 0).await;

    stage.probe.open("slot");
    holder.reply().await.ok();
    tapline.call(&path).await;
    assert_eq!(stage.probe.calls("f").len(), 2, "the refused request must never run");
}

#[tokio::test]
async fn a_broken_connection_is_502() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("concurrency", 1));
    let tapline = stage.run(&[]).await;
    tapline.post(&format!("{path}?hang_up")).await.assert_refusal(502, "function_error");
    tapline.call(&path).await;
}

#[tokio::test]
async fn an_empty_pool_past_specialization_timeout_is_503() {
    let function = Function::new("f").environment("deaf");
    let stage = Stage::new();
    let path = stage.specs.apply(&function.with("InvokeStrategy.ExecutionStrategy.SpecializationTimeout", 1));
    let reply = stage.run(&["--runtime", "deaf=exec sleep 600"]).await.get(&path).await;
    assert_eq!(reply.status, 503, "{reply:?}");
    assert!(reply.json()["message"].as_str().unwrap().contains("default/deaf"), "{reply:?}");
}

#[tokio::test]
async fn no_executor_within_the_queue_timeout_is_503() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let mut executor = stage.executor(&[]).await;
    let router = executor.add_router(&["--queue-timeout", "500ms"]).await;
    executor.process.kill().await;
    router.get(&path).await.assert_refusal(503, "executor_unavailable");
    assert_eq!(router.get("/router-healthz").await.status, 200);
}

#[tokio::test]
async fn function_timeout_is_504_and_the_pod_is_not_lent_again() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("functionTimeout", 1).with("concurrency", 1));
    let tapline = stage.run(&[]).await;
    tapline.get(&format!("{path}?hold=never")).await.assert_refusal(504, "function_timeout");
    let stuck = stage.probe.pods("f")[0];
    assert_ne!(tapline.call(&path).await.pod, stuck);
    stuck.ended().await;
}

#[tokio::test]
async fn a_cold_start_counts_toward_neither_function_timeout_nor_queue_timeout() {
    let stage = Stage::new();
    let slow = stage.specs.apply(&Function::new("slow").with("functionTimeout", 1).code("load_gate", "load"));
    let hourglass = stage.specs.apply(&Function::new("hourglass").with("functionTimeout", 2));
    let tapline = stage.run(&["--queue-timeout", "500ms"]).await;
    let cold = tapline.get(&slow).start();
    tapline.until_function("slow", "a starting pod", |listed| listed.starting_pods == 1).await;

    assert_eq!(tapline.get(&format!("{hourglass}?hold=never")).await.status, 504);
    stage.probe.open("load");
    cold.reply().await.ok();
}
