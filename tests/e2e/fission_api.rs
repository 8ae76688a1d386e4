//! Fission's HTTP API, called as a stock router calls it.

use std::{net::SocketAddr, process::Command};

use ring::{digest, hkdf, hmac};
use serde_json::{Value, json};

use crate::harness::{Call, Function, Service, Stage, tapline};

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
    async fn start(stage: &Stage) -> Self {
        Self::start_from(stage, &mut tapline()).await
    }

    async fn start_from(stage: &Stage, command: &mut Command) -> Self {
        command.args(["executor", "--fission-api", "127.0.0.1:0", "--specs"]).arg(stage.specs.specs());
        let mut service = stage.start(command).await;
        let api = service.process.logged(r"listening.*fission-api address=(\S+)").await.parse().unwrap();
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
        let page = Call::new(self.service.metrics_address(), "GET", "/metrics").await.ok();
        assert!(
            page.lines().any(|each| each.strip_prefix("tapline_fission_api_") == Some(line)),
            "no {line} in {page}"
        );
    }
}

#[tokio::test]
async fn ten_calls_make_one_pod_though_untaps_lack_the_generation() {
    let stage = Stage::new();
    stage.specs.apply(&Function::new("f"));
    let executor = Executor::start(&stage).await;
    let mut partial = metadata("f");
    partial.as_object_mut().unwrap().remove("generation");
    let stale = json!({"name": "f", "namespace": "default", "uid": "other", "resourceVersion": "1", "generation": 7});
    for key in vec![partial; 10].into_iter().chain([stale, json!({}), metadata("f")]) {
        let address = executor.address("f").await;
        Call::new(address, "GET", "/").await.ok();
        executor.untap(key, address).await;
    }
    assert_eq!((stage.probe.calls("f").len(), stage.probe.pods("f").len()), (13, 1));
    assert_eq!(executor.service.function("f").await.leases, 0);
    executor.assert_metric(r#"untaps_total{outcome="stale_key"} 12"#).await;
    executor.assert_metric(r#"untaps_total{outcome="exact"} 1"#).await;
}

#[tokio::test]
async fn an_untap_frees_one_slot_of_the_function_that_it_names() {
    let stage = Stage::new();
    stage.specs.apply(&Function::new("f").with("requestsPerPod", 2));
    let executor = Executor::start(&stage).await;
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
    let stage = Stage::new();
    stage.specs.apply(&Function::new("f").with("concurrency", 1).with("functionTimeout", 1));
    let executor = Executor::start(&stage).await;
    let first = Call::new(executor.address("f").await, "GET", "/").await.seen().pod;
    let second = Call::new(executor.address("f").await, "GET", "/").await.seen().pod;
    assert_ne!(first, second);
    first.ended().await;
    executor.assert_metric("expired_slots_total 1").await;
}

#[tokio::test]
async fn a_caller_that_leaves_strands_nothing() {
    let stage = Stage::new();
    stage.specs.apply(&Function::new("f").code("load_gate", "load"));
    let executor = Executor::start(&stage).await;
    let leaving = executor.look_up("f").start();
    executor.service.until_function("f", "a waiter", |listed| listed.waiters == 1).await;
    leaving.hang_up().await;
    executor.service.until_function("f", "no waiter", |listed| listed.waiters == 0).await;
    stage.probe.open("load");
    executor.address("f").await;
    assert_eq!((executor.service.function("f").await.leases, stage.probe.pods("f").len()), (1, 1));
}

#[tokio::test]
async fn the_posted_function_is_only_a_name() {
    let stage = Stage::new();
    stage.specs.apply(&Function::new("f"));
    let other = Function::new("other");
    stage.specs.apply(&other);
    let executor = Executor::start(&stage).await;
    let mut posted = other.with("requestsPerPod", 9).function_object();
    posted["metadata"] = metadata("f");
    for _ in 0..2 {
        let address = executor.post(LOOK_UP, &posted).await.ok().parse().unwrap();
        assert_eq!(Call::new(address, "GET", "/").await.seen().function, "f");
    }
    assert_eq!(stage.probe.pods("f").len(), 2);
    posted["metadata"] = metadata("absent");
    assert_eq!(executor.post(LOOK_UP, &posted).await.status, 404);
}

#[tokio::test]
async fn bad_calls_are_refused_as_fission_refuses_them() {
    let stage = Stage::new();
    stage.specs.apply(&Function::new("broken").code("load_error", "no such module"));
    let executor = Executor::start(&stage).await;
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
    let stage = Stage::new();
    let function = Function::new("f").with("InvokeStrategy.ExecutionStrategy.ExecutorType", "newdeploy");
    stage.specs.apply(&function);
    let executor = Executor::start(&stage).await;
    let address = executor.address("f").await;
    assert_eq!(executor.address("f").await, address);
    let pod = Call::new(address, "GET", "/").await.seen().pod;
    let url = format!("http://{address}");
    let taps = json!([{"FnMetadata": metadata("f"), "FnExecutorType": "newdeploy", "ServiceURL": url}]);
    executor.post("/v2/tapServices", &taps).await.ok();
    assert_eq!(executor.service.function("f").await.leases, 1);

    stage.specs.apply(&function.code("version", 2));
    pod.ended().await;
    assert_eq!(Call::new(executor.address("f").await, "GET", "/").await.seen().version, 2);
}

fn signature(secret: &str, channel: &str, body: &str, time: i64) -> String {
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(secret.as_bytes());
    let info = format!("fission-internal-v1:{channel}");
    let key = hmac::Key::from(secret.expand(&[info.as_bytes()], hmac::HMAC_SHA256).unwrap());
    let hash = hex::encode(digest::digest(&digest::SHA256, body.as_bytes()));
    hex::encode(hmac::sign(&key, format!("POST\n{LOOK_UP}\n{hash}\n{}", time / 60 * 60).as_bytes()))
}

#[tokio::test]
async fn with_a_secret_only_signed_calls_are_taken() {
    let stage = Stage::new();
    stage.specs.apply(&Function::new("f").with("requestsPerPod", 9));
    let secrets = [("FISSION_INTERNAL_AUTH_SECRET", "new"), ("FISSION_INTERNAL_AUTH_SECRET_OLD", "old")];
    let executor = Executor::start_from(&stage, tapline().envs(secrets)).await;
    Call::new(executor.api, "GET", "/healthz").await.ok();
    assert_eq!(executor.look_up("f").await.status, 401);
    let function = json!({"metadata": metadata("f")});
    let body = function.to_string();
    let now = jiff::Timestamp::now().as_second();
    for (secret, channel, signed, time, status) in [
        ("new", "executor", &*body, now, 200),
        ("old", "executor", &body, now, 200),
        ("other", "executor", &body, now, 401),
        ("new", "fetcher", &body, now, 401),
        ("new", "executor", "{}", now, 401),
        ("new", "executor", &body, now - 120, 401),
    ] {
        let call = executor.post(LOOK_UP, &function).header("x-fission-auth-timestamp", &time.to_string());
        let reply = call.header("x-fission-auth-signature", &signature(secret, channel, signed, time)).await;
        assert_eq!(reply.status, status, "{secret} {channel} {signed} {time}");
    }
    assert_eq!(executor.service.function("f").await.leases, 2);
}
