//! Each way to choose namespaces works with the rights that the chart grants for it, and gets no others.

use serde_json::json;

use super::harness::{RELEASE, SYSTEM, TestCluster};
use crate::harness::Function;

/// An empty namespace stands for the whole cluster.
async fn may(cluster: &TestCluster, component: &str, verb: &str, resource: &str, namespace: &str) -> bool {
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "user": format!("system:serviceaccount:{SYSTEM}:{RELEASE}-{component}"),
        "resourceAttributes": {"verb": verb, "resource": resource, "namespace": namespace},
    }});
    let arguments = ["create", "--validate=false", "--filename=-", "--output=jsonpath={.status.allowed}"];
    cluster.control_plane.kubectl(&arguments, &review.to_string()).await.parse().unwrap()
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn all_namespaces_are_served_as_they_come_and_go() {
    let cluster = TestCluster::with_crds().await;
    let older = Function::new("f");
    let newer = Function::new("f").namespace("newer");
    cluster.apply(&older).await;
    let tapline = cluster.install(json!({})).await;
    tapline.call(&older).await.ok();
    cluster.api.namespace("newer", json!({})).await;
    tapline.deploy(&newer).await;
    tapline.call(&newer).await.ok();

    let pods = [cluster.api.pods("newer", "").await, tapline.pods("router").await].concat();
    for pod in pods {
        assert!(!pod.0["spec"]["volumes"].to_string().contains("serviceAccountToken"), "{pod:?} has a token");
    }
    assert!(may(&cluster, "executor", "list", "secrets", "").await);
    assert!(!may(&cluster, "executor", "list", "namespaces", "").await);
    assert!(!may(&cluster, "router", "list", "pods", SYSTEM).await);

    cluster.api.delete("/api/v1/namespaces/newer").await;
    // The namespace controller deletes pods first. If some are left when it looks again, it waits half their grace
    // period before it deletes anything else, unless the namespace changes.
    cluster.api.until_ready_pods("newer", "", 0).await;
    cluster.api.namespace("newer", json!({"pods": "gone"})).await;
    tapline.until_routed(&newer, false).await;
    tapline.call(&older).await.ok();
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_selector_serves_a_namespace_while_it_has_the_label() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({"namespaces": {"selector": "tapline=enabled"}})).await;
    let [early, late] = ["early", "late"].map(|namespace| Function::new("f").namespace(namespace));
    cluster.api.namespace("late", json!({})).await;
    cluster.apply(&late).await;
    cluster.api.namespace("early", json!({"tapline": "enabled"})).await;
    tapline.deploy(&early).await;
    tapline.call(&early).await.ok();
    assert_eq!(tapline.call(&late).await.status, 404);
    assert_eq!(cluster.api.pods("late", "").await, []);

    cluster.api.namespace("late", json!({"tapline": "enabled"})).await;
    tapline.until_routed(&late, true).await;
    tapline.call(&late).await.ok();

    cluster.api.namespace("early", json!({"tapline": "disabled"})).await;
    tapline.until_routed(&early, false).await;
    cluster.api.until_ready_pods("early", "", 0).await;
    tapline.call(&late).await.ok();
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_list_is_served_with_no_right_outside_it() {
    let cluster = TestCluster::with_crds().await;
    for namespace in ["listed", "unlisted", "workloads"] {
        cluster.api.namespace(namespace, json!({})).await;
    }
    let [moved, listed, unlisted] = ["default", "listed", "unlisted"].map(|name| Function::new("f").namespace(name));
    cluster.apply(&unlisted).await;
    let namespaces = json!({"list": ["default", "listed"], "functionNamespace": "workloads"});
    let tapline = cluster.install(json!({"namespaces": namespaces})).await;
    for (function, pods_in) in [(&moved, "workloads"), (&listed, "listed")] {
        tapline.deploy(function).await;
        tapline.call(function).await.ok();
        cluster.api.until_ready_pods(pods_in, &format!("functionNamespace={}", function.namespace), 1).await;
    }
    assert_eq!(tapline.call(&unlisted).await.status, 404);
    assert_eq!(cluster.api.pods("default", "").await, []);

    assert!(may(&cluster, "executor", "list", "secrets", "listed").await);
    for (verb, resource, namespace) in [
        ("list", "secrets", ""),
        ("list", "secrets", "unlisted"),
        ("list", "secrets", SYSTEM),
        ("create", "pods", "unlisted"),
        ("create", "pods", "default"),
    ] {
        assert!(!may(&cluster, "executor", verb, resource, namespace).await, "{verb} {resource} in {namespace:?}");
    }
    cluster.assert_nothing_was_forbidden();
}
