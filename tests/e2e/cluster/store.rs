//! Asynchronous calls and timers, with SQLite on a claim.

use serde_json::json;

use super::harness::{RELEASE, SYSTEM, TestCluster};
use crate::harness::{Call, Function, eventually, repository, until};

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_release_gains_a_store_whose_calls_outlive_the_executors_pod() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({"router": {"replicas": 1}})).await;
    let job = Function::new("job");
    let timed = Function::new("timed");
    tapline.deploy(&job).await;
    tapline.deploy(&timed).await;
    let target = format!("{}?hold=replaced", job.path());
    let submit = || Call::new(tapline.service, "POST", &target).header("X-Fission-Invoke-Mode", "async");
    assert_eq!(submit().await.status, 501);

    let chart = repository().join("helm/tapline");
    let chart = chart.to_str().unwrap();
    cluster.helm(&["upgrade", RELEASE, chart, "--reuse-values", "--set=store.sqlite.enabled=true"]).await;
    let first = tapline.executor().await;
    let accepted = eventually("a 202", async || Some(submit().await).filter(|reply| reply.status == 202)).await;
    cluster.probe.until_request("job", 1).await;

    cluster.api.delete(&format!("/api/v1/namespaces/{SYSTEM}/pods/{}", first.name())).await;
    tapline.leader_after(Some(&first)).await;
    cluster.probe.open("replaced");
    until("the call to succeed", async || {
        let reply = Call::new(tapline.service, "GET", accepted.header("location").unwrap()).await;
        reply.status == 200 && reply.json()["state"] == "succeeded"
    })
    .await;

    let metadata = json!({"namespace": "default", "name": "tick"});
    let spec = json!({"cron": "@every 1s", "functionref": {"type": "name", "name": "timed"}});
    let timer = json!({"apiVersion": "fission.io/v1", "kind": "TimeTrigger", "metadata": metadata, "spec": spec});
    cluster.api.apply(&timer).await;
    assert_eq!(cluster.probe.until_request("timed", 1).await.method, "POST");
    cluster.assert_nothing_was_forbidden();

    cluster.helm(&["uninstall", RELEASE]).await;
    let claim = cluster.api.get(&format!("/api/v1/namespaces/{SYSTEM}/persistentvolumeclaims/{RELEASE}-store")).await;
    assert!(claim["metadata"]["deletionTimestamp"].is_null(), "{claim}");
}
