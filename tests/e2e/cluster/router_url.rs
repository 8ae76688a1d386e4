//! Functions are told the router's URL, and can call one another at it.

use serde_json::{Value, json};

use super::harness::{Pod, TestCluster, path_of};
use crate::harness::{Call, Function, until};

const VARIABLE: &str = "FISSION_ROUTER_URL";
const CALLER: &str = "import os, urllib.request
def main():
    return urllib.request.urlopen(os.environ['FISSION_ROUTER_URL'] + '/default/pooled').read()
";

fn variable(pod: &Pod) -> Option<&Value> {
    let variables = pod.0["spec"]["containers"][0]["env"].as_array()?;
    variables.iter().find(|variable| variable["name"] == VARIABLE).map(|variable| &variable["value"])
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn new_pods_get_the_routers_url_and_running_ones_are_not_replaced_for_it() {
    let cluster = TestCluster::start().await;
    let router = json!({"replicas": 1, "internal": {"enabled": true, "signed": false}});
    let without = json!({"router": router, "pods": {"routerUrl": "none"}});
    let tapline = cluster.install(without).await;
    let strategy = |kind| json!({"ExecutorType": kind, "MinScale": 1, "MaxScale": 1});
    let container = |name, more: &[Value]| {
        let mut variables =
            vec![json!({"name": "PROBE_CODE", "value": json!({"function": name, "version": 1}).to_string()})];
        variables.extend_from_slice(more);
        let container = json!({"name": name, "image": "probe", "ports": [{"containerPort": 3000}], "env": variables});
        let function = Function::new(name).with("InvokeStrategy.ExecutionStrategy", strategy("container"));
        function.with("podspec.containers", json!([container]))
    };
    let pooled = Function::new("pooled");
    let replicated = Function::new("replicated").with("InvokeStrategy.ExecutionStrategy", strategy("newdeploy"));
    let functions = [pooled, replicated, container("image", &[])];
    let call = async |service, function: &Function| Call::new(service, "GET", &TestCluster::url(function)).await;
    for function in &functions {
        tapline.deploy(function).await;
        call(tapline.service, function).await.ok();
    }
    let pods = cluster.api.until_ready_pods("default", "functionName", 3).await;
    assert!(pods.iter().all(|pod| variable(pod).is_none()));

    let tapline = cluster.install(json!({"router": router})).await;
    let caller = Function::new("caller").environment("python").source(CALLER);
    tapline.deploy(&caller).await;
    assert_eq!(call(tapline.service, &caller).await.seen().function, "pooled");
    // The executor writes a whole Deployment again when its scale is edited.
    let url = json!("http://tapline-router.tapline-system:80");
    for function in &functions[1..] {
        let patch = json!({"spec": {"InvokeStrategy": {"ExecutionStrategy": {"MaxScale": 2}}}});
        cluster.api.patch(&path_of(&function.function_object()), patch).await;
    }
    until("the autoscalers to be written", async || {
        let autoscalers = cluster.api.list("/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers").await;
        autoscalers.iter().all(|autoscaler| autoscaler["spec"]["maxReplicas"] == 2)
    })
    .await;
    for deployment in cluster.api.list("/apis/apps/v1/namespaces/default/deployments").await {
        let is_pool = deployment["metadata"]["labels"]["functionName"].is_null();
        assert!(is_pool || !deployment["spec"].to_string().contains(VARIABLE), "{deployment}");
    }
    assert_eq!(cluster.api.until_ready_pods("default", "functionName,functionName!=caller", 3).await, pods);

    let own = container("own", &[json!({"name": VARIABLE, "value": "http://own"})]);
    let updated = functions[1].clone().code("version", 2);
    for (function, expected) in [(own, json!("http://own")), (container("new", &[]), url.clone()), (updated, url)] {
        cluster.apply(&function).await;
        let selector = format!("functionName={}", function.name);
        let has_it = |pods: &[Pod]| pods.iter().any(|pod| variable(pod) == Some(&expected));
        cluster.api.until_pods("default", &selector, "with the variable", has_it).await;
    }
}
