//! What the router answers itself. The 500 is in `loading`.

use crate::harness::{Function, Stage, Trigger, Wire};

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

#[tokio::test]
async fn an_unread_body_is_read_off_or_else_the_answer_says_that_the_connection_ends() {
    let stage = Stage::new();
    let broken = stage.specs.apply(&Function::new("broken").code("load_error", "no"));
    let tapline = stage.run(&[]).await;
    for (path, status) in [(&*broken, " 500 "), ("/none", " 404 ")] {
        let head = |headers: &str| format!("POST {path} HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n");
        let mut wire = Wire::open(tapline.router_address(), "").await;
        for _ in 0..2 {
            wire.send(head("Content-Length: 200000")).await;
            let (answer, _) = wire.response().await;
            assert!(answer.contains(status) && !answer.contains("connection: close"), "{answer}");
            wire.send("x".repeat(200_000)).await;
        }
        for headers in
            ["Content-Length: 300000", "Transfer-Encoding: chunked", "Content-Length: 1\r\nExpect: 100-continue"]
        {
            let answer = Wire::open(tapline.router_address(), &head(headers)).await.head().await;
            assert!(answer.contains(status) && answer.contains("connection: close"), "{answer}");
        }
        // A client that reads only after it has sent everything still gets its answer.
        wire.send(head("Content-Length: 20000000") + &"x".repeat(20_000_000)).await;
        assert!(wire.head().await.contains(status));
    }
}

#[tokio::test]
async fn an_asynchronous_call_is_refused_by_name_and_never_runs() {
    let stage = Stage::new();
    let function = Function::new("f");
    let internal = stage.specs.apply(&function);
    stage.specs.route(&[Trigger::url("/f", &function)]);
    let tapline = stage.run(&[]).await;
    let call = |path| tapline.get(path).header("x-fission-invoke-mode", "Async");
    for call in [call(&internal), call("/f"), call("/f").header("x-fission-invocation-id", "1")] {
        let reply = call.await;
        assert!(reply.status == 501 && reply.text().contains("X-Fission-Invoke-Mode"), "{reply:?}");
    }
    assert!(stage.probe.calls("f").is_empty());
    call(&internal).header("x-fission-invocation-id", "1").await.ok();
}
