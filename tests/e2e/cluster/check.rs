//! `tapline check --cluster`, and the executor's warnings of the same fields.

use serde_json::{Value, json};

use super::harness::{DEFINITIONS, TestCluster, path_of};
use crate::harness::{Function, Process, Trigger, tapline};

fn component(name: &str, variables: Value) -> Value {
    let variables = variables.as_object().unwrap().iter().map(|(name, value)| json!({"name": name, "value": value}));
    let container = json!({"name": name, "image": "pause", "env": Vec::from_iter(variables)});
    let template = json!({"metadata": {"labels": {"svc": name}}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": {"svc": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "fission", "name": name}, "spec": spec})
}

/// Defines a kind of Fission's that may have any fields.
async fn define(cluster: &TestCluster, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.fission.io")},
        "spec": {
            "group": "fission.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.api.apply(&definition).await;
    let is_served = |groups: &Value| groups["resources"].as_array().unwrap().iter().any(|it| it["kind"] == kind);
    cluster.api.until("/apis/fission.io/v1", kind, is_served).await;
}

async fn versions(cluster: &TestCluster) -> String {
    let kinds = "functions,environments,packages,httptriggers,secrets";
    cluster
        .control_plane
        .kubectl(&["get", kinds, "-A", "-o", "jsonpath={.items[*].metadata.resourceVersion}"], "")
        .await
}

/// The fields of v1.27 need its definitions or the chart's, which keep any field.
async fn has_v1_27_fields(cluster: &TestCluster) -> bool {
    let definition = cluster.api.get(&format!("{DEFINITIONS}/packages.fission.io")).await;
    let deployment = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/deployment/properties";
    definition.pointer(deployment).is_none_or(|fields| fields["oci"].is_object())
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn it_lists_what_would_differ_and_changes_nothing() {
    let cluster = TestCluster::start_with(&["--no-node"]).await;
    for namespace in ["fission", "late"] {
        cluster.api.namespace(namespace, json!({})).await;
    }
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "default", "name": "db"}});
    cluster.api.apply(&secret).await;
    let sound = Function::new("sound").with("secrets", json!([{"namespace": "default", "name": "db"}]));
    cluster.apply(&sound).await;
    // Each is the default of some version of Fission's chart.
    let usual = json!({
        "FISSION_RESOURCE_NAMESPACES": "default",
        "ENABLE_ISTIO": "false",
        "KUBE_CLIENT_QPS": "200",
        "ENABLE_FUNCTION_SERVICES": "true",
        "ADOPT_EXISTING_RESOURCES": "true",
        "ROUTER_ROUND_TRIP_MAX_IDLE_CONNS_PER_HOST": "256",
    });
    cluster.api.apply(&component("executor", usual.clone())).await;
    cluster.api.apply(&component("storagesvc", usual)).await;
    let report = cluster.tapline("check --cluster").await;
    assert_eq!((report.code, &*report.stdout), (Some(0), "1 function, 1 trigger, 0 errors, 0 warnings\n"), "{report}");

    let unusual = json!({"ENABLE_ISTIO": "true", "POD_READY_TIMEOUT": "9s", "JWT_SIGNING_KEY": "hunter2"});
    cluster.api.apply(&component("executor", unusual)).await;
    let newer = json!({"FISSION_TENANCY_MODE": "cluster", "GATEWAY_API_ENABLED": "true"});
    cluster.api.apply(&component("router", newer)).await;
    for kind in ["Workflow", "WorkflowRun", "MessageQueueTrigger"] {
        define(&cluster, kind).await;
        let metadata = json!({"namespace": "late", "name": "other"});
        let spec = json!({"messageQueueType": "statestore"});
        cluster
            .api
            .apply(&json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": metadata, "spec": spec}))
            .await;
    }
    let borrower = Function::new("borrower").namespace("late");
    let stored = cluster.apply(&borrower).await;
    cluster.api.patch(&path_of(&stored), json!({"spec": {"environment": {"namespace": "default"}}})).await;
    let shared = json!({"allowedFunctionsPerContainer": "infinite", "runtime": {"podspec": {"containers": [], "dnsConfig": {}}}});
    cluster.api.patch(&path_of(&borrower.environment_object()), json!({"spec": shared})).await;
    for (name, trigger) in [
        ("wide", Trigger::prefix("/default", &sound)),
        ("anything", Trigger::url("/{page}", &sound)),
        ("unbalanced", Trigger::url("/a/{b", &sound)),
        ("orphan", Trigger::url("/o/p", &Function::new("absent"))),
    ] {
        cluster.api.apply(&trigger.object(name)).await;
    }
    let mut expected = vec![
        "error: Deployment fission/executor: ENABLE_ISTIO is not supported",
        "warning: Deployment fission/executor: POD_READY_TIMEOUT has no effect",
        "warning: Deployment fission/executor: JWT_SIGNING_KEY is not carried over",
        "warning: Deployment fission/router: FISSION_TENANCY_MODE is not carried over",
        "warning: Deployment fission/router: GATEWAY_API_ENABLED is not carried over",
        "warning: Workflow late/other: Tapline runs no workflows",
        "warning: WorkflowRun late/other: Tapline runs no workflows",
        "warning: MessageQueueTrigger late/other: spec.messageQueueType is statestore",
        "warning: Namespace late: is not watched by Fission's storagesvc; the archive pruner",
        "error: Function late/borrower: Environment default/probe is in another namespace",
        "warning: Environment late/probe: spec.allowedFunctionsPerContainer is served as single",
        "warning: Environment late/probe: spec.runtime.podspec.dnsConfig takes effect",
        "warning: HTTPTrigger default/wide: can match the same requests as HTTPTrigger default/",
        "warning: HTTPTrigger default/anything: gets no request for /router-healthz",
        "error: HTTPTrigger default/unbalanced: spec.relativeurl is no valid path",
        "error: HTTPTrigger default/orphan: is not served",
    ];
    if has_v1_27_fields(&cluster).await {
        let image = Function::new("image");
        cluster.apply(&image).await;
        let deployment = json!({"type": "oci", "literal": null, "oci": {"image": "example.com/Code:1"}});
        cluster.api.patch(&path_of(&image.package_object()), json!({"spec": {"deployment": deployment}})).await;
        let gateway = json!({"provider": "gateway", "gateway": {"parentRefs": [{"name": "edge"}]}});
        cluster.api.apply(&Trigger::url("/g/w", &sound).with("routeConfig", gateway).object("gateway")).await;
        expected.push("Package default/image: spec.deployment.oci.image is no valid name");
        let astray = json!({"provider": "ingress", "path": "/elsewhere"});
        cluster.api.apply(&Trigger::url("/i/n", &sound).with("routeConfig", astray).object("astray")).await;
        let metadata = json!({"name": "moved"});
        let spec = json!({"namespace": "late", "functionNamespace": "a", "builderNamespace": "b"});
        let tenant =
            json!({"apiVersion": "fission.io/v1", "kind": "FissionTenant", "metadata": metadata, "spec": spec});
        cluster.api.apply(&tenant).await;
        let report = cluster.tapline("check --cluster --tenancy dynamic").await;
        assert!(report.mentions("late/borrower") && !report.mentions("default/orphan"), "{report}");
        cluster.api.delete(&path_of(&tenant)).await;
        for field in ["functionNamespace", "builderNamespace"] {
            assert!(report.mentions(&format!("FissionTenant moved: spec.{field} is ignored")), "{report}");
        }
        expected.extend([
            "warning: HTTPTrigger default/gateway: spec.routeConfig asks for an HTTPRoute, but the cluster lacks",
            "warning: HTTPTrigger default/gateway: spec.routeConfig exposes only this trigger",
            "error: HTTPTrigger default/astray: spec.routeConfig.path matches no request",
        ]);
    }

    let before = versions(&cluster).await;
    let report = cluster.tapline("check --cluster").await;
    for line in expected {
        assert!(report.stdout.contains(line), "expected {line:?}: {report}");
    }
    assert!(
        report.code == Some(1) && !report.mentions("hunter2") && !report.mentions("Function default/sound"),
        "{report}"
    );
    assert_eq!(versions(&cluster).await, before);
    let report = cluster.tapline("check --cluster --namespaces default").await;
    assert!(report.mentions("default/orphan") && !report.mentions("late/"), "{report}");
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn the_executor_warns_of_an_ignored_field_once() {
    let cluster = TestCluster::start_with(&["--no-node"]).await;
    let sized = |name| Function::new(name).with("resources.limits.cpu", "1");
    cluster.apply(&sized("early")).await;
    let mut executor = tapline();
    executor.args(["executor", "--grpc=0", "--metrics=0"]).env("KUBECONFIG", &cluster.control_plane.kubeconfig);
    let mut executor =
        Process::spawn(executor.env("FISSION_TENANCY_MODE", "Cluster").env("GATEWAY_API_ENABLED", "true"));
    executor.until_logged("the namespace default is selected").await;
    executor.until_logged("there are no HTTPRoute objects").await;
    let warning = "Function default/early: spec.resources is ignored";
    executor.until_logged(warning).await;
    cluster.apply(&sized("early").with("concurrency", 7)).await;
    cluster.apply(&sized("late")).await;
    executor.until_logged("Function default/late: spec.resources is ignored").await;
    assert_eq!(executor.log().matches(warning).count(), 1, "{}", executor.log());
}
