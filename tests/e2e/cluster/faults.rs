//! The API server goes away, and pods are taken from under Tapline.

use std::{
    env, fs,
    net::SocketAddr,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::Regex;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::harness::{Load, Release, TestCluster, launcher_pid, path_of};
use crate::harness::{Call, Function, until};

/// Every client of the API server backs off during an outage, the controller manager included.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);
const ETCD_PORT: u16 = 26379;

fn outage() -> Duration {
    Duration::from_secs(env::var("TAPLINE_TEST_OUTAGE_SECONDS").map_or(60, |seconds| seconds.parse().unwrap()))
}

async fn install(cluster: &TestCluster) -> Release<'_> {
    let tapline = cluster.install(json!({"router": {"queueTimeout": "10s"}})).await;
    tapline.scale("executor", 1).await;
    tapline.executor().await;
    tapline
}

async fn etcd(cluster: &TestCluster, call: &str, body: Value) -> Value {
    let kubeconfig = fs::read_to_string(&cluster.control_plane.kubeconfig).unwrap();
    let host = Regex::new(r"https://(127[\d.]+)").unwrap().captures(&kubeconfig).unwrap()[1].parse().unwrap();
    let call = Call::new(SocketAddr::new(host, ETCD_PORT), "POST", &format!("/v3/kv/{call}"));
    serde_json::from_str(&call.body(body.to_string()).await.ok()).unwrap()
}

async fn recovers(what: &str, since: Instant, mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        assert!(since.elapsed() < RECOVERY_TIMEOUT, "gave up waiting for {what}");
        sleep(Duration::from_millis(250)).await;
    }
    println!("{what}: {:.2?}", since.elapsed());
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_minute_without_the_api_server_stops_only_cold_starts() {
    let cluster = TestCluster::start().await;
    let tapline = install(&cluster).await;
    let [warm, idle, gone] = ["warm", "idle", "gone"].map(|name| Function::new(name).with("idletimeout", 600));
    // Its idle timeout passes during the outage.
    let idle = idle.with("idletimeout", 40).with("concurrency", 1);
    let warm = warm.with("requestsPerPod", 2);
    let cold = Function::new("cold").with("InvokeStrategy.ExecutionStrategy.SpecializationTimeout", 5);
    for function in [&warm, &idle, &gone, &cold] {
        tapline.deploy(function).await;
    }
    // A slot for each router, so that neither needs the executor again.
    let routers = tapline.routers().await;
    cluster.finish_requests(cluster.hold_requests(&routers, &warm, "both").await, "both").await;
    let mut load = Load::start(&routers, &warm.path());
    Call::new(routers[0], "GET", &idle.path()).await.ok();
    cluster.api.until_ready_pods("default", "", 3).await;
    let specialized = cluster.api.pods("default", "managed=false").await;
    let pools = "/apis/apps/v1/namespaces/default/deployments";
    let pool = cluster.api.list(pools).await.remove(0)["metadata"].take();

    launcher_pid(&cluster.control_plane).signal(Signal::USR1);
    until("the API server to stop", async || cluster.api.0.apiserver_version().await.is_err()).await;
    let stopped = Instant::now();
    let refused = tapline.call(&cold).await;
    println!("refused after {:.2?}: {refused:?}", stopped.elapsed());
    assert_eq!((refused.status, refused.json()["component"].as_str()), (503, Some("executor")), "{refused:?}");
    // With the history compacted, every watch gets 410 Gone, and only a new list can show this deletion.
    let key = BASE64_STANDARD.encode("/registry/fission.io/functions/default/gone");
    let deletion = etcd(&cluster, "deleterange", json!({"key": key})).await;
    assert_eq!(deletion["deleted"], "1");
    etcd(&cluster, "compaction", json!({"revision": deletion["header"]["revision"], "physical": true})).await;
    while stopped.elapsed() < outage() {
        load.advance(20).await;
    }
    // One router has long given its lease back, and the other never had one.
    let idle_load = Load::start(&routers, &idle.path());
    cluster.probe.until_request("idle", 10).await;
    assert_eq!(tapline.call(&cold).await.status, 503);

    launcher_pid(&cluster.control_plane).signal(Signal::USR2);
    let readiness = || http::Request::get("/readyz").body(Vec::new()).unwrap();
    recovers("the API server", Instant::now(), async || cluster.api.0.request_text(readiness()).await.is_ok()).await;
    let back = Instant::now();
    recovers("a cold start", back, async || tapline.call(&cold).await.status == 200).await;
    for &router in &routers {
        recovers("the new list", back, async || {
            Call::new(router, "DELETE", &TestCluster::url(&gone)).await.status == 404
        })
        .await;
    }
    assert_eq!(cluster.api.list(pools).await[0]["metadata"]["uid"], pool["uid"]);
    cluster.api.delete(&format!("{pools}/{}", pool["name"].as_str().unwrap())).await;
    let is_new = |other: &Value| other["metadata"]["uid"] != pool["uid"];
    recovers("a deleted pool", back, async || cluster.api.list(pools).await.iter().any(is_new)).await;

    load.stop().await;
    idle_load.stop().await;
    assert_eq!(cluster.probe.most_at_once("idle"), 1);
    assert_eq!(cluster.api.until_ready_pods("default", "functionName in (warm,idle)", 2).await, specialized);
    cluster.api.until_ready_pods("default", "functionName=cold", 1).await;
    assert_eq!(["warm", "idle", "cold"].map(|name| cluster.probe.pods(name).len()), [1; 3]);
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_pod_is_replaced_when_it_is_force_deleted_restarts_or_has_an_old_secret() {
    let cluster = TestCluster::start().await;
    let tapline = install(&cluster).await;
    let reference = json!({"namespace": "default", "name": "key"});
    let secret = |text| json!({"apiVersion": "v1", "kind": "Secret", "metadata": reference, "stringData": {"a": text}});
    cluster.api.apply(&secret("first")).await;
    let function = Function::new("f").with("requestsPerPod", 5).with("secrets", json!([reference]));
    tapline.deploy(&function).await;
    let routers = tapline.routers().await;
    let post = |router, query: &str| Call::new(router, "POST", &format!("{}{query}", function.path()));
    let only_pod = async || cluster.api.until_ready_pods("default", "functionName=f", 1).await.remove(0);

    for fault in ["force-deleted", "restarted"] {
        post(routers[0], "").await.ok();
        let before = cluster.probe.calls("f").len();
        let caught = post(routers[1], "?hold=never").start();
        let old = cluster.probe.until_request("f", before + 1).await.pod;
        let pod = only_pod().await;
        let began = Instant::now();
        match fault {
            "restarted" => pod.signal("probe", Signal::KILL),
            _ => cluster.api.delete(&format!("{}?gracePeriodSeconds=0", pod.path())).await,
        }
        assert_eq!(caught.reply().await.status, 502, "{fault}");
        old.until_ended().await;
        for &router in &routers {
            let seen = post(router, "").await.seen();
            assert!(seen.function == "f" && seen.pod != old, "{fault}: {seen:?}");
        }
        println!("from a pod being {fault} to answers from the next: {:.2?}", began.elapsed());
        assert_ne!(only_pod().await, pod);
        assert_eq!(cluster.probe.calls("f").len(), before + 3, "{fault}");
    }

    let pod = only_pod().await;
    let load = Load::start(&routers, &function.path());
    cluster.api.apply(&secret("second")).await;
    cluster.api.until_pods("default", "functionName=f", "new", |pods| pods.len() == 1 && pods[0] != pod).await;
    load.stop().await;
    assert_eq!(cluster.probe.pods("f").len(), 4);
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_quota_is_named_and_needs_only_to_be_lifted() {
    let cluster = TestCluster::start().await;
    let tapline = install(&cluster).await;
    cluster.api.namespace("tight", json!({})).await;
    cluster.api.limit_pods("tight", 0).await;
    let starved = Function::new("starved").namespace("tight");
    tapline.deploy(&starved).await;
    assert_eq!(tapline.call(&starved).await.status, 503);
    let names_quota = |event: &Value| event["reason"] == "QuotaExceeded" && event.to_string().contains("tenant");
    let has_event = |events: &Value| events["items"].as_array().unwrap().iter().any(names_quota);
    cluster.api.until("/api/v1/namespaces/tight/events", "the quota's name", has_event).await;
    let quota =
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": "tight", "name": "tenant"}});
    cluster.api.delete(&path_of(&quota)).await;
    recovers("a lifted quota", Instant::now(), async || tapline.call(&starved).await.status == 200).await;
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_deleted_environments_pods_go_once_their_requests_end() {
    let cluster = TestCluster::start().await;
    let tapline = install(&cluster).await;
    let busy = Function::new("busy");
    let loading = Function::new("loading").code("load_gate", "never");
    tapline.deploy(&busy).await;
    tapline.deploy(&loading).await;
    let held = Call::new(tapline.service, "GET", &format!("{}?hold=end", busy.path())).start();
    cluster.probe.until_request("busy", 1).await;
    let waiter = tapline.call(&loading).start();
    until("the load", async || !cluster.probe.pods("loading").is_empty()).await;

    cluster.api.delete(&path_of(&busy.environment_object())).await;
    assert_eq!(waiter.reply().await.status, 500);
    cluster.api.until_ready_pods("default", "", 1).await;
    cluster.probe.open("end");
    held.reply().await.ok();
    cluster.api.until_ready_pods("default", "", 0).await;
    assert_eq!(["busy", "loading"].map(|name| cluster.probe.pods(name).len()), [1; 2]);
}
