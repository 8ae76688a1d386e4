//! Fission's HTTP API, called as a stock router calls it.

use std::{net::SocketAddr, process::Command};

use serde_json::{Value, json};

use crate::harness::{Call, Fixture, Function, Service, now, signature, tapline};

const LOOK_UP: &str = "/v2/getServiceForFunction";
const UNTAP: &str = "/v2/unTapService";

struct Executor {
    service: Service,
    api: SocketAddr,
}

fn metadata(name: &str) -> Value {
    json!({"name": name, "namespace": "default", "uid": "u", "resourceVersion": "12", "generation": 1, "creationTimestamp": null})
}

impl Executor {
    async fn start(fixture: &Fixture) -> Self {
        Self::start_from(fixture, &mut tapline()).await
    }

    async fn start_from(fixture: &Fixture, command: &mut Command) -> Self {
        command.args(["executor", "--fission-api", "127.0.0.1:0", "--specs"]).arg(fixture.specs.specs());
        let mut service = fixture.start(command).await;
        let api = service.process.listener("fission-api").await;
        Self { service, api }
    }

    fn post(&self, path: &str, body: &Value) -> Call {
        Call::new(self.api, "POST", path).header("content-type", "application/json").body(body.to_string())
    }

    fn look_up(&self, name: &str) -> Call {
        self.post(LOOK_UP, &json!({"metadata": metadata(name), "spec": {}}))
    }

    async fn address(&self, name: &str) -> SocketAddr {
        self.look_up(name).await.ok().parse().unwrap()
    }

    async fn untap(&self, metadata: Value, address: SocketAddr) {
        let tap = json!({"FnMetadata": metadata, "FnExecutorType": "poolmgr", "ServiceURL": address});
        assert_eq!(self.post(UNTAP, &tap).await.ok(), "");
    }

    async fn assert_metric(&self, line: &str) {
        let page = self.service.metrics_page().await;
        assert!(
            page.lines().any(|each| each.strip_prefix("tapline_fission_api_") == Some(line)),
            "no {line} in {page}"
        );
    }
}

#[tokio::test]
async fn ten_calls_make_one_pod_though_untaps_lack_the_generation() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("f"));
    let executor = Executor::start(&fixture).await;
    let mut partial = metadata("f");
    partial.as_object_mut().unwrap().remove("generation");
    let stale = json!({"name": "f", "namespace": "default", "uid": "other", "resourceVersion": "1", "generation": 7});
    for key in vec![partial; 10].into_iter().chain([stale, json!({}), metadata("f")]) {
        let address = executor.address("f").await;
        Call::new(address, "GET", "/").await.ok();
        executor.untap(key, address).await;
    }
    assert_eq!((fixture.probe.calls("f").len(), fixture.probe.pods("f").len()), (13, 1));
    assert_eq!(executor.service.function("f").await.leases, 0);
    executor.assert_metric(r#"untaps_total{outcome="stale_key"} 12"#).await;
    executor.assert_metric(r#"untaps_total{outcome="exact"} 1"#).await;
}

#[tokio::test]
async fn an_untap_frees_one_slot_of_the_function_that_it_names() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("f").with("requestsPerPod", 2));
    let executor = Executor::start(&fixture).await;
    let address = executor.address("f").await;
    assert_eq!(executor.address("f").await, address);
    for (name, left) in [("other", 2), ("f", 1), ("f", 0), ("f", 0)] {
        executor.untap(metadata(name), address).await;
        assert_eq!(executor.service.function("f").await.leases, left);
    }
    executor.assert_metric(r#"untaps_total{outcome="unknown"} 2"#).await;
}

#[tokio::test]
async fn a_slot_that_is_never_untapped_expires_with_its_pod() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::one_slot("f").with("functionTimeout", 1));
    let executor = Executor::start(&fixture).await;
    let first = Call::new(executor.address("f").await, "GET", "/").await.seen().pod;
    let second = Call::new(executor.address("f").await, "GET", "/").await.seen().pod;
    assert_ne!(first, second);
    first.until_ended().await;
    executor.assert_metric("expired_slots_total 1").await;
}

#[tokio::test]
async fn a_caller_that_leaves_strands_nothing() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("f").code("load_gate", "load"));
    let executor = Executor::start(&fixture).await;
    let leaving = executor.look_up("f").start();
    executor.service.until_function("f", "a waiter", |listed| listed.waiters == 1).await;
    leaving.hang_up().await;
    executor.service.until_function("f", "no waiter", |listed| listed.waiters == 0).await;
    fixture.probe.open("load");
    executor.address("f").await;
    assert_eq!((executor.service.function("f").await.leases, fixture.probe.pods("f").len()), (1, 1));
}

#[tokio::test]
async fn the_posted_function_is_only_a_name() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("f"));
    let other = Function::new("other");
    fixture.specs.apply(&other);
    let executor = Executor::start(&fixture).await;
    let mut posted = other.with("requestsPerPod", 9).function_object();
    posted["metadata"] = metadata("f");
    for _ in 0..2 {
        let address = executor.post(LOOK_UP, &posted).await.ok().parse().unwrap();
        assert_eq!(Call::new(address, "GET", "/").await.seen().function, "f");
    }
    assert_eq!(fixture.probe.pods("f").len(), 2);
    posted["metadata"] = metadata("absent");
    assert_eq!(executor.post(LOOK_UP, &posted).await.status, 404);
}

#[tokio::test]
async fn bad_calls_are_refused_as_fission_refuses_them() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("broken").code("load_error", "no such module"));
    let executor = Executor::start(&fixture).await;
    let tap = json!({"FnMetadata": metadata("f"), "FnExecutorType": "newdeploy", "ServiceURL": "http://127.0.0.1:1"});
    for (call, status, text) in [
        (executor.look_up("broken"), 500, "no such module"),
        (executor.look_up("a b"), 400, "name"),
        (Call::new(executor.api, "POST", LOOK_UP).body("{"), 400, "Failed to parse request"),
        (Call::new(executor.api, "POST", LOOK_UP).body(vec![b' '; (2 << 20) + 1]), 413, "bytes\n"),
        (Call::new(executor.api, "GET", LOOK_UP), 405, ""),
        (executor.post(UNTAP, &tap), 400, "poolmgr"),
        (executor.post("/v2/tapServices", &json!([tap])), 404, "Not found\n"),
        (executor.post("/v2/tapService", &tap), 200, ""),
        (executor.post("/v2/ensureCapacity", &json!({})), 404, ""),
    ] {
        let reply = call.await;
        assert!(reply.status == status && reply.text().contains(text), "{status} {text}: {reply:?}");
    }
}

#[tokio::test]
async fn a_replica_is_shared_and_held_awake_by_one_lease() {
    let fixture = Fixture::new();
    let function = Function::new("f").with("InvokeStrategy.ExecutionStrategy.ExecutorType", "newdeploy");
    fixture.specs.apply(&function);
    let executor = Executor::start(&fixture).await;
    let address = executor.address("f").await;
    assert_eq!(executor.address("f").await, address);
    let pod = Call::new(address, "GET", "/").await.seen().pod;
    let url = format!("http://{address}");
    let taps = json!([{"FnMetadata": metadata("f"), "FnExecutorType": "newdeploy", "ServiceURL": url}]);
    executor.post("/v2/tapServices", &taps).await.ok();
    assert_eq!(executor.service.function("f").await.leases, 1);

    fixture.specs.apply(&function.code("version", 2));
    pod.until_ended().await;
    assert_eq!(Call::new(executor.address("f").await, "GET", "/").await.seen().version, 2);
}

#[tokio::test]
async fn with_a_secret_only_signed_calls_are_taken() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("f").with("requestsPerPod", 9));
    let secrets = [("FISSION_INTERNAL_AUTH_SECRET", "new"), ("FISSION_INTERNAL_AUTH_SECRET_OLD", "old")];
    let executor = Executor::start_from(&fixture, tapline().envs(secrets)).await;
    Call::new(executor.api, "GET", "/healthz").await.ok();
    assert_eq!(executor.look_up("f").await.status, 401);
    let function = json!({"metadata": metadata("f")});
    let body = function.to_string();
    let now = now();
    for (secret, channel, signed, time, status) in [
        ("new", "executor", &*body, now, 200),
        ("old", "executor", &body, now, 200),
        ("other", "executor", &body, now, 401),
        ("new", "fetcher", &body, now, 401),
        ("new", "executor", "{}", now, 401),
        ("new", "executor", &body, now - 120, 401),
    ] {
        let call = executor.post(LOOK_UP, &function).header("x-fission-auth-timestamp", &time.to_string());
        let signature = signature(secret, channel, time, "POST", LOOK_UP, signed.as_bytes());
        let reply = call.header("x-fission-auth-signature", &signature).await;
        assert_eq!(reply.status, status, "{secret} {channel} {signed} {time}");
    }
    assert_eq!(executor.service.function("f").await.leases, 2);
}
