//! Where a function's pod differs from Fission's.

use std::fs;

use serde_json::json;

use super::harness::{SYSTEM, TestCluster, path_of};
use crate::harness::{Function, until};

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_pod_has_its_whole_spec_and_no_token_and_is_deleted_promptly() {
    let cluster = TestCluster::with_crds().await;
    let function = Function::new("f");
    let stored = cluster.apply(&function).await;
    let dns = json!({"searches": ["example.com"]});
    // With this much from the Environment, the whole pod meets the restricted standard.
    let restricted = json!({"name": "probe", "securityContext": {
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    }});
    cluster.api.namespace("default", json!({"pod-security.kubernetes.io/enforce": "restricted"})).await;
    let patch = json!({"spec": {"runtime": {"podspec": {"containers": [restricted], "dnsConfig": dns}}}});
    cluster.api.patch(&path_of(&function.environment_object()), patch).await;
    let tapline = cluster.install(json!({"router": {"replicas": 1}, "namespaces": {"list": ["default"]}})).await;
    tapline.call(&function).await.ok();

    let pod = cluster.api.until_ready_pods("default", "functionName=f", 1).await.remove(0).0;
    assert_eq!(pod["spec"]["dnsConfig"], dns);
    assert!(!pod["spec"].to_string().contains("runAsUser"), "OpenShift would refuse it");
    assert_eq!(pod["spec"]["automountServiceAccountToken"], false);
    assert_eq!(pod["metadata"]["labels"]["executorType"], "tapline");
    let policy = cluster.api.list("/apis/networking.k8s.io/v1/namespaces/default/networkpolicies").await.remove(0);
    for (name, value) in policy["spec"]["podSelector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(pod["metadata"]["labels"][name], *value, "the network policy misses the pod by {name}");
    }

    // It is gone long before its own grace period would be over.
    assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 360);
    cluster.api.delete(&path_of(&stored)).await;
    cluster.api.until_ready_pods("default", "functionName=f", 0).await;
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_new_installation_refuses_an_unsafe_pod_spec_and_an_older_one_warns() {
    let cluster = TestCluster::with_crds().await;
    let function = Function::new("f");
    cluster.apply(&function).await;
    let patch = json!({"spec": {"runtime": {"podspec": {"containers": [], "hostIPC": true}}}});
    cluster.api.patch(&path_of(&function.environment_object()), patch).await;
    let report = cluster.tapline("check --cluster").await;
    assert!(report.mentions("Environment default/probe: spec.runtime.podspec.hostIPC reaches beyond"), "{report}");

    let values = |run: &str| json!({"router": {"replicas": 1}, "executor": {"podAnnotations": {"run": run}}});
    let is_logged = |words: &str| {
        let logs = glob::glob(cluster.file("logs/*/*/executor*.log").to_str().unwrap()).unwrap().flatten();
        let logs: String = logs.flat_map(fs::read_to_string).collect();
        logs.lines().any(|line| [words, "podspec.hostIPC", "pods.unsafeSpecs"].iter().all(|it| line.contains(it)))
    };
    let tapline = cluster.install(values("first")).await;
    assert_eq!(tapline.call(&function).await.status, 500);
    assert_eq!(cluster.api.pods("default", "").await, []);
    assert!(is_logged("refused") && !is_logged("reaches beyond"));

    // The Secret as an earlier version left it.
    let secret = format!("/api/v1/namespaces/{SYSTEM}/secrets/tapline-loader");
    cluster.api.patch(&secret, json!({"metadata": {"annotations": null}})).await;
    let tapline = cluster.install(values("second")).await;
    until("the function to run", async || tapline.call(&function).await.status == 200).await;
    assert_eq!(cluster.api.until_ready_pods("default", "functionName=f", 1).await[0].0["spec"]["hostIPC"], true);
    assert!(is_logged("environment default/probe reaches beyond"));
}
