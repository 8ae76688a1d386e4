//! What a caller and a function see of an asynchronous call.

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{asynchronous, enqueue, location, status, until_state, with_quick_retries};
use crate::harness::{
    ACCOUNT, Call, Collector, Fixture, Function, SECRET, Trigger, alias, log_in, now, run_ok, sign, tapline,
    tapline_at, until,
};

const TRACE: &str = "11111111111111111111111111111111";

#[tokio::test]
async fn the_function_gets_the_original_request_in_the_callers_trace_and_the_caller_its_result() {
    let fixture = Fixture::new();
    let function = Function::new("f").code("reports_in_header", true);
    fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::prefix("/orders/{id}", &function).with("invocationMode", "async")]);
    let collector = Collector::start().await;
    let mut run = fixture.run_command();
    run.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.grpc.to_string()).env("OTEL_BSP_SCHEDULE_DELAY", "20");
    let tapline = fixture.start(&mut run).await;

    let mut call = tapline.post("/orders/7/pay?a=%20b").body("job");
    for (name, value) in [
        ("traceparent", &*format!("00-{TRACE}-00000000000000aa-01")),
        ("x-tag", "a"),
        ("x-tag", "b"),
        ("stripe-signature", "v1"),
        ("cookie", "session"),
        ("authorization", "Bearer token"),
        ("x-fission-invocation-attempt", "9"),
        ("x-fission_params_id", "8"),
    ] {
        call = call.header(name, value);
    }
    let accepted = call.await;
    let id = accepted.header("x-fission-invocation-id").unwrap();
    assert_eq!(accepted.text(), format!("{{\"invocationId\":\"{id}\"}}\n"));
    let state = until_state(&tapline, &location(&accepted), "succeeded").await;
    assert_eq!((&state["attempts"], &state["result"]["statusCode"]), (&json!(1), &json!(200)));
    assert_eq!(state["result"]["body"], "ok");

    let [seen] = &fixture.probe.calls("f")[..] else { panic!("not one call") };
    assert_eq!((&*seen.method, &*seen.target), ("POST", "/orders/7/pay?a=%20b"));
    for (name, values) in [
        ("content-length", &["3"][..]),
        ("x-fission-params-id", &["7"]),
        ("x-fission-full-url", &["/orders/7/pay?a=%20b"]),
        ("x-fission-request-id", &[accepted.header("x-fission-request-id").unwrap()]),
        ("x-fission-invocation-id", &[id]),
        ("x-fission-invocation-attempt", &["1"]),
        ("x-fission-invocation-depth", &["0"]),
        ("x-forwarded-for", &["127.0.0.1"]),
        ("x-forwarded-host", &[&tapline.router_address().to_string()]),
        ("x-tag", &["a,b"]),
        ("stripe-signature", &["v1"]),
        ("cookie", &[]),
        ("authorization", &[]),
        ("x-fission_params_id", &[]),
    ] {
        assert_eq!(seen.header(name), values, "{name}");
    }
    assert_eq!(seen.header("host").len(), 1);
    assert!(seen.header("traceparent")[0].contains(TRACE));
    let spans = ["tapline-router: POST /orders/{id}", " tapline-router: POST /orders/{id}", "  tapline-router: POST"];
    collector.expect(TRACE, &spans).await;

    let largest = vec![0; 256 << 10];
    assert_eq!(tapline.post("/orders/7").body(largest.clone()).await.status, 202);
    let refused = tapline.post("/orders/7").body([largest, vec![0]].concat()).await;
    assert_eq!((refused.status, &*refused.text()), (413, "request body exceeds the async invocation limit\n"));
}

#[tokio::test]
async fn a_state_is_read_under_the_authentication_that_the_call_needed() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    let path = fixture.specs.apply(&function);
    let cors = json!({"allowOrigins": ["https://shop.test"], "allowHeaders": ["Authorization"]});
    fixture.specs.route(&[Trigger::url("/jobs", &function).with("corsConfig", cors)]);
    let mut run = fixture.run_command();
    run.args(["--auth", "--internal-listen=0"]).envs(ACCOUNT).env("FISSION_INTERNAL_AUTH_SECRET", SECRET);
    let mut tapline = fixture.start(&mut run).await;
    let internal = tapline.process.listener("internal").await;
    let token = log_in(&tapline, "/auth/login").await;
    let with_token = |call: Call| call.header("authorization", &token);
    let signed = |method, target: &str| sign(Call::new(internal, method, target), SECRET, now(), method, target, b"");

    assert_eq!(asynchronous(tapline.post("/jobs")).await.status, 401);
    let public = location(&with_token(asynchronous(tapline.post("/jobs"))).await);
    assert_eq!(tapline.get(&public).await.status, 401);
    let from_page = |call: Call| call.header("origin", "https://shop.test");
    let preflight = from_page(tapline.request("OPTIONS", &public)).header("access-control-request-method", "GET");
    for (reply, status) in [(preflight.await, 204), (with_token(from_page(tapline.get(&public))).await, 200)] {
        assert_eq!((reply.status, reply.header("access-control-allow-origin")), (status, Some("https://shop.test")));
    }

    let private = location(&asynchronous(signed("POST", &path)).await);
    assert_eq!(with_token(tapline.get(&private)).await.status, 404);
    assert_eq!(Call::new(internal, "GET", &private).await.status, 401);
    assert_eq!(signed("GET", &private).await.status, 200);
    assert_eq!(with_token(tapline.get("/v1/async/dlq/list")).await.status, 404);
}

#[tokio::test]
async fn a_backlog_keeps_the_limits_and_holds_up_neither_a_caller_nor_another_function() {
    let fixture = Fixture::new();
    let busy = fixture.specs.apply(&Function::one_slot("busy"));
    let other = fixture.specs.apply(&Function::new("other"));
    let executor = fixture.executor(&[]).await;
    let routers = [executor.add_router(&[]).await, executor.add_router(&[]).await];
    let mut locations = vec![enqueue(&routers[0], &format!("{busy}/0?hold=first")).await];
    for number in 1..20 {
        locations.push(enqueue(&routers[number % 2], &format!("{busy}/{number}?hold=rest")).await);
    }
    until_state(&routers[1], &locations[0], "running").await;
    until_state(&routers[0], &enqueue(&routers[0], &other).await, "succeeded").await;
    let queue = &status(&executor).await["queues"][0];
    assert_eq!((&queue["waiting"], &queue["running"], queue["oldest"].is_string()), (&json!(19), &json!(1), true));
    let metrics = executor.metrics_page().await;
    assert!(
        metrics
            .contains(r#"tapline_async_calls{function_namespace="default",function_name="busy",state="waiting"} 19"#)
    );

    let caller = routers[1].get(&busy).start();
    executor.until_function("busy", "a waiter", |function| function.waiters == 1).await;
    fixture.probe.open("first");
    caller.reply().await.ok();
    fixture.probe.open("rest");
    until_state(&routers[0], &locations[19], "succeeded").await;

    let calls = fixture.probe.calls("busy");
    let numbers = calls.iter().filter_map(|seen| seen.target[1..].split('?').next()?.parse::<usize>().ok());
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(0..20));
    assert_eq!((fixture.probe.most_at_once("busy"), fixture.probe.pods("busy").len()), (1, 1));
    assert_eq!(fixture.probe.pods("other").len(), 1);
}

#[tokio::test]
async fn failures_are_retried_and_destinations_are_told_up_to_a_depth() {
    let fixture = Fixture::new();
    let to = |name| json!({"function": {"type": "name", "name": name}});
    let echo = Function::new("echo").environment("binary").source("#!/bin/sh\necho told $(cat) >&2\n");
    let path = fixture.specs.apply(&with_quick_retries(Function::new("f")).with("invocation.onFailure", to("echo")));
    let looping = fixture.specs.apply(&Function::new("loop").with("invocation.onSuccess", to("loop")));
    fixture.specs.apply(&echo);
    let mut tapline = fixture.run(&[]).await;

    let dead = until_state(&tapline, &enqueue(&tapline, &format!("{path}?hang_up")).await, "dead").await;
    assert_eq!((&dead["reason"], &dead["result"]["error"]), (&json!("retries exhausted"), &json!("function_error")));
    let attempts =
        fixture.probe.calls("f").into_iter().map(|seen| seen.header("x-fission-invocation-attempt").concat());
    assert_eq!(Vec::from_iter(attempts), ["1", "2", "3"]);
    let told: Value = serde_json::from_str(&tapline.process.until_logged(r"told (\{.*\})").await).unwrap();
    let context = json!({
        "invocationId": dead["invocationId"], "functionRef": "default/f", "condition": "RetriesExhausted",
        "attempts": 3, "depth": 0,
    });
    let payload = BASE64_STANDARD.encode("job");
    let response = json!({"statusCode": 502});
    assert_eq!(
        told,
        json!({"version": "1.0", "requestContext": context, "requestPayload": payload, "responseContext": response})
    );

    enqueue(&tapline, &looping).await;
    tapline.process.until_logged("the chain of them is too long").await;
    let depths = fixture.probe.calls("loop").into_iter().map(|seen| seen.header("x-fission-invocation-depth").concat());
    assert_eq!(Vec::from_iter(depths), ["0", "1", "2", "3"]);
}

#[tokio::test]
async fn calls_wait_for_code_that_loads_and_die_with_their_function() {
    let fixture = Fixture::new();
    let broken = |name| Function::new(name).code("load_error", "a typo");
    let mended = fixture.specs.apply(&broken("mended"));
    let deleted = fixture.specs.apply(&broken("deleted"));
    let tapline = fixture.run(&[]).await;
    let mended = enqueue(&tapline, &mended).await;
    let deleted = enqueue(&tapline, &deleted).await;
    let is_blocked = |queue: &Value| queue["blocked"].as_str().is_some_and(|cause| cause.contains("a typo"));
    until("both to be blocked", async || status(&tapline).await["queues"].as_array().unwrap().iter().all(is_blocked))
        .await;

    fixture.specs.apply(&Function::new("mended"));
    fixture.specs.delete(&broken("deleted"));
    assert_eq!(until_state(&tapline, &mended, "succeeded").await["attempts"], 1);
    assert_eq!(until_state(&tapline, &deleted, "dead").await["reason"], "http_4xx");
}

#[tokio::test]
async fn a_call_through_an_alias_stays_on_its_version_and_shares_the_functions_keys() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f"));
    let runtime = format!("--runtime=probe={}", fixture.probe.command());
    run_ok(tapline().args(["publish", "f", &runtime]).current_dir(fixture.specs.project())).await;
    fixture.specs.apply(&Function::one_slot("f").code("version", 2));
    fixture.specs.write_objects("aliases", &[alias("prod", json!({"version": "f-v1"}))]);
    let tapline = fixture.run(&[]).await;
    tapline.until_status(&format!("{path}:prod"), 200).await;

    let keyed = async |target: &str| {
        location(&asynchronous(tapline.post(target)).header("x-fission-dedup-key", "order 7").await)
    };
    let first = keyed(&format!("{path}:prod?hold=gate")).await;
    assert_eq!(keyed(&path).await, first);
    fixture.probe.open("gate");
    until_state(&tapline, &first, "succeeded").await;
    assert_eq!(fixture.probe.calls("f").last().unwrap().version, 1);
    assert!(tapline.ask(&["status"]).await.contains("default/f:f-v1"));
}

/// The limit on the size of files stands in for a full disk, since a test cannot mount a small one.
#[tokio::test]
async fn a_full_queue_or_disk_gives_503_and_loses_no_call() {
    for (limit, flag, refusal) in [
        ("unlimited", "--store-max-mib=1", "async invocation queue is full\n"),
        ("4096", "--store-max-mib=4096", "async invocation store unavailable\n"),
    ] {
        let fixture = Fixture::new();
        let path = fixture.specs.apply(&Function::new("f").code("load_gate", "load"));
        let script = fixture.specs.project().join("limited");
        let binary = env!("CARGO_BIN_EXE_tapline");
        fixture
            .specs
            .write("limited", &format!("#!/bin/sh\ntrap '' XFSZ\nulimit -f {limit}\nexec '{binary}' \"$@\"\n"));
        run_ok(Command::new("chmod").arg("+x").arg(&script)).await;
        let mut full = fixture.start(tapline_at(script).arg("run").arg(fixture.specs.project()).arg(flag)).await;
        let mut locations = Vec::new();
        let refused = loop {
            let reply = asynchronous(full.post(&path)).body(vec![7; 100 << 10]).await;
            if reply.status != 202 {
                break reply;
            }
            locations.push(location(&reply));
        };
        assert_eq!((refused.status, &*refused.text(), refused.header("retry-after")), (503, refusal, Some("1")));
        assert!(locations.len() >= 5, "{locations:?}");
        full.process.kill().await;

        fixture.probe.open("load");
        let tapline = fixture.run(&[]).await;
        for location in &locations {
            until_state(&tapline, location, "succeeded").await;
        }
    }
}
