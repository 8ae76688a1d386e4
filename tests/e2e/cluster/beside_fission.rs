//! Beside a live Fission, neither touches the other's objects, and Fission's router can use Tapline's executor.

use serde_json::{Value, json};

use super::harness::{SYSTEM, TestCluster, path_of};
use crate::harness::{Call, Function, until};

const FISSIONS: &str = "made-by=fission";
const OURS: &str = "made-by!=fission";

/// A pool and a specialized pod, marked as Fission's pool manager marks them. `made-by` is for the test alone.
fn fission_objects(environment: &Value, function: &Value) -> [Value; 2] {
    let generic = json!({
        "made-by": "fission", "executorType": "poolmgr", "managed": "true",
        "environmentName": "probe", "environmentNamespace": "default", "environmentUid": environment["metadata"]["uid"],
    });
    let mut specialized = generic.clone();
    specialized["managed"] = "false".into();
    specialized["functionName"] = "f".into();
    specialized["functionNamespace"] = "default".into();
    specialized["functionUid"] = function["metadata"]["uid"].clone();
    let metadata = |name: &str, labels: &Value| json!({"namespace": "default", "name": name, "labels": labels, "annotations": {"executorInstanceId": "a1b2c3d4"}});
    let spec = json!({"containers": [{"name": "probe", "image": "probe-env"}, {"name": "fetcher", "image": "pause"}]});
    let pool =
        json!({"selector": {"matchLabels": generic}, "template": {"metadata": {"labels": generic}, "spec": spec}});
    [
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata("poolmgr-probe", &generic), "spec": pool}),
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata("poolmgr-probe-f", &specialized), "spec": spec}),
    ]
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn fissions_pool_and_pods_are_left_alone_and_ours_escape_its_selectors() {
    let cluster = TestCluster::with_crds().await;
    let function = Function::new("f");
    let stored = cluster.apply(&function).await;
    let environment = path_of(&function.environment_object());
    for object in fission_objects(&cluster.api.get(&environment).await, &stored) {
        cluster.api.apply(&object).await;
    }
    let fissions = cluster.api.until_ready_pods("default", FISSIONS, 2).await;

    let tapline = cluster.install(json!({"pods": {"lazyPools": true}})).await;
    assert_eq!(cluster.api.pods("default", OURS).await, [], "a pool was made before its first use");
    let served_by = tapline.call(&function).await.seen().pod;
    assert!(fissions.iter().all(|pod| pod.pid("probe") != served_by));

    let pods = cluster.api.until_ready_pods("default", OURS, 2).await.into_iter().map(|pod| pod.0);
    let pools = cluster.api.list(&format!("/apis/apps/v1/namespaces/default/deployments?labelSelector={OURS}")).await;
    assert_eq!(pools.len(), 1);
    for object in pods.chain(pools) {
        let labels = &object["metadata"]["labels"];
        let annotations = &object["metadata"]["annotations"];
        assert!(labels["executorType"] != "poolmgr" || labels["managed"] != "true", "{labels}");
        assert!(labels["executorInstanceId"].is_null() && annotations["executorInstanceId"].is_null(), "{object}");
    }

    // Each of these makes the executor delete something.
    cluster.apply(&function.clone().code("version", 2)).await;
    until("the new code", async || tapline.call(&function).await.seen().version == 2).await;
    cluster.api.delete(&path_of(&stored)).await;
    cluster.api.delete(&environment).await;
    cluster.api.until_ready_pods("default", OURS, 0).await;

    assert_eq!(cluster.api.until_ready_pods("default", FISSIONS, 2).await, fissions);
    for call in cluster.audit() {
        let name = call["objectRef"]["name"].as_str().unwrap_or_default();
        assert!(!name.starts_with("poolmgr-probe"), "{call}");
    }
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn the_chart_serves_fissions_api() {
    let cluster = TestCluster::with_crds().await;
    let function = cluster.apply(&Function::new("f")).await;
    let values = json!({"executor": {"fissionApi": {"enabled": true}}, "namespaces": {"list": ["default"]}, "router": {"replicas": 1}});
    let executor = cluster.install(values).await.executor().await.address(8888);
    let address = Call::new(executor, "POST", "/v2/getServiceForFunction").body(function.to_string()).await.ok();
    assert_eq!(Call::new(address.parse().unwrap(), "GET", "/").await.seen().function, "f");

    let service = cluster.api.get(&format!("/api/v1/namespaces/{SYSTEM}/services/tapline-executor")).await;
    assert!(service["spec"]["ports"].as_array().unwrap().iter().any(|port| port["port"] == 8888));
    // Fission's router may reach both the executor and the pod.
    let policies = cluster.api.list("/apis/networking.k8s.io/v1/networkpolicies").await;
    for (namespace, selector) in [(SYSTEM, "app.kubernetes.io/component=executor"), ("default", "functionName=f")] {
        let labels = cluster.api.pods(namespace, selector).await[0].0["metadata"]["labels"].clone();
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
