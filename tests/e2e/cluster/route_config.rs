//! A trigger's `routeConfig`, against the Gateway API's own definitions.

use std::env;

use serde_json::{Value, json};

use super::harness::{DEFINITIONS, RELEASE, SYSTEM, TestCluster, condition, path_of};
use crate::harness::{Function, Trigger};

const HTTP_ROUTES: &str = "/apis/gateway.networking.k8s.io/v1/namespaces/tapline-system/httproutes";
const INGRESSES: &str = "/apis/networking.k8s.io/v1/namespaces/tapline-system/ingresses";

async fn install_gateway_api(cluster: &TestCluster) {
    let folder = env::var("TAPLINE_TEST_GATEWAY_CRDS").expect("TAPLINE_TEST_GATEWAY_CRDS, which tests/full sets");
    let file = format!("--filename={folder}/gateway.networking.k8s.io_httproutes.yaml");
    cluster.control_plane.kubectl(&["create", "--validate=false", &file], "").await;
    // `kubectl wait` fails on a new definition, whose conditions are still null.
    let is_established = |definition: &Value| condition(definition, "Established")["status"] == "True";
    cluster.api.until(&format!("{DEFINITIONS}/httproutes.gateway.networking.k8s.io"), "its kind", is_established).await;
}

/// Waits until there are so many, and returns them in the order of their names.
async fn until_count(cluster: &TestCluster, path: &str, count: usize) -> Vec<Value> {
    let has_count = |list: &Value| list["items"].as_array().unwrap().len() == count;
    cluster.api.until(path, &format!("{count} items"), has_count).await["items"].as_array().unwrap().clone()
}

async fn until_not_ready(cluster: &TestCluster, trigger: &Value, reason: &str, complaint: &str) {
    let stored = cluster.until_condition(trigger, "Ready", "False", reason).await;
    assert!(stored["status"].to_string().contains(complaint), "{complaint}: {}", stored["status"]);
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane, helm and the Gateway API's CRDs"]
async fn only_a_triggers_own_requests_are_exposed_and_failures_are_reported() {
    let cluster = TestCluster::with_crds().await;
    cluster.api.delete(&format!("{DEFINITIONS}/fissiontenants.fission.io")).await;
    cluster.api.namespace("team", json!({})).await;
    let function = Function::new("f");
    let neighbour = Function::new("f").namespace("team");
    cluster.apply(&function).await;
    cluster.api.apply(&neighbour.function_object()).await;
    let orders = |config| Trigger::url("/orders/{id}", &function).with("routeConfig", config).object("web");
    let config = json!({
        "provider": "gateway",
        "path": "/",
        "hostnames": ["*", "shop.test"],
        "annotations": {"safe/a": "1"},
        "gateway": {"parentRefs": [{"namespace": "edge", "name": "public", "sectionName": "https", "port": 443}]},
    });
    let trigger = cluster.api.apply(&orders(config)).await;
    let default_parent = json!([{"name": "GATEWAY_DEFAULT_PARENTREF", "value": "usual"}]);
    let values = json!({
        "definitions": {"install": false},
        "tenancy": {"mode": "cluster"},
        "ingresses": {"enabled": true},
        "gatewayAPI": {"enabled": true, "parents": ["edge/*"], "annotations": ["safe/*"]},
        "router": {"replicas": 1},
        "executor": {"extraEnv": default_parent},
    });

    // The cluster knows neither HTTPRoutes nor FissionTenants.
    let tapline = cluster.install(values).await;
    until_not_ready(&cluster, &trigger, "RouteKindNotInstalled", "HTTPRoute").await;
    install_gateway_api(&cluster).await;
    tapline.call(&function).await.ok();

    let route = until_count(&cluster, HTTP_ROUTES, 1).await.remove(0);
    let by_template =
        |method| json!({"method": method, "path": {"type": "RegularExpression", "value": "^/orders/[^/]+$"}});
    let rule = &route["spec"]["rules"][0];
    assert_eq!(rule["matches"], json!([by_template("GET"), by_template("POST")]));
    assert_eq!(rule["backendRefs"][0]["name"], format!("{RELEASE}-router"));
    assert_eq!(route["spec"]["hostnames"], json!(["shop.test"]));
    let parent = &route["spec"]["parentRefs"][0];
    let named = json!(["namespace", "name", "sectionName", "port"].map(|field| &parent[field]));
    assert_eq!(named, json!(["edge", "public", "https", 443]));
    cluster.until_condition(&trigger, "Ready", "True", "RouteAdmitted").await;

    // The test stands in for the Gateway's controller.
    let refusal = json!({"type": "Accepted", "status": "False", "reason": "UnsupportedValue", "message": "no regex", "observedGeneration": 1, "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status =
        json!({"parents": [{"parentRef": parent, "controllerName": "a.test/gateway", "conditions": [refusal]}]});
    cluster.api.patch(&format!("{}/status", path_of(&route)), json!({"status": status})).await;
    until_not_ready(&cluster, &trigger, "RouteNotAccepted", "no regex").await;
    let is_update = |call: &Value| call["verb"] == "patch" && call["objectRef"]["resource"] == "httproutes";
    assert!(!cluster.audit().iter().any(is_update), "the API server's defaults are taken for a difference");

    // Another tenant's trigger has the same name, and loses GET and POST on the same path.
    let gateway = json!({"provider": "gateway"});
    let rival = Trigger::url("/orders/{n}", &neighbour).with("methods", json!(["GET", "PUT"]));
    cluster.api.apply(&rival.with("routeConfig", gateway.clone()).object("web")).await;
    let both = until_count(&cluster, HTTP_ROUTES, 2).await;
    assert_eq!(both[0]["spec"], route["spec"]);
    assert_eq!(both[1]["spec"]["rules"][0]["matches"], json!([by_template("PUT")]));
    assert_eq!(both[1]["spec"]["parentRefs"][0]["name"], "usual");

    let cafe = Trigger::prefix("/café", &function).with("host", "Shop.test:8080").with("methods", json!(["GET"]));
    let cafe = cafe.with("corsConfig", json!({"allowOrigins": ["*"]})).with("routeConfig", gateway.clone());
    cluster.api.apply(&cafe.object("web")).await;
    let updated = cluster.api.until(&path_of(&route), "an update", |it| it["metadata"]["generation"] == 2).await;
    let by_prefix = |method| json!({"method": method, "path": {"type": "PathPrefix", "value": "/caf%C3%A9"}});
    assert_eq!(updated["spec"]["rules"][0]["matches"], json!([by_prefix("GET"), by_prefix("OPTIONS")]));
    assert_eq!(updated["spec"]["hostnames"], json!(["shop.test"]));
    assert!(updated["metadata"]["annotations"]["safe/a"].is_null());

    let parents = |parents| json!({"provider": "gateway", "gateway": {"parentRefs": parents}});
    let mut refused = Vec::new();
    for (path, config, complaint) in [
        ("/a", parents(json!([{"name": "private"}])), format!("may not name the Gateway {SYSTEM}/private")),
        ("/b", parents(json!([{"name": "usual"}, {"name": "usual"}])), "sectionName must be unique".into()),
        ("/c", json!({"provider": "gateway", "annotations": {"snippet": "x"}}), "may not have".into()),
        ("/d", json!({"provider": "gateway", "path": "/orders"}), "matches no request".into()),
        ("/e", json!({"provider": "ingress", "tls": "tapline-admin-tls"}), "tls may not be".into()),
        ("/f", json!({"provider": "mesh"}), "must be ingress or gateway".into()),
        ("/{any}/{thing}", gateway.clone(), "may cover /fission-function/".into()),
    ] {
        let trigger = Trigger::url(path, &function).with("routeConfig", config);
        refused.push((cluster.api.apply(&trigger.object(&format!("refused-{}", refused.len()))).await, complaint));
    }
    let config = json!({"provider": "ingress", "hostnames": ["a.test", "b.test"], "tls": "cert"});
    cluster.api.apply(&Trigger::url("/orders", &function).with("routeConfig", config).object("web")).await;
    for (trigger, complaint) in &refused {
        until_not_ready(&cluster, trigger, "InvalidRouteConfig", complaint).await;
    }
    assert_eq!(until_count(&cluster, HTTP_ROUTES, 1).await[0]["metadata"]["name"], both[1]["metadata"]["name"]);
    let backend = json!({"service": {"name": "tapline-router", "port": {"number": 80}}});
    let http = json!({"paths": [{"path": "/orders", "pathType": "Exact", "backend": backend}]});
    let rules = json!([{"host": "a.test", "http": http}, {"host": "b.test", "http": http}]);
    let tls = json!([{"hosts": ["a.test", "b.test"], "secretName": "cert"}]);
    assert_eq!(until_count(&cluster, INGRESSES, 1).await[0]["spec"], json!({"rules": rules, "tls": tls}));

    // An HTTPRoute without the installation's labels is somebody else's, even if it has the name of ours.
    let metadata = json!({"namespace": SYSTEM, "name": route["metadata"]["name"]});
    let foreign = json!({"apiVersion": route["apiVersion"], "kind": "HTTPRoute", "metadata": metadata, "spec": {}});
    let foreign = cluster.api.apply(&foreign).await;
    cluster.api.apply(&orders(gateway)).await;
    until_not_ready(&cluster, &trigger, "RouteWriteFailed", "already exists").await;
    until_count(&cluster, INGRESSES, 0).await;
    assert_eq!(cluster.api.get(&path_of(&foreign)).await, foreign);
    cluster.api.delete(&path_of(&foreign)).await;
    cluster.until_condition(&trigger, "Ready", "True", "RouteAdmitted").await;

    let report = cluster.tapline(&format!("cleanup --own-namespace {SYSTEM} --namespace team --dry-run")).await;
    assert!(report.mentions("is still running"), "{report}");
    assert_eq!(report.stdout.matches("would remove HTTPRoute").count(), 1, "{report}");
    cluster.assert_nothing_was_forbidden();
}
