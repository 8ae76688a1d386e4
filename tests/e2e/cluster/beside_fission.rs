//! Beside a live Fission, neither touches the other's objects.

use serde_json::{Value, json};

use super::harness::{Site, path_of};
use crate::harness::{Function, until};

const FISSIONS: &str = "made-by=fission";
const OURS: &str = "made-by!=fission";

/// A pool and a specialized pod, marked as Fission's pool manager marks them. `made-by` is for the test alone.
fn look_alikes(environment: &Value, function: &Value) -> [Value; 2] {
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
    let site = Site::with_crds().await;
    let function = Function::new("f");
    let stored = site.apply(&function).await;
    let environment = path_of(&function.environment_object());
    for object in look_alikes(&site.api.get(&environment).await, &stored) {
        site.api.apply(&object).await;
    }
    let fissions = site.api.settled("default", FISSIONS, 2).await;

    let tapline = site.install(json!({"pods": {"lazyPools": true}})).await;
    assert_eq!(site.api.pods("default", OURS).await, [], "a pool was made before its first use");
    let served_by = tapline.call(&function).await.seen().pod;
    assert!(fissions.iter().all(|pod| pod.pid("probe") != served_by));

    let pods = site.api.settled("default", OURS, 2).await.into_iter().map(|pod| pod.0);
    let pools = site.api.list(&format!("/apis/apps/v1/namespaces/default/deployments?labelSelector={OURS}")).await;
    assert_eq!(pools.len(), 1);
    for object in pods.chain(pools) {
        let labels = &object["metadata"]["labels"];
        let annotations = &object["metadata"]["annotations"];
        assert!(labels["executorType"] != "poolmgr" || labels["managed"] != "true", "{labels}");
        assert!(labels["executorInstanceId"].is_null() && annotations["executorInstanceId"].is_null(), "{object}");
    }

    // Each of these makes the executor delete something.
    site.apply(&function.clone().code("version", 2)).await;
    until("the new code", async || tapline.call(&function).await.seen().version == 2).await;
    site.api.delete(&path_of(&stored)).await;
    site.api.delete(&environment).await;
    site.api.settled("default", OURS, 0).await;

    assert_eq!(site.api.settled("default", FISSIONS, 2).await, fissions);
    for call in site.audit() {
        let name = call["objectRef"]["name"].as_str().unwrap_or_default();
        assert!(!name.starts_with("poolmgr-probe"), "{call}");
    }
    site.assert_nothing_was_forbidden();
}
