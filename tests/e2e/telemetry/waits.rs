//! Traces that say why a request was slow, and are exported although they were not sampled.

use serde_json::Value;

use super::traces::{FIRST, SECOND, exporting, fixture, parent, start_separately};
use crate::harness::{Collector, Function, Service, eventually, until};

#[tokio::test]
async fn a_wait_names_the_limit_its_place_and_who_held_the_slots() {
    let collector = Collector::start().await;
    let fixture = fixture(&Function::one_slot("f"));
    let command = || exporting(&collector.grpc.to_string());
    let [holder, executor] = start_separately(&fixture, command).await;
    let other = Service::start(command().args(["router", "--executor", &executor.grpc_url()])).await;
    let held = holder.get("/items/1?hold=gate").header("traceparent", &parent(FIRST, true)).start();
    fixture.probe.until_request("f", 1).await;
    let holder_name = executor.client().await.leases().await.unwrap().remove(0).holder;
    let waiting = other.get("/items/2").header("traceparent", &parent(SECOND, true)).start();
    executor.until_function("f", "a waiter", |it| it.waiters == 1).await;
    fixture.probe.open("gate");
    held.reply().await.ok();
    waiting.reply().await.ok();

    let has_both = |names: Vec<String>| ["queue", "lease"].iter().all(|name| names.iter().any(|it| it.ends_with(name)));
    until("the spans of the wait", async || has_both(collector.trace(SECOND).outline())).await;
    let trace = collector.trace(SECOND);
    let queue = trace.span("executor", "queue");
    let names = ["queue.position", "wait.reason", "limit.concurrency", "limit.requests_per_pod", "slots.holders"];
    let expected = ["1", "at_limit", "1", "1", &format!("1 by {holder_name}")];
    assert_eq!(names.map(|name| queue.get(&format!("tapline.{name}"))), expected);
    assert_eq!(trace.span("router", "lease").get("tapline.queue.position"), "1");
}

#[tokio::test]
async fn a_slow_and_a_failed_request_are_exported_and_only_then_linked() {
    let collector = Collector::start().await;
    let fixture = fixture(&Function::new("f"));
    let mut command = exporting(&collector.grpc.to_string());
    command.arg("run").arg(fixture.specs.project());
    let tapline = fixture.start(command.args(["--slow-request=300ms", "--trace-url=http://jaeger/{trace_id}"])).await;
    tapline.call("/items/0").await;
    let call = |trace: &str, target| tapline.get(target).header("traceparent", &parent(trace, false));
    let function = async || tapline.ask_json(&["status", "f"]).await[0]["functions"][0].take();
    let busy_seconds = async || function().await["traffic"]["podSeconds"]["busy"].as_f64().unwrap();

    let slow = call(FIRST, "/items/1?hold=gate").start();
    fixture.probe.until_request("f", 2).await;
    let before = busy_seconds().await;
    until("the request to be slow", async || busy_seconds().await > before + 0.4).await;
    fixture.probe.open("gate");
    slow.reply().await.ok();
    assert_eq!(call(SECOND, "/items/2?status=500").await.status, 500);
    for (trace, line, reason) in
        [(FIRST, "tapline-router: GET /items/{id}", "slow"), (SECOND, "tapline-router: GET /items/{id}!", "failed")]
    {
        let root = collector.expect(trace, &[line]).await.0.remove(0);
        assert_eq!(root.get("tapline.export.reason"), reason);
        assert!(!root.get("tapline.pod").is_empty(), "{root:?}");
    }
    let error = eventually("the error", async || function().await["errors"].get(0).cloned()).await;
    assert_eq!(error["trace"], format!("http://jaeger/{SECOND}"));

    // These soon use up the budget for failures.
    let is_unlinked = |error: &Value| error["trace"].is_null();
    let errors = eventually("an error without a trace", async || {
        for number in 1..=30 {
            call(&format!("{number:032x}"), "/items/3?status=500").await;
        }
        function().await["errors"].as_array().filter(|errors| errors.iter().any(is_unlinked)).cloned()
    })
    .await;
    assert!(errors.iter().all(|error| error["status"] == 500));
}
