//! Ingresses, conditions, Fission's finalizer, and Fission's API through the chart.

use serde_json::{Value, json};

use super::harness::{SYSTEM, Site, path_of};
use crate::harness::{Call, Function, Trigger, until};

const FINALIZER: &str = "fission.io/function-cleanup";

fn ingresses() -> String {
    format!("/apis/networking.k8s.io/v1/namespaces/{SYSTEM}/ingresses")
}

fn exposed(function: &Function, config: Value) -> Value {
    let trigger = Trigger::url(&format!("/{}", function.namespace), function);
    trigger.with("createingress", true).with("ingressconfig", config).object("web")
}

/// Waits until those made for triggers are these many, and returns them in the order of their names.
async fn until_ingresses(site: &Site, count: usize) -> Vec<Value> {
    let path = format!("{}?labelSelector=tapline.io/instance", ingresses());
    let list = site.api.until(&path, "the expected items", |list| list["items"].as_array().unwrap().len() == count);
    list.await["items"].as_array().unwrap().clone()
}

/// False under v1.22's definitions.
async fn has_conditions(site: &Site) -> bool {
    let definition = site.api.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/functions.fission.io").await;
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"].is_object()
}

async fn until_condition(site: &Site, object: &Value, kind: &str, status: &str, reason: &str) -> Value {
    let holds = |stored: &Value| {
        stored["status"]["conditions"].as_array().into_iter().flatten().any(|it| {
            (it["type"] == kind && it["status"] == status && it["reason"] == reason)
                && it["observedGeneration"] == stored["metadata"]["generation"]
        })
    };
    site.api.until(&path_of(object), &format!("{kind} {status} for {reason}"), holds).await
}

fn status_writes(site: &Site, resource: &str) -> usize {
    let is_one =
        |call: &&Value| call["objectRef"]["resource"] == resource && call["objectRef"]["subresource"] == "status";
    site.audit().iter().filter(is_one).filter(|call| call["responseStatus"]["code"] == 200).count()
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn ingresses_follow_their_triggers() {
    let site = Site::with_crds().await;
    site.api.namespace("team", json!({})).await;
    let first = Function::new("f");
    let second = Function::new("f").namespace("team");
    let config = json!({"host": "a.test", "path": "/a", "tls": "a-cert", "annotations": {"kept": "1", "dropped": "2"}});
    site.api.apply(&exposed(&first, config)).await;
    site.api.apply(&exposed(&second, json!({"host": "*", "path": "/b"}))).await;
    let tapline = site.install(json!({"ingresses": {"enabled": true}, "router": {"replicas": 1}})).await;
    let made = until_ingresses(&site, 2).await;
    let backend = json!({"service": {"name": "tapline-router", "port": {"number": 80}}});
    let http = |path| json!({"paths": [{"path": path, "pathType": "ImplementationSpecific", "backend": backend}]});
    let tls = json!([{"hosts": ["a.test"], "secretName": "a-cert"}]);
    assert_eq!(made[0]["spec"], json!({"rules": [{"host": "a.test", "http": http("/a")}], "tls": tls}));
    assert_eq!(made[1]["spec"], json!({"rules": [{"http": http("/b")}]}));

    let path = format!("{}/{}", ingresses(), made[0]["metadata"]["name"].as_str().unwrap());
    site.api.patch(&path, json!({"metadata": {"annotations": {"controllers": "3"}}})).await;
    site.api.apply(&exposed(&first, json!({"annotations": {"kept": "1"}}))).await;
    let updated = site.api.until(&path, "no TLS", |ingress| ingress["spec"]["tls"].is_null()).await;
    assert_eq!(updated["spec"], json!({"rules": [{"http": http("/default")}]}));
    let annotations = ["kept", "dropped", "controllers"].map(|name| updated["metadata"]["annotations"][name].as_str());
    assert_eq!(annotations, [Some("1"), None, Some("3")]);
    site.api.delete(&path).await;
    let remade = until_ingresses(&site, 2).await.remove(0);

    tapline.scale("executor", 0).await;
    site.api.settled(SYSTEM, "app.kubernetes.io/component=executor", 0).await;
    site.api.delete(&path_of(&exposed(&second, json!({})))).await;
    tapline.scale("executor", 1).await;
    assert_eq!(until_ingresses(&site, 1).await, [remade]);
    site.api.apply(&Trigger::url("/default", &first).object("web")).await;
    until_ingresses(&site, 0).await;
    site.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn an_ingress_that_is_refused_is_reported_and_retried() {
    let site = Site::with_crds().await;
    let function = Function::new("f");
    site.apply(&function).await;
    let trigger = site.api.apply(&exposed(&function, json!({}))).await;
    site.install(json!({"ingresses": {"enabled": true, "annotations": ["safe/*"]}, "router": {"replicas": 1}})).await;
    let name = until_ingresses(&site, 1).await[0]["metadata"]["name"].as_str().unwrap().to_owned();
    let path = format!("{}/{name}", ingresses());

    // Without the label it is somebody else's, in the way of ours.
    let foreign = site.api.patch(&path, json!({"metadata": {"labels": {"tapline.io/instance": null}}})).await;
    let is_refused =
        |call: &&Value| call["objectRef"]["resource"] == "ingresses" && call["responseStatus"]["code"] == 409;
    until("a second attempt", async || site.audit().iter().filter(is_refused).count() >= 2).await;
    assert_eq!(site.api.get(&path).await, foreign);
    site.api.delete(&path).await;

    for config in [json!({"tls": "tapline-admin-tls"}), json!({"annotations": {"snippet": "x"}})] {
        site.api.apply(&exposed(&function, json!({"annotations": {"safe/a": "1"}}))).await;
        until_ingresses(&site, 1).await;
        site.api.apply(&exposed(&function, config)).await;
        until_ingresses(&site, 0).await;
    }
    if has_conditions(&site).await {
        until_condition(&site, &trigger, "Ready", "False", "InvalidIngressConfig").await;
        site.api.apply(&exposed(&function, json!({"host": "a.test", "path": "/a//b", "tls": "Not_A_Name"}))).await;
        until_condition(&site, &trigger, "Ready", "False", "InvalidIngressConfig").await;
        until_condition(&site, &trigger, "RouteAdmitted", "True", "RouteAdmitted").await;
    }
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn conditions_are_written_once_for_each_change() {
    let site = Site::with_crds().await;
    let function = Function::new("f");
    let late = Function::new("late");
    let stored = site.apply(&function).await;
    let older = site.api.apply(&Trigger::url("/x/{id}", &function).object("a")).await;
    let newer = site.api.apply(&Trigger::url("/x/{name}", &function).object("b")).await;
    let orphan = site.api.apply(&Trigger::url("/late", &late).object("orphan")).await;
    let tapline = site.install(json!({"ingresses": {"enabled": true}, "router": {"replicas": 1}})).await;
    let pod = tapline.call(&function).await.seen().pod;
    if !has_conditions(&site).await {
        until("a first attempt", async || status_writes(&site, "functions") > 0).await;
        // Two later rounds.
        let trigger = site.api.apply(&exposed(&function, json!({}))).await;
        until_ingresses(&site, 1).await;
        site.api.delete(&path_of(&trigger)).await;
        until_ingresses(&site, 0).await;
        assert_eq!((status_writes(&site, "functions"), status_writes(&site, "httptriggers")), (1, 1));
        return;
    }
    until_condition(&site, &stored, "Ready", "True", "Available").await;
    until_condition(&site, &older, "Ready", "True", "RouteAdmitted").await;
    until_condition(&site, &newer, "RouteAdmitted", "False", "RouteConflict").await;
    until_condition(&site, &orphan, "RouteAdmitted", "False", "FunctionNotFound").await;

    // Fission disagrees, and has a condition of its own.
    let theirs = |kind| json!({"type": kind, "status": "False", "reason": "Theirs", "message": "", "observedGeneration": 1, "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status = json!({"status": {"conditions": [theirs("Ready"), theirs("PackageReady")]}});
    let overwritten = site.api.patch(&format!("{}/status", path_of(&stored)), status).await;
    let unpackaged = site.api.apply(&late.function_object()).await;
    until_condition(&site, &unpackaged, "Ready", "False", "Unavailable").await;
    until_condition(&site, &orphan, "Ready", "True", "RouteAdmitted").await;
    site.api.delete(&path_of(&older)).await;
    until_condition(&site, &newer, "RouteAdmitted", "True", "RouteAdmitted").await;
    assert_eq!(site.api.get(&path_of(&stored)).await, overwritten);
    assert_eq!((status_writes(&site, "functions"), status_writes(&site, "httptriggers")), (2, 6));
    assert_eq!(tapline.call(&function).await.seen().pod, pod);

    site.api.apply(&function.clone().with("concurrency", 7).function_object()).await;
    let judged = until_condition(&site, &stored, "Ready", "True", "Available").await;
    assert_eq!(judged["status"]["conditions"][1], theirs("PackageReady"));
    site.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn only_fissions_finalizer_is_removed() {
    let site = Site::with_crds().await;
    let mut paths = Vec::new();
    for (name, finalizers) in [("alone", &[FINALIZER][..]), ("both", &[FINALIZER, "a.test/b"]), ("live", &[FINALIZER])]
    {
        let mut function = Function::new(name).function_object();
        function["metadata"]["finalizers"] = json!(finalizers);
        paths.push(path_of(&site.api.apply(&function).await));
    }
    site.api.delete(&paths[0]).await;
    site.install(json!({"namespaces": {"list": ["default"]}, "router": {"replicas": 1}})).await;
    site.api.delete(&paths[1]).await;
    let finalizers = |list: &Value| -> Vec<Value> {
        list["items"].as_array().unwrap().iter().map(|function| function["metadata"]["finalizers"].clone()).collect()
    };
    let is_done = |list: &Value| finalizers(list) == [json!(["a.test/b"]), json!([FINALIZER])];
    site.api.until("/apis/fission.io/v1/namespaces/default/functions", "two functions left", is_done).await;
    site.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn the_chart_serves_fissions_api() {
    let site = Site::with_crds().await;
    let function = site.apply(&Function::new("f")).await;
    let values = json!({"executor": {"fissionApi": {"enabled": true}}, "namespaces": {"list": ["default"]}, "router": {"replicas": 1}});
    let executor = site.install(values).await.executor().await.address(8888);
    let address = Call::new(executor, "POST", "/v2/getServiceForFunction").body(function.to_string()).await.ok();
    assert_eq!(Call::new(address.parse().unwrap(), "GET", "/").await.seen().function, "f");

    let service = site.api.get(&format!("/api/v1/namespaces/{SYSTEM}/services/tapline-executor")).await;
    assert!(service["spec"]["ports"].as_array().unwrap().iter().any(|port| port["port"] == 8888));
    // Fission's router may reach both the executor and the pod.
    let policies = site.api.list("/apis/networking.k8s.io/v1/networkpolicies").await;
    for (namespace, selector) in [(SYSTEM, "app.kubernetes.io/component=executor"), ("default", "functionName=f")] {
        let labels = site.api.pods(namespace, selector).await[0].0["metadata"]["labels"].clone();
        let admits = |policy: &Value| {
            let selector = &policy["spec"]["podSelector"]["matchLabels"];
            let rules = &policy["spec"]["ingress"];
            let is_for_fission = |rule: &Value| {
                rule["from"][0]["podSelector"]["matchLabels"]["svc"] == "router" && rule["ports"][0]["port"] == 8888
            };
            selector.as_object().unwrap().iter().all(|(name, value)| labels[name] == *value)
                && rules.as_array().unwrap().iter().any(is_for_fission)
        };
        assert!(policies.iter().any(admits), "{labels}");
    }
}
