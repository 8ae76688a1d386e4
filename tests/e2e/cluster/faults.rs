//! The API server goes away, and pods are taken from under Tapline.

use std::{
    fs,
    net::SocketAddr,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::Regex;
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::harness::{Load, Release, Site, path_of};
use crate::harness::{Call, Function, until};

const OUTAGE: Duration = Duration::from_secs(60);
/// Every client of the API server backs off during an outage, the controller manager included.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(120);
const ETCD_PORT: u16 = 26379;

async fn install(site: &Site) -> Release<'_> {
    let tapline = site.install(json!({"router": {"queueTimeout": "10s"}})).await;
    tapline.scale("executor", 1).await;
    tapline.executor().await;
    tapline
}

fn signal_cluster(site: &Site, signal: Signal) {
    let pid = fs::read_to_string(site.file("pid")).unwrap().parse().unwrap();
    kill_process(rustix::process::Pid::from_raw(pid).unwrap(), signal).unwrap();
}

async fn etcd(site: &Site, call: &str, body: Value) -> Value {
    let kubeconfig = fs::read_to_string(&site.cluster.kubeconfig).unwrap();
    let host = Regex::new(r"https://(127[\d.]+)").unwrap().captures(&kubeconfig).unwrap()[1].parse().unwrap();
    let call = Call::new(SocketAddr::new(host, ETCD_PORT), "POST", &format!("/v3/kv/{call}"));
    serde_json::from_str(&call.body(body.to_string()).await.ok()).unwrap()
}

async fn recovers(what: &str, since: Instant, mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        assert!(since.elapsed() < RECOVERY_PATIENCE, "gave up waiting for {what}");
        sleep(Duration::from_millis(250)).await;
    }
    println!("{what}: {:.2?}", since.elapsed());
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_minute_without_the_api_server_stops_only_cold_starts() {
    let site = Site::bare().await;
    let tapline = install(&site).await;
    let [warm, idle, gone] = ["warm", "idle", "gone"].map(|name| Function::new(name).with("idletimeout", 600));
    let warm = warm.with("requestsPerPod", 2);
    let cold = Function::new("cold").with("InvokeStrategy.ExecutionStrategy.SpecializationTimeout", 5);
    for function in [&warm, &idle, &gone, &cold] {
        tapline.deploy(function).await;
    }
    tapline.call(&idle).await.ok();
    // A slot for each router, so that neither needs the executor again.
    let routers = tapline.routers().await;
    let held = routers.iter().map(|&router| Call::new(router, "GET", &format!("{}?hold=both", warm.path())).start());
    let held: Vec<_> = held.collect();
    site.probe.arrival("warm", 2).await;
    site.probe.open("both");
    for request in held {
        request.reply().await.ok();
    }
    let mut load = Load::start(&routers, &warm.path());
    site.api.settled("default", "", 3).await;
    let specialized = site.api.pods("default", "managed=false").await;
    let pools = "/apis/apps/v1/namespaces/default/deployments";
    let pool = site.api.list(pools).await.remove(0)["metadata"].take();

    signal_cluster(&site, Signal::USR1);
    until("the API server to stop", async || site.api.0.apiserver_version().await.is_err()).await;
    let stopped = Instant::now();
    let refused = tapline.call(&cold).await;
    println!("refused after {:.2?}: {refused:?}", stopped.elapsed());
    assert_eq!((refused.status, refused.json()["component"].as_str()), (503, Some("executor")), "{refused:?}");
    // With the history compacted, every watch gets 410 Gone, and only a new list can show this deletion.
    let key = BASE64_STANDARD.encode("/registry/fission.io/functions/default/gone");
    let deletion = etcd(&site, "deleterange", json!({"key": key})).await;
    assert_eq!(deletion["deleted"], "1");
    etcd(&site, "compaction", json!({"revision": deletion["header"]["revision"], "physical": true})).await;
    while stopped.elapsed() < OUTAGE {
        load.advance(20).await;
    }

    signal_cluster(&site, Signal::USR2);
    let readiness = || http::Request::get("/readyz").body(Vec::new()).unwrap();
    recovers("the API server", Instant::now(), async || site.api.0.request_text(readiness()).await.is_ok()).await;
    let back = Instant::now();
    recovers("a cold start", back, async || tapline.call(&cold).await.status == 200).await;
    for &router in &routers {
        recovers("the new list", back, async || Call::new(router, "DELETE", &Site::url(&gone)).await.status == 404)
            .await;
    }
    assert_eq!(site.api.list(pools).await[0]["metadata"]["uid"], pool["uid"]);
    site.api.delete(&format!("{pools}/{}", pool["name"].as_str().unwrap())).await;
    let is_new = |other: &Value| other["metadata"]["uid"] != pool["uid"];
    recovers("a deleted pool", back, async || site.api.list(pools).await.iter().any(is_new)).await;

    load.stop().await;
    tapline.call(&idle).await.ok();
    assert_eq!(site.api.settled("default", "functionName in (warm,idle)", 2).await, specialized);
    site.api.settled("default", "functionName=cold", 1).await;
    assert_eq!(["warm", "idle", "cold"].map(|name| site.probe.pods(name).len()), [1; 3]);
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_pod_is_replaced_when_it_is_force_deleted_restarts_or_has_an_old_secret() {
    let site = Site::bare().await;
    let tapline = install(&site).await;
    let reference = json!({"namespace": "default", "name": "key"});
    let secret = |text| json!({"apiVersion": "v1", "kind": "Secret", "metadata": reference, "stringData": {"a": text}});
    site.api.apply(&secret("first")).await;
    let function = Function::new("f").with("requestsPerPod", 5).with("secrets", json!([reference]));
    tapline.deploy(&function).await;
    let routers = tapline.routers().await;
    let post = |router, query: &str| Call::new(router, "POST", &format!("{}{query}", function.path()));
    let only_pod = async || site.api.settled("default", "functionName=f", 1).await.remove(0);

    for fault in ["force-deleted", "restarted"] {
        post(routers[0], "").await.ok();
        let before = site.probe.calls("f").len();
        let caught = post(routers[1], "?hold=never").start();
        let old = site.probe.arrival("f", before + 1).await.pod;
        let pod = only_pod().await;
        let began = Instant::now();
        match fault {
            "restarted" => pod.signal("probe", Signal::KILL),
            _ => site.api.delete(&format!("{}?gracePeriodSeconds=0", pod.path())).await,
        }
        assert_eq!(caught.reply().await.status, 502, "{fault}");
        old.ended().await;
        for &router in &routers {
            let seen = post(router, "").await.seen();
            assert!(seen.function == "f" && seen.pod != old, "{fault}: {seen:?}");
        }
        println!("from a pod being {fault} to answers from the next: {:.2?}", began.elapsed());
        assert_ne!(only_pod().await, pod);
        assert_eq!(site.probe.calls("f").len(), before + 3, "{fault}");
    }

    let pod = only_pod().await;
    let load = Load::start(&routers, &function.path());
    site.api.apply(&secret("second")).await;
    site.api.until_pods("default", "functionName=f", "new", |pods| pods.len() == 1 && pods[0] != pod).await;
    load.stop().await;
    assert_eq!(site.probe.pods("f").len(), 4);
    site.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_quota_is_named_and_needs_only_to_be_lifted() {
    let site = Site::bare().await;
    let tapline = install(&site).await;
    site.api.namespace("tight", json!({})).await;
    site.api.limit_pods("tight", 0).await;
    let starved = Function::new("starved").namespace("tight");
    tapline.deploy(&starved).await;
    assert_eq!(tapline.call(&starved).await.status, 503);
    let names_quota = |event: &Value| event["reason"] == "QuotaExceeded" && event.to_string().contains("tenant");
    let has_event = |events: &Value| events["items"].as_array().unwrap().iter().any(names_quota);
    site.api.until("/api/v1/namespaces/tight/events", "the quota's name", has_event).await;
    let quota =
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": "tight", "name": "tenant"}});
    site.api.delete(&path_of(&quota)).await;
    recovers("a lifted quota", Instant::now(), async || tapline.call(&starved).await.status == 200).await;
    site.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_deleted_environments_pods_go_once_their_requests_end() {
    let site = Site::bare().await;
    let tapline = install(&site).await;
    let busy = Function::new("busy");
    let loading = Function::new("loading").code("load_gate", "never");
    tapline.deploy(&busy).await;
    tapline.deploy(&loading).await;
    let held = Call::new(tapline.service, "GET", &format!("{}?hold=end", busy.path())).start();
    site.probe.arrival("busy", 1).await;
    let waiter = tapline.call(&loading).start();
    until("the load", async || !site.probe.pods("loading").is_empty()).await;

    site.api.delete(&path_of(&busy.environment_object())).await;
    assert_eq!(waiter.reply().await.status, 500);
    site.api.settled("default", "", 1).await;
    site.probe.open("end");
    held.reply().await.ok();
    site.api.settled("default", "", 0).await;
    assert_eq!(["busy", "loading"].map(|name| site.probe.pods(name).len()), [1; 2]);
}
