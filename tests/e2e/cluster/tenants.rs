//! FissionTenants and Fission's label select namespaces, with no controller of Fission's.

use serde_json::{Value, json};

use super::harness::{Load, SYSTEM, TestCluster, path_of};
use crate::harness::Function;

const TENANTS: &str = "/apis/fission.io/v1/fissiontenants";

fn tenant(name: &str, namespace: &str, finalizers: &[&str]) -> Value {
    let metadata = json!({"name": name, "finalizers": finalizers});
    json!({"apiVersion": "fission.io/v1", "kind": "FissionTenant", "metadata": metadata, "spec": {"namespace": namespace}})
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn tenants_come_and_go_under_traffic() {
    let cluster = TestCluster::with_crds().await;
    let [listed, acme, labelled] = ["default", "acme", "labelled"].map(|name| Function::new("f").namespace(name));
    let finalizer = ["fission.io/tenant-cleanup"];
    cluster.api.delete(&path_of(&cluster.api.apply(&tenant("deleted", "labelled", &finalizer)).await)).await;
    let fissions = cluster.api.apply(&tenant("fissions", "elsewhere", &finalizer)).await;
    let early = cluster.api.apply(&tenant("early", "acme", &[])).await;
    cluster.api.namespace("labelled", json!({})).await;
    cluster.apply(&listed).await;
    cluster.apply(&labelled).await;
    let values =
        json!({"tenancy": {"mode": "dynamic"}, "namespaces": {"list": ["default"]}, "router": {"replicas": 1}});
    let tapline = cluster.install(values).await;
    let mut load = Load::start(&[tapline.service], &listed.path());
    cluster.until_condition(&early, "Ready", "False", "NamespaceNotFound").await;
    assert_eq!(tapline.call(&labelled).await.status, 404);
    assert_eq!(cluster.api.pods("labelled", "").await, []);

    cluster.api.namespace("labelled", json!({"fission.io/enabled": "true"})).await;
    cluster.api.namespace("acme", json!({})).await;
    tapline.deploy(&acme).await;
    let pod = tapline.call(&acme).await.seen().pod;
    tapline.call(&labelled).await.ok();
    cluster.until_condition(&early, "Ready", "True", "Onboarded").await;

    // The namespace stays while it has any tenant.
    let second = cluster.api.apply(&tenant("second", "acme", &[])).await;
    cluster.api.delete(&path_of(&early)).await;
    cluster.until_condition(&second, "Ready", "True", "Onboarded").await;
    assert_eq!(tapline.call(&acme).await.seen().pod, pod);

    let held = cluster.hold_requests(&[tapline.service], &acme, "offboarding").await;
    cluster.api.delete(&path_of(&second)).await;
    tapline.until_routed(&acme, false).await;
    load.advance(5).await;
    cluster.finish_requests(held, "offboarding").await;
    cluster.api.until_ready_pods("acme", "", 0).await;
    let report = cluster.tapline(&format!("cleanup --own-namespace {SYSTEM} --namespace acme")).await;
    assert_eq!(report.code, Some(0), "{report}");

    cluster.api.apply(&tenant("second", "acme", &[])).await;
    tapline.until_routed(&acme, true).await;
    tapline.call(&acme).await.ok();
    cluster.api.until(TENANTS, "two tenants left", |list| list["items"].as_array().unwrap().len() == 2).await;
    assert_eq!(cluster.api.get(&path_of(&fissions)).await, fissions);
    load.stop().await;
    assert_eq!(cluster.api.pods("default", "functionName=f").await.len(), 1);
    cluster.assert_nothing_was_forbidden();
}
