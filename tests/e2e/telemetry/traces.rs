//! What a collector receives, what the function is told, and what the logs say.

use std::{net::TcpListener, process::Command, time::Instant};

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Collector, Fixture, Function, Service, Trigger, tapline, until};

pub(super) const FIRST: &str = "11111111111111111111111111111111";
pub(super) const SECOND: &str = "22222222222222222222222222222222";
const CALLER: &str = "00000000000000aa";
const LEASE: &str = "tapline.v1.Executor/Lease";
const COLD: [&str; 10] = [
    "tapline-router: GET /items/{id}",
    " tapline-router: lease",
    "  tapline-router: tapline.v1.Executor/Lease",
    "   tapline-executor: tapline.v1.Executor/Lease",
    "    tapline-executor: queue",
    "    tapline-executor: start pod",
    "     tapline-executor: fetch",
    "     tapline-executor: claim pod",
    "     tapline-executor: load",
    " tapline-router: GET",
];

pub(super) fn parent(trace: &str, is_sampled: bool) -> String {
    format!("00-{trace}-{CALLER}-0{}", u8::from(is_sampled))
}

pub(super) fn fixture(function: &Function) -> Fixture {
    let fixture = Fixture::new();
    fixture.specs.apply(function);
    fixture.specs.route(&[Trigger::url("/items/{id}", function)]);
    fixture
}

pub(super) fn exporting(endpoint: &str) -> Command {
    let mut command = tapline();
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).env("OTEL_BSP_SCHEDULE_DELAY", "20");
    command
}

/// A router and an executor, each in its own process.
pub(super) async fn start_separately(fixture: &Fixture, command: impl Fn() -> Command) -> [Service; 2] {
    let executor = fixture.start(command().args(["executor", "--specs"]).arg(fixture.specs.specs())).await;
    [Service::start(command().args(["router", "--executor", &executor.grpc_url()])).await, executor]
}

async fn stop(services: &mut [Service]) {
    for service in services {
        service.process.signal(Signal::TERM);
        assert!(service.process.exit().await.success());
    }
}

async fn assert_cold_and_warm_trees(collector: &Collector, endpoint: &str) {
    let fixture = fixture(&Function::new("f"));
    let [router, executor] = start_separately(&fixture, || exporting(endpoint)).await;
    let seen = router.get("/items/7?token=hunter2").header("traceparent", &parent(FIRST, true)).await.seen();
    // The lease is still held, so no span waits for its stream to end.
    let cold = collector.expect(FIRST, &COLD).await;
    let call = hex::encode(&cold.span("router", "GET").span.span_id);
    assert_eq!(seen.header("traceparent"), [format!("00-{FIRST}-{call}-01")]);
    assert_eq!(cold.span("router", "GET").get("url.full"), format!("http://{}/", seen.header("host")[0]));
    let server = cold.span("router", "GET /items/{id}");
    let acquire = cold.span("executor", LEASE);
    assert_eq!(hex::encode(&server.span.parent_span_id), CALLER);
    assert_eq!(
        ["url.path", "http.response.status_code", "tapline.lease.kept"].map(|it| server.get(it)),
        ["/items/7", "200", "false"]
    );
    assert_eq!(acquire.get("tapline.cold_start.reason"), "first_call");
    let meta = executor.function("f").await.meta;
    for span in [server, acquire] {
        let fields = ["namespace", "name", "uid", "resource_version", "generation"];
        let version = meta.resource_version().as_str();
        let generation = meta.generation().to_string();
        let expected = [meta.namespace().as_str(), "f", meta.uid().as_str(), version, &generation];
        assert_eq!(fields.map(|field| span.get(&format!("tapline.function.{field}"))), expected);
        assert_eq!(span.get("faas.coldstart"), "true");
    }
    for name in ["tapline.lease.id", "tapline.pod"] {
        assert!(!server.get(name).is_empty() && server.get(name) == acquire.get(name), "{name}: {cold:?}");
    }
    assert!(cold.0.iter().all(|span| span.get("tapline.function.name") == "f"), "{cold:?}");
    let wait = ["tapline.wait.reason", "tapline.cold_start.reason"].map(|it| cold.span("router", "lease").get(it));
    assert_eq!(wait, ["cold_start", "first_call"]);
    assert!(!format!("{cold:?}").contains("hunter2"));

    router.get("/items/8").header("traceparent", &parent(SECOND, true)).await.ok();
    let warm = collector.expect(SECOND, &[COLD[0], COLD[9]]).await;
    let server = warm.span("router", "GET /items/{id}");
    assert_eq!(["tapline.lease.kept", "faas.coldstart"].map(|it| server.get(it)), ["true", "false"]);
    let link = &server.span.links[0];
    let acquire = &cold.span("router", LEASE).span;
    assert_eq!((&link.trace_id, &link.span_id), (&acquire.trace_id, &acquire.span_id));
}

#[tokio::test]
async fn a_cold_and_a_warm_call_over_grpc() {
    let collector = Collector::start().await;
    assert_cold_and_warm_trees(&collector, &collector.grpc.to_string()).await;
}

#[tokio::test]
async fn a_cold_and_a_warm_call_over_http() {
    let collector = Collector::start().await;
    assert_cold_and_warm_trees(&collector, &format!("http://{}", collector.http)).await;
}

#[tokio::test]
async fn of_unsampled_calls_only_the_cold_one_is_exported_and_shutdown_flushes_it() {
    let collector = Collector::start().await;
    let fixture = fixture(&Function::one_slot("f"));
    let exporting_late = || {
        let mut command = exporting(&collector.grpc.to_string());
        command.env("OTEL_BSP_SCHEDULE_DELAY", "600000").env("TAPLINE_SLOW_REQUEST", "1h");
        command
    };
    let mut services = start_separately(&fixture, exporting_late).await;
    let call = |trace| services[0].get("/items/7").header("traceparent", &parent(trace, false)).into_future();
    call(FIRST).await.ok();
    for reply in join_all((0..20).map(|_| call(SECOND))).await {
        assert_eq!(reply.seen().header("traceparent"), [parent(SECOND, false)]);
    }
    assert!(collector.all().is_empty());
    stop(&mut services).await;
    assert_eq!(collector.trace(FIRST).outline(), COLD);
    assert_eq!(collector.all().len(), COLD.len());
}

#[tokio::test]
async fn an_unsampled_failure_is_exported_whole_but_a_flood_of_them_is_not() {
    let collector = Collector::start().await;
    let fixture = fixture(&Function::new("f").code("load_error", "no spam"));
    let mut services = start_separately(&fixture, || exporting(&collector.grpc.to_string())).await;
    let began = Instant::now();
    let router = &services[0];
    let reply = router.get("/items/7").header("traceparent", &parent(FIRST, false)).await;
    assert_eq!((reply.status, reply.json()["traceId"].as_str()), (500, Some(FIRST)));
    let went_well = |line: &str| ["queue", "fetch", "claim pod"].iter().any(|name| line.ends_with(name));
    let failed: Vec<_> =
        COLD[..9].iter().map(|line| format!("{line}{}", if went_well(line) { "" } else { "!" })).collect();
    let trace = collector.expect(FIRST, &failed.iter().map(String::as_str).collect::<Vec<_>>()).await;
    assert!(trace.span("executor", "load").span.status.as_ref().unwrap().message.contains("no spam"));

    for number in 1..=300 {
        let call = router.get("/items/7").header("traceparent", &parent(&format!("{number:032x}"), false));
        assert_eq!(call.await.status, 500);
    }
    // Each service exports at most ten unsampled failures a second, and every pod start is exported too.
    let allowed = 20 * (began.elapsed().as_secs() as usize + 1) + fixture.probe.pods("f").len();
    stop(&mut services).await;
    let traces: Vec<_> = (1..=300).map(|number| collector.trace(&format!("{number:032x}")).outline()).collect();
    let exported: Vec<_> = traces.iter().filter(|outline| !outline.is_empty()).collect();
    assert!((1..=allowed).contains(&exported.len()), "{} traces", exported.len());
    for outline in exported {
        assert_eq!(outline.iter().filter(|line| !line.starts_with(' ')).collect::<Vec<_>>(), [&failed[0]]);
    }
}

#[tokio::test]
async fn one_process_still_has_two_services() {
    let collector = Collector::start().await;
    let fixture = fixture(&Function::new("f"));
    let tapline = fixture.start(exporting(&collector.grpc.to_string()).arg("run").arg(fixture.specs.project())).await;
    let seen = tapline.call("/items/7").await;
    collector.expect(&seen.header("traceparent")[0][3..35], &COLD).await;
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_calls_nor_shutdown() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let fixture = fixture(&Function::new("f"));
    let mut command = exporting(&silent.local_addr().unwrap().to_string());
    command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000").env("OTEL_BSP_MAX_QUEUE_SIZE", "8");
    let mut services = [fixture.start(command.arg("run").arg(fixture.specs.project())).await];
    for _ in 0..50 {
        services[0].call("/items/7").await;
    }
    stop(&mut services).await;
    services[0].process.until_logged("the last spans were not exported").await;
}

#[tokio::test]
async fn without_a_collector_the_function_and_the_json_log_still_have_the_trace() {
    let fixture = fixture(&Function::new("f"));
    let flags = ["--log-format=json", "--log=debug"];
    let mut services = [fixture.start(exporting("").arg("run").arg(fixture.specs.project()).args(flags)).await];
    let call = |header| services[0].get("/items/7").header("traceparent", header).header("tracestate", "a=b");
    let given = parent(FIRST, true);
    let seen = call(&given).await.seen();
    assert_eq!([seen.header("traceparent"), seen.header("tracestate")], [[given.as_str()], ["a=b"]]);
    let seen = call("nonsense").await.seen();
    assert_eq!((seen.header("traceparent")[0].len(), seen.header("tracestate").len()), (given.len(), 0));

    stop(&mut services).await;
    let lines: Vec<Value> =
        services[0].process.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    for message in ["started a pod", "answered a request"] {
        assert_eq!(lines.iter().find(|line| line["message"] == message).expect(message)["trace_id"], FIRST);
    }
}

#[tokio::test]
async fn an_unsupported_value_is_named_and_stops_nothing() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let unsupported = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_TRACES_SAMPLER", "xray"),
        ("OTEL_TRACES_EXPORTER", "otlp,console"),
    ];
    let mut command = exporting("127.0.0.1:1");
    let mut tapline = fixture.start(command.envs(unsupported).arg("run").arg(fixture.specs.project())).await;
    tapline.call(&path).await;
    for (name, value) in unsupported {
        tapline.process.until_logged(&format!("WARN.*{name} is .*{value}")).await;
    }
    tapline.process.until_logged("exporting traces").await;
}

#[tokio::test]
async fn no_span_has_the_value_of_a_functions_variable() {
    let collector = Collector::start().await;
    let password = json!({"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}});
    let fixture = fixture(&Function::new("f").with("env", json!([password, {"name": "TOKEN", "value": "hunter3"}])));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": "hunter2"}});
    fixture.specs.write_objects("secret", &[secret]);
    let mut services = start_separately(&fixture, || exporting(&collector.grpc.to_string())).await;
    let call = services[0].get("/items/7?variable=PASSWORD").header("traceparent", &parent(FIRST, true));
    assert_eq!(call.await.ok(), "hunter2");
    let has_start = || collector.trace(FIRST).0.iter().any(|it| it.span.name == "start pod");
    until("the span of the pod's start", async || has_start()).await;
    // Each service exports its last spans as it stops.
    stop(&mut services).await;
    let spans = format!("{:?}", collector.all());
    assert!(!spans.contains("hunter"), "{spans}");
}
