//! The executor keeps Ingresses and status conditions up to date, and removes Fission's finalizer.

use serde_json::{Value, json};

use super::harness::{DEFINITIONS, Pod, SYSTEM, TestCluster, path_of};
use crate::harness::{Function, Trigger, until};

const FINALIZER: &str = "fission.io/function-cleanup";

fn ingresses() -> String {
    format!("/apis/networking.k8s.io/v1/namespaces/{SYSTEM}/ingresses")
}

fn exposed(function: &Function, config: Value) -> Value {
    let trigger = Trigger::url(&format!("/{}", function.namespace), function);
    trigger.with("createingress", true).with("ingressconfig", config).object("web")
}

/// Waits until those made for triggers are these many, and returns them in the order of their names.
async fn until_ingresses(cluster: &TestCluster, count: usize) -> Vec<Value> {
    let path = format!("{}?labelSelector=tapline.io/instance", ingresses());
    let list = cluster.api.until(&path, "the expected items", |list| list["items"].as_array().unwrap().len() == count);
    list.await["items"].as_array().unwrap().clone()
}

/// Whether the CRDs have a status. Those of Fission v1.22 do not.
async fn has_conditions(cluster: &TestCluster) -> bool {
    let definition = cluster.api.get(&format!("{DEFINITIONS}/functions.fission.io")).await;
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"].is_object()
}

fn status_writes(cluster: &TestCluster, resource: &str) -> usize {
    let is_one =
        |call: &&Value| call["objectRef"]["resource"] == resource && call["objectRef"]["subresource"] == "status";
    cluster.audit().iter().filter(is_one).filter(|call| call["responseStatus"]["code"] == 200).count()
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn ingresses_follow_their_triggers() {
    let cluster = TestCluster::with_crds().await;
    cluster.api.namespace("team", json!({})).await;
    let first = Function::new("f");
    let second = Function::new("f").namespace("team");
    let config = json!({"host": "a.test", "path": "/a", "tls": "a-cert", "annotations": {"kept": "1", "dropped": "2"}});
    cluster.api.apply(&exposed(&first, config)).await;
    let mut also_gateway = exposed(&second, json!({"host": "*", "path": "/b"}));
    // That provider is off, so the older field counts.
    also_gateway["spec"]["routeConfig"] = json!({"provider": "gateway", "gateway": {"parentRefs": [{"name": "a"}]}});
    cluster.api.apply(&also_gateway).await;
    let tapline = cluster.install(json!({"ingresses": {"enabled": true}, "router": {"replicas": 1}})).await;
    let made = until_ingresses(&cluster, 2).await;
    let backend = json!({"service": {"name": "tapline-router", "port": {"number": 80}}});
    let http = |path| json!({"paths": [{"path": path, "pathType": "ImplementationSpecific", "backend": backend}]});
    let tls = json!([{"hosts": ["a.test"], "secretName": "a-cert"}]);
    assert_eq!(made[0]["spec"], json!({"rules": [{"host": "a.test", "http": http("/a")}], "tls": tls}));
    assert_eq!(made[1]["spec"], json!({"rules": [{"http": http("/b")}]}));

    let path = format!("{}/{}", ingresses(), made[0]["metadata"]["name"].as_str().unwrap());
    cluster.api.patch(&path, json!({"metadata": {"annotations": {"controllers": "3"}}})).await;
    cluster.api.apply(&exposed(&first, json!({"annotations": {"kept": "1"}}))).await;
    let updated = cluster.api.until(&path, "no TLS", |ingress| ingress["spec"]["tls"].is_null()).await;
    assert_eq!(updated["spec"], json!({"rules": [{"http": http("/default")}]}));
    let annotations = ["kept", "dropped", "controllers"].map(|name| updated["metadata"]["annotations"][name].as_str());
    assert_eq!(annotations, [Some("1"), None, Some("3")]);
    cluster.api.delete(&path).await;
    let remade = until_ingresses(&cluster, 2).await.remove(0);

    tapline.scale("executor", 0).await;
    cluster.api.until_ready_pods(SYSTEM, "app.kubernetes.io/component=executor", 0).await;
    cluster.api.delete(&path_of(&exposed(&second, json!({})))).await;
    tapline.scale("executor", 1).await;
    assert_eq!(until_ingresses(&cluster, 1).await, [remade]);
    cluster.api.apply(&Trigger::url("/default", &first).object("web")).await;
    until_ingresses(&cluster, 0).await;
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn an_ingress_that_is_refused_is_reported_and_retried() {
    let cluster = TestCluster::with_crds().await;
    let function = Function::new("f");
    cluster.apply(&function).await;
    let trigger = cluster.api.apply(&exposed(&function, json!({}))).await;
    cluster
        .install(json!({"ingresses": {"enabled": true, "annotations": ["safe/*"]}, "router": {"replicas": 1}}))
        .await;
    let name = until_ingresses(&cluster, 1).await[0]["metadata"]["name"].as_str().unwrap().to_owned();
    let path = format!("{}/{name}", ingresses());

    // Without the label it is somebody else's, in the way of ours.
    let foreign = cluster.api.patch(&path, json!({"metadata": {"labels": {"tapline.io/instance": null}}})).await;
    let is_refused =
        |call: &&Value| call["objectRef"]["resource"] == "ingresses" && call["responseStatus"]["code"] == 409;
    until("a second attempt", async || cluster.audit().iter().filter(is_refused).count() >= 2).await;
    assert_eq!(cluster.api.get(&path).await, foreign);
    cluster.api.delete(&path).await;

    for config in [json!({"tls": "tapline-admin-tls"}), json!({"annotations": {"snippet": "x"}})] {
        cluster.api.apply(&exposed(&function, json!({"annotations": {"safe/a": "1"}}))).await;
        until_ingresses(&cluster, 1).await;
        cluster.api.apply(&exposed(&function, config)).await;
        until_ingresses(&cluster, 0).await;
    }
    if has_conditions(&cluster).await {
        cluster.until_condition(&trigger, "Ready", "False", "InvalidIngressConfig").await;
        cluster.api.apply(&exposed(&function, json!({"host": "a.test", "path": "/a//b", "tls": "Not_A_Name"}))).await;
        cluster.until_condition(&trigger, "Ready", "False", "InvalidIngressConfig").await;
        cluster.until_condition(&trigger, "RouteAdmitted", "True", "RouteAdmitted").await;
    }
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn conditions_are_written_once_for_each_change() {
    let cluster = TestCluster::with_crds().await;
    let function = Function::new("f");
    let late = Function::new("late");
    let stored = cluster.apply(&function).await;
    let older = cluster.api.apply(&Trigger::url("/x/{id}", &function).object("a")).await;
    let newer = cluster.api.apply(&Trigger::url("/x/{name}", &function).object("b")).await;
    let orphan = cluster.api.apply(&Trigger::url("/late", &late).object("orphan")).await;
    let tapline = cluster.install(json!({"ingresses": {"enabled": true}, "router": {"replicas": 1}})).await;
    let pod = tapline.call(&function).await.seen().pod;
    if !has_conditions(&cluster).await {
        until("a first attempt", async || status_writes(&cluster, "functions") > 0).await;
        // Make the executor reconcile twice more. It must not try to write a status again.
        let trigger = cluster.api.apply(&exposed(&function, json!({}))).await;
        until_ingresses(&cluster, 1).await;
        cluster.api.delete(&path_of(&trigger)).await;
        until_ingresses(&cluster, 0).await;
        assert_eq!((status_writes(&cluster, "functions"), status_writes(&cluster, "httptriggers")), (1, 1));
        return;
    }
    cluster.until_condition(&stored, "Ready", "True", "Available").await;
    cluster.until_condition(&older, "Ready", "True", "RouteAdmitted").await;
    cluster.until_condition(&newer, "RouteAdmitted", "False", "RouteConflict").await;
    cluster.until_condition(&orphan, "RouteAdmitted", "False", "FunctionNotFound").await;

    // Fission disagrees, and has a condition of its own.
    let theirs = |kind| json!({"type": kind, "status": "False", "reason": "Theirs", "message": "", "observedGeneration": 1, "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status = json!({"status": {"conditions": [theirs("Ready"), theirs("PackageReady")]}});
    let overwritten = cluster.api.patch(&format!("{}/status", path_of(&stored)), status).await;
    let unpackaged = cluster.api.apply(&late.function_object()).await;
    cluster.until_condition(&unpackaged, "Ready", "False", "Unavailable").await;
    cluster.until_condition(&orphan, "Ready", "True", "RouteAdmitted").await;
    cluster.api.delete(&path_of(&older)).await;
    cluster.until_condition(&newer, "RouteAdmitted", "True", "RouteAdmitted").await;
    assert_eq!(cluster.api.get(&path_of(&stored)).await, overwritten);
    assert_eq!((status_writes(&cluster, "functions"), status_writes(&cluster, "httptriggers")), (2, 6));
    assert_eq!(tapline.call(&function).await.seen().pod, pod);

    cluster.api.apply(&function.clone().with("concurrency", 7).function_object()).await;
    let judged = cluster.until_condition(&stored, "Ready", "True", "Available").await;
    assert_eq!(judged["status"]["conditions"][1], theirs("PackageReady"));
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn only_fissions_finalizer_is_removed() {
    let cluster = TestCluster::with_crds().await;
    let mut paths = Vec::new();
    for (name, finalizers) in [("alone", &[FINALIZER][..]), ("both", &[FINALIZER, "a.test/b"]), ("live", &[FINALIZER])]
    {
        let mut function = Function::new(name).function_object();
        function["metadata"]["finalizers"] = json!(finalizers);
        paths.push(path_of(&cluster.api.apply(&function).await));
    }
    cluster.api.delete(&paths[0]).await;
    cluster.install(json!({"namespaces": {"list": ["default"]}, "router": {"replicas": 1}})).await;
    cluster.api.delete(&paths[1]).await;
    let finalizers = |list: &Value| -> Vec<Value> {
        list["items"].as_array().unwrap().iter().map(|function| function["metadata"]["finalizers"].clone()).collect()
    };
    let is_done = |list: &Value| finalizers(list) == [json!(["a.test/b"]), json!([FINALIZER])];
    cluster.api.until("/apis/fission.io/v1/namespaces/default/functions", "two functions left", is_done).await;
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn provisioned_pods_show_in_the_status_and_are_kept_by_the_next_leader() {
    let cluster = TestCluster::start().await;
    let values = json!({"router": {"replicas": 1}, "executor": {"maxProvisionedPods": 2}});
    let tapline = cluster.install(values).await;
    let provisioned = |target: u32| {
        Function::new("f").with("idletimeout", 0).with("provisionedConcurrency", json!({"target": target}))
    };
    let counts = |stored: Value| {
        ["Ready", "Target", "SpecTarget"].map(|it| stored["status"][format!("provisioned{it}")].clone())
    };

    let function = cluster.apply(&provisioned(5)).await;
    assert_eq!(
        counts(cluster.until_condition(&function, "Provisioned", "False", "ProvisionedClamped").await),
        [2, 2, 5]
    );
    let pods = cluster.api.until_ready_pods("default", "functionName=f", 2).await;
    let is_adoptable = |pod: &Pod| pod.0["metadata"]["annotations"]["tapline.io/loaded"].is_string();
    cluster.api.until_pods("default", "functionName=f", "marked as loaded", |pods| pods.iter().all(is_adoptable)).await;
    let leader = tapline.leader_after(None).await;
    cluster.api.delete(&leader.path()).await;
    tapline.leader_after(Some(&leader)).await;
    tapline.call(&provisioned(5)).await.ok();
    assert_eq!(
        (cluster.api.until_ready_pods("default", "functionName=f", 2).await, cluster.probe.pods("f").len()),
        (pods, 2)
    );

    cluster.apply(&provisioned(1)).await;
    assert_eq!(counts(cluster.until_condition(&function, "Provisioned", "True", "ProvisionedSatisfied").await), [1; 3]);
    cluster.apply(&Function::new("f")).await;
    assert_eq!(counts(cluster.until_condition(&function, "Provisioned", "False", "ProvisionedDisabled").await), [0; 3]);
    cluster.api.until_ready_pods("default", "functionName=f", 0).await;
    cluster.assert_nothing_was_forbidden();
}
