//! The gRPC API as clients in other languages use it: through reflection, without the checks of the Rust types.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{CommandOutput, Fixture, Function, Process, Service, run_ok, run_to_end};

const LEASE: &str = "tapline.v1.Executor/Lease";

async fn answer(server: &Service, method: &str, request: Value) -> Value {
    serde_json::from_str(&run_ok(&mut server.grpcurl(method, &request.to_string())).await.stdout).unwrap()
}

fn acquire(meta: &Value) -> Value {
    json!({"acquire": {"function": meta}})
}

async fn refusal(server: &Service, request: Value) -> CommandOutput {
    let output = run_to_end(&mut server.grpcurl(LEASE, &request.to_string())).await;
    assert_ne!(output.code, Some(0), "{request}: {output}");
    output
}

/// A function with one slot, and its `FunctionMeta` as grpcurl lists it.
async fn serve(fixture: &Fixture) -> (Service, Value) {
    fixture.specs.apply(&Function::one_slot("f"));
    let tapline = fixture.run(&[]).await;
    let meta = answer(&tapline, "tapline.v1.Admin/ListFunctions", json!({})).await["functions"][0]["meta"].take();
    (tapline, meta)
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_is_told_which_field_is_missing_or_empty() {
    let fixture = Fixture::new();
    let (tapline, meta) = serve(&fixture).await;
    for (key, field, blank) in [
        ("namespace", "namespace", json!("")),
        ("name", "name", json!("")),
        ("uid", "uid", json!("")),
        ("resourceVersion", "resource_version", json!("")),
        ("generation", "generation", json!(0)),
    ] {
        let mut without = meta.clone();
        let mut blanked = meta.clone();
        without.as_object_mut().unwrap().remove(key).expect(key);
        blanked[key] = blank;
        for partial in [without, blanked] {
            let refused = refusal(&tapline, acquire(&partial)).await;
            let names_it = refused.mentions(&format!("Message: {field} is required"));
            assert!(refused.mentions("Code: InvalidArgument") && names_it, "{partial}: {refused}");
        }
    }
    assert_eq!(fixture.probe.pods("f"), []);
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_reads_the_current_meta_in_a_stale_refusal() {
    let fixture = Fixture::new();
    let (tapline, mut meta) = serve(&fixture).await;
    meta["generation"] = 99.into();
    let stale = refusal(&tapline, acquire(&meta)).await;
    assert!(stale.mentions("Code: FailedPrecondition") && stale.mentions(meta["uid"].as_str().unwrap()), "{stale}");
    assert!(stale.mentions(r#""generation": "1""#), "{stale}");

    meta["name"] = "nobody".into();
    let unknown = refusal(&tapline, acquire(&meta)).await;
    assert!(unknown.mentions("Code: NotFound"), "{unknown}");
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_that_only_half_closes_gets_a_grant_already_released() {
    let fixture = Fixture::new();
    let (tapline, meta) = serve(&fixture).await;
    assert_eq!(answer(&tapline, LEASE, acquire(&meta)).await["granted"]["function"], meta);
    assert_eq!(answer(&tapline, "tapline.v1.Admin/ListLeases", json!({})).await, json!({}));
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_frees_its_slot_by_being_killed() {
    let fixture = Fixture::new();
    let (tapline, meta) = serve(&fixture).await;
    let mut holder = Process::spawn(&mut tapline.grpcurl(LEASE, "@"));
    holder.write_line(&acquire(&meta).to_string());
    holder.until_logged("leaseId").await;
    let waiter = tapline.get("/fission-function/f").start();
    tapline.until_function("f", "a waiter", |listed| listed.waiters == 1).await;
    assert!(fixture.probe.calls("f").is_empty());

    holder.kill().await;
    assert_eq!(vec![waiter.reply().await.seen().pod], fixture.probe.pods("f"));
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_finds_every_service_healthy() {
    let fixture = Fixture::new();
    let executor = fixture.executor(&[]).await;
    for service in ["", "tapline.v1.Executor", "tapline.v1.Admin"] {
        let health = answer(&executor, "grpc.health.v1.Health/Check", json!({"service": service})).await;
        assert_eq!(health["status"], "SERVING", "{service:?}");
    }
}

/// grpcurl falls back from one version to the other in silence; buf can be held to one.
#[tokio::test]
#[ignore = "needs buf"]
async fn reflection_answers_in_both_versions() {
    let fixture = Fixture::new();
    let executor = fixture.executor(&[]).await;
    for version in ["grpc-v1", "grpc-v1alpha"] {
        let mut buf = Command::new("buf");
        buf.args(["curl", "--protocol=grpc", "--http2-prior-knowledge", "--list-methods", "--reflect-protocol"]);
        let methods = run_ok(buf.args([version, &executor.grpc_url()])).await;
        assert!(methods.mentions(LEASE) && methods.mentions("tapline.v1.Admin/ListLeases"), "{version}: {methods}");
    }
}
